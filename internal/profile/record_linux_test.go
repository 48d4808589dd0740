package profile

import (
	"encoding/binary"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMemoryIsFlat feeds a recorder what a long run brings: processes that come and go, and the same few stacks again and again.
func TestMemoryIsFlat(t *testing.T) {
	const parent, first = 1 << 24, 1<<24 + 1 // past any real process
	r := newRecorder(New("", "cpu"), Options{}, false)
	feed := func(kind uint32, words ...uint64) {
		body, _ := binary.Append(nil, binary.LittleEndian, words)
		r.take(&record{kind: kind, body: body})
	}
	heapAfter := func(from, to uint64) uint64 {
		for pid := from; pid < to; pid++ {
			feed(unix.PERF_RECORD_FORK, parent<<32|pid, pid)
			for pc := range uint64(10) {
				feed(unix.PERF_RECORD_SAMPLE, pid<<32|pid, 0, 1000, 2, 1<<63+pc, 1<<63+100, unix.PERF_SAMPLE_REGS_ABI_NONE)
			}
			feed(unix.PERF_RECORD_EXIT, parent<<32|pid, pid)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	if short, long := heapAfter(first, first+100), heapAfter(first+100, first+20000); long > short+64<<10 {
		t.Errorf("the heap grew from %d to %d bytes", short, long)
	}
	if samples, weight := r.finish().Total(); samples != 200000 || weight != 1000*samples {
		t.Errorf("%d samples of weight %d", samples, weight)
	}
}
