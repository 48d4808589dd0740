package testbed

import (
	"flag"
	"runtime/metrics"
	"testing"
)

// Frugal fails the test if it goes on to allocate more than so many MB in all.
func Frugal(t *testing.T, mb uint64) {
	allocated := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64() >> 20
	}
	before := allocated()
	t.Cleanup(func() {
		if n := allocated() - before; n > mb {
			t.Errorf("%d MB were allocated", n)
		}
	})
}

// Damage overwrites bytes of the parts, which count as one. Each four bytes of edits say where, how many and with what.
// So a fuzzer can vary a file that was built from source and keep its layout.
func Damage(edits []byte, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	for ; len(edits) >= 4; edits = edits[4:] {
		at, n := (int(edits[0])|int(edits[1])<<8|int(edits[2]&0x1f)<<16)%size, []int{1, 1, 1, 1, 2, 4, 8, 10}[edits[2]>>5]
		for _, part := range parts {
			for i := at; at >= 0 && i < min(at+n, len(part)); i++ {
				part[i] = edits[3]
			}
			at -= len(part)
		}
	}
}

// Fuzzing reports whether inputs are being made up, as against the kept ones being run.
func Fuzzing() bool { return flag.Lookup("test.fuzz").Value.String() != "" }
