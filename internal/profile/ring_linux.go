package profile

import (
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/linux/clock"
)

// A ring is the buffer in which the kernel leaves one CPU's records.
type ring struct {
	fd         int
	mapping    []byte
	header     *unix.PerfEventMmapPage
	data       []byte
	nearlyFull bool // at the last look that found any record
}

// ringSize returns the size of each ring: a power of two, within what may be locked.
func ringSize(cpus int) int {
	const least, most = 512 << 10, 16 << 20 // anyone may lock the least
	budget := uint64(128 << 20)
	if limit := new(unix.Rlimit); os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_MEMLOCK, limit) == nil {
		budget = min(budget, limit.Cur)
	}
	size := most
	for size > least && uint64((size-least)*cpus) > budget {
		size /= 2
	}
	return size
}

func mapRing(fd, size int) (_ *ring, err error) {
	r, page := &ring{fd: fd}, os.Getpagesize()
	for ; size >= 128<<10; size /= 2 {
		if r.mapping, err = unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
			r.header, r.data = (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.mapping[0])), r.mapping[page:]
			break
		}
	}
	return r, err
}

func (r *ring) unmap() { _ = unix.Munmap(r.mapping) } // there may be none

// A record is read in place, unless it wraps around its ring.
type record struct {
	kind uint32
	misc uint16
	time uint64
	body []byte
}

func (r *record) take(n int) []byte {
	p := r.body[:n]
	r.body = r.body[n:]
	return p
}

func (r *record) word() uint64 { return binary.NativeEndian.Uint64(r.take(8)) }
func (r *record) id() int      { return int(int32(binary.NativeEndian.Uint32(r.take(4)))) }

// drain takes the records made until now, in order of time: a sample on one CPU may be of code that was mapped on another.
func drain(rings map[int]*ring, take func(*record)) {
	now := uint64(clock.Kernel())
	var records []record
	tails := map[*ring]uint64{}
	for _, r := range rings {
		head, tail := atomic.LoadUint64(&r.header.Data_head), r.header.Data_tail
		if head != tail { // a loss is told of only with the next record
			r.nearlyFull = uint64(len(r.data))-(head-tail) < 1<<16
		}
		for tail < head {
			p := r.data[tail%uint64(len(r.data)):]
			size := int(binary.NativeEndian.Uint16(p[6:]))
			if size > len(p) {
				p = slices.Concat(p, r.data[:size-len(p)])
			}
			rec := record{binary.NativeEndian.Uint32(p), binary.NativeEndian.Uint16(p[4:]), binary.NativeEndian.Uint64(p[size-8:]), p[8:size]}
			if rec.kind == unix.PERF_RECORD_SAMPLE {
				rec.time = binary.NativeEndian.Uint64(p[16:])
			}
			if rec.time > now {
				break
			}
			records, tail = append(records, rec), tail+uint64(size)
		}
		tails[r] = tail
	}
	slices.SortStableFunc(records, func(a, b record) int { return cmp.Compare(a.time, b.time) })
	for i := range records {
		take(&records[i])
	}
	for r, tail := range tails {
		atomic.StoreUint64(&r.header.Data_tail, tail)
	}
}
