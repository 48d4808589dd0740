//go:build linux && amd64

package ptrace

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// errConfined is that of any system call of ours that was not tried. For a copy, it is also target.ErrNoCopy.
var errConfined error = confinedError{}

type confinedError struct{}

func (confinedError) Error() string {
	return "the program has a seccomp filter that could kill it for a system call of ours, and only root may suspend that"
}

func (confinedError) Is(other error) bool { return other == target.ErrNoCopy }

// confinement tells a thread's seccomp mode and how many filters it has, from its status.
func confinement(text string) string {
	return target.StatusField(text, "Seccomp") + "/" + target.StatusField(text, "Seccomp_filters")
}

var ownConfinement = sync.OnceValue(func() string { return confinement(statusText(os.Getpid())) })

// confined reports whether the thread has a filter that we do not have too, as we both would in a container.
func (t *thread) confined() bool {
	text := statusText(t.tid)
	mode := target.StatusField(text, "Seccomp")
	if mode == "" || mode == "0" {
		return false
	}
	return confinement(text) != ownConfinement() || !t.process.launched && !inOurGroup(t.tid)
}

// inOurGroup reports whether a thread is in our control group, and so in our container or service. Any other has a filter of its own.
func inOurGroup(tid int) bool {
	theirs, _ := os.ReadFile(procPath(tid, "cgroup")) // a kernel without them has one group
	ours, _ := os.ReadFile("/proc/self/cgroup")
	return bytes.Equal(theirs, ours)
}

// locksUsOut reports whether the system call that the thread is starting sets a filter which we could not suspend.
func (t *thread) locksUsOut() bool {
	args := t.arguments()
	filters := t.isCall(unix.SYS_SECCOMP, false) && args[0] <= unix.SECCOMP_SET_MODE_FILTER || t.isCall(unix.SYS_PRCTL, false) && args[0] == unix.PR_SET_SECCOMP
	if !filters {
		return false
	}
	refused := t.setOptions(t.options()|unix.PTRACE_O_SUSPEND_SECCOMP) != nil
	_ = t.setOptions(t.options()) // it may have ended
	return refused
}

// mayCallRestart reports whether the thread's filters are known to allow restart_syscall. The kernel has a sleep
// that we have woken go on by that call, which a program never makes by itself.
func (t *thread) mayCallRestart() bool {
	if t.isCall(unix.SYS_RESTART_SYSCALL, false) || !t.confined() {
		return true
	}
	program := make([]unix.SockFilter, unix.BPF_MAXINSNS)
	for i := uintptr(0); ; i++ {
		n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER, uintptr(t.tid), i, uintptr(unsafe.Pointer(&program[0])), 0, 0)
		if errno != 0 { // only root may read them
			return errno == unix.ENOENT && i > 0
		}
		if !allows(program[:n], t.filterView()) {
			return false
		}
	}
}

// allows runs a filter on a struct seccomp_data. It knows the instructions that libseccomp writes, and takes any other for a refusal.
func allows(program []unix.SockFilter, data []byte) bool {
	var a uint32
	for pc := 0; pc < len(program); pc++ {
		in, taken := program[pc], false
		switch in.Code {
		case unix.BPF_RET | unix.BPF_K:
			return in.K&unix.SECCOMP_RET_ACTION_FULL == unix.SECCOMP_RET_ALLOW
		case unix.BPF_LD | unix.BPF_W | unix.BPF_ABS: // the kernel has checked the offset
			a = binary.NativeEndian.Uint32(data[in.K:])
			continue
		case unix.BPF_ALU | unix.BPF_AND | unix.BPF_K:
			a &= in.K
			continue
		case unix.BPF_JMP | unix.BPF_JA:
			pc += int(in.K)
			continue
		case unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K:
			taken = a == in.K
		case unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K:
			taken = a > in.K
		case unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K:
			taken = a >= in.K
		case unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K:
			taken = a&in.K != 0
		default:
			return false
		}
		if taken {
			pc += int(in.Jt)
		} else {
			pc += int(in.Jf)
		}
	}
	return false
}

// suspendSeccomp lets the thread make any system call, until the function that it returns is called.
func (t *thread) suspendSeccomp() (func(), error) {
	p := t.process
	if p.unconfined || !t.confined() {
		p.unconfined = p.isClone // which runs no system call of the program's, and so gets no filter later
		return func() {}, nil
	}
	if t.setOptions(t.options()|unix.PTRACE_O_SUSPEND_SECCOMP) != nil {
		return nil, errConfined
	}
	return func() { _ = t.setOptions(t.options()) }, nil // it may have ended
}

// options returns those with which the thread is traced.
func (t *thread) options() uintptr {
	switch p := t.process; {
	case p.isClone || p.isProxy:
		return cloneOptions
	case p.launched:
		return options | unix.PTRACE_O_EXITKILL
	}
	return options
}

func (t *thread) setOptions(options uintptr) error {
	return ptrace(unix.PTRACE_SETOPTIONS, t.tid, 0, options)
}
