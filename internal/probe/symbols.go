package probe

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/kernel"
)

// symbols names addresses, also after their process has gone. It has modules of its own, since it runs beside the target's owner.
type symbols struct {
	finder objfile.Finder
	kernel *kernel.Kernel
	mapped map[int][]mapping
	files  map[string]*debuginfo.Module
}

// A mapping is where a process has had a file.
type mapping struct {
	low, high, bias uint64
	path            string
}

// open returns a file as a module that has not moved, or nil.
func (s *symbols) open(path string, data []byte) *debuginfo.Module {
	if s.files == nil {
		s.files, s.mapped = map[string]*debuginfo.Module{}, map[int][]mapping{}
	}
	m, tried := s.files[path]
	if !tried {
		f, _ := objfile.New(data, path) // without it, addresses are shown as numbers
		if data == nil {
			f, _ = objfile.Open(path)
		}
		if f != nil {
			m = debuginfo.NewProgram(f.Arch, &s.finder).NewModule(f, 0)
		}
		s.files[path] = m
	}
	return m
}

func (s *symbols) add(pid int, m *debuginfo.Module) {
	if m.File != nil {
		s.open(m.Path, m.File.Data)
		s.mapped[pid] = append(s.mapped[pid], mapping{m.Low, m.High, m.Bias, m.Path})
	}
}

// look reads the mappings of a process that we are not attached to.
func (s *symbols) look(pid int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may be gone
	for line := range strings.Lines(string(text)) {
		var low, high, offset uint64
		var perms string
		at := strings.IndexByte(line, '/')
		if n, _ := fmt.Sscanf(line, "%x-%x %s %x", &low, &high, &perms, &offset); n < 4 || at < 0 || !strings.Contains(perms, "x") {
			continue
		}
		path := strings.TrimSpace(line[at:])
		if m := s.open(path, nil); m != nil {
			for _, p := range m.File.Progs {
				if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
					s.mapped[pid] = append(s.mapped[pid], mapping{low, high, low - offset - (p.Vaddr - p.Off), path})
					break
				}
			}
		}
	}
}

func (s *symbols) find(pid int, addr uint64) (module, function string, offset uint64) {
	if pid == 0 {
		symbol, _ := s.kernel.At(addr)
		return symbol.Module, symbol.Name, addr - symbol.Addr
	}
	if s.mapped[pid] == nil {
		s.look(pid)
	}
	for _, at := range slices.Backward(s.mapped[pid]) {
		if m := s.files[at.path]; addr < at.low || addr >= at.high || m == nil {
			continue
		} else if symbol := m.SymbolAt(addr - at.bias); symbol != nil {
			function, offset = cxxname.Demangle(symbol.Name), addr-at.bias-symbol.Addr
		}
		return filepath.Base(at.path), function, offset
	}
	return "", "", 0
}
