package control

import (
	"errors"

	"github.com/cqct/cqct/internal/debuginfo"
)

// A program is what a target knew of its process between two execs, kept so that a tape can go back there.
type program struct {
	linker  linker
	modules []*debuginfo.Module
	watches watches
	sites   []*site // of the breakpoints that were set by address
}

// Execs returns how many times the process had become another program, at the moment that the target is at.
func (t *Target) Execs() int { return t.execs }

// execed starts afresh with a new program, and looks for the breakpoints' places in it.
func (t *Target) execed() error { return t.enterProgram(t.execs + 1) }

func (t *Target) enterProgram(execs int) error {
	named := t.leaveProgram()
	t.execs = execs
	if err := t.linker.load(""); err != nil {
		return err
	}
	t.breaks.all = named
	t.linker.busy = true
	defer func() { t.linker.busy = false }()
	return t.modulesChanged(nil)
}

// leaveProgram forgets the present program, and returns the breakpoints that another may have too.
func (t *Target) leaveProgram() (named []*Breakpoint) {
	left := &program{linker: t.linker, modules: t.Program.Modules(), watches: t.watches}
	for _, b := range t.breaks.all {
		if !b.spec.byName() && !b.internal {
			left.sites = append(left.sites, b.sites...)
		}
	}
	for _, w := range t.watches {
		w.id = 0
	}
	if t.playback.tape != nil {
		t.playback.programs[t.execs] = left
	}
	t.gates.reset()
	t.watches, t.linker = nil, linker{target: t}
	return t.breaks.forgetProgram()
}

// returnTo takes up again the program that the process had after so many execs. Nothing must be planted.
func (t *Target) returnTo(execs int) error {
	if execs == t.execs {
		return nil
	}
	kept := t.playback.programs[execs]
	if kept == nil && t.Saved() {
		return t.enterProgram(execs)
	}
	if kept == nil {
		return errors.New("that part of the history is of a program that has been forgotten")
	}
	t.breaks.all = t.leaveProgram()
	t.execs, t.linker = execs, kept.linker
	t.linker.watch, t.linker.busy = nil, true
	t.Program.SetModules(kept.modules)
	for _, w := range kept.watches {
		if !w.removed {
			t.watches = append(t.watches, w)
		}
	}
	if err := t.modulesChanged(nil); err != nil {
		return err
	}
	for _, s := range kept.sites {
		b := s.breakpoint
		if b.removed {
			continue
		}
		if b.sites == nil {
			t.breaks.all = append(t.breaks.all, b)
		}
		if err := b.insert(s); err != nil {
			return err
		}
	}
	return nil
}

// watchExec has the counts read before an exec takes their memory away.
func (t *Target) watchExec() error {
	bs := &t.breaks
	if len(bs.counters) == 0 || bs.execWatch != nil {
		return nil
	}
	for _, m := range t.Program.Modules() {
		for _, name := range []string{"execve", "execveat", "fexecve"} {
			if m.File == nil || m.File.Named(name) == nil {
				continue
			}
			b, err := t.When(m.File.Named(name)[0].Addr+m.Bias, nil, func(*Frame) error { return nil })
			if err != nil {
				return err
			}
			bs.execWatch = b
		}
	}
	return nil
}
