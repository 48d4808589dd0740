//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"errors"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// The kernel knows some places in a thread's memory, and writes to them outside any system call.

// An rseq is the area in which the kernel tells a thread its CPU, whenever that changes.
type rseq struct {
	addr                  uint64
	size, signature, _, _ uint32
}

// DropRseq implements target.LiveTask, as do the exported methods below.
func (t *thread) DropRseq() (target.Range, error) {
	const getRseq, unregister = 0x420f, 1
	var now rseq
	if ptraceAt(getRseq, t.tid, unsafe.Sizeof(now), unsafe.Pointer(&now)) != nil || now.addr == 0 {
		return target.Range{}, nil //nolint:nilerr // before Linux 5.13 there is no asking, and a replay that depends on it is found to differ
	}
	at := place{t.tid, now.addr, uint64(now.size)}
	t.process.journal.enter(change{kind: droppedRseq, place: at, words: []uint64{uint64(now.signature)}})
	if _, err := t.syscall(unix.SYS_RSEQ, now.addr, uint64(now.size), unregister, uint64(now.signature)); err != nil {
		t.process.journal.strike(droppedRseq, at)
		return target.Range{}, err
	}
	return target.Range{Addr: now.addr, Size: uint64(now.size)}, nil
}

// restoreRseq undoes DropRseq if it can. Without the area the program is merely slower to learn its CPU.
func (t *thread) restoreRseq(c *change) {
	if t.ready() == nil {
		_, _ = t.syscall(unix.SYS_RSEQ, c.addr, c.size, 0, c.words[0])
	}
}

// ExitWrites returns the word that pthread_join waits on, and those of the robust locks that the thread holds.
func (t *thread) ExitWrites() ([]target.Range, error) {
	addr, err := t.clearedAtExit()
	if err != nil {
		return nil, err
	}
	words := t.robustLocks()
	if addr != 0 {
		words = append(words, target.Range{Addr: addr, Size: 4})
	}
	return words, nil
}

// clearedAtExit returns what set_tid_address or clone has set.
func (t *thread) clearedAtExit() (uint64, error) {
	p := t.process
	if err := t.ready(); err != nil {
		return 0, err
	}
	cell, err := p.reserve(t, t.pc(), blockSize(8), false)
	if err != nil {
		return 0, err
	}
	defer p.Release(cell, 8, false)
	if _, err := t.syscall(unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS, cell); err != nil {
		return 0, err
	}
	return p.word(cell)
}

func (p *process) word(addr uint64) (uint64, error) {
	var word [8]byte
	err := p.readRaw(addr, word[:])
	return binary.LittleEndian.Uint64(word[:]), err
}

// robustLocks walks the list that get_robust_list(2) describes, as far as the kernel would.
func (t *thread) robustLocks() (words []target.Range) {
	const limit, inheriting = 2048, 1
	var head, size uint64
	_, _, errno := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, uintptr(t.tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 || head == 0 {
		return nil
	}
	p := t.process
	entry, err := p.word(head)
	offset, offsetErr := p.word(head + 8)
	pending, pendingErr := p.word(head + 16)
	if errors.Join(err, offsetErr, pendingErr) != nil {
		return nil
	}
	if pending != 0 {
		words = append(words, target.Range{Addr: pending&^inheriting + offset, Size: 4})
	}
	for err == nil && entry&^inheriting != head && len(words) < limit {
		words = append(words, target.Range{Addr: entry&^inheriting + offset, Size: 4})
		entry, err = p.word(entry &^ inheriting)
	}
	return words
}

func (t *thread) Inode(fd int) uint64 {
	var stat unix.Stat_t
	if unix.Stat(procPath(t.tid, "fd/"+strconv.Itoa(fd)), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0
	}
	return stat.Ino
}
