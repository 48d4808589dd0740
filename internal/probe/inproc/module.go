package inproc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// A module is what is known of the ways into a file's code, at the file's own addresses.
type module struct {
	*debuginfo.Module
	symbols *objfile.File
	throws  bool     // it has code that handles exceptions
	err     error    // why none of its code can be patched
	targets []uint64 // of all that could be a long jump, a call or a pointer to code, in order
}

func (e *Engine) moduleOf(m *debuginfo.Module) *module {
	if last := e.lastModule; last.loaded == m {
		return last.known
	}
	e.lastModule.loaded, e.lastModule.known = m, e.moduleOfFile(m)
	return e.lastModule.known
}

func (e *Engine) moduleOfFile(m *debuginfo.Module) *module {
	key := m.Path + string(m.File.BuildID())
	if known := e.modules[key]; known != nil && (known.File == m.File || m.File.BuildID() != nil) {
		return known
	}
	e.modules[key] = newModule(m)
	return e.modules[key]
}

func newModule(loaded *debuginfo.Module) *module {
	m := &module{Module: loaded, symbols: loaded.File, throws: loaded.File.Section(".gcc_except_table") != nil}
	flags, _ := m.File.DynValue(elf.DT_FLAGS)       // a static program has none
	relocates, _ := m.File.DynValue(elf.DT_TEXTREL) // the same
	switch {
	case m.File.Arch != arch.AMD64:
		m.err = errors.New("only x86-64 code is patched")
	case len(relocates) > 0 || len(flags) > 0 && elf.DynFlag(flags[0])&elf.DF_TEXTREL != 0:
		m.err = errors.New("the dynamic linker changes its code")
	case m.File.Section("__rseq_cs") != nil:
		m.err = errors.New("it has restartable sequences, which must stay where they are")
	}
	if m.err != nil {
		return m
	}
	if !m.File.Has(".symtab") && m.File.Type == elf.ET_EXEC && m.DebugFile() != nil {
		m.symbols = m.DebugFile()
	}
	m.targets = m.pointers()
	for _, s := range m.File.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			m.targets = append(m.targets, m.code(dwarf.Range{Low: s.Addr, High: s.Addr + s.Size}).FarTargets()...)
		}
	}
	if m.targets == nil {
		m.err = errors.New("it has no sections that say where its code is")
	}
	slices.Sort(m.targets)
	return m
}

// pointers returns the addresses of code that the dynamic linker puts in data, as in a table of labels.
func (m *module) pointers() (all []uint64) {
	const size, atInfo, atAddend = 24, 8, 16
	data, _ := m.File.Contents(".rela.dyn") // it may have none
	for ; len(data) >= size; data = data[size:] {
		addr := binary.LittleEndian.Uint64(data[atAddend:])
		if elf.R_X86_64(binary.LittleEndian.Uint32(data[atInfo:])) == elf.R_X86_64_RELATIVE && m.IsCode(addr) {
			all = append(all, addr)
		}
	}
	return all
}

// Read and IsCode are for finding jump tables.
func (m *module) Read(addr uint64, p []byte) error {
	if copy(p, m.File.At(addr)) < len(p) {
		return &target.Fault{Op: "read", Addr: addr, Size: len(p)}
	}
	return nil
}

func (m *module) IsCode(addr uint64) bool { return m.File.IsCode(addr) }

func (m *module) code(r dwarf.Range) scan.Code {
	data := m.File.At(r.Low)
	return scan.Code{Addr: r.Low, Bytes: data[:min(uint64(len(data)), r.High-r.Low)]}
}

// extent returns that of the function, or the part of one, at an address.
func (m *module) extent(addr uint64) (dwarf.Range, bool) {
	if s := m.symbols.Below(addr); s != nil && addr-s.Addr < s.Size {
		return dwarf.Range{Low: s.Addr, High: s.Addr + s.Size}, true
	}
	if r, ok := m.Frames().Function(addr); ok {
		return r, true
	}
	return m.unsized(addr)
}

// unsized is extent for a short function of which only the start is known, as are those of the C library's start-up code.
func (m *module) unsized(addr uint64) (dwarf.Range, bool) {
	const longest = 256
	s := m.symbols.Below(addr)
	i := slices.IndexFunc(m.File.Sections, func(s *elf.Section) bool { return s.Flags&elf.SHF_EXECINSTR != 0 && addr-s.Addr < s.Size })
	if s == nil || s.Size != 0 || !s.IsFunc() || i < 0 || s.Addr < m.File.Sections[i].Addr {
		return dwarf.Range{}, false
	}
	r := dwarf.Range{Low: s.Addr, High: min(s.Addr+longest, m.File.Sections[i].Addr+m.File.Sections[i].Size)}
	for next := m.symbols.Below(r.High - 1); next.Addr > r.Low; next = m.symbols.Below(r.High - 1) {
		r.High = next.Addr
	}
	return r, r.Contains(addr) && r.High < r.Low+longest
}

// isOpen reports whether there may be ways into any instruction of some code that are not known. A table of a function's may lead into
// its cold part; and Go's runtime works out addresses in its assembly, such as the one to which each goroutine returns.
func (m *module) isOpen(start uint64) bool {
	if s := m.symbols.Below(start); s != nil && s.Addr == start {
		return strings.Contains(s.Name, ".cold") || strings.HasSuffix(s.Name, ".abi0") || s.Name == "runtime.goexit"
	}
	row, err := m.Frames().Row(start)
	return err != nil || m.File.Section(".go.buildinfo") != nil || row.CFARule.Kind != unwind.FromRegister || row.CFARule.Offset != 8
}

// isEntered reports whether a direct jump or a call leads to an address, or a pointer or a symbol names it.
// Real is for what looks like a short jump there, and says whether an instruction starts at that.
func (m *module) isEntered(addr uint64, real func(from uint64) bool) bool {
	const reach = 130
	if _, far := slices.BinarySearch(m.targets, addr); far {
		return true
	}
	if s := m.symbols.Below(addr); s != nil && s.Addr == addr {
		return true
	}
	low := addr - min(reach, addr)
	for low < addr && !m.IsCode(low) {
		low++
	}
	for from, to := range m.code(dwarf.Range{Low: low, High: addr + reach}).ShortJumps {
		if to == addr && real(from) {
			return true
		}
	}
	return false
}

// startsInstruction is true if one does at an address, or if that cannot be told.
func (m *module) startsInstruction(addr uint64) bool {
	r, known := m.extent(addr)
	if !known {
		return true
	}
	for in := range m.code(r).Instructions {
		if in.End() > addr {
			return in.Addr == addr
		}
	}
	return true
}

const maxPadding = 32

// padding returns the instructions after a function that belong to no other.
func (m *module) padding(end uint64) (all []scan.Instruction) {
	for in := range m.code(dwarf.Range{Low: end, High: end + maxPadding}).Instructions {
		if s := m.symbols.Below(in.End() - 1); !in.Pads() || s != nil && s.Addr >= end {
			break
		}
		if _, used := m.Frames().Function(in.End() - 1); used {
			break
		}
		all = append(all, in)
	}
	return all
}

// body decodes a function. With single set, a jump may cover only one of its instructions.
func (m *module) body(r dwarf.Range, single bool) (patch.Body, error) {
	f, err := scan.NewFunction([]scan.Code{m.code(r)}, m, nil)
	if err != nil {
		return patch.Body{}, err
	}
	// Where there may be ways in that are not known, none leads to padding, nor into the first few bytes of a whole function.
	sure := r.High
	switch {
	case single || m.isOpen(r.Low):
		sure = r.Low
	case f.TakesLabels:
		sure = min(r.Low+5, r.High)
	}
	// No jump leads to where an exception lands. Such code is not fallen into either, but from a nop.
	var landings []uint64
	for _, in := range f.Instructions {
		if in.Flow == x86.Nop && in.Addr != r.Low && m.throws {
			landings = append(landings, in.End())
			if !in.Pads() { // an endbr64
				landings = append(landings, in.Addr)
			}
		}
	}
	fromNeighbour := func(from uint64) bool { return !r.Contains(from) && m.startsInstruction(from) }
	entered := func(addr uint64) bool {
		if addr < r.High && (addr >= sure || slices.Contains(landings, addr)) {
			return true
		}
		return len(f.EntriesIn(addr, addr+1)) > 0 || m.isEntered(addr, fromNeighbour)
	}
	return patch.Body{Instructions: append(f.Instructions, m.padding(r.High)...), Entered: entered}, nil
}

// opening is body for the first few instructions alone, which is far quicker. It fails if the rest could tell more of the ways into those.
func (m *module) opening(r dwarf.Range) (patch.Body, bool) {
	const enough = 16
	code := m.code(r)
	if code.MayJumpOtherwise() || m.isOpen(r.Low) {
		return patch.Body{}, false
	}
	b := patch.Body{Instructions: make([]scan.Instruction, 0, enough/2), Entered: func(addr uint64) bool { return m.isEntered(addr, m.startsInstruction) }}
	for in := range code.Instructions {
		if in.Addr >= r.Low+enough {
			break
		}
		b.Instructions = append(b.Instructions, in)
	}
	return b, true
}

// before returns the function that comes before an address, past any padding.
func (m *module) before(addr uint64) (dwarf.Range, bool) {
	for gap := range uint64(maxPadding) {
		if r, ok := m.extent(addr - gap - 1); ok {
			return r, r.High <= addr
		}
	}
	return dwarf.Range{}, false
}

// after returns the one that follows.
func (m *module) after(end uint64) (dwarf.Range, bool) {
	if padding := m.padding(end); padding != nil {
		end = padding[len(padding)-1].End()
	}
	r, ok := m.extent(end)
	return r, ok && r.Low == end
}

// locksMemory reports whether a module may call mlockall, which would fail with all that we map, or make it real.
func locksMemory(m *debuginfo.Module) bool {
	if m.File == nil || m.Matches("libc") || strings.HasPrefix(m.Name(), "ld-") {
		return false
	}
	imported, _ := m.File.Contents(".dynstr") // a static program has none
	return bytes.Contains(imported, []byte("\x00mlockall\x00")) || len(imported) == 0 && m.File.Named("mlockall") != nil
}
