package arch

// A SyscallABI is how a program makes a Linux system call.
type SyscallABI struct {
	// Code is the instruction, and ThumbCode the same in Thumb.
	Code, ThumbCode string

	// The registers of the call's number, its result and its arguments.
	Number, Result int
	Args           []int

	// The numbers of two calls. Mmap takes its offset in pages where a pointer has 32 bits.
	Futex, Mmap uint64
}

// SyscallABI returns that of the machine, which has no Code if the machine has no description.
func (a *Arch) SyscallABI() SyscallABI {
	switch a {
	case AMD64:
		return SyscallABI{Code: "\x0f\x05", Args: a.SyscallArgs, Futex: 202, Mmap: 9}
	case I386:
		return SyscallABI{Code: "\xcd\x80", Args: a.SyscallArgs, Futex: 240, Mmap: 192}
	case ARM:
		return SyscallABI{Code: "\x00\x00\x00\xef", ThumbCode: "\x00\xdf", Number: 7, Args: []int{0, 1, 2, 3, 4, 5}, Futex: 240, Mmap: 192}
	case ARM64:
		return SyscallABI{Code: "\x01\x00\x00\xd4", Number: 8, Args: []int{0, 1, 2, 3, 4, 5}, Futex: 98, Mmap: 222}
	case RISCV64:
		return SyscallABI{Code: "\x73\x00\x00\x00", Number: 17, Result: 10, Args: []int{10, 11, 12, 13, 14, 15}, Futex: 98, Mmap: 222}
	case MIPS64:
		return SyscallABI{Code: "\x00\x00\x00\x0c", Number: 2, Result: 2, Args: []int{4, 5, 6, 7, 8, 9}, Futex: 5194, Mmap: 5009}
	}
	return SyscallABI{}
}
