package command

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

type access uint8

const (
	writes access = iota
	reads
	accesses
)

// A watch is of an expression. It watches all the memory that this reads, and works it out again after each access,
// so that it follows the pointers on the way to its value.
type watch struct {
	access
	expr  *cexpr.Expr
	test  *cexpr.Expr // the condition, or nil
	names map[string]*target.Symbol
	fixed *target.Object // under -l, what the expression meant
	local bool           // it ends with the frame that it was set in

	ranges  []target.Range
	planted []*control.Watch
	exit    *control.Breakpoint // where its frame returns to
	back    func() error        // sets that
}

func (w *watch) kind() string {
	return [...]string{"Hardware watchpoint", "Hardware read watchpoint", "Hardware access (read/write) watchpoint"}[w.access]
}

// A binder is the scope in which a watch is compiled. It notes where each name is, which stays so while the frame lasts.
type binder struct {
	*scope
	w *watch
}

func (b binder) LookSym(name string) (*target.Symbol, error) {
	symbol, err := b.scope.LookSym(name)
	if symbol == nil || err != nil {
		return symbol, err
	}
	if symbol.Missing == nil && symbol.Held != nil && !strings.HasPrefix(name, "$") {
		return nil, fmt.Errorf("%s cannot be watched: the compiler keeps it in registers or computes it", name)
	}
	b.w.names[name] = symbol
	return symbol, nil
}

// A reading is the Env of a watch. It notes the memory that is read.
type reading struct {
	*watch
	mem  target.Memory
	read []target.Range
}

func (r *reading) LookSym(name string) (*target.Symbol, error) { return r.names[name], nil }

func (r *reading) Read(addr uint64, p []byte) error {
	err := r.mem.Read(addr, p)
	if span := (target.Range{Addr: addr, Size: uint64(len(p))}); err == nil && len(p) > 0 && !slices.Contains(r.read, span) {
		r.read = append(r.read, span)
	}
	return err
}

// A judging is the Env of a watch's condition. It has the commands' own variables and the registers as they are at the hit.
type judging struct {
	*reading
	hit *scope
}

func (j judging) LookSym(name string) (*target.Symbol, error) {
	bound := j.names[name]
	if bound == nil || !strings.HasPrefix(name, "$") || strings.HasPrefix(name, quotedPrefix) {
		return bound, nil
	}
	now, err := j.hit.dollar(name)
	if err == nil && !ctype.Equal(now.Type, bound.Type) {
		return nil, fmt.Errorf("the type of %s has changed since the condition was set", name)
	}
	return now, err
}

var locationFlag = lazily(`^-l(ocation)?\s+`)

func (s *Session) setWatch(kind access, arg string) error {
	if _, err := s.t.Runner(); err != nil {
		return err
	}
	flag := locationFlag().FindString(arg)
	b := &breakpoint{watch: &watch{access: kind, names: map[string]*target.Symbol{}}}
	text, err := s.cutClauses(b, arg[len(flag):])
	if err != nil {
		return err
	}
	b.where = text
	if flag != "" {
		b.where = "-location " + text
	}
	if err := s.bind(b.watch, text, flag != ""); err != nil {
		return err
	}
	if err := s.conditionWatch(b, b.condition); err != nil {
		return err
	}
	if err := s.plant(b); err != nil {
		return errors.Join(err, b.lift())
	}
	if len(b.watch.ranges) == 0 && s.canPlant() {
		return errors.Join(fmt.Errorf("%s reads no memory, so there is nothing to watch", text), b.lift())
	}
	s.add(b)
	s.printf("%s %d: %s\n", b.kind(), b.number, b.where)
	return nil
}

// bind compiles a watch's expression in the selected frame.
func (s *Session) bind(w *watch, text string, location bool) (err error) {
	c := s.scope()
	if _, _, repeated := cutOutside(text, '@'); location || repeated {
		o, err := c.evaluate(text)
		if err == nil && o.Held != nil {
			err = fmt.Errorf("%s is not in memory", text)
		}
		w.fixed = &o
		return err
	}
	w.expr, err = cexpr.Compile(text, binder{c, w})
	if err != nil {
		return err
	}
	if w.expr.Assigns() || w.expr.Executes() {
		return errors.New("a watched expression may not assign, or call a function")
	}
	w.local = c.local
	return nil
}

// conditionWatch compiles a watch's condition. Its names too are those of the selected frame.
func (s *Session) conditionWatch(b *breakpoint, condition string) error {
	var test *cexpr.Expr
	if condition != "" {
		c := s.scope()
		var err error
		if test, err = cexpr.CompileTest(condition, binder{c, b.watch}); err != nil {
			return err
		}
		if test.Executes() {
			return errors.New("the condition of a watchpoint may not call a function")
		}
		b.watch.local = b.watch.local || c.local
	}
	b.condition, b.watch.test = condition, test
	return nil
}

// A sight is a watch's value at one time, and the memory that this depends on.
type sight struct {
	data   []byte // nil if it cannot be read
	text   string
	ranges []target.Range
}

// look works a watch's value out.
func (s *Session) look(w *watch, mem target.Memory) sight {
	r, c := &reading{watch: w, mem: mem}, s.scope()
	o, err := r.object(c)
	if err != nil {
		return sight{text: "<unreadable>", ranges: r.read}
	}
	if w.access != writes {
		r.read = nil // only the object's own reads are wanted
	}
	size, _ := o.Type.Sizeof()
	bits := o.Type.Strip()
	if bits.Kind == ctype.Bitfield {
		size = int64(bits.Pos+bits.Width+7) / 8
	}
	data := make([]byte, min(size, maxValue))
	if o.In(r).Read(o.Addr, data) != nil {
		return sight{text: "<unreadable>", ranges: r.read}
	}
	p := c.printer(0)
	p.Mem = mem
	text := p.Typed(o)
	if bits.Kind == ctype.Bitfield { // its neighbours do not count
		data = []byte(text)
	}
	return sight{data, text, r.read}
}

func (r *reading) object(c *scope) (target.Object, error) {
	if r.fixed != nil {
		return *r.fixed, nil
	}
	o, scalar, err := r.expr.Eval(r)
	if scalar {
		o = target.Holding(c.shownType(r.expr, ""), o.Addr)
	}
	return o, err
}

func (s *Session) plantWatch(b *breakpoint) error {
	w := b.watch
	if w.local && w.back == nil {
		s.bindToFrame(b)
	}
	if w.back != nil {
		if err := w.back(); err != nil {
			return err
		}
	}
	return s.cover(b, s.look(w, s.t).ranges)
}

// bindToFrame has a watch end when the selected frame returns.
func (s *Session) bindToFrame(b *breakpoint) {
	w, f := b.watch, s.selected
	cfa, err := f.CFA()
	caller := realCaller(f)
	if err != nil || caller == nil {
		return
	}
	where, thread := fmt.Sprintf("*%#x", caller.PC()), f.Thread.ID()
	w.back = func() (err error) {
		w.exit, err = s.t.At(where, func(f *control.Frame) error {
			s.passed = true
			if outer, _ := f.CFA(); s.deaf || s.backwards || f.Thread.ID() != thread || outer <= cfa {
				return nil
			}
			text := fmt.Sprintf("\nWatchpoint %d deleted because the program has left the block in\nwhich its expression is valid.\n", b.number)
			b.temporary = true
			s.stopFor(hit{b, text}, f)
			return nil
		})
		return err
	}
}

// realCaller returns the frame to which f's code returns, or nil.
func realCaller(f *control.Frame) *control.Frame {
	for f.Inlined() {
		f, _ = f.Caller() // an inlined call always has one
	}
	caller, _ := f.Caller()
	return caller
}

// cover makes the target watch just some ranges.
func (s *Session) cover(b *breakpoint, ranges []target.Range) error {
	w := b.watch
	if slices.Equal(ranges, w.ranges) {
		return nil
	}
	if err := w.uncover(); err != nil {
		return err
	}
	w.ranges = ranges
	for _, r := range ranges {
		o := target.Object{Type: ctype.ArrayOf(s.t.Program.Model().Bases[ctype.Char], int64(r.Size)), Addr: r.Addr}
		planted, err := s.t.Watch(o, w.access != writes, func(f *control.Frame, old, now target.Object) error { return s.accessed(b, f, r, old, now) })
		if err != nil {
			return err
		}
		w.planted = append(w.planted, planted)
	}
	return nil
}

// An earlier is memory as it was before one range of it was written.
type earlier struct {
	target.Memory
	addr uint64
	data []byte
}

func (e earlier) Read(addr uint64, p []byte) error {
	err := e.Memory.Read(addr, p)
	if addr >= e.addr && addr-e.addr < uint64(len(e.data)) {
		copy(p, e.data[addr-e.addr:])
	} else if addr < e.addr && e.addr-addr < uint64(len(p)) {
		copy(p[e.addr-addr:], e.data)
	}
	return err
}

// accessed decides, after an access to a range, whether to stop.
func (s *Session) accessed(b *breakpoint, f *control.Frame, r target.Range, old, _ target.Object) error {
	w := b.watch
	s.passed = true
	before := earlier{s.t, r.Addr, make([]byte, r.Size)}
	if err := old.Held.Read(0, before.data); err != nil {
		return err
	}
	was, now := s.look(w, before), s.look(w, s.t)
	if !s.backwards {
		if err := s.cover(b, now.ranges); err != nil {
			return err
		}
	}
	changed := !bytes.Equal(was.data, now.data)
	if w.access == writes && !changed || w.access == reads && changed {
		return nil
	}
	if w.test != nil {
		holds, err := w.test.Value(judging{&reading{watch: w, mem: s.t}, s.scopeOf(f)})
		if err != nil {
			return &control.ConditionError{Where: b.where, Condition: b.condition, Err: err}
		} else if holds == 0 {
			return nil
		}
	}
	values := "Value = " + now.text
	if changed && s.backwards {
		values = fmt.Sprintf("Old value = %s\nNew value = %s", now.text, was.text)
	} else if changed {
		values = fmt.Sprintf("Old value = %s\nNew value = %s", was.text, now.text)
	}
	return s.reached(b, f, "", fmt.Sprintf("%s %d: %s\n\n%s\n", b.kind(), b.number, b.where, values))
}

func (w *watch) uncover() (err error) {
	for _, planted := range w.planted {
		err = errors.Join(err, planted.Remove())
	}
	w.planted, w.ranges = nil, nil
	return err
}

func (w *watch) lift() error {
	err := w.uncover()
	if w.exit != nil {
		err = errors.Join(err, w.exit.Remove())
		w.exit = nil
	}
	return err
}
