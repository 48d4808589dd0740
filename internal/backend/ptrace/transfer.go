//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A write to a pipe, or a recv with MSG_WAITALL, that is woken after it has moved some bytes returns their count,
// and the kernel does not restart it. A program that has no handlers need not expect that. So the thread makes
// the call again for the rest, with arguments that we lend it, and the program is given the sum.
//
// While the thread is stopped its registers are those of the short count, which is also what it gets
// if a signal of the program's comes first.

// A transfer is a call that we have cut short.
type transfer struct {
	transferState

	deadline time.Time // by its socket's time limit, reckoned from when it was last seen to move anything; or zero

	rewound bool       // the thread has been taken back to before the call
	next    *[6]uint64 // the arguments with which it is to make that
	lent    bool       // it has been resumed with those, and has not stopped since
	memory  block      // of ours, that those point to
}

type transferState struct {
	number      int
	args        [6]uint64 // the program's own
	end         uint64    // of the instruction
	done, total uint64
}

// A transferShape says where a call has its data. Each field is the index of an argument, or none.
type transferShape struct {
	buffer, size, flags int
	vector, message     bool // the buffer is an array of iovec, or a msghdr
	reads               bool
}

const none = -1

var transferShapes = map[int]transferShape{
	unix.SYS_WRITE:     {buffer: 1, size: 2, flags: none},
	unix.SYS_WRITEV:    {buffer: 1, size: 2, flags: none, vector: true},
	unix.SYS_PWRITEV2:  {buffer: 1, size: 2, flags: none, vector: true},
	unix.SYS_SPLICE:    {buffer: none, size: 4, flags: none},
	unix.SYS_SENDTO:    {buffer: 1, size: 2, flags: 3},
	unix.SYS_SENDMSG:   {buffer: 1, size: none, flags: 2, message: true},
	unix.SYS_SENDFILE:  {buffer: none, size: 3, flags: none},
	unix.SYS_RECVFROM:  {buffer: 1, size: 2, flags: 3, reads: true},
	unix.SYS_RECVMSG:   {buffer: 1, size: none, flags: 2, message: true, reads: true},
	unix.SYS_READ:      {buffer: 1, size: 2, flags: none, reads: true},
	unix.SYS_GETRANDOM: {buffer: 0, size: 1, flags: none, reads: true},
}

// The sizes of an iovec and a msghdr, where the latter has its array, and the most that an array or a call takes.
const iovecSize, messageSize, messageVector, maxVector, maxTransfer = 16, 56, 16, 1024, 0x7ffff000

// pieces returns the data of a call.
func (s transferShape) pieces(p *process, args [6]uint64) (all []target.Range) {
	switch {
	case s.buffer == none:
		return []target.Range{{Size: args[s.size]}}
	case !s.vector && !s.message:
		return []target.Range{{Addr: args[s.buffer], Size: args[s.size]}}
	}
	array, count := args[s.buffer], uint64(0)
	if s.message { // the kernel has read all of this
		count, _ = p.word(array + messageVector + 8)
		array, _ = p.word(array + messageVector)
	} else {
		count = args[s.size]
	}
	all = make([]target.Range, min(count, maxVector))
	data := make([]byte, iovecSize*len(all))
	if p.readRaw(array, data) != nil {
		return nil
	}
	_, _ = binary.Decode(data, binary.NativeEndian, all) // the sizes agree
	return all
}

// rest returns the arguments for what is left after some bytes, and the data that they expect at an address.
func (s transferShape) rest(p *process, args [6]uint64, done, at uint64) (_ [6]uint64, data []byte) {
	left := s.pieces(p, args)
	for len(left) > 1 && left[0].Size <= done {
		done, left = done-left[0].Size, left[1:]
	}
	if len(left) == 0 || left[0].Size < done { // the program has changed its array meanwhile
		left, done = []target.Range{{}}, 0
	}
	left[0] = target.Range{Addr: left[0].Addr + done, Size: left[0].Size - done}
	switch {
	case s.message: // its address and its control data went with the first bytes
		data, _ = binary.Append(nil, binary.NativeEndian, [messageSize / 8]uint64{2: at + messageSize, 3: uint64(len(left))})
		args[s.buffer] = at
	case s.vector:
		args[s.buffer], args[s.size] = at, uint64(len(left))
	case s.buffer == none:
		args[s.size] = left[0].Size
		return args, nil
	default:
		args[s.buffer], args[s.size] = left[0].Addr, left[0].Size
		return args, nil
	}
	data, _ = binary.Append(data, binary.NativeEndian, left)
	return args, data
}

// cutShort describes the call that has just ended, if it would have gone on but for a signal.
func (t *thread) cutShort() *transfer {
	shape, known := transferShapes[t.callNumber()]
	if !known || t.result() <= 0 || !t.inNativeCall() {
		return nil
	}
	r := &transfer{transferState: transferState{number: t.callNumber(), args: t.arguments(), end: t.pc(), done: uint64(t.result())}}
	for _, piece := range shape.pieces(t.process, r.args) {
		r.total += piece.Size
	}
	if r.done >= min(r.total, maxTransfer) {
		return nil
	}
	return r
}

// waitsForAll reports whether the call returns only when it has moved everything.
func (t *thread) waitsForAll(r *transfer) bool {
	shape, flags := transferShapes[r.number], uint64(0)
	if shape.flags != none {
		flags = r.args[shape.flags]
	}
	switch {
	case r.number == unix.SYS_GETRANDOM:
		return true
	case r.number == unix.SYS_PWRITEV2 && (int64(r.args[3]) != -1 || r.args[5]&unix.RWF_NOWAIT != 0):
		return false
	case r.number == unix.SYS_SPLICE && !t.process.hasData(r.args[0]): // it moves only what is in its pipe
		return false
	}
	fd := strconv.Itoa(int(int32(r.file())))
	var file unix.Stat_t
	if unix.Stat(procPath(t.tid, "fd/"+fd), &file) != nil {
		return false
	}
	kind := file.Mode & unix.S_IFMT
	if r.number == unix.SYS_READ {
		endless := []uint64{unix.Mkdev(1, 5), unix.Mkdev(1, 8), unix.Mkdev(1, 9)} // zero, random and urandom
		return kind == unix.S_IFCHR && slices.Contains(endless, file.Rdev)
	}
	info, _ := os.ReadFile(procPath(t.tid, "fdinfo/"+fd)) // it has just been seen
	mode, _ := strconv.ParseUint(target.StatusField(string(info), "flags"), 8, 32)
	switch {
	case mode&unix.O_NONBLOCK != 0 || flags&unix.MSG_DONTWAIT != 0:
		return false
	case shape.reads:
		return flags&(unix.MSG_WAITALL|unix.MSG_PEEK|unix.MSG_OOB) == unix.MSG_WAITALL && isStream(procPath(t.tid, "fd/"+fd))
	}
	if kind == unix.S_IFIFO && shape.buffer == none { // that only fills the pipe
		return false
	}
	// The rest would raise a SIGPIPE that the program had been spared.
	return (kind == unix.S_IFIFO || kind == unix.S_IFSOCK || kind == unix.S_IFCHR) && !t.process.hasHungUp(r.file())
}

// file returns the descriptor for which the call waits.
func (r *transfer) file() uint64 {
	if r.number == unix.SYS_SPLICE {
		return r.args[2]
	}
	return r.args[0]
}

func (p *process) hasData(pipe uint64) (has bool) {
	p.withFile(pipe, func(own int) {
		n, _ := unix.IoctlGetInt(own, unix.TIOCINQ) // any other file has none
		has = n > 0
	})
	return has
}

// startClock gives a transfer any time limit that its socket has. The rest starts that afresh each time that it is made.
func (t *thread) startClock(r *transfer) {
	option := unix.SO_SNDTIMEO
	if transferShapes[r.number].reads {
		option = unix.SO_RCVTIMEO
	}
	if limit := t.process.socketTimeout(r.file(), option); limit > 0 {
		r.deadline = time.Now().Add(limit)
	}
}

// isStream reports whether a socket has no boundaries between its messages.
func isStream(path string) bool {
	name := make([]byte, 32)
	n, _ := unix.Getxattr(path, "system.sockprotoname", name) // any other file has none
	protocol := string(name[:max(n, 0)])
	return strings.Contains(protocol, "TCP") || strings.HasPrefix(protocol, "UNIX-STREAM")
}

// noteCut is called when something that the program does not know of may have ended its system call.
func (t *thread) noteCut() {
	if t.rest != nil || t.process.standsIn != 0 {
		return
	}
	if r := t.cutShort(); r != nil && r.transferState != t.expired && t.waitsForAll(r) {
		t.rest = r
		t.startClock(r)
	}
	t.expired = transferState{}
	t.sleeping = t.sleeping || t.rest != nil
}

// transferGoesOn is called at the end of a system call, and reports whether that is not the end for the program.
func (t *thread) transferGoesOn() bool {
	r := t.rest
	if r == nil {
		r = t.cutShort()
		if r == nil || t.process.standsIn != 0 || !t.mayHaveBeenWoken() || !t.waitsForAll(r) {
			return false
		}
		t.startClock(r)
	} else {
		n := t.result()
		t.dropRest()
		r.done += uint64(max(n, 0))
		t.setResult(int64(r.done))
		restarts := n == -int64(unix.EINTR) || -n >= restartFirst && -n <= restartWithState
		if !restarts && (n <= 0 || r.done >= r.total || !t.mayHaveBeenWoken() || !t.waitsForAll(r)) {
			return false
		}
		if n > 0 {
			t.startClock(r)
		}
		if !r.deadline.IsZero() && time.Now().After(r.deadline) {
			t.expired = r.transferState
			return false
		}
	}
	t.rest, t.sleeping = r, true
	if t.calling { // a recording knows such a thread as one that has yet to start its call
		t.rewindRest()
	}
	return true
}

// mayHaveBeenWoken reports whether a stop of ours or a signal could have ended the thread's call. Another thread may have taken
// that signal first. The kernel stops that one before it lets anyone see that the signal has gone, though we may have yet to hear of it.
func (t *thread) mayHaveBeenWoken() bool {
	p := t.process
	hasTaken := func(o *thread) bool { return o.state != stopped && o.hasUnheardSignal() }
	return t.roused || t.Pending() || t.ignoredSeen != p.ignored || slices.ContainsFunc(p.threads, hasTaken)
}

// hasUnheardSignal reports whether a thread that we think is running has stopped for a signal that no instruction raised.
func (t *thread) hasUnheardSignal() bool {
	var info unix.Siginfo
	return ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, unsafe.Pointer(&info)) == nil && faults>>(info.Signo-1)&uint64(1) == 0
}

// hasHungUp reports whether a descriptor's other end has gone, or it has an error to report.
func (p *process) hasHungUp(fd uint64) bool {
	state := []unix.PollFd{{}}
	p.withFile(fd, func(own int) {
		state[0].Fd = int32(own)
		_, _ = unix.Poll(state, 0) // it then says nothing
	})
	return state[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}

func (t *thread) rewindRest() {
	if !t.rest.rewound {
		t.rest.rewound = true
		t.rewindSyscall(t.rest.number)
	}
}

// unwindRest gives the thread the registers of the short count again.
func (t *thread) unwindRest() {
	if t.rest.rewound {
		t.rest.rewound = false
		t.skipSyscall(t.rest.number, int64(t.rest.done))
	}
}

func (t *thread) dropRest() {
	if r := t.rest; r != nil {
		if r.memory.size != 0 {
			t.process.spare = append(t.process.spare, r.memory)
		}
		r.rewound, r.next, r.memory, t.rest = false, nil, block{}, nil
	}
}

// endTransfer lets the program have the short count after all. The thread is not in the call.
func (t *thread) endTransfer() {
	if t.rest == nil {
		return
	}
	t.unwindRest()
	t.dropRest()
	t.sleeping = false
	t.reportCallEnd()
}

// reportCallEnd reports the end of a system call, at a later stop than the kernel's for that.
func (t *thread) reportCallEnd() {
	stop := target.Stop{Kind: target.SyscallExit, Thread: t, ID: t.callNumber()}
	switch {
	case t.calling:
		t.recordSyscall(stop)
	case !t.process.recorded && t.heard():
		t.process.offer(stop)
	}
}

// needsRest reports whether the thread can go on only after prepareRest.
func (t *thread) needsRest() bool { return t.rest != nil && t.rest.next == nil }

// prepareRest takes the thread back to before the call, and works out the arguments. The process is halted.
func (t *thread) prepareRest() {
	r, p := t.rest, t.process
	if r == nil || t.where == atEntry || t.where == atGroupStop {
		return
	}
	t.rewindRest()
	if p.breaks[t.pc()] != nil { // that would be a second hit
		t.endTransfer()
		return
	}
	if r.next != nil {
		return
	}
	args, shape := r.args, transferShapes[r.number]
	if t.redirect != nil {
		args = *t.redirect
	}
	next, data := shape.rest(p, args, r.done, 0)
	if data != nil {
		addr, err := p.reserve(t, t.pc(), blockSize(len(data)), false)
		if err == nil {
			r.memory = block{addr: addr, size: blockSize(len(data))}
			next, data = shape.rest(p, args, r.done, addr)
			err = p.writeRaw(addr, data[:min(len(data), int(r.memory.size))])
		}
		if err != nil {
			t.endTransfer()
			return
		}
	}
	r.next = &next
}

// lendRest sends the thread to its call with the arguments for the rest. With its own, and without us, it would move the first bytes twice.
func (t *thread) lendRest() error {
	r := t.rest
	if r == nil || !r.rewound || r.next == nil || t.where == atEntry || t.where == atGroupStop || t.process.journal.mirror == nil {
		return nil
	}
	r.lent = true
	return t.lendArguments(*r.next)
}

// reclaimArguments undoes lendRest in the registers that have just been fetched. If the call is starting, the kernel keeps what it has.
func (t *thread) reclaimArguments() {
	if r := t.rest; r != nil && r.lent {
		r.lent = false
		t.setArguments(r.args)
		t.dirty = t.callNumber() < 0
	}
}

// redirectRest moves a transfer that was under way before the recording to the memory that the recording lends it.
func (t *thread) redirectRest(args [6]uint64) error {
	r, p := t.rest, t.process
	shape, left := transferShapes[r.number], r.done
	own, lent := shape.pieces(p, r.args), shape.pieces(p, args)
	for i := range min(len(own), len(lent)) {
		data := make([]byte, min(own[i].Size, left))
		left -= uint64(len(data))
		if err := p.readRaw(own[i].Addr, data); err != nil {
			return err
		}
		if err := p.writeRaw(lent[i].Addr, data); err != nil {
			return err
		}
	}
	next, data := shape.rest(p, args, r.done, r.memory.addr)
	r.next = &next
	return p.writeRaw(r.memory.addr, data[:min(len(data), int(r.memory.size))])
}
