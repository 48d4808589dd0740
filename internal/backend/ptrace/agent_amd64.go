//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

func hasCRC32() bool { return cpu.X86.HasSSE42 }

// switchesInAgent reports whether a replay can swap threads by itself, which takes xsave and wrfsbase.
var switchesInAgent = sync.OnceValue(func() bool {
	const moreCapabilities, fsgsbase = 26, 2
	vector, _ := unix.Auxv() // without it, no
	return cpu.X86.HasOSXSAVE && slices.ContainsFunc(vector, func(pair [2]uintptr) bool { return pair[0] == moreCapabilities && pair[1]&fsgsbase != 0 })
})

// suitsAgent reports whether the agent knows all of the thread's state.
func (t *thread) suitsAgent() bool { return t.fetch() == nil && t.raw.Gs_base == 0 }

func (r *registers) inSlotOrder() [16]*uint64 {
	return [16]*uint64{&r.Orig_rax, &r.Rcx, &r.Rdx, &r.Rbx, &r.Rsp, &r.Rbp, &r.Rsi, &r.Rdi, &r.R8, &r.R9, &r.R10, &r.R11, &r.R12, &r.R13, &r.R14, &r.R15}
}

// loadSlot gives the thread the registers of its call in the agent, as the program's own syscall instruction would have left them.
func (t *thread) loadSlot(s agent.Slot) {
	const userFlags = 0x244dd5
	r := &t.raw
	saved := s.Registers()
	for i, reg := range r.inSlotOrder() {
		*reg = saved[i]
	}
	r.Eflags = r.Eflags&^userFlags | r.R11&userFlags
	t.setResult(-int64(unix.ENOSYS))
	t.setPC(r.Rcx)
}

// slotCall describes the call that is in a slot.
func slotCall(s agent.Slot) target.AgentCall {
	const rax, rcx, rdx, rsp, rsi, rdi, r8, r9, r10 = 0, 1, 2, 4, 6, 7, 8, 9, 10
	r := s.Registers()
	args := [6]uint64{r[rdi], r[rsi], r[rdx], r[r10], r[r8], r[r9]}
	return target.AgentCall{Number: int(r[rax]), Args: args, PC: r[rcx], SP: r[rsp], Loans: s.Loans()}
}

// backOut takes a thread for which the agent has done nothing yet back to the program's syscall instruction.
func (t *thread) backOut(a *hosted, phase agent.Phase, s agent.Slot) {
	const rsp = 4
	stub := t.raw.R11
	switch phase {
	case agent.Entering:
	case agent.Saving:
		t.raw.Rsp = s.Registers()[rsp]
	default:
		stub = s.Stub()
		t.loadSlot(s)
		t.raw.Rax = t.raw.Orig_rax
	}
	t.backToSite(a.stubAt(stub))
}

// backToSite puts a thread whose rcx and r11 are in a site's cell at its syscall instruction.
func (t *thread) backToSite(s *agent.Site) {
	var cell [agent.CellSize]byte
	_ = t.process.readRaw(s.Cell, cell[:]) // it fails only if the thread has been killed
	t.raw.Rcx, t.raw.R11 = binary.LittleEndian.Uint64(cell[:]), binary.LittleEndian.Uint64(cell[8:])
	t.cancelCall()
	t.setPC(s.Call)
}

// leaveWithResult puts the thread after the program's syscall instruction, as the agent was about to.
func (t *thread) leaveWithResult(s agent.Slot) {
	t.loadSlot(s)
	t.setResult(int64(s.Result()))
	t.cancelCall()
}

// loadParked gives a task of a copy the registers with which the agent has left it in its slot.
func (t *thread) loadParked() {
	const softwareUse = 464 // where the kernel describes the area, up to the header
	fsBase, saved := t.slot.Saved()
	t.loadSlot(*t.slot)
	t.raw.Fs_base, t.raw.Orig_rax = fsBase, math.MaxUint64
	t.vectors = slices.Clone(t.vectors)
	copy(t.vectors[:softwareUse], saved)
	copy(t.vectors[x86.FxsaveSize:], saved[x86.FxsaveSize:])
}

// park lets a copy's agent go on with a task that is being unmounted, if that is in a system call.
func (t *thread) park() {
	const stepFlag = 0x100
	inCall := t.raw.Rcx == t.pc() && t.raw.R11&stepFlag == 0
	if t.slot == nil || t.state == dead || !inCall || !switchesInAgent() || !t.suitsAgent() || t.process.breaksIn(t.pc()-syscallSize, t.pc()) {
		return
	}
	var saved [16]uint64
	for i, reg := range t.raw.inSlotOrder() {
		saved[i] = *reg
	}
	t.slot.Park(saved, t.raw.Fs_base, t.vectors)
	t.inSlot = true
}
