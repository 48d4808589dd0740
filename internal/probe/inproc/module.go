package inproc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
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
	err     error    // why none of its code can be patched
	targets []uint64 // of all that could be a long jump, a call or a pointer to code, in order
}

func (e *Engine) moduleOf(m *debuginfo.Module) *module {
	key := m.Path + string(m.File.BuildID())
	if known := e.modules[key]; known != nil && (known.File == m.File || m.File.BuildID() != nil) {
		return known
	}
	e.modules[key] = newModule(m)
	return e.modules[key]
}

func newModule(loaded *debuginfo.Module) *module {
	m := &module{Module: loaded, symbols: loaded.File}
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
	return m.Frames().Function(addr)
}

// isPart reports whether some code is a cold part of a function, into which a table of the other part's may lead.
func (m *module) isPart(start uint64) bool {
	if s := m.symbols.Below(start); s != nil && s.Addr == start {
		return strings.Contains(s.Name, ".cold")
	}
	row, err := m.Frames().Row(start)
	return err != nil || row.CFARule.Kind != unwind.FromRegister || row.CFARule.Offset != 8
}

// enteredFromNearby returns where in a function the short jumps of its neighbours lead, as they may in assembly.
func (m *module) enteredFromNearby(r dwarf.Range) (entries []uint64) {
	const reach = 130
	for _, near := range []dwarf.Range{{Low: r.Low - min(reach, r.Low), High: r.Low}, {Low: r.High, High: r.High + reach}} {
		for from, to := range m.code(near).ShortJumps {
			if to <= r.Low || to >= r.High+16 {
				continue
			}
			if neighbour, known := m.extent(from); !known || m.code(neighbour).Starts(from) {
				entries = append(entries, to)
			}
		}
	}
	return entries
}

// padding returns the instructions after a function that belong to no other.
func (m *module) padding(end uint64) (all []scan.Instruction) {
	for in := range m.code(dwarf.Range{Low: end, High: end + 32}).Instructions {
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
	nearby, unsure := m.enteredFromNearby(r), f.TakesLabels || m.isPart(r.Low)
	entered := func(addr uint64) bool {
		_, far := slices.BinarySearch(m.targets, addr)
		if s := m.symbols.Below(addr); far || s != nil && s.Addr == addr || slices.Contains(nearby, addr) || len(f.EntriesIn(addr, addr+1)) > 0 {
			return true
		}
		// Where there may be ways in that are not known, none leads to padding, or into the first few bytes.
		return addr < r.High && (single || unsure && addr-r.Low >= 5)
	}
	return patch.Body{Instructions: append(f.Instructions, m.padding(r.High)...), Entered: entered}, nil
}

// locksMemory reports whether a module may call mlockall, which would fail with all that we map, or make it real.
func locksMemory(m *debuginfo.Module) bool {
	if m.File == nil || m.Matches("libc") || strings.HasPrefix(m.Name(), "ld-") {
		return false
	}
	imported, _ := m.File.Contents(".dynstr") // a static program has none
	return bytes.Contains(imported, []byte("\x00mlockall\x00")) || len(imported) == 0 && m.File.Named("mlockall") != nil
}
