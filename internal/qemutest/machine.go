package qemutest

import (
	"cmp"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/rsp"
)

// A machine is one QEMU. Each case gets a slot of its memory that none has used: a stack, then the code, then the buffers.
type machine struct {
	*rsp.Stub
	*isa
	board   *board   // in system mode
	staged  *os.File // in user mode, what the slot is mapped from
	laid    []extent // what that has of the last case
	program *program
	regs    *rsp.Description
	rotated bool // it numbers the x87's registers as they lie, and not from the top of their stack

	room  uint64 // that a slot has above its stack
	taken int    // how many slots have been used
	spent bool   // it cannot take another case
	blank []byte // the registers that a case starts from, as the G packet has them
	state []byte // as they are to be, or were left
}

const (
	page      = 1 << 12
	usualRoom = 4 * page
)

// stack returns the size of a slot's.
func (m *machine) stack() uint64 {
	if m.program != nil {
		return 1 << 20
	}
	return 64 << 10
}

func newMachine(i *isa, system bool, p *program, room uint64) (m *machine, err error) {
	m = &machine{isa: i, program: p, room: max(room, usualRoom)}
	if system {
		err = m.startSystem()
	} else {
		err = m.startUser()
	}
	if err != nil {
		_ = m.staged.Close() // there may be none
		return nil, err
	}
	m.LateAck = true
	if _, err = m.Ask("qSupported"); err == nil {
		m.regs, err = m.Describe()
	}
	if err == nil && p != nil {
		err = p.load(m, true)
	}
	if err == nil && !system {
		err = m.takeBlank()
	}
	if err == nil && m.Link == 0 {
		err = m.probeX87()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start QEMU for %s: %w", i.name, err), m.close())
	}
	return m, nil
}

// startUser runs qemu-user on a program that is nothing but empty memory and the code to renew it.
func (m *machine) startUser() (err error) {
	var segments []elf.ProgHeader
	if m.program != nil {
		segments = append(segments, elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R | elf.PF_W | elf.PF_X, Vaddr: m.program.low, Memsz: m.program.high - m.program.low, Align: page})
	}
	code := m.renewer()
	size := uint64(renewAt%page + len(code))
	segments = append(segments, elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R | elf.PF_X, Vaddr: renewAt - renewAt%page, Filesz: size, Memsz: size, Align: page})
	image := make([]byte, renewAt%page)
	copy(image, objfile.Executable(m.Arch, m.elfFlags, renewAt, segments))
	if m.staged, err = nameless(int64(m.stack() + m.room)); err != nil {
		return err
	}
	f, err := os.CreateTemp("", "cqct-xtest")
	if err != nil {
		return err
	}
	_, err = f.Write(append(image, code...))
	if err = errors.Join(err, f.Chmod(0o700), f.Close()); err == nil {
		cmd := exec.Command("qemu-"+m.QEMU, "-cpu", m.cpu, f.Name())
		cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = []string{}, []*os.File{m.staged}, &syscall.SysProcAttr{Setpgid: true}
		m.Stub, err = rsp.UserMode(cmd) // which listens only once it has read the file
	}
	return errors.Join(err, os.Remove(f.Name()))
}

// nameless returns a file of zeros that is gone once it is closed.
func nameless(size int64) (*os.File, error) {
	f, err := os.CreateTemp("", "cqct-xtest")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(f.Name()), f.Truncate(size)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// takeBlank notes the registers as they are, with all that a case can name cleared.
func (m *machine) takeBlank() (err error) {
	if err = m.fetch(); err != nil {
		return err
	}
	for _, r := range m.Registers {
		if theirs, ok := m.regs.Find(r.Name); ok && theirs.Offset < len(m.state) && !slices.Contains(kept, r.Name) {
			clear(m.state[theirs.Offset:][:theirs.Size])
		}
	}
	if m.flags != "" {
		err = m.setNumber(m.flags, m.number(m.flags)&^m.userBits)
	}
	m.blank = slices.Clone(m.state)
	return err
}

// probeX87 takes a slot to find out how this QEMU numbers the x87's registers.
func (m *machine) probeX87() error {
	slot, err := m.next(false)
	err = cmp.Or(err, m.runCode(slot+page, []byte("\xdb\xe3\xd9\xe8"))) // fninit; fld1
	m.rotated = m.number("st0") == 0
	return err
}

// kept is the registers that say how the machine runs.
var kept = strings.Fields("eflags cpsr status mxcsr cs ss ds es fs gs")

func (m *machine) fetch() error {
	reply, err := m.Ask("g")
	if err == nil {
		m.state, err = hex.DecodeString(reply)
	}
	return err
}

// get returns a register, from its lowest byte up.
func (m *machine) get(name string) (data []byte, err error) {
	r, ok := m.regs.Find(name)
	if ok && r.Offset+r.Size <= len(m.state) {
		data = slices.Clone(m.state[r.Offset:][:r.Size])
	} else if ok {
		reply, _ := m.Ask("p%x", r.Number)
		data, _ = hex.DecodeString(reply)
	}
	if len(data) == 0 || len(data) != r.Size {
		return nil, cmp.Or(m.Broken(), fmt.Errorf("this QEMU does not give %s", name))
	}
	if m.ABI.Big {
		slices.Reverse(data)
	}
	return data, nil
}

// put changes a register: in the state if it is there, unless now is set, and otherwise in the machine.
func (m *machine) put(name string, value []byte, now bool) error {
	r, ok := m.regs.Find(name)
	if !ok {
		return fmt.Errorf("this QEMU does not give %s", name)
	}
	data := make([]byte, r.Size)
	if copy(data, value); m.ABI.Big {
		slices.Reverse(data)
	}
	if r.Offset < len(m.state) && !now {
		copy(m.state[r.Offset:], data)
		return nil
	}
	return m.Do("P%x=%x", r.Number, data)
}

func (m *machine) number(name string) uint64 {
	data, _ := m.get(name) // if the machine has broken, so will the next request
	return ctype.Uint(data[:min(len(data), 8)], false)
}

func (m *machine) setNumber(name string, v uint64) error { return m.put(name, littleEndian(v), false) }

func littleEndian(v uint64) []byte {
	data := make([]byte, 8)
	ctype.PutUint(data, v, false)
	return data
}

func (m *machine) getView(v view) (data []byte, err error) {
	for _, r := range v.registers {
		name := r.Name
		if n, ok := strings.CutPrefix(name, "st"); ok && m.rotated {
			name = fmt.Sprint("st", (rsp.Hex(n)+m.number("fstat")>>11)&7)
		}
		part, err := m.get(name)
		if err != nil {
			return nil, err
		}
		data = append(data, append(part, make([]byte, r.Size)...)[:r.Size]...)
	}
	return data[v.offset:][:v.size], nil
}

func (m *machine) setView(v view, value []byte) error {
	data, err := m.getView(view{v.registers, 0, len(v.registers) * v.registers[0].Size})
	if err != nil {
		return err
	}
	if v.registers[0].Name == m.flags {
		value = littleEndian(m.number(m.flags)&^m.userBits | ctype.Uint(value, false)&m.userBits)[:4]
	} else if m.Arch == arch.RISCV64 && len(value) == 4 && v.size == 8 && !v.registers[0].General() { // a float is boxed in a NaN
		value = append(value, 0xff, 0xff, 0xff, 0xff)
	}
	copy(data[v.offset:], value)
	for i, r := range v.registers {
		err = cmp.Or(err, m.put(r.Name, data[i*r.Size:][:r.Size], false))
	}
	return err
}

// chunk is how many bytes fit in one of QEMU's packets.
const chunk = 2000

func (m *machine) write(addr uint64, data []byte) (err error) {
	for part := range slices.Chunk(data, chunk) {
		err, addr = cmp.Or(err, m.Do("M%x,%x:%x", addr, len(part), part)), addr+uint64(len(part))
	}
	return err
}

func (m *machine) read(addr uint64, size int) (data []byte, err error) {
	for len(data) < size {
		reply, _ := m.Ask("m%x,%x", addr+uint64(len(data)), min(chunk, size-len(data)))
		if data, err = hex.AppendDecode(data, []byte(reply)); err != nil || reply == "" {
			return nil, cmp.Or(m.Broken(), fmt.Errorf("cannot read the memory at %#x", addr))
		}
	}
	return data, nil
}

// run loads the state, and lets the machine run until it stops. It returns the signal, by Linux's numbers.
func (m *machine) run(limit time.Duration) (signal int, err error) {
	if err := m.Do("G%x", m.state); err != nil {
		return 0, err
	}
	if err := m.Post("c"); err != nil {
		return 0, err
	}
	if err := m.SetDeadline(time.Now().Add(limit)); err != nil {
		return 0, err
	}
	reply, err := m.Receive()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it did not end within %v", limit)
	case err != nil || len(reply) < 3:
		err = errors.New("it ended the emulator")
	case reply[0] == 'W':
		err = fmt.Errorf("it exited with status %d", rsp.Hex(reply[1:3]))
	case reply[0] == 'X':
		err = fmt.Errorf("it was killed by %s", arch.SignalName(rsp.LinuxSignal(int(rsp.Hex(reply[1:3])))))
	default:
		return rsp.LinuxSignal(int(rsp.Hex(reply[1:3]))), nil
	}
	m.spent = true
	return 0, err
}

// runCode runs some code of our own to its end.
func (m *machine) runCode(at uint64, code []byte) error {
	end := at + uint64(len(code))
	if err := cmp.Or(m.write(at, append(slices.Clone(code), m.Trap...)), m.setNumber(m.Numbered(m.PC).Name, at)); err != nil {
		return err
	}
	signal, pc, err := m.runTo(rsp.Timeout, end)
	if err == nil && (signal != 0 || pc != end) {
		err = fmt.Errorf("the code that prepares the machine ended with %s", arch.SignalName(signal))
	}
	return err
}

// runTo runs until one of some traps is reached, and then gives signal 0, or until a fault.
func (m *machine) runTo(limit time.Duration, traps ...uint64) (signal int, pc uint64, err error) {
	for _, addr := range traps {
		if m.board != nil { // where a trap would go to the guest's own vectors
			err = cmp.Or(err, m.Do("Z0,%x,4", addr))
			defer func() { _ = m.Do("z0,%x,4", addr) }() // the machine may be gone
		}
	}
	if err == nil {
		signal, err = m.run(limit)
	}
	if err == nil {
		err = m.fetch()
	}
	if err != nil {
		return 0, 0, err
	}
	if pc = m.number(m.Numbered(m.PC).Name); m.board == nil && m.Link == 0 && signal == arch.SIGTRAP {
		pc--
	}
	if signal == arch.SIGTRAP && slices.Contains(traps, pc) {
		return 0, pc, nil
	}
	if m.board != nil {
		if signal = m.board.vectors[pc]; signal == 0 && m.board.cause != nil {
			signal = m.board.cause(m)
		}
		pc = 0
	}
	return signal, pc, nil
}

func (m *machine) close() error {
	_ = syscall.Kill(-m.Process.Pid, syscall.SIGKILL) // its group, with any children that a case has made; it may have ended
	_ = m.staged.Close()                              // a board has none
	return m.Hangup(time.Second)
}
