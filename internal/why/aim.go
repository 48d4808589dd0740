package why

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// An aim is the object that an access was meant for, as its pointer's history shows.
type aim struct {
	kind aimKind
	root past.Step // that made the pointer

	// addr is where the access would have been with all indexes at 0, and before any loop had moved the pointer.
	addr   uint64
	varied bool

	// Of a block. The call is nil if that was before the recording, and the size is then not known.
	block target.Range
	call  *past.Call

	offsets []operand // those that were variables, the latest first
	pcs     []uint64  // of the instructions that have moved the pointer
	first   *access   // the earliest store of the pointer
	err     error     // why it is not known
}

type aimKind uint8

const (
	anywhere aimKind = iota // it is not known, or it has no bounds: a mapping, or a thread's own data
	inFrame
	inGlobal
	inBlock
	forged // the pointer was put together from a number
)

// direct returns the aim of an access that goes through no pointer.
func (w *inquiry) direct(a *access) (*aim, bool) {
	m := &aim{root: a.Step, addr: a.addr - a.index*uint64(a.via.Scale), varied: a.via.Index != x86.None}
	switch operands := addressOperands(a); {
	case a.pointer != nil:
		return m, false
	case a.Note != nil || a.via.InFS:
	case a.Instruction == nil:
		if m.kind = inFrame; w.program.ModuleAt(a.addr) != nil {
			m.kind = inGlobal
		}
	case a.via.Base == effect.RSP || a.via.Base == effect.RBP && w.framed(a.PC):
		m.kind, m.offsets = inFrame, operands[1:]
	case a.via.Relative || pointerAmong(operands, a.start, uint64(a.via.Disp)) < 0:
		m.kind, m.offsets = inGlobal, operands
		if m.varied = len(operands) > 0; m.varied {
			m.addr = a.addr - a.start + uint64(a.via.Disp)
		}
	default:
		return m, false
	}
	return m, true
}

// aimOf follows the pointer of an access back to where it was made.
func (w *inquiry) aimOf(t *past.Task, a *access) *aim {
	if m, ok := w.direct(a); ok {
		return m
	}
	m := &aim{addr: a.addr}
	if a.pointer != nil {
		m.addr, m.varied = a.addr, false
		return w.trace(t, m, a.pointer.clone())
	}
	operands := addressOperands(a)
	i := pointerAmong(operands, a.start, 0)
	if i < 0 {
		return m
	}
	if library := w.inLibrary(a.PC); library || a.Inst.Repeats {
		m.addr, m.varied = operands[i].value, true
	} else if len(operands) == 2 {
		m.addr -= operands[1-i].value * operands[1-i].scale
		m.varied, m.offsets = true, []operand{operands[1-i]}
	}
	return w.trace(t, m, operands[i].cursor)
}

var errUnmade = errors.New("it is not known what object it was made for")

// maxOffsets is how many of an aim's are kept.
const maxOffsets = 4

// trace completes an aim by following a pointer.
func (w *inquiry) trace(t *past.Task, m *aim, c *cursor) *aim {
	var inside *past.Call
	see := observer{
		stored: func(h *hop) { m.first = h.store },
		passing: func(s past.Step, c *cursor) bool {
			inside, m.err = t.Allocator(s)
			return m.err == nil && (inside == nil || !inside.Allocates || inside.Result != c.value && !inside.Indirect)
		},
	}
	moves := map[uint64][]uint64{} // by how much each instruction with a constant has moved the pointer, the first time and in all
	for {
		made := w.back(t, c, see)
		m.root = made.Step
		switch {
		case m.err != nil:
			return m
		case errors.Is(made.err, errStopped):
			m.kind, m.call, m.block = inBlock, inside, target.Range{Addr: c.value, Size: inside.Size}
			return m
		case made.kind == onStack:
			m.kind = inFrame
		case made.kind == computed && inside == nil:
			if c = w.pointerBefore(t, m, made, c, moves); c != nil {
				continue
			}
		case made.kind != external && w.program.ModuleAt(c.value) != nil:
			m.kind = inGlobal
		case made.kind == constant && inside == nil && c.value >= lowestAddress:
			m.kind = forged
		case made.kind == unwritten && !w.whole:
			m.kind, m.block = inBlock, target.Range{Addr: c.value}
		case made.kind == computed || made.kind == constant || made.kind == fresh:
			m.err = errUnmade
		default:
			m.err = made.err
		}
		return m
	}
}

// pointerBefore returns the pointer from which another was computed. If there is none it completes the aim, and returns nil.
func (w *inquiry) pointerBefore(t *past.Task, m *aim, made source, c *cursor, moves map[uint64][]uint64) *cursor {
	operands, err := w.operands(t, made)
	if m.err = err; err != nil {
		return nil
	}
	result, size := made.result(c)
	i, fixed := pointerAmong(operands, result, 0), false
	switch op := made.write.Op; {
	case op == effect.Address:
		via := made.Addresses[0]
		i, fixed = pointerAmong(operands, result, uint64(via.Disp)), true
		if via.Base == effect.RSP || via.Base == effect.RBP && w.framed(made.PC) {
			i, m.kind = 0, inFrame
		}
	case op == effect.Subtract:
		i = 0
	case op == effect.Add && i >= 0 && operands[i].cursor == nil:
		i, fixed = -1, true
	case op != effect.Add && (op != effect.And && op != effect.Or || i < 0 || distance(result, operands[i].value) > target.PageSize) || size < 8:
		if m.kind = forged; w.inLibrary(made.PC) || op == effect.And {
			m.kind, m.err = anywhere, errUnmade
		}
		return nil
	}
	m.move(made, operands, i, result, w.inLibrary(made.PC), moves)
	switch {
	case m.kind == inFrame:
	case i >= 0 && operands[i].cursor != nil:
		if l := operands[i].lanes[0]; l.kind != effect.General || l.n != effect.RSP {
			operands[i].steps = c.steps + 1
			return operands[i].cursor
		}
		m.kind = inFrame
	case fixed && w.program.ModuleAt(m.addr) != nil || w.program.ModuleAt(result) != nil:
		m.kind = inGlobal
	}
	return nil
}

// move takes out of the aim's address what a computation has added to the pointer, unless that is a constant which is added once.
func (m *aim) move(made source, operands []operand, pointer int, result uint64, library bool, moves map[uint64][]uint64) {
	if !slices.Contains(m.pcs, made.PC) && len(m.pcs) < 16 {
		m.pcs = append(m.pcs, made.PC)
	}
	others := variables(slices.Concat(operands[:max(pointer, 0)], operands[pointer+1:]))
	switch seen := moves[made.PC]; {
	case library && pointer >= 0:
		m.addr, m.varied = operands[pointer].value, true
	case len(others) > 0:
		for _, o := range others {
			if made.write.Op == effect.Subtract {
				m.addr += o.value
			} else {
				m.addr -= o.value * o.scale
			}
		}
		m.varied = true
	case pointer < 0:
	case seen == nil:
		moves[made.PC] = []uint64{result - operands[pointer].value}
	default:
		m.addr, m.varied = m.addr-seen[0]-(result-operands[pointer].value), true
		seen[0] = 0
	}
	if len(m.offsets) < maxOffsets {
		m.offsets = append(m.offsets, others...)
	}
}

// reaimed returns another aim for an access that seems to be outside its object, if one of its offsets was the distance from that object
// to another: code that walks two arrays at once often keeps just one pointer. Otherwise it returns nil.
func (w *inquiry) reaimed(t *past.Task, m *aim, a *access, object target.Range) *aim {
	for _, offset := range m.offsets {
		c := offset.clone()
		for range 4 {
			made := w.back(t, c, observer{})
			if made.kind != computed {
				break
			}
			operands, err := w.operands(t, made)
			if err != nil {
				break
			}
			if made.write.Op == effect.Subtract && len(variables(operands)) == 2 && operands[0].value >= lowestAddress {
				for i, o := range operands {
					if other := operands[1-i]; o.value-object.Addr <= object.Size && other.value-object.Addr > object.Size {
						return w.trace(t, &aim{addr: a.addr}, other.cursor)
					}
				}
			}
			if operands = variables(operands); len(operands) != 1 || operands[0].magnitude() < 64 {
				break
			}
			c = operands[0].cursor
		}
	}
	return nil
}
