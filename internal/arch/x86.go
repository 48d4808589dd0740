package arch

import (
	"debug/elf"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// OrigAX is the number given to the x86 pseudo-register that holds the number of a system call in progress.
const OrigAX = 63

// AMD64 is x86-64.
var AMD64 = &Arch{
	Name: "x86-64", Machine: elf.EM_X86_64, Class: elf.ELFCLASS64, QEMU: "x86_64", Triple: "x86_64-linux-gnu",
	ABI: ctype.ABI{Long: 8, Ptr: 8, LongDouble: 16, X87: true},
	Registers: slices.Concat(
		named(0, 8, "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"),
		series(17, 16, "xmm", 0, 16), series(33, 10, "st", 0, 8),
		named(49, 8, "eflags es cs ss ds fs gs"), named(58, 8, "fs_base gs_base"), named(OrigAX, 8, "orig_rax"),
		named(64, 4, "mxcsr"), series(67, 16, "xmm", 16, 32), series(118, 8, "k", 0, 8), series(200, 32, "ymm", 0, 32), series(300, 64, "zmm", 0, 32)),
	RedZone: 128, SyscallArgs: []int{5, 4, 1, 10, 8, 9}, syscalls: syscallTable(amd64Syscalls),
	CoreRegisters: []int{15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, OrigAX, 16, 51, 49, 7, 52, 58, 59, 53, 50, 54, 55},
	PC:            16, SP: 7, ThreadPointer: 58,
	Preserved: 1<<3 | 1<<6 | 0xf<<12 | 0x3f<<50 | 3<<58,
	Trap:      []byte{0xcc},
}

// I386 is 32-bit x86.
var I386 = &Arch{
	Name: "i386", Machine: elf.EM_386, Class: elf.ELFCLASS32, QEMU: "i386", Triple: "i386-linux-gnu",
	ABI: ctype.ABI{Long: 4, Ptr: 4, LongDouble: 12, X87: true},
	Registers: slices.Concat(
		named(0, 4, "eax ecx edx ebx esp ebp esi edi eip eflags"),
		series(11, 10, "st", 0, 8), series(21, 16, "xmm", 0, 8),
		named(40, 4, "es cs ss ds fs gs"), named(58, 4, "fs_base gs_base"), named(OrigAX, 4, "orig_eax"),
		named(64, 4, "mxcsr"), series(200, 32, "ymm", 0, 8)),
	SyscallArgs: []int{3, 1, 2, 6, 7, 5}, syscalls: syscallTable(i386Syscalls),
	CoreRegisters: []int{3, 1, 2, 6, 7, 5, 0, 43, 40, 44, 45, OrigAX, 8, 41, 9, 4, 42},
	PC:            8, SP: 4, ThreadPointer: 59,
	Preserved: 1<<3 | 7<<5 | 0x3f<<40 | 3<<58,
	Trap:      []byte{0xcc},
}

func named(first, size int, names string) []Register {
	regs := make([]Register, 0, 1+strings.Count(names, " "))
	for name := range strings.SplitSeq(names, " ") {
		regs = append(regs, Register{name, first + len(regs), size})
	}
	return regs
}

// series runs whenever cqct starts, so its names share one allocation.
func series(first, size int, prefix string, from, to int) []Register {
	var names strings.Builder
	names.Grow((len(prefix) + 3) * (to - from))
	for i := from; i < to; i++ {
		names.WriteString(" " + prefix + strconv.Itoa(i))
	}
	return named(first, size, names.String()[1:])
}
