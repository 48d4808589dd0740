// Package arch describes each instruction set as data. Nothing above it, but
// for the native back end, assumes a word size or a byte order.
package arch

import (
	"debug/elf"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
)

// An Arch is one instruction set with its ABI. Registers go by their DWARF numbers.
type Arch struct {
	Name    string
	Machine elf.Machine
	Class   elf.Class
	ABI     ctype.ABI

	// QEMU ends the names of its programs for the machine, and Triple is GNU's name for it.
	QEMU, Triple string

	Registers []Register
	PC, SP    int

	// Link is the register in which a call leaves the return address, or 0 if it pushes that.
	// Such a machine also has the registers of arguments and results here, and a decoder.
	Link                           int
	IntArgs, IntResults, FloatArgs []int
	decode                         func(word uint32) Inst
	floatsMoved                    bool

	// Preserved has a bit for each register that a call leaves as it was.
	Preserved uint64

	// ThreadPointer is the register that locates thread-local storage, or -1 if none can be read.
	// On x86 that lies below it. Elsewhere it lies above, after ThreadHeader bytes.
	ThreadPointer, ThreadHeader int

	// Trap is the breakpoint instruction.
	Trap []byte

	// RedZone is how far below the stack pointer a function may keep data.
	RedZone int

	// CoreRegisters is the order of the registers in a core's NT_PRSTATUS, with -1 for one that has no number.
	CoreRegisters []int

	// SyscallArgs are the registers of a system call's arguments.
	SyscallArgs []int
	syscalls    func() []string
}

// A Register is a name, a number and a size in bytes. Those with a Size of at
// most 8 and a Number below NumRegs are in Regs. One that DWARF does not
// number has a number that it does not use.
type Register struct {
	Name   string
	Number int
	Size   int
}

// NumRegs is the size of a Regs.
const NumRegs = 64

// Regs is the general registers of a thread or a frame.
type Regs struct {
	Values [NumRegs]uint64
	Known  uint64 // a bit for each
}

// Get returns register n, if its value is known.
func (r *Regs) Get(n int) (uint64, bool) {
	if n < 0 || n >= NumRegs || r.Known>>n&1 == 0 {
		return 0, false
	}
	return r.Values[n], true
}

// Set gives register n a value.
func (r *Regs) Set(n int, v uint64) { r.Values[n], r.Known = v, r.Known|1<<n }

// Register finds a register by name. "pc" and "sp" work everywhere.
func (a *Arch) Register(name string) (Register, bool) {
	for _, r := range a.Registers {
		if r.Name == name || name == "pc" && r.Number == a.PC || name == "sp" && r.Number == a.SP {
			return r, true
		}
	}
	return Register{}, false
}

// Numbered finds a register by number. For an unknown one it makes up a name.
func (a *Arch) Numbered(n int) Register {
	for _, r := range a.Registers {
		if r.Number == n {
			return r
		}
	}
	return Register{Name: fmt.Sprintf("register %d", n), Number: n}
}

// General reports whether r is one of those in Regs.
func (r Register) General() bool { return r.Size > 0 && r.Size <= 8 && r.Number < NumRegs }

// ForELF returns the Arch of an ELF file. For a machine with no description
// it makes one that suffices to read types and variables.
func ForELF(h *elf.FileHeader) *Arch {
	for _, a := range All {
		if a.Machine == h.Machine && a.Class == h.Class && a.ABI.Big == (h.Data == elf.ELFDATA2MSB) {
			return a
		}
	}
	word := 4 * int(h.Class)
	a := &Arch{Name: h.Machine.String(), Machine: h.Machine, Class: h.Class,
		ABI: ctype.ABI{Long: word, Ptr: word, Big: h.Data == elf.ELFDATA2MSB, LongDouble: 2 * word}}
	switch h.Machine {
	case elf.EM_ARM, elf.EM_AARCH64, elf.EM_PPC, elf.EM_PPC64, elf.EM_RISCV, elf.EM_S390:
		a.ABI.UnsignedChar = true
	}
	return a
}
