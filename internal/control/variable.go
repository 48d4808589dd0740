package control

import (
	"cmp"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// LookSym finds a symbol as the frame sees it, and where it is now.
func (f *Frame) LookSym(name string) (*target.Symbol, error) {
	if err := f.Valid(); err != nil {
		return nil, err
	}
	v, err := f.Variable(name)
	if v == nil || err != nil {
		return nil, err
	}
	return f.Symbol(v), nil
}

// Symbol returns where a variable is in this frame.
func (f *Frame) Symbol(v *debuginfo.Variable) *target.Symbol {
	if v.Fixed || v.Missing != nil {
		return v.Symbol()
	}
	s := &target.Symbol{Name: v.Name, Object: target.Object{Type: v.Type}}
	v.Place(s, func() (target.Object, error) { return f.context(v.Module).object(v.Entry, v.Type) })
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
func (t *Target) locateGlobal(m *debuginfo.Module, variable dwarf.Entry) (target.Object, error) {
	f, err := t.Top(nil)
	if err != nil {
		return target.Object{}, err
	}
	return f.context(m).object(variable, variable.Type())
}

// A context is a frame as the DWARF expressions of one module see it.
type context struct {
	*Frame
	home    *debuginfo.Module
	nesting int // of expressions that refer to others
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
	pieces, err := c.Locate(variable)
	if err != nil || slices.ContainsFunc(pieces, func(p dwarf.Piece) bool { return p.Kind == dwarf.Missing }) {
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
	block, err := c.Target.threadBlock(c.Thread, c.home)
	return block + offset, err
}

// EntryValue asks the caller's description of the call, unless the function has yet to run.
func (c *context) EntryValue(register int, parameter dwarf.Entry) (uint64, error) {
	if _, atEntry := c.position(); atEntry && register >= 0 {
		p, err := c.Register(register)
		return ctype.Uint(p[:min(len(p), 8)], c.Arch().ABI.Big), err
	}
	outermost := c.Frame
	for outermost.Outer != nil {
		outermost = &Frame{outermost.Outer, c.activation}
	}
	caller, _ := outermost.Caller()
	if caller == nil || !caller.Function().Valid() || c.nesting > maxNesting {
		return 0, dwarf.ErrOptimisedOut
	}
	outer := &context{caller, caller.module, c.nesting + 1}
	site := caller.Function().CallSite(caller.PC() - outer.Bias())
	if !site.Valid() || !outer.calls(site, c) {
		return 0, dwarf.ErrOptimisedOut
	}
	for p := range site.Children() {
		n, inRegister := p.Attr(dwarf.AttrLocation).ExprAt(0, false).Register()
		named := cmp.Or(p.Attr(dwarf.AttrCallParameter).Entry(), p.Attr(dwarf.AttrOrigin).Entry())
		if inRegister && n == register || parameter.Valid() && named == parameter {
			return firstOf(p, dwarf.AttrCallValue, dwarf.AttrGNUCallValue).Value(outer)
		}
	}
	return 0, dwarf.ErrOptimisedOut
}

func firstOf(e dwarf.Entry, standard, gnu dwarf.Attr) dwarf.Expr {
	if !e.Has(standard) {
		standard = gnu
	}
	return e.Attr(standard).ExprAt(0, false)
}

// calls reports whether a call site of c's function leads straight to the
// callee's. After a tail call, the site's arguments are another call's.
func (c *context) calls(site dwarf.Entry, callee *context) bool {
	function := callee.Function()
	entry, _ := function.EntryPC()
	if function.TailCallsItself() {
		return false
	}
	origin := cmp.Or(site.Attr(dwarf.AttrCallOrigin).Entry(), site.Attr(dwarf.AttrOrigin).Entry())
	if !origin.Valid() {
		addr, err := firstOf(site, dwarf.AttrCallTarget, dwarf.AttrGNUCallTarget).Value(c)
		return err == nil && addr == entry+callee.Bias()
	}
	if pc, ok := origin.EntryPC(); ok {
		return pc+c.Bias() == entry+callee.Bias()
	}
	name := cmp.Or(origin.Inherited(dwarf.AttrLinkageName).String(), origin.Name())
	return slices.ContainsFunc(callee.home.Symbols(name), func(s *objfile.Symbol) bool { return s.Addr == entry })
}
