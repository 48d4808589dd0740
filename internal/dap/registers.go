package dap

import (
	"errors"
	"slices"
	"strings"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// withRegisters is a frame in which, as in gdb, $rax and $pc name the general registers.
type withRegisters struct{ *control.Frame }

func (f withRegisters) LookSym(name string) (*target.Symbol, error) {
	bare, marked := strings.CutPrefix(name, "$")
	r, known := f.Program.Arch.Register(bare)
	if !marked || !known || !r.General() {
		return f.Frame.LookSym(name)
	}
	t := f.Model().Bases[ctype.Long]
	if r.Number == f.Program.Arch.PC || r.Number == f.Program.Arch.SP {
		t = f.Model().PointerTo(f.Model().Void)
	}
	return &target.Symbol{Name: name, Object: target.Object{Type: t, Held: register{f.Frame, r}}}, nil
}

// A register is the memory that holds one.
type register struct {
	f *control.Frame
	arch.Register
}

// bytes returns all of it, if some bytes at an offset lie within.
func (r register) bytes(offset uint64, n int) ([]byte, error) {
	data, err := r.f.Register(r.Number)
	if err == nil && (offset > uint64(len(data)) || n > len(data[offset:])) {
		err = errors.New("the access lies outside " + r.Name)
	}
	return data, err
}

func (r register) Read(offset uint64, p []byte) error {
	data, err := r.bytes(offset, len(p))
	if err == nil {
		copy(p, data[offset:])
	}
	return err
}

func (r register) Write(offset uint64, p []byte) error {
	data, err := r.bytes(offset, len(p))
	if err != nil {
		return err
	}
	return r.f.SetRegister(r.Number, ctype.Uint(slices.Replace(data, int(offset), int(offset)+len(p), p...), r.f.Model().Big()))
}

func (c call) registers() (all []variable) {
	for _, r := range c.Program.Arch.Registers {
		if !r.General() {
			continue
		}
		data, err := c.Register(r.Number)
		if err != nil {
			all = append(all, unknown(r.Name, err))
			continue
		}
		value := hex(ctype.Uint(data, c.Model().Big()))
		all = append(all, variable{
			Variable: dap.Variable{Name: r.Name, Value: value, MemoryReference: value, EvaluateName: "$" + r.Name},
			assign: func(text string) (variable, error) {
				bits, err := c.convert(text, c.Model().Bases[ctype.PtrInt])
				if err == nil {
					err = c.SetRegister(r.Number, bits)
				}
				return leaf(r.Name, hex(bits)), err
			},
		})
	}
	return all
}
