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
	hits     int // since it was last pinned or unpinned
	patience int // hits to wait before pinning; it grows while pinning does not pay
}

const worthwhile = 16 // hits

func (t *thread) pinned() bool { return t.process.journal.ofThread(pinning, t.tid) != nil }

// considerPinning is called at each hit.
func (t *thread) considerPinning() {
	if t.pin == nil {
		t.pin = &pin{}
	}
	t.pin.hits++
	if t.pin.hits >= worthwhile+t.pin.patience {
		t.pinAtOnce()
	}
}

// pinAtOnce pins the thread, if it is not and may be. It must have been considered.
func (t *thread) pinAtOnce() {
	p, tr := t.process, t.process.tracer
	if t.pinned() {
		return
	}
	t.pin.hits = 0
	if !t.runsAlone() {
		return
	}
	cpu := tr.cpu
	if cpu < 0 {
		cpu = currentCPU()
	}
	var own unix.CPUSet
	if cpu < 0 || unix.SchedGetaffinity(t.tid, &own) != nil || !own.IsSet(cpu) {
		return
	}
	var only unix.CPUSet
	only.Set(cpu)
	pinned := change{kind: pinning, place: place{tid: t.tid}}
	for _, word := range own {
		pinned.words = append(pinned.words, uint64(word))
	}
	p.journal.enter(pinned)
	if unix.SchedSetaffinity(t.tid, &only) != nil {
		p.journal.strike(pinning, pinned.place)
		return
	}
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
		beside := func(o *process) bool { return live(o) && (p.party == nil || o.party != p.party) }
		return !slices.ContainsFunc(p.tracer.processes, func(o *process) bool { return beside(o) && len(o.journal.of(pinning)) > 0 })
	}
	awake := func(o *thread) bool { return o != t && o.state != parked }
	return len(p.guests) == 0 && !slices.ContainsFunc(p.tracer.processes, live) && !slices.ContainsFunc(p.threads, awake)
}

// pinForSyscall is called at either end of a system call.
func (t *thread) pinForSyscall() {
	p, number := t.process, t.callNumber()
	affinity := number == unix.SYS_SCHED_GETAFFINITY || number == unix.SYS_SCHED_SETAFFINITY
	inherits := []int{unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_EXECVE, unix.SYS_EXECVEAT}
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
	p := t.process
	_ = p.undo(p.journal.ofThread(pinning, t.tid)) // that cannot fail
}

// unpin undoes that of all its threads.
func (p *process) unpin() { _ = p.undoAll(pinning) }

func (tr *Tracer) unpinAll() {
	for _, p := range tr.processes {
		p.unpin()
	}
	tr.moveTo(-1)
}

// release gives a pinned thread its own CPUs back. It is nil if it has ended, when its id may be another's.
func (tr *Tracer) release(t *thread, cpus []uint64) {
	if t != nil && t.pin != nil {
		setCPUs(t.tid, cpus)
		t.pin.judge()
	}
	tr.pins--
	if tr.pins == 0 {
		tr.moveTo(-1)
	}
}

// judge is called when a pinning ends.
func (pin *pin) judge() {
	pin.patience = min(2*pin.patience+worthwhile, 4096)
	if pin.hits >= worthwhile {
		pin.patience = 0
	}
	pin.hits = 0
}

func setCPUs(tid int, cpus []uint64) {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETAFFINITY, uintptr(tid), uintptr(8*len(cpus)), uintptr(unsafe.Pointer(&cpus[0]))) // it may be ending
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
