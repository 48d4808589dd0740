//go:build linux && amd64

package ptrace

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A stop costs a third as much if the thread and we share a CPU, since neither
// has to wake an idle one. But the program must not see its affinity change.
// It could only see that through a system call, so a pinned thread runs under
// PTRACE_SYSCALL and is unpinned before such a call goes ahead. And it is pinned
// only while no other thread runs beside it: they are asleep in the kernel, which
// they cannot leave without stopping for us, or a recording has them take turns.
type pin struct {
	tid      int
	on       bool
	original unix.CPUSet
	hits     int // since it was last pinned or unpinned
	patience int // hits to wait before pinning; it grows while pinning does not pay
}

const worthwhile = 16 // hits

func (t *thread) pinned() bool { return t.pin != nil && t.pin.on }

// considerPinning is called at each hit.
func (t *thread) considerPinning() {
	if t.pin == nil {
		t.pin = &pin{tid: t.tid}
	}
	pin, p, tr := t.pin, t.process, t.process.tracer
	pin.hits++
	if pin.on || pin.hits < worthwhile+pin.patience {
		return
	}
	pin.hits = 0
	if !t.runsAlone() {
		return
	}
	cpu := tr.cpu
	if cpu < 0 {
		cpu = currentCPU()
	}
	if cpu < 0 || unix.SchedGetaffinity(t.tid, &pin.original) != nil || !pin.original.IsSet(cpu) {
		return
	}
	var only unix.CPUSet
	only.Set(cpu)
	if unix.SchedSetaffinity(t.tid, &only) != nil {
		return
	}
	pin.on = true
	p.pinned = append(p.pinned, pin)
	tr.pins++
	tr.moveTo(cpu)
}

func currentCPU() int {
	var cpu uint32
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0); errno != 0 {
		return -1
	}
	return int(cpu)
}

// runsAlone reports whether sharing our CPU with the thread keeps nothing else that we trace waiting.
func (t *thread) runsAlone() bool {
	p := t.process
	live := func(o *process) bool { return o != p && o.standsIn == 0 && o.usable() }
	switch {
	case p.standsIn != 0:
		return true
	case p.recorded: // others that are followed have the other CPUs
		return !slices.ContainsFunc(p.tracer.processes, func(o *process) bool { return live(o) && len(o.pinned) > 0 })
	}
	awake := func(o *thread) bool { return o != t && o.state != parked }
	return len(p.guests) == 0 && !slices.ContainsFunc(p.tracer.processes, live) && !slices.ContainsFunc(p.threads, awake)
}

// pinForSyscall is called at either end of a system call.
func (t *thread) pinForSyscall() {
	p, number := t.process, t.raw.Orig_rax
	affinity := number == unix.SYS_SCHED_GETAFFINITY || number == unix.SYS_SCHED_SETAFFINITY
	inherits := []uint64{unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_EXECVE, unix.SYS_EXECVEAT}
	switch {
	case p.standsIn != 0:
		t.considerPinning()
	case !p.recorded, affinity:
		p.unpin()
	case slices.Contains(inherits, number):
		t.unpin()
	default:
		t.considerPinning()
	}
}

// unpin undoes the pinning of the thread.
func (t *thread) unpin() {
	if p := t.process; t.pinned() {
		p.pinned = slices.DeleteFunc(p.pinned, func(o *pin) bool { return o == t.pin })
		p.tracer.release(t.pin)
	}
}

// unpin undoes that of all its threads.
func (p *process) unpin() {
	for _, pin := range p.pinned {
		p.tracer.release(pin)
	}
	p.pinned = nil
}

func (tr *Tracer) unpinAll() {
	for _, p := range tr.processes {
		p.unpin()
	}
	tr.moveTo(-1)
}

func (tr *Tracer) release(pin *pin) {
	if tr.threads[pin.tid] != nil { // or else its id may be another's by now
		_ = unix.SchedSetaffinity(pin.tid, &pin.original) // it may be ending
	}
	pin.patience = min(2*pin.patience+worthwhile, 4096)
	if pin.hits >= worthwhile {
		pin.patience = 0
	}
	pin.on, pin.hits = false, 0
	tr.pins--
	if tr.pins == 0 {
		tr.moveTo(-1)
	}
}

// moveTo pins our own thread to a CPU, or with -1 frees it.
func (tr *Tracer) moveTo(cpu int) {
	if cpu == tr.cpu {
		return
	}
	tr.cpu = cpu
	set := tr.cpus
	if cpu >= 0 {
		set.Zero()
		set.Set(cpu)
	}
	_ = unix.SchedSetaffinity(0, &set) // only speed depends on it
}
