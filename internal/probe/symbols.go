package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/target"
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
	module          *debuginfo.Module // as if it had not moved
}

// open returns the module of a file, or nil. A path is not enough for its key: two processes may have different files there.
func (s *symbols) open(key string, read func() (*objfile.File, error)) *debuginfo.Module {
	m, tried := s.files[key]
	if !tried {
		if f, err := read(); err == nil { // without it, addresses are shown as numbers
			m = debuginfo.NewProgram(f.Arch, &s.finder).NewModule(f, 0)
		}
		s.files[key] = m
	}
	return m
}

func (s *symbols) add(pid int, m *debuginfo.Module) {
	if m.File != nil {
		own := s.open(m.Path+string(m.File.BuildID()), func() (*objfile.File, error) { return objfile.New(m.File.Data, m.Path) })
		s.mapped[pid] = append(s.mapped[pid], mapping{m.Low, m.High, m.Bias, own})
	}
}

// look reads the mappings of a process that we are not attached to. Its paths may be those of a container.
func (s *symbols) look(pid int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may be gone
	for _, at := range target.ParseMaps(string(text)) {
		var st unix.Stat_t
		path := fmt.Sprintf("/proc/%d/root%s", pid, at.Path)
		if !at.Exec || !filepath.IsAbs(at.Path) || unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		m := s.open(fmt.Sprint(st.Dev, st.Ino), func() (*objfile.File, error) {
			file, err := os.Open(path)
			if err != nil {
				return nil, err
			}
			f, err := objfile.Map(file, at.Path)
			if err == nil {
				f.Root = objfile.RootOf(pid)
			}
			return f, err
		})
		if m == nil {
			continue
		}
		if bias, ok := at.CodeBias(m.File.Progs); ok {
			s.mapped[pid] = append(s.mapped[pid], mapping{at.Start, at.End, bias, m})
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
		if addr < at.low || addr >= at.high || at.module == nil {
			continue
		}
		if symbol := at.module.SymbolAt(addr - at.bias); symbol != nil {
			function, offset = cxxname.Demangle(symbol.Name), addr-at.bias-symbol.Addr
		}
		return filepath.Base(at.module.Path), function, offset
	}
	return "", "", 0
}
