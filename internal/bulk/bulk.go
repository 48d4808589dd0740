// Package bulk allocates large blocks of memory.
package bulk

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// small is the size below which a block is not worth a system call to check.
const small = 16 << 20

// tiny is the size below which a block is left to the interpreter's own calls of CheckHeap.
const tiny = 512

// asked adds up the blocks between the two.
var asked atomic.Uint64

// Check says if the system would refuse a block of so many bytes. Asking Go for one would end the process.
func Check(size uint64) error {
	switch {
	case size >= small:
		return probe(size)
	case size < tiny || asked.Add(size)%step >= size:
		return nil
	}
	return CheckHeap()
}

func probe(size uint64) error {
	// The collector needs room of its own for the block, and the caller to go on.
	need := int(size + size/16 + small)
	const arena = 64 << 20 // Go reserves addresses by this much
	block, err := unix.Mmap(-1, 0, need+arena, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		err = cmp.Or(unix.Mprotect(block[:need], unix.PROT_READ|unix.PROT_WRITE), unix.Munmap(block))
	}
	if err != nil {
		return fmt.Errorf("cannot allocate %d bytes: out of memory", size)
	}
	return nil
}

// hugePage is the size of one on x86-64.
const hugePage = 2 << 20

// Make is make, for a slice that will be filled from its start. A large one asks for
// huge pages: taking a fault for every 4 KiB costs more than filling it does.
func Make[T any](n int) []T {
	s := make([]T, n)
	if size := uintptr(n) * unsafe.Sizeof(*new(T)); size >= 2*hugePage {
		start := unsafe.Pointer(unsafe.SliceData(s))
		skip := -uintptr(start) % hugePage
		adviseHuge(unsafe.Slice((*byte)(unsafe.Add(start, skip)), (size-skip)/hugePage*hugePage))
	}
	return s
}
