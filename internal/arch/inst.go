package arch

import (
	"encoding/binary"
	"math/bits"
)

// An Inst is what an instruction of a machine with a link register does with
// memory, the stack and control. Its other effects are not described.
type Inst struct {
	Len int // 0 if the code ends too soon

	// It accesses memory at Base + Offset, plus Index << Shift if Indexed. If it
	// moves whole general registers, Words lists those from that address up.
	Accesses, Stores, Indexed bool
	Base, Index, Shift        int
	Offset                    int64
	Words                     []int

	// Afterwards Dest holds what Source did, plus Add.
	Sets         bool
	Dest, Source int
	Add          int64

	Returns bool // through the link register, or by loading the pc
	Delayed bool // after the next instruction
	Traps   bool
	Nop     bool
}

// Decode decodes the start of code. On x86 it gives nothing.
func (a *Arch) Decode(code []byte, thumb bool) (in Inst) {
	if a.decode == nil {
		return in
	}
	var word [4]byte
	copy(word[:], code)
	switch {
	case thumb:
		in = decodeThumb(uint32(binary.LittleEndian.Uint16(word[:])), uint32(binary.LittleEndian.Uint16(word[2:])))
	case a.ABI.Big:
		in = a.decode(binary.BigEndian.Uint32(word[:]))
	default:
		in = a.decode(binary.LittleEndian.Uint32(word[:]))
	}
	if in.Len > len(code) {
		return Inst{}
	}
	return in
}

// field returns bits high to low of a word, and signed the same as a signed number.
func field(w uint32, high, low int) int    { return int(w >> low & (1<<(high-low+1) - 1)) }
func signed(w uint32, high, low int) int64 { return int64(int32(w<<(31-high)) >> (31 - high + low)) }

func (in *Inst) access(base int, offset int64, stores bool) {
	in.Accesses, in.Base, in.Offset, in.Stores = true, base, offset, stores
}

func (in *Inst) set(dest, source int, add int64) {
	in.Sets, in.Dest, in.Source, in.Add = true, dest, source, add
}

func (in *Inst) index(register, shift int) { in.Indexed, in.Index, in.Shift = true, register, shift }

// step applies pre- or post-indexing to an access.
func (in *Inst) step(before, writeBack bool) {
	if writeBack || !before {
		in.set(in.Base, in.Base, in.Offset)
	}
	if !before {
		in.Offset, in.Indexed = 0, false
	}
}

// multiple describes ARM's transfer of a list of registers, upwards from the base or downwards from below it.
func (in *Inst) multiple(base int, list uint32, stores, down, writeBack bool) {
	size := int64(4 * bits.OnesCount32(list))
	if in.access(base, 0, stores); down {
		in.Offset, size = -size, -size
	}
	for ; list != 0; list &= list - 1 {
		in.Words = append(in.Words, bits.TrailingZeros32(list))
	}
	if writeBack {
		in.set(base, base, size)
	}
	in.Returns = !stores && len(in.Words) > 0 && in.Words[len(in.Words)-1] == 15
}

func sign(positive bool, n int) int64 {
	if positive {
		return int64(n)
	}
	return -int64(n)
}

func decodeARM(w uint32) (in Inst) {
	in.Len = 4
	rn, rd := field(w, 19, 16), field(w, 15, 12)
	before, up, writeBack, stores := w>>24&1 != 0, w>>23&1 != 0, w>>21&1 != 0, w>>20&1 == 0
	immediate := int64(bits.RotateLeft32(w&0xff, -2*field(w, 11, 8)))
	switch class := field(w, 27, 25); {
	case w&0x0ff000f0 == 0x07f000f0, w&0x0ff000f0 == 0x01200070:
		in.Traps = true
	case w>>28 == 0xf:
		if w&0xff100000 == 0xf4000000 {
			in.access(rn, 0, !writeBack)
		}
	case w == 0xe12fff1e:
		in.Returns = true
	case class == 2 || class == 3 && w&0x10 == 0:
		if in.access(rn, sign(up, field(w, 11, 0)), stores); class == 3 {
			in.Offset, in.Accesses = 0, up && field(w, 6, 5) == 0
			in.index(field(w, 3, 0), field(w, 11, 7))
		}
		if in.step(before, writeBack); w>>22&1 == 0 {
			in.Words, in.Returns = []int{rd}, rd == 15 && rn == 13 && !stores
		}
	case class == 0 && w&0x90 == 0x90 && w&0x60 != 0: // halves and pairs
		if in.access(rn, sign(up, field(w, 11, 8)<<4|field(w, 3, 0)), stores && w&0x60 != 0x40); w>>22&1 == 0 {
			in.Offset = 0
			in.index(field(w, 3, 0), 0)
		}
		in.step(before, writeBack)
	case w&0x0f8000f0 == 0x01800090: // exclusive
		in.access(rn, 0, stores)
	case class == 4 && before != up:
		in.multiple(rn, w&0xffff, stores, before, writeBack)
	case class == 6 && field(w, 11, 9) == 5 && (before || up):
		in.access(rn, sign(up, 4*field(w, 7, 0)), stores)
		in.step(before, writeBack)
	case w&0x0fe00000 == 0x02800000:
		in.set(rd, rn, immediate)
	case w&0x0fe00000 == 0x02400000:
		in.set(rd, rn, -immediate)
	case w&0x0fef0ff0 == 0x01a00000:
		in.set(rd, field(w, 3, 0), 0)
	}
	if w>>28 < 0xe { // it depends on a condition
		in.Returns, in.Sets, in.Words = false, false, nil
	}
	return in
}

func decodeThumb(h, next uint32) (in Inst) {
	if h>>11 >= 0x1d {
		return decodeThumb2(h, next)
	}
	in.Len = 2
	rn, stores := field(h, 5, 3), h>>11&1 == 0
	switch {
	case h>>8 == 0xde, h>>8 == 0xbe:
		in.Traps = true
	case h == 0x4770:
		in.Returns = true
	case h>>12 == 5:
		in.access(rn, 0, field(h, 11, 9) < 3)
		in.index(field(h, 8, 6), 0)
	case h>>12 >= 6 && h>>12 <= 8:
		in.access(rn, int64(field(h, 10, 6)*[]int{4, 1, 2}[h>>12-6]), stores)
	case h>>12 == 9:
		in.access(13, int64(4*field(h, 7, 0)), stores)
		in.Words = []int{field(h, 10, 8)}
	case h>>12 == 0xc:
		in.multiple(field(h, 10, 8), h&0xff, stores, false, true)
	case h>>9 == 0x5a:
		in.multiple(13, h&0xff|h&0x100<<6, true, true, true)
	case h>>9 == 0x5e:
		in.multiple(13, h&0xff|h&0x100<<7, false, false, true)
	case h>>8 == 0xb0:
		in.set(13, 13, sign(h&0x80 == 0, 4*field(h, 6, 0)))
	case h>>11 == 0x15:
		in.set(field(h, 10, 8), 13, int64(4*field(h, 7, 0)))
	case h>>8 == 0x46:
		in.set(field(h, 7, 7)<<3|field(h, 2, 0), field(h, 6, 3), 0)
	}
	return in
}

func decodeThumb2(h, l uint32) (in Inst) {
	in.Len = 4
	rn, rt, stores := field(h, 3, 0), field(l, 15, 12), h>>4&1 == 0
	immediate := field(h, 10, 10)<<11 | field(l, 14, 12)<<8 | field(l, 7, 0)
	switch {
	case h>>4 == 0xf7f && l>>12 == 0xa:
		in.Traps = true
	case h>>9 == 0x7c && h&0x110 != 0x100:
		switch {
		case h&0x80 != 0:
			in.access(rn, int64(field(l, 11, 0)), stores)
		case l&0x800 != 0:
			in.access(rn, sign(l&0x200 != 0, field(l, 7, 0)), stores)
			in.step(l&0x400 != 0, l&0x100 != 0)
		default:
			in.access(rn, 0, stores)
			in.index(field(l, 3, 0), field(l, 5, 4))
		}
		if field(h, 6, 5) == 2 {
			in.Words, in.Returns = []int{rt}, rt == 15 && rn == 13 && !stores
		}
	case h&0xfe40 == 0xe800:
		in.multiple(rn, l, stores, h&0x100 != 0, h&0x20 != 0)
	case h&0xfe40 == 0xe840 && h&0x120 == 0: // exclusive
		in.access(rn, 0, stores)
	default: // pairs and floating point are much as in ARM
		if h&0xfe40 == 0xe840 || h>>9 == 0x76 && field(l, 11, 9) == 5 && h&0x180 != 0 {
			in.access(rn, sign(h&0x80 != 0, 4*field(l, 7, 0)), stores)
			if in.step(h&0x100 != 0, h&0x20 != 0); h>>9 != 0x76 {
				in.Words = []int{rt, field(l, 11, 8)}
			}
		} else if op := h & 0xfbe0; l>>15 == 0 && (op == 0xf200 || op == 0xf2a0) {
			in.set(field(l, 11, 8), rn, sign(op == 0xf200, immediate))
		} else if l>>15 == 0 && (op == 0xf100 || op == 0xf1a0) {
			if immediate >= 0x400 {
				immediate = int(bits.RotateLeft32(uint32(0x80|immediate&0x7f), -(immediate >> 7)))
			}
			in.set(field(l, 11, 8), rn, sign(op == 0xf100, immediate))
		}
	}
	return in
}

func decodeARM64(w uint32) (in Inst) {
	in.Len = 4
	rn, rt, vector, scale := field(w, 9, 5), field(w, 4, 0), w>>26&1 != 0, field(w, 31, 30)
	switch {
	case w&0xffe0001f == 0xd4200000, w>>16 == 0:
		in.Traps = true
	case w == 0xd65f03c0:
		in.Returns = true
	case w&0xfffff01f == 0xd503201f: // hints, among them those that sign return addresses
		in.Nop = true
	case w&0x3a000000 == 0x28000000: // pairs
		if vector {
			scale += 2
		} else {
			scale = 2 + scale>>1
		}
		if in.access(rn, signed(w, 21, 15)<<scale, w>>22&1 == 0); !vector && scale == 3 {
			in.Words = []int{rt, field(w, 14, 10)}
		}
		in.step(field(w, 24, 23) != 1, field(w, 24, 23) == 3)
	case w&0x3a000000 == 0x38000000:
		stores := field(w, 23, 22) == 0 || vector && w>>22&1 == 0
		if vector && w>>23&1 != 0 {
			scale = 4
		}
		switch in.access(rn, 0, stores); {
		case w>>24&1 != 0:
			in.Offset = int64(field(w, 21, 10)) << scale
		case w>>21&1 == 0:
			in.Offset = signed(w, 20, 12)
			in.step(field(w, 11, 10) != 1, field(w, 11, 10) == 3)
		case field(w, 11, 10) == 2:
			in.index(field(w, 20, 16), field(w, 12, 12)*scale)
		}
		if !vector && scale == 3 {
			in.Words = []int{rt}
		}
	case w&0x3f000000 == 0x08000000, w&0xbe000000 == 0x0c000000: // exclusive; structures
		in.access(rn, 0, w>>22&1 == 0)
	case w&0xbf800000 == 0x91000000:
		in.set(rt, rn, sign(w>>30&1 == 0, field(w, 21, 10)<<(12*field(w, 22, 22))))
	}
	return in
}

func decodeRISCV(w uint32) (in Inst) {
	if w&3 != 3 {
		return decodeCompressed(w & 0xffff)
	}
	in.Len = 4
	rd, rs1, width := field(w, 11, 7), field(w, 19, 15), field(w, 14, 12)
	switch op := w & 0x7f; {
	case w == 0x00100073, w == 0xc0001073:
		in.Traps = true
	case w == 0x00008067:
		in.Returns = true
	case op == 0x03 || op == 0x07:
		if in.access(rs1, signed(w, 31, 20), false); op == 0x03 && width == 3 {
			in.Words = []int{rd}
		}
	case op == 0x23 || op == 0x27:
		if in.access(rs1, signed(w, 31, 25)<<5|int64(rd), true); op == 0x23 && width == 3 {
			in.Words = []int{field(w, 24, 20)}
		}
	case op == 0x2f:
		in.access(rs1, 0, field(w, 31, 27) != 2)
	case op == 0x13 && width == 0:
		in.set(rd, rs1, signed(w, 31, 20))
	}
	return in
}

func decodeCompressed(h uint32) (in Inst) {
	const sp = 2
	in.Len = 2
	quadrant, op, rd := h&3, field(h, 15, 13), field(h, 11, 7)
	bit := func(from, to int) int { return field(h, from, from) << to }
	switch word := op&3 == 2; {
	case h == 0 || h == 0x9002:
		in.Traps = true
	case h == 0x8082:
		in.Returns = true
	case quadrant == 0 && op == 0:
		in.set(8+field(h, 4, 2), sp, int64(field(h, 12, 11)<<4|field(h, 10, 7)<<6|bit(6, 2)|bit(5, 3)))
	case quadrant == 0 && word:
		in.access(8+field(h, 9, 7), int64(field(h, 12, 10)<<3|bit(6, 2)|bit(5, 6)), op > 4)
	case quadrant == 0 && op != 4:
		in.access(8+field(h, 9, 7), int64(field(h, 12, 10)<<3|field(h, 6, 5)<<6), op > 4)
	case quadrant == 1 && op == 0:
		in.set(rd, rd, signed(h, 12, 12)<<5|int64(field(h, 6, 2)))
	case quadrant == 1 && op == 3 && rd == sp:
		in.set(sp, sp, signed(h, 12, 12)<<9|int64(bit(6, 4)|bit(5, 6)|field(h, 4, 3)<<7|bit(2, 5)))
	case quadrant == 2 && op == 2:
		in.access(sp, int64(bit(12, 5)|field(h, 6, 4)<<2|field(h, 3, 2)<<6), false)
	case quadrant == 2 && op == 6:
		in.access(sp, int64(field(h, 12, 9)<<2|field(h, 8, 7)<<6), true)
	case quadrant == 2 && (op == 1 || op == 3):
		if in.access(sp, int64(bit(12, 5)|field(h, 6, 5)<<3|field(h, 4, 2)<<6), false); op == 3 {
			in.Words = []int{rd}
		}
	case quadrant == 2 && (op == 5 || op == 7):
		if in.access(sp, int64(field(h, 12, 10)<<3|field(h, 9, 7)<<6), true); op == 7 {
			in.Words = []int{field(h, 6, 2)}
		}
	case quadrant == 2 && op == 4 && h>>12&1 == 0 && field(h, 6, 2) != 0:
		in.set(rd, field(h, 6, 2), 0)
	}
	return in
}

func decodeMIPS(w uint32) (in Inst) {
	const loadDouble, storeDouble = 0x37, 0x3f
	in.Len = 4
	rs, rt, function := field(w, 25, 21), field(w, 20, 16), field(w, 5, 0)
	switch op := field(w, 31, 26); {
	case w == 0:
		in.Nop = true
	case w == 0x03e00008, w == 0x03e00009:
		in.Returns, in.Delayed = true, true
	case op == 0 && (function == 0x0d || function >= 0x30 && function <= 0x36):
		in.Traps = true
	case op == 0 && rt == 0 && (function == 0x25 || function == 0x2d):
		in.set(field(w, 15, 11), rs, 0)
	case op == 0x19:
		in.set(rt, rs, signed(w, 15, 0))
	case op >= 0x20, op == 0x1a, op == 0x1b:
		if in.access(rs, signed(w, 15, 0), op >= 0x28 && op&8 != 0); op == loadDouble || op == storeDouble {
			in.Words = []int{rt}
		}
	}
	return in
}
