//go:build linux && amd64

package ptrace

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A lifeline is four bytes of shared memory that the kernel clears when we die, however that comes about.
//
// It clears the word that a thread has named by set_tid_address when that thread ends, unless it is the last of its process. So two name it.
type lifeline struct {
	over chan struct{}
	held sync.WaitGroup
}

func holdLifeline(word *byte) *lifeline {
	l := &lifeline{over: make(chan struct{})}
	var named sync.WaitGroup
	for range 2 {
		named.Add(1)
		l.held.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var own uintptr // a C library has one, if we are linked to that
			_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS, uintptr(unsafe.Pointer(&own)), 0)
			_, _, _ = unix.RawSyscall(unix.SYS_SET_TID_ADDRESS, uintptr(unsafe.Pointer(word)), 0, 0)
			named.Done()
			<-l.over
			_, _, _ = unix.RawSyscall(unix.SYS_SET_TID_ADDRESS, own, 0, 0)
		})
	}
	named.Wait()
	return l
}

// cut lets the memory be unmapped. The lifeline may be nil.
func (l *lifeline) cut() {
	if l != nil {
		close(l.over)
		l.held.Wait()
	}
}
