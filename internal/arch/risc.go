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

func count(first, n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, first+i)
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

// layoutScalars is Layout for a machine with a link register. It knows the scalars that go in registers.
func (a *Arch) layoutScalars(result *ctype.Type, args []*ctype.Type) (*Layout, error) {
	l, ints, floats := &Layout{}, a.IntArgs, a.FloatArgs
	take := func(t *ctype.Type, ints, floats *[]int) (slots []Slot, err error) {
		size, from := t.Strip().Rep.Size(), ints
		if t.Strip().Rep.IsFloat() {
			from = floats
		}
		if pair := from == ints && size > a.ABI.Ptr; pair && len(*from) >= 2 { // in an even register and the next
			*from = (*from)[len(*from)%2:]
			slots, *from, size = []Slot{{Register: (*from)[0], Size: a.ABI.Ptr}}, (*from)[1:], a.ABI.Ptr
		}
		if !t.Strip().IsScalar() || len(*from) == 0 || size > 8 || from == ints && size > a.ABI.Ptr {
			return nil, fmt.Errorf("on %s only numbers and pointers that go in registers can be passed or returned, and this is %s", a.Name, t)
		}
		slots = append(slots, Slot{Register: (*from)[0], Size: size})
		if *from = (*from)[1:]; a == MIPS64 { // an argument has its place in both banks
			n := min(len(*ints), len(*floats))
			*ints, *floats = (*ints)[len(*ints)-n:], (*floats)[len(*floats)-n:]
		}
		return slots, nil
	}
	var err error
	if results := a.FloatArgs; result.Strip().Kind != ctype.Void {
		if a == MIPS64 {
			results = []int{movedFloats + 32}
		}
		if l.Result, err = take(result, new(a.IntResults), &results); err != nil {
			return nil, err
		}
	}
	for i, t := range args {
		slots, err := take(t, &ints, &floats)
		if err == nil && a == ARM && t.Strip().Rep == ctype.F32 && slices.ContainsFunc(args[:i], func(t *ctype.Type) bool { return t.Strip().Rep == ctype.F32 }) {
			err = fmt.Errorf("on %s only one float can be passed", a.Name)
		}
		if l.Args = append(l.Args, slots); err != nil {
			return nil, err
		}
	}
	return l, nil
}
