package interp

import (
	"fmt"
	"iter"
	"unsafe"

	"github.com/cqct/cqct/internal/bulk"
)

// Limits on recursion. Passing one is an error that a script can catch.
const (
	MaxCalls  = 4000000 // in progress; they are counted only when the stack is full
	MaxStack  = 1 << 25 // values; a small function takes about four a call
	MaxLevels = 10000   // calls from Go into the script, one inside another

	reserve = 1 << 14 // more of each, for the error handler to run in

	firstStack = 512
)

// grow makes the stack hold at least n values, and one to spare.
func (m *Interp) grow(n int) error {
	switch {
	case n < len(m.stack)-1:
		return nil
	case m.raising > 0 && n < cap(m.stack)-1:
		m.stack = m.stack[:cap(m.stack)]
		return nil
	case n >= MaxStack-1:
		return fmt.Errorf("%w: the stack holds at most %d values", ErrOverflow, MaxStack)
	}
	// Copying, under the collector's write barrier, is most of what deep recursion costs: so grow in big steps.
	size := min(4*len(m.stack), MaxStack)
	if size > MaxCalls {
		calls := 1
		for range m.frames(m.base, m.ip) {
			calls++
		}
		if calls > MaxCalls {
			return fmt.Errorf("%w: calls nest deeper than %d", ErrOverflow, MaxCalls)
		}
		// If the calls to come are like these, the stack is next full just past the limit.
		size = min(3*n, n*MaxCalls/calls+n/16, MaxStack)
	}
	size = max(size, n+2)
	room := size
	if size > reserve {
		room += reserve
	}
	if err := bulk.Check(uint64(room) * uint64(valueSize)); err != nil {
		return fmt.Errorf("%w: %w", ErrOverflow, err)
	}
	larger := bulk.Make[Value](room)
	copy(larger, m.stack)
	m.stack = larger[:size]
	return nil
}

// frames yields the closure and the next instruction of the frame at base, and of its callers in the same level.
func (m *Interp) frames(base int, ip *instr) iter.Seq2[*closure, *instr] {
	return func(yield func(*closure, *instr) bool) {
		for base > 0 && m.stack[base-1].P != &m.gate.Header && yield((*closure)(unsafe.Pointer(m.stack[base-1].P)), ip) {
			word := m.stack[base-1].N
			if word&marked != 0 {
				word = m.marks[word&^marked].word
			}
			base, ip = m.caller(base, word)
		}
	}
}
