package race

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// An instruction is one of the user's own that may touch shared memory: by an operand, or by calling a library.
type instruction struct {
	pc, end  uint64
	operands []x86.Access
	call     callKind

	// tears says that it reads, changes and writes its operand with no lock, so that another processor could come in between.
	tears bool
	// atomic says that it has a lock prefix.
	atomic bool
	// locks says that it calls for a mutex.
	locks bool
}

// A callKind says what a library's function does with the memory that its first arguments point to.
type callKind uint8

const (
	noCall   callKind = iota
	usesCall          // not known; a lock's functions are among these
	freesCall
	copiesCall
	fillsCall
	readsCall
	waitsCall // for a lock, in a deadlock
)

// A touch is an access to memory.
type touch struct {
	target.Range
	writes bool
	vague  bool // a library has been given the address, and may do anything or nothing there
}

// ownModules returns the executable, and the libraries that are not the system's.
func ownModules(all []*debuginfo.Module) (own []*debuginfo.Module) {
	for i, m := range all {
		if m.File != nil && m.Path != "[vdso]" && (i == 0 || !(target.Mapping{Path: m.Path}).Installed()) {
			own = append(own, m)
		}
	}
	return own
}

// A reader finds the instructions of a module.
type reader struct {
	*debuginfo.Module
	imports map[uint64]string // by the address of their slots, as linked
}

func newReader(m *debuginfo.Module) *reader {
	const entrySize = 24
	r := &reader{Module: m, imports: map[uint64]string{}}
	symbols, _ := m.File.DynamicSymbols() // a static program has none
	for _, section := range []string{".rela.plt", ".rela.dyn"} {
		table, _ := m.File.Contents(section) // nor need it have either
		for entry := range slices.Chunk(table[:len(table)-len(table)%entrySize], entrySize) {
			if n := int(elf.R_SYM64(binary.LittleEndian.Uint64(entry[8:]))); n > 0 && n <= len(symbols) {
				r.imports[binary.LittleEndian.Uint64(entry)] = symbols[n-1].Name
			}
		}
	}
	return r
}

// function returns the user's own function around an address, or nil. The C library of a static program has no debug info.
func (r *reader) function(addr uint64) *objfile.Symbol {
	s := r.SymbolAt(addr)
	if s == nil || !s.IsFunc() || s.Size == 0 || r.DWARF() != nil && !r.PlaceAt(addr).Function().Valid() {
		return nil
	}
	return s
}

// instructions returns those of a function.
func (r *reader) instructions(f *objfile.Symbol) (all []*instruction) {
	code := r.File.At(f.Addr)
	code = code[:min(uint64(len(code)), f.Size)]
	framed := strings.Contains(string(code[:min(len(code), 16)]), "\x55\x48\x89\xe5") // push %rbp; mov %rsp,%rbp
	for pc := f.Addr + r.Bias; len(code) > 0; {
		in, err := x86.Decode(code, pc, 64)
		if err != nil {
			break
		}
		if found := r.describe(in, code[:in.Len], pc, framed); found != nil {
			all = append(all, found)
		}
		code, pc = code[in.Len:], pc+uint64(in.Len)
	}
	return all
}

// describe returns nil for an instruction that touches only its own stack, or nothing.
func (r *reader) describe(in x86.Inst, code []byte, pc uint64, framed bool) *instruction {
	found := &instruction{pc: pc, end: pc + uint64(in.Len)}
	if name, outside := r.callee(in, code, pc); outside {
		found.call, found.locks = kindOf(name), strings.HasSuffix(name, "mutex_lock") || name == "mtx_lock"
		return found
	}
	operands, _ := in.Accesses(code) // one that is not understood is no site
	found.operands = slices.DeleteFunc(operands, func(a x86.Access) bool {
		constant := a.Relative && !r.writable(found.end+uint64(a.Disp))
		return constant || a.InFS || a.Base == x86.StackPointer || a.Base == x86.FramePointer && framed
	})
	if len(found.operands) == 0 || in.Repeats {
		return nil
	}
	found.tears, found.atomic = tears(code), code[0] == lockPrefix
	return found
}

// writable reports whether an address is of the module's variables.
func (r *reader) writable(addr uint64) bool {
	in := func(kind elf.ProgType) bool {
		return slices.ContainsFunc(r.File.Progs, func(p *elf.Prog) bool {
			return p.Type == kind && (kind != elf.PT_LOAD || p.Flags&elf.PF_W != 0) && addr-r.Bias-p.Vaddr < p.Memsz
		})
	}
	return in(elf.PT_LOAD) && !in(elf.PT_GNU_RELRO)
}

const lockPrefix = 0xf0

var tearing = []x86asm.Op{x86asm.ADD, x86asm.SUB, x86asm.ADC, x86asm.SBB, x86asm.INC, x86asm.DEC, x86asm.OR, x86asm.AND, x86asm.XOR,
	x86asm.NEG, x86asm.NOT, x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.ROL, x86asm.ROR, x86asm.XADD}

func tears(code []byte) bool {
	x, err := x86asm.Decode(code, 64)
	_, toMemory := x.Args[0].(x86asm.Mem)
	locked := slices.ContainsFunc(x.Prefix[:], func(p x86asm.Prefix) bool { return p&0xff == x86asm.PrefixLOCK })
	return err == nil && toMemory && !locked && slices.Contains(tearing, x.Op)
}

// callee reports whether an instruction calls, or goes on in, a function that is not the user's, and returns its name if that is known.
func (r *reader) callee(in x86.Inst, code []byte, pc uint64) (name string, outside bool) {
	switch {
	case in.Indirect && in.Disp != 0:
		name, outside = r.imports[slotOf(in, code, pc)-r.Bias]
		return name, outside
	case in.Flow != x86.Call && in.Flow != x86.Jump || in.Target == 0 || r.function(in.Target) != nil:
		return "", false
	}
	if s := r.SymbolAt(in.Target); s != nil && s.Size != 0 {
		return s.Name, true
	}
	stub, at := r.File.At(in.Target-r.Bias), in.Target
	for range 2 { // an entry of the linkage table may start with endbr64
		first, err := x86.Decode(stub, at, 64)
		if err != nil {
			break
		}
		if first.Indirect && first.Disp != 0 {
			return r.imports[slotOf(first, stub, at)-r.Bias], true
		}
		stub, at = stub[first.Len:], at+uint64(first.Len)
	}
	return "", in.Flow == x86.Call
}

func slotOf(in x86.Inst, code []byte, pc uint64) uint64 {
	return pc + uint64(in.Len) + uint64(int32(binary.LittleEndian.Uint32(code[in.Disp:])))
}

func kindOf(name string) callKind {
	name = strings.TrimSuffix(strings.TrimLeft(name, "_"), "_chk")
	is := func(names string) bool { return slices.Contains(strings.Fields(names), name) }
	switch {
	case is("free cfree realloc") || strings.HasPrefix(name, "ZdlPv") || strings.HasPrefix(name, "ZdaPv"):
		return freesCall
	case is("memcpy memmove strcpy strncpy stpcpy strcat strncat"):
		return copiesCall
	case is("memset bzero sprintf snprintf"):
		return fillsCall
	case is("strlen strnlen strcmp strncmp memcmp strchr memchr strdup atoi strtol puts fputs"):
		return readsCall
	}
	return usesCall
}

// byEncoding has the DWARF numbers of the general registers.
var byEncoding = [...]int{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

// touches returns what the instruction is about to do in a thread, which may be nil.
func (in *instruction) touches(t *control.Target, thread target.Thread) (all []touch) {
	if thread == nil {
		return nil
	}
	regs, err := thread.Regs()
	if err != nil {
		return nil
	}
	for _, a := range in.operands {
		addr := uint64(a.Disp)
		if a.Relative {
			addr += in.end
		} else if a.Base != x86.None {
			addr += regs.Values[byEncoding[a.Base]]
		}
		if a.Index != x86.None {
			addr += regs.Values[byEncoding[a.Index]] * uint64(a.Scale)
		}
		all = append(all, touch{Range: target.Range{Addr: addr, Size: uint64(max(a.Size, 1))}, writes: a.Writes})
	}
	first, second := target.Range{Addr: regs.Values[log.RDI], Size: 1}, target.Range{Addr: regs.Values[log.RSI], Size: 1}
	switch {
	case in.call == noCall || !holdsData(t, first.Addr):
	case in.call == usesCall:
		all = append(all, touch{Range: first, writes: true, vague: true})
	case in.call == freesCall:
		all = append(all, touch{Range: blockAt(t, first.Addr), writes: true})
	case in.call == copiesCall:
		all = append(all, touch{Range: first, writes: true}, touch{Range: second})
	default:
		all = append(all, touch{Range: first, writes: in.call == fillsCall})
	}
	return all
}

// holdsData reports whether a word could be the address of a variable, and is no small number or string constant.
func holdsData(t *control.Target, addr uint64) bool {
	if m := t.Program.ModuleAt(addr); m != nil && m.File != nil {
		return (&reader{Module: m}).writable(addr)
	}
	return t.Process.Read(addr, make([]byte, 1)) == nil
}

// blockAt returns the block that glibc's malloc has given out at an address, or as much as any has.
func blockAt(t *control.Target, addr uint64) target.Range {
	const header, least, most = 8, 16, 1 << 12
	var word [8]byte
	_ = t.Process.Read(addr-header, word[:]) // another allocator need have nothing there
	size := binary.LittleEndian.Uint64(word[:])&^15 - header
	if size < least || size > 1<<32 {
		size = least
	}
	return target.Range{Addr: addr, Size: min(size, most)}
}
