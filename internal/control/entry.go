package control

import (
	"cmp"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// A callSite is the description of a call, with the context of the function that makes it.
type callSite struct {
	dwarf.Entry
	in *context
}

// EntryValue asks the caller's description of the call, unless the function has yet to run.
func (c *context) EntryValue(register int, parameter dwarf.Entry) (uint64, error) {
	if _, atEntry := c.position(); atEntry && register >= 0 && c.via == nil {
		p, err := c.Register(register)
		return ctype.Uint(p[:min(len(p), 8)], c.Arch().ABI.Big), err
	}
	site := cmp.Or(c.via, c.callSite())
	if site == nil {
		return 0, dwarf.ErrOptimisedOut
	}
	for p := range site.Children() {
		n, inRegister := p.Attr(dwarf.AttrLocation).ExprAt(0, false).Register()
		named := cmp.Or(p.Attr(dwarf.AttrCallParameter).Entry(), p.Attr(dwarf.AttrOrigin).Entry())
		if inRegister && n == register || parameter.Valid() && named == parameter {
			return firstOf(p, dwarf.AttrCallValue, dwarf.AttrGNUCallValue).Value(site.in)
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

// callSite finds the call that entered c's function, or returns nil if that is in doubt.
func (c *context) callSite() *callSite {
	outermost := c.Frame
	for outermost.Outer != nil {
		outermost = &Frame{outermost.Outer, c.activation}
	}
	if c.via != nil || c.nesting > maxNesting || !c.Function().Valid() || c.Function().TailCallsItself() {
		return nil
	}
	caller, _ := outermost.Caller()
	if caller == nil || !caller.Function().Valid() {
		return nil
	}
	outer := &context{Frame: caller, home: caller.module, nesting: c.nesting + 1}
	site := &callSite{caller.Function().CallSite(caller.PC() - outer.Bias()), outer}
	entry, _ := c.Function().EntryPC()
	// The caller may have called a function that passed on by a tail call. If each has just one, the way is certain.
	for range maxNesting {
		callee, known := site.target()
		if !known {
			break
		}
		if callee == entry+c.Bias() {
			return site
		}
		place := c.Program.PlaceAt(callee)
		tails := place.Function().TailCalls()
		if len(tails) != 1 {
			break
		}
		gone := *caller.activation // it left the registers as its caller has them, and no frame
		gone.row, gone.module, gone.interrupted = nil, nil, false
		gone.regs = &arch.Regs{Values: caller.regs.Values, Known: caller.regs.Known & c.Arch().Preserved}
		site = &callSite{tails[0], &context{Frame: &Frame{place, &gone}, home: place.Module, nesting: outer.nesting, via: site}}
	}
	return nil
}

// target returns the address that the call goes to.
func (s *callSite) target() (uint64, bool) {
	origin := cmp.Or(s.Attr(dwarf.AttrCallOrigin).Entry(), s.Attr(dwarf.AttrOrigin).Entry())
	if !origin.Valid() {
		addr, err := firstOf(s.Entry, dwarf.AttrCallTarget, dwarf.AttrGNUCallTarget).Value(s.in)
		return addr, err == nil
	}
	if pc, ok := origin.EntryPC(); ok {
		return pc + s.in.Bias(), true
	}
	name := cmp.Or(origin.Inherited(dwarf.AttrLinkageName).String(), origin.Name())
	if own := s.in.home.Symbols(name); own != nil {
		return own[0].Addr + s.in.Bias(), len(own) == 1 || own[0].Global
	}
	for _, m := range s.in.Program.Modules() {
		if m.File != nil && m.File.Named(name) != nil && m.File.Named(name)[0].Global {
			return m.File.Named(name)[0].Addr + m.Bias, true
		}
	}
	return 0, false
}
