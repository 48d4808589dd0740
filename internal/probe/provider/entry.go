package provider

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// Wants says how a script asks for the arguments of functions.
type Wants struct {
	Numbered bool // as arg0, or by register
	Named    bool // by the program's own names

	// Parts asks for all that is called: the parts that the compiler has split off, and what only a library's debug file names.
	Parts bool
}

// entry returns the site at which a call of a function is probed.
func (s *search) entry(f function, b body) *Site {
	m := s.module
	addr := f.Addr + m.Bias
	site := &Site{Kind: Code, Module: m, Addr: addr, PC: addr, Entry: addr, Args: callArgs(m), Movable: true}
	switch {
	case isGo(m):
		site.Addr = b.pastStackCheck() + m.Bias
		site.Movable = site.Addr == addr
	case s.Wants.Numbered:
		if s.rewritten(f, site) {
			site.Args = nil
		}
	case s.Wants.Named && needsPrologue(site.Place()):
		site.place = m.SiteAtEntry(addr).Place
		site.Addr, site.PC = site.place.PC, site.place.PC
		site.Args, site.Movable, site.PastPrologue = nil, false, true
	}
	if !isGlob(s.Function) {
		site.Replaced, _ = b.catchable(s.Program, f.Symbol.Name)
		site.Chains = site.Replaced && slices.ContainsFunc(b.exits(), func(e exit) bool { return e.tail })
	}
	return site
}

// rewritten reports whether the compiler has changed what a function of C takes, so that a register says nothing of a parameter.
func (s *search) rewritten(f function, site *Site) bool {
	if f.Global || f.Type == elf.STT_GNU_IFUNC || !s.isExecutable() && !s.module.File.Has(".debug_info") {
		return false
	}
	function := site.Place().Function()
	if !function.Valid() || !function.IsC() {
		return false
	}
	if strings.Contains(f.Symbol.Name, ".isra.") || strings.Contains(f.Symbol.Name, ".constprop.") {
		return true
	}
	// Only where each parameter is a number or a pointer can argN stand for the Nth.
	plain := !slices.ContainsFunc(function.Parameters(), func(p dwarf.Entry) bool { return !p.Type().Strip().IsScalar() || p.Type().Strip().Rep.IsFloat() })
	_, standard := site.Place().Passed()
	return !standard && function.MayBeRewritten() && (plain || slices.ContainsFunc(function.Parameters(), dropped))
}

func dropped(parameter dwarf.Entry) bool { return !parameter.Has(dwarf.AttrLocation) }

// needsPrologue reports whether a probe can read some parameter of a function only once the prologue has run.
func needsPrologue(entry *debuginfo.Place) bool {
	function := entry.Function()
	if !entry.AtEntry() || function.AfterPrologue()+entry.Module.Bias == entry.PC {
		return false
	}
	args, standard := entry.Passed()
	inVector := func(s arch.Slot) bool { return s.Register > entry.Arch.PC }
	for i, parameter := range function.Parameters() {
		location := parameter.Attr(dwarf.AttrLocation)
		// LLVM describes the members of a struct only as it unpacks them.
		late := location.IsList() && (!parameter.Type().Strip().IsScalar() || location.ExprAt(entry.PC-entry.Module.Bias, true).Code == nil)
		if late || entry.Doubt(parameter) != nil && (!standard || slices.ContainsFunc(args[i].Slots, inVector)) {
			return true
		}
	}
	return false
}
