package control

import (
	"cmp"
	"debug/elf"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/target"
)

// gates is the code of ours that decides, inside the target, whether an arrival
// at a breakpoint is worth a trap. It is only a filter: whenever one traps,
// hit works everything out again, so a plain trap can always stand in for it.
type gates struct {
	target *Target

	at      map[uint64]*gate
	stale   map[uint64]bool // addresses whose sites have changed
	made    int             // how many of them have a detour
	private bool            // there is one thread, and no trace is to be left on its stack

	functions map[uint64]*scan.Function // by their first address
	jumps     map[*debuginfo.Module][]uint64
}

type gate struct {
	detour *target.Detour // nil if none can be made
	site   *patch.Site
	why    error // it is a trap

	// A gate that is out of place is tried again, less and less often.
	wait, patience int
}

var errAlways = errors.New("every hit has to stop")

// reset forgets the gates, which have gone with the program's memory.
func (gs *gates) reset() {
	*gs = gates{target: gs.target, private: gs.private}
}

// touch notes that the sites at an address have changed.
func (gs *gates) touch(addr uint64) {
	if gs.stale == nil {
		gs.stale, gs.at = map[uint64]bool{}, map[uint64]*gate{}
	}
	gs.stale[addr] = true
}

// tend brings the gates up to date, before the target runs.
func (gs *gates) tend() error {
	t := gs.target
	d, ok := t.Process.(target.Detourer)
	if !ok {
		return nil
	}
	if len(gs.stale) > 0 {
		for _, addr := range slices.Sorted(maps.Keys(gs.stale)) {
			if err := gs.drop(d, addr); err != nil {
				return err
			}
			if g := gs.build(d, addr); g != nil {
				if gs.at[addr] = g; g.detour != nil {
					gs.made++
				}
			}
		}
		clear(gs.stale)
	}
	if d.Detours() == gs.made {
		return nil
	}
	var pcs []uint64
	for addr, g := range gs.at {
		if g.detour == nil || t.steps.single || d.Diverted(addr) {
			continue
		}
		if g.wait--; g.wait >= 0 {
			continue
		}
		if g.wait, g.patience = g.patience, min(2*g.patience+1, 1024); pcs == nil {
			pcs = t.interruptedAt()
		}
		if g.why = errors.New("a signal handler will return to the instructions that a jump would cover"); !slices.ContainsFunc(pcs, g.site.Covers) {
			g.why = d.Divert(g.detour)
		}
		if g.why == nil {
			g.wait, g.patience = 0, 0
		}
	}
	return nil
}

// interruptedAt returns where signal handlers now running will return to. It is never nil.
func (t *Target) interruptedAt() []uint64 {
	const depth = 256
	pcs := []uint64{}
	for _, thread := range t.Process.Threads() {
		for f, _ := t.bareTop(thread); f != nil && f.depth < depth; f, _ = f.Caller() { // as far as it can be unwound
			if f.interrupted && f.depth > 0 {
				pcs = append(pcs, f.PC())
			}
		}
	}
	return pcs
}

func (gs *gates) drop(d target.Detourer, addr uint64) error {
	g := gs.at[addr]
	if delete(gs.at, addr); g == nil || g.detour == nil {
		return nil
	}
	gs.made--
	d.Release(g.detour.At, len(g.detour.Code), true)
	if g.detour.Frame != 0 {
		d.Release(g.detour.Frame, patch.FrameSize, false)
	}
	return d.Undivert(addr)
}

// build returns nil if every arrival at addr must trap anyway.
func (gs *gates) build(d target.Detourer, addr uint64) *gate {
	t := gs.target
	sites := slices.DeleteFunc(slices.Clone(t.breaks.sites[addr]), func(s *site) bool { return !t.plants(s.breakpoint) })
	if len(sites) == 0 || slices.ContainsFunc(sites, func(s *site) bool {
		return s.condition == nil && s.test == nil && s.breakpoint.counter == nil
	}) {
		return nil
	}
	g := &gate{}
	if g.site, g.why = gs.patchSite(addr); g.why == nil {
		g.detour, g.why = gs.assemble(d, g.site, sites)
	}
	return g
}

func (gs *gates) assemble(d target.Detourer, at *patch.Site, sites []*site) (_ *target.Detour, err error) {
	t := gs.target
	var g patch.Gate
	for _, s := range sites {
		test, b := s.test, s.breakpoint
		switch {
		case s.loop != nil || s.looping != nil:
			err = errors.New("the function starts with a loop")
		case b.trapOnly:
			err = errors.New("the program may jump into the instructions that a jump would cover")
		case b.spec.hardware:
			err = errors.New("it is a hardware breakpoint")
		case s.condition != nil:
			test, err = t.lower(s.condition, s.Place)
		}
		switch {
		case err != nil:
		case b.counter == nil:
			g.Traps = append(g.Traps, test)
		case g.Counter != 0:
			err = errors.New("two breakpoints count there")
		default:
			if g.When = test; s.holds != nil {
				g.Holds, err = t.lower(s.holds, s.Place)
			} else if b.counter.filter != nil {
				g.Holds, err = b.counter.filter(s.Place)
			}
			if err == nil {
				g.Counter, err = b.cell(d, at.Addr)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	seen := slices.ContainsFunc(sites, func(s *site) bool { return !s.breakpoint.Own && !s.breakpoint.internal }) // the user may look at the flags
	g.FlagsDead = !seen && x86.FlagsDead(t.Process, at.Addr)
	if gs.private {
		if g.Frame, err = d.Reserve(at.Addr, patch.FrameSize, false); err != nil {
			return nil, err
		}
	}
	trial, err := g.Assemble(at, at.Addr)
	if err != nil {
		return nil, err
	}
	addr, err := d.Reserve(at.Addr, len(trial.Code), true)
	if err != nil {
		return nil, err
	}
	detour, err := g.Assemble(at, addr)
	if err != nil {
		return nil, err
	}
	return detour, nil
}

// patchSite returns the instructions that a jump at addr would displace.
func (gs *gates) patchSite(addr uint64) (*patch.Site, error) {
	t := gs.target
	if t.Program.Arch != arch.AMD64 {
		return nil, errors.New("only x86-64 code is patched")
	}
	place := t.Program.PlaceAt(addr)
	m, function := place.Module, place.Function()
	if m == nil || m.File == nil || m.Path == "[vdso]" {
		return nil, errors.New("the code comes from no file")
	}
	ranges, described := function.Ranges(), function.Valid() && !function.InAssembly()
	if !described {
		r, ok := m.Frames().Function(addr - m.Bias)
		if !ok {
			return nil, errors.New("the extent of the function is unknown")
		}
		ranges = []dwarf.Range{r}
	}
	key := ranges[0].Low + m.Bias
	if gs.functions[key] == nil {
		var parts []scan.Code
		var others []uint64
		for _, r := range ranges {
			code := m.File.At(r.Low)
			parts = append(parts, scan.Code{Addr: r.Low + m.Bias, Bytes: code[:min(uint64(len(code)), r.High-r.Low)]})
		}
		if !described { // it may have parts elsewhere, or share a tail with another
			others = gs.jumpsIn(m)
		}
		if gs.functions == nil {
			gs.functions = map[uint64]*scan.Function{}
		}
		f, err := scan.NewFunction(parts, t, others)
		if err != nil {
			return nil, err
		}
		gs.functions[key] = f
	}
	var after []byte
	if i := slices.IndexFunc(ranges, func(r dwarf.Range) bool { return r.Contains(addr - m.Bias) }); i >= 0 {
		if next := m.SymbolAt(ranges[i].High + m.Bias); next == nil || next.Addr != ranges[i].High { // which may start with a nop
			after = m.File.At(ranges[i].High)
		}
	}
	site, err := patch.NewSite(gs.functions[key], addr, after)
	if err == nil && !site.IsIn(t.Process) {
		err = errors.New("the code has been changed since it was loaded")
	}
	return site, err
}

func (gs *gates) jumpsIn(m *debuginfo.Module) []uint64 {
	if gs.jumps == nil {
		gs.jumps = map[*debuginfo.Module][]uint64{}
	}
	if gs.jumps[m] == nil {
		var all []uint64
		for _, p := range m.File.Progs {
			if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
				all = append(all, scan.Code{Addr: p.Vaddr + m.Bias, Bytes: m.File.At(p.Vaddr)}.FarTargets()...)
			}
		}
		gs.jumps[m] = all
	}
	return gs.jumps[m]
}

// CanFilter reports whether When could decide inside the target at an address that has no breakpoint yet.
func (t *Target) CanFilter(addr uint64) bool {
	at, err := t.gates.patchSite(addr)
	if err != nil || at.Repeats() {
		return false
	}
	for other, sites := range t.breaks.sites {
		if !slices.ContainsFunc(sites, func(s *site) bool { return t.plants(s.breakpoint) }) {
			continue
		}
		if g := t.gates.at[other]; other == addr || at.Covers(other) || g != nil && g.site != nil && g.site.Covers(addr) {
			return false
		}
	}
	return true
}

// Breaks reports whether there is a breakpoint at an address.
func (t *Target) Breaks(addr uint64) bool { return len(t.breaks.sites[addr]) > 0 }

// When sets a breakpoint of the caller's own, which comes before any others at
// the address. Its handler runs when test holds, and perhaps when it does not.
// It gets a frame that has no names or lines.
func (t *Target) When(addr uint64, test *ir.Expr, handler Handler) (*Breakpoint, error) {
	return t.when(&Breakpoint{handler: handler}, addr, test)
}

// WhenHard is When with no test, by a debug register, so that the code may be rewritten under it.
func (t *Target) WhenHard(addr uint64, handler Handler) (*Breakpoint, error) {
	return t.when(&Breakpoint{handler: handler, spec: spec{hardware: true}}, addr, nil)
}

func (t *Target) when(b *Breakpoint, addr uint64, test *ir.Expr) (*Breakpoint, error) {
	b.target, b.internal, b.bare = t, true, true
	s := &site{Site: debuginfo.Site{Place: t.barePlace(addr)}, test: test}
	if err := b.insert(s); err != nil {
		return b, err
	}
	t.breaks.all = append(t.breaks.all, b)
	t.breaks.sites.promote(s)
	return b, nil
}

// Trapping returns nil if the breakpoint is decided inside the target at all of its addresses, and otherwise why not.
func (b *Breakpoint) Trapping() error {
	t := b.target
	if t.state == halted && t.ended == nil {
		if err := t.gates.tend(); err != nil {
			return err
		}
	}
	if _, ok := t.Process.(target.Detourer); !ok {
		return errors.New("this kind of target cannot be patched")
	}
	if len(b.sites) == 0 {
		return errors.New("it is not set anywhere")
	}
	for _, s := range b.sites {
		if g := t.gates.at[s.PC]; g == nil || g.why != nil {
			return cmp.Or(g, &gate{why: errAlways}).why
		}
	}
	return nil
}
