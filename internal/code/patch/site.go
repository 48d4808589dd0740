package patch

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/target"
)

const jumpLen = 5

var (
	errNoInstruction = errors.New("no instruction of a known function starts there")
	errNoRoom        = errors.New("there is no room for a jump")
	errFixed         = errors.New("an instruction there cannot be moved")
	errEntered       = errors.New("other code jumps into the instructions that a jump would cover")
)

// A Site is the whole instructions that a jump to code of ours would cover.
type Site struct {
	Addr  uint64
	code  []byte
	insts []scan.Instruction
}

// NewSite returns the site at an address, or says why a jump cannot go there. The site may
// reach past a return into padding, of which there may be some in the bytes after that part of the function.
func NewSite(f *scan.Function, addr uint64, after []byte) (*Site, error) {
	own, ok := f.From(addr)
	if !ok {
		return nil, errNoInstruction
	}
	s, ended := &Site{Addr: addr}, false
	for in := range padded(own, jumpLen, after).Instructions {
		switch {
		case ended && !in.Pads(), !ended && !own.Holds(in.Addr):
			return nil, errNoRoom
		case !ended && !movable(in):
			return nil, errFixed
		}
		s.add(in)
		ended = ended || in.Ends
		if len(s.code) >= jumpLen {
			break
		}
	}
	switch {
	case len(s.code) < jumpLen:
		return nil, errNoRoom
	case len(f.EntriesIn(addr+1, s.end())) > 0:
		return nil, errEntered
	}
	return s, nil
}

// padded returns enough of some code, and of the bytes after it, for the instructions that start in its first size bytes.
func padded(own scan.Code, size int, after []byte) scan.Code {
	own.Bytes = slices.Concat(own.Bytes[:min(len(own.Bytes), size+x86.MaxLen)], after[:min(len(after), x86.MaxLen+1)])
	return own
}

func movable(in scan.Instruction) bool { return in.Flow < x86.CallIndirect && !in.Kernel }

func (s *Site) add(in scan.Instruction) {
	s.insts = append(s.insts, in)
	s.code = append(s.code, in.Bytes...)
}

func (s *Site) end() uint64 { return s.Addr + uint64(len(s.code)) }

// Covers reports whether addr is among the site's instructions, past their start.
func (s *Site) Covers(addr uint64) bool { return s.Addr < addr && addr < s.end() }

// Repeats reports whether a thread can stop at the site with its first instruction half done.
func (s *Site) Repeats() bool { return s.insts[0].Repeats }

// IsIn reports whether memory has the site's instructions.
func (s *Site) IsIn(mem target.Memory) bool {
	now := make([]byte, len(s.code))
	return mem.Read(s.Addr, now) == nil && slices.Equal(now, s.code)
}

// Copy emits the displaced instructions, and the jump back. Once that has been
// assembled, the result says which pc of the program each instruction stands for.
func (s *Site) Copy(a *amd64.Assembler) (placed func() []target.Copy) {
	var pcs []uint64
	var marks []amd64.Label
	mark := func(pc uint64) {
		pcs = append(pcs, pc)
		marks = append(marks, a.Here())
	}
	for _, in := range s.insts {
		mark(in.Addr)
		switch {
		case in.Flow == x86.Jump:
			a.Jmp(amd64.Abs(in.Target))
		case in.Flow == x86.Branch:
			a.Jcc(amd64.Cond(in.Cond), amd64.Abs(in.Target))
		case in.Flow == x86.Call: // it is the last, and must return to the program's own code
			back := a.NewLabel()
			a.Push(amd64.Rel(back))
			mark(in.Target)
			a.Jmp(amd64.Abs(in.Target))
			a.Bind(back)
			a.Quad(in.End())
		case in.Disp != 0:
			a.Relocated(in.Bytes, in.Disp, amd64.Abs(in.Relative()))
		default:
			a.Bytes(in.Bytes...)
		}
	}
	if s.insts[len(s.insts)-1].Flow != x86.Call {
		mark(s.end())
		a.Jmp(amd64.Abs(s.end()))
	}
	return func() (copies []target.Copy) {
		for i, pc := range pcs {
			copies = append(copies, target.Copy{Offset: a.Offset(marks[i]), PC: pc})
		}
		return copies
	}
}
