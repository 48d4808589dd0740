package why

import (
	"math/bits"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/why/past"
)

// A flag or a bit-field shares its word with others, and whatever writes one of those writes it again. So only its own bits are followed.

// masks reports whether a step may keep only some bits of a word, or set some.
func masks(s past.Step) bool { return s.Op == x86asm.AND || s.Op == x86asm.OR }

// testedBits returns the bits of an instruction's first operand from which some of its result come, or 0 if that may be any.
// For the result, too, 0 stands for all.
func testedBits(made source, operands []operand, ofResult uint64) uint64 {
	if len(operands) != 2 || operands[1].cursor != nil {
		return 0
	}
	switch constant := operands[1].value & mask(operands[0].size); made.Op {
	case x86asm.AND, x86asm.TEST:
		if ofResult != 0 {
			constant &= ofResult
		}
		return constant
	case x86asm.SHR, x86asm.SAR:
		return ofResult << constant
	}
	return 0
}

// narrowed returns a suspect that is only the byte with its bits, if they are a part of one.
func (o suspect) narrowed() suspect {
	n := bits.TrailingZeros64(o.bad.bits) / 8
	if o.bad.bits >>= 8 * n; n >= len(o.lanes) || o.bad.bits >= 0xff {
		o.bad.bits = 0
		return o
	}
	o.operand = o.byteAt(n)
	return o
}

func (o operand) byteAt(n int) operand {
	c := o.clone()
	c.lanes, c.value, c.size = c.lanes[n:n+1], o.value>>(8*n)&0xff, 1
	return operand{cursor: c, value: c.value, size: 1, scale: 1}
}

// bitwise is computation for a value of which only some bits matter. It returns neither if the instruction does not work bit by bit.
func (s *strand) bitwise(source source, operands []operand, result uint64) (*cursor, *finding) {
	if !masks(source.Step) && source.Op != x86asm.XOR || len(operands) != 2 || source.byte >= operands[0].size {
		return nil, nil
	}
	wanted := s.bad.bits << (8 * source.byte)
	forced := slices.ContainsFunc(operands, func(o operand) bool { return o.cursor == nil && forces(source.Op, o.value, wanted) })
	carrier, best := operand{}, excluded
	for _, o := range variables(operands) {
		if how := s.share(o, wanted); !forced && (o.value^result)&wanted == 0 && how > best {
			carrier, best = o, how
		}
	}
	if best != excluded {
		return carrier.byteAt(source.byte).cursor, nil
	}
	origin := &link{kind: Store, at: source.Step, what: "what was tested", value: spell(result&wanted>>bits.TrailingZeros64(wanted), 8)}
	origin.says = "%s was set to " + origin.value
	return nil, &finding{links: []*link{origin}, origin: origin, weight: made, doubt: "only some bits of a word were followed"}
}

// forces reports whether an instruction's constant decides some bits.
func forces(op x86asm.Op, constant, wanted uint64) bool {
	if op == x86asm.AND {
		return constant&wanted == 0
	}
	return constant&wanted != 0
}

// A share says whether an operand gives some bits of a result.
type share uint8

const (
	excluded share = iota // it has just been masked or shifted so that it does not
	unclear
	kept // it has just been masked, and those were left
)

func (s *strand) share(o operand, wanted uint64) share {
	if o.lanes[0].kind != effect.General {
		return unclear
	}
	made := s.back(s.task, o.clone(), observer{passing: func(step past.Step, _ *cursor) bool { return step.Note == nil && len(step.Addresses) == 0 }})
	if made.kind != computed {
		return unclear
	}
	operands, err := s.operands(s.task, made)
	switch {
	case err != nil || len(operands) != 2 || operands[1].cursor != nil:
	case made.Op == x86asm.AND && operands[1].value&wanted != 0:
		return kept
	case made.Op == x86asm.AND, made.Op == x86asm.SHL && wanted>>operands[1].value == 0:
		return excluded
	}
	return unclear
}
