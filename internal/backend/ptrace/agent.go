//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/target"
)

// A hosted is the agent of a recorded process, or of a copy. This file puts it there; lend.go gives it the
// baton; recall.go and follow.go take threads out of it, while recording and in a replay.
type hosted struct {
	memory agent.Memory
	code   *agent.Code
	sites  []*agent.Site
	owners [agent.Slots]*thread
	lending
}

// visiting is what a thread has to do with the agent.
type visiting struct {
	slot *agent.Slot
	// inSlot says that the slot has its call, or in a copy its registers.
	inSlot bool

	offer *registers // its real ones, at the start of a call that the agent is making
	free  bool       // it is in the agent's care: not stopped at system calls, but for those that are dispatched
}

// agentAddress is beside the scratch memory.
const agentAddress = 0x2a01_0000_0000

// hostAgent maps the agent's data here and in the process, and writes its code.
func (p *process) hostAgent() (err error) {
	if !hasCRC32() {
		return errors.New("the processor lacks SSE4.2")
	}
	t, err := p.helper()
	if err != nil {
		return err
	}
	a := &hosted{}
	if a.memory, err = t.mapShared(agentAddress, agent.Size); err != nil {
		return err
	}
	p.agent = a
	at, err := p.reserve(t, t.pc(), agent.CodeSize, true)
	if err == nil {
		a.code, err = agent.Generate(at)
	}
	if err == nil {
		err = p.writeRaw(at, a.code.Bytes)
	}
	if err != nil {
		return errors.Join(err, p.dropAgent())
	}
	p.journal.inform(change{kind: agentCode, place: place{addr: at}})
	a.memory.Start(a.code, p.standsIn != 0)
	return nil
}

// mapShared has the thread map memory that we map too.
func (t *thread) mapShared(hint, size uint64) (m agent.Memory, err error) {
	p := t.process
	fd, err := t.newFile(size)
	if err != nil {
		return m, err
	}
	defer func() { _, _ = t.syscall(unix.SYS_CLOSE, fd) }() // it may have been killed
	file, err := os.OpenFile(procPath(p.pid, "fd/"+strconv.FormatUint(fd, 10)), os.O_RDWR, 0)
	if err != nil {
		return m, err
	}
	defer file.Close() //nolint:errcheck // nothing was written
	// Locked memory would all be faulted in.
	if m.Addr, err = t.syscall(unix.SYS_MMAP, hint, size, unix.PROT_NONE, unix.MAP_SHARED, fd, 0); err != nil {
		return m, err
	}
	p.journal.enter(change{kind: agentMap, place: place{addr: m.Addr, size: size}})
	if err = t.openPrivately(m.Addr, size); err == nil {
		m.Data, err = unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return m, errors.Join(err, p.undoAll(agentMap))
	}
	return m, nil
}

// dropAgent takes away all of it. No thread must be in it.
func (p *process) dropAgent() error {
	err := p.undoAll(dispatch, agentSite, agentMap, ignoredDispatch, agentCode, stubCode)
	for _, t := range p.all() {
		t.visiting = visiting{}
	}
	p.forgetAgent()
	return err
}

// forgetAgent releases our side of it.
func (p *process) forgetAgent() {
	a := p.agent
	if a == nil {
		return
	}
	p.agent = nil
	_ = unix.Munmap(a.memory.Data) // it is ours
	if a.code != nil {
		p.Release(a.code.Entry, agent.CodeSize, true)
	}
	for _, s := range a.sites {
		p.releaseSite(s)
	}
}

func (p *process) releaseSite(s *agent.Site) {
	p.Release(s.At, agent.StubSize, true)
	p.Release(s.Cell, agent.CellSize, false)
}

// Delegate implements target.Host.
func (p *process) Delegate(from, call uint64) (err error) {
	if p.agent == nil && p.standsIn != 0 {
		err = p.startReplayAgent()
	}
	switch a := p.agent; {
	case err != nil:
		return err
	case a == nil || a.stopped:
		return errors.New("there is no agent")
	case p.journal.of(agentSite)[place{addr: from}] != nil:
		return nil
	case p.breaksIn(from, call+syscallSize):
		return fmt.Errorf("a breakpoint is too near %#x", call)
	}
	s, err := p.siteAt(from, call)
	if err != nil {
		return err
	}
	before := make([]byte, len(s.Jump))
	if err := p.readRaw(from, before); err != nil {
		return err
	}
	p.journal.enter(change{kind: agentSite, place: place{addr: from}, before: before, after: s.Jump, words: []uint64{s.Return()}})
	return p.writeRaw(from, s.Jump)
}

// breaksIn reports whether a breakpoint, or the jump to its detour, is between two addresses.
func (p *process) breaksIn(low, high uint64) bool {
	for addr := low; addr < high; addr++ {
		if p.breaks[addr] != nil {
			return true
		}
	}
	return slices.ContainsFunc(p.detoured, func(b *breakpoint) bool { return low-b.addr < uint64(b.detour.Len) })
}

// siteAt writes the stub of one. A site keeps its memory, since a thread in the agent may have come by it.
func (p *process) siteAt(from, call uint64) (s *agent.Site, err error) {
	a := p.agent
	code := make([]byte, call-from)
	if err := p.Read(from, code); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(a.sites, func(s *agent.Site) bool { return s.From == from && s.Call == call && slices.Equal(s.Code, code) }); i >= 0 {
		return a.sites[i], nil
	}
	s = &agent.Site{From: from, Call: call, Code: code}
	if s.At, err = p.Reserve(from, agent.StubSize, true); err != nil {
		return nil, err
	}
	if s.Cell, err = p.Reserve(s.At, agent.CellSize, false); err != nil {
		return nil, err
	}
	if err := s.Build(a.code, &a.memory); err != nil {
		p.releaseSite(s)
		return nil, err
	}
	a.sites = append(a.sites, s)
	p.journal.describe(stubCode, s.At, s)
	return s, p.writeRaw(s.At, s.Stub)
}

// undelegate takes the jumps from the sites that have code in a range.
func (p *process) undelegate(addr, size uint64) (err error) {
	for _, c := range p.journal.of(agentSite) {
		if (target.Range{Addr: c.addr, Size: c.words[0] - c.addr}).Overlaps(addr, size) {
			err = errors.Join(err, p.undo(c))
		}
	}
	return err
}

// clearForStep keeps the thread's next instruction from being the jump to a stub.
func (t *thread) clearForStep() error {
	p := t.process
	if len(p.journal.of(agentSite)) == 0 || t.fetch() != nil {
		return nil //nolint:nilerr // it has ended
	}
	return p.undo(p.journal.of(agentSite)[place{addr: t.pc()}])
}

// clearForDetour makes sure that no thread goes through the agent into a range that a jump is to displace.
func (p *process) clearForDetour(addr, size uint64) error {
	if p.agent == nil {
		return nil
	}
	if err := p.undelegate(addr, size); err != nil {
		return err
	}
	for _, t := range p.all() {
		if t.pc()-addr-1 < size-1 {
			t.vacateSlot()
		}
	}
	if !slices.ContainsFunc(p.agent.sites, func(s *agent.Site) bool { return s.Return()-addr-1 < size-1 }) {
		return nil
	}
	return p.recallAll()
}

// hideSites puts the program's own code in what has been read.
func (p *process) hideSites(addr uint64, data []byte) {
	for _, c := range p.journal.of(agentSite) {
		c.hide(addr, data)
	}
}

// stubAt returns the site in whose stub an address is, or nil.
func (a *hosted) stubAt(pc uint64) *agent.Site {
	if i := slices.IndexFunc(a.sites, func(s *agent.Site) bool { return s.Has(pc) }); i >= 0 {
		return a.sites[i]
	}
	return nil
}

// inAgent reports whether the thread is in the agent's code, or in a stub.
func (t *thread) inAgent() bool {
	a := t.process.agent
	return a.code.PhaseAt(t.pc()) != agent.Outside || a.stubAt(t.pc()) != nil
}

// admit lets the holder, which is about to run, use the agent if it may.
func (t *thread) admit() error {
	p, a := t.process, t.process.agent
	t.inSlot = t.inSlot && t.calling
	open := p.agentMayRun() && t.suitsAgent() && t.findSlot()
	if open {
		t.slot.Admit(t.ID(), switchesInAgent())
	}
	a.memory.SetOpen(open)
	if t.stepping {
		return t.clearForStep()
	}
	return nil
}

// agentMayRun reports whether nothing is being looked for that the agent would hide. A copy falls back on us when a watch is touched.
func (p *process) agentMayRun() bool {
	const calls = 1<<target.SyscallEntry | 1<<target.SyscallExit
	switch {
	case p.agent.stopped || len(p.guests) > 0 || slices.ContainsFunc(p.threads, func(t *thread) bool { return t.stepping }):
		return false
	case p.standsIn != 0:
		return true
	}
	return !p.calledInto && p.reports&calls == 0 && len(p.watches) == 0 && !p.debugRegs.inUse()
}

// findSlot gives the thread one that nobody needs, unless it has one.
func (t *thread) findSlot() bool {
	a := t.process.agent
	if t.slot != nil {
		return true
	}
	n := slices.IndexFunc(a.owners[:], func(o *thread) bool { return o == nil || o.state == dead })
	if n < 0 {
		n = slices.IndexFunc(a.owners[:], func(o *thread) bool { return !o.inSlot })
	}
	if n < 0 {
		return false
	}
	if last := a.owners[n]; last != nil {
		last.slot = nil
	}
	t.slot, a.owners[n] = new(a.memory.Slot(n)), t
	return true
}

// leaveStub moves a thread that is in one to the same point in the program's own code.
func (t *thread) leaveStub(a *hosted) {
	s := a.stubAt(t.pc())
	if s == nil {
		return
	}
	switch pc, kept := s.Place(t.pc()); {
	case kept:
		t.backToSite(s)
	case pc == s.Return():
		t.setCallEnd(pc)
	default:
		t.setPC(pc)
	}
}
