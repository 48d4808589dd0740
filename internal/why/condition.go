package why

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// A program that gives up has first tested something. The values that it tested are the ones to follow.

// A condition is the taking apart of that test.
type condition struct {
	*inquiry
	task      *past.Task
	statement control.Call // whose own computations are looked through; its Line may be 0

	suspects []suspect
	budget   int
}

var errNoBranch = errors.New("no test was found that led to it")

// callThrough returns the call that left its return address in a slot.
func callThrough(t *past.Task, slot uint64, before past.Moment) (past.Step, error) {
	return t.Find(&past.Search{From: before, Memory: []target.Range{{Addr: slot, Size: 8}}, Accept: func(s past.Step) bool {
		at, calls := s.ReturnSlot()
		return calls && at == slot
	}})
}

// lastBranch returns the latest conditional jump before a step that its function made, or else one that called that.
func lastBranch(t *past.Task, before past.Step) (branch past.Step, _ error) {
	depth, left := 0, 1<<20
	err := t.Steps(before.At, before.Thread, func(s past.Step) bool {
		switch left--; {
		case s.Op == x86asm.RET:
			depth++
		case s.Op == x86asm.CALL:
			depth = max(depth-1, 0)
		case s.Flow == x86.Branch && depth == 0:
			branch = s.Keep()
		}
		return branch.Instruction == nil && left > 0
	})
	if branch.Instruction == nil {
		return branch, errNoBranch
	}
	return branch, err
}

// tested returns the values on which it depended that a step was reached.
func (w *inquiry) tested(t *past.Task, before past.Step, statement control.Call) ([]suspect, error) {
	c := &condition{inquiry: w, task: t, statement: statement, budget: 12}
	err := c.addBranch(before)
	if c.suspects == nil {
		return nil, cmp.Or(err, errNoBranch)
	}
	return c.suspects, nil
}

func (c *condition) addBranch(before past.Step) error {
	branch, err := lastBranch(c.task, before)
	if err != nil {
		return err
	}
	return c.addFlags(cursorAt(branch, effect.Operand{Kind: effect.Flags, Size: 1}, nil, 0), branch.Cond)
}

// addFlags adds the operands of what has set the flags, of which a condition was then tested.
func (c *condition) addFlags(flags *cursor, code byte) error {
	source := c.back(c.task, flags, observer{})
	if source.kind != computed {
		return cmp.Or(source.err, errNoBranch)
	}
	operands, err := c.operands(c.task, source)
	if err != nil {
		return err
	}
	if len(operands) == 2 && source.write.From[0] == source.write.From[1] {
		operands[1] = operand{size: 8}
	}
	for i, o := range operands {
		if o.cursor != nil {
			bad := comparison(source, operands, i, code)
			if source.write.From[0] != source.write.From[len(source.write.From)-1] {
				bad.bits = testedBits(source, operands, 0)
			}
			c.add(suspect{o, bad})
		}
	}
	return nil
}

// comparison returns what is wrong with one operand of a test: that it makes the test go as it did.
func comparison(source source, operands []operand, i int, code byte) badness {
	const equal = 2
	subtracts := source.Op == x86asm.CMP || source.Op == x86asm.SUB || source.Op == x86asm.TEST && source.write.From[0] == source.write.From[1]
	if !subtracts || len(operands) != 2 {
		return badness{real: slices.Contains([]x86asm.Op{x86asm.COMISD, x86asm.COMISS, x86asm.UCOMISD, x86asm.UCOMISS}, source.Op)}
	}
	size, values := operands[i].size, [2]uint64{operands[0].value, operands[1].value}
	taken := func(v uint64) bool {
		pair := values
		pair[i] = v
		return x86.Inst{Cond: code}.Taken(flagsOf(pair[0], pair[1], size))
	}
	switch same := (values[0]-values[1])&mask(size) == 0; {
	case code>>1 == equal && !same:
		return badness{}
	case code>>1 == equal && values[i] == 0 && size == 8:
		return badness{kind: zero}
	}
	went := taken(values[i])
	return badness{kind: failing, holds: func(v uint64) bool { return taken(v) == went }}
}

// flagsOf returns those of a subtraction.
func flagsOf(a, b uint64, size int) (flags uint64) {
	const carry, zero, sign, overflow = 0, 6, 7, 11
	negative := signed(a-b, size) < 0
	for bit, set := range map[int]bool{carry: a&mask(size) < b&mask(size), zero: (a-b)&mask(size) == 0, sign: negative, overflow: signed(a, size) < signed(b, size) != negative} {
		if set {
			flags |= 1 << bit
		}
	}
	return flags
}

// add adds a value, or if the statement has itself computed that, what from.
func (c *condition) add(o suspect) {
	if l := o.lanes[0]; l.hop != nil && l.hop.load.via.InFS && c.guardBroken {
		return
	}
	if c.budget--; c.budget < 0 || !c.addStrings(o) && !c.expand(o) {
		c.suspects = append(c.suspects, o.narrowed())
	}
}

// addStrings adds the pointers to constant strings that the statement has given to a library's function, if a value is the result of
// one. It reports whether that is all that the function was given.
func (c *condition) addStrings(o suspect) bool {
	made, _, err := c.lastWrite(c.task, c.nearby(o.cursor))
	if err != nil || made.Note != nil || o.lanes[0].Bit() != 1<<effect.RAX || !c.inLibrary(made.PC) || !c.inStatement(made) {
		return false
	}
	var call past.Step
	left := 1 << 16
	_ = c.task.Steps(made.At, made.Thread, func(s past.Step) bool { // a call that is not found has no arguments to add
		if left--; !c.isGlue(s.PC) {
			call = s.Keep()
		}
		return call.Instruction == nil && left > 0
	})
	if call.Instruction == nil || call.Op != x86asm.CALL {
		return false
	}
	constants := 0
	for _, n := range []int{effect.RDI, effect.RSI} {
		if argument, err := c.operand(c.task, call, register(n)); err == nil && c.readOnly(argument.value) {
			constants++
			c.add(suspect{argument, badness{}})
		}
	}
	return constants == 2
}

// nearby returns a cursor that is followed for only a moment.
func (c *condition) nearby(from *cursor) *cursor {
	const reach = 400
	value, left := from.clone(), reach
	_ = c.task.Steps(value.at, value.thread, func(s past.Step) bool { // at the start of the past there is less to look through
		value.floor = s.At
		left--
		return left > 0
	})
	return value
}

// expand reports whether a value has been replaced by others.
func (c *condition) expand(o suspect) bool {
	source, value := c.recent(o.cursor)
	if source.kind == lost || !c.inStatement(source.Step) {
		return false
	}
	if source.kind == constant {
		if truth := o.value <= 1 && o.size <= 4 && (o.bad.kind != failing || len(c.suspects) == 0); truth {
			return c.addBranch(source.Step) == nil
		}
		return source.addr != 0 || !c.isResult(source.Step)
	}
	if from := source.write.From; len(from) == 1 && from[0].Kind == effect.Flags {
		return c.addFlags(cursorAt(source.Step, from[0], nil, 0), source.Condition) == nil
	}
	operands, err := c.operands(c.task, source)
	if err != nil {
		return false
	}
	inputs := variables(operands)
	result, _ := source.result(value)
	for _, in := range inputs {
		bad, op := badness{}, source.write.Op
		if shift := result - in.value; len(inputs) == 1 && o.bad.kind == failing && (op == effect.Add || op == effect.Subtract || op == effect.Address && in.scale == 1) {
			bad = badness{kind: failing, holds: func(v uint64) bool { return o.bad.holds(v + shift) }}
		}
		bad.bits = testedBits(source, operands, o.bad.bits)
		bad.real = o.bad.real && !strings.Contains(source.Op.String(), "CVT")
		bad.minor = o.bad.minor || op == effect.Subtract && len(inputs) == 2 && c.mapped(in.value) // the ends of a container
		c.add(suspect{in, bad})
	}
	return true
}

// recent returns where a value was made, if that was a moment ago and it has since been only in registers and slots.
func (c *condition) recent(from *cursor) (source, *cursor) {
	value, stays := c.nearby(from), true
	made := c.back(c.task, value, observer{
		loaded:  func(h *hop) { stays = stays && c.isSlot(h.load) },
		stored:  func(h *hop) { stays = stays && c.isSlot(h.store) },
		passing: func(past.Step, *cursor) bool { return stays },
	})
	if !stays || made.kind != constant && made.kind != computed {
		return source{}, nil
	}
	return made, value
}

// isResult reports whether a step has made what a function that the statement called was to return.
func (c *condition) isResult(step past.Step) bool {
	place := c.program.PlaceAt(step.PC).Exact()
	return step.Changes&(1<<effect.RAX) != 0 && place.Name() != c.statement.Function && (c.inLibrary(step.PC) || !isRuntime(place))
}

// inStatement reports whether a step was made by the statement, or by a function that it called.
func (c *condition) inStatement(step past.Step) bool {
	s, err := c.sceneAt(c.task, step, 0)
	return err == nil && c.statement.Line != 0 && slices.ContainsFunc(s.stack, func(call control.Call) bool {
		return call.Function == c.statement.Function && (call.Line == c.statement.Line || call.Line == 0)
	})
}

// choose returns the finding that best explains a test: a fault, then input, then what was made last.
func choose(found []*finding) *finding {
	best := slices.MaxFunc(found, func(a, b *finding) int {
		if a.minor != b.minor && max(a.weight, b.weight) < input && min(a.weight, b.weight) > nothing {
			return map[bool]int{true: -1, false: 1}[a.minor]
		}
		if a.weight != b.weight || a.origin == nil || b.origin == nil {
			return cmp.Compare(a.weight, b.weight)
		}
		return a.origin.when().Compare(b.origin.when())
	})
	if len(found) > 1 && best.weight != fault {
		best.doubtOn("the condition has other operands")
	}
	return best
}

// when returns the moment at which a link's value came about.
func (l *link) when() past.Moment {
	if l.declared {
		return past.Moment{}
	}
	return l.at.At
}
