//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// SetHost implements target.Splicer, as does Share.
func (p *process) SetHost(h target.FrameHost) { p.host = h }

func (p *process) Share() (uint64, error) {
	if p.inherited {
		return 0, errInherited
	}
	if p.shared != 0 {
		return p.shared, nil
	}
	file, size := p.host.Memory()
	if err := p.canShare(size); err != nil {
		return 0, err
	}
	t, err := p.helper()
	if err != nil {
		return 0, err
	}
	addr, err := t.mapAt(p.farAway(), size, unix.PROT_NONE, unix.MAP_NORESERVE)
	if err != nil {
		return 0, err
	}
	mapped := change{kind: sharedMap, place: place{addr: addr}, words: []uint64{size}}
	p.journal.enter(mapped)
	if err := t.mapFile(file, addr, size); err != nil {
		return 0, errors.Join(err, p.undo(&mapped))
	}
	p.shared, p.sharedSize = addr, size
	for _, o := range p.all() { // while there is a thread that can make room for them
		_, needed := p.host.Seat(o.owner(), o.tid, addr)
		t.growShared(needed)
	}
	return addr, nil
}

// canShare returns why the process would notice the shared memory, or its threads' gs bases.
func (p *process) canShare(size uint64) error {
	switch {
	case p.arch != native:
		return errors.New("only x86-64 code is patched")
	case p.recorded || p.standsIn != 0:
		return errors.New("a recording must not see memory of ours change")
	case !p.canSpare(size):
		return errors.New("the program is too near the limit on its address space")
	case p.locksAllMemory():
		return errors.New("the program locks all of its memory")
	}
	for _, t := range p.all() {
		if t.settle() == nil && t.segmentBase() != 0 {
			return errors.New("the program uses the gs register itself")
		}
	}
	return nil
}

// canSpare reports whether so much is a small part of the address space that the process has left.
func (p *process) canSpare(size uint64) bool {
	const share = 32
	var limit unix.Rlimit
	if unix.Prlimit(p.member(), unix.RLIMIT_AS, nil, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return true
	}
	var used uint64
	_, _ = fmt.Sscan(target.StatusField(statusText(p.member()), "VmSize"), &used) // one that has gone has none
	return used<<10+share*size <= limit.Cur
}

// locksAllMemory reports whether most of what the process has is locked, as it is after mlockall.
func (p *process) locksAllMemory() bool {
	var locked, resident int64
	text := statusText(p.member())
	_, _ = fmt.Sscan(target.StatusField(text, "VmLck"), &locked) // one that has gone has neither
	_, _ = fmt.Sscan(target.StatusField(text, "VmRSS"), &resident)
	return 2*locked > resident
}

// farAway returns an address with room to grow, which the program's own mappings will not come to.
func (p *process) farAway() (hint uint64) {
	const distance = 64 << 30
	regions, _ := p.regions() // with no hint, the kernel chooses
	var end uint64
	for _, m := range regions {
		if m.Start-end >= 2*distance && m.Path != "[stack]" && m.Path != "[vsyscall]" {
			hint = m.Start - distance
		}
		end = m.End
	}
	return hint
}

// mapFile maps a file of ours over some memory, but for the first page. A thread that has no frame faults there.
func (t *thread) mapFile(file *os.File, addr, size uint64) (err error) {
	fd, err := t.openOurs(file)
	if err != nil {
		fd, err = t.receive(file)
	}
	if err != nil {
		return fmt.Errorf("cannot share memory with the program: %w", err)
	}
	defer t.holdFile(fd)()
	addr, size = addr+target.PageSize, size-target.PageSize
	if _, err := t.syscall(unix.SYS_MMAP, addr, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED, fd, target.PageSize); err != nil {
		return err
	}
	_, err = t.syscall(unix.SYS_MADVISE, addr, size, unix.MADV_DONTDUMP)
	return err
}

// holdFile enters a descriptor that the thread has opened for us, and returns what closes it.
func (t *thread) holdFile(fd uint64) func() {
	opened := change{kind: openFile, place: place{addr: fd}}
	t.process.journal.enter(opened)
	return func() { _ = t.process.undo(&opened) } // if that fails it stays in the journal
}

func (p *process) closeFile(fd uint64) error {
	t, err := p.helper()
	if err == nil {
		_, err = t.syscall(unix.SYS_CLOSE, fd)
	}
	return err
}

// openOurs has the thread open a file of ours by way of /proc, if it has the same one as we do.
func (t *thread) openOurs(file *os.File) (fd uint64, err error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
	ours, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if theirs, err := os.Stat(procPath(t.tid, "root") + path); err != nil || !os.SameFile(ours, theirs) {
		return 0, os.ErrNotExist
	}
	err = t.withStack([]byte(path+"\x00"), func(addr uint64) (err error) {
		fd, err = t.syscall(unix.SYS_OPEN, addr, unix.O_RDWR|unix.O_CLOEXEC)
		return err
	})
	return fd, err
}

// receive sends the thread a file over a pair of sockets that it makes. That works across users and containers.
func (t *thread) receive(file *os.File) (uint64, error) {
	var pair [2]int32
	err := t.withStack(bytesOf(&pair), func(addr uint64) error {
		_, err := t.syscall(unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0, addr)
		return err
	})
	if err != nil {
		return 0, err
	}
	defer t.holdFile(uint64(pair[0]))()
	defer t.holdFile(uint64(pair[1]))()
	if err := t.process.sendThrough(int(pair[0]), file); err != nil {
		return 0, err
	}
	var header unix.Msghdr
	headerSize := uint64(unsafe.Sizeof(header))
	message := make([]byte, int(headerSize)+unix.CmsgSpace(4))
	err = t.withStack(message, func(addr uint64) error {
		binary.NativeEndian.PutUint64(message[unsafe.Offsetof(header.Control):], addr+headerSize)
		binary.NativeEndian.PutUint64(message[unsafe.Offsetof(header.Controllen):], uint64(unix.CmsgSpace(4)))
		if err := t.process.writeRaw(addr, message); err != nil {
			return err
		}
		_, err := t.syscall(unix.SYS_RECVMSG, uint64(pair[1]), addr, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return 0, err
	}
	controls, _ := unix.ParseSocketControlMessage(message[headerSize:]) // there is none if it has too many files
	if len(controls) == 0 {
		return 0, unix.EMFILE
	}
	fds, err := unix.ParseUnixRights(&controls[0])
	if err != nil {
		return 0, err
	}
	return uint64(fds[0]), nil
}

func (p *process) sendThrough(fd int, file *os.File) error {
	handle, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(handle) }()
	socket, err := unix.PidfdGetfd(handle, fd, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	return unix.Sendmsg(socket, nil, unix.UnixRights(int(file.Fd())), nil, 0)
}

// growShared has the thread map at least so much of the shared memory, if it can.
func (t *thread) growShared(size uint64) {
	p := t.process
	if size <= p.sharedSize || !t.canCall() || !p.canSpare(size-p.sharedSize) {
		return
	}
	if _, err := t.syscall(unix.SYS_MREMAP, p.shared+target.PageSize, p.sharedSize-target.PageSize, size-target.PageSize, 0); err == nil {
		p.sharedSize = size
		p.journal.enter(change{kind: sharedMap, place: place{addr: p.shared}, words: []uint64{size}})
	}
}

// owner returns the id of the process that the thread is part of. A guest is one of its own.
func (t *thread) owner() int {
	if t.guest {
		return t.tid
	}
	return t.process.pid
}

// seat points the thread at a frame before it first runs. It is born with its parent's. One that gets none faults in any splice.
func (t *thread) seat() error {
	p := t.process
	if p.shared == 0 || t.seated || t.cached || t.where == atExiting {
		return nil
	}
	frame, size := p.host.Seat(t.owner(), t.tid, p.shared)
	t.growShared(size)
	if t.state != stopped {
		return unix.ESRCH
	}
	if err := t.fetch(); err != nil {
		return err
	}
	if size > p.sharedSize {
		frame = 0
	}
	t.seated = true
	if t.segmentBase() < p.sharedSize { // any other is the program's own
		t.setSegmentBase(frame)
	}
	return nil
}

// unseat gives the thread back the gs base that all of them had.
func (t *thread) unseat() {
	for _, c := range t.process.journal.of(sharedMap) {
		if t.state == stopped && t.fetch() == nil && t.segmentBase() < c.words[0] {
			t.setSegmentBase(0)
		}
	}
}

func (p *process) unshare(c *change) error {
	for _, t := range p.all() {
		t.unseat()
	}
	p.shared = 0
	return p.unmapOurs(&change{place: place{addr: c.addr, size: c.words[0]}})
}

// inheritSharing gives a child the shared memory that a fork has passed on.
func (p *process) inheritSharing(parent *process) {
	p.host, p.shared, p.sharedSize = parent.host, parent.shared, parent.sharedSize
}

var errInherited = errors.New("a child could not be made to give up the memory that the probes work in")

// dropSharing takes that memory from the thread's new child, which could take over the parent through it.
// If the child is too confined for that, the parent does without splices.
func (t *thread) dropSharing(child *process) error {
	p := t.process
	if p.shared == 0 {
		child.host = nil
		return nil
	}
	err := child.undoAll(sharedMap)
	child.splicing = splicing{}
	if child.readRaw(p.shared+target.PageSize, make([]byte, 1)) != nil {
		return err
	}
	p.inherited = true
	p.host.Exposed()
	if len(p.splices) > 0 {
		t.dissolves, t.because = p.splices[0], errInherited // so that the process is halted
	}
	return err
}

// forgetSplices is for a process that has become another program, and has lost all of its threads but one.
func (p *process) forgetSplices() {
	for _, t := range p.threads {
		if t.tid != p.pid {
			t.leaveHost()
		}
	}
	p.splicing = splicing{host: p.host}
}

func (t *thread) leaveHost() {
	if host := t.process.host; host != nil {
		host.Leave(t.tid)
	}
}
