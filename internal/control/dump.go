package control

import (
	"cmp"
	"slices"

	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// OpenCore opens the core of a process. Its current thread is the one that took the signal.
func OpenCore(path string, opts Options) (*Target, error) {
	file, err := core.Map(path)
	if err != nil {
		return nil, err
	}
	layout, err := file.ELF()
	if err != nil {
		return nil, err
	}
	c := core.New(layout, core.Options{Exe: opts.Exe, Finder: &opts.Finder, Warn: opts.Warn})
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

// OwnID returns the id by which a thread knows itself, which in a container is not ours.
func (t *Target) OwnID(thread target.Thread) int {
	regs, err := thread.Regs()
	field, ok := t.glibcField("_thread_db_pthread_tid")
	if err != nil || !ok {
		return thread.ID()
	}
	pointer, _ := regs.Get(t.Program.Arch.ThreadPointer)
	id, _ := target.Load(t, t.Program.Model().Bases[ctype.Int], pointer+field)
	return cmp.Or(int(id), thread.ID())
}
