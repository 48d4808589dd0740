package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// The types of note.
const (
	noteStatus, noteFloat, noteProcess, noteAuxv = 1, 2, 3, 6
	note386TLS, noteXsave, noteXsaveLayout       = 0x200, 0x202, 0x205
	noteARMFloat, noteARMTLS                     = 0x400, 0x401
	noteSiginfo, noteFiles, noteFxsave           = 0x53494749, 0x46494c45, 0x46e62b7f
)

// Offsets in struct elf_prstatus, and from the end of struct elf_prpsinfo. They vary only with the word size.
const statusSignal, processPid, processName, processArgs = 12, 112, 96, 80

func statusPid(word int) int       { return 16 + 2*word }
func statusRegisters(word int) int { return 32 + 10*word }

// A Thread is the registers that a dump has of one thread or processor.
type Thread struct {
	id     int
	arch   *arch.Arch
	regs   arch.Regs
	xsave  x86.Xsave
	floats []byte // of another ISA: the registers that are not general, in the order of its description
	signal *target.Siginfo
}

// Status decodes an NT_PRSTATUS note.
func (e *ELF) Status(desc []byte) *Thread {
	word := e.Arch.ABI.Ptr
	t := &Thread{id: int(int32(e.number(desc, statusPid(word), 4))), arch: e.Arch}
	for i, n := range e.Arch.CoreRegisters {
		if at := statusRegisters(word) + i*word; n >= 0 && at+word <= len(desc) {
			t.regs.Set(n, e.number(desc, at, word))
		}
	}
	return t
}

// NewThread returns a thread with a copy of some registers.
func NewThread(id int, a *arch.Arch, regs *arch.Regs) *Thread {
	return &Thread{id: id, arch: a, regs: *regs}
}

// ID implements target.Thread, as does Regs.
func (t *Thread) ID() int { return t.id }

// Regs returns the general registers.
func (t *Thread) Regs() (*arch.Regs, error) {
	if _, ok := t.regs.Get(t.arch.PC); !ok {
		return nil, fmt.Errorf("cannot read the registers in a core of %s", t.arch.Name)
	}
	return &t.regs, nil
}

// Xsave returns the floating-point and vector state of x86.
func (t *Thread) Xsave() (x86.Xsave, error) {
	if t.xsave.Data == nil {
		return t.xsave, fmt.Errorf("the core has only the general registers of thread %d", t.id)
	}
	return t.xsave, nil
}

// WideReg implements target.WideRegs.
func (t *Thread) WideReg(r arch.Register) ([]byte, error) {
	if t.floats != nil {
		return t.floatReg(r)
	}
	x, err := t.Xsave()
	if err != nil {
		return nil, err
	}
	parts, _, err := x.Parts(r.Name, r.Size)
	return slices.Concat(parts...), err
}

func (t *Thread) floatReg(r arch.Register) ([]byte, error) {
	end := 0
	for _, saved := range t.arch.Registers {
		if saved.General() {
			continue
		}
		if end += saved.Size; saved == r && end <= len(t.floats) {
			return slices.Clone(t.floats[end-r.Size : end]), nil
		}
	}
	return nil, fmt.Errorf("the core lacks %s of thread %d", r.Name, t.id)
}

// Siginfo implements target.Signaller.
func (t *Thread) Siginfo() *target.Siginfo { return t.signal }

func (c *Core) readNotes() {
	e, t := c.elf, &Thread{}
	var layout []byte
	for _, n := range e.Notes {
		if c.byGDB = c.byGDB || n.Name == "GDB"; n.Name != "CORE" && n.Name != "LINUX" {
			continue
		}
		switch first := len(c.threads) == 1; n.Type {
		case noteStatus:
			t = e.Status(n.Desc)
			// Every thread's note has the signal, and the one that took it comes first.
			if number := int(e.number(n.Desc, statusSignal, 2)); c.threads == nil && number != 0 {
				t.signal = &target.Siginfo{Number: e.Arch.UsualSignal(number)}
			}
			c.threads = append(c.threads, t)
		case noteSiginfo:
			if info := target.ParseSiginfo(n.Desc, e.Arch); first && info != nil && t.signal != nil && info.Number == t.signal.Number {
				t.signal = info
			}
		case noteProcess:
			c.pid = int(int32(e.number(n.Desc, len(n.Desc)-processPid, 4)))
			c.command = objfile.CString(n.Desc, uint64(len(n.Desc)-processArgs))
		case noteAuxv:
			c.auxv = target.ParseAuxv(n.Desc, e.Arch)
		case noteFiles:
			c.readFileNote(n.Desc)
		case noteXsaveLayout:
			layout = n.Desc
		default:
			t.readRegisterNote(n, e)
		}
	}
	for i, thread := range c.threads {
		t := thread.(*Thread)
		if t.xsave.Offset = x86.SavedLayout(len(t.xsave.Data), layout); i == 0 && t.signal != nil && t.signal.Number == arch.SIGSTOP {
			t.signal = nil // gcore's own
		}
		c.pid = cmp.Or(c.pid, t.id)
	}
	age := func(t target.Thread) uint32 { return uint32(t.ID() - c.pid) }
	slices.SortStableFunc(c.threads, func(a, b target.Thread) int { return cmp.Compare(age(a), age(b)) })
}

// readRegisterNote takes the registers that NT_PRSTATUS lacks from a note, if it has any.
func (t *Thread) readRegisterNote(n objfile.Note, e *ELF) {
	switch {
	case n.Type == noteFloat && (e.Arch == arch.ARM64 || e.Arch == arch.RISCV64), n.Type == noteARMFloat && e.Arch == arch.ARM:
		t.floats = n.Desc
	case n.Type == noteARMTLS && e.Arch == arch.ARM64 && len(n.Desc) >= 8:
		t.regs.Set(e.Arch.ThreadPointer, e.number(n.Desc, 0, 8))
	case e.Arch != arch.AMD64 && e.Arch != arch.I386:
	case n.Type == noteXsave || n.Type == noteFxsave || n.Type == noteFloat:
		if len(n.Desc) >= x86.FxsaveSize && len(n.Desc) > len(t.xsave.Data) {
			t.xsave.Data = n.Desc
		}
	case n.Type == note386TLS: // segment descriptors, of which gs selects one
		gs, _ := e.Arch.Register("gs")
		for desc := range slices.Chunk(n.Desc, 16) {
			if e.number(desc, 0, 4) == t.regs.Values[gs.Number]>>3 {
				t.regs.Set(e.Arch.ThreadPointer, e.number(desc, 4, 4))
			}
		}
	}
}

// readFileNote reads NT_FILE: a count, a page size, three words for each mapping, and then their paths.
func (c *Core) readFileNote(desc []byte) {
	word := c.elf.Arch.ABI.Ptr
	at := func(i int) uint64 { return c.elf.number(desc, i*word, word) }
	if at(0) > uint64(len(desc)/word/3) {
		return
	}
	count := int(at(0))
	paths := strings.Split(string(desc[min((2+3*count)*word, len(desc)):]), "\x00")
	for i, path := range paths[:min(count, len(paths))] {
		c.addSpan(path, at(2+3*i), at(3+3*i), at(4+3*i)*at(1))
	}
	c.listed = true
}
