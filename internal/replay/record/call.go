package record

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A call is a system call that has begun.
type call struct {
	*log.Call
	name    string
	effects syscalls.Effects

	started    time.Time // when it went ahead; zero until then
	redirected *redirection

	writesMapped bool // it writes to a file that other tasks could see change in their memory

	scheduled bool          // it may block, and keeps the baton until it has
	sleep     time.Duration // under a schedule, if it only sleeps

	cloneFlags, childTID uint64
	childRuns            bool // it is a vfork, and the child has been born

	exitWrites []target.Range
	exitKnown  bool // those are all that the kernel writes when the call ends the task
}

// Flags of clone.
const cloneVfork, cloneChildSetTID = 0x4000, 0x1000000

// maxWrite bounds what is logged of one buffer, whatever size the program claims for it. A larger one needs a checkpoint.
const maxWrite = 256 << 20

// exclusive is the calls that change the process's mappings, tasks or handlers. No other task runs until they have ended.
var exclusive = []string{"mmap", "mmap2", "munmap", "mremap", "mprotect", "madvise", "brk", "shmat", "shmdt", "clone", "clone3", "fork", "vfork",
	"execve", "execveat", "exit", "exit_group", "rt_sigreturn", "sigreturn", "rt_sigaction"}

// describe returns the call that a task is starting.
func (r *Recorder) describe(t *task, stop target.Stop, regs *arch.Regs) *call {
	return r.describeCall(t, log.CallOf(stop, regs))
}

// describeCall works out the effects of a task's call.
func (r *Recorder) describeCall(t *task, made *log.Call) *call {
	c := &call{Call: made}
	c.name = c.Name()
	switch {
	case c.Compat:
		c.effects.File = -1
	case c.name != "restart_syscall":
		c.effects = syscalls.EffectsOf(c.Number, c.Args, r.live)
	case t.interrupted != nil:
		c.effects = t.interrupted.effects
	default: // it was under way before the recording
		c.effects = syscalls.Effects{Blocks: true, File: -1}
	}
	c.Used = c.effects.Args
	c.Sends = target.Range{Addr: c.effects.Sends.Addr, Size: min(c.effects.Sends.Size, target.PageSize)}
	c.Sent = c.Checksum(r.live)
	switch c.name {
	case "vfork":
		c.cloneFlags = cloneVfork
	case "clone":
		c.cloneFlags, c.childTID = c.Args[0], c.Args[3]
	case "clone3":
		c.cloneFlags, c.childTID = r.word(c.Args[0]), r.word(c.Args[0]+16)
	}
	return c
}

// word reads one, or gives 0 where the kernel could not have read it either.
func (r *Recorder) word(addr uint64) uint64 {
	var word [8]byte
	r.live.Peek(addr, word[:])
	return binary.LittleEndian.Uint64(word[:])
}

// enter logs the start of a system call.
func (r *Recorder) enter(t *task, stop target.Stop) error {
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	e := &log.Event{Kind: log.Enter, Task: t.ID()}
	if !t.restarting {
		e.At.Kind = log.AtCall
	}
	c := r.describe(t, stop, regs)
	t.call, t.restarting, e.Call = c, false, c.Call
	e.Writes = r.ownSharedWrites()
	if !t.guest && c.execs() {
		e.Readings = r.readings()
	}
	r.append(e)
	r.noteCall(t, c)
	if r.Bare(c.PC) { // no handler must ever return to code of ours
		return nil
	}
	if err := r.release(t); err != nil {
		return err
	}
	if c.name == "io_uring_enter" || c.name == "io_submit" {
		return unpredictable(c)
	}
	if c.name == "exit" && !r.Ending() || c.name == "exit_group" && t.guest {
		c.exitWrites, err = t.ExitWrites()
		c.exitKnown = err == nil
	}
	return nil
}

func unpredictable(c *call) error {
	return fmt.Errorf("it calls %s, with which the kernel writes to memory at any time", c.name)
}

// Ending reports whether the process is about to end, or to become another program, if its present system call succeeds.
func (r *Recorder) Ending() bool {
	t := r.holder()
	if t == nil || t.call == nil || t.guest {
		return false
	}
	return t.call.name == "exit_group" || t.call.execs() || t.call.name == "exit" && len(r.live.Threads()) == 1
}

// ExitStatus returns that with which the process is about to exit, if it is.
func (r *Recorder) ExitStatus() (int, bool) {
	if !r.Ending() || r.Execing() || r.holder().call.Compat {
		return 0, false
	}
	return int(uint8(r.holder().call.Args[0])), true
}

// Execing reports whether it is about to become another program.
func (r *Recorder) Execing() bool { return r.Ending() && r.holder().call.execs() }

func (c *call) execs() bool { return c.name == "execve" || c.name == "execveat" }

// dispatch lets the call that the holder has started go ahead, and passes the baton on if it may block.
func (r *Recorder) dispatch(t *task) error {
	c := t.call
	switch {
	case c == nil:
		return nil
	case c.childRuns:
		r.baton.pass()
		return nil
	case !c.started.IsZero():
		return nil
	}
	c.started = time.Now()
	r.keepFreedPages(t)
	t.revealChild()
	if entrusted, err := r.entrust(t); entrusted || err != nil {
		return err
	}
	c.writesMapped = c.effects.Blocks && r.baton.contended() && r.baton.mapsFile(t, c.effects.File)
	if !c.effects.Blocks || c.writesMapped || r.Bare(c.PC) || slices.Contains(exclusive, c.name) {
		return nil
	}
	t.preemptions = 0
	if r.baton.contended() {
		r.redirect(t)
	}
	if err := t.Park(); err != nil {
		return err
	}
	c.scheduled = r.Schedule != nil
	r.noteSleep(t)
	if !c.writesBeforeSleep() && !c.scheduled {
		r.baton.pass()
	}
	return nil
}

// revealChild has the kernel tell us of a copy of the process that was to be untraced, which would die at the first breakpoint that it had inherited.
func (t *task) revealChild() {
	const sharesMemory, untraced = 0x100, 0x800000
	if c := t.call; c.name == "clone" && !c.Compat && c.cloneFlags&(sharesMemory|untraced) == untraced {
		args := c.Args
		args[0] &^= untraced
		t.Redirect(args)
	}
}

// writesBeforeSleep reports whether the kernel may write to a word that other tasks use, and then block: a futex that inherits priority.
func (c *call) writesBeforeSleep() bool {
	return c.name == "futex" && slices.ContainsFunc(c.effects.Buffers, func(b syscalls.Buffer) bool { return b.Out && b.Fixed })
}

// overdue returns when a call that has kept the baton is to lose it, or zero if never.
func (c *call) overdue() time.Time {
	switch {
	case c.started.IsZero() || slices.Contains(exclusive, c.name):
		return time.Time{}
	case c.naps():
		return c.started.Add(c.sleep + slice)
	case c.writesBeforeSleep() || c.scheduled:
		return c.started.Add(200 * time.Microsecond)
	}
	return c.started.Add(20 * time.Millisecond)
}

// abandon takes the baton from a task whose call has blocked after all.
func (r *Recorder) abandon(t *task) error {
	c := t.call
	if (c.writesBeforeSleep() || c.writesMapped) && !t.Asleep() {
		c.started = time.Now()
		return nil
	}
	if r.Schedule != nil {
		if keeps, err := r.abandonScheduled(t); keeps || err != nil {
			return err
		}
	}
	if c.writesBeforeSleep() {
		e := &log.Event{Kind: log.Resume, Task: t.ID()}
		r.keep(e, c.unsettled()...)
		r.append(e)
	}
	r.baton.pass()
	return nil
}

// unsettled returns the program's memory that the kernel may be writing. The call may be nil.
func (c *call) unsettled() (all []target.Range) {
	if c == nil {
		return nil
	}
	for _, b := range c.effects.Buffers {
		if b.Out && !c.redirected.covers(target.Range(b.Range)) {
			all = append(all, target.Range(b.Range))
		}
	}
	return all
}

// keep logs what some ranges hold now. More than was written does no harm, since a replay has the same there.
// It reports whether they were small enough.
func (r *Recorder) keep(e *log.Event, ranges ...target.Range) bool {
	for _, w := range ranges {
		data := make([]byte, min(w.Size, maxWrite))
		n := r.live.Peek(w.Addr, data)
		if n == maxWrite {
			return false
		}
		if n < len(data) {
			data = slices.Clone(data[:n])
		}
		if n > 0 {
			e.Writes = append(e.Writes, target.Bytes{Base: w.Addr, Data: data})
		}
	}
	return true
}

// leave logs the end of a system call.
func (r *Recorder) leave(t *task) error {
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	c := t.call
	if c == nil { // it was made by a function that the user called
		r.resumed(t)
		return nil
	}
	e := &log.Event{Kind: log.Return, Task: t.ID(), Call: c.Call, Result: regs.Values[log.RAX], RCX: regs.Values[log.RCX], R11: regs.Values[log.R11]}
	if e.Result, err = r.copyOut(t, e.Result); err != nil {
		return err
	}
	t.call, t.interrupted, t.entrusted = nil, nil, false
	r.noteRestart(t, regs)
	if t.restarting {
		t.interrupted = c
	}
	known, err := r.keepEffects(t, c, e)
	if err != nil {
		return err
	}
	r.shared.grown = r.shared.grown || c.name == "shmat" || c.name == "mmap" && c.Args[3]&(mapShared|mapAnonymous) == mapShared
	t.yields, r.baton.stirred = c.name == "sched_yield" || c.naps(), true
	t.handled = c.name == "rt_sigreturn"
	if !known {
		if err := r.appendBridged(e); err != nil {
			return fmt.Errorf("it calls %s: %w", c.name, err)
		}
		return nil
	}
	r.shared.noteOwn(e.Writes)
	r.importShared()
	r.append(e)
	if !t.guest {
		if err := r.importLarge(c); err != nil {
			return err
		}
	}
	return r.handOver(t, c, e.Result)
}

// noteRestart finds out whether the kernel will have a task make its last system call again, unless a handler comes first.
func (r *Recorder) noteRestart(t *task, regs *arch.Regs) {
	number := int64(regs.Values[arch.OrigAX])
	t.restarting = t.restarting && number < 0 || number >= 0 && syscalls.Restarts(int64(regs.Values[log.RAX]))
	if !t.restarting || t.interrupted != nil || number < 0 {
		return
	}
	if c := r.describe(t, target.Stop{ID: int(number)}, regs); c.effects.Known {
		t.interrupted = c
	}
}

// keepEffects puts what a call has done in its event, and reports whether that is all.
func (r *Recorder) keepEffects(t *task, c *call, e *log.Event) (known bool, err error) {
	failed := log.Failed(e.Result)
	if !failed && slices.Contains([]string{"io_setup", "io_uring_setup", "userfaultfd"}, c.name) {
		return false, unpredictable(c)
	}
	if !c.effects.Known {
		const noSuchCall = 1<<64 - 38
		return e.Result == noSuchCall, nil
	}
	if !r.keep(e, r.written(c, e.Result)...) {
		return false, nil
	}
	switch c.name {
	case "rt_sigreturn":
		e.Context, err = t.Context()
		return true, err
	case "arch_prctl":
		const setGS, getGS = 0x1001, 0x1004
		e.Context, err = t.Context()
		return failed || c.Args[0] >= setGS && c.Args[0] <= getGS, err
	case "rseq":
		area, err := t.DropRseq()
		r.keep(e, target.Range{Addr: c.Args[0], Size: min(c.Args[1], target.PageSize)}, area)
		return true, err
	case "mmap", "munmap", "mremap", "mprotect", "madvise", "brk":
		return r.remap(c, e)
	case "setrlimit", "prlimit64", "personality":
		return failed || !c.changesLayout(), nil
	}
	return !r.changesMappedFile(t, c, e.Result), r.drain(c, e)
}

// written returns what a call may have written. A read can go further than it says: to the end
// of a block if it is direct, and up to a fault if that has cut it short.
func (r *Recorder) written(c *call, result uint64) (all []target.Range) {
	const sector = 512
	for _, w := range c.effects.Written(int64(result)) {
		all = append(all, r.writable(target.Range(w)))
	}
	for _, b := range c.effects.Buffers {
		switch {
		case b.Unit != 1 || log.Failed(result) || result == 0 || result >= b.Size:
		case b.Addr%sector == 0 && b.Size%sector == 0 && result%sector != 0:
			all = append(all, target.Range{Addr: b.Addr + result, Size: min(b.Size-result, -result%target.PageSize)})
		case b.Size > target.PageSize && !r.accessible(target.Range(b.Range), true):
			all = append(all, r.writable(target.Range(b.Range)))
		}
	}
	return all
}

// changesLayout reports whether a call sets something that decides how the process's memory may grow.
func (c *call) changesLayout() bool {
	const data, stack, addressSpace, query = 2, 3, 9, 0xffffffff
	limits := []uint32{data, stack, addressSpace}
	switch c.name {
	case "setrlimit":
		return slices.Contains(limits, uint32(c.Args[0]))
	case "prlimit64":
		return c.Args[2] != 0 && slices.Contains(limits, uint32(c.Args[1]))
	}
	return uint32(c.Args[0]) != query
}
