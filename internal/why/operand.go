package why

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// An operand is one of the values from which another was computed.
type operand struct {
	*cursor // nil for a constant
	value   uint64
	size    int
	scale   uint64 // by which an address multiplies it
}

func (o operand) magnitude() uint64 {
	v := signed(o.value, o.size)
	return uint64(max(v, -v))
}

func variables(all []operand) (some []operand) {
	for _, o := range all {
		if o.cursor != nil {
			some = append(some, o)
		}
	}
	return some
}

func errUnfollowed(s past.Step) error {
	return fmt.Errorf("it comes from the instruction %s at %#x, which cannot be followed", strings.ToLower(s.Op.String()), s.PC)
}

// operands returns those of a computed value, in the instruction's order.
func (w *inquiry) operands(t *past.Task, made source) (all []operand, err error) {
	for i, o := range made.write.From {
		if i == 1 && o == made.write.From[0] && (made.write.Op == effect.Add || made.write.Op == effect.Address) { // it is a multiple of one
			all[0].scale = 2
			if made.write.Op == effect.Address {
				all[0].scale = 1 + uint64(made.Addresses[0].Scale)
			}
			continue
		}
		if lane := made.write.Lane; lane != 0 && o.Size > lane {
			o.Offset, o.Size = made.byte/lane*lane, lane
		}
		o.Size = min(o.Size, 8)
		if o.Kind == effect.Elsewhere {
			return nil, errUnfollowed(made.Step)
		}
		one, err := w.operand(t, made.Step, o)
		if err != nil {
			return nil, err
		}
		if made.write.Op == effect.Address && made.Addresses[0].Index != x86.None && i == len(made.write.From)-1 {
			one.scale = uint64(made.Addresses[0].Scale)
		}
		all = append(all, one)
	}
	return all, nil
}

func (w *inquiry) operand(t *past.Task, s past.Step, o effect.Operand) (operand, error) {
	value, logged := s.Input(o)
	if o.Kind == effect.Immediate {
		return operand{value: value, size: 8, scale: 1}, nil
	}
	var load *access
	if o.Kind == effect.Memory {
		load = accessOf(s, o, s.Address(o.N)+uint64(o.Offset))
	}
	if !logged && o.Kind != effect.Flags {
		f, err := t.Visit(s.At, s.Thread)
		if err != nil {
			return operand{}, err
		}
		if value, err = valueIn(f, o, load); err != nil {
			return operand{}, err
		}
	}
	one := operand{value: value & mask(o.Size), size: o.Size, scale: 1}
	if load == nil || load.via.Index != x86.None || !w.readOnly(load.addr) {
		one.cursor = cursorAt(s, o, load, value)
	}
	return one, nil
}

// valueIn returns that of an operand in an innermost frame.
func valueIn(f *control.Frame, o effect.Operand, load *access) (uint64, error) {
	data, err := make([]byte, o.Size), error(nil)
	switch o.Kind {
	case effect.Memory:
		err = f.Read(load.addr, data)
		return ctype.Uint(data, false), err
	case effect.General:
		data, err = f.Register(x86.Numbers[o.N])
	default:
		name := fmt.Sprint("k", o.N)
		if o.Kind == effect.Vector {
			name = fmt.Sprint([]string{"xmm", "ymm", "zmm", "zmm"}[o.Offset/16], o.N)
		}
		r, _ := f.Program.Arch.Register(name)
		data, err = f.Thread.(target.WideRegs).WideReg(r)
	}
	if err != nil {
		return 0, err
	}
	return ctype.Uint(data[o.Offset:o.Offset+o.Size], false), nil
}

// result returns the value that a source has computed. If that was not logged, it is the value that was being followed.
func (made source) result(c *cursor) (value uint64, size int) {
	to := made.write.To
	if v, logged := made.Result(to.N); logged && to.Kind == effect.General {
		return v >> (8 * to.Offset) & mask(to.Size), to.Size
	}
	size = min(c.size, to.Size)
	return c.value & mask(size), size
}

// addressOperands returns the base and the index of an access, as far as it has them.
func addressOperands(a *access) (all []operand) {
	if n := a.via.Base; n != x86.None {
		all = append(all, operand{cursorAt(a.Step, register(n), nil, a.base), a.base, 8, 1})
	}
	if n := a.via.Index; n != x86.None {
		all = append(all, operand{cursorAt(a.Step, register(n), nil, a.index), a.index, 8, uint64(a.via.Scale)})
	}
	return all
}

func distance(a, b uint64) uint64 { return min(a-b, b-a) }

// pointerAmong returns the index of the operand of a sum that is the pointer, or -1 if that is its constant.
func pointerAmong(all []operand, sum, constant uint64) int {
	best, nearest := -1, distance(sum, constant)
	for i, o := range all {
		if d := distance(sum, o.value); o.scale == 1 && (d < nearest || best < 0 && constant < lowestAddress) {
			best, nearest = i, d
		}
	}
	return best
}

// lowestAddress is the first that Linux maps.
const lowestAddress = 1 << 16
