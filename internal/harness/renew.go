package harness

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
)

// In user mode cases take two slots in turn, which are far apart. A stop of QEMU's costs more than all else,
// so the guest maps the next case's slot afresh on its way into this one's code.
var userSlots = [2]uint64{0x20000000, 0x2b6d5000}

// renewAt is code, which cannot be written, that does the same with a stop of its own.
const renewAt = 0x70000000 + 512

// next returns the slot for a case, which none has used. Unless a prologue is to run, the machine is reset too.
func (m *machine) next(prologue bool) (slot uint64, err error) {
	defer func() { m.state, m.renewed = slices.Clone(m.blank), false }()
	if m.taken++; m.board != nil {
		const budget = 200 << 20
		stride := m.stack() + m.room + 8*page
		slot, m.spent = m.board.ram+slotsAt+uint64(m.taken-1)*stride, uint64(m.taken+1)*stride > budget
		return slot, m.restart(slot) // code of our own goes at the bottom of the stack
	}
	if slot = userSlots[m.taken%2]; m.renewed && prologue {
		return slot, nil
	}
	m.state = slices.Clone(m.blank)
	if err := m.setNumbers(m.mapping(slot, renewAt)); err != nil {
		return 0, err
	}
	signal, err := m.run(rsp.Timeout)
	if err == nil && signal != sigTRAP {
		err = fmt.Errorf("the code that prepares the machine ended with %s", signalName(signal))
	}
	return slot, err
}

// mapping returns the registers with which a system call at pc maps a slot afresh.
func (m *machine) mapping(slot, pc uint64) map[int]uint64 {
	const everything, privateFixed = 7, 0x12
	gate, anonymous := m.Gate(), map[bool]uint64{false: 0x20, true: 0x800}[m.Arch == arch.MIPS64]
	regs := map[int]uint64{gate.Number: gate.Mmap, m.PC: pc}
	for i, v := range []uint64{slot, m.stack() + m.room, everything, privateFixed | anonymous, 0, 0} {
		regs[gate.Args[i]] = v
	}
	return regs
}

func (m *machine) setNumbers(regs map[int]uint64) (err error) {
	for n, v := range regs {
		err = cmp.Or(err, m.setNumber(m.Numbered(n).Name, v))
	}
	return err
}

// prologue returns code that ends at start. It renews the other slot, resets the machine, and leaves
// the general registers as the state has them. The state is changed to run it.
func (m *machine) prologue(start uint64) ([]byte, error) {
	regs := m.mapping(userSlots[(m.taken+1)%2], 0)
	delete(regs, m.PC)
	changed := slices.Sorted(maps.Keys(regs))
	if m.Arch == arch.AMD64 {
		changed = append(changed, 2, 11) // rcx and r11, by syscall
	}
	code := slices.Concat([]byte(m.Gate().Code), m.reset)
	for _, n := range changed {
		code = append(code, m.constant(uint32(n), m.number(m.Numbered(n).Name))...)
	}
	if m.thumb {
		code = append(code, words(0xe51ff004, uint32(start|1))...) // ldr pc, [pc, #-4]
	}
	regs[m.PC], m.renewed = start-uint64(len(code)), true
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
