//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// recording is what a process needs to be a target.Recorder.
type recording struct {
	recorded   bool
	holder     *thread
	ready      func(target.Task)
	calledInto bool // the holder is running a function for the user

	party target.Recorder // is the same for all the processes that take turns with it, or nil

	asides  []target.Aside
	scratch target.Range
}

// Record implements target.Recorder, as do the exported methods below.
func (p *process) Record(ready func(target.Task)) error {
	if p.arch != native {
		return fmt.Errorf("it is an %s program", p.arch.Name)
	}
	if err := p.awaitVforks(); err != nil {
		return err
	}
	if err := p.awaitExits(); err != nil {
		return err
	}
	for _, t := range p.all() {
		if err := t.ready(); err != nil {
			return err
		}
		if t.rest != nil { // the log has it as one call, which starts now
			t.rewindRest()
		}
	}
	p.provideProxy()
	p.recorded, p.ready = true, ready
	for _, t := range p.all() {
		if _, err := t.DropRseq(); err != nil {
			return errors.Join(err, p.Unrecord())
		}
	}
	stops := p.stops
	p.stops = nil
	for _, s := range stops {
		s.Logged = s.Kind != target.Signal && s.Kind != target.Signalled // the rest is in the registers by now
		p.queue(s)
	}
	for _, t := range p.all() { // a signal at hand may have been reported already, or not have been wanted
		if t.signal != 0 && !slices.ContainsFunc(stops, func(s target.Stop) bool { return s.Kind == target.Signal && s.Thread == t }) {
			p.queue(target.Stop{Kind: target.Signal, Thread: t, Signal: int(t.signal), Repeat: true})
		}
	}
	return p.gone
}

// awaitExits waits for the threads that are on their way out, for which the kernel has yet to write to memory.
func (p *process) awaitExits() error {
	leaving := func() bool {
		for _, t := range p.tracer.threads {
			if t.process == p && t.state == dead && t.tid != p.pid {
				return true
			}
		}
		return false
	}
	for leaving() {
		if err := p.tracer.next(); err != nil {
			return err
		}
	}
	if leader := p.tracer.threads[p.pid]; leader != nil && leader.state == dead {
		awaitZombie(p.pid)
	}
	return nil
}

func (p *process) Join(party target.Recorder) { p.party = party }

func (p *process) Unrecord() (err error) {
	if !p.recorded {
		return nil
	}
	err = p.settleLoans()
	p.ready = func(target.Task) {}
	err = errors.Join(err, p.undoAll(heldSignals))
	for _, t := range p.all() {
		err = errors.Join(err, ignoreGone(t.leaveOverlays()))
	}
	if len(p.threads) > 0 { // its last thread may be on the way out
		err = errors.Join(err, p.undoAll(droppedRseq, overlay, scratchMap, asideCode), p.dropAgent())
	}
	p.forgetAgent()
	p.recording, p.copying = recording{}, copying{}
	for _, t := range p.all() {
		p.stops = append(p.stops, t.deferred...)
		t.task = task{}
	}
	p.stops = slices.DeleteFunc(p.stops, p.onlyForRecording)
	p.unpin()
	return ignoreGone(err)
}

// onlyForRecording reports whether a stop would not have been reported without one.
func (p *process) onlyForRecording(s target.Stop) bool {
	switch s.Kind {
	case target.Scheduled, target.Suspended, target.TaskEnded:
		return true
	case target.SyscallEntry, target.SyscallExit, target.ThreadStart:
		return s.Repeat || !p.wants(s.Kind)
	}
	return false
}

// scratchSize is room for what the blocked threads of a large server are reading. Only the pages that are used cost anything.
const scratchSize = 64 << 20

func (p *process) Scratch() (target.Range, error) {
	if p.scratch.Size != 0 {
		return p.scratch, nil
	}
	t, err := p.helper()
	if err != nil {
		return target.Range{}, err
	}
	// Far from the heap, which grows up, and from the mappings, which grow down. Locked memory would all be faulted in.
	const apart = 0x2a00_0000_0000
	// It is shared, with nobody, so that a program which goes through its own anonymous memory leaves it alone: no replay has it.
	addr, err := t.mapAt(apart, scratchSize, unix.PROT_NONE, unix.MAP_NORESERVE|unix.MAP_SHARED)
	if err != nil {
		return target.Range{}, err
	}
	p.journal.enter(change{kind: scratchMap, place: place{addr: addr, size: scratchSize}})
	if err := t.openPrivately(addr, scratchSize); err != nil {
		return target.Range{}, errors.Join(err, p.undoAll(scratchMap))
	}
	p.scratch = target.Range{Addr: addr, Size: scratchSize}
	return p.scratch, nil
}

// openPrivately makes a mapping of ours writable, and keeps it from being locked or going to a child.
func (t *thread) openPrivately(addr, size uint64) error {
	for _, call := range [][2]uint64{{unix.SYS_MUNLOCK, 0}, {unix.SYS_MADVISE, unix.MADV_DONTFORK}, {unix.SYS_MPROTECT, unix.PROT_READ | unix.PROT_WRITE}} {
		if _, err := t.syscall(call[0], addr, size, call[1]); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) Peek(addr uint64, data []byte) int {
	if p.gone != nil {
		return 0
	}
	if len(data) > 0 && p.readRaw(addr, data) == nil {
		p.hideBreaks(addr, data)
		return len(data)
	}
	return p.peekShared(addr, data)
}

// peekShared is Peek by the slower way. The faster has the kernel copy each page that the process shares with a checkpoint.
func (p *process) peekShared(addr uint64, data []byte) int {
	if p.gone != nil {
		return 0
	}
	n, _ := p.mem.ReadAt(data, int64(addr)) // what could be read is all that matters
	p.hideBreaks(addr, data[:n])
	return n
}

// Queued implements target.Original, as does Requeue.
func (p *process) Queued() []target.Stop { return p.stops }

func (p *process) Requeue(s target.Stop) { p.queue(s) }

// Context implements target.Task, as does SetContext.
func (t *thread) Context() (*target.Context, error) {
	regs, err := t.Regs()
	if err != nil {
		return nil, err
	}
	vectors, err := t.getVectors()
	return &target.Context{Regs: *regs, Vectors: vectors, Passed: t.passed == t.pc(), Guest: t.guest}, err
}

func (t *thread) SetContext(c *target.Context) error {
	if err := t.interrupt(); err != nil {
		return err
	}
	for _, s := range t.slots() {
		if v, ok := c.Get(s.number); ok {
			*s.at, t.dirty = v, true
		}
	}
	t.passed = 0
	if c.Passed {
		t.passed = t.pc()
	} else {
		t.retractStep()
	}
	t.noteDetour()
	t.note()
	if c.Vectors != nil {
		return t.setVectors(c.Vectors)
	}
	return nil
}

// retractStep has a step that ended at a breakpoint reported only when the thread arrives there again.
func (t *thread) retractStep() {
	p := t.process
	i := slices.IndexFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Stepped && s.Thread == t })
	if i >= 0 {
		p.stops = slices.Delete(p.stops, i, i+1)
		t.stepping, t.arriving = true, true
	}
}

// Execute implements target.LiveTask, as does Advance.
func (t *thread) Execute() error {
	p := t.process
	if p.breaks[t.pc()].hard {
		if err := t.pass(); err != nil {
			return err
		}
		status, err := t.step()
		switch {
		case err != nil:
			return err
		case status != 0:
			return t.report(status)
		case t.stepping:
			t.stepped(false)
		}
		return nil
	}
	t.passed = 0
	if err := p.Undivert(t.pc()); err != nil {
		return err
	}
	return t.stepOver(p.breaks[t.pc()])
}

func (t *thread) Advance() (bool, error) {
	p := t.process
	if !t.canCall() || t.signal != 0 || t.sleeping || t.stepping || t.needsTending() {
		return false, nil
	}
	if err := t.fetch(); err != nil {
		return false, ignoreGone(err)
	}
	if p.breaks[t.pc()] != nil || p.breaks[t.passed] != nil || t.aside() != nil || t.atCall() || t.showsStepping() {
		return false, nil
	}
	t.passed = 0
	status, err := t.stepWhole()
	if err != nil {
		return false, ignoreGone(err)
	}
	if status != 0 {
		return false, ignoreGone(t.report(status))
	}
	t.reportWatches()
	return len(p.stops) == 0, nil
}

// atSyscall reports whether the thread's next step would be, or end, a system call.
func (t *thread) atSyscall() bool {
	if t.where == atEntry || t.where == atEvent || t.sleeping {
		return true
	}
	var code [syscallSize]byte
	if t.fetch() != nil || t.process.readRaw(t.pc(), code[:]) != nil {
		return false
	}
	return isSyscall(code)
}

var (
	_ target.Recorder = (*process)(nil)
	_ target.Replica  = (*process)(nil)
	_ target.LiveTask = (*thread)(nil)
)
