package engine

import (
	"encoding/binary"
	"math/bits"

	"github.com/cqct/cqct/internal/automata"
)

// A wordCheck holds the bits that are the same in every match of eight bytes of a segment.
type wordCheck struct{ mask, value uint64 }

// A segmentCheck is all that verifying most segments needs, close together.
type segmentCheck struct {
	last   wordCheck
	length int32
	words  int32 // where the checks of the earlier words start, from the last backwards
	exact  bool  // the words decide, as they do for literals with or without case
	report int32 // if it leads from a start to one watched element, that element; or else -1
}

func (s *sieve) compileChecks() {
	common := make([]wordCheck, len(s.sets))
	for i, set := range s.sets {
		common[i] = commonBits(set)
	}
	for _, seg := range s.segments {
		c := segmentCheck{length: int32(len(seg.sets)), words: int32(len(s.words)), exact: true, report: -1}
		if n := &s.nodes[seg.target]; seg.source < 0 && len(n.watched) == 1 {
			c.report = n.watched[0]
		}
		for end := len(seg.sets); end > 0; end -= 8 {
			var w wordCheck
			for _, set := range seg.sets[max(0, end-8):end] {
				w.mask = w.mask>>8 | common[set].mask<<56
				w.value = w.value>>8 | common[set].value<<56
				c.exact = c.exact && len(s.exact[set]) == 256>>bits.OnesCount64(common[set].mask)
			}
			if end == len(seg.sets) {
				c.last = w
			} else {
				s.words = append(s.words, w)
			}
		}
		s.checks = append(s.checks, c)
	}
}

// commonBits returns the bits on which all the bytes of a set agree.
func commonBits(set automata.Set) wordCheck {
	all, some := uint64(0xff), uint64(0)
	for c := range automata.Bits(set[:]).All() {
		all &= uint64(c)
		some |= uint64(c)
	}
	return wordCheck{mask: 0xff &^ (all ^ some), value: all}
}

// search finds the segments that lie in the run. It gives up if that takes longer than a stream would.
func (s *sieve) search() bool {
	// A unit is the look at an entry, or at four bytes of a segment. A stream's visit to a node costs about four for a block.
	allowance := min(max(len(s.nodes)/2, blockBytes/4), 4*blockBytes)
	s.budget = 4 * allowance
	for from := 0; from < len(s.in) && s.budget >= 0; from += blockBytes {
		s.budget += allowance
		text := s.in[from:]
		if len(text) < len(s.padded) {
			copy(s.padded[:], text)
			text = s.padded[:]
		}
		for _, t := range s.tables {
			for phase := 0; phase < 4; phase += t.stride {
				s.searchBlock(t, (*window)(text[phase:]), from+phase)
			}
		}
		if s.short != nil {
			s.searchShort((*window)(text), from)
		}
	}
	return s.budget >= 0
}

// searchBlock looks for a table's keys at every fourth byte of a block, which lies at a place in the run.
// Whatever follows the run may pass for a key, but is not verified.
func (s *sieve) searchBlock(t *keyTable, text *window, from int) {
	s.kernel.sample(&t.filter, text, &s.sampled)
	// Listing the places first keeps the unpredictable branches apart from the loads that miss the cache.
	n := 0
	for w, word := range &s.sampled.passed {
		for ; word != 0; word &= word - 1 {
			s.places[n] = uint16(w<<6+bits.TrailingZeros64(word)) * 4
			n++
		}
	}
	for _, at := range s.places[:n] {
		if s.budget < 0 || from+int(at) >= len(s.in) {
			return
		}
		key := binary.LittleEndian.Uint64(text[at:]) & t.mask
		entries := t.lookUp(key)
		s.budget -= len(entries)
		for _, e := range entries {
			if e.key == key {
				s.budget -= s.verify(e.segment, from+int(at)-int(e.offset)) / 4
			}
		}
	}
}

// searchShort looks for the segments that have no keys, at every byte of a block.
func (s *sieve) searchShort(text *window, from int) {
	s.kernel.shuffle(&s.short.halves, text, &s.shuffled)
	for at := range automata.Bits(s.shuffled.passed[:]).All() {
		if from+int(at) >= len(s.in) {
			return
		}
		for buckets := s.shuffled.buckets[at]; buckets != 0; buckets &= buckets - 1 {
			for _, e := range s.short.buckets[bits.TrailingZeros8(buckets)] {
				s.budget -= 1 + s.verify(e.segment, from+int(at-e.offset))/4
			}
		}
	}
}

// verify notes a segment if it matches from a place on. It returns about how many bytes it compared.
func (s *sieve) verify(i int32, from int) int {
	check, in := &s.checks[i], s.in
	end := from + int(check.length)
	if from < 0 || end > len(in) {
		return 0
	}
	byWords := from >= 8 // the first word may start before the segment
	if byWords {
		if binary.LittleEndian.Uint64(in[end-8:])&check.last.mask != check.last.value {
			return 0
		}
		for at, w := end-16, check.words; at+8 > from; at, w = at-8, w+1 {
			if binary.LittleEndian.Uint64(in[at:])&s.words[w].mask != s.words[w].value {
				return (end - at) / 4
			}
		}
	}
	if !byWords || !check.exact {
		for j, set := range s.segments[i].sets {
			if !s.sets[set].Has(in[from+j]) {
				return end - from
			}
		}
	}
	if check.report >= 0 {
		s.events = append(s.events, newEvent(end-1, check.report))
	} else {
		s.arrivals = append(s.arrivals, uint64(end-1)<<32|uint64(i))
	}
	return end - from
}
