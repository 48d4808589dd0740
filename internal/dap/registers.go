package dap

import (
	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/ctype"
)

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
