package triage

import (
	"cmp"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// The operations of futex, and the flag that keeps one within the process.
const futexWait, futexLockPI, futexWaitBitset, futexLockPI2, futexOperation, futexPrivate = 0, 6, 9, 13, 0x7f, 0x80

// A futexCall is the arguments of futex.
type futexCall struct {
	addr, operation uint64
	expected        int
	timed, private  bool
}

// inSystemCall reports whether a frame's last instruction entered the kernel.
func inSystemCall(f *control.Frame) bool {
	abi := f.Program.Arch.SyscallABI()
	if f.IsThumb() {
		abi.Code = abi.ThumbCode
	}
	code := make([]byte, len(abi.Code))
	return f.Read(f.PC()-uint64(len(code)), code) == nil && abi.Code != "" && string(code) == abi.Code
}

func isFutex(a *arch.Arch, syscall int) bool {
	return strings.TrimSuffix(a.SyscallName(syscall), "_time64") == "futex"
}

// futexOf returns the call in which a thread sleeps, or nil. Its registers still have the arguments.
func (c *Case) futexOf(thread target.Thread, byID map[int]target.Thread) *futexCall {
	a, frames := c.Target.Program.Arch, c.Atlas.Stack(thread)
	regs, err := thread.Regs()
	abi := a.SyscallABI()
	if err != nil || len(frames) == 0 || abi.Code == "" {
		return nil
	}
	arg := func(n int) uint64 { return regs.Values[abi.Args[n]] }
	call := &futexCall{arg(0), arg(1) & futexOperation, int(int32(arg(2))), arg(3) != 0, arg(1)&futexPrivate != 0}
	if number, known := regs.Get(arch.OrigAX); known && a.Link == 0 {
		if !isFutex(a, int(number)) {
			return nil
		}
		return call
	}
	// Only x86 keeps what the result replaces, and that is EINTR in the thread by which QEMU was interrupted.
	const interrupted, highestID = 4, 1 << 22
	switch result := regs.Values[abi.Result]; {
	case !inSystemCall(frames[0]) && !inside(frames, "lll_lock_wait", "futex_"):
		return nil
	case a == arch.MIPS64 && result == interrupted && arg(3) == 1: // the number and the time limit are lost
		call.timed = call.operation != futexWait && byID[call.expected] == nil
	case a.Link != 0 && regs.Values[abi.Number] != abi.Futex:
		return nil
	case a.Link != 0 && int32(result) == -interrupted: // the caller has kept the address, to try again
		call.addr = 0
		for _, r := range a.Registers {
			v, _ := regs.Get(r.Number)
			if owner := c.integer(v + mutexOwner); c.integer(v) == call.expected && (byID[call.expected] != nil || owner > 0 && owner <= highestID) {
				call.addr = cmp.Or(call.addr, v)
			}
		}
	}
	return call
}

// inside reports whether one of the innermost frames has a name that starts with one of the words.
func inside(frames []*control.Frame, words ...string) bool {
	for _, f := range frames[:min(len(frames), 8)] {
		for _, word := range words {
			if strings.HasPrefix(plainName(f), word) {
				return true
			}
		}
	}
	return false
}
