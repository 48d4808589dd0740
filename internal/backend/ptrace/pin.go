//go:build linux && amd64

package ptrace

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A hit costs a third as much if the thread and we share a CPU, since neither
// has to wake an idle one. But the program must not see its affinity change.
// It could only see that through a system call, so a pinned thread runs under
// PTRACE_SYSCALL and is unpinned before any call goes ahead. And it is pinned
// only while every other thread is asleep in the kernel, which they cannot
// leave without stopping for us.
type pin struct {
	on       bool
	original unix.CPUSet
	hits     int // since it was last pinned or unpinned
	patience int // hits to wait before pinning; it grows while pinning does not pay
}

const worthwhile = 16 // hits

// considerPinning is called at each hit.
func (t *thread) considerPinning() {
	p, tr := t.process, t.process.tracer
	if t.pin.hits++; t.pin.on || t.pin.hits < worthwhile+t.pin.patience {
		return
	}
	t.pin.hits = 0
	if len(p.guests) > 0 || slices.ContainsFunc(tr.processes, p.rival) || slices.ContainsFunc(p.threads, func(o *thread) bool { return o != t && o.state != parked }) {
		return
	}
	var cpu uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(t.tid, &t.pin.original) != nil || !t.pin.original.IsSet(int(cpu)) {
		return
	}
	var only unix.CPUSet
	only.Set(int(cpu))
	if t.pin.on = unix.SchedSetaffinity(t.tid, &only) == nil; t.pin.on {
		p.pinned = t
		tr.moveTo(int(cpu))
	}
}

// rival reports whether o may run beside p.
func (p *process) rival(o *process) bool { return o != p && o.standsIn == 0 && o.pid != p.standsIn }

// unpin undoes the pinning of any thread of t's process.
func (t *thread) unpin() {
	p := t.process
	if t = p.pinned; t == nil {
		return
	}
	_ = unix.SchedSetaffinity(t.tid, &t.pin.original) // it may have ended
	if t.pin.patience = min(2*t.pin.patience+worthwhile, 4096); t.pin.hits >= worthwhile {
		t.pin.patience = 0
	}
	t.pin.on, t.pin.hits, p.pinned = false, 0, nil
	p.tracer.moveTo(-1)
}

// moveTo pins our own thread to a CPU, or with -1 frees it.
func (tr *Tracer) moveTo(cpu int) {
	if cpu == tr.cpu {
		return
	}
	set := tr.cpus
	if tr.cpu = cpu; cpu >= 0 {
		set.Zero()
		set.Set(cpu)
	}
	_ = unix.SchedSetaffinity(0, &set) // only speed depends on it
}
