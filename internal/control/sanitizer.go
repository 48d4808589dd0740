package control

import (
	"slices"
	"strings"
)

// leakCheck is the function with which a sanitizer looks for leaks as the program exits. It stops the threads by
// ptrace, and if another tracer has them it gives up with status 1.
const leakCheck = "_ZN6__lsan11DoLeakCheckEv"

// YieldToLeakCheck has the target, and each child that is followed, detached when that starts. It calls last just before.
func (t *Target) YieldToLeakCheck(last func()) error {
	var set []*Breakpoint
	yield := func(f *Frame) error {
		last()
		return f.Target.Detach()
	}
	prepare := func(p *Target) error {
		for _, m := range p.Program.Modules() {
			if m.File == nil || m != p.Program.Modules()[0] && !strings.Contains(m.Name(), "san") {
				continue
			}
			for _, s := range m.File.Named(leakCheck) {
				addr := s.Addr + m.Bias
				if slices.ContainsFunc(p.breaks.sites[addr], func(s *site) bool { return slices.Contains(set, s.breakpoint) }) {
					continue
				}
				b, err := p.trap(addr, yield)
				if err != nil {
					return err
				}
				set = append(set, b)
			}
		}
		return nil
	}
	for _, kind := range []EventKind{Loaded, Execed, Forked} {
		_, err := t.On(kind, func(e Event) error {
			if e.Child != nil {
				return prepare(e.Child)
			}
			return prepare(e.Target)
		})
		if err != nil {
			return err
		}
	}
	return prepare(t)
}
