package control

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A linker is what we know of the target's dynamic linker.
type linker struct {
	target *Target

	entry      uint64
	fixed      []*debuginfo.Module // those that the kernel loaded
	debug      uint64              // the address of struct r_debug
	rendezvous uint64              // the function that it calls around each change
	watch      *Breakpoint
	busy       bool // it has mapped libraries, and not yet relocated them
}

// load finds the modules of a program that is new to us. If path is empty, the back end finds the executable.
func (l *linker) load(path string) error {
	t := l.target
	auxv, err := t.Process.Auxv()
	if err != nil {
		return err
	}
	t.Program.SetArch(t.Process.Arch())
	exe, err := l.openFile("", 0, 0)
	if path != "" {
		exe, err = objfile.Open(path)
	}
	if err != nil {
		return err
	}
	entry := auxv[arch.AtEntry]
	if len(auxv) == 0 { // a program on a bare machine is where it was linked to be
		entry = exe.Entry
	}
	*l = linker{target: t, entry: t.Program.Arch.CodeAddress(entry), fixed: []*debuginfo.Module{t.Program.NewModule(exe, entry-exe.Entry)}}
	if interp := exe.Segment(elf.PT_INTERP); interp != nil && auxv[arch.AtBase] != 0 {
		l.fixed = append(l.fixed, l.openModule(objfile.CString(exe.Data, interp.Off), auxv[arch.AtBase], auxv[arch.AtBase]))
	}
	for _, m := range l.fixed {
		if m.File == nil {
			continue
		}
		if debug, state := m.File.Named("_r_debug"), m.File.Named("_dl_debug_state"); state != nil {
			if l.rendezvous = state[0].Addr + m.Bias; debug != nil {
				l.debug = debug[0].Addr + m.Bias
			}
		}
	}
	if vdso := l.openVDSO(auxv[arch.AtVDSO]); vdso != nil {
		l.fixed = append(l.fixed, vdso)
	}
	t.Program.SetModules(l.fixed)
	return l.refresh()
}

// An imager is a back end that finds a module's file itself, or pieces it together from memory.
type imager interface {
	Image(path string, addr, bias uint64) (*objfile.File, error)
}

func (l *linker) openFile(path string, addr, bias uint64) (*objfile.File, error) {
	t := l.target
	if dump, ok := t.Process.(imager); ok {
		return dump.Image(path, addr, bias)
	}
	f, name, err := t.Process.Open(path, addr)
	if err != nil {
		return nil, err
	}
	// The back end of a process of this machine opens its files by way of /proc.
	local := strings.HasPrefix(f.Name(), "/proc/")
	file, err := t.Program.Map(f, name)
	if err == nil && local {
		file.Root = objfile.RootOf(t.Process.Pid())
	}
	return file, err
}

// openModule opens the library that is mapped at addr.
func (l *linker) openModule(path string, addr, bias uint64) *debuginfo.Module {
	t := l.target
	f, err := l.openFile(path, addr, bias)
	if err != nil {
		if !t.playback.switching { // a checkpoint may be of a moment when it was being unloaded
			t.warn("cannot read %s: %v", path, err)
		}
		return &debuginfo.Module{Path: path, Bias: bias, Err: err}
	}
	m := t.Program.NewModule(f, bias)
	m.LoadedAs = path
	return m
}

// openVDSO reads the library that exists only in memory.
func (l *linker) openVDSO(addr uint64) *debuginfo.Module {
	t := l.target
	for size := 4 * target.PageSize; addr != 0 && size > 0; size -= target.PageSize {
		image := make([]byte, size)
		if t.Process.Read(addr, image) != nil {
			continue
		}
		if f, err := objfile.New(image, "[vdso]"); err == nil {
			low, _ := f.Extent()
			return t.Program.NewModule(f, addr-low)
		}
	}
	return nil
}

// findDebug returns the address of struct r_debug, which the linker also leaves in the executable's dynamic section.
func (l *linker) findDebug() uint64 {
	t := l.target
	exe, size := l.fixed[0], uint64(t.Program.Arch.ABI.Ptr)
	if dynamic := exe.File.Segment(elf.PT_DYNAMIC); dynamic != nil {
		for at := uint64(0); at < dynamic.Memsz; at += 2 * size {
			tag, err := t.word(exe.Bias + dynamic.Vaddr + at)
			if err != nil || tag == uint64(elf.DT_NULL) {
				break
			}
			if tag == uint64(elf.DT_DEBUG) {
				addr, _ := t.word(exe.Bias + dynamic.Vaddr + at + size)
				return cmp.Or(addr, l.debug)
			}
		}
	}
	return l.debug
}

// maxModules bounds the linker's list, which a wild store can make circular.
const maxModules = 1 << 14

// refresh reads the linker's list, and moves breakpoints into the libraries that are new.
func (l *linker) refresh() error {
	t := l.target
	size, debug := uint64(t.Program.Arch.ABI.Ptr), l.findDebug()
	field := func(base, i uint64) uint64 {
		v, _ := t.word(base + i*size) // a damaged list just ends
		return v
	}
	old, modules := t.Program.Modules(), []*debuginfo.Module{l.fixed[0]}
	seen := map[uint64]bool{}
	for link := field(debug, 1); debug != 0 && link != 0 && !seen[link] && len(seen) < maxModules; link = field(link, 3) {
		bias, dynamic := field(link, 0), field(link, 2)
		name, _ := target.CString(t, field(link, 1), 4096)
		i := slices.IndexFunc(old, func(m *debuginfo.Module) bool {
			return m.Bias == bias && (m.LoadedAs == string(name) || slices.Contains(l.fixed, m))
		})
		var m *debuginfo.Module
		switch seen[link] = true; {
		case i >= 0:
			m = old[i]
		case len(name) > 0 && !bytes.HasPrefix(name, []byte("linux-")):
			m = l.openModule(string(name), dynamic, bias)
		default:
			continue
		}
		if m.LinkMap, m.LoadedAs = link, string(name); !slices.Contains(modules, m) {
			modules = append(modules, m)
		}
	}
	for _, m := range l.fixed {
		if !slices.Contains(modules, m) {
			modules = append(modules, m)
		}
	}
	if slices.Equal(old, modules) {
		return nil
	}
	t.Program.SetModules(modules)
	t.refilter()
	return t.modulesChanged(old)
}

// listen makes sure that we hear of libraries before their constructors run.
func (l *linker) listen() error {
	t := l.target
	if l.watch != nil || l.rendezvous == 0 {
		return nil
	}
	var err error
	l.watch, err = t.trap(l.rendezvous, func(*Frame) error {
		const consistent = 0
		state, err := target.Load(t, t.Program.Model().Bases[ctype.Int], l.findDebug()+3*uint64(t.Program.Arch.ABI.Ptr))
		if err != nil || state != consistent {
			return nil //nolint:nilerr // the list is not ready; the linker will call again
		}
		l.busy = true
		defer func() { l.busy = false }()
		return l.refresh()
	})
	l.watch.bare = true
	return err
}
