//go:build linux && amd64

package ptrace

import (
	"debug/elf"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
)

// native is our own instruction set.
var native = arch.AMD64

// archOf returns that of a program which the kernel runs.
func archOf(class elf.Class) *arch.Arch {
	if class == elf.ELFCLASS32 {
		return arch.I386
	}
	return native
}

// registers are a thread's general ones, in our layout whatever the program's is.
type registers unix.PtraceRegs

func (r *registers) load(tid int) error {
	return ptraceAt(unix.PTRACE_GETREGS, tid, 0, unsafe.Pointer(r))
}

func (r *registers) store(tid int) error {
	return ptraceAt(unix.PTRACE_SETREGS, tid, 0, unsafe.Pointer(r))
}

func (r *registers) pc() uint64 { return r.Rip }

func (t *thread) pc() uint64 { return t.raw.Rip }
func (t *thread) sp() uint64 { return t.raw.Rsp }

func (t *thread) setPC(pc uint64) { t.raw.Rip, t.dirty = pc, true }

func (t *thread) setSP(sp uint64) { t.raw.Rsp, t.dirty = sp, true }

// setCallEnd moves a thread that is leaving a system call to the end of another instruction that makes one.
func (t *thread) setCallEnd(pc uint64) { t.raw.Rip, t.raw.Rcx, t.dirty = pc, pc, true }

// fields returns the kernel's registers by DWARF number.
func (t *thread) fields() map[int]*uint64 {
	r := &t.raw
	if t.process.arch == arch.I386 {
		return map[int]*uint64{0: &r.Rax, 1: &r.Rcx, 2: &r.Rdx, 3: &r.Rbx, 4: &r.Rsp, 5: &r.Rbp, 6: &r.Rsi, 7: &r.Rdi, 8: &r.Rip, 9: &r.Eflags,
			40: &r.Es, 41: &r.Cs, 42: &r.Ss, 43: &r.Ds, 44: &r.Fs, 45: &r.Gs, 58: &r.Fs_base, 59: &r.Gs_base, arch.OrigAX: &r.Orig_rax}
	}
	return map[int]*uint64{0: &r.Rax, 1: &r.Rdx, 2: &r.Rcx, 3: &r.Rbx, 4: &r.Rsi, 5: &r.Rdi, 6: &r.Rbp, 7: &r.Rsp,
		8: &r.R8, 9: &r.R9, 10: &r.R10, 11: &r.R11, 12: &r.R12, 13: &r.R13, 14: &r.R14, 15: &r.R15, 16: &r.Rip, 49: &r.Eflags,
		50: &r.Es, 51: &r.Cs, 52: &r.Ss, 53: &r.Ds, 54: &r.Fs, 55: &r.Gs, 58: &r.Fs_base, 59: &r.Gs_base, arch.OrigAX: &r.Orig_rax}
}

// signature is what of a thread's registers a return from a signal handler restores.
func (t *thread) signature() registers {
	r := t.raw
	r.Orig_rax, r.Eflags = 0, 0
	return r
}

// rounds returns how many a repeated string instruction has left.
func (t *thread) rounds() uint64 { return t.raw.Rcx }

func (t *thread) setRounds(n uint64) { t.raw.Rcx, t.dirty = n, true }

// readyForCall sets what a function takes for granted, apart from its arguments and its stack.
func (t *thread) readyForCall() {
	const direction = 1 << 10
	t.raw.Eflags &^= direction
	t.cancelCall()
}
