package control

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A Breakpoint is a place that a user named, in every copy of its code.
type Breakpoint struct {
	// Hits counts the times that it was reached with its condition true.
	Hits int

	target   *Target
	spec     spec
	handler  Handler
	sites    []*site
	internal bool
	removed  bool
	everSet  bool
}

// A Handler runs at a hit, with every thread stopped. An error ends the run.
type Handler func(*Frame) error

// A spec is a parsed "where".
type spec struct {
	text      string
	function  string
	file      string
	line      int
	addr      uint64
	condition string
}

func (s *spec) byName() bool { return s.function != "" || s.file != "" }

// A site is one address of a breakpoint.
type site struct {
	debuginfo.Site
	breakpoint *Breakpoint
	condition  *cexpr.Expr

	// A function that starts with a loop comes back to its start without being
	// called again. Each jump that does so has a site of its own, which tells
	// the real one, loop, to let that thread pass once.
	loop    *site
	jump    x86.Inst
	looping map[int]bool
}

var (
	conditionStart = regexp.MustCompile(`\s+if\b\s*`)
	fileLine       = regexp.MustCompile(`^(.*[^:]):(\d+)$`)
)

func parseSpec(where string) (s spec, err error) {
	parts := conditionStart.Split(strings.TrimSpace(where), 2)
	if s.text = parts[0]; len(parts) > 1 {
		if s.condition = parts[1]; s.condition == "" {
			return s, fmt.Errorf("no condition follows the if in %q", where)
		}
	}
	switch match := fileLine.FindStringSubmatch(s.text); {
	case match != nil:
		s.file = match[1]
		s.line, err = strconv.Atoi(match[2])
	case s.text == "" || s.text[0] == '*' || s.text[0]-'0' < 10:
		s.addr, err = strconv.ParseUint(strings.TrimPrefix(s.text, "*"), 0, 64)
	default:
		s.function = s.text
	}
	if err != nil {
		return s, fmt.Errorf("%q is not a function, a file:line or an address", s.text)
	}
	return s, nil
}

// At sets a breakpoint at a function, a "file.c:42" or an address, with an
// optional " if CONDITION". With no handler, a hit ends the run.
func (t *Target) At(where string, handler Handler) (*Breakpoint, error) {
	s, err := parseSpec(where)
	if err != nil {
		return nil, err
	}
	if _, err := t.Runner(); err != nil {
		return nil, err
	}
	if _, err := t.Threads(); err != nil {
		return nil, err
	}
	b := &Breakpoint{target: t, spec: s, handler: handler}
	if err := b.resolve(t.Program.Modules()); err != nil {
		return nil, errors.Join(err, b.Remove())
	}
	if b.sites == nil {
		if t.linker.rendezvous == 0 {
			return nil, b.Unresolved()
		}
		why := b.Unresolved()
		t.warn("%v yet; waiting for a library that has it%s", why, parenthesised(suggest.Hint(why)))
	}
	t.breakpoints = append(t.breakpoints, b)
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

// EverSet reports whether the breakpoint has been found in any module, now or earlier.
func (b *Breakpoint) EverSet() bool { return b.everSet }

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
		for _, site := range found {
			err = cmp.Or(err, b.add(site))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Breakpoint) find(m *debuginfo.Module) ([]debuginfo.Site, error) {
	s := &b.spec
	if s.function != "" {
		return m.FunctionSites(s.function), nil
	}
	sites, line := m.LineSites(s.file, s.line)
	if line < 0 && m == b.target.Program.Modules()[0] {
		return nil, fmt.Errorf("%s has no code at or after line %d", s.file, s.line)
	}
	if line > s.line {
		b.target.warn("%s has no code; using line %d", s.text, line)
	}
	return sites, nil
}

func (b *Breakpoint) add(found debuginfo.Site) (err error) {
	if found.Indirect {
		return fmt.Errorf("%s is an IFUNC: name one of its implementations", b.spec.text)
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
	for pc, jump := range b.target.loopsTo(found) {
		s.looping = map[int]bool{}
		if err := b.insert(&site{Site: debuginfo.Site{Place: b.target.Program.PlaceAt(pc)}, loop: s, jump: jump}); err != nil {
			return err
		}
	}
	return b.insert(s)
}

// loopsTo returns the jumps by which a function comes back to the site at its start.
func (t *Target) loopsTo(s debuginfo.Site) map[uint64]x86.Inst {
	a := t.Program.Arch
	if s.Entry == 0 || s.Outer != nil || a != arch.AMD64 && a != arch.I386 || s.Function().Valid() && s.Function().TailCallsItself() {
		return nil
	}
	pc := s.PC - s.Module.Bias
	for _, r := range s.Function().Ranges() {
		if code := s.Module.File.At(pc); r.Contains(pc) && r.High-pc <= uint64(len(code)) {
			return x86.JumpsTo(code[:r.High-pc], s.PC, s.PC, 8*a.ABI.Ptr)
		}
	}
	return nil
}

// counts reports whether a thread's arrival at the site is a hit of its breakpoint.
func (s *site) counts(thread target.Thread, a *arch.Arch) (bool, error) {
	if s.loop == nil {
		looping := s.looping[thread.ID()]
		delete(s.looping, thread.ID())
		return !looping, nil
	}
	regs, err := thread.Regs()
	if flags, _ := a.Register("eflags"); err == nil {
		s.loop.looping[thread.ID()] = s.jump.Flow == x86.Jump || s.jump.Taken(regs.Values[flags.Number])
	}
	return false, err
}

func (b *Breakpoint) insert(s *site) error {
	t := b.target
	if err := t.Process.(target.Runner).Break(s.PC); err != nil {
		return err
	}
	b.everSet = true
	s.breakpoint, b.sites, t.sites[s.PC] = b, append(b.sites, s), append(t.sites[s.PC], s)
	return nil
}

// drop removes the sites that unwanted picks.
func (b *Breakpoint) drop(unwanted func(*site) bool) (err error) {
	t := b.target
	b.sites = slices.DeleteFunc(b.sites, func(s *site) bool {
		if !unwanted(s) {
			return false
		}
		// A hit in progress may be going through the old list.
		if t.sites[s.PC] = slices.DeleteFunc(slices.Clone(t.sites[s.PC]), func(o *site) bool { return o == s }); len(t.sites[s.PC]) == 0 {
			if delete(t.sites, s.PC); t.ended == nil {
				err = errors.Join(err, t.Process.(target.Runner).Unbreak(s.PC))
			}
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
	b.removed, t.breakpoints = true, slices.DeleteFunc(slices.Clone(t.breakpoints), func(o *Breakpoint) bool { return o == b })
	return b.drop(func(*site) bool { return true })
}

// modulesChanged takes breakpoints out of the modules that have gone, and sets them in the new ones.
func (t *Target) modulesChanged(old []*debuginfo.Module) error {
	now := t.Program.Modules()
	added := slices.DeleteFunc(slices.Clone(now), func(m *debuginfo.Module) bool { return slices.Contains(old, m) })
	for _, b := range t.breakpoints {
		err := b.drop(func(s *site) bool { return s.Module != nil && !slices.Contains(now, s.Module) })
		if err == nil && b.spec.byName() {
			err = b.resolve(added)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hit runs the handlers of the sites at which a thread has stopped, and reports whether one ends the run.
func (t *Target) hit(thread target.Thread, addr uint64) (stop bool, err error) {
	t.handling++
	defer func() { t.handling-- }()
	for _, s := range t.sites[addr] {
		b := s.breakpoint
		if b.removed || t.ended != nil {
			continue
		}
		if counts, err := s.counts(thread, t.Program.Arch); err != nil {
			return true, err
		} else if !counts {
			continue
		}
		if !b.internal {
			t.place = s.Place
		}
		f, err := t.Top(thread)
		if err != nil {
			return true, err
		}
		if s.condition != nil {
			holds, err := s.condition.Value(f)
			if err != nil {
				return true, &ConditionError{b.spec.text, b.spec.condition, err}
			}
			if holds == 0 {
				continue
			}
		}
		if b.Hits++; b.handler == nil {
			stop = true
		} else if err := b.handler(f); err != nil {
			return true, err
		}
	}
	return stop, nil
}

// A ConditionError reports that a breakpoint's condition could not be evaluated.
type ConditionError struct {
	Where, Condition string
	Err              error
}

func (e *ConditionError) Error() string {
	return fmt.Sprintf("cannot evaluate %q at %s: %v", e.Condition, e.Where, e.Err)
}
func (e *ConditionError) Unwrap() error { return e.Err }
