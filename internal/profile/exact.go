package profile

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe"
)

// A census is the counters in a target.
type census struct {
	*Profile
	target   *control.Target
	counters *probe.Census
	arcs     map[[2]Frame]int64 // at the last reading
	slow     map[Frame]trapped
	execed   bool
}

// Exact counts every call of the functions of the executable, and of the named libraries, by
// caller. It samples the time as well. It runs until the target ends or is woken, or the duration has passed.
func Exact(t *control.Target, libraries []string, o Options) (*Profile, error) {
	c := &census{Profile: New(t.Name(), cmp.Or(o.Event, "cpu")), target: t}
	modules := []*debuginfo.Module{t.Program.Modules()[0]}
	for _, name := range libraries {
		i := slices.IndexFunc(t.Program.Modules(), func(m *debuginfo.Module) bool { return m.File != nil && m.Matches(name) })
		if i < 0 {
			return nil, fmt.Errorf("%s has not loaded %s", t.Name(), name)
		} else if m := t.Program.Modules()[i]; !slices.Contains(modules, m) {
			modules = append(modules, m)
		}
	}
	if !slices.ContainsFunc(modules, hasFunctions) {
		return nil, fmt.Errorf("%s has no symbols, so its functions cannot be found", t.Name())
	}
	if err := c.watchEnds(); err != nil {
		return nil, err
	}
	if err := t.YieldToLeakCheck(c.read); err != nil {
		return nil, err
	}
	var names, warnings []string
	for _, m := range modules[1:] {
		names = append(names, m.Name())
	}
	var err error
	c.counters, err = probe.NewCensus(t, names, func(text string) { warnings = append(warnings, text) })
	if err != nil {
		return nil, err
	}
	for _, r := range c.counters.Code() {
		o.gates = append(o.gates, [2]uint64{r.Addr, r.Addr + r.Size})
	}
	slices.SortFunc(o.gates, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	finish, err := beside(t.Process.Pid(), o)
	if err != nil {
		c.note("time was not sampled: %v", err)
		finish = func() *Profile { return New("", c.Event) }
	}
	err = c.run(t, o.Duration)
	err = cmp.Or(err, c.Merge(finish()))
	if err == nil && t.Ended() == nil {
		c.read()
	}
	if err = cmp.Or(err, c.counters.Close()); err != nil {
		return nil, err
	}
	var all int64
	for arc, calls := range c.arcs {
		c.addArc(arc[0], arc[1], calls)
		all += calls
	}
	for callee, slow := range c.slow {
		if slow.calls > manyCalls {
			c.note("each call of %s stopped the program, which inflates its time: %v", callee.Function, slow.why)
		}
	}
	for _, text := range warnings {
		if all > manyCalls {
			c.note("%s", text)
		}
	}
	return c.Profile, nil
}

// manyCalls is how many must stop the program for that to be worth a word.
const manyCalls = 10_000

// trapped is the calls of a function that stop the program.
type trapped struct {
	calls int64
	why   error
}

func hasFunctions(m *debuginfo.Module) bool {
	file := m.File
	if !file.Has(".symtab") && m.DebugFile() != nil {
		file = m.DebugFile()
	}
	return slices.ContainsFunc(file.Symbols(), func(s objfile.Symbol) bool { return s.Type == elf.STT_FUNC && s.Size > 0 })
}

// watchEnds has the counts read while their addresses can be named.
func (c *census) watchEnds() error {
	t := c.target
	for _, m := range t.Program.Modules() {
		if m.File != nil && m.File.Named("execve") != nil {
			if _, err := t.When(m.File.Named("execve")[0].Addr+m.Bias, nil, func(*control.Frame) error { c.read(); return nil }); err != nil {
				return err
			}
		}
	}
	_, exit := t.On(control.Exited, func(control.Event) error { c.read(); return nil })
	_, fork := t.On(control.Forked, func(control.Event) error { c.note("the calls of child processes are not counted"); return nil })
	_, exec := t.On(control.Execed, func(e control.Event) error {
		c.execed = true
		c.note("calls were counted only until the program became %s", e.Path)
		return nil
	})
	return cmp.Or(exit, fork, exec)
}

func (c *census) read() {
	if c.execed {
		return
	}
	p := c.target.Program
	c.arcs, c.slow = map[[2]Frame]int64{}, map[Frame]trapped{}
	for arc, calls := range c.counters.Arcs() {
		m := p.ModuleAt(arc.Callee)
		if m == nil || arc.Callee == m.File.Entry+m.Bias { // nothing calls the program's start
			continue
		}
		if s := m.SymbolAt(arc.Callee); s == nil || s.Size == 0 {
			continue
		}
		callee := called(p.PlaceAt(arc.Callee))
		c.arcs[[2]Frame{called(p.PlaceAt(arc.Back - 1)), callee}] += calls
		if why := c.counters.Trap(arc.Callee); why != nil {
			c.slow[callee] = trapped{c.slow[callee].calls + calls, why}
		}
	}
}
