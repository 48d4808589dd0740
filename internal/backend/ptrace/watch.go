//go:build linux && amd64

package ptrace

import (
	"errors"
	"slices"
)

// watching is a process's watches. They go in the debug registers while those
// last, and otherwise their pages are protected (guard.go).
type watching struct {
	watches   []*watch
	lastID    int
	debugRegs debugRegs
	guarded   []guard
}

type watch struct {
	id         int
	addr, size uint64
	reads      bool
	paged      bool
}

// watched reports whether the thread's accesses set watches off. A recording sees those of its guests too.
func (t *thread) watched() bool { return !t.guest || t.process.recorded || t.process.standsIn != 0 }

func (p *process) BreakHard(addr uint64) error {
	if p.breaks[addr] != nil {
		return nil
	}
	if err := p.undelegate(addr, 1); err != nil {
		return err
	}
	p.breaks[addr] = &breakpoint{addr: addr, hard: true}
	if err := p.assignDebugRegs(); err != nil {
		return errors.Join(err, p.Unbreak(addr))
	}
	return nil
}

func (p *process) Watch(addr, size uint64, reads bool) (int, error) {
	p.lastID++
	p.watches = append(p.watches, &watch{id: p.lastID, addr: addr, size: size, reads: reads})
	if err := p.assignDebugRegs(); err != nil {
		return 0, errors.Join(err, p.Unwatch(p.lastID))
	}
	return p.lastID, nil
}

func (p *process) Unwatch(id int) error {
	p.watches = slices.DeleteFunc(p.watches, func(w *watch) bool { return w.id == id })
	if !p.usable() {
		return nil
	}
	return p.assignDebugRegs()
}
