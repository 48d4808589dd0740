package x86

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// None is the number of a register that an address does not have.
const None = -1

// An Access is the operand in memory of a 64-bit instruction. Registers have the numbers of their encoding.
type Access struct {
	Base, Index, Scale int
	Disp               int64
	Relative           bool // to the end of the instruction
	InFS               bool

	Size    int  // at most; 0 if that is not known
	Counted bool // it is Size times rcx, upwards

	// Writes may be set for an instruction that only reads, but never the other way round.
	Reads, Writes bool
}

// The registers that have a part in addresses of their own accord.
const (
	StackPointer, FramePointer = 4, 5
	sourceIndex, destination   = 6, 7
)

// ErrAccess is the error for an instruction of which it is not known what memory it touches.
var ErrAccess = errors.New("its use of memory is not known")

// Accesses returns the memory that the instruction uses, but for what it pushes or pops.
func (in Inst) Accesses(code []byte) ([]Access, error) {
	code = code[:in.Len]
	if in.Flow == Nop || newerLength(code, 64) != 0 {
		return nil, nil
	}
	if at, ok := vectorPrefix(code); ok {
		return vectorAccess(code[:at], code[at:])
	}
	x, err := x86asm.Decode(code, 64)
	name := x.Op.String()
	switch {
	case err != nil || x.Op == x86asm.STD || x.Op == x86asm.XLATB || strings.HasPrefix(name, "MASKMOV"):
		return nil, ErrAccess
	case x.Op == x86asm.LEA || strings.HasPrefix(name, "PREFETCH"):
		return nil, nil
	}
	var all []Access
	for i, arg := range x.Args {
		m, inMemory := arg.(x86asm.Mem)
		if !inMemory {
			continue
		}
		_, bitInRegister := x.Args[1].(x86asm.Reg)
		absolute := m.Base == 0 && m.Index == 0 && m.Disp>>31 != 0 && m.Disp>>31 != -1 && m.Segment != x86asm.FS
		if x.AddrSize != 64 || m.Segment == x86asm.GS || absolute || strings.HasPrefix(name, "BT") && bitInRegister {
			return nil, ErrAccess
		}
		a := Access{Base: encodingOf(m.Base), Index: encodingOf(m.Index), Scale: int(m.Scale), Disp: int64(int32(m.Disp)), Size: x.MemBytes}
		a.Relative, a.InFS, a.Counted = m.Base == x86asm.RIP, m.Segment == x86asm.FS, in.Repeats
		a.Writes = x.Op == x86asm.XCHG || i == 0 && !hasPrefix(name, "TEST", "PUSH", "CALL", "JMP") && !compares(name)
		a.Reads = !a.Writes || !hasPrefix(name, "MOV", "SET", "STOS", "POP")
		if size, isString := stringSize(code, name); isString {
			a.Size = size
		}
		all = append(all, a)
	}
	return all, nil
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

func compares(name string) bool {
	return hasPrefix(name, "CMP", "SCAS") && !strings.HasPrefix(name, "CMPXCHG")
}

// stringSize returns that of the elements of a string instruction.
func stringSize(code []byte, name string) (int, bool) {
	if !hasPrefix(name, "MOVS", "STOS", "LODS", "SCAS", "CMPS") || len(name) != 5 || bytes.IndexByte(code, 0x0f) >= 0 {
		return 0, false
	}
	size := map[byte]int{'B': 1, 'W': 2, 'D': 4, 'Q': 8}[name[4]]
	return size, size != 0
}

func encodingOf(r x86asm.Reg) int {
	if r < x86asm.RAX || r > x86asm.R15 {
		return None
	}
	return int(r - x86asm.RAX)
}

// vectorPrefix returns where the VEX or EVEX prefix of a 64-bit instruction is, if it has one.
func vectorPrefix(code []byte) (int, bool) {
	rest := bytes.TrimLeft(code, "\x26\x2e\x36\x3e\x64\x65\x67")
	return len(code) - len(rest), len(rest) > 1 && (rest[0] == 0xc4 || rest[0] == 0xc5 || rest[0] == 0x62)
}

// A vector is the fields of a VEX or EVEX instruction.
type vector struct {
	table, simd, opcode byte // simd is the prefix that is implied: none, 66, f3 or f2
	other               int  // the register in vvvv
	wide                bool
	highIndex, highBase bool
	length              int
	evex, broadcast     bool
	operand             []byte // from ModRM on
}

func parseVector(code []byte) (v vector) {
	last := code[2]
	switch code[0] {
	case 0xc5:
		last = code[1] &^ 0x80
		v.table, v.length, code = 1, 16<<(last>>2&1), code[2:]
	case 0xc4:
		v.highIndex, v.highBase = code[1]&0x40 == 0, code[1]&0x20 == 0
		v.table, v.length, code = code[1]&7, 16<<(last>>2&1), code[3:]
	default:
		v.highIndex, v.highBase = code[1]&0x40 == 0, code[1]&0x20 == 0
		v.evex, v.broadcast = true, code[3]&0x10 != 0
		v.table, v.length, code = code[1]&7, 16<<(code[3]>>5&3), code[4:]
	}
	v.wide, v.other, v.simd = last&0x80 != 0, int(^last>>3&15), last&3
	v.opcode, v.operand = code[0], code[1:]
	return v
}

// The opcodes of each table that store, that gather or scatter, and that take a whole vector from memory whatever their prefix.
var (
	vectorStores = [4]string{1: "\x11\x13\x17\x29\x2b\x7e\x7f\x91\xae\xd6\xe7", 2: "\x2e\x2f\x63\x8a\x8b\x8e", 3: "\x14\x15\x16\x17\x19\x1b\x1d\x39\x3b"}
	scattered    = [4]string{1: "\xf7", 2: "\x90\x91\x92\x93\xa0\xa1\xa2\xa3\xc6\xc7"}
	wholeVectors = [4]string{
		1: "\x28\x29\x2b\x54\x55\x56\x57\x64\x65\x66\x6f\x70\x74\x75\x76\x7f\xd4\xd8\xda\xdb\xde\xdf\xe7\xeb\xef\xf8\xf9\xfa\xfb\xfc\xfd\xfe",
		2: "\x00\x26\x27\x29\x37\x3b\x3f\x64\x66",
		3: "\x0f\x1e\x1f\x25\x3e\x3f",
	}
)

func (v vector) in(set [4]string) bool { return strings.IndexByte(set[v.table], v.opcode) >= 0 }

// size returns that of the operand in memory. If it is not exact, it is a bound.
func (v vector) size() (size int, exact bool) {
	const f3, f2 = 2, 3
	element := 4
	if v.wide {
		element = 8
	}
	arithmetic := v.table == 1 && strings.IndexByte("\x10\x11\x51\x58\x59\x5c\x5d\x5e\x5f\xc2", v.opcode) >= 0
	switch key := uint16(v.table)<<8 | uint16(v.opcode); {
	case v.broadcast && v.table != 0:
		return element, true
	case arithmetic && v.simd == f3:
		return 4, true
	case arithmetic && v.simd == f2, key == 0x1d6, key == 0x17e && v.simd == f3, key == 0x219:
		return 8, true
	case key == 0x16e, key == 0x17e, key == 0x12a, !v.evex && (v.table == 2 && v.opcode >= 0xf2 || key == 0x3f0): // the last are BMI
		return element, true
	case key == 0x12e, key == 0x12f:
		return 4 << v.simd, true
	case key == 0x278:
		return 1, true
	case key == 0x218, key == 0x258:
		return 4, true
	}
	return v.length, arithmetic || v.in(wholeVectors)
}

func vectorAccess(prefixes, code []byte) ([]Access, error) {
	const f3 = 2
	v := parseVector(code)
	if len(v.operand) == 0 || v.operand[0]>>6 == 3 && (v.table != 1 || v.opcode != 0xf7) {
		return nil, nil
	}
	if v.table == 0 || v.table > 3 || v.in(scattered) || bytes.ContainsAny(prefixes, "\x65\x67") {
		return nil, ErrAccess
	}
	size, exact := v.size()
	narrows := v.table == 2 && v.simd == f3 && v.opcode >= 0x10 && v.opcode <= 0x35 && v.opcode&15 <= 5
	a := Access{Size: size, InFS: bytes.IndexByte(prefixes, 0x64) >= 0, Index: None}
	a.Writes = narrows || v.in(vectorStores) && (v.table != 1 || v.opcode != 0x7e || v.simd != f3)
	a.Reads = !a.Writes
	mod, rest := v.operand[0]>>6, v.operand[1:]
	a.Base = int(v.operand[0] & 7)
	a.Relative = mod == 0 && a.Base == FramePointer
	if a.Base == StackPointer {
		a.Base, a.Scale = int(rest[0]&7), 1<<(rest[0]>>6)
		if index := int(rest[0]>>3&7) | high(v.highIndex); index != StackPointer {
			a.Index = index
		}
		rest = rest[1:]
	}
	switch {
	case mod == 0 && a.Base == FramePointer:
		a.Base, a.Disp = None, int64(int32(binary.LittleEndian.Uint32(rest)))
		return []Access{a}, nil
	case mod == 2:
		a.Disp = int64(int32(binary.LittleEndian.Uint32(rest)))
	case mod == 1 && !v.evex:
		a.Disp = int64(int8(rest[0]))
	case mod == 1 && (exact || rest[0] == 0): // it counts in operands
		a.Disp = int64(int8(rest[0])) * int64(size)
	case mod == 1:
		return nil, ErrAccess
	}
	a.Base |= high(v.highBase)
	return []Access{a}, nil
}

func high(set bool) int {
	if set {
		return 8
	}
	return 0
}

// ThroughRegister returns an instruction whose operand is relative to its end, with that operand at a register which it has no other use for.
func (in Inst) ThroughRegister(code []byte) (_ []byte, register int) {
	code = bytes.Clone(code[:in.Len])
	modrm := &code[in.Disp-1]
	used := []int{int(*modrm >> 3 & 7)}
	if at, ok := vectorPrefix(code); ok {
		used = append(used, parseVector(code[at:]).other&7)
		if code[at] != 0xc5 {
			code[at+1] |= 0x20
		}
	} else if rest := bytes.TrimLeft(code, "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"); rest[0]&0xf0 == 0x40 {
		rest[0] &^= 1
	}
	free := slices.DeleteFunc([]int{sourceIndex, destination, FramePointer}, func(r int) bool { return slices.Contains(used, r) })
	*modrm = 2<<6 | *modrm&0x38 | byte(free[0])
	clear(code[in.Disp : in.Disp+4])
	return code, free[0]
}

// OnlyIntegers reports whether the instruction is sure to leave the floating-point and vector registers alone.
func (in Inst) OnlyIntegers(code []byte) bool {
	if _, ok := vectorPrefix(code[:in.Len]); ok {
		return false
	}
	x, err := x86asm.Decode(code, 64)
	if in.Flow == Nop || err != nil {
		return in.Flow == Nop
	}
	wide := func(arg x86asm.Arg) bool {
		r, ok := arg.(x86asm.Reg)
		return ok && r >= x86asm.F0 && r <= x86asm.X15
	}
	return !slices.ContainsFunc(x.Args[:], wide) && !hasPrefix(x.Op.String(), "F", "XRSTOR", "LDMXCSR", "EMMS")
}
