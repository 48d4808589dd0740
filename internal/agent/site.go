package agent

import (
	"encoding/binary"
	"errors"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/amd64"
)

// A Site is a syscall instruction of the program's that leads to the agent.
//
// One instruction before it gives way to a jump, so no other jump can land inside that. A stub has copies of the
// instructions from there on. The syscall instruction itself stays, and is where the tracer shows a thread that is in the agent.
type Site struct {
	From, Call uint64 // the instruction that gives way, and the syscall instruction
	Code       []byte // between them

	At   uint64 // the stub
	Stub []byte
	Jump []byte

	// Cell is 16 bytes in which the stub keeps rcx and r11 for the tracer. The system call would overwrite them anyway.
	Cell uint64

	copies     map[uint64]uint64 // the program's addresses, by the stub's
	kept, call uint64            // in the stub: where the cell has been written, and its own syscall instruction
}

// Sizes of a stub, its cell and a syscall instruction, and how far before that a site can begin.
const StubSize, CellSize, callSize, Reach = 256, 16, 2, 48

// The stub has these addresses before its syscall instruction.
const stubData, stubReturn = -16, -8

// Begin returns where a site would begin, given a function's code up to its syscall instruction. That is at the
// last instruction that is as long as a jump, and from which the code can run straight on.
func Begin(code []byte, addr uint64) (from uint64, ok bool) {
	const jumpSize = 5
	for len(code) > 0 {
		in, err := x86.Decode(code, addr, 64)
		if err != nil {
			return 0, false
		}
		switch {
		case in.Ends || in.Kernel || in.Repeats || in.Flow != x86.Plain && in.Flow != x86.Nop && in.Flow != x86.Branch:
			ok = false
		case in.Len >= jumpSize:
			from, ok = addr, true
		}
		code, addr = code[in.Len:], addr+uint64(in.Len)
	}
	return from, ok && addr-from <= Reach
}

// Build writes the stub and the jump.
func (s *Site) Build(agent *Code, m *Memory) error {
	code := s.Code
	a, copies := amd64.New(s.At), map[amd64.Label]uint64{}
	for pc := s.From; pc < s.Call; {
		in, err := x86.Decode(code[pc-s.From:], pc, 64)
		if err != nil {
			return err
		}
		copies[a.Here()] = pc
		relocate(a, in, code[pc-s.From:][:in.Len], pc)
		pc += uint64(in.Len)
	}
	copies[a.Here()] = s.Call
	a.Mov(amd64.Rel(amd64.Abs(s.Cell)), amd64.RCX)
	copies[a.Here()] = s.Call
	a.Mov(amd64.Rel(amd64.Abs(s.Cell+8)), amd64.R11)
	kept := a.Here()
	call := s.enter(a, agent.Entry, m.Addr)

	var err error
	if s.Stub, err = a.Assemble(); err != nil {
		return err
	}
	s.copies, s.kept, s.call = map[uint64]uint64{}, a.Addr(kept), a.Addr(call)
	for label, pc := range copies {
		s.copies[a.Addr(label)] = pc
	}
	var near bool
	if s.Jump, near = x86.AppendJump(nil, s.From, s.At, 64); !near || len(s.Stub) > StubSize {
		return errors.New("there is no room for its stub")
	}
	return nil
}

func relocate(a *amd64.Assembler, in x86.Inst, code []byte, pc uint64) {
	switch {
	case in.Flow == x86.Branch:
		a.Jcc(amd64.Cond(in.Cond), amd64.Abs(in.Target))
	case in.Disp != 0:
		displacement := int32(binary.LittleEndian.Uint32(code[in.Disp:]))
		a.Relocated(code, in.Disp, amd64.Abs(pc+uint64(in.Len)+uint64(displacement)))
	default:
		a.Bytes(code...)
	}
}

// enter goes to the agent if that is open, and changes no flag. It returns the syscall instruction for a call that the agent does not make.
func (s *Site) enter(a *amd64.Assembler, entry, data uint64) (call amd64.Label) {
	call, agent := a.NewLabel(), a.NewLabel()
	a.Movabs(amd64.R11, data)
	a.Movzx(amd64.ECX, amd64.At(amd64.R11, openAt).Sized(1))
	a.Jrcxz(call)
	a.Mov(amd64.RCX, amd64.R11)
	a.Lea(amd64.R11, amd64.Rel(call))
	a.Jmp(amd64.Rel(agent))
	a.Bind(agent)
	a.Quad(entry)
	a.Quad(data)
	a.Quad(s.Return())
	a.Bind(call)
	a.Syscall()
	a.Movabs(amd64.RCX, s.Return())
	a.Jmp(amd64.Abs(s.Return()))
	return call
}

// Return returns the address after the syscall instruction.
func (s *Site) Return() uint64 { return s.Call + callSize }

// Has reports whether an address is in the stub.
func (s *Site) Has(pc uint64) bool { return pc-s.At < uint64(len(s.Stub)) }

// Place returns where in the program's code a thread is that is at an address of the stub, and whether its rcx and r11 are in the cell.
func (s *Site) Place(pc uint64) (own uint64, kept bool) {
	switch {
	case pc < s.kept:
		return s.copies[pc], false
	case pc <= s.call:
		return s.Call, true
	}
	return s.Return(), false
}
