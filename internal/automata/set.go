package automata

import (
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"
)

// A Set is a set of bytes.
type Set [4]uint64

// Range returns the bytes from lo to hi inclusive.
func Range(lo, hi byte) (s Set) {
	for c := int(lo); c <= int(hi); c++ {
		s[c>>6] |= 1 << (c & 63)
	}
	return s
}

// Byte returns the set of one byte.
func Byte(c byte) Set { return Range(c, c) }

// Any returns the set of all bytes.
func Any() Set { return Set{}.Not() }

// Has reports whether c is in the set.
func (s *Set) Has(c byte) bool { return s[c>>6]>>(c&63)&1 != 0 }

// Not returns the complement.
func (s Set) Not() Set { return Set{^s[0], ^s[1], ^s[2], ^s[3]} }

// Or returns the union.
func (s Set) Or(t Set) Set { return Set{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]} }

// And returns the intersection.
func (s Set) And(t Set) Set { return s.Not().Or(t.Not()).Not() }

// Len counts the bytes.
func (s Set) Len() int { return Bits(s[:]).Len() }

// Ranges spells the runs of the set between brackets.
func (s Set) Ranges(spell func(byte) string) string {
	var b strings.Builder
	for lo := 0; lo < 256; lo++ {
		if !s.Has(byte(lo)) {
			continue
		}
		hi := lo
		for hi < 255 && s.Has(byte(hi+1)) {
			hi++
		}
		if b.WriteString(spell(byte(lo))); hi > lo {
			b.WriteString("-" + spell(byte(hi)))
		}
		lo = hi
	}
	return "[" + b.String() + "]"
}

// String spells the set for a person.
func (s Set) String() string {
	spell := func(c byte) string {
		if strings.IndexByte(`[]^-`, c) >= 0 {
			return `\` + string(rune(c))
		}
		return Escape(string([]byte{c}), 0)
	}
	switch n := s.Len(); {
	case n == 256:
		return "any byte"
	case n == 1:
		for c := range Bits(s[:]).All() {
			return Char(c).String()
		}
	case n > 128:
		return "[^" + s.Not().Ranges(spell)[1:]
	}
	return s.Ranges(spell)
}

// Escape spells bytes in printable ASCII, as between the given quotes in RAPID.
func Escape(text string, quote byte) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		switch {
		case c == '\n' || c == '\r' || c == '\t':
			b.WriteString(strconv.QuoteRune(rune(c))[1:3])
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\x%02x`, c)
		case c == quote || c == '\\':
			b.Write([]byte{'\\', c})
		default:
			b.WriteByte(c)
		}
	}
	return b.String()
}

// Bits is a set of elements.
type Bits []uint64

// NewBits returns an empty set with room for n.
func NewBits(n int) Bits { return make(Bits, (n+63)/64) }

// Has reports whether i is in the set.
func (b Bits) Has(i int32) bool { return b[i>>6]>>(i&63)&1 != 0 }

// Add puts i in the set.
func (b Bits) Add(i int32) { b[i>>6] |= 1 << (i & 63) }

// Len counts the members.
func (b Bits) Len() (n int) {
	for _, w := range b {
		n += bits.OnesCount64(w)
	}
	return n
}

// All yields the members in order.
func (b Bits) All() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for i, w := range b {
			for ; w != 0; w &= w - 1 {
				if !yield(int32(i<<6 + bits.TrailingZeros64(w))) {
					return
				}
			}
		}
	}
}
