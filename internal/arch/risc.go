package arch

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// On RISC-V and MIPS, DWARF gives the floating-point registers the numbers from 32 to 63. We move them up by movedFloats.
const movedFloats = 100

// ARM is 32-bit ARM, with Thumb and hardware floating point.
var ARM = &Arch{
	Name: "arm", Machine: elf.EM_ARM, Class: elf.ELFCLASS32, QEMU: "arm", Triple: "arm-linux-gnueabihf",
	ABI:       ctype.ABI{Long: 4, Ptr: 4, LongDouble: 8, UnsignedChar: true},
	Registers: slices.Concat(series(0, 4, "r", 0, 13), named(13, 4, "sp lr pc"), named(Status, 4, "cpsr tpidruro"), series(256, 8, "d", 0, 32), named(300, 4, "fpscr")),
	PC:        15, SP: 13, Link: 14, ThreadPointer: Status + 1, ThreadHeader: 8,
	Preserved: 0xff<<4 | 1<<(Status+1), Trap: []byte{0x70, 0x00, 0x20, 0xe1},
	CoreRegisters: append(count(0, 16), Status, -1),
	IntArgs:       count(0, 4), IntResults: count(0, 2), FloatArgs: count(256, 8),
	decode: decodeARM,
}

// Status is the number given to ARM's cpsr, and ThumbBit the bit of that which says that the code is Thumb.
const Status, ThumbBit = 40, 1 << 5

// ARM64 is AArch64.
var ARM64 = &Arch{
	Name: "aarch64", Machine: elf.EM_AARCH64, Class: elf.ELFCLASS64, QEMU: "aarch64", Triple: "aarch64-linux-gnu",
	ABI: ctype.ABI{Long: 8, Ptr: 8, LongDouble: 16, UnsignedChar: true},
	Registers: slices.Concat(series(0, 8, "x", 0, 31), named(31, 8, "sp pc"), named(Status, 4, "cpsr"), named(Status+1, 8, "tpidr_el0"),
		series(64, 16, "v", 0, 32), named(300, 4, "fpsr fpcr")),
	PC: 32, SP: 31, Link: 30, ThreadPointer: Status + 1, ThreadHeader: 16,
	Preserved: 0x7ff<<19 | 1<<(Status+1), Trap: []byte{0x00, 0x00, 0x20, 0xd4},
	CoreRegisters: append(count(0, 33), Status),
	IntArgs:       count(0, 8), IntResults: count(0, 2), FloatArgs: count(64, 8),
	decode: decodeARM64,
}

// RISCV64 is RV64GC.
var RISCV64 = &Arch{
	Name: "riscv64", Machine: elf.EM_RISCV, Class: elf.ELFCLASS64, QEMU: "riscv64", Triple: "riscv64-linux-gnu",
	ABI: ctype.ABI{Long: 8, Ptr: 8, LongDouble: 16, UnsignedChar: true},
	Registers: slices.Concat(named(0, 8, "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6 pc"),
		named(movedFloats+32, 8, "ft0 ft1 ft2 ft3 ft4 ft5 ft6 ft7 fs0 fs1 fa0 fa1 fa2 fa3 fa4 fa5 fa6 fa7 fs2 fs3 fs4 fs5 fs6 fs7 fs8 fs9 fs10 fs11 ft8 ft9 ft10 ft11"),
		named(300, 4, "fcsr")),
	PC: 32, SP: 2, Link: 1, ThreadPointer: 4, floatsMoved: true,
	Preserved: 1 | 3<<3 | 3<<8 | 0x3ff<<18, Trap: []byte{0x73, 0x00, 0x10, 0x00},
	CoreRegisters: append([]int{32}, count(1, 31)...),
	IntArgs:       count(10, 8), IntResults: count(10, 2), FloatArgs: count(movedFloats+42, 8),
	decode: decodeRISCV,
}

// MIPS64 is the big-endian n64 ABI.
var MIPS64 = &Arch{
	Name: "mips64", Machine: elf.EM_MIPS, Class: elf.ELFCLASS64, QEMU: "mips64", Triple: "mips64-linux-gnuabi64",
	ABI: ctype.ABI{Long: 8, Ptr: 8, LongDouble: 16, Big: true},
	Registers: slices.Concat(named(0, 8, "zero at v0 v1 a0 a1 a2 a3 a4 a5 a6 a7 t0 t1 t2 t3 s0 s1 s2 s3 s4 s5 s6 s7 t8 t9 k0 k1 gp sp s8 ra pc lo hi badvaddr status cause"),
		series(movedFloats+32, 8, "f", 0, 32), named(300, 8, "fcsr")),
	PC: 32, SP: 29, Link: 31, ThreadPointer: -1, floatsMoved: true,
	Preserved: 1 | 0xff<<16 | 1<<28 | 1<<30, Trap: []byte{0x00, 0x00, 0x00, 0x0d},
	CoreRegisters: append(count(0, 32), 33, 34, 32, 35, 36, 37, -1, -1, -1, -1, -1, -1, -1),
	IntArgs:       count(4, 8), IntResults: count(2, 2), FloatArgs: count(movedFloats+44, 8),
	decode: decodeMIPS,
}

// All is the instruction sets that are described.
var All = []*Arch{AMD64, I386, ARM, ARM64, RISCV64, MIPS64}

func count(first, n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}

// FromDWARF returns our number for a register.
func (a *Arch) FromDWARF(n int) int {
	if a.floatsMoved && n >= 32 && n < 64 {
		return n + movedFloats
	}
	return n
}

// CodeAddress returns the address of the instruction that a pointer to code means. On ARM its lowest bit says Thumb.
func (a *Arch) CodeAddress(pointer uint64) uint64 {
	if a.Machine == elf.EM_ARM {
		return pointer &^ 1
	}
	return pointer
}

// IsThumb reports whether a thread or a frame is in Thumb code.
func (a *Arch) IsThumb(regs *Regs) bool { return a == ARM && regs.Values[Status]&ThumbBit != 0 }

// A dealer hands out the registers and the stack of a machine with a link register.
type dealer struct {
	*Arch
	ints, floats []int
	half         []Slot // on ARM, the upper half of a register whose lower has a float
	stack        int
}

func (d *dealer) take(t *ctype.Type) (slots []Slot, err error) {
	size, float, word := t.Strip().Rep.Size(), t.Strip().Rep.IsFloat(), d.ABI.Ptr
	if !t.Strip().IsScalar() || size > 8 {
		return nil, fmt.Errorf("on %s only numbers and pointers can be passed or returned, and this is %s", d.Name, t)
	}
	from := &d.ints
	if float && (len(d.floats) > 0 || d.Arch != RISCV64) {
		from = &d.floats
	} else if size > word { // it goes in an even register and the next
		d.ints = d.ints[len(d.ints)%2:]
	}
	switch {
	case float && size == 4 && d.half != nil:
		slots, d.half = d.half, nil
	case len(*from) == 0:
		room := max(size, word)
		d.stack = (d.stack+room-1)&^(room-1) + room
		return []Slot{{Stack, d.stack - room, size}}, nil
	case !float && size > word:
		slots, d.ints = []Slot{{Register: d.ints[0], Size: word}, {Register: d.ints[1], Size: word}}, d.ints[2:]
	default:
		if slots, *from = []Slot{{Register: (*from)[0], Size: size}}, (*from)[1:]; float && size == 4 && d.Arch == ARM {
			d.half = []Slot{{slots[0].Register, 4, 4}}
		}
	}
	if n := min(len(d.ints), len(d.floats)); d.Arch == MIPS64 { // an argument has its place in both banks
		d.ints, d.floats = d.ints[len(d.ints)-n:], d.floats[len(d.floats)-n:]
	}
	return slots, nil
}

// layoutScalars is Layout for a machine with a link register.
func (a *Arch) layoutScalars(result *ctype.Type, args []*ctype.Type) (l *Layout, err error) {
	l, d := &Layout{}, dealer{Arch: a, ints: a.IntResults, floats: a.FloatArgs}
	if a == MIPS64 {
		d.floats = []int{movedFloats + 32}
	}
	if result.Strip().Kind != ctype.Void {
		if l.Result, err = d.take(result); err != nil {
			return nil, err
		}
	}
	d = dealer{Arch: a, ints: a.IntArgs, floats: a.FloatArgs}
	for _, t := range args {
		slots, err := d.take(t)
		if l.Args, l.StackSize = append(l.Args, slots), d.stack; err != nil {
			return nil, err
		}
	}
	return l, nil
}
