package patch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

const jumpLen = 5

var (
	errNoInstruction = errors.New("no instruction of a known function starts there")
	errNoRoom        = errors.New("there is no room for a jump")
	errFixed         = errors.New("an instruction there cannot be moved")
	errEntered       = errors.New("other code jumps into the instructions that a jump would cover")
)

// A Code is instructions at an address.
type Code struct {
	Addr  uint64
	Bytes []byte
}

func (c Code) holds(addr uint64) bool { return addr-c.Addr < uint64(len(c.Bytes)) }

// A Function is what is known of the ways into a function's code.
type Function struct {
	parts   []Code
	starts  map[uint64]bool // of its instructions
	entries []uint64        // where control can arrive other than from the instruction before
	jumps   []jump
	err     error
}

// A jump is an instruction that ends at one address and may lead to another.
type jump struct{ end, to uint64 }

// NewFunction decodes all parts of a function. Its jump tables are read from
// mem. Others is where code outside it may jump to.
func NewFunction(parts []Code, mem target.Memory, others []uint64) *Function {
	f := &Function{parts: parts, starts: map[uint64]bool{}}
	var operands []uint64
	indirect := false
	for _, part := range parts {
		from, _ := slices.BinarySearch(others, part.Addr)
		to, _ := slices.BinarySearch(others, part.Addr+uint64(len(part.Bytes)))
		f.entries = append(f.entries, others[from:to]...)
		for code, pc := part.Bytes, part.Addr; len(code) > 0; {
			in, err := x86.Decode(code, pc, 64)
			if err != nil {
				f.err = fmt.Errorf("the function has an instruction at %#x that cannot be decoded", pc)
				return f
			}
			f.starts[pc], f.entries, indirect = true, append(f.entries, in.Target), indirect || in.Ends && in.Indirect
			if pc += uint64(in.Len); in.Disp != 0 {
				operands = append(operands, pc+uint64(int32(binary.LittleEndian.Uint32(code[in.Disp:]))))
			} else if in.Len > 4 && in.Flow == x86.Plain { // an absolute address comes last
				operands = append(operands, uint64(binary.LittleEndian.Uint32(code[in.Len-4:])))
			}
			if in.Target != 0 && in.Flow != x86.Call {
				f.jumps = append(f.jumps, jump{pc, in.Target})
			}
			code = code[in.Len:]
		}
	}
	if indirect {
		for _, addr := range operands {
			f.entries = append(f.entries, addr) // a label, perhaps
			f.readTable(mem, addr, ctype.S32LE, addr)
			f.readTable(mem, addr, ctype.U64LE, 0)
		}
	}
	slices.Sort(f.entries)
	return f
}

// readTable takes the words at addr for a jump table, for as long as they lead into the function.
func (f *Function) readTable(mem target.Memory, addr uint64, rep ctype.Rep, base uint64) {
	for word := make([]byte, rep.Size()); mem.Read(addr, word) == nil; addr += uint64(len(word)) {
		to := base + rep.Wrap(ctype.Uint(word, false))
		if !slices.ContainsFunc(f.parts, func(c Code) bool { return to-c.Addr <= uint64(len(c.Bytes)) }) {
			return
		}
		f.entries = append(f.entries, to)
	}
}

// Jumps returns, sorted, all that the near jumps and calls in some code may lead to, wherever its instructions start.
func Jumps(text Code) (targets []uint64) {
	code := text.Bytes
	for i := 1; i+jumpLen <= len(code); i++ {
		if code[i]&^1 == 0xe8 || code[i-1] == 0x0f && code[i]&0xf0 == 0x80 {
			if to := text.Addr + uint64(i+jumpLen) + uint64(int32(binary.LittleEndian.Uint32(code[i+1:]))); text.holds(to) {
				targets = append(targets, to)
			}
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// A Site is the whole instructions that a jump to a gate would cover.
type Site struct {
	Addr  uint64
	code  []byte
	insts []x86.Inst
	whole bool // jumps among them stay among the copies
}

// Covers reports whether addr is among the site's instructions, past their start.
func (s *Site) Covers(addr uint64) bool { return addr-s.Addr-1 < uint64(len(s.code)-1) }

// Repeats reports whether a thread can stop at the site with its first instruction half done.
func (s *Site) Repeats() bool { return s.insts[0].Repeats }

// IsIn reports whether memory has the site's instructions.
func (s *Site) IsIn(mem target.Memory) bool {
	now := make([]byte, len(s.code))
	return mem.Read(s.Addr, now) == nil && slices.Equal(now, s.code)
}

// Site returns the site at an address, or says why a jump cannot go there.
// The site may reach past a return into padding, of which there may be some in the bytes after that part of the function.
func (f *Function) Site(addr uint64, after []byte) (*Site, error) {
	if f.err != nil {
		return nil, f.err
	}
	if !f.starts[addr] {
		return nil, errNoInstruction
	}
	part := f.parts[slices.IndexFunc(f.parts, func(c Code) bool { return c.holds(addr) })]
	s, code := &Site{Addr: addr}, part.Bytes[addr-part.Addr:]
	own := len(code)
	code = slices.Concat(code[:min(own, 2*x86.MaxLen)], after[:min(len(after), x86.MaxLen)])
	for n, ended := 0, false; n < jumpLen; s.code = code[:n] {
		in, err := x86.Decode(code[n:], addr+uint64(n), 64)
		switch {
		case err != nil || ended && !isPadding(in, code[n]) || !ended && n >= own:
			return nil, errNoRoom
		case !ended && (in.Flow >= x86.CallIndirect || in.Kernel):
			return nil, errFixed
		}
		s.insts, n, ended = append(s.insts, in), n+in.Len, ended || in.Ends
	}
	if i, _ := slices.BinarySearch(f.entries, addr+1); i < len(f.entries) && s.Covers(f.entries[i]) {
		return nil, errEntered
	}
	return s, nil
}

// isPadding reports whether an instruction is one that fills the gaps in code. An endbr64 starts another function.
func isPadding(in x86.Inst, first byte) bool {
	return in.Flow == x86.Nop && first != 0xf3 || first == 0xcc
}
