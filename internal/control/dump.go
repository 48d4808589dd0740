package control

import (
	"slices"

	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/target"
)

func openKernel(file *core.File, layout *core.ELF, opts core.Options) (*Target, error) {
	k, err := kernel.Open(file, layout, opts)
	if err != nil {
		return nil, err
	}
	t := &Target{Process: k, Program: k.Program, Warn: opts.Warn, current: k.Current()}
	t.Cache, t.Program.Locate = target.NewCache(k), t.locateGlobal
	return t, nil
}

// OpenCore opens the core of a process or the dump of a kernel. Its current thread is the one that took the signal, or panicked.
func OpenCore(path string, opts Options) (*Target, error) {
	file, err := core.Map(path)
	if err != nil {
		return nil, err
	}
	layout, err := file.ELF()
	where := core.Options{Exe: opts.Exe, Finder: &opts.Finder, Warn: opts.Warn}
	if kernel.Is(file, layout) {
		return openKernel(file, layout, where)
	} else if err != nil {
		return nil, err
	}
	opts.Finder.Sysroot = gdbremote.Sysroot(layout.Arch, opts.Finder.Sysroot)
	c := core.New(layout, where)
	opts.Exe = "" // the back end checks that it is the right one
	t, err := New(c, opts)
	if err != nil {
		return nil, err
	}
	t.Cache.Lend = c.Lend
	for _, thread := range c.Threads() {
		if target.SignalOf(thread) != nil {
			t.current = thread
		}
	}
	modules := t.Program.Modules()
	for _, start := range c.Images() {
		if t.Program.ModuleAt(start) == nil {
			f, _ := c.Image("?", start, 0)
			low, _ := f.Extent()
			modules = append(modules, t.Program.NewModule(f, start-low&^(target.PageSize-1)))
		}
	}
	t.Program.SetModules(modules)
	t.findThreadPointers()
	return t, nil
}

// SaveCore writes a core of the target, with the current thread first.
func (t *Target) SaveCore(path string) error {
	current, err := t.Thread()
	if err != nil {
		return err
	}
	mappings, err := t.Mappings()
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(t.Process.Threads()), func(o target.Thread) bool { return o == current })
	return core.Save(path, t.Process, slices.Insert(others, 0, current), mappings, t.Program.Modules()[0].Path)
}
