package control

import (
	"cmp"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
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

// findThreadPointers makes up for gcore, which leaves those of i386 out. There, each is the address of the thread's entry in one of glibc's two lists.
func (t *Target) findThreadPointers() {
	a, lacking := t.Program.Arch, map[uint64]*arch.Regs{}
	for _, thread := range t.Process.Threads() {
		if regs, err := thread.Regs(); err == nil && a == arch.I386 && regs.Known>>a.ThreadPointer&1 == 0 {
			lacking[uint64(thread.ID())] = regs
		}
	}
	if len(lacking) == 0 {
		return
	}
	link, _ := t.glibcField("_thread_db_pthread_list")
	id, _ := t.glibcField("_thread_db_pthread_tid")
	for _, m := range t.linker.fixed {
		for _, list := range []string{"_dl_stack_used", "_dl_stack_user"} {
			head, _ := t.glibcField("_thread_db_rtld_global_" + list)
			symbols := slices.Concat(m.Symbols("_rtld_global"), m.Symbols(list)) // the latter in a static program
			if symbols == nil {
				continue
			}
			head += symbols[0].Addr + m.Bias
			at, _ := t.word(head)
			for n := 0; at != head && at != 0 && n < 1<<16; n++ {
				if tid, _ := t.word(at - link + id); lacking[tid] != nil {
					lacking[tid].Set(a.ThreadPointer, at-link)
				}
				at, _ = t.word(at)
			}
		}
	}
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

// ThreadBlock returns the address of a thread's block of a module's thread-local variables.
func (t *Target) ThreadBlock(thread target.Thread, m *debuginfo.Module) (uint64, error) {
	return t.threadBlock(thread, m)
}

// Backtrace returns a thread's frames. The error says why they end early, if they do.
func (t *Target) Backtrace(thread target.Thread) ([]*Frame, error) {
	top, err := t.Top(thread)
	if err != nil {
		return nil, err
	}
	return top.Stack(0)
}

// Interrupted reports whether the frame was stopped by a signal or by us, and is not waiting for a call to return.
func (f *Frame) Interrupted() bool { return f.interrupted }

// inData reports whether the frame has just jumped to memory that cannot be run.
func (f *Frame) inData() bool {
	mappings, _ := f.Target.Mappings()
	return f.interrupted && slices.ContainsFunc(mappings, func(m target.Mapping) bool { return !m.Exec && f.PC()-m.Start < m.End-m.Start })
}
