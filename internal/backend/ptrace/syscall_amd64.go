//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// syscallSize is that of each instruction that makes a system call.
const syscallSize = 2

func isSyscall(code [syscallSize]byte) bool {
	return slices.Contains([]string{"\x0f\x05", "\x0f\x34", "\xcd\x80"}, string(code[:]))
}

// syscallCode returns the instruction by which we have the program make one.
func (p *process) syscallCode() []byte {
	if p.arch == arch.I386 {
		return []byte{0xcd, 0x80}
	}
	return []byte{0x0f, 0x05}
}

// compatNumbers has the i386 number of each call that we make or look for, by our own. That of mmap is mmap2.
var compatNumbers = map[uint64]uint64{
	unix.SYS_EXIT: 1, unix.SYS_CLOSE: 6, unix.SYS_SETSID: 66, unix.SYS_MUNMAP: 91, unix.SYS_WAIT4: 114, unix.SYS_CLONE: 120, unix.SYS_MPROTECT: 125, unix.SYS_MMAP: 192,
	unix.SYS_PRCTL: 172, unix.SYS_RT_SIGACTION: 174, unix.SYS_RT_SIGPROCMASK: 175,
	unix.SYS_SECCOMP: 354, unix.SYS_RESTART_SYSCALL: 0, unix.SYS_MINCORE: 218, unix.SYS_MADVISE: 219, unix.SYS_MEMFD_CREATE: 356, unix.SYS_CLOSE_RANGE: 436,
}

// callNumber returns that of the system call that the thread is in, or a negative one.
func (t *thread) callNumber() int { return int(int32(t.raw.Orig_rax)) }

// isCall reports whether that is the one for which we have some number.
func (t *thread) isCall(number uint64, compat bool) bool {
	if compat || t.process.arch == arch.I386 {
		other, known := compatNumbers[number]
		return known && t.callNumber() == int(other)
	}
	return t.callNumber() == int(number)
}

// inCompatCall reports whether a 64-bit program has made a 32-bit call. The syscall instruction leaves its return address in rcx.
func (t *thread) inCompatCall() bool {
	return t.process.arch == arch.AMD64 && t.raw.Rcx != t.raw.Rip
}

// inNativeCall reports whether the call has our own number and layout.
func (t *thread) inNativeCall() bool { return t.process.arch == native && !t.inCompatCall() }

// hasExeced reports whether the thread is at the end of an exec, by either ISA's numbers, that has succeeded.
func (t *thread) hasExeced() bool {
	const compatExec, compatExecAt = 11, 358
	exec := slices.Contains([]int{unix.SYS_EXECVE, unix.SYS_EXECVEAT, compatExec, compatExecAt}, t.callNumber())
	return exec && t.raw.Rax == 0 && t.raw.Rcx == 0 && t.arguments() == [6]uint64{} // the kernel clears every register
}

// mayBeEntering reports whether the registers are as at the start of a call. They are so at the end of one that does not exist, too.
func (t *thread) mayBeEntering() bool { return int32(t.raw.Rax) == -int32(unix.ENOSYS) }

// cancelCall keeps the kernel from making the call that is starting, or from restarting the one that has ended.
func (t *thread) cancelCall() { t.raw.Orig_rax, t.dirty = math.MaxUint64, true }

// result returns that of the call that has ended.
func (t *thread) result() int64 {
	if t.process.arch == arch.I386 {
		return int64(int32(t.raw.Rax))
	}
	return int64(t.raw.Rax)
}

func (t *thread) setResult(n int64) { t.raw.Rax, t.dirty = uint64(n), true }

func (r *registers) argumentSlots(a *arch.Arch) [6]*uint64 {
	if a == arch.I386 {
		return [6]*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp}
	}
	return [6]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}
}

func (r *registers) setArguments(a *arch.Arch, args []uint64) {
	slots := r.argumentSlots(a)
	for i, arg := range args {
		*slots[i] = arg
	}
}

// arguments returns those of the call.
func (t *thread) arguments() (args [6]uint64) {
	for i, slot := range t.raw.argumentSlots(t.process.arch) {
		args[i] = *slot
	}
	return args
}

func (t *thread) setArguments(args [6]uint64) {
	t.raw.setArguments(t.process.arch, args[:])
	t.dirty = true
}

// lendArguments gives the kernel other arguments for the call that is starting, and leaves our copy of the registers alone.
func (t *thread) lendArguments(args [6]uint64) error {
	other := t.raw
	other.setArguments(t.process.arch, args[:])
	return other.store(t.tid)
}

// loadCall sets the registers so that the instruction at pc makes a system call.
func (t *thread) loadCall(pc, number uint64, args []uint64) error {
	const mmapOffset = 5
	if t.process.arch == arch.I386 {
		if number == unix.SYS_MMAP {
			args = append(args[:mmapOffset:mmapOffset], args[mmapOffset]/target.PageSize)
		}
		other, known := compatNumbers[number]
		if !known {
			return fmt.Errorf("cannot make system call %d in an i386 program: %w", number, errors.ErrUnsupported)
		}
		number = other
	}
	t.raw.Rax = number
	t.raw.setArguments(t.process.arch, args)
	t.cancelCall()
	t.setPC(pc)
	return nil
}

// rewindSyscall has a thread that is leaving a system call make the numbered one next.
func (t *thread) rewindSyscall(number int) {
	t.raw.Rax = uint64(number)
	t.cancelCall()
	t.setPC(t.raw.Rip - syscallSize)
}

// skipSyscall undoes rewindSyscall, and gives the call a result.
func (t *thread) skipSyscall(number int, result int64) {
	t.raw.Orig_rax = uint64(number)
	t.setResult(result)
	t.setPC(t.raw.Rip + syscallSize)
}

// filterView returns what a seccomp filter is told of restart_syscall, were the thread to make that now: a struct seccomp_data.
func (t *thread) filterView() []byte {
	view := struct {
		Number, Arch uint32
		PC           uint64
		Args         [6]uint64
	}{unix.SYS_RESTART_SYSCALL, unix.AUDIT_ARCH_X86_64, t.pc(), t.arguments()}
	if t.process.arch == arch.I386 {
		view.Number, view.Arch = uint32(compatNumbers[unix.SYS_RESTART_SYSCALL]), unix.AUDIT_ARCH_I386
	}
	data, _ := binary.Append(nil, binary.NativeEndian, view) // its size is fixed
	return data
}

// trampolineCode returns code that makes the system call in the registers, and goes back to the program with its
// own arguments. The result is the sum of done and the call's, or if that has failed just done.
func trampolineCode(done uint64, own [6]uint64, back uint64) []byte {
	const (
		syscall    = "\x0f\x05"
		zeroIfLess = "\x48\x85\xc0" + "\x79\x02" + "\x31\xc0" // test rax, rax; jns past the next; xor eax, eax
		loadRCX    = "\x48\xb9"                               // the call has spoilt that register anyway
		addRCX     = "\x48\x01\xc8"
		jumpToRCX  = "\x3e\xff\xe1" // notrack
	)
	code := []byte(syscall + zeroIfLess)
	load := func(opcode string, v uint64) { code = binary.LittleEndian.AppendUint64(append(code, opcode...), v) }
	load(loadRCX, done)
	code = append(code, addRCX...)
	for i, opcode := range []string{"\x48\xbf", "\x48\xbe", "\x48\xba", "\x49\xba"} { // rdi, rsi, rdx and r10
		load(opcode, own[i])
	}
	load(loadRCX, back)
	return append(code, jumpToRCX...)
}
