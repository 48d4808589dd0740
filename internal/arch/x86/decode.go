// Package x86 decodes instructions, mending what x86asm gets wrong, and lays out the vector registers.
package x86

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/ctype"
)

// MaxLen is the length of the longest instruction.
const MaxLen = 15

// A Flow says how an instruction passes control on.
type Flow uint8

// The flows. A Plain instruction, which may be a return or an indirect jump,
// means the same anywhere once its displacement is adjusted.
const (
	Plain        Flow = iota
	Nop               // does nothing
	Jump              // to Target
	Branch            // to Target, if condition Cond holds
	Call              // to Target
	CallIndirect      // pushes its own end, so it cannot be moved
	Other             // depends on its own address in some other way
)

// An Inst is a decoded instruction.
type Inst struct {
	Len    int
	Flow   Flow
	Cond   byte   // the low four bits of a Branch's opcode
	Target uint64 // of a Jump, a Branch, a Call or an Other

	// Disp is the offset in the instruction of a 32-bit displacement from its end, or 0.
	Disp int

	Ends     bool // it never goes on to the next instruction
	Indirect bool // it jumps or calls through a register or memory
	Kernel   bool // it enters the kernel on purpose
	Repeats  bool // it is a string instruction that can be interrupted half done
}

var errShort = errors.New("truncated instruction")

// Decode decodes the instruction that starts code, which is at addr. The mode is 32 or 64.
func Decode(code []byte, addr uint64, mode int) (Inst, error) {
	if len(code) >= 4 && bytes.HasPrefix(code, []byte{0xf3, 0x0f, 0x1e}) && code[3]&^1 == 0xfa {
		return Inst{Len: 4, Flow: Nop}, nil // endbr64 or endbr32, which x86asm lacks
	}
	if n := newerLength(code, mode); n != 0 {
		return Inst{Len: n}, nil
	}
	if rest := bytes.TrimLeft(code, "\x26\x2e\x36\x3e\x64\x65\x67"); len(rest) > 1 &&
		(rest[0] == 0xc4 || rest[0] == 0xc5 || rest[0] == 0x62) && (mode == 64 || rest[1] >= 0xc0) {
		return decodeVector(code, len(code)-len(rest), mode)
	}
	x, err := x86asm.Decode(code, mode)
	if err == nil && x.Op == 0 {
		err = x86asm.ErrUnrecognized
	}
	if err != nil {
		return Inst{}, err
	}
	in := Inst{Len: x.Len}
	rel, relative := x.Args[0].(x86asm.Rel)
	switch x.Op {
	case x86asm.JMP, x86asm.LJMP:
		in.Ends, in.Indirect = true, !relative
	case x86asm.RET, x86asm.LRET:
		in.Ends = true
	case x86asm.SYSCALL, x86asm.SYSENTER, x86asm.INT, x86asm.HLT, x86asm.UD2:
		in.Kernel = true
	}
	if last := code[x.Len-1]; x.Args[0] != nil && last >= 0xa4 && last <= 0xaf && x.Opcode>>24 == uint32(last) {
		in.Repeats = bytes.IndexByte(code[:x.Len], 0xf3) >= 0 || bytes.IndexByte(code[:x.Len], 0xf2) >= 0
	}
	opcode := bytes.TrimPrefix(code[:max(x.PCRelOff, 1)], []byte{0x0f})
	switch {
	case x.Op == x86asm.NOP:
		in.Flow = Nop
	case !relative && (x.Op == x86asm.CALL || x.Op == x86asm.LCALL):
		in.Flow, in.Disp = CallIndirect, x.PCRelOff
	case !relative:
		in.Disp = x.PCRelOff
	case x.Op == x86asm.JMP:
		in.Flow = Jump
	case x.Op == x86asm.CALL:
		in.Flow = Call
	case len(opcode) > 0 && (opcode[len(opcode)-1]&0xf0 == 0x70 || opcode[len(opcode)-1]&0xf0 == 0x80):
		in.Flow, in.Cond = Branch, opcode[len(opcode)-1]&0xf
	default:
		in.Flow = Other
	}
	if relative {
		in.Target = ctype.IntRep(mode/8, false, false).Wrap(addr + uint64(x.Len) + uint64(rel))
	}
	return in, nil
}

// Operands is x86asm.Decode, for code that Decode has measured. That leaves %rip out of a vector instruction's operand.
func (in Inst) Operands(code []byte, mode int) (x x86asm.Inst, ok bool) {
	x, err := x86asm.Decode(code, mode)
	if err != nil || x.Len != in.Len {
		return x86asm.Inst{Len: in.Len}, false
	}
	for i, arg := range x.Args {
		if m, ok := arg.(x86asm.Mem); ok && in.Disp != 0 && m.Base == 0 {
			m.Base = x86asm.RIP
			x.Args[i] = m
		}
	}
	return x, true
}

// decodeVector measures a VEX or EVEX instruction, whose prefix is at code[at].
// Their encoding is regular, and x86asm gets some of their lengths wrong.
func decodeVector(code []byte, at, mode int) (in Inst, err error) {
	var padded [2 * MaxLen]byte
	copy(padded[:], code)
	table := padded[at+1] & 7
	switch padded[at] {
	case 0xc5:
		at, table = at+2, 1
	case 0xc4:
		at += 3
	default:
		at += 4
	}
	if at > MaxLen {
		return in, errShort
	}
	opcode, modrm := padded[at], padded[at+1]
	if at++; table != 1 || opcode != 0x77 { // vzeroupper and vzeroall have no operands
		mod, base := modrm>>6, modrm&7
		if at++; mod != 3 && base == 4 {
			base = padded[at] & 7
			at++
		} else if mod == 0 && base == 5 && mode == 64 {
			in.Disp = at
		}
		if mod == 2 || mod == 0 && base == 5 {
			at += 4
		} else if mod == 1 {
			at++
		}
		if table == 3 || table == 1 && bytes.IndexByte([]byte{0x70, 0x71, 0x72, 0x73, 0xc2, 0xc4, 0xc5, 0xc6}, opcode) >= 0 {
			at++
		}
	}
	if in.Len = at; at > len(code) {
		return in, errShort
	}
	return in, nil
}

// Taken reports whether a Branch is taken under the given flags register.
func (in Inst) Taken(flags uint64) bool {
	flag := func(bit int) bool { return flags>>bit&1 != 0 }
	carry, parity, zero, sign, overflow := flag(0), flag(2), flag(6), flag(7), flag(11)
	holds := [8]bool{overflow, carry, zero, carry || zero, sign, parity, sign != overflow, zero || sign != overflow}[in.Cond>>1]
	return holds != (in.Cond&1 != 0)
}

// Relocate returns Plain instruction code, which is at from, as it must be at to. It fails if that is too far.
func (in Inst) Relocate(code []byte, from, to uint64) ([]byte, bool) {
	moved := bytes.Clone(code[:in.Len])
	if in.Disp == 0 {
		return moved, true
	}
	field := moved[in.Disp : in.Disp+4]
	disp := int64(int32(ctype.Uint(field, false))) + int64(from-to)
	ctype.PutUint(field, uint64(disp), false)
	return moved, disp == int64(int32(disp))
}

// AppendJump appends a five-byte jump to code that starts at base. It fails if the target is too far.
func AppendJump(code []byte, base, target uint64, mode int) ([]byte, bool) {
	disp := int64(target - (base + uint64(len(code)) + 5))
	return append(code, 0xe9, byte(disp), byte(disp>>8), byte(disp>>16), byte(disp>>24)), mode == 32 || disp == int64(int32(disp))
}

// LongestCall is the length of the longest call that compilers make.
const LongestCall = 8

// EndsInCall reports whether the last bytes of code can be a call, as those before a return address are.
func EndsInCall(code []byte, mode int) bool {
	for i := range code {
		if in, err := Decode(code[i:], 0, mode); err == nil && i+in.Len == len(code) && (in.Flow == Call || in.Flow == CallIndirect) {
			return true
		}
	}
	return false
}

// Text returns the instruction that starts code in AT&T syntax, and its length. What cannot be named is given as bytes.
func Text(code []byte, addr uint64, mode int, symbol func(uint64) (name string, start uint64)) (string, int) {
	in, err := Decode(code, addr, mode)
	if err != nil {
		in.Len = 1
	}
	switch x, known := in.Operands(code, mode); {
	case err == nil && in.Flow == Nop && in.Len == 4 && code[0] == 0xf3:
		return map[byte]string{0xfa: "endbr64", 0xfb: "endbr32"}[code[3]], in.Len
	case bytes.HasPrefix(code, []byte{0xc5, 0xf8, 0x77}):
		return "vzeroupper", in.Len
	case bytes.HasPrefix(code, []byte{0xc5, 0xfc, 0x77}):
		return "vzeroall", in.Len
	case err == nil && known:
		return x86asm.GNUSyntax(x, addr, symbol), in.Len
	}
	return fmt.Sprintf(".byte %# x", code[:in.Len]), in.Len
}

// newerLength returns that of a plain instruction on registers that x86asm lacks, such as rdpid, rdseed, rdpkru and rdssp, or else 0.
func newerLength(code []byte, mode int) int {
	n := 0
	if n < len(code) && (code[n] == 0xf3 || code[n] == 0x66) {
		n++
	}
	if n < len(code) && mode == 64 && code[n]&0xf0 == 0x40 {
		n++
	}
	if len(code) < n+3 || code[n] != 0x0f {
		return 0
	}
	switch opcode, operands := code[n+1], code[n+2]; {
	case opcode == 0xc7 && operands >= 0xf8, opcode == 0x1e && operands&0xf8 == 0xc8:
	case opcode == 0x01 && n == 0 && slices.Contains([]byte{0xe8, 0xee, 0xef, 0xfd}, operands):
	default:
		return 0
	}
	return n + 3
}
