package steplog

import (
	"slices"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
)

// A Digest says which blocks a log has, and roughly what memory they write.
type Digest struct {
	Blocks []*Block

	words  []uint64 // a bit for each hash of an aligned word's address
	ranges []target.Range
}

const digestBits = 19

func hashOf(addr uint64) uint64 { return addr / 8 * 0x9e3779b97f4a7c15 >> (64 - digestBits) }

// Digest returns that of a log. It passes over any word that ends no record, as a note of the caller's does.
func (c *Cache) Digest(log []uint64) *Digest {
	d := &Digest{words: make([]uint64, 1<<digestBits/64)}
	seen := make([]bool, len(c.blocks))
	for end := len(log); end > 0; {
		number := log[end-1]
		if number >= uint64(len(seen)) {
			end--
			continue
		}
		b := c.blocks[number]
		if !seen[number] {
			seen[number], d.Blocks = true, append(d.Blocks, b)
		}
		end -= b.Words
		for _, s := range b.stores {
			if s.size == 0 {
				d.addRepeats(b, log[end:])
			}
			for addr := log[end+s.word]; s.size != 0 && addr&^7 < log[end+s.word]+s.size; addr += 8 {
				d.words[hashOf(addr)/64] |= 1 << (hashOf(addr) % 64)
			}
		}
	}
	return d
}

func (d *Digest) addRepeats(b *Block, record []uint64) {
	for _, in := range b.Instructions {
		if in.Inst.Repeats && in.Writes[0].To.Kind == effect.Memory {
			d.ranges = append(d.ranges, Step{in, record}.Extent(in.Writes[0].To))
		}
	}
}

// MayWrite reports whether the log may have a write to an aligned word.
func (d *Digest) MayWrite(word uint64) bool {
	return d.words[hashOf(word)/64]>>(hashOf(word)%64)&1 != 0 || slices.ContainsFunc(d.ranges, func(r target.Range) bool { return r.Overlaps(word, 8) })
}
