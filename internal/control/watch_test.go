package control

import (
	"testing"

	"github.com/cqct/cqct/internal/target"
)

func TestWatchOverlaps(t *testing.T) {
	w := &Watch{object: target.Object{Addr: 100}, size: 8}
	for _, c := range []struct {
		addr, size uint64
		want       bool
	}{{92, 8, false}, {93, 8, true}, {100, 8, true}, {102, 1, true}, {107, 50, true}, {108, 50, false}, {0, 1000, true}} {
		if got := w.overlaps(c.addr, c.size); got != c.want {
			t.Errorf("%d bytes at %d: got %v", c.size, c.addr, got)
		}
	}
}
