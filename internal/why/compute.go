package why

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/why/past"
)

// A badness says what is wrong with a value. An operand that is wrong in the same way explains the result; if none is, the value was made there.
type badness struct {
	kind  badKind
	holds func(v uint64) bool // for one that has failed a comparison

	internal bool // it is an allocator's own
	real     bool // it is a float or a double
	minor    bool // it is seldom the wrong one among several
	masked   bool // only some of its bits may matter

	bits uint64 // the only ones that do, if that is known
}

type badKind uint8

const (
	unknown badKind = iota
	zero
	wild    // it is a pointer to nothing
	outlier // it is an index or a size, and far too large
	failing // a comparison
)

func (b badness) spell(v uint64, size int) string {
	switch {
	case b.real && size == 4:
		return strconv.FormatFloat(float64(math.Float32frombits(uint32(v))), 'g', -1, 32)
	case b.real && size == 8:
		return strconv.FormatFloat(math.Float64frombits(v), 'g', -1, 64)
	case b.kind == wild && v == 0:
		return "NULL"
	case b.kind == wild:
		return hex(v)
	}
	return spell(v, size)
}

// A suspect is an operand that explains a result.
type suspect struct {
	operand
	bad badness
}

// maxDepth is through how many of the program's own computations a value is looked into, once it is known where it was made.
const maxDepth = 4

// computation returns the cursor of the operand that explains a computed value, or else the finding.
func (s *strand) computation(source source, c *cursor) (*cursor, *finding) {
	if f := s.allocated(source.Step, c); f != nil {
		return nil, f
	}
	operands, err := s.operands(s.task, source)
	if err != nil {
		return nil, &finding{reason: err.Error()}
	}
	result, size := source.result(c)
	library, inputs := s.inLibrary(source.PC), variables(operands)
	if s.takesAddress(source) {
		return nil, s.address(source, c)
	}
	if len(inputs) == 0 {
		return nil, s.constant(source, c)
	}
	if s.bad.bits != 0 {
		if next, end := s.bitwise(source, operands, result); next != nil || end != nil {
			return next, end
		}
		s.bad.bits = 0
	}
	l := s.note(source, result, size)
	l.counts = len(inputs) == 1 && inputs[0].scale == 1 && slices.Contains([]effect.Op{effect.Add, effect.Subtract, effect.Address}, source.write.Op)
	suspects := s.suspects(source, operands, result, size)
	if s.bad.kind == unknown && (s.depth > 0 || library) && len(inputs) == 1 && l.times <= 4 {
		suspects = []suspect{{inputs[0], s.bad}}
		suspects[0].bad.masked = s.bad.masked || masks(source.Step)
	}
	if len(suspects) == 0 || library && len(inputs) > 1 && s.bad.kind != wild {
		return nil, s.madeHere(l, inputs, library)
	}
	if len(suspects) > 1 {
		s.doubtOn("more than one operand of a computation was wrong in the same way")
	} else if s.bad.kind != wild || source.write.Op != effect.Add && source.write.Op != effect.Address || len(inputs) > 1 && suspects[0].value != 0 {
		s.doubtOn("it was computed on the way")
	}
	for _, o := range inputs {
		if o.cursor != suspects[0].cursor && l.times == 1 {
			l.others = append(l.others, badness{real: s.bad.real && o.lanes[0].kind != effect.General}.spell(o.value, o.size))
		}
	}
	s.bad, s.parsed = suspects[0].bad, s.parsed || library
	return suspects[0].cursor, nil
}

// takesAddress reports whether a source is the address of a variable.
func (s *strand) takesAddress(source source) bool {
	if source.write.Op != effect.Address {
		return false
	}
	via := source.Addresses[0]
	return via.Index == x86.None && (via.Relative || via.Base == effect.RSP || via.Base == effect.RBP && s.framed(source.PC))
}

// note returns the link for a computation. An instruction has one, however often it runs.
func (s *strand) note(source source, result uint64, size int) *link {
	l, first, kept := s.computes[source.PC], s.firstStore(), s.keptStore()
	if l == nil {
		l = &link{kind: Compute}
		s.computes[source.PC], s.entries = l, append(s.entries, entry{computation: l})
	}
	l.at, l.first, l.kept, l.value = source.Step, first, kept, s.bad.spell(result, size)
	l.says = l.value + " was computed for %s"
	l.times++
	s.last = l
	return l
}

// suspects returns the operands that are wrong in the way that a result is, the likeliest first.
func (s *strand) suspects(source source, operands []operand, result uint64, size int) (all []suspect) {
	if s.bad.kind == wild {
		return s.wildAmong(s.task, source.write.Op, operands, result)
	}
	for i, o := range operands {
		op, second := source.write.Op, i > 0
		if o.cursor == nil || o.lanes[0].kind == effect.Flags || second && (op == effect.Shift || op == effect.Divide) {
			continue
		}
		if op == effect.Other && source.Op != x86asm.NEG || !s.inherits(op, o, operands, operand{value: result, size: size}, second) {
			continue
		}
		all = append(all, suspect{o, s.bad})
	}
	slices.SortStableFunc(all, func(a, b suspect) int { return cmp.Compare(b.magnitude(), a.magnitude()) })
	return all
}

// inherits reports whether an operand is wrong in the way that a result is.
func (s *strand) inherits(op effect.Op, o operand, all []operand, result operand, second bool) bool {
	switch s.bad.kind {
	case zero:
		return o.value == 0
	case outlier:
		if op == effect.Multiply || op == effect.Shift || o.scale > 1 {
			return !slices.ContainsFunc(variables(all), func(other operand) bool { return other.magnitude() > o.magnitude() })
		}
		sameSign := signed(o.value, o.size) < 0 == (signed(result.value, result.size) < 0)
		return 2*min(o.magnitude(), 1<<62) > result.magnitude() && sameSign != (op == effect.Subtract && second) && (o.magnitude() > 1 || len(all) == 1)
	case failing:
		return (op != effect.Subtract || !second) && s.bad.holds(uint64(signed(o.value, o.size)))
	}
	return false
}

// wildAmong returns the operands to which it is due that an address is of nothing.
func (w *inquiry) wildAmong(t *past.Task, op effect.Op, operands []operand, result uint64) (all []suspect) {
	if op != effect.Add && op != effect.Subtract && op != effect.Address && op != effect.And && op != effect.Or {
		return nil
	}
	inputs := variables(operands)
	rest := result
	for _, o := range inputs {
		rest -= o.value * o.scale
	}
	good := slices.IndexFunc(inputs, func(o operand) bool { return o.scale == 1 && w.mapped(o.value) })
	if m := w.mapping(result); good >= 0 && m != nil && m == w.mapping(inputs[good].value) { // it was already in memory that cannot be used so
		return []suspect{{inputs[good], badness{kind: wild}}}
	}
	if good >= 0 || op != effect.Subtract && rest >= lowestAddress && w.mapped(rest) {
		for i, o := range inputs {
			if i != good {
				all = append(all, suspect{o, badness{kind: outlier}})
			}
		}
		return all
	}
	for i, o := range inputs {
		if o.scale == 1 && (op != effect.Subtract || i == 0) {
			all = append(all, suspect{o, badness{kind: wild}})
		}
	}
	if len(all) == 2 && w.isIndex(t, all[0].cursor) != w.isIndex(t, all[1].cursor) {
		return slices.DeleteFunc(all, func(o suspect) bool { return w.isIndex(t, o.cursor) })
	}
	slices.SortStableFunc(all, func(a, b suspect) int {
		if result < lowestAddress {
			return cmp.Compare(a.value, b.value)
		}
		return cmp.Compare(distance(a.value, result), distance(b.value, result))
	})
	if len(all) == 2 && all[0].value != all[1].value {
		return all[:1]
	}
	return all
}

// isIndex reports whether a value was last written as no pointer is: scaled, extended, or in 32 bits.
func (w *inquiry) isIndex(t *past.Task, c *cursor) bool {
	c = c.clone()
	for range 4 {
		step, touches, err := w.lastWrite(t, c)
		if err != nil || step.Note != nil {
			return false
		}
		switch write := touches[0].write; {
		case write.Op == effect.Shift, write.Op == effect.Multiply, write.Op == effect.Address && step.Addresses[0].Scale > 1:
			return true
		case write.Op != effect.Copy:
			return write.To.Size < 8
		case write.From[0].Size < 8:
			return true
		case write.From[0].Kind == effect.Memory:
			return false
		}
		if _, made := c.move(step, touches, observer{}); made {
			return false
		}
	}
	return false
}

// madeHere blames a computation, unless one of its operands turns out to come from a fault, or it only converts input.
func (s *strand) madeHere(l *link, inputs []operand, library bool) *finding {
	for _, o := range inputs {
		l.others = append(l.others, badness{real: s.bad.real && o.lanes[0].kind != effect.General}.spell(o.value, o.size))
	}
	f := &finding{links: []*link{l}, origin: l, weight: made, doubt: "one of its operands may have been wrong"}
	if l.times > 1 && s.bad.kind != failing && s.bad.kind != zero {
		f = s.byLoop()
	}
	depth := s.depth + 1
	if library {
		depth = max(s.depth, 1)
	}
	if depth > maxDepth {
		return f
	}
	var suspects []suspect
	for _, o := range inputs {
		suspects = append(suspects, suspect{o, badness{internal: s.bad.internal, masked: s.bad.masked || masks(l.at)}})
	}
	found := s.followEach(s.task, suspects, depth, func(f *finding) bool { return f.weight == fault || library && f.weight == input })
	best := slices.MaxFunc(found, func(a, b *finding) int { return cmp.Compare(a.weight, b.weight) })
	pure := !slices.ContainsFunc(found, func(f *finding) bool { return f.weight != input })
	switch {
	case best.weight == fault:
	case best.weight != input:
		if slices.ContainsFunc(found, func(o *finding) bool { return slices.ContainsFunc(o.links, l.repeats) }) {
			f.weight, f.looped = looping, l.counts
		}
		return f
	case library, best.narrow && !best.parsed, pure && s.bad.kind != zero && !slices.ContainsFunc(best.links, l.repeats):
	default:
		f.links = append(f.links, best.links...)
		return f
	}
	best.links, best.parsed = append([]*link{l}, best.links...), best.parsed || library
	if !library || best.weight != input {
		best.doubtOn("it was computed on the way")
	}
	return best
}

// repeats reports whether another link is an earlier run of the same computation.
func (l *link) repeats(o *link) bool { return o != l && o.kind == Compute && o.at.PC == l.at.PC }

// followEach follows some values side by side, until one has a finding that is enough. The others then have empty ones.
func (w *inquiry) followEach(t *past.Task, suspects []suspect, depth int, enough func(*finding) bool) []*finding {
	found, open, settled := make([]*finding, len(suspects)), 0, false
	var tasks []*past.Task
	for i, o := range suspects {
		if found[i] = (&finding{}); depth > 0 && w.branches == 0 {
			continue
		}
		w.branches, open = max(w.branches-1, 0), open+1
		tasks = append(tasks, t.Go(0, func(t *past.Task) {
			f := w.follow(t, o.cursor, o.bad, depth)
			f.minor = f.minor || o.bad.minor
			found[i], open, settled = f, open-1, settled || enough(f)
		}))
	}
	_ = t.Await(func() bool { return open == 0 || settled }) // if the task is cancelled, nobody reads its finding
	for _, task := range tasks {
		task.Cancel()
	}
	return slices.Clone(found)
}
