package interp

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/cqct/cqct/internal/lang/value"
)

// A continuation copies frames, yet re-entering it must not restore variables.
// So a captured frame gets an activation, which follows the frame's variables
// to wherever they last got. Its return word is marked, which sends its return
// to the slow path and tells the next capture that the frames below are already copied.

// marked is set in a return word whose other bits index Interp.marks.
const marked = 1 << 63

type activation struct {
	base   int
	word   uint64  // the real return word
	caller *frozen // nil for the gate
	shared []Value // the variables, when the frame last left the stack
	live   bool
}

// A frozen is a frame as it was while it waited for one call.
type frozen struct {
	*activation
	ip   *instr
	regs []Value // from the closure's slot on
}

type continuation struct {
	level *level
	top   *frozen
	winds *wind
}

// A wind is a dynamic extent with something to do at its edges.
type wind struct {
	outer         *wind
	depth         int
	before, after func() error
	handler       bool // they swap the error handler
}

// An escape carries a jump to a continuation out through the Go code in between.
type escape struct {
	level *level
	k     *continuation
	v     Value
}

func (*escape) Error() string { return "jump to a continuation" }

func (m *Interp) capture() *continuation {
	k := &continuation{level: m.level, winds: m.winds}
	var fresh []*activation
	link := &k.top
	for base, ip := m.base, m.ip; m.stack[base-1].P != &m.gate.Header; {
		f := &frozen{ip: ip, regs: slices.Clone(m.stack[base-1 : base+int(ip.plus(-instrSize).a/valueSize)])}
		*link = f
		word := f.regs[0].N
		if word&marked != 0 {
			f.activation = m.marks[word&^marked]
			break
		}
		f.activation = &activation{base: base, word: word}
		fresh, link = append(fresh, f.activation), &f.caller
		base, ip = m.caller(base, word)
	}
	for _, a := range slices.Backward(fresh) {
		m.mark(a)
	}
	return k
}

func (m *Interp) mark(a *activation) {
	m.stack[a.base-1].N = marked | uint64(len(m.marks))
	m.marks, a.live = append(m.marks, a), true
}

func (m *Interp) sharedAt(base int) []int {
	return (*closure)(unsafe.Pointer(m.stack[base-1].P)).proto.Shared
}

// unmark records that the newest marked frame leaves the stack, and returns its real return word.
func (m *Interp) unmark() uint64 {
	last := len(m.marks) - 1
	a := m.marks[last]
	m.marks[last], m.marks = nil, m.marks[:last]
	a.live, a.shared = false, a.shared[:0]
	for _, r := range m.sharedAt(a.base) {
		a.shared = append(a.shared, m.stack[a.base+r])
	}
	return a.word
}

// reinstate makes k's frames those of the current level, whose gate is at
// base, and gives v to the call that was in progress.
func (m *Interp) reinstate(gate int, k *continuation, v Value) error {
	var frames []*frozen
	keep := m.level.marks
	for f := k.top; f != nil; f = f.caller {
		if frames = append(frames, f); f.live {
			keep = int(m.stack[f.base-1].N &^ marked)
			break
		}
	}
	for len(m.marks) > keep {
		m.unmark()
	}
	m.base, m.ip = gate, m.gate.code.plus(instrSize)
	for _, f := range slices.Backward(frames) {
		if err := m.grow(f.base + (*closure)(unsafe.Pointer(f.regs[0].P)).proto.Regs); err != nil {
			return err
		}
		copy(m.stack[f.base-1:], f.regs)
		for i, r := range m.sharedAt(f.base) {
			m.stack[f.base+r] = f.shared[i]
		}
		m.mark(f.activation)
		m.base, m.ip = f.base, f.ip
	}
	m.stack[m.slot()] = v
	return nil
}

// rewind leaves and enters dynamic extents until the current one is to.
func (m *Interp) rewind(to *wind) error {
	var entering []*wind
	for m.winds != to {
		if w := m.winds; w != nil && (to == nil || w.depth >= to.depth) {
			if m.winds = w.outer; w.after != nil {
				if err := w.after(); err != nil {
					return err
				}
			}
		} else {
			entering, to = append(entering, to), to.outer
		}
	}
	for _, w := range slices.Backward(entering) {
		if err := w.before(); err != nil {
			return err
		}
		m.winds = w
	}
	return nil
}

func (m *Interp) resume(k *continuation, v Value) error {
	l := k.level
	if !l.live {
		if l.outer != nil {
			return errors.New("cannot re-enter a continuation from inside a built-in that has returned")
		}
		for l = m.level; l.outer != nil; { // an earlier unit's: it ends the present one in its place
			l = l.outer
		}
	}
	if err := m.rewind(k.winds); err != nil {
		return err
	}
	return &escape{l, k, v}
}

// CallCC makes the running built-in end by calling fn with its continuation.
func (c *Call) CallCC(fn Value) (Value, error) {
	c.dropTails(0)
	k := c.capture()
	resume := &native{Proc: value.Proc{Name: "kresume", Captures: true}}
	resume.Kind, resume.run = value.KNative, func(c *Call) (Value, error) {
		if err := arity("kresume", 1, false, len(c.Args)); err != nil {
			return value.Nil, err
		}
		return value.Nil, c.resume(k, c.Args[0])
	}
	resume.continuation = k
	return c.Tail(fn, resume.Value())
}

// within calls fn inside a new dynamic extent, and then next outside it.
func (c *Call) within(w *wind, fn Value, args []Value, next func(c *Call, result Value) (Value, error)) (Value, error) {
	if w.outer = c.winds; w.outer != nil {
		w.depth = w.outer.depth + 1
	}
	c.winds = w
	return c.Then(NewStep(func(c *Call, _ int, result Value) (Value, error) {
		c.winds = w.outer
		return next(c, result)
	}), 0, fn, args...)
}

// DynamicWind makes the running built-in end by calling three thunks, as dynamicwind does.
func (c *Call) DynamicWind(before, body, after Value) (Value, error) {
	m := c.Interp
	thunk := func(fn Value) func() error {
		return func() error {
			_, err := m.Call(fn)
			return err
		}
	}
	return c.Then(NewStep(func(c *Call, _ int, _ Value) (Value, error) {
		return c.within(&wind{before: thunk(before), after: thunk(after)}, body, nil, func(c *Call, result Value) (Value, error) {
			return c.Then(NewStep(func(*Call, int, Value) (Value, error) { return result, nil }), 0, after)
		})
	}), 0, before)
}

// Catch makes the running built-in end by calling fn under an error handler
// of its own, and then done with the result, or with the message of an error.
func (c *Call) Catch(fn Value, args []Value, done func(c *Call, v Value, failed bool) (Value, error)) (Value, error) {
	args = slices.Clone(args)
	guarded := Func("applyk", func(c *Call) (Value, error) {
		k, variable := c.Args[0], c.errorHandler
		handler := Func("errorhandler", func(c *Call) (Value, error) {
			return c.Tail(k, (&box{value.Header{Kind: value.KInternal}, c.Arg(0)}).Value())
		})
		swap := func() error {
			handler, variable.Global = variable.Global, handler
			return nil
		}
		_ = swap()
		return c.within(&wind{before: swap, after: swap, handler: true}, fn, args, func(_ *Call, result Value) (Value, error) {
			return result, swap()
		})
	})
	return c.Then(NewStep(func(c *Call, _ int, v Value) (Value, error) {
		if v.Kind() == value.KInternal {
			return done(c, (*box)(unsafe.Pointer(v.P)).v, true)
		}
		return done(c, v, false)
	}), 0, Func("callcc", func(c *Call) (Value, error) { return c.CallCC(guarded) }))
}

// Try is Call, except that an error in the script comes back as an ordinary
// error that has not been through errorhandler, and is not Unwinding.
func (m *Interp) Try(fn Value, args ...Value) (Value, error) {
	var failure error
	v, err := m.Call(Func("applyk", func(c *Call) (Value, error) {
		return c.Catch(fn, args, func(_ *Call, v Value, failed bool) (Value, error) {
			switch {
			case !failed:
			case v.Kind() != value.KString:
				failure = errors.New("error handler called with " + v.Describe())
			case m.raised != nil && m.raised.Error() == v.Str().String():
				failure = m.raised
			default:
				failure = errors.New(v.Str().String())
			}
			return v, nil
		})
	}))
	if err != nil {
		return value.Nil, err
	}
	return v, failure
}
