package scan

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Function is what is known of the ways into the code of an x86-64 function.
type Function struct {
	// Entries is where control can arrive other than from the instruction before. It is
	// sorted, and has an address once for each way that leads there.
	Entries []uint64

	// Jumps is the instructions, other than calls, that lead to a known address.
	Jumps []Instruction

	// Instructions is those of each part in turn.
	Instructions []Instruction

	// TakesLabels says that it jumps indirectly, and names addresses inside itself. It may compute others, which Entries lacks.
	TakesLabels bool

	parts []Code
}

// NewFunction decodes all parts of a function. Its jump tables are read from
// mem. Others is where code outside it may jump to, sorted.
func NewFunction(parts []Code, mem target.Memory, others []uint64) (*Function, error) {
	f := &Function{parts: parts}
	var mentioned []uint64
	indirect := false
	for _, part := range parts {
		from, _ := slices.BinarySearch(others, part.Addr)
		to, _ := slices.BinarySearch(others, part.End())
		f.Entries = append(f.Entries, others[from:to]...)
		f.Instructions = slices.Grow(f.Instructions, len(part.Bytes)/3+8)
		decoded := part.Addr
		for in := range part.Instructions {
			f.add(in)
			if addr, ok := in.mention(); ok {
				mentioned = append(mentioned, addr)
			}
			indirect = indirect || in.JumpsIndirect()
			decoded = in.End()
		}
		if decoded != part.End() {
			return nil, fmt.Errorf("the function has an instruction at %#x that cannot be decoded", decoded)
		}
	}
	for _, addr := range mentioned {
		if f.holds(addr) { // a label, perhaps
			f.Entries = append(f.Entries, addr)
			f.TakesLabels = f.TakesLabels || indirect && addr != parts[0].Addr
		}
		if indirect {
			f.readTable(mem, addr, ctype.S32LE, addr)
			f.readTable(mem, addr, ctype.U64LE, 0)
		}
	}
	slices.Sort(f.Entries)
	return f, nil
}

func (f *Function) add(in Instruction) {
	f.Instructions = append(f.Instructions, in)
	if in.Target == 0 {
		return
	}
	f.Entries = append(f.Entries, in.Target)
	if in.Flow != x86.Call {
		f.Jumps = append(f.Jumps, in)
	}
}

// readTable takes the words at addr for a jump table, for as long as they lead into the function.
// If mem can tell what is code, they may also lead to other code, such as a cold part that is not known.
func (f *Function) readTable(mem target.Memory, addr uint64, rep ctype.Rep, base uint64) {
	text, _ := mem.(interface{ IsCode(addr uint64) bool })
	elsewhere := 1 << 12
	for word := make([]byte, rep.Size()); mem.Read(addr, word) == nil; addr += uint64(len(word)) {
		to := base + rep.Wrap(ctype.Uint(word, false))
		switch {
		case f.holds(to) || f.holds(to-1):
			f.Entries = append(f.Entries, to)
		case text != nil && text.IsCode(to) && elsewhere > 0:
			elsewhere--
		default:
			return
		}
	}
}

func (f *Function) holds(addr uint64) bool {
	return slices.ContainsFunc(f.parts, func(c Code) bool { return c.Holds(addr) })
}

// From returns the code from an address to the end of its part. It fails unless an instruction starts there.
func (f *Function) From(addr uint64) (Code, bool) {
	if !slices.ContainsFunc(f.Instructions, func(in Instruction) bool { return in.Addr == addr }) {
		return Code{}, false
	}
	i := slices.IndexFunc(f.parts, func(c Code) bool { return c.Holds(addr) })
	return f.parts[i].From(addr), true
}

// EntriesIn returns those of Entries from low up to high.
func (f *Function) EntriesIn(low, high uint64) []uint64 {
	from, _ := slices.BinarySearch(f.Entries, low)
	to, _ := slices.BinarySearch(f.Entries, high)
	return f.Entries[from:to]
}
