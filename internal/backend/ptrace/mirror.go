//go:build linux && amd64

package ptrace

import (
	"errors"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A mirror is a copy of the journals of attached processes, in memory that outlives us, for the guardian to read.
// It is a log that is only added to, and then committed by one store, so it is whole at whichever instruction we die.
// When it fills, what still holds is written afresh elsewhere in the file. Writing to it makes no system call.
type mirror struct {
	tracer *Tracer
	file   *os.File
	size   int
	head   *mirrorHead
	memory []byte // as much of the file as has been needed

	start, end, limit int // of the log
}

// A mirrorHead is the first page of the file.
type mirrorHead struct {
	log   atomic.Uint64 // the offsets of its start and its end
	heard childInfo     // a report that the kernel has given us, and that the log does not have yet
}

// A childInfo is the siginfo that waitid fills.
type childInfo struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

// A record is an item of the log. The change's before, after and words follow it.
type record struct {
	pid                  int32
	kind                 changeKind
	action               recordAction
	at                   place
	before, after, words int
}

type recordAction uint8

const (
	entered recordAction = iota
	struck
	released // the whole process
)

// bytesOf returns the memory of plain data. Its only reader is the same executable.
func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

func wordBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}

func newMirror(tr *Tracer) (*mirror, error) {
	var allowed unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &allowed); err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	m := &mirror{tracer: tr, file: os.NewFile(uintptr(fd), "journal"), size: int(min(allowed.Cur, math.MaxUint32))}
	if err := m.file.Truncate(int64(m.size)); err != nil { // only the pages that are used cost anything
		return nil, errors.Join(err, m.close())
	}
	page, err := m.mapUpTo(target.PageSize)
	if err != nil {
		return nil, errors.Join(err, m.close())
	}
	m.head = (*mirrorHead)(unsafe.Pointer(&page[0]))
	return m, nil
}

func (m *mirror) mapUpTo(size int) ([]byte, error) {
	if size > m.size {
		return nil, unix.EFBIG
	}
	return unix.Mmap(int(m.file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func (m *mirror) close() (err error) {
	if m.head != nil {
		err = unix.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(m.head)), target.PageSize))
	}
	if m.memory != nil {
		err = errors.Join(err, unix.Munmap(m.memory))
	}
	return errors.Join(err, m.file.Close())
}

func appendRecord(log []byte, pid int, action recordAction, c *change) []byte {
	r := record{int32(pid), c.kind, action, c.place, len(c.before), len(c.after), len(c.words)}
	log = append(log, bytesOf(&r)...)
	log = append(log, c.before...)
	log = append(log, c.after...)
	return append(log, wordBytes(c.words)...)
}

// add logs what has just been done to a journal. It counts from the next commit.
func (m *mirror) add(pid int, action recordAction, c *change) {
	size := int(unsafe.Sizeof(record{})) + len(c.before) + len(c.after) + 8*len(c.words)
	if m.end+size > m.limit {
		m.rewrite()
		return
	}
	m.end = len(appendRecord(m.memory[:m.end], pid, action, c))
}

func (m *mirror) commit() { m.head.log.Store(uint64(m.start)<<32 | uint64(m.end)) }

// rewrite starts a new log, clear of the old one. If there is no room the log is empty, since half a journal would do harm.
func (m *mirror) rewrite() {
	const spare = 256 << 10
	var log []byte
	for _, p := range m.tracer.processes {
		if p.journal.mirror != nil {
			p.eachEntry(func(c *change) { log = appendRecord(log, p.pid, entered, c) })
		}
	}
	start, room := int(target.PageSize), 3*len(log)+spare
	if start+room > m.start {
		start = max(start, m.limit)
	}
	m.start, m.end, m.limit = 0, 0, 0
	if m.reach(start+room) == nil {
		m.start, m.end, m.limit = start, start+copy(m.memory[start:], log), start+room
	}
	m.commit()
}

// reach maps the file up to an offset.
func (m *mirror) reach(offset int) error {
	if offset <= len(m.memory) {
		return nil
	}
	larger, err := m.mapUpTo(offset)
	if err != nil {
		return err
	}
	if m.memory != nil {
		_ = unix.Munmap(m.memory) // it is a mapping of ours
	}
	m.memory = larger
	return nil
}

// eachEntry visits all that a mirror has of the process.
func (p *process) eachEntry(visit func(*change)) {
	visit(&change{kind: stopState}) // of no thread, so that a process is known before its first stop
	for kind := range changeKinds {
		for _, c := range p.journal.of(kind) {
			visit(c)
		}
	}
	for _, t := range p.all() {
		visit(t.noteEntry())
	}
}

// startMirroring has the journal of an attached process copied from now on, if there is a guardian to read it.
func (p *process) startMirroring() {
	m := p.tracer.mirror
	if m == nil || p.launched {
		return
	}
	p.journal.mirror, p.journal.pid = m, p.pid
	p.eachEntry(func(c *change) { m.add(p.pid, entered, c) })
	m.commit()
}

func (p *process) stopMirroring() {
	if m := p.journal.mirror; m != nil {
		p.journal.mirror = nil
		m.add(p.pid, released, &change{})
		m.commit()
	}
}

// readMirror returns the journals in a file whose writer has died, by process, and the report that it had just been given.
func readMirror(file *os.File) (map[int]*journal, childInfo, error) {
	var head mirrorHead
	if _, err := file.ReadAt(bytesOf(&head), 0); err != nil {
		return nil, childInfo{}, err
	}
	start, end := head.log.Load()>>32, head.log.Load()&math.MaxUint32
	log := make([]byte, end-start)
	if _, err := file.ReadAt(log, int64(start)); err != nil {
		return nil, childInfo{}, err
	}
	take := func(n int) []byte {
		part := slices.Clone(log[:n])
		log = log[n:]
		return part
	}
	journals := map[int]*journal{}
	for len(log) > 0 {
		var r record
		copy(bytesOf(&r), take(int(unsafe.Sizeof(r))))
		c := change{kind: r.kind, place: r.at, before: take(r.before), after: take(r.after), words: make([]uint64, r.words)}
		copy(wordBytes(c.words), take(8*r.words))
		pid := int(r.pid)
		if journals[pid] == nil {
			journals[pid] = &journal{}
		}
		switch r.action {
		case entered:
			journals[pid].enter(c)
		case struck:
			journals[pid].strike(c.kind, c.place)
		case released:
			delete(journals, pid)
		}
	}
	return journals, head.heard, nil
}
