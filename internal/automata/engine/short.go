package engine

import (
	"math"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A shortTable finds a few segments that are too short to have keys, by three bytes of each. The segments are dealt
// into eight buckets. For each half of each byte, a table says which buckets allow it, so a lookup is one shuffle.
type shortTable struct {
	halves  halves
	buckets [8][]keyEntry // whose keys are not used
}

// halves has, for each of three bytes, the buckets by its bits 0 to 3 and by its bits 3 to 6. In text the top bit says little.
type halves [shortBytes][2][16]byte

// A shortSampling has the buckets that pass at each byte of a block, and a bit for each byte at which any does.
type shortSampling struct {
	buckets [blockBytes]byte
	passed  [blockBytes / 64]uint64
}

const (
	shortBytes = 3
	// maxShort bounds the segments of a table. The halves of those in one bucket combine, and soon let anything pass.
	maxShort = 16
	// maxShortOdds is how often a segment's bytes may occur by chance.
	maxShortOdds = 1.0 / 4096
)

// rarest returns where a segment has the bytes that are least likely by chance, and how likely.
func (a *alphabet) rarest(sets []uint32) (offset int, odds float64) {
	odds = math.Inf(1)
	for at := range max(1, len(sets)-shortBytes+1) {
		chance := 1.0
		for _, set := range sets[at:min(at+shortBytes, len(sets))] {
			chance *= float64(a.sets[set].Len()) / 256
		}
		if chance <= odds {
			offset, odds = at, chance
		}
	}
	return offset, odds
}

// newShortTable returns nil if every segment has keys.
func newShortTable(a *alphabet, segments []segment) *shortTable {
	var t *shortTable
	for i, seg := range segments {
		if a.hasKeys(seg.sets, leastShape) {
			continue
		}
		if t == nil {
			t = &shortTable{}
		}
		best, least := 0, math.Inf(1)
		for bucket := range t.buckets {
			trial := *t
			trial.buckets[bucket] = slices.Clone(t.buckets[bucket])
			trial.add(a, int32(i), seg.sets, bucket)
			if more := trial.cost(bucket) - t.cost(bucket); more < least {
				best, least = bucket, more
			}
		}
		t.add(a, int32(i), seg.sets, best)
	}
	return t
}

// cost estimates how many segments of a bucket are verified at each byte of some text.
func (t *shortTable) cost(bucket int) float64 {
	cost := float64(len(t.buckets[bucket]))
	for j := range t.halves {
		for _, half := range t.halves[j] {
			allowed := 0
			for _, buckets := range half {
				allowed += int(buckets >> bucket & 1)
			}
			cost *= min(1, float64(allowed)/10) // letters and digits spread over about ten values
		}
	}
	return cost
}

func (t *shortTable) add(a *alphabet, segment int32, sets []uint32, bucket int) {
	offset, _ := a.rarest(sets)
	t.buckets[bucket] = append(t.buckets[bucket], keyEntry{segment: segment, offset: int32(offset)})
	for j := range t.halves {
		set := automata.Any()
		if offset+j < len(sets) {
			set = a.sets[sets[offset+j]]
		}
		for c := range automata.Bits(set[:]).All() {
			t.halves[j][0][c&15] |= 1 << bucket
			t.halves[j][1][c>>3&15] |= 1 << bucket
		}
	}
}

func shuffleGo(h *halves, text *window, found *shortSampling) {
	clear(found.passed[:])
	for at := range found.buckets {
		buckets := byte(0xff)
		for j := range h {
			c := text[at+j]
			buckets &= h[j][0][c&15] & h[j][1][c>>3&15]
		}
		found.buckets[at] = buckets
		if buckets != 0 {
			found.passed[at>>6] |= 1 << (at & 63)
		}
	}
}
