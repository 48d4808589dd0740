package unwind

import (
	"debug/elf"
	"encoding/binary"
	"sort"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// exidxRow returns the row that ARM's exception tables give for the calls in a function, or nil.
func exidxRow(f *objfile.File, pc uint64) *Row {
	const cannotUnwind, compact = 1, 1 << 31
	p := f.Segment(elf.PT_ARM_EXIDX)
	if p == nil || f.Arch != arch.ARM {
		return nil
	}
	word := func(addr uint64) uint32 {
		if data := f.At(addr); len(data) >= 4 {
			return binary.LittleEndian.Uint32(data)
		}
		return cannotUnwind
	}
	relative := func(addr uint64) uint64 { return uint64(uint32(addr) + uint32(int32(word(addr)<<1)>>1)) }
	i := sort.Search(int(min(p.Memsz, 1<<30)/8), func(i int) bool { return relative(p.Vaddr+8*uint64(i))&^1 > pc })
	at := p.Vaddr + 8*uint64(i) - 4
	if i == 0 || word(at) == cannotUnwind {
		return nil
	}
	if word(at)&compact == 0 {
		at = relative(at)
	}
	// The instructions are bytes, from the top of each word down, after a header that says how many more words there are.
	header, more := 1, uint32(0)
	switch first := word(at); {
	case first&compact == 0: // a personality routine's address; gcc's all go on alike
		at += 4
		more = word(at) >> 24
	case first>>24 != 0x80:
		header, more = 2, first>>16&0xff
	}
	var program []byte
	for n := range uint64(more) + 1 {
		program = binary.BigEndian.AppendUint32(program, word(at+4*n))
	}
	return runExidx(append(program[header:], 0xb0, 0xb0))
}

// runExidx carries out the instructions, which end with two that finish.
func runExidx(program []byte) *Row {
	const sp, lr, pc = 13, 14, 15
	base, offset, saved := sp, int64(0), map[int]int64{}
	pop := func(mask int) {
		for n := range 16 {
			if mask>>n&1 != 0 {
				saved[n], offset = offset, offset+4
			}
		}
	}
	for i := 0; i+1 < len(program) && program[i] != 0xb0; i++ {
		switch op, next := int(program[i]), int(program[i+1]); {
		case op < 0x40:
			offset += int64(4*op + 4)
		case op < 0x80:
			offset -= int64(4*(op&0x3f) + 4)
		case op < 0x90 && op<<8|next != 0x8000:
			pop((op&0xf<<8 | next) << 4)
			i++
		case op>>4 == 9 && len(saved) == 0:
			base, offset = op&0xf, 0
		case op>>4 == 0xa:
			pop((2<<(op&7)-1)<<4 | op&8<<11)
		case op == 0xb1:
			pop(next & 0xf)
			i++
		case op == 0xb2:
			n, size := binary.Uvarint(program[i+1:])
			offset, i = offset+0x204+4*int64(n), i+max(size, 1)
		case op == 0xb3, op == 0xc8, op == 0xc9: // floating-point registers
			offset, i = offset+int64(8*(next&0xf+1)+op>>5&1*4), i+1
		case op>>3 == 0x17, op>>3 == 0x1a:
			offset += int64(8*(op&7+1) + op>>5&1*4)
		default:
			return nil
		}
	}
	row := &Row{CFARule: Rule{Kind: FromRegister, Register: base, Offset: offset}, returnColumn: lr, rules: map[int]Rule{}}
	for n, at := range saved {
		row.rules[n] = Rule{Kind: AtOffset, Offset: at - offset}
	}
	if _, row.Signal = saved[pc]; row.Signal {
		row.returnColumn = pc
	}
	return row
}
