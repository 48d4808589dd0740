//go:build linux && amd64

package ptrace

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// spawned handles a new thread or child, which the kernel has traced and stopped for us.
func (t *thread) spawned(event int) error {
	p := t.process
	id, err := unix.PtraceGetEventMsg(t.tid)
	if err != nil {
		return err
	}
	if err := t.fetch(); err != nil {
		return err
	}
	if t.signalCode()>>8 != int32(event) { // it has been killed since, and the message is its exit status
		return unix.ESRCH
	}
	tid := int(id)
	t.leavePad()
	status, born := p.tracer.early[tid]
	if delete(p.tracer.early, tid); !born {
		if status, err = waitFor(tid, 0); err != nil || !status.Stopped() {
			return nil //nolint:nilerr // it was killed at birth
		}
	}
	if event == unix.PTRACE_EVENT_VFORK {
		t.vectors, _ = t.readVectors() // if it has been killed, nobody will ask
		t.vforking, t.vforked, t.cached = true, tid, true
	}
	child := &thread{process: p, tid: tid}
	switch {
	case unix.Tgkill(p.pid, tid, 0) == nil && !t.guest:
		p.threads = append(p.threads, child)
		p.offer(target.Stop{Kind: target.ThreadStart, Thread: child})
	case t.sharesMemory(tid, event):
		t.host(child)
	default:
		return p.forked(t, tid)
	}
	p.tracer.threads[tid] = child
	return child.report(status)
}

// host takes in a child that runs in the thread's memory.
func (t *thread) host(child *thread) {
	p := t.process
	child.guest = true
	p.guests = append(p.guests, child)
	if p.recorded {
		p.queue(target.Stop{Kind: target.ThreadStart, Thread: child, Repeat: true})
	}
	if p.follow {
		p.offer(target.Stop{Kind: target.Vforked, Thread: t, ID: child.tid})
		return
	}
	child.announced = true
	p.offer(target.Stop{Kind: target.Forked, Thread: t, ID: child.tid})
	if len(p.detoured) > 0 && !p.recorded { // a stop lets Resume take them away before the child runs
		p.queue(target.Stop{Kind: target.ThreadStart, Thread: t, Repeat: true})
	}
}

// awaitVforks lets the children of vfork run until they have left, since their parents can do nothing for us before.
// It gives up on one that has something to report, or takes long.
func (p *process) awaitVforks() (err error) {
	vforking := func(t *thread) bool { return t.vforking }
	if !slices.ContainsFunc(p.threads, vforking) {
		return nil
	}
	known := len(p.stops)
	pollUntil(2*time.Second, func() bool {
		for _, t := range p.all() {
			if t.state != stopped || !t.guest && !t.vforking || len(p.stops) > known {
				continue
			}
			if err = ignoreGone(t.prepare()); err == nil {
				err = ignoreGone(t.resume())
			}
			if err != nil {
				return true
			}
		}
		_, err = p.tracer.poll()
		return err != nil || len(p.stops) > known || !slices.ContainsFunc(p.threads, vforking)
	})
	return errors.Join(err, p.Halt())
}

// announce reports the birth of a guest that is followed, before the first thing that it does.
func (t *thread) announce() {
	p := t.process
	if t.guest && !t.announced && p.standsIn == 0 && len(p.threads) > 0 {
		t.announced = true
		p.offer(target.Stop{Kind: target.Forked, Thread: p.threads[0], ID: t.tid})
	}
}

// sharesMemory reports whether a new child runs in the thread's memory. Without kcmp, only one of vfork is taken to.
func (t *thread) sharesMemory(child, event int) bool {
	same, known := sameMemory(t.tid, child)
	return same || !known && event == unix.PTRACE_EVENT_VFORK
}

// RunsInMemory implements target.Recorder.
func (p *process) RunsInMemory(pid int) bool {
	same, _ := sameMemory(p.pid, pid)
	return same
}

func sameMemory(a, b int) (same, known bool) {
	const memory = 1
	differ, _, errno := unix.RawSyscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), memory, 0, 0, 0)
	return errno == 0 && differ == 0, errno == 0
}

// adopt returns the process of a stopped child that has a copy of the thread's memory, cleansed of breakpoints and guards.
func (t *thread) adopt(tid int, isClone bool) (*process, error) {
	p := t.process
	child := p.tracer.newProcess(tid)
	child.launched, child.isClone, child.unconfined = p.launched, isClone, isClone && p.unconfined
	first := child.addThread(tid)
	first.where, first.blocked = atInterrupt, t.blocked
	child.actions, child.guise = maps.Clone(p.actions), p.guise.inherited()
	if err := child.load(); err != nil {
		return child, err
	}
	for _, a := range p.arenas {
		child.arenas = append(child.arenas, new(*a))
	}
	child.inheritSharing(p)
	child.syscallAt, child.journal = p.syscallAt, p.journal.inherited(t.tid, tid)
	if !isClone {
		child.startMirroring()
	}
	return child, child.undoAll(breakCode, spliceJump, agentSite, pageGuard)
}

// forked deals with a child that has memory of its own: it is followed, or let go.
func (p *process) forked(parent *thread, tid int) error {
	child, err := parent.adopt(tid, false)
	if t := child.threads[0]; err == nil && t.fetch() == nil { // it may have been born in a pad
		t.setPC(parent.pc())
		child.recorded = p.recorded
		err = errors.Join(child.Unrecord(), parent.dropSharing(child))
	}
	return errors.Join(err, p.handOver(target.Stop{Thread: parent}, child, err == nil && p.keeps(child)))
}

// keeps reports whether a child stays traced: it is followed, or could write to memory that is being recorded.
func (p *process) keeps(child *process) bool {
	if p.follow || !p.recorded {
		return p.follow
	}
	regions, _ := child.regions() // a child that has been killed has none
	return slices.ContainsFunc(regions, func(m target.Mapping) bool { return m.Shared && m.Write })
}

func (p *process) handOver(stop target.Stop, child *process, follow bool) error {
	stop.Kind, stop.ID = target.Forked, child.pid
	child.foreign = true
	if follow {
		stop.Child = child
		p.offer(stop)
		return nil
	}
	p.offer(stop)
	child.launched = false
	return child.Close()
}

// execed handles a thread that has become a new program, and its only thread.
func (t *thread) execed() error {
	p := t.process
	if t.guest {
		defer t.reportEnd()
	}
	if t.guest && !p.follow {
		return t.detach()
	}
	if t.guest { // only now has it memory of its own
		t.unpin()
		t.forget()
		child := p.tracer.newProcess(t.tid)
		child.launched, child.toLearn = p.launched, startUpStops
		child.addThread(t.tid).where = atEvent
		child.startMirroring()
		err := child.load()
		return errors.Join(err, p.handOver(target.Stop{Repeat: t.announced}, child, err == nil))
	}
	former, _ := unix.PtraceGetEventMsg(t.tid)
	delete(p.tracer.threads, int(former))
	for _, o := range p.threads {
		o.state = dead
	}
	_ = p.undoAll(pinning, proxyProcess) // neither can fail
	p.proxyTried = false
	p.forgetAgent()
	p.forgetSplices()
	*t = thread{process: p, tid: p.pid, where: atEvent}
	p.threads, p.tracer.threads[p.pid], p.breaks = []*thread{t}, t, map[uint64]*breakpoint{}
	p.journal.strikeAllBut(ignoredTrap)
	p.signalState = signalState{actions: map[unix.Signal]*sigaction{}, toLearn: startUpStops}
	p.noteIgnoredTrap(statusText(p.pid))
	t.noteMask()
	p.detoured, p.pads, p.arenas, p.spare = nil, nil, nil, nil
	p.watching, p.recording, p.copying, p.syscallAt = watching{}, recording{}, copying{}, 0
	p.queue(target.Stop{Kind: target.Execed, Thread: t})
	return p.load()
}
