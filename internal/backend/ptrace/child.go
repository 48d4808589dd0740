//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// spawned handles a new thread or child, which the kernel has traced and stopped for us.
func (t *thread) spawned(event int) error {
	p := t.process
	id, err := unix.PtraceGetEventMsg(t.tid)
	if err = cmp.Or(err, t.fetch()); err != nil {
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
	child := &thread{process: p, tid: tid}
	switch {
	case unix.Tgkill(p.pid, tid, 0) == nil && !t.guest:
		p.threads = append(p.threads, child)
		p.offer(target.Stop{Kind: target.ThreadStart, Thread: child})
	case event == unix.PTRACE_EVENT_VFORK || p.sharesMemory(tid):
		child.guest, p.guests = true, append(p.guests, child)
		t.vectors, err = t.readXsave()
		if t.vforking = event == unix.PTRACE_EVENT_VFORK && err == nil; !p.follow {
			p.offer(target.Stop{Kind: target.Forked, Thread: t, ID: tid})
		}
	default:
		return p.forked(t, tid)
	}
	p.tracer.threads[tid] = child
	return child.report(status)
}

func (p *process) sharesMemory(tid int) bool {
	const sameMemory = 1
	differ, _, errno := unix.RawSyscall6(unix.SYS_KCMP, uintptr(p.member()), uintptr(tid), sameMemory, 0, 0, 0)
	return errno == 0 && differ == 0
}

// adopt returns the process of a stopped child that has a copy of p's memory, cleansed of what we put there.
func (p *process) adopt(tid int) (*process, error) {
	child := p.tracer.newProcess(tid)
	child.launched = p.launched
	t := child.addThread(tid)
	t.where = atInterrupt
	if err := child.load(); err != nil {
		return child, err
	}
	for addr, b := range p.breaks {
		_ = child.writeRaw(addr, b.original) // the child may not have inherited that page
	}
	for _, a := range p.arenas {
		child.arenas = append(child.arenas, new(*a))
	}
	child.syscallAt = p.syscallAt
	child.guarded = p.guarded
	err := t.setGuards(false)
	child.guarded = nil
	return child, err
}

// forked deals with a child that has memory of its own: it is followed, or let go.
func (p *process) forked(parent *thread, tid int) error {
	child, err := p.adopt(tid)
	if t := child.threads[0]; err == nil && t.fetch() == nil { // it may have been born in a pad
		t.setPC(parent.raw.Rip)
		child.recorded, child.overlays, child.rseq = p.recorded, p.overlays, p.rseq
		err = child.Unrecord()
	}
	return errors.Join(err, p.handOver(parent, child, p.follow && err == nil))
}

func (p *process) handOver(parent target.Thread, child *process, follow bool) error {
	stop := target.Stop{Kind: target.Forked, Thread: parent, ID: child.pid}
	if child.foreign = true; follow {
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
	if t.guest && !p.follow {
		return t.detach()
	}
	if t.guest { // only now has it memory of its own
		t.forget()
		child := p.tracer.newProcess(t.tid)
		child.launched = p.launched
		child.addThread(t.tid).where = atEvent
		err := child.load()
		return errors.Join(err, p.handOver(nil, child, err == nil))
	}
	former, _ := unix.PtraceGetEventMsg(t.tid)
	delete(p.tracer.threads, int(former))
	for _, o := range p.threads {
		o.state = dead
	}
	*t = thread{process: p, tid: p.pid, where: atEvent}
	p.threads, p.tracer.threads[p.pid], p.breaks = []*thread{t}, t, map[uint64]*breakpoint{}
	p.detoured, p.pads, p.arenas, p.spare = nil, nil, nil, nil
	p.watching, p.recording, p.syscallAt = watching{}, recording{}, 0
	p.queue(target.Stop{Kind: target.Execed, Thread: t})
	return p.load()
}
