//go:build linux && amd64

package ptrace

import (
	"syscall"
	_ "unsafe" // for linkname

	"golang.org/x/sys/unix"
)

// Go's monitor thread polls some sixty times before it takes the processor from a thread that waits in a system call.
// That costs more than a stop does, so a wait that is likely to be long gives the processor up at once. The runtime promises to keep these two.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// awaitNews waits until a traced thread has something to report, and leaves that to be collected. It reports false if a signal has come first.
//
//go:nosplit
//go:norace
func awaitNews() bool {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(syscall.SYS_WAITID, unix.P_ALL, 0, 0, unix.WEXITED|unix.WNOWAIT|tracees, 0, 0)
	exitsyscall()
	return errno != syscall.EINTR
}
