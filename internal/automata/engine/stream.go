package engine

import (
	"math/bits"
	"unsafe"

	"github.com/cqct/cqct/internal/automata"
)

// A stream is the bit-parallel engine. Its bits run along the input: a vector holds one node's
// output for a whole block, and is the vector of its inputs, moved on by one, and-ed with that of its byte set.
// Nodes are visited once a block, each after its inputs, so the graph may have no cycles but self-loops.
// A node whose inputs were quiet for the whole block is not visited at all, which is nearly all of a set of sparse rules.
//
// A short block lies at the end of its vectors, so that the top bit is always the state to carry on.
type stream struct {
	memory
	plan
	kernel kernel
	frame
	text    [blockBytes]byte
	vectors []vector
	pending automata.Bits // the groups to visit in this block
	carries []byte        // for each group, whether it is enabled at the block's first byte
	tops    []int32
	skip    int // the unused bits at the start of this block
}

const (
	blockBytes  = 4096
	vectorBytes = blockBytes / 8
)

type vector [blockBytes / 64]uint64

// The vectors that have fixed places.
const (
	zeros      = iota
	valid      // the bits that stand for input
	firstBit   // the first of those
	scratch    // two, for the kernel
	_          //
	planes     // eight: each bit of every byte
	fixedCount = planes + 8
)

// A frame is what a kernel works on. The assembly knows its layout through go_asm.h.
type frame struct {
	vectorsAt *vector
	codeAt    *uint32
	entriesAt *int32
	pendingAt *uint64
	carriesAt *byte
	topsAt    *int32
	words     int // of pending
	word      int // the first that may not be empty
	topCount  int
}

func newStream(g *graph, p plan, k kernel) *stream {
	s := &stream{memory: newMemory(g), plan: p, kernel: k, skip: -1}
	raw := make([]uint64, (s.vectorCount+1)*len(vector{}))
	aligned := unsafe.Add(unsafe.Pointer(&raw[0]), -uintptr(unsafe.Pointer(&raw[0]))&63)
	s.vectors = unsafe.Slice((*vector)(aligned), s.vectorCount)
	s.pending, s.carries, s.tops = automata.NewBits(len(s.groups)), make([]byte, len(s.groups)), make([]int32, len(g.nodes)+1)
	s.frame = frame{vectorsAt: &s.vectors[0], codeAt: unsafe.SliceData(s.code), entriesAt: &s.entries[0], pendingAt: &s.pending[0],
		carriesAt: &s.carries[0], topsAt: &s.tops[0], words: len(s.pending)}
	return s
}

func (s *stream) run(in []byte, events []event) []event {
	for at := 0; at < len(in); at += blockBytes {
		s.begin(in[at:min(at+blockBytes, len(in))])
		for {
			g := s.kernel.sweep(s)
			if g < 0 {
				break
			}
			events = s.special(int32(g), events, at-s.skip)
		}
		s.high = append(s.high[:0], s.tops[:s.topCount]...)
	}
	return events
}

// begin computes a block's byte sets, and schedules the groups that the last block left enabled.
func (s *stream) begin(in []byte) {
	if skip := blockBytes - len(in); skip != s.skip {
		s.skip, s.vectors[valid], s.vectors[firstBit] = skip, vector{}, vector{}
		s.vectors[valid].fill(skip, blockBytes)
		s.vectors[firstBit].fill(skip, skip+1)
	}
	text := &s.text
	if s.skip == 0 {
		text = (*[blockBytes]byte)(in)
	} else {
		copy(text[s.skip:], in)
	}
	s.kernel.transpose(&s.vectors[planes], text)
	s.kernel.choose(&s.vectors[0], s.choices)

	s.word, s.topCount = 0, 0
	s.vectors[s.groups[0].slots[0]], s.carries[0] = s.vectors[valid], 1
	copy(s.pending, s.eager)
	for _, k := range s.high {
		for _, g := range s.enables[k] {
			s.pending.Add(g)
			s.carries[g] |= enabled
		}
		if g := s.keeps[k]; g > 0 {
			s.pending.Add(g)
			s.carries[g] |= kept
		}
	}
}

// The bits of a group's carry.
const (
	enabled = 1 << iota // an input was high at the end of the last block
	kept                // its own node was
)

// special evaluates a group that the kernel leaves to Go. Bit i of a vector is at place base+i in the chunk.
func (s *stream) special(index int32, events []event, base int) []event {
	g, carry := &s.groups[index], s.carries[index]
	n, out := &s.nodes[g.members[0]], &s.vectors[scratch]
	in := &s.vectors[g.slots[0]]
	switch {
	case g.watch:
		for at := range automata.Bits(in[:]).All() {
			events = n.emit(events, base+int(at))
		}
	case n.Kind == automata.STE:
		s.loop(n, in, &s.vectors[s.sets[n.set]], out, carry)
	case n.Kind == automata.Counter:
		s.count(n, &s.values[g.members[0]], in, &s.vectors[g.slots[1]], out)
	default:
		*out = *in
		for _, slot := range g.slots[1:] {
			for w, x := range &s.vectors[slot] {
				out[w] &= x
			}
		}
		if n.inverts() {
			for w, x := range &s.vectors[valid] {
				out[w] ^= x
			}
		}
	}
	for _, slot := range g.slots {
		s.vectors[slot] = vector{}
	}
	if s.carries[index] = 0; !g.watch && !n.OnlyLast && *out != (vector{}) {
		s.push(g.members[0], out)
	}
	return events
}

// push hands a node's output, which is not empty, to the groups that it feeds.
func (s *stream) push(k int32, out *vector) {
	if out[len(out)-1]>>63 != 0 {
		s.tops[s.topCount] = k
		s.topCount++
	}
	for _, p := range s.feeds[k] {
		s.kernel.merge(&s.vectors[s.groups[p.group].slots[p.port]], out)
		s.pending.Add(p.group)
	}
}

// loop evaluates a state that enables itself, or latches. Adding the places where it is entered to those
// where it can stay sends a carry through each stay.
func (s *stream) loop(n *node, in, set, out *vector, carry byte) {
	stay := set
	if n.Latch {
		stay = &s.vectors[valid]
	}
	first, bit := s.skip>>6, uint64(1)<<(s.skip&63)
	clear(out[:first])
	var enter, stayed uint64
	if carry&enabled != 0 || n.Start == automata.EveryByte {
		enter = bit
	}
	if carry&kept != 0 {
		stayed = bit
	}
	if n.Start == automata.EveryByte {
		in = &s.vectors[valid]
	}
	flood(out[first:], in[first:], set[first:], stay[first:], enter, stayed)
}

// flood is apart from loop so that all it needs stays in registers.
//
//go:noinline
func flood(out, in, set, stay []uint64, enter, stayed uint64) {
	in, set, stay = in[:len(out)], set[:len(out)], stay[:len(out)]
	for w, x := range in {
		m := stay[w]
		entered := ((x<<1|enter)&set[w] | stayed) & m
		high := ((entered + m) ^ m | entered) & m
		out[w], enter, stayed = high, x>>63, high>>63
	}
}

// count runs a counter from one high input to the next.
func (s *stream) count(n *node, value *int64, counts, resets, out *vector) {
	*out = vector{}
	latched := -1 // since where
	if n.Mode == automata.Latch && *value == n.Target {
		latched = s.skip
	}
	for w := range out {
		for either := counts[w] | resets[w]; either != 0; either &= either - 1 {
			bit := bits.TrailingZeros64(either)
			switch high := n.Tick(value, true, resets[w]>>bit&1 != 0); {
			case high && n.Mode != automata.Latch:
				out[w] |= 1 << bit
			case high && latched < 0:
				latched = w<<6 + bit
			case !high && latched >= 0:
				out.fill(latched, w<<6+bit)
				latched = -1
			}
		}
	}
	if latched >= 0 {
		out.fill(latched, blockBytes)
	}
}

// fill sets the bits from lo up to hi.
func (v *vector) fill(lo, hi int) {
	for lo < hi {
		n := min(hi-lo, 64-lo&63)
		v[lo>>6] |= ^uint64(0) >> (64 - n) << (lo & 63)
		lo += n
	}
}
