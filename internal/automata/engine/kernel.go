package engine

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// A kernel is the inner loops of the stream engine and the sieve for one instruction set. The one in Go defines them.
type kernel struct {
	name string
	// transpose gathers each bit of a block's bytes into a vector of its own.
	transpose func(first *vector, text *[blockBytes]byte)
	choose    func(vectors *vector, choices []choice)
	merge     func(to, from *vector)
	// sweep visits the pending groups in order. It returns the first that is special, or -1 at the end.
	sweep   func(*stream) int
	sample  func(*filter, *window, *sampling)
	shuffle func(*halves, *window, *shortSampling)
}

// kernels lists those that this CPU can run, fastest first.
func kernels() []kernel {
	return append(vectorKernels(), kernel{"bits", transposeGo, chooseGo, mergeGo, sweepGo, sampleGo, shuffleGo})
}

// kernelOf returns the kernel that an engine's name asks for, or for no name the fastest.
func kernelOf(engine string) (kernel, bool) {
	for _, k := range kernels() {
		if engine == "" || engine == k.name {
			return k, true
		}
	}
	return kernel{}, false
}

func (v *vector) at(offset uint32) *vector { return (*vector)(unsafe.Add(unsafe.Pointer(v), offset)) }

func transposeGo(first *vector, text *[blockBytes]byte) {
	out := (*[8]vector)(unsafe.Pointer(first))
	*out = [8]vector{}
	for i := 0; i < blockBytes; i += 8 {
		x := binary.LittleEndian.Uint64(text[i:])
		for bit := range out {
			// The product gathers the low bit of each byte in its top byte.
			out[bit][i>>6] |= (x >> bit & 0x0101010101010101) * 0x0102040810204080 >> 56 << (i & 63)
		}
	}
}

func chooseGo(vectors *vector, choices []choice) {
	for _, c := range choices {
		to, set, unset := vectors.at(c.to), vectors.at(c.set), vectors.at(c.unset)
		for w, plane := range vectors.at(c.plane) {
			to[w] = set[w]&plane | unset[w]&^plane
		}
	}
}

func mergeGo(to, from *vector) {
	for w := 0; w < len(to); w += 4 {
		to[w] |= from[w]
		to[w+1] |= from[w+1]
		to[w+2] |= from[w+2]
		to[w+3] |= from[w+3]
	}
}

func sweepGo(s *stream) int {
	moved, out := &s.vectors[scratch], &s.vectors[scratch+1]
	for s.word < s.words {
		word := s.pending[s.word]
		if word == 0 {
			s.word++
			continue
		}
		index := s.word<<6 + bits.TrailingZeros64(word)
		if s.pending[s.word] = word & (word - 1); s.entries[index] < 0 {
			return index
		}
		g := &s.groups[index]
		in, carry := &s.vectors[g.slots[0]], uint64(0)
		for w, x := range in {
			moved[w], carry, in[w] = x<<1|carry, x>>63, 0
		}
		moved[s.skip>>6] |= uint64(s.carries[index]) << (s.skip & 63)
		s.carries[index] = 0
		member := s.code[s.entries[index]+2:]
		for _, k := range g.members {
			var any uint64
			for w, x := range s.vectorsAt.at(member[0]) {
				out[w] = x & moved[w]
				any |= out[w]
			}
			if member = member[3+2*member[2]:]; any != 0 {
				s.push(k, out)
			}
		}
	}
	return -1
}
