package engine

import (
	"encoding/binary"
	"math/bits"
)

// A filter is a Bloom filter of keys, which are up to eight bytes under a mask. Each key sets two bits of one word,
// so a sample costs one load. The assembly knows its layout through go_asm.h.
type filter struct {
	words []uint32
	mask  uint64
	shift uint64 // from a hash to its word
}

// Odd numbers with well-mixed bits, for multiplicative hashing.
const (
	lowFactor  = 0x1e3779b1
	highFactor = 0x45ebca77
	bitFactor  = 0x27d4eb2f
)

// A sampling has a bit for every fourth byte of a block.
type sampling struct {
	words, mixed [blockBytes / 4]uint32 //nolint:unused // scratch space for the assembly
	passed       [blockBytes / 4 / 64]uint64
}

// A window is a block, and the bytes that its last keys take from the next.
type window [blockBytes + 8]byte

// newFilter returns an empty filter with a word or two for each key, which passes about one stranger in 300.
func newFilter(keys int, mask uint64) filter {
	size := min(max(bits.Len(uint(keys)), 10), 18)
	return filter{make([]uint32, 1<<size), mask, uint64(32 - size)}
}

func (f *filter) locate(key uint64) (word *uint32, pair uint32) {
	hash := uint32(key)*lowFactor + uint32(key>>32)*highFactor
	mixed := hash * bitFactor
	return &f.words[hash>>(f.shift&31)], 1<<31>>(mixed>>27) | 1<<31>>(mixed>>22&31)
}

func (f *filter) add(key uint64) {
	word, pair := f.locate(key)
	*word |= pair
}

// sampleGo says at which of every fourth byte of a block there may be a key.
func sampleGo(f *filter, text *window, found *sampling) {
	for w := range found.passed {
		var passed uint64
		for i := range 64 {
			word, pair := f.locate(binary.LittleEndian.Uint64(text[(w*64+i)*4:]) & f.mask)
			passed |= (uint64(pair&^*word) - 1) >> 63 << i
		}
		found.passed[w] = passed
	}
}
