package record

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

func TestScratchBlocksNeverOverlap(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 1)), scratch{area: target.Range{Addr: 1 << 20, Size: 1000}}
	var calls []*call
	for range 2000 {
		block, ok := s.allot(1 + random.Uint64N(200))
		if !ok {
			i := random.IntN(len(calls))
			s.free(calls[i])
			calls = slices.Delete(calls, i, i+1)
			continue
		}
		clashes := func(c *call) bool { return c.redirected.block.Overlaps(block.Addr, block.Size) }
		if slices.ContainsFunc(calls, clashes) || block.Addr < s.area.Addr || block.Addr+block.Size > s.area.Addr+s.area.Size {
			t.Fatalf("%v was given out beside %v", block, s.used)
		}
		calls = append(calls, &call{redirected: &redirection{block: block}})
	}
}

func TestDirectReadsStayAligned(t *testing.T) {
	offsets, size := layOut([]syscalls.Buffer{
		{Range: syscalls.Range{Addr: 0x7008, Size: 32}},
		{Range: syscalls.Range{Addr: 0x9200, Size: 1024}, Unit: 1},
	})
	if offsets[0] != 8 || offsets[1] != 0x200 || size != target.PageSize {
		t.Errorf("they are at %#x, in %d bytes", offsets, size)
	}
}

func TestDifferencesAreExactlyTheChangedBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 200 {
		before := make([]byte, random.IntN(2000)+1)
		now := bytes.Clone(before)
		for range random.IntN(40) {
			now[random.IntN(len(now))] = 1
		}
		rebuilt := bytes.Clone(before)
		for _, run := range differences(100, before, now) {
			if bytes.Contains(run.Data, []byte{0}) {
				t.Fatalf("the run at %d has a byte that did not change", run.Base)
			}
			copy(rebuilt[run.Base-100:], run.Data)
		}
		if !bytes.Equal(rebuilt, now) {
			t.Fatal("a change was left out")
		}
	}
}
