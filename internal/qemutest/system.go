package qemutest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
)

// A board is a machine of qemu-system's, with no firmware. It is reset before each case.
type board struct {
	options string
	ram     uint64 // where that starts, for the code
	rom     bool   // it will not start without one

	// enable is code that turns on floating point. It may change the first general registers.
	enable []byte
	// vectors are where exceptions go, with the signal that Linux would make of each; for 0, cause is asked.
	vectors map[uint64]int
	cause   func(m *machine) int
}

// Where x86 has its tables. After a reset those of interrupts and of segments are both at 0.
const handlers, codeSelector, dataSelector, pageTables = 0x800, 0x400, 0x408, 0x1000

func boardOf(a *arch.Arch) *board {
	switch a {
	case arch.ARM:
		return &board{options: "-M virt", ram: 0x40000000, vectors: map[uint64]int{4: arch.SIGILL, 8: arch.SIGSYS, 0xc: arch.SIGSEGV, 0x10: arch.SIGSEGV},
			enable: words(0xe3a0060f, 0xee010f50, 0xf57ff06f, 0xe3a00101, 0xeee80a10)} // cpacr = 0xf00000; isb; fpexc = 0x40000000
	case arch.ARM64:
		return &board{options: "-M virt", ram: 0x40000000, vectors: map[uint64]int{0: 0, 0x200: 0, 0x400: 0},
			enable: words(0xd2a00600, 0xd5181040, 0xd5033fdf), // cpacr_el1 = 0x300000; isb
			cause: func(m *machine) int {
				return cmp.Or(map[uint64]int{0x15: arch.SIGSYS, 0x20: arch.SIGSEGV, 0x21: arch.SIGSEGV, 0x22: arch.SIGBUS, 0x24: arch.SIGSEGV, 0x25: arch.SIGSEGV, 0x26: arch.SIGBUS, 0x3c: arch.SIGTRAP}[m.number("ESR_EL1")>>26&63], arch.SIGILL)
			}}
	case arch.RISCV64:
		return &board{options: "-M virt -bios none", ram: 0x80000000, vectors: map[uint64]int{0: 0},
			enable: words(0x000062b7, 0x3002a073), // lui t0, 6; csrs mstatus, t0
			cause: func(m *machine) int {
				return cmp.Or(map[uint64]int{0: arch.SIGBUS, 2: arch.SIGILL, 3: arch.SIGTRAP, 4: arch.SIGBUS, 6: arch.SIGBUS, 8: arch.SIGSYS, 9: arch.SIGSYS, 11: arch.SIGSYS}[m.number("mcause")], arch.SIGSEGV)
			}}
	case arch.MIPS64:
		return &board{options: "-M malta", ram: 0xffffffff80000000, rom: true, vectors: map[uint64]int{0xffffffffbfc00200: 0, 0xffffffffbfc00280: 0, 0xffffffffbfc00380: 0},
			cause: func(m *machine) int {
				return cmp.Or(map[uint64]int{4: arch.SIGBUS, 5: arch.SIGBUS, 8: arch.SIGSYS, 9: arch.SIGTRAP, 10: arch.SIGILL, 11: arch.SIGILL, 12: arch.SIGFPE, 13: arch.SIGTRAP, 15: arch.SIGFPE}[m.number("cause")>>2&31], arch.SIGSEGV)
			}}
	}
	b := &board{options: "-M pc,acpi=off,smm=off", rom: true, vectors: map[uint64]int{},
		enable: []byte("\x31\xc9\x31\xd2\xb8\x07\x00\x00\x00\x0f\x01\xd1")} // xcr0 = 7
	for n := range uint64(32) {
		b.vectors[handlers+n] = cmp.Or(map[uint64]int{0: arch.SIGFPE, 1: arch.SIGTRAP, 3: arch.SIGTRAP, 6: arch.SIGILL, 16: arch.SIGFPE, 17: arch.SIGBUS, 19: arch.SIGFPE}[n], arch.SIGSEGV)
	}
	return b
}

// imageAt is how far into a board's memory a C file's program goes, and slotsAt the slots.
const imageAt, slotsAt = 2 << 20, 32 << 20

func (m *machine) startSystem() (err error) {
	m.board = boardOf(m.Arch)
	args := append(strings.Fields(m.board.options+" -m 256M -nodefaults -nic none -display none -S -gdb stdio -cpu"), m.cpu)
	cmd := exec.Command("qemu-system-"+m.QEMU, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if m.board.rom {
		rom, failed := nameless(1 << 16)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, rom.Close()) }()
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, "-bios", "/dev/fd/3"), []*os.File{rom}
	}
	m.Stub, err = rsp.Spawn(cmd)
	return err
}

// restart resets the board, and brings it to where a case can start. Scratch is memory that it may use.
func (m *machine) restart(scratch uint64) error {
	const mipsStatus = 0x244000e0 // floating point with 64-bit registers, the boot vectors, 64-bit addresses
	err := m.Do("qRcmd,%x", "system_reset")
	for addr := range m.board.vectors {
		if m.taken == 1 {
			err = cmp.Or(err, m.Do("Z0,%x,4", addr))
		}
	}
	switch err = cmp.Or(err, m.fetch()); {
	case err != nil:
	case m.Link == 0:
		err = cmp.Or(m.enterProtectedMode(), m.fetch())
		if err == nil {
			err = m.runCode(scratch, slices.Concat(m.board.enable, m.reset))
		}
	case m.Arch == arch.MIPS64:
		err = cmp.Or(m.setNumber("status", mipsStatus), m.Do("G%x", m.state))
	default:
		err = m.runCode(scratch, slices.Concat(m.board.enable, m.reset))
	}
	return cmp.Or(err, m.takeBlank())
}

// enterProtectedMode makes flat segments, a handler for each exception, and on x86-64 a map of the first gigabyte onto itself.
func (m *machine) enterProtectedMode() error {
	const pae, vectorsOn, longMode, protection, paging = 0x20, 0x40600, 0x100, 0x33, 1 << 31
	tables, long := make([]byte, 4*page), m.Arch == arch.AMD64
	put := func(at, v uint64) { binary.LittleEndian.PutUint64(tables[at:], v) }
	for n := range uint64(32) {
		put(2*n*uint64(m.ABI.Ptr), 0xee00<<32|codeSelector<<16|(handlers+n))
	}
	if put(codeSelector, 0x00cf9b000000ffff); long {
		put(codeSelector, 0x00af9b000000ffff)
	}
	put(dataSelector, 0x00cf93000000ffff)
	put(pageTables, pageTables+page|3)
	put(pageTables+page, pageTables+2*page|3)
	for n := range uint64(512) {
		put(pageTables+2*page+8*n, n<<21|0x83)
	}
	err := m.write(0, tables)
	set := func(name string, v uint64) { err = cmp.Or(err, m.put(name, littleEndian(v), true)) }
	if set("cr4", pae|vectorsOn); long {
		set("cr3", pageTables)
		set("efer", longMode)
		set("cr0", protection|paging)
	} else {
		set("cr0", protection)
	}
	set("cs", codeSelector)
	for _, segment := range []string{"ss", "ds", "es"} {
		set(segment, dataSelector)
	}
	return err
}
