//go:build linux && amd64

package ptrace

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

var errConfined = fmt.Errorf("%w: the program has a seccomp filter that could kill it for a system call of ours, and only root may suspend that", target.ErrNoCopy)

// confinement tells a thread's seccomp mode and how many filters it has, from its status.
func confinement(text string) string {
	return target.StatusField(text, "Seccomp") + "/" + target.StatusField(text, "Seccomp_filters")
}

var ownConfinement = sync.OnceValue(func() string { return confinement(statusText(os.Getpid())) })

// confined reports whether the thread has a filter that we do not have too, as we both would in a container.
func (t *thread) confined() bool {
	text := statusText(t.tid)
	mode := target.StatusField(text, "Seccomp")
	return mode != "" && mode != "0" && confinement(text) != ownConfinement()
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
	case p.isClone:
		return cloneOptions
	case p.launched || t.cloning: // should the target be killed meanwhile, a clone that we never heard of must not outlive us
		return options | unix.PTRACE_O_EXITKILL
	}
	return options
}

func (t *thread) setOptions(options uintptr) error {
	return ptrace(unix.PTRACE_SETOPTIONS, t.tid, 0, options)
}
