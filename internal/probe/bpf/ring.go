package bpf

import (
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/probe/tracing"
)

// A ring is the kernel's ring buffer, which is mapped twice over so that no record wraps.
type ring struct {
	*ebpf.Map
	consumer, producer *atomic.Uint64
	data               []byte
}

func (e *Engine) ringMap() *ebpf.Map {
	if e.ring.Load() == nil {
		page := int64(os.Getpagesize())
		size := max(int64(1)<<bits.Len64(uint64(e.Program.Options.Number("bufsize")-1)), page)
		m := e.newMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: uint32(size)})
		ours, theirs := e.mapped(m, 0, page, writable), e.mapped(m, page, page+2*size, unix.PROT_READ)
		e.ring.Store(&ring{m, (*atomic.Uint64)(unsafe.Pointer(&ours[0])), (*atomic.Uint64)(unsafe.Pointer(&theirs[0])), theirs[page:]})
	}
	return e.ring.Load().Map
}

// Drain gives the consumer the records that are there now.
func (e *Engine) Drain() {
	const header, busy = 8, 1 << 31
	r := e.ring.Load()
	if r == nil {
		return
	}
	for at, end := r.consumer.Load(), r.producer.Load(); at < end; {
		record := r.data[at%uint64(r.MaxEntries()):]
		size := (*atomic.Uint32)(unsafe.Pointer(&record[0])).Load()
		if size&busy != 0 {
			return
		}
		e.Report.Record(record[header:][:size])
		at += header + uint64(tracing.Align(int64(size)))
		r.consumer.Store(at)
	}
}

// Wait returns when the ring is filling, or after a time. It may run beside the other methods.
func (e *Engine) Wait(timeout time.Duration) {
	r := e.ring.Load()
	switch {
	case r == nil:
		time.Sleep(timeout)
	case r.producer.Load()-r.consumer.Load() > uint64(r.MaxEntries()/8):
	case r.producer.Load() != r.consumer.Load(): // poll would return at once
		time.Sleep(min(timeout, time.Millisecond))
	default:
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.FD()), Events: unix.POLLIN}}, int(timeout.Milliseconds())) // an interruption only ends it early
	}
}
