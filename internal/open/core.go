// Package open makes targets of files and stubs. It finds out which back end
// each one needs, so that control has to know none.
package open

import (
	"slices"

	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// Core opens the core of a process or the dump of a kernel. Its current thread is the one that took the signal, or panicked.
func Core(path string, opts control.Options) (*control.Target, error) {
	file, err := core.Map(path)
	if err != nil {
		return nil, err
	}
	layout, err := file.ELF()
	if kernel.Is(file, layout) { // which need not be ELF
		return kernelDump(file, layout, opts)
	}
	if err != nil {
		return nil, err
	}
	return processCore(layout, opts)
}

func coreOptions(opts control.Options) core.Options {
	return core.Options{Exe: opts.Exe, Finder: &opts.Finder, Warn: opts.Warn}
}

func processCore(layout *core.ELF, opts control.Options) (*control.Target, error) {
	opts.Finder.Sysroot = gdbremote.Sysroot(layout.Arch, opts.Finder.Sysroot)
	c := core.New(layout, coreOptions(opts))
	opts.Exe = "" // the back end checks that it is the right one
	t, err := control.New(c, opts)
	if err != nil {
		return nil, err
	}
	t.Cache.Lend = c.Lend
	for _, thread := range c.Threads() {
		if target.SignalOf(thread) != nil {
			t.Select(thread)
		}
	}
	addUnlisted(t, c)
	t.FindThreadPointers()
	return t, nil
}

// addUnlisted makes modules of the files whose code is mapped, but which the dynamic linker's list lacks.
func addUnlisted(t *control.Target, c *core.Core) {
	modules := t.Program.Modules()
	for _, start := range c.Images() {
		if t.Program.ModuleAt(start) == nil {
			f, _ := c.Image("?", start, 0)
			low, _ := f.Extent()
			modules = append(modules, t.Program.NewModule(f, start-low&^(target.PageSize-1)))
		}
	}
	t.Program.SetModules(modules)
}

// SaveCore writes a core of a target, with the current thread first, for Core to open.
func SaveCore(t *control.Target, path string) error {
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
