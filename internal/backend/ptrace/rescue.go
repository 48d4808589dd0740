//go:build linux && amd64

package ptrace

import (
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// This is the guardian's work, once the tracer has died and is being held on its way out:
//
//  1. Send each thread SIGSTOP. None can take it while the dead tracer has it, and none can run past it afterwards.
//  2. Have the proxy ignore the signals that our traps have raised (proxy.go).
//  3. Let the tracer go. The kernel releases the threads, which stop before their first instruction.
//  4. Seize them, and take the SIGSTOP back.
//  5. Give each thread the state that the tracer had in mind (mend.go), and detach as the tracer would have.

// An abandoned process is one whose tracer has died.
type abandoned struct {
	*process
	guestIDs []int
	deserted *hosted // its agent, or nil
	held     map[int]*heldThread
	ignored  map[unix.Signal]*sigaction // what the program had for the signals that the proxy has ignored
}

// A heldThread is a thread as the tracer left it.
type heldThread struct {
	stopNote
	current bool   // it is in the stop that the note is about
	call    int    // the system call that it is in
	sp      uint64 // which changes if a signal is delivered on its release
	forced  uint64 // the signals of faults that it has raised, and not been cleared of
}

// rescue takes over the processes in a mirror, and detaches from them. It calls release when the tracer may go.
func rescue(tracer int, mirror *os.File, release func()) error {
	defer release()
	journals, heard, err := readMirror(mirror)
	if err != nil {
		return err
	}
	tr := &Tracer{}
	tr.start()
	var all []*abandoned
	for pid, j := range journals {
		if a := tr.newAbandoned(pid, *j); a.reachable() {
			a.hold()
			all = append(all, a)
		}
	}
	all = append(all, findChildren(tracer, all)...)
	for _, a := range all {
		a.observe(heard)
		err = errors.Join(err, a.disarm())
	}
	release()
	for _, a := range all {
		err = errors.Join(err, a.takeOver(tracer))
	}
	for _, a := range all {
		err = errors.Join(err, a.mend())
	}
	for _, j := range journals { // the process may have ended, or be out of our reach
		if pid := proxyOf(j.of(proxyProcess)[place{}]); pid != 0 {
			err = errors.Join(err, unix.Kill(pid, unix.SIGKILL))
		}
	}
	return err
}

func (tr *Tracer) newAbandoned(pid int, j journal) *abandoned {
	a := &abandoned{process: tr.newProcess(pid), held: map[int]*heldThread{}, ignored: map[unix.Signal]*sigaction{}}
	a.journal = j
	return a
}

// tasks returns the ids of all that runs in the process's memory.
func (a *abandoned) tasks() []int {
	return slices.DeleteFunc(append(a.listThreads(), a.guestIDs...), func(tid int) bool { return inState(tid, "ZX") })
}

// reachable reports whether we may trace the process, as the tracer could. Stopping it would otherwise be for good.
func (a *abandoned) reachable() bool {
	return slices.ContainsFunc(a.tasks(), func(tid int) bool {
		mem, err := os.Open(procPath(tid, "mem"))
		return err == nil && mem.Close() == nil
	})
}

// pollUntil waits for something that the kernel has no event for, but not beyond a limit.
func pollUntil(limit time.Duration, holds func() bool) {
	for deadline := time.Now().Add(limit); !holds() && time.Now().Before(deadline); {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 50000}, nil) // a signal only makes it early
	}
}

// hold leaves each thread stopped, or in a sleep from which it goes straight to its SIGSTOP.
func (a *abandoned) hold() {
	pollUntil(time.Minute, func() bool {
		still := true
		for _, tid := range a.tasks() {
			if a.held[tid] == nil {
				a.held[tid], still = &heldThread{}, false
				_ = tkill(tid, unix.SIGSTOP) // it may have ended
			}
			still = still && !inState(tid, "RS")
		}
		return still
	})
	patience := 50 * time.Millisecond // for one that is making a child, which we have to see
	if len(a.journal.of(ownChild)) > 0 {
		patience = 5 * time.Second
	}
	pollUntil(patience, func() bool { return !slices.ContainsFunc(a.tasks(), func(tid int) bool { return inState(tid, "RD") }) })
}

// findChildren looks for the tracees that the mirror does not have as processes. It returns those that have been forked
// by the program, and hands the guests to their hosts. A clone that was being made for us must never run.
func findChildren(tracer int, parents []*abandoned) (forked []*abandoned) {
	find := func(pid int) int { return slices.IndexFunc(parents, func(a *abandoned) bool { return a.pid == pid }) }
	for _, pid := range tracedBy(tracer) {
		i := find(int(statField(pid, statParent)))
		if i < 0 || find(pid) >= 0 {
			continue
		}
		parent := parents[i]
		sharing, _ := sameMemory(append(parent.tasks(), parent.pid)[0], pid)
		switch c := parent.journal.of(ownChild)[place{}]; {
		case c != nil && bornAt(pid, c.words[0]):
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended
		case sharing:
			parent.guestIDs = append(parent.guestIDs, pid)
			parent.hold()
		default:
			child := parent.tracer.newAbandoned(pid, parent.journal.inherited(parent.pid, pid))
			child.hold()
			forked = append(forked, child)
		}
	}
	return forked
}

// observe finds out which stop each thread is in. The kernel shows the code of one that nobody has waited for.
func (a *abandoned) observe(heard childInfo) {
	a.noteIgnoredTrap(statusText(a.pid)) // the tracer may have died before it looked
	for tid, h := range a.held {
		if c := a.journal.ofThread(stopState, tid); c != nil {
			copy(bytesOf(&h.stopNote), c.after)
		}
		h.call, h.sp, _ = whereabouts(tid)
		code, text := int(statField(tid, statExitCode)), statusText(tid)
		h.current = code == 0 && stateOf(tid) == "t"
		switch {
		case !h.current:
			h.unread, h.signal, h.suspended = stopStatus(code), 0, false
			h.hasRegs = h.borrowed
		case int(heard.pid) == tid:
			h.unread, h.signal = heard.waitStatus(), 0
			h.hasRegs = h.borrowed
		}
		h.forced = signalSet(text, "SigPnd") &^ signalSet(text, "SigBlk")
		if sig := deliveredSignal(h.unread); sig != 0 {
			h.forced |= bit(sig)
			if h.current && bit(sig)&faults == 0 {
				h.signal, h.info = sig, signalInfo{}
			}
		}
		h.forced &= faults
		if len(a.journal.of(agentMap)) == 0 { // only the agent's threads have their calls dispatched by us
			h.forced &^= bit(unix.SIGSYS)
		}
	}
}

// deliveredSignal returns the signal that a stop is for, or 0 if it is for anything else.
func deliveredSignal(status unix.WaitStatus) unix.Signal {
	if !status.Stopped() || status>>15 != 0 {
		return 0
	}
	return status.StopSignal()
}

// disarm has the proxy see to it that no thread dies of being released. A fault that is the program's own will come again.
func (a *abandoned) disarm() (err error) {
	var forced uint64
	for _, h := range a.held {
		forced |= h.forced
	}
	pid, guards := proxyOf(a.journal.of(proxyProcess)[place{}]), a.journal.list(pageGuard)
	if pid == 0 || forced == 0 && guards == nil {
		return nil
	}
	proxy, err := a.tracer.attach(pid)
	if err != nil {
		return err
	}
	proxy.isProxy = true
	defer func() { err = errors.Join(err, proxy.Kill()) }()
	t, err := proxy.helper()
	if err != nil {
		return err
	}
	for _, c := range guards { // the kernel may be about to write there
		err = errors.Join(err, t.protect(c.addr, c.size, c.words[0]))
	}
	return errors.Join(err, a.ignoreThrough(t, forced))
}

func (a *abandoned) ignoreThrough(proxy *thread, signals uint64) error {
	stack, err := proxy.syscall(unix.SYS_MMAP, 0, target.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, math.MaxUint64, 0)
	if err != nil {
		return err
	}
	proxy.setSP(stack + target.PageSize) // the one that it was born with is a thread's, which may have gone
	for _, sig := range signalsIn(signals) {
		own := &sigaction{}
		if err := proxy.sigaction(sig, nil, own, quietly); err != nil {
			return err
		}
		a.ignored[sig] = own
		if err := proxy.sigaction(sig, &ignoring, nil, quietly); err != nil {
			return err
		}
	}
	return proxy.unmap(stack, target.PageSize)
}

func signalsIn(set uint64) (all []unix.Signal) {
	for sig := unix.Signal(1); sig <= 64; sig++ {
		if set&bit(sig) != 0 {
			all = append(all, sig)
		}
	}
	return all
}

// takeOver seizes the threads once they have stopped, and continues the process, which is then ours to hold.
func (a *abandoned) takeOver(tracer int) error {
	all := func(holds func(tid int) bool) func() bool {
		return func() bool { return !slices.ContainsFunc(a.tasks(), func(tid int) bool { return !holds(tid) }) }
	}
	vforking := func(tid int) bool { return len(a.guestIDs) > 0 && stateOf(tid) == "D" }
	pollUntil(time.Minute, all(func(tid int) bool { return status(tid, "TracerPid") != strconv.Itoa(tracer) }))
	pollUntil(5*time.Second, all(func(tid int) bool { return stateOf(tid) == "T" || vforking(tid) }))
	for _, tid := range a.tasks() {
		still := stateOf(tid) == "T"
		if a.seize(tid) != nil { // it has ended, or someone else has been quicker
			continue
		}
		t := a.tracer.threads[tid]
		if t.guest = slices.Contains(a.guestIDs, tid); t.guest {
			a.threads, a.guests = a.threads[:len(a.threads)-1], append(a.guests, t)
		}
		if !still {
			t.vforking, t.interrupted = vforking(tid), true
			_ = ptrace(unix.PTRACE_INTERRUPT, tid, 0, 0) // if it is dying, that is what it will report
		} else if status, err := t.await(); err == nil && status.Stopped() {
			t.state, t.where = stopped, atInterrupt
		} else {
			t.lose()
		}
	}
	for _, pid := range append(a.guestIDs, a.pid) {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed
	}
	return a.load()
}
