package profile

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
)

// A census is the counters in a target.
type census struct {
	*Profile
	target  *control.Target
	tallies []*control.Tally
	arcs    map[[2]Frame]int64 // at the last reading
	execed  bool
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
	for _, m := range modules {
		if err := c.tally(m); err != nil {
			return nil, err
		}
	}
	if len(c.tallies) == 0 {
		return nil, fmt.Errorf("%s has no symbols, so its functions cannot be found", t.Name())
	}
	if err := c.watchEnds(); err != nil {
		return nil, err
	}
	if err := t.YieldToLeakCheck(c.read); err != nil {
		return nil, err
	}
	_ = c.tallies[0].Trapping() // it has all the gates made
	slow := map[*control.Tally]error{}
	for _, y := range c.tallies {
		if low, high := y.Gate(); low == 0 {
			slow[y] = y.Trapping()
		} else {
			o.gates = append(o.gates, [2]uint64{low, high})
		}
	}
	slices.SortFunc(o.gates, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	finish, err := beside(t.Process.Pid(), o)
	if err != nil {
		c.note("time was not sampled: %v", err)
		finish = func() *Profile { return New("", c.Event) }
	}
	err = c.run(t, o.Duration)
	if err = cmp.Or(err, c.Merge(finish())); err != nil {
		return nil, err
	}
	if t.Ended() == nil {
		c.read()
	}
	for arc, calls := range c.arcs {
		c.addArc(arc[0], arc[1], calls)
	}
	for y, why := range slow {
		var calls int64
		for _, n := range y.Counts() {
			calls += n
		}
		if calls > 10_000 && !c.execed {
			c.note("each call of %s stopped the program, which inflates its time: %v", called(t.Program.PlaceAt(y.Entry)).Function, why)
		}
	}
	return c.Profile, nil
}

func (c *census) tally(m *debuginfo.Module) error {
	file, seen := m.File, map[uint64]bool{m.File.Entry: true}
	if !file.Has(".symtab") && m.DebugFile() != nil {
		file = m.DebugFile()
	}
	for _, s := range file.Symbols() {
		// A cold part is reached by a jump, from the middle of its function.
		if s.Type != elf.STT_FUNC || s.Size == 0 || seen[s.Addr] || strings.Contains(s.Name, ".cold") || !m.File.IsCode(s.Addr) {
			continue
		}
		y, err := c.target.Tally(s.Addr + m.Bias)
		if err != nil {
			return err
		}
		seen[s.Addr], c.tallies = true, append(c.tallies, y)
	}
	return nil
}

// watchEnds has the counts read before their memory goes.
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
	c.arcs = map[[2]Frame]int64{}
	for _, y := range c.tallies {
		for back, calls := range y.Counts() {
			c.arcs[[2]Frame{called(c.target.Program.PlaceAt(back - 1)), called(c.target.Program.PlaceAt(y.Entry))}] += calls
		}
	}
}
