package control

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A Breakpoint is a place that a user named, in every copy of its code.
type Breakpoint struct {
	// Hits counts the times that it was reached with its condition true.
	Hits int

	// Own says that it belongs to an analysis, and is not among the user's.
	Own bool

	counter  *counter
	target   *Target
	spec     spec
	handler  Handler
	sites    []*site
	helpers  []interface{ Remove() error }            // what goes when it does
	inherit  func(child *Target) (*Breakpoint, error) // sets it in a followed child
	internal bool
	bare     bool // its handler needs no debug info
	trapOnly bool
	removed  bool
	goal     bool // where a step is running to, which a thread may also reach by returning from a signal handler
	everSet  bool
}

// A Handler runs at a hit, with every thread stopped. An error ends the run.
type Handler func(*Frame) error

// breakpoints is all that a target has of them.
type breakpoints struct {
	all   []*Breakpoint // but for traps at a bare address
	sites siteTable

	counters  []*Breakpoint // those that count
	execWatch *Breakpoint   // has their counts read before an exec

	skipHit bool // a handler has ended this arrival
}

// forgetProgram drops every site, after an exec, and returns the breakpoints that the new program may have too.
// They are left out of all until it is loaded.
func (bs *breakpoints) forgetProgram() (named []*Breakpoint) {
	clear(bs.sites)
	for _, b := range bs.counters {
		b.counter.addr = 0
	}
	for _, b := range bs.all {
		b.sites, b.helpers = nil, nil
		if b.spec.byName() {
			named = append(named, b)
		}
	}
	bs.all, bs.execWatch = nil, nil
	return named
}

// At sets a breakpoint at a function, a "file.c:42" or an address, with an
// optional " if CONDITION". With no handler, a hit ends the run.
func (t *Target) At(where string, handler Handler) (*Breakpoint, error) {
	return t.at(where, false, handler)
}

// AtHardware is At, by the processor's debug registers: the code is not changed.
func (t *Target) AtHardware(where string, handler Handler) (*Breakpoint, error) {
	return t.at(where, true, handler)
}

func (t *Target) at(where string, hardware bool, handler Handler) (*Breakpoint, error) {
	s, err := parseSpec(where)
	if err != nil {
		return nil, err
	}
	s.hardware = hardware
	return t.set(&Breakpoint{target: t, spec: s, handler: handler, inherit: func(c *Target) (*Breakpoint, error) { return c.at(where, hardware, handler) }})
}

// trap sets a breakpoint of our own at an address.
func (t *Target) trap(addr uint64, handler Handler) (*Breakpoint, error) {
	b := &Breakpoint{target: t, internal: true, handler: handler}
	return b, b.insert(&site{Site: debuginfo.Site{Place: &debuginfo.Place{PC: addr}}})
}

func (t *Target) set(b *Breakpoint) (*Breakpoint, error) {
	if _, err := t.Runner(); err != nil {
		return nil, err
	}
	if _, err := t.Threads(); err != nil && !t.gone() {
		return nil, err
	}
	if err := b.resolve(t.Program.Modules()); err != nil {
		return nil, errors.Join(err, b.Remove())
	}
	if b.sites == nil && b.helpers == nil && !b.internal && !b.Own && t.family.parent == nil {
		if t.linker.rendezvous == 0 {
			return nil, b.Unresolved()
		}
		why := b.Unresolved()
		t.warn("%v yet; waiting for a library that has it%s", why, parenthesised(suggest.Hint(why)))
	}
	t.breaks.all = append(t.breaks.all, b)
	return b, nil
}

func parenthesised(s string) string {
	if s == "" {
		return ""
	}
	return " (" + s + ")"
}

// Addresses returns where the breakpoint is set now.
func (b *Breakpoint) Addresses() (addrs []uint64) {
	for _, s := range b.sites {
		if s.loop == nil {
			addrs = append(addrs, s.PC)
		}
	}
	return addrs
}

// Places is Addresses, in order and as the breakpoint sees them.
func (b *Breakpoint) Places() (places []*debuginfo.Place) {
	for _, s := range b.sites {
		if s.loop == nil {
			places = append(places, s.Place)
		}
	}
	return slices.SortedFunc(slices.Values(places), func(a, b *debuginfo.Place) int { return cmp.Compare(a.PC, b.PC) })
}

// PassBreakpoints sets the user's breakpoints in a new run of the program too. Removing one then removes both.
func (t *Target) PassBreakpoints(next *Target) error {
	for _, b := range t.breaks.all {
		if b.inherit == nil || b.Own || b.internal {
			continue
		}
		clone, err := b.inherit(next)
		if err != nil {
			return err
		}
		b.helpers = append(b.helpers, clone)
	}
	return nil
}

// EverSet reports whether the breakpoint has been found in any module, now or earlier.
func (b *Breakpoint) EverSet() bool { return b.everSet }

// IsCall reports whether the place is the start of a function.
func (b *Breakpoint) IsCall() bool { return b.spec.function != "" }

// Where returns the place as the user named it, without its condition.
func (b *Breakpoint) Where() string { return b.spec.text }

// Unresolved returns the error that says that the breakpoint's place is nowhere to be found.
func (b *Breakpoint) Unresolved() error {
	p := b.target.Program
	if b.spec.file != "" {
		_, err := p.UnitView(b.spec.file)
		return suggest.Text(fmt.Errorf("no code comes from %s", b.spec.file), suggest.Hint(err))
	}
	return suggest.Text(fmt.Errorf("there is no function %s", b.spec.function), suggest.Hint(target.NoSymbol(p, b.spec.function)))
}

// resolve sets the breakpoint in the given modules. As with any name, what the executable has comes first and alone.
func (b *Breakpoint) resolve(modules []*debuginfo.Module) error {
	p, s := b.target.Program, &b.spec
	if !s.byName() {
		return b.add(debuginfo.Site{Place: p.PlaceAt(s.addr)})
	}
	for _, m := range modules {
		if len(b.sites) > 0 && b.sites[0].Module == p.Modules()[0] {
			break
		}
		found, err := b.find(m)
		if err != nil {
			return err
		}
		for _, site := range found {
			if err := b.add(site); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Breakpoint) find(m *debuginfo.Module) ([]debuginfo.Site, error) {
	s := &b.spec
	if s.function != "" {
		if b.internal && (m.File == nil || m.File.Named(s.function) == nil) {
			return nil, nil // not worth reading the debug info for
		}
		return m.FunctionSites(s.function), nil
	}
	sites, line := m.LineSites(s.file, s.line)
	first := b.target.family.parent == nil && b.target.execs == 0 // another program may have another file of that name
	if line < 0 && m == b.target.Program.Modules()[0] && (first || !b.Own) {
		return nil, fmt.Errorf("%s has no code at or after line %d", s.file, s.line)
	}
	if line > s.line && (!b.Own || b.target.ForkedFrom() == nil) {
		b.target.warn("%s has no code; using line %d", s.text, line)
	}
	return sites, nil
}

func (b *Breakpoint) add(found debuginfo.Site) (err error) {
	if found.Indirect {
		return b.addIndirect(found.Entry)
	}
	if b.spec.calls && found.Outer != nil {
		b.target.warn("%s is inlined in %s, where it has no return to stop at", b.spec.text, found.Outer.Name())
		return nil
	}
	if slices.ContainsFunc(b.sites, func(s *site) bool { return s.PC == found.PC && s.loop == nil }) {
		return nil
	}
	s := &site{Site: found}
	if b.spec.condition != "" {
		if s.condition, err = cexpr.CompileTest(b.spec.condition, found.Place); err != nil {
			return err
		}
	}
	if c := b.counter; c != nil && c.holds != "" {
		if err := s.compileHolds(c.holds, b.Own); err != nil {
			return err
		}
	}
	for pc, jump := range b.target.loopsTo(found, false) {
		s.looping = map[int]bool{}
		if err := b.insert(&site{Site: debuginfo.Site{Place: b.target.Program.PlaceAt(pc)}, loop: s, jump: jump}); err != nil {
			return err
		}
	}
	return b.insert(s)
}

// addIndirect breaks on the implementation that an IFUNC's resolver picks: by
// asking it, and by listening to it, since it may be too early to ask.
func (b *Breakpoint) addIndirect(resolver uint64) error {
	t := b.target
	chosen := func(addr uint64) error {
		if m := t.Program.ModuleAt(addr); m != nil {
			return b.add(m.SiteAtEntry(addr))
		}
		return nil
	}
	r := t.newReturns(func(f *Frame, _ *debuginfo.Place) error {
		addr, _ := f.regs.Get(t.resultRegister())
		return chosen(addr)
	})
	entry, err := t.trap(resolver, r.enter)
	b.helpers, b.everSet = append(b.helpers, entry, r), true
	if f, _ := t.Top(nil); err != nil || t.linker.busy || f == nil || f.PC() == t.linker.entry && t.linker.fixed[0].File.Segment(elf.PT_INTERP) == nil {
		return err
	}
	addr, err := t.Resolve(resolver)
	if err != nil {
		return err
	}
	return chosen(addr)
}

// plant has the back end break at an address.
func (b *Breakpoint) plant(addr uint64) error {
	t := b.target
	set := t.Process.(target.Runner).Break
	if w, ok := t.Process.(target.Watcher); b.spec.hardware && !ok {
		return fmt.Errorf("%s has no hardware breakpoints: %w", t.Name(), errors.ErrUnsupported)
	} else if b.spec.hardware {
		set = w.BreakHard
	}
	if t.Probed[addr] && !b.spec.hardware {
		return errProbed(addr)
	}
	t.gates.touch(addr)
	return set(addr)
}

func (b *Breakpoint) insert(s *site) error {
	t := b.target
	if t.plants(b) && !t.playback.switching && !t.gone() {
		if err := b.plant(s.PC); err != nil {
			return err
		}
	}
	b.everSet = true
	s.breakpoint = b
	b.sites = append(b.sites, s)
	t.breaks.sites.add(s)
	return nil
}

// drop removes the sites that unwanted picks.
func (b *Breakpoint) drop(unwanted func(*site) bool) (err error) {
	t := b.target
	b.sites = slices.DeleteFunc(b.sites, func(s *site) bool {
		if !unwanted(s) {
			return false
		}
		t.gates.touch(s.PC)
		last := t.breaks.sites.remove(s)
		if last && t.ended == nil {
			err = errors.Join(err, t.Process.(target.Runner).Unbreak(s.PC))
		}
		return true
	})
	return err
}

// Remove takes the breakpoint away. Doing so again does nothing.
func (b *Breakpoint) Remove() error {
	t := b.target
	if err := t.still(); err != nil {
		return err
	}
	b.removed = true
	t.breaks.all = without(t.breaks.all, b)
	defer b.removeCounter()
	return errors.Join(b.drop(func(*site) bool { return true }), removeAll(b.helpers))
}

func removeAll[T interface{ Remove() error }](all []T) (err error) {
	for _, r := range all {
		err = errors.Join(err, r.Remove())
	}
	return err
}

// modulesChanged takes breakpoints out of the modules that have gone, and sets them in the new ones.
func (t *Target) modulesChanged(old []*debuginfo.Module) error {
	now := t.Program.Modules()
	clear(t.gates.functions)
	added := slices.DeleteFunc(slices.Clone(now), func(m *debuginfo.Module) bool { return slices.Contains(old, m) })
	for _, b := range t.breaks.all {
		err := b.drop(func(s *site) bool { return s.Module != nil && !slices.Contains(now, s.Module) })
		if err == nil && b.spec.byName() {
			err = b.resolve(added)
		}
		if err != nil {
			return err
		}
	}
	if err := t.watchExec(); err != nil {
		return err
	}
	for _, m := range added {
		if err := t.notify(Event{Kind: Loaded, Target: t, Thread: t.current, Path: m.Path}, old != nil); err != nil {
			return err
		}
	}
	return nil
}

// Conditional reports whether it counts only the arrivals at which a condition holds.
func (b *Breakpoint) Conditional() bool { return b.spec.condition != "" }
