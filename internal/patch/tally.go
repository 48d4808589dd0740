package patch

import (
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
)

// A gate's table of callers is buckets, each the address of a list of cells. A cell is a count, a return address and the next cell.
const (
	buckets   = 32
	TableSize = 8 * buckets
	CellSize  = 24
)

// Bucket returns the address of the bucket for a return address.
func Bucket(table, back uint64) uint64 { return table + 8*((back^back>>5)%buckets) }

// Cell returns a cell with a count of 0.
func Cell(back, next uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(make([]byte, 8), back), next)
}

// tally emits the counting of a call in its caller's cell, and returns the offset just after the instruction that commits it.
func (g *Gate) tally(a *assembler) int {
	const stackPointer = 7
	a.register(stackPointer)
	a.emit("\x48\x8b\x10" + // mov (%rax),%rdx
		"\x89\xd0\xc1\xe8\x05\x31\xd0\x83\xe0\x1f") // mov %edx,%eax; shr $5,%eax; xor %edx,%eax; and $31,%eax
	a.emit64("\x48\xbe", g.Callers-16) // movabs $table-16,%rsi
	a.emit("\x48\x8d\x34\xc6" +        // lea (%rsi,%rax,8),%rsi
		"\x48\x8b\x76\x10" + // 1: mov 16(%rsi),%rsi
		"\x48\x85\xf6\x75\x01\xcc" + // test %rsi,%rsi; jnz 2f; int3
		"\x48\x3b\x56\x08\x75\xf0" + // 2: cmp 8(%rsi),%rdx; jne 1b
		"\x48\x8b\x06" + // mov (%rsi),%rax
		"\x48\x8d\x48\x01\xf0\x48\x0f\xb1\x0e") // 3: lea 1(%rax),%rcx; lock cmpxchg %rcx,(%rsi)
	counted := len(a.code)
	a.emit("\x75\xf5") // jnz 3b
	return counted
}

// Entry returns the site at a function's first instruction, which only calls will reach: any loop that
// comes back to it is displaced whole. The site may reach into padding, the bytes after the function.
func (f *Function) Entry(addr uint64, padding []byte) (*Site, error) {
	const longest = 512
	if f.err != nil {
		return nil, f.err
	} else if !f.starts[addr] {
		return nil, errNoInstruction
	}
	part := f.parts[slices.IndexFunc(f.parts, func(c Code) bool { return c.holds(addr) })]
	own := part.Bytes[addr-part.Addr:]
	code, end := slices.Concat(own, padding[:min(len(padding), 16)]), jumpLen
	// No way may be left into the original loop, whose jump back would land in ours.
	inside := map[uint64]int{} // how many of the displaced jumps lead to each address
	for before := 0; before != end; {
		before = end
		clear(inside)
		for _, j := range f.jumps {
			if j.to-addr < uint64(end) && j.end-addr <= min(longest, uint64(len(own))) {
				inside[j.to], end = inside[j.to]+1, max(end, int(j.end-addr))
			} else if j.to == addr {
				return nil, errEntered
			}
		}
	}
	s := &Site{Addr: addr, whole: true}
	for n := 0; n < end; s.code = code[:n] {
		in, err := x86.Decode(code[n:], addr+uint64(n), 64)
		switch {
		case err != nil || n >= len(own) && !isPadding(in, code[n]):
			return nil, errNoRoom
		case n < len(own) && (in.Flow >= x86.CallIndirect || in.Kernel) || in.Flow == x86.Call && n+in.Len < end:
			return nil, errFixed
		}
		s.insts, n = append(s.insts, in), n+in.Len
	}
	for _, to := range f.entries {
		if s.Covers(to) {
			if inside[to]--; inside[to] < 0 {
				return nil, errEntered
			}
		}
	}
	return s, nil
}
