package control

import (
	"errors"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// LookSym finds a symbol as the frame sees it, and where it is now.
func (f *Frame) LookSym(name string) (*target.Symbol, error) {
	if err := f.Valid(); err != nil {
		return nil, err
	}
	v, err := f.Variable(name)
	if err != nil {
		return nil, err
	}
	if v != nil {
		return f.Symbol(v), nil
	}
	if r, t := f.NamedRegister(name); t != nil {
		return &target.Symbol{Name: name, Object: target.Object{Type: t, Held: register{f, r}}}, nil
	}
	return nil, nil
}

// Symbol returns where a variable is in this frame.
func (f *Frame) Symbol(v *debuginfo.Variable) *target.Symbol {
	if v.Fixed || v.Missing != nil {
		return v.Symbol()
	}
	s := &target.Symbol{Name: v.Name, Object: target.Object{Type: v.Type}}
	v.Place(s, func() (target.Object, error) {
		if v.Member != nil {
			return v.Member.Locate(f.Symbol(v.Member.This), f)
		}
		return f.locate(v)
	})
	return s
}

// Arguments returns the function's parameters, in order.
func (f *Frame) Arguments() []*target.Symbol { return f.declared(dwarf.TagParameter) }

// Locals returns the variables in scope, innermost first.
func (f *Frame) Locals() []*target.Symbol { return f.declared(dwarf.TagVariable) }

func (f *Frame) declared(tag dwarf.Tag) (symbols []*target.Symbol) {
	for n := range f.Declared {
		if n.Tag() == tag && n.Name() != "" {
			symbols = append(symbols, f.Symbol(f.Module.Variable(n)))
		}
	}
	return symbols
}

// locateGlobal finds a variable that has no fixed address, for the current thread.
func (t *Target) locateGlobal(v *debuginfo.Variable) (target.Object, error) {
	f, err := t.Top(nil)
	if err != nil {
		return target.Object{}, err
	}
	return f.locate(v)
}

func (f *Frame) locate(v *debuginfo.Variable) (target.Object, error) {
	if v.InBlock {
		addr, err := f.context(v.Module).ThreadLocal(v.Addr)
		return target.Object{Type: v.Type, Addr: addr}, err
	}
	return f.context(v.Module).object(v.Entry, v.Type)
}

// A context is a frame as the DWARF expressions of one module see it.
type context struct {
	*Frame
	home    *debuginfo.Module
	nesting int // of expressions that refer to others

	// via is set for a function that has left by a tail call, and has no frame: it is the call of that function.
	via *callSite

	// untouched is set while locating a variable whose registers the call in progress is known not to use.
	untouched bool
}

const maxNesting = 16

func (f *Frame) context(m *debuginfo.Module) *context { return &context{Frame: f, home: m} }

func (c *context) Arch() *arch.Arch { return c.Program.Arch }

func (c *context) Bias() uint64 {
	if c.home == nil {
		return 0
	}
	return c.home.Bias
}

// position returns the frame's pc in its module, and whether that is its function's first instruction.
func (c *context) position() (pc uint64, atEntry bool) {
	pc = c.Place.PC - c.Bias()
	return pc, c.interrupted && c.AtEntry()
}

func (c *context) object(variable dwarf.Entry, t *ctype.Type) (target.Object, error) {
	c.untouched = !c.interrupted && variable.OutlastsCall(c.PC()-c.Bias())
	pieces, err := c.Locate(variable)
	if doubt := c.Doubt(variable); doubt != nil {
		pieces, err = nil, doubt
	}
	incomplete := errors.Is(err, dwarf.ErrOptimisedOut) || leavesOut(pieces, t)
	if errors.Is(err, debuginfo.ErrUnstored) || incomplete && c.GetsEveryArgument() {
		if passed := c.byConvention(variable); passed != nil {
			pieces, err = passed, nil
		}
	}
	if err != nil {
		return target.Object{}, err
	}
	if bare := t.Strip(); bare.Kind == ctype.Array || bare.Kind == ctype.Ptr && bare.Sub.Strip().Kind == ctype.Array {
		t = variable.VariableType(c)
	}
	return dwarf.Assemble(c, pieces, t, c.store), nil
}

func (c *context) Locate(variable dwarf.Entry) ([]dwarf.Piece, error) {
	if c.nesting > maxNesting {
		return nil, dwarf.ErrOptimisedOut
	}
	c.nesting++
	defer func() { c.nesting-- }()
	pc, atEntry := c.position()
	return variable.Location(c, pc, atEntry)
}

// Register is the frame's, and also gives a scratch register in which gcc
// keeps a variable across a call, having seen that the callee never uses it (-fipa-ra).
func (c *context) Register(n int) ([]byte, error) {
	n = c.Arch().FromDWARF(n)
	p, err := c.Frame.Register(n)
	for at := c.activation; err != nil && c.untouched && at.callee != nil; at = at.callee {
		callee := &Frame{c.Program.PlaceAt(at.callee.regs.Values[c.Arch().PC] - 1), at.callee}
		if at.callee.interrupted {
			callee.Place = c.Program.PlaceAt(callee.PC())
		}
		// Anything else is a call that gcc did not make, such as one in an asm statement, and it may borrow the register.
		if callee.Module != c.Module || !callee.Function().Valid() || callee.Function().InAssembly() {
			break
		}
		if p, err := callee.Register(n); err == nil {
			return p, nil
		}
	}
	return p, err
}

// store writes part of a piece of a variable that is not simply in memory.
func (c *context) store(p dwarf.Piece, offset uint64, data []byte) error {
	if err := c.Valid(); err != nil {
		return err
	}
	if p.Kind == dwarf.InMemory {
		return c.Write(p.Addr+offset, data)
	}
	whole, err := c.Register(p.Register)
	if err != nil {
		return err
	}
	big := c.Arch().ABI.Big
	if big {
		offset += uint64(len(whole)) - p.Bits/8
	}
	copy(whole[min(offset, uint64(len(whole))):], data)
	if r := c.Arch().Numbered(p.Register); !r.General() && r.Size != 10 {
		return c.SetWideRegister(r, whole)
	}
	return c.SetRegister(p.Register, ctype.Uint(whole[:min(len(whole), 8)], big))
}

func (c *context) FrameBase() (uint64, error) {
	if c.nesting > maxNesting {
		return 0, dwarf.ErrOptimisedOut
	}
	c.nesting++
	defer func() { c.nesting-- }()
	return c.Function().Attr(dwarf.AttrFrameBase).ExprAt(c.position()).Value(c)
}

func (c *context) ThreadLocal(offset uint64) (uint64, error) {
	block, err := c.Target.ThreadBlock(c.Thread, c.home)
	return block + offset, err
}
