package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/hot"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// The plain calls of a hot site are left to the agent. While no task waits for us, that has the baton, and its records
// are all that is logged. They go with the next event. Whatever the agent cannot finish comes back as an ordinary call.

// delegation is the recorder's side of that.
type delegation struct {
	sites   hot.Sites
	hotSite uint64 // to be delegated once its call has ended, or 0
	started bool
	refusal error // why there is no agent, or no more
	missed  int   // calls that have been stops because of that
	favour  favour
}

func (d *delegation) serves() bool { return d.started && d.refusal == nil }

// noteCall counts a call that is a stop.
func (r *Recorder) noteCall(t *task, c *call) {
	const noticeable = 20_000
	d := &r.delegation
	switch {
	case c.Compat || t.Offered() || t.guest || hot.Off() || r.Schedule != nil:
	case d.refusal == nil:
		if d.sites.Note(c.Call) {
			d.hotSite = c.PC
		}
	case syscalls.PlainCall(c.Number, c.Args) != nil:
		d.missed++
		if d.missed == noticeable && r.t.Warn != nil {
			r.t.Warn(fmt.Sprintf("this is slow, since the recording stops the program at every system call: %v", d.refusal))
		}
	}
}

// delegate sends a hot site to the agent, which it makes if need be.
func (r *Recorder) delegate(t *task) error {
	d := &r.delegation
	if d.hotSite == 0 || t.call != nil || t.point != nil || t.guest {
		return nil
	}
	pc := d.hotSite
	d.hotSite = 0
	if !d.started && d.refusal == nil && r.couldServe() {
		d.refusal = r.live.StartAgent(r)
		d.started = d.refusal == nil
	}
	if d.serves() {
		hot.Delegate(r.t, r.live, pc)
	}
	return nil
}

// couldServe reports whether an agent would be of any use now, or when the process has the baton to itself.
func (r *Recorder) couldServe() bool { return r.shared.joined || r.Permits().Calls }

// conflict returns why the agent cannot outlast a call, or nil.
func (r *Recorder) conflict(c *call) error {
	const setFilter, setSeccomp, setDispatch = 1, 22, 59
	switch {
	case c.name == "seccomp" && c.Args[0] <= setFilter, c.name == "prctl" && c.Args[0] == setSeccomp:
		return target.ErrFiltered
	case c.name == "prctl" && c.Args[0] == setDispatch:
		return target.ErrDispatches
	}
	return nil
}

func (c *call) asksAboutSIGSYS() bool {
	return c.name == "rt_sigaction" && uint32(c.Args[0]) == arch.SIGSYS
}

// entrust leaves the call that the holder is starting to the agent, if it came by that. It reports whether it did.
func (r *Recorder) entrust(t *task) (bool, error) {
	d, b, c := &r.delegation, r.baton, t.call
	if !d.serves() {
		return false, nil
	}
	if why := r.conflict(c); why != nil {
		d.refusal = why
		return false, r.live.StopAgent()
	}
	if asks := c.asksAboutSIGSYS(); asks || c.forks() || c.execs() {
		return false, r.live.ExposeSIGSYS(asks && c.Args[1] != 0)
	}
	// A task in the agent cannot have another preempted as quickly as we can.
	busy := func(o *task) bool { return o.recorder == r && (o.preemptions > 0 || !c.effects.Blocks) }
	if !t.Offered() || slices.ContainsFunc(b.queue, busy) {
		return false, nil
	}
	plain, ahead := syscalls.PlainCall(c.Number, c.Args), r.keepsWaiting()
	if plain == nil || ahead && !r.goesOnWith(plain) || plain.ChangesFile && !r.Permits().Writes {
		return false, nil
	}
	entrusted, err := t.Entrust()
	if !entrusted {
		return false, err
	}
	t.entrusted, t.preemptions = true, 0
	r.noteLent(t)
	if ahead {
		b.drop()
	} else {
		b.pass()
	}
	return true, err
}

// noteLent notes where the agent has the kernel write.
func (r *Recorder) noteLent(t *task) {
	if loans := t.Entrusted().Loans; loans != nil {
		t.call.redirected = &redirection{loans: loans, agents: true}
	}
}

// Permits implements target.Lender.
func (r *Recorder) Permits() target.Permit {
	if r.broken || r.dying || r.needsStops() || r.preemption.request != nil {
		return target.Permit{}
	}
	return target.Permit{Calls: true, Writes: !r.maps.ownMemory && !r.baton.mapsData(), Waits: !r.keepsWaiting()}
}

// Returned implements target.Lender.
func (r *Recorder) Returned(h target.Handback) {
	moved := len(r.live.Packed()) > 0
	for _, t := range r.tasks {
		if t.entrusted && moved {
			r.refresh(t, h.Running && target.Task(t.LiveTask) == h.Holder)
		}
	}
	if h.Entered != nil && r.tasks[h.Entered.ID()] != nil {
		t := r.tasks[h.Entered.ID()]
		r.t.ReadCounts()
		r.append(&log.Event{Kind: log.Enter, Task: t.ID(), At: log.Point{Kind: log.AtCall}, Call: t.call.Call})
	}
	if h.Holder != nil {
		r.baton.seize(r.tasks[h.Holder.ID()])
	}
	if h.Running {
		r.current = h.Holder.ID()
	}
	r.baton.serve()
}

// refresh forgets what was known of a task that the agent may have run.
func (r *Recorder) refresh(t *task, running bool) {
	t.signals, t.interrupted, t.restarting = signals{}, nil, false
	if running {
		t.call, t.entrusted, t.unmoved = nil, false, false
		return
	}
	made := t.Entrusted()
	t.call = r.describeCall(t, &log.Call{Number: made.Number, Args: made.Args, PC: made.PC, SP: made.SP})
	t.call.started = time.Now()
	r.noteLent(t)
}
