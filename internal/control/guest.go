package control

import (
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A System is an operating system that a back end has found in a machine or a dump.
type System interface {
	// Refresh reads again what running may have changed.
	Refresh()
}

// A guest is the system that the target runs, if it is a whole machine.
type guest struct {
	system System
	epoch  int // the target's, at the last refresh
}

// NewSystem takes charge of a machine or a dump whose modules the back end has found itself.
func NewSystem(p target.Process, system System, program *debuginfo.Program, opts Options) *Target {
	t := newTarget(p, program, opts.Warn)
	t.guest = guest{system: system, epoch: -1}
	return t
}

// System returns what NewSystem was given, brought up to date, or nil.
func (t *Target) System() System {
	g := &t.guest
	if g.system != nil && g.epoch != t.epoch && t.still() == nil {
		g.epoch = t.epoch
		g.system.Refresh()
	}
	return g.system
}
