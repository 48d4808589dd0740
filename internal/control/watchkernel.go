package control

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/target"
)

// The debug registers miss what the kernel writes. So while the user has a watch, its object is compared after each system call.

// wantSyscalls reports whether some watch must hear of system calls.
func (ws watches) wantSyscalls() bool {
	return slices.ContainsFunc(ws, func(w *Watch) bool { return w.raw == nil })
}

// hearSyscalls brings what the back end reports into line with the watches.
func (t *Target) hearSyscalls() error {
	if _, ok := t.Process.(target.Reporter); !ok {
		return nil
	}
	return t.subscribe()
}

// writtenByKernel reports the watched objects that a system call has just changed.
func (t *Target) writtenByKernel(stop target.Stop, call Event) error {
	if call.Kind != SyscallReturned {
		return nil
	}
	alone := len(t.Process.Threads()) == 1
	for _, w := range t.watches.planted() {
		const inRegisters = 32 // a larger one has its pages protected, and the back end tells of it
		if w.raw == nil && w.size <= inRegisters && (alone || t.mayWrite(call, w)) {
			if err := t.watched(target.Stop{Thread: stop.Thread, ID: w.id, Unsure: true}); err != nil {
				return err
			}
		}
	}
	return nil
}

// scattering is the system calls that write through pointers which their arguments do not show.
var scattering = strings.Fields("readv preadv preadv2 recvmsg recvmmsg ioctl process_vm_readv vmsplice io_getevents io_uring_enter socketcall ptrace")

// mayWrite reports whether a system call could have written a watched object. Otherwise a change is the work of another thread, whose own stop is on its way.
func (t *Target) mayWrite(call Event, w *Watch) bool {
	name := t.Program.Arch.SyscallName(call.Syscall)
	if name == "futex" {
		return false
	}
	reach := uint64(max(call.Result, 0))*16 + target.PageSize // the result counts bytes, or small records
	return slices.Contains(scattering, name) || slices.ContainsFunc(call.Args, func(arg uint64) bool { return w.overlaps(arg, reach) })
}
