package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// A differ walks two structures side by side. It follows pointers breadth first, so that a path is a shortest one.
type differ struct {
	*interp.Interp
	record *value.Table
	found  []value.Value
	limit  int

	// related says that the two are of one process, so that addresses can be compared.
	related bool

	queue  []pairing
	paired [2]map[place]uint64 // for an object of one side, the address of its partner
}

type place struct {
	addr uint64
	tag  string
}

// A pairing is two values that stand at the same path.
type pairing struct {
	a, b    value.Value
	path    *step
	inUnion bool // a pointer here may not be one
	depth   int  // since the last pointer
}

// A step is the last part of a path.
type step struct {
	before *step
	text   string
}

// String spells a path as C would. A long run of one step is written once, as in ->next{1000}.
func (s *step) String() string {
	var parts []string
	for ; s != nil; s = s.before {
		if n := len(parts) - 1; s.text == "[0]*" && n >= 0 && parts[n][0] == '.' {
			parts[n] = "->" + parts[n][1:]
		} else {
			parts = append(parts, strings.TrimSuffix(s.text, "*"))
		}
	}
	slices.Reverse(parts)
	var b strings.Builder
	for len(parts) > 0 {
		n := 1
		for n < len(parts) && parts[n] == parts[0] {
			n++
		}
		if n > 4 {
			fmt.Fprintf(&b, "%s{%d}", parts[0], n)
		} else {
			b.WriteString(strings.Repeat(parts[0], n))
		}
		parts = parts[n:]
	}
	return b.String()
}

func (p pairing) inner(text string, a, b value.Value) pairing {
	q := pairing{a, b, p.path, p.inUnion, p.depth + 1}
	if text != "" {
		q.path = &step{p.path, text}
	}
	return q
}

func diff(c *interp.Call) (value.Value, error) {
	a, b := c.Args[0], c.Args[1]
	d := &differ{Interp: c.Interp, record: recordsOf(c.Interp).difference, limit: int(min(cmp.Or(c.Arg(2).N, 100), everything)),
		queue: []pairing{{a: a, b: b}}, paired: [2]map[place]uint64{{}, {}}}
	if a.IsC() && b.IsC() && a.Shape().Dom != b.Shape().Dom {
		x, y := debug.TargetOf(a.Shape().Dom.Value()), debug.TargetOf(b.Shape().Dom.Value())
		d.related = x != nil && y != nil && x.Process.Pid() == y.Process.Pid()
	}
	for ; len(d.queue) > 0 && len(d.found) < d.limit; d.queue = d.queue[1:] {
		if err := d.compare(d.queue[0]); err != nil {
			return value.Nil, err
		}
	}
	return value.ListOf(d.found...), nil
}

func (d *differ) report(p pairing, a, b value.Value) {
	if len(d.found) < d.limit {
		d.found = append(d.found, value.NewRecord(d.record, value.String(p.path.String()), a, b).Value())
	}
}

// load reads an lvalue. Memory that is not there gives the reason as a cid.
func (d *differ) load(v value.Value) (value.Value, error) {
	v, err := value.Load(v)
	if target.IsFault(err) {
		return d.Cid("<not mapped>"), nil
	}
	return v, err
}

func isArray(v value.Value) bool {
	return (v.Kind() == value.KLvalue || v.Kind() == value.KAggregate) && v.Shape().Bare.Kind == ctype.Array
}

func (d *differ) compare(p pairing) (err error) {
	if p.depth > 1000 {
		return fmt.Errorf("cannot compare %s: it nests too deeply", p.path)
	}
	if err := d.Poll(); err != nil {
		return err
	}
	if p.a.IsPointer() && p.b.IsPointer() && p.a.Shape().Array != nil && p.b.Shape().Array != nil {
		p.a, p.b = p.a.WholeArray().Shape().Pointee().Of(p.a.N), p.b.WholeArray().Shape().Pointee().Of(p.b.N)
	}
	if isArray(p.a) && isArray(p.b) {
		return d.arrays(p)
	}
	if p.a, err = d.load(p.a); err == nil {
		p.b, err = d.load(p.b)
	}
	switch a, b := p.a, p.b; {
	case err != nil || len(d.found) == d.limit:
		return err
	case a.IsWide() && b.IsNumber() || b.IsWide() && a.IsNumber():
		if a.Number().Same(b.Number()) {
			return nil
		}
	case a.Kind() != b.Kind():
	case a.Kind() == value.KAggregate && a.Shape().Bare.IsAggregate() && b.Shape().Bare.IsAggregate():
		return d.aggregates(p)
	case a.Kind() == value.KList || a.Kind() == value.KVector:
		return d.lists(p, a.List().Items, b.List().Items)
	case a.Kind() == value.KPair:
		if err := d.compare(p.inner(".car", a.Pair().Car, b.Pair().Car)); err != nil {
			return err
		}
		return d.compare(p.inner(".cdr", a.Pair().Cdr, b.Pair().Cdr))
	case a.Kind() == value.KTable && a.Host() == nil && b.Host() == nil:
		return d.lists(p, entries(a.Table()), entries(b.Table()))
	case a.IsPointer() && b.IsPointer():
		return d.pointers(p)
	case a.Kind() == value.KCvalue:
		if sameNumber(a, b) {
			return nil
		}
	default:
		if same, err := value.Equal.Same(a, b); same || err != nil {
			return err
		}
	}
	d.report(p, p.a, p.b)
	return nil
}

// sameNumber compares by value, whatever the widths. A char is a byte, since its sign varies with the ISA.
func sameNumber(a, b value.Value) bool {
	x, y := a.Shape(), b.Shape()
	switch {
	case x.Rep.IsFloat() != y.Rep.IsFloat():
		return false
	case x.Rep.IsFloat():
		return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
	case x.Bare.IsChar() && y.Bare.IsChar():
		return byte(a.N) == byte(b.N)
	}
	return a.N == b.N && a.IsNegative() == b.IsNegative()
}

func (d *differ) arrays(p pairing) error {
	x, y := p.a.Shape(), p.b.Shape()
	sizeA, errA := x.Bare.Sub.Sizeof()
	sizeB, errB := y.Bare.Sub.Sizeof()
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	if x.Bare.Sub.IsChar() && y.Bare.Sub.IsChar() && x.Bare.Len > 0 && y.Bare.Len > 0 {
		a, errA := value.ReadBytes(x.Memory(), p.a.N, uint64(x.Bare.Len))
		b, errB := value.ReadBytes(y.Memory(), p.b.N, uint64(y.Bare.Len))
		if errA == nil && errB == nil {
			return d.compare(p.inner("", value.Bytes(bytes.TrimRight(a, "\x00")), value.Bytes(bytes.TrimRight(b, "\x00"))))
		}
	}
	if x.Bare.Len != y.Bare.Len {
		d.report(p.inner(".length", p.a, p.b), d.Long(x.Bare.Len), d.Long(y.Bare.Len))
	}
	for i := int64(0); i < min(x.Bare.Len, y.Bare.Len) && len(d.found) < d.limit; i++ {
		if err := d.compare(p.inner(fmt.Sprintf("[%d]", i),
			x.Dom.Lvalue(target.Object{Type: x.Bare.Sub, Addr: p.a.N + uint64(i*sizeA), Held: x.Held}),
			y.Dom.Lvalue(target.Object{Type: y.Bare.Sub, Addr: p.b.N + uint64(i*sizeB), Held: y.Held}))); err != nil {
			return err
		}
	}
	return nil
}

func entries(t *value.Table) (pairs []value.Value) {
	for key, v := range t.All() {
		pairs = append(pairs, value.NewPair(key, v))
	}
	return pairs
}

// keyed names the items of a list: pairs by their keys, and others by their places.
func (d *differ) keyed(items []value.Value) (keys []string, values map[string]part, err error) {
	values = map[string]part{}
	seen := map[string]int{}
	for i, v := range items {
		key, cut := fmt.Sprint(i), value.Nil
		if v.Kind() == value.KPair {
			if key, err = format.Show(d.Interp, v.Pair().Car, 0); err != nil {
				return nil, nil, err
			}
			if strings.Contains(key, "...") {
				cut = v.Pair().Car
			}
			if seen[key]++; seen[key] > 1 {
				key += fmt.Sprint(" #", seen[key])
			}
			v = v.Pair().Cdr
		}
		keys, values["["+key+"]"] = append(keys, "["+key+"]"), part{Value: v, cut: cut}
	}
	return keys, values, nil
}

func (d *differ) lists(p pairing, a, b []value.Value) error {
	keysA, x, errA := d.keyed(a)
	keysB, y, errB := d.keyed(b)
	return cmp.Or(errA, errB, d.byName(p, append(keysA, keysB...), x, y))
}

// byName compares the parts that have the same name. One that a side lacks is nil there.
func (d *differ) byName(p pairing, names []string, a, b map[string]part) error {
	for _, name := range names {
		x, inA := a[name]
		y, inB := b[name]
		if delete(a, name); inA || inB {
			inner := p.inner(name, x.Value, y.Value)
			inner.inUnion = p.inUnion || x.inUnion || y.inUnion
			if err := d.compare(inner); err != nil {
				return err
			}
			if inA && inB && !x.cut.IsNil() {
				if err := d.compare(p.inner(name+".key", x.cut, y.cut)); err != nil {
					return err
				}
			}
		}
		delete(b, name)
	}
	return nil
}

// A part is an element or a member.
type part struct {
	value.Value
	inUnion bool
	cut     value.Value // its key, if its name leaves some of that out
}

// members adds the members of v. Those of anonymous ones count as its own.
func members(v value.Value, names []string, all map[string]part) (_ []string, err error) {
	d := v.Shape().Dom
	show.Members(d.Space.Mem, v.Object(), func(m show.Member, inUnion bool) {
		if err = cmp.Or(err, m.Err); m.Name != "" {
			names, all["."+m.Name] = append(names, "."+m.Name), part{Value: d.Lvalue(m.Object), inUnion: inUnion}
		}
	})
	return names, err
}

func (d *differ) aggregates(p pairing) error {
	if !p.inUnion {
		a, okA, errA := format.Contents(d.Interp, p.a, everything)
		b, okB, errB := format.Contents(d.Interp, p.b, everything)
		if err := cmp.Or(errA, errB); err != nil {
			return fmt.Errorf("cannot compare %s: %w", cmp.Or(p.path.String(), "the objects"), err)
		}
		if okA && okB {
			return d.compare(p.inner("", a, b))
		}
	}
	a, b := map[string]part{}, map[string]part{}
	names, errA := members(p.a, nil, a)
	names, errB := members(p.b, names, b)
	return cmp.Or(errA, errB, d.byName(p, names, a, b))
}

// followable reports whether what a pointer leads to has a known shape.
func followable(v value.Value) bool {
	t := v.Shape().Bare.Sub.Strip()
	return t.IsScalar() || t.Kind == ctype.Array || t.IsAggregate() && t.Defined()
}

func symbol(v value.Value) string {
	if s, ok := v.Shape().Dom.NS.Names.(show.Symbolizer); ok {
		return s.Symbolize(v.N)
	}
	return ""
}

func (d *differ) pointers(p pairing) error {
	a, b := p.a, p.b
	blind := p.inUnion || !followable(a) || !followable(b)
	switch {
	case a.N == 0 && b.N == 0:
		return nil
	case a.N == 0 || b.N == 0, blind && (symbol(a) != symbol(b) || a.N != b.N && (d.related || a.Shape().Dom == b.Shape().Dom)):
		d.report(p, a, b)
		return nil
	case blind:
		return nil
	case a.IsText() && b.IsText():
		x, errA := value.Text(a)
		y, errB := value.Text(b)
		if errA == nil && errB == nil {
			return d.compare(p.inner("", value.Bytes(x), value.Bytes(y)))
		}
	}
	// An object whose class cannot be told is compared as far as its declared type goes.
	if whole, err := dynamic(a); err == nil {
		a = whole
	}
	if whole, err := dynamic(b); err == nil {
		b = whole
	}
	x, y := place{a.N, a.Shape().Bare.Sub.Strip().Name}, place{b.N, b.Shape().Bare.Sub.Strip().Name}
	toB, seenA := d.paired[0][x]
	toA, seenB := d.paired[1][y]
	// Where one side comes back to an object and the other does not, their shapes differ.
	if seenA && toB != b.N || seenB && toA != a.N || d.related && a.N != b.N && p.path != nil || a.Shape().PointsAtClass() && x.tag != y.tag && a.Shape().Bare.Sub.HasVtable() {
		d.report(p, a, b)
		return nil
	}
	if !seenA {
		d.paired[0][x], d.paired[1][y] = b.N, a.N
		d.queue = append(d.queue, pairing{a: a.Shape().Pointee().Of(a.N), b: b.Shape().Pointee().Of(b.N), path: &step{p.path, "[0]*"}})
	}
	return nil
}
