package check

import (
	"math/rand/v2"
	"testing"
)

// TestCoverage checks hits in any order, and compares the counts with those of a plain set.
func TestCoverage(t *testing.T) {
	const hits = 12
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		c, checked := coverage{hits: hits}, map[int]bool{}
		for range 2 * hits {
			hit := 1 + random.IntN(hits)
			c.note(hit, true)
			checked[hit] = true
			want := 0
			for upTo := 1; upTo <= hits; upTo++ {
				if checked[upTo] {
					want++
				}
				if got := c.checkedUpTo(upTo); got != want {
					t.Fatalf("%d of the first %d hits are counted, of %v", got, upTo, checked)
				}
			}
			if c.lastChecked() != checked[hits] {
				t.Fatalf("lastChecked is %v, with %v", c.lastChecked(), checked)
			}
		}
	}
}

func TestBadHitIsNotVerified(t *testing.T) {
	c := coverage{hits: 2}
	c.note(1, true)
	c.note(2, false)
	if c.verified != 1 || c.good != 1 || c.checkedUpTo(2) != 2 {
		t.Errorf("got %+v", c)
	}
}
