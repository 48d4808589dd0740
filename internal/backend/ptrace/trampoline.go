//go:build linux && amd64

package ptrace

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A thread that is let go in the middle of a transfer finishes it in a trampoline, which is the one thing
// that we leave in a process. Its memory starts with a header, by which the next attach takes it away again.
type trampolineHeader struct {
	Magic                     [8]byte
	Size, Number, Done, Total uint64
	Args                      [6]uint64
	Back                      uint64 // the end of the program's own system call instruction
}

const trampolineMagic, trampolineCodeAt, trampolineDataAt = "cqctrest", 128, 256

// leaveRest has a thread that is about to be detached finish its transfer by itself. If it cannot, the count is short.
func (t *thread) leaveRest() {
	r, p := t.rest, t.process
	if r == nil || t.ready() != nil || t.rest == nil {
		return
	}
	t.unwindRest()
	t.dropRest()
	shape := transferShapes[r.number]
	_, data := shape.rest(p, r.args, r.done, 0)
	size := uint64(trampolineDataAt + len(data))
	addr, err := t.mapNear(t.pc(), size, unix.PROT_READ|unix.PROT_EXEC)
	if err != nil {
		return
	}
	next, data := shape.rest(p, r.args, r.done, addr+trampolineDataAt)
	header := trampolineHeader{[8]byte([]byte(trampolineMagic)), size, uint64(r.number), r.done, r.total, r.args, t.pc()}
	image := make([]byte, size)
	_, _ = binary.Encode(image, binary.NativeEndian, header) // there is room
	copy(image[trampolineCodeAt:], trampolineCode(r.done, r.args, t.pc()))
	copy(image[trampolineDataAt:], data)
	err = p.writeRaw(addr, image)
	if err == nil && r.number == unix.SYS_RECVMSG { // the kernel writes to its msghdr
		err = t.protect(addr, size, unix.PROT_READ|unix.PROT_WRITE|unix.PROT_EXEC)
	}
	if err != nil {
		_ = t.unmap(addr, size) // it may have been killed
		return
	}
	t.setArguments(next)
	t.setPC(addr + trampolineCodeAt + syscallSize)
	t.rewindSyscall(r.number)
}

// reclaimRest takes a thread that we have just attached to out of a trampoline's system call.
func (t *thread) reclaimRest() {
	var header trampolineHeader
	p, addr := t.process, t.pc()-trampolineCodeAt-syscallSize
	data := make([]byte, binary.Size(header))
	if addr%target.PageSize != 0 || t.callNumber() < 0 || p.readRaw(addr, data) != nil || !bytes.HasPrefix(data, []byte(trampolineMagic)) {
		return
	}
	_, _ = binary.Decode(data, binary.NativeEndian, &header) // the sizes agree
	goesOn := t.sleeping || t.where == atGroupStop
	r := &transfer{transferState: transferState{int(header.Number), header.Args, header.Back, header.Done + uint64(max(t.result(), 0)), header.Total}}
	t.setArguments(r.args)
	t.setResult(int64(r.done))
	t.setCallEnd(header.Back)
	t.rest, t.wait = nil, nil
	t.sleeping = goesOn && r.done < r.total
	if t.sleeping {
		t.rest = r
	}
	if t.ready() == nil && t.flush() == nil {
		_ = t.unmap(addr, header.Size) // it does no harm there
	}
}
