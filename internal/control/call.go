package control

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// An Argument is the bytes of a value to pass. If Pointee is set, the value
// is instead a pointer to a copy of that, on the target's stack.
type Argument struct {
	Type    *ctype.Type
	Bytes   []byte
	Pointee []byte
}

// Call has the current thread call the function at addr while the others stay
// still, and returns its value, or nil if it has none. Breakpoints are passed,
// and the thread and its frames are as they were afterwards.
func (t *Target) Call(addr uint64, result *ctype.Type, args []Argument) (value *target.Object, err error) {
	caller, ok := t.Process.(target.Caller)
	if !ok {
		return nil, fmt.Errorf("%s cannot call functions: %w", t.Name(), errors.ErrUnsupported)
	}
	if err := t.Program.PlaceAt(addr).Uncallable(); err != nil {
		return nil, err
	}
	if t.Elsewhere != nil {
		return t.Elsewhere(addr, result, args)
	}
	f, err := t.Top(nil)
	if err != nil {
		return nil, err
	}
	defer func(readOnly error) { t.ReadOnly = readOnly }(t.ReadOnly)
	t.ReadOnly = nil
	if err := t.change(); err != nil {
		return nil, err
	}
	types := make([]*ctype.Type, len(args))
	for i, arg := range args {
		types[i] = arg.Type
	}
	layout, err := t.Program.Arch.Layout(result, types)
	if err != nil {
		return nil, err
	}
	c := injection{Frame: f, sp: f.regs.Values[t.Program.Arch.SP] - uint64(t.Program.Arch.RedZone)}
	defer t.RefreshWatches()
	defer t.restoreCounts()
	defer t.Cache.Drop()
	err = caller.Call(f.Thread, t.linker.entry, func() error { return c.prepare(addr, result, args, layout) }, func() (err error) {
		t.Cache.Drop()
		if f, err = t.Top(f.Thread); err == nil {
			value, err = f.result(result)
		}
		return err
	})
	return value, cmp.Or(err, t.linker.refresh())
}

// An injection builds a call below a frame. It keeps the first error.
type injection struct {
	*Frame
	sp  uint64
	err error
}

// push puts data on the stack, and returns a pointer to it.
func (c *injection) push(data []byte) []byte {
	c.sp = (c.sp - uint64(len(data))) &^ 15
	c.err = cmp.Or(c.err, c.Write(c.sp, data))
	return c.word(c.sp)
}

func (c *injection) word(v uint64) []byte {
	abi := &c.Program.Arch.ABI
	p := make([]byte, abi.Ptr)
	ctype.PutUint(p, v, abi.Big)
	return p
}

// place puts a value in its slots; stack is the image of the stack arguments.
func (c *injection) place(slots []arch.Slot, data, stack []byte) {
	for _, s := range slots {
		part := data[:min(len(data), max(s.Size, c.Program.Arch.ABI.Ptr))]
		switch r := c.Program.Arch.Numbered(s.Register); {
		case s.Register == arch.Stack:
			copy(stack[s.Offset:], part)
		case r.General():
			c.err = cmp.Or(c.err, c.SetRegister(r.Number, ctype.Uint(part, c.Program.Arch.ABI.Big)))
		case c.Program.Arch == arch.RISCV64 && len(part) == 4: // a float is boxed in a NaN
			c.err = cmp.Or(c.err, c.SetWideRegister(r, append(part[:4:4], 0xff, 0xff, 0xff, 0xff)))
		default:
			low, _ := c.Register(r.Number) // if it cannot be read, it cannot be set
			c.err = cmp.Or(c.err, c.SetWideRegister(r, slices.Concat(low[:min(len(low), s.Offset)], part)))
		}
		data = data[len(part):]
	}
}

func (c *injection) prepare(addr uint64, result *ctype.Type, args []Argument, layout *arch.Layout) error {
	a, stack := c.Program.Arch, make([]byte, layout.StackSize)
	if size, _ := result.Sizeof(); layout.Hidden.Size != 0 {
		c.place([]arch.Slot{layout.Hidden}, c.push(make([]byte, size)), stack)
	}
	for i, arg := range args {
		if bare := arg.Type.Strip(); arg.Pointee != nil {
			arg.Bytes = c.push(arg.Pointee)
		} else if bare.Rep.IsInt() && len(arg.Bytes) < a.ABI.Ptr {
			arg.Bytes = c.word(bare.Decode(arg.Bytes)) // callers extend small integers
		}
		c.place(layout.Args[i], arg.Bytes, stack)
	}
	if align := uint64(layout.StackAlign); align != 0 {
		c.sp = (c.sp-uint64(len(stack)))&^(align-1) + uint64(len(stack))
	}
	c.push(stack)
	if c.err != nil {
		return c.err
	}
	if a.Link != 0 {
		return c.link(addr)
	}
	c.sp -= uint64(a.ABI.Ptr)
	if err := c.Write(c.sp, c.word(c.Target.linker.entry)); err != nil {
		return err
	}
	return c.enter(addr, c.Target.resultRegister(), uint64(layout.Vectors))
}

// enter sets the stack pointer, one other register, and last the pc.
func (c *injection) enter(pc uint64, register int, value uint64) error {
	a := c.Program.Arch
	if err := c.SetRegister(a.SP, c.sp); err != nil {
		return err
	}
	if err := c.SetRegister(register, value); err != nil {
		return err
	}
	return c.SetRegister(a.PC, pc)
}

// link ends prepare on a machine with a link register.
func (c *injection) link(addr uint64) error {
	const t9 = 25 // from which MIPS code finds its data
	a := c.Program.Arch
	if m := c.Program.ModuleAt(addr); a == arch.ARM {
		status := c.regs.Values[arch.Status] &^ (arch.ThumbBit | 0x0600fc00) // and any conditions under way
		if addr&1 != 0 || m != nil && m.SymbolAt(addr) != nil && m.SymbolAt(addr).Thumb {
			status |= arch.ThumbBit
		}
		c.err = c.SetRegister(arch.Status, status)
	} else if a == arch.MIPS64 {
		c.err = c.SetRegister(t9, addr)
	}
	if c.err != nil {
		return c.err
	}
	back := c.Target.linker.entry | c.Program.Modules()[0].File.Entry&1
	return c.enter(a.CodeAddress(addr), a.Link, back)
}

// Resolve returns the implementation that the IFUNC at addr picks, and any other function's address as it is.
func (t *Target) Resolve(addr uint64) (uint64, error) {
	m := t.Program.ModuleAt(addr)
	if m == nil || !slices.ContainsFunc(m.File.Symbols(), func(s objfile.Symbol) bool { return s.Addr+m.Bias == addr && s.Type == elf.STT_GNU_IFUNC }) {
		return addr, nil
	}
	word := t.Program.Model().Bases[ctype.PtrInt]
	o, err := t.Call(addr, word, nil)
	if err != nil {
		return 0, err
	}
	return target.Load(o.Held, word, 0)
}
