//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// A process is one traced thread group.
type process struct {
	tracer   *Tracer
	pid      int
	arch     *arch.Arch
	mem      *os.File
	launched bool
	foreign  bool // a followed child, which is its own parent's to reap
	stray    bool // launched, detached and not yet reaped
	ignored  int  // signals that have stopped it, and that it would not have got untraced

	isProxy    bool // it shares another's memory and handlers
	proxyTried bool

	threads []*thread
	guests  []*thread // children of vfork, which run in this memory until they exec
	halted  bool      // no thread is to run
	stops   []target.Stop
	alone   *thread       // is to run
	waiting []target.Stop // of the others meanwhile

	// gone says why the process can no longer be used.
	gone error

	journal  journal
	breaks   map[uint64]*breakpoint
	detoured []*breakpoint
	pads     []*pad
	arenas   []*arena
	spare    []block
	shelter  shelter

	mapped []target.Mapping // as Open last saw them, if no thread has been resumed since

	openings int // counts the system calls that the program has made, and its chances to make one unseen

	reports   uint32 // a bit for each optional target.StopKind
	follow    bool
	syscallAt uint64 // a system call instruction of the target's own
	watching
	splicing
	signalState
	recording
	copying
	feeding
	agent *hosted
	guise *guise // of a process that has been restored from a saved run
}

func (tr *Tracer) newProcess(pid int) *process {
	p := &process{tracer: tr, pid: pid, arch: native, halted: true, breaks: map[uint64]*breakpoint{}}
	tr.processes = append(tr.processes, p)
	return p
}

func (p *process) Arch() *arch.Arch      { return p.arch }
func (p *process) Pid() int              { return cmp.Or(p.standsIn, p.pid) }
func (p *process) Waiter() target.Waiter { return p.tracer }

func (p *process) Threads() []target.Thread {
	all := make([]target.Thread, len(p.threads))
	for i, t := range p.threads {
		all[i] = t
	}
	return all
}

// all returns a copy of the list of everything that runs in p's memory.
func (p *process) all() []*thread { return slices.Concat(p.threads, p.guests) }

func (p *process) readRaw(addr uint64, data []byte) error {
	if p.gone != nil {
		return p.gone
	}
	if len(data) == 0 {
		return nil
	}
	n, err := unix.ProcessVMReadv(p.member(), []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}},
		[]unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}, 0)
	// Some containers allow ptrace and not that call, and it cannot read a page that we have protected.
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) || n != len(data) && p.guards(addr, uint64(len(data))) {
		n, err = p.mem.ReadAt(data, int64(addr))
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return fmt.Errorf("process %d has been killed", p.pid)
	case n != len(data):
		return &target.Fault{Op: "read", Addr: addr, Size: len(data)}
	}
	return nil
}

func (p *process) writeRaw(addr uint64, data []byte) error {
	if p.gone != nil {
		return p.gone
	}
	if _, err := p.mem.WriteAt(data, int64(addr)); err != nil {
		return &target.Fault{Op: "write", Addr: addr, Size: len(data)}
	}
	return nil
}

func (p *process) Read(addr uint64, data []byte) error {
	if err := p.readRaw(addr, data); err != nil {
		return err
	}
	p.hideBreaks(addr, data)
	return nil
}

// hideBreaks puts the program's own code in what has been read.
func (p *process) hideBreaks(addr uint64, data []byte) {
	if !p.journal.hasCodeNear(addr, uint64(len(data))) {
		return
	}
	p.hideSites(addr, data)
	p.hideSplices(addr, data)
	for at := range p.breaksNear(addr, len(data)) {
		if c := p.journal.code(at); c != nil {
			c.hide(addr, data)
		}
	}
}

// hide takes a change of code out of what has been read from an address.
func (c *change) hide(addr uint64, data []byte) {
	for i, own := range c.before {
		if offset := c.addr + uint64(i) - addr; offset < uint64(len(data)) && data[offset] == c.after[i] {
			data[offset] = own
		}
	}
}

// breaksNear returns at least the breakpoints whose instructions can overlap a range. There may be thousands of others.
func (p *process) breaksNear(addr uint64, size int) map[uint64]*breakpoint {
	if size+maxInstruction > len(p.breaks) {
		return p.breaks
	}
	near := map[uint64]*breakpoint{}
	for i := range uint64(size + maxInstruction) {
		if b := p.breaks[addr-maxInstruction+i]; b != nil {
			near[addr-maxInstruction+i] = b
		}
	}
	return near
}

func (p *process) Write(addr uint64, data []byte) error {
	if err := p.undivertRange(addr, uint64(len(data))); err != nil {
		return err
	}
	if err := p.undelegate(addr, uint64(len(data))); err != nil {
		return err
	}
	if err := p.dissolveRange(addr, uint64(len(data))); err != nil {
		return err
	}
	data = bytes.Clone(data)
	for at, b := range p.breaksNear(addr, len(data)) {
		if at-addr < uint64(len(data)) && !b.hard {
			c := p.journal.code(at)
			copy(c.before, data[at-addr:])
			p.journal.enter(*c)
			copy(data[at-addr:], c.after)
		}
		if at-addr+maxInstruction < uint64(len(data))+maxInstruction {
			b.planned = false
		}
	}
	err := p.writeRaw(addr, data)
	if err != nil && p.standsIn != 0 {
		return p.writeProtected(addr, data)
	}
	return err
}

func (p *process) queue(s target.Stop) {
	s.Process = p
	t, _ := s.Thread.(*thread)
	s.Guest = t != nil && t.guest
	if t != nil && t.keepsBack(s) {
		t.deferred = append(t.deferred, s)
		return
	}
	p.stops = append(p.stops, s)
}

func (p *process) Report(kinds []target.StopKind, follow bool) {
	p.reports, p.follow = 0, follow
	for _, k := range kinds {
		p.reports |= 1 << k
	}
}

// offer queues an optional kind of stop, if it is wanted.
func (p *process) offer(s target.Stop) {
	if p.wants(s.Kind) || s.Child != nil {
		p.queue(s)
	}
}

func (p *process) wants(kind target.StopKind) bool {
	return p.reports>>kind&1 != 0 || p.recorded && kind != target.Forked && kind != target.Vforked
}

func (p *process) StepNext(next target.Thread) {
	for _, t := range p.all() {
		t.stepping, t.arriving = t == next, false
		t.deferred = slices.DeleteFunc(t.deferred, isStep)
	}
	p.stops = slices.DeleteFunc(p.stops, isStep)
}

func isStep(s target.Stop) bool { return s.Kind == target.Stepped }

// take returns the oldest stop that still means something.
func (p *process) take() (target.Stop, bool) {
	for len(p.stops) > 0 {
		s := p.stops[0]
		p.stops = slices.Delete(p.stops, 0, 1)
		t, _ := s.Thread.(*thread)
		if t != nil && t.state == dead && s.Kind != target.TaskEnded || s.Kind == target.Trap && p.breaks[s.Addr] == nil {
			continue
		}
		if s.Kind == target.Trap || s.Kind == target.Stepped {
			t.passed = s.Addr
		}
		return s, true
	}
	return target.Stop{}, false
}

// Halt leaves alone a thread that is parked in a system call: it cannot
// get back to the program's code without our leave.
func (p *process) Halt() error {
	p.halted = true
	if err := p.reclaimBaton(); err != nil {
		return err
	}
	return p.stopWhere(func(t *thread) bool { return t.state == running })
}

// stopWhere interrupts threads, and waits until there are none left of the kind.
func (p *process) stopWhere(wanted func(*thread) bool) error {
	for p.interruptWhere(wanted) {
		if err := p.tracer.next(); err != nil {
			return err
		}
	}
	return nil
}

// interruptWhere asks the threads of a kind to stop, and reports whether any has yet to.
func (p *process) interruptWhere(wanted func(*thread) bool) (waiting bool) {
	for _, group := range [2][]*thread{p.threads, p.guests} {
		for _, t := range group {
			if t.state == stopped || !wanted(t) {
				continue
			}
			waiting = true
			if !t.interrupted {
				t.interrupted = true
				_ = ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0) // if it is dying, that is what it will report
			}
		}
	}
	return waiting
}

func (p *process) Resume() error {
	if len(p.stops) == 0 && p.gone != nil {
		return p.gone
	}
	if err := p.dissolveSpoilt(); err != nil {
		return err
	}
	if p.hasStrangers() {
		if err := p.undivertAll(); err != nil {
			return err
		}
	}
	for _, t := range p.all() {
		if t.needsTrap() && t.settle() == nil {
			if err := p.undivertRange(t.pc(), 0); err != nil {
				return err
			}
		}
		t.spoils = false
	}
	p.provideProxy()
	p.learnActions()
	// Getting past a breakpoint can need the others still, and can bring news.
	for _, t := range p.all() {
		if t.state == stopped && len(p.stops) == 0 && t.mayRun() {
			if err := ignoreGone(t.prepare()); err != nil {
				return err
			}
		}
	}
	if len(p.stops) > 0 {
		for _, t := range p.all() {
			if t.state == stopped && t.fetched {
				t.leavePad()
			}
		}
		return nil
	}
	p.halted = false
	for _, t := range p.all() {
		if t.state == stopped && t.mayRun() {
			if err := ignoreGone(t.resume()); err != nil {
				return err
			}
		}
	}
	p.lend()
	return nil
}

// prepare does what must come before the thread is resumed.
func (t *thread) prepare() error {
	if err := t.tendGuards(); err != nil {
		return err
	}
	t.prepareRest()
	return t.pass()
}

// end records that the process can no longer be used.
func (p *process) end(why string) {
	for _, t := range p.threads {
		delete(p.tracer.threads, t.tid)
		t.state = dead
		t.leaveHost()
	}
	p.threads, p.gone = nil, fmt.Errorf("process %d %s", p.pid, why)
	_ = p.undoAll(pinning, proxyProcess) // neither can fail
	p.stopMirroring()
	p.closeMemory()
}

// usable reports whether we still have the process.
func (p *process) usable() bool { return p.gone == nil }

func (p *process) Kill() error {
	if !p.usable() {
		return nil
	}
	p.halted = true
	if err := unix.Kill(p.pid, unix.SIGKILL); err != nil {
		p.end("has ended")
		return ignoreGone(err)
	}
	p.reports, p.recorded = 0, false
	for _, t := range p.threads {
		if t.where == atExiting && t.state == stopped { // it is past the reach of signals
			_ = ptrace(unix.PTRACE_CONT, t.tid, 0, 0)
		}
	}
	for p.gone == nil {
		if err := p.tracer.next(); err != nil {
			return err
		}
	}
	p.stops = nil
	return nil
}

func (p *process) Close() error {
	defer p.forgetAgent()
	p.tracer.processes = slices.DeleteFunc(p.tracer.processes, func(o *process) bool { return o == p })
	if p.stray { // it lives on, and is still our child
		p.stray = false
		go reapWhenOver(p.pid)
		return nil
	}
	if p.launched {
		return p.Kill()
	}
	return p.Detach()
}
