//go:build linux && amd64

package ptrace

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// SetSignal implements target.Steerer, as does Alone.
func (p *process) SetSignal(to target.Thread, signal int) {
	t := to.(*thread)
	switch queued := slices.ContainsFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Signal && s.Thread == to }); {
	case queued: // its own has yet to be reported
	case t.state == stopped && t.where == atSignal:
		t.signal = unix.Signal(signal)
		if signal != 0 {
			t.caught, _, _ = t.disposition(t.signal)
		}
		p.stops = slices.DeleteFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Signalled && s.Thread == to })
	case signal != 0:
		_ = unix.Tgkill(p.pid, t.tid, unix.Signal(signal)) // it may have ended
	}
}

func (p *process) Alone(only target.Thread) {
	p.alone, _ = only.(*thread)
	all := slices.Concat(p.waiting, p.stops)
	p.waiting, p.stops = nil, nil
	for _, s := range all {
		if p.alone != nil && s.Thread != nil && s.Thread != only {
			p.waiting = append(p.waiting, s)
		} else {
			p.stops = append(p.stops, s)
		}
	}
}

// mayRun reports whether the thread is not being kept waiting for another.
func (t *thread) mayRun() bool {
	p := t.process
	if p.recorded || p.standsIn != 0 {
		return t == p.holder || t.staysInKernel()
	}
	alone := p.alone
	return alone == nil || alone == t || alone.state == dead || t.guest
}
