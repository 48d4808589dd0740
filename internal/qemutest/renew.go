package qemutest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
)

// In user mode a case has the only slot, which is mapped afresh for it. A stop of QEMU's costs more than all else,
// so the guest does that on its way into the case's code, from a file in which we have laid the slot out.
const userSlot, slotFD = 0x20000000, 3

// The guest's own code, which cannot be written, has two entries. Both map the slot. The first then resets
// the machine and stops; the second goes on to the prologue.
const renewAt, enterAt = 0x70000000 + 512, 0x70000000 + 1024

// renewer returns that code, from renewAt on.
func (i *isa) renewer() []byte {
	code := make([]byte, enterAt-renewAt)
	copy(code, slices.Concat([]byte(i.SyscallABI().Code), i.reset, i.Trap))
	jump := map[*arch.Arch][]byte{arch.AMD64: {0xff, 0xe4}, arch.I386: {0xff, 0xe4}, // to where the carrier points
		arch.ARM: words(0xe12fff1e), arch.ARM64: words(0xd65f03c0), arch.RISCV64: words(0x00008067), arch.MIPS64: {0x03, 0xe0, 0, 0x08, 0, 0, 0, 0}}
	return slices.Concat(code, []byte(i.SyscallABI().Code), jump[i.Arch])
}

// carrier returns a register that a system call leaves alone: the link register, or on x86 the stack pointer.
func (i *isa) carrier() int { return cmp.Or(i.Link, i.SP) }

// stage writes to the slot that the next prologue will map.
func (m *machine) stage(addr uint64, data []byte) error {
	m.laid = append(m.laid, extent{int64(addr - userSlot), len(data)})
	_, err := m.staged.WriteAt(data, int64(addr-userSlot))
	return err
}

type extent struct {
	offset int64
	size   int
}

// unstage puts zeros over all that has been staged, which costs less than truncating the file.
func (m *machine) unstage() (err error) {
	for _, e := range m.laid {
		_, failed := m.staged.WriteAt(make([]byte, e.size), e.offset)
		err = cmp.Or(err, failed)
	}
	m.laid = m.laid[:0]
	return err
}

// next returns the slot for a case, which none has used. Unless a prologue is to run, the machine is reset too.
func (m *machine) next(prologue bool) (slot uint64, err error) {
	defer func() { m.state = slices.Clone(m.blank) }()
	if m.taken++; m.board != nil {
		const budget = 200 << 20
		stride := m.stack() + m.room + 8*page
		slot, m.spent = m.board.ram+slotsAt+uint64(m.taken-1)*stride, uint64(m.taken+1)*stride > budget
		return slot, m.restart(slot) // code of our own goes at the bottom of the stack
	}
	if err := m.unstage(); err != nil || prologue {
		return userSlot, err
	}
	m.state = slices.Clone(m.blank)
	if err := m.setNumbers(m.mapping(renewAt)); err != nil {
		return 0, err
	}
	signal, err := m.run(rsp.Timeout)
	if err == nil && signal != arch.SIGTRAP {
		err = fmt.Errorf("the code that prepares the machine ended with %s", arch.SignalName(signal))
	}
	return userSlot, err
}

// mapping returns the registers with which a system call at pc maps the slot afresh.
func (m *machine) mapping(pc uint64) map[int]uint64 {
	const everything, privateFixed = 7, 0x12
	abi := m.SyscallABI()
	regs := map[int]uint64{abi.Number: abi.Mmap, m.PC: pc}
	for i, v := range []uint64{userSlot, m.stack() + m.room, everything, privateFixed, slotFD, 0} {
		regs[abi.Args[i]] = v
	}
	return regs
}

func (m *machine) setNumbers(regs map[int]uint64) (err error) {
	for n, v := range regs {
		err = cmp.Or(err, m.setNumber(m.Numbered(n).Name, v))
	}
	return err
}

// prologue returns code that ends at start. It resets the machine, and leaves the general
// registers as the state has them. The state is changed to map the slot and run it.
func (m *machine) prologue(start uint64) ([]byte, error) {
	regs := m.mapping(enterAt)
	changed := slices.DeleteFunc(append(slices.Sorted(maps.Keys(regs)), m.carrier()), func(n int) bool { return n == m.PC })
	if m.Arch == arch.AMD64 {
		changed = append(changed, 2, 11) // rcx and r11, by syscall
	}
	code := slices.Clone(m.reset)
	for _, n := range changed {
		code = append(code, m.constant(uint32(n), m.number(m.Numbered(n).Name))...)
	}
	if m.thumb {
		code = append(code, words(0xe51ff004, uint32(start|1))...) // ldr pc, [pc, #-4]
	}
	regs[m.carrier()] = start - uint64(len(code))
	return code, m.setNumbers(regs)
}

// constant returns code that gives a general register a value, and changes nothing else.
func (i *isa) constant(r uint32, v uint64) (code []byte) {
	part := func(n int) uint32 { return uint32(uint16(v >> (16 * n))) }
	switch i.Arch {
	case arch.AMD64:
		r = uint32("\x00\x02\x01\x03\x06\x07\x05\x04\x08\x09\x0a\x0b"[r]) // from DWARF's order
		return append([]byte{byte(0x48 | r>>3), byte(0xb8 | r&7)}, littleEndian(v)...)
	case arch.I386:
		return append([]byte{byte(0xb8 | r)}, words(uint32(v))...)
	case arch.ARM: // movw; movt
		return each(2, func(n uint32) uint32 { return 0xe3000000 | n<<22 | part(int(n))>>12<<16 | r<<12 | part(int(n))&0xfff })
	case arch.ARM64: // movk
		return each(4, func(n uint32) uint32 { return 0xf2800000 | n<<21 | part(int(n))<<5 | r })
	case arch.RISCV64: // auipc; ld; a jump over the value
		return append(words(0x17|r<<7, 0x00c03003|r<<15|r<<7, 0x00c0006f), littleEndian(v)...)
	}
	for n := 3; n >= 0; n-- { // dsll by 16; ori
		code = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(code, 0x438|r<<16|r<<11), 0x34000000|r<<21|r<<16|part(n))
	}
	return code
}
