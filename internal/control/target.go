// Package control is what a debugger does, written once over any back end:
// modules, breakpoints, running, frames and their variables.
package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A Target is a process of any back end, with its program's names.
type Target struct {
	Process target.Process
	Program *debuginfo.Program

	// Cache is the target's memory. It is dropped whenever the target runs.
	Cache *target.Cache

	// Warn reports something that is not an error.
	Warn func(text string)

	// ReadOnly, if set, is the error for a write to memory or a register.
	ReadOnly error

	// Elsewhere, if set, makes the calls of functions in the target's stead.
	Elsewhere func(addr uint64, result *ctype.Type, args []Argument) (*target.Object, error)

	// Probed is the instructions that have uprobes, and so can have no breakpoint.
	Probed map[uint64]bool

	// Binding belongs to the interpreter: the values by which scripts know the target.
	Binding any

	execution
	breaks    breakpoints
	gates     gates
	watches   watches
	steps     steps
	hooks     hooks
	timers    timers
	linker    linker
	generated generated.Code
	family    family
	playback  playback
	guest     guest
}

// Options say where a target's files are, and where its warnings go.
type Options struct {
	Finder objfile.Finder
	Exe    string // the executable, if the back end cannot find it
	Warn   func(text string)

	Generated generated.Files
	Shelf     *debuginfo.Shelf // may be nil
}

// newTarget introduces a target to its parts.
func newTarget(p target.Process, program *debuginfo.Program, warn func(string)) *Target {
	t := &Target{Process: p, Program: program, Warn: warn}
	t.Cache = target.NewCache(stillMemory{t})
	t.breaks.sites = siteTable{}
	t.gates.target = t
	t.linker.target = t
	program.Locate = t.locateGlobal
	return t
}

// New takes charge of a stopped process. If it fails, it closes the process.
func New(p target.Process, opts Options) (*Target, error) {
	t := newTarget(p, debuginfo.NewProgram(p.Arch(), &opts.Finder), opts.Warn)
	t.family.options = opts
	t.nameGenerated(opts.Generated)
	t.Program.Share(opts.Shelf)
	if err := t.linker.load(opts.Exe); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return t, nil
}

// Launched is New for a program that has not started. It runs it to its entry point, which loads its libraries.
func Launched(p target.Process, opts Options) (*Target, error) {
	t, err := New(p, opts)
	if err != nil {
		return nil, err
	}
	err = t.RunToEntry()
	if err == nil {
		err = t.finishAtLeakCheck()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return t, nil
}

// RunToEntry lets the dynamic linker load the libraries that a new process starts with.
func (t *Target) RunToEntry() error {
	thread, err := t.Thread()
	if err != nil {
		return err
	}
	f, err := t.bareTop(thread)
	if err != nil || f.PC() == t.linker.entry {
		return err
	}
	event, reached, err := t.runTo(f.Thread, t.linker.entry, 0)
	if err == nil && !reached {
		err = fmt.Errorf("%s did not reach its entry point: it %s", t.Name(), event)
	}
	return err
}

// Unlinked reports whether the target is at the first instruction of its dynamic linker.
func (t *Target) Unlinked() (bool, error) {
	f, err := t.Top(nil)
	if err != nil || len(t.linker.fixed) < 2 {
		return false, err
	}
	m := t.linker.fixed[1]
	return m.File != nil && f.PC() == t.Program.Arch.CodeAddress(m.File.Entry+m.Bias), nil
}

// Unstarted reports whether the target is a live program at its entry point.
func (t *Target) Unstarted() bool {
	_, live := t.Process.(target.Runner)
	f, err := t.Top(nil)
	return live && err == nil && f.PC() == t.linker.entry
}

// Name returns the name of the executable.
func (t *Target) Name() string { return t.Program.Modules()[0].Name() }

func (t *Target) warn(format string, args ...any) {
	if t.Warn != nil {
		t.Warn(fmt.Sprintf(format, args...))
	}
}

// Runner returns the back end's ability to run, or says that it has none.
func (t *Target) Runner() (target.Runner, error) {
	if r, ok := t.Process.(target.Runner); ok {
		return r, nil
	}
	return nil, fmt.Errorf("%s is not a live process, and cannot run: %w", t.Name(), errors.ErrUnsupported)
}

// still makes sure that the target is not running.
func (t *Target) still() error {
	switch t.state {
	case free:
		return errors.New("the target is running; interrupt it first")
	case driven:
		return t.halt()
	}
	return nil
}

func (t *Target) halt() error {
	if t.state == halted {
		return nil
	}
	t.state = halted
	defer t.ReadCounts()
	return t.Process.(target.Runner).Halt()
}

// stillMemory is what the cache reads, so that it never holds pages of a running target.
type stillMemory struct{ *Target }

func (m stillMemory) Read(addr uint64, p []byte) error {
	if err := m.still(); err != nil {
		return err
	}
	return m.Process.Read(addr, p)
}

func (m stillMemory) Write(addr uint64, p []byte) error {
	if err := m.still(); err != nil {
		return err
	}
	return target.Write(m.Process, addr, p)
}

func (t *Target) Read(addr uint64, p []byte) error { return t.Cache.Read(addr, p) }

func (t *Target) Write(addr uint64, p []byte) error {
	if err := t.change(); err != nil {
		return err
	}
	return t.Amend(addr, p)
}

// Amend is Write, unknown to any tape.
func (t *Target) Amend(addr uint64, p []byte) error {
	defer t.RefreshWatches()
	return t.Cache.Write(addr, p)
}

// Mappings lists the target's readable memory.
func (t *Target) Mappings() ([]target.Mapping, error) {
	if m, ok := t.Process.(target.Mapper); ok {
		return m.Mappings()
	}
	return nil, fmt.Errorf("%s cannot list its memory: %w", t.Name(), errors.ErrUnsupported)
}

// word reads a pointer.
func (t *Target) word(addr uint64) (uint64, error) {
	return target.Load(t, t.Program.Model().Bases[ctype.PtrInt], addr)
}

// Threads returns the threads of the stopped target.
func (t *Target) Threads() ([]target.Thread, error) {
	if err := t.still(); err != nil {
		return nil, err
	}
	threads := t.Process.Threads()
	if dump, ok := t.Process.(interface{ NoThreads() error }); ok && len(threads) == 0 {
		return nil, dump.NoThreads()
	} else if len(threads) == 0 {
		return nil, cmp.Or(t.Process.Read(0, nil), errors.New("the target has no threads"))
	}
	return threads, nil
}

// Thread returns the thread that last stopped, or else the first.
func (t *Target) Thread() (target.Thread, error) {
	threads, err := t.Threads()
	if err != nil {
		return nil, err
	}
	if slices.Contains(threads, t.current) {
		return t.current, nil
	}
	return threads[0], nil
}

// Select makes one of the threads current, and so the one that is stepped.
func (t *Target) Select(thread target.Thread) {
	if thread != t.current {
		t.current, t.place = thread, nil
	}
}

// invalidate forgets all that running can change.
func (t *Target) invalidate() {
	t.Cache.Drop()
	t.generated.Stale()
	t.epoch++
	t.place = nil
}

// release ends our control of a live process, by one of its methods.
func (t *Target) release(how func(target.Runner) error, outcome *Event) error {
	if t.playback.tape != nil {
		if err := t.playback.tape.Close(); err != nil {
			return err
		}
	}
	r, err := t.Runner()
	if err != nil || t.ended != nil {
		return err
	}
	t.ReadCounts()
	t.invalidate()
	t.state, t.ended = halted, outcome
	clear(t.breaks.sites)
	t.watches = nil
	err = how(r)
	for _, child := range t.family.children {
		err = errors.Join(err, child.release(how, &Event{Kind: outcome.Kind, Target: child, Signal: outcome.Signal}))
	}
	return err
}

// Detach restores the process's code and lets it run on.
func (t *Target) Detach() error {
	return t.release(target.Runner.Detach, &Event{Kind: Detached, Target: t})
}

// Kill ends the process.
func (t *Target) Kill() error {
	return t.release(target.Runner.Kill, &Event{Kind: Killed, Target: t, Signal: int(syscall.SIGKILL)})
}

// Snapshot returns a frozen copy of the target. It is released when it is dropped.
func (t *Target) Snapshot() (*Target, error) {
	s, ok := t.Process.(target.Snapshotter)
	if !ok {
		return nil, fmt.Errorf("cannot take a snapshot of %s: %w", t.Name(), errors.ErrUnsupported)
	}
	current, err := t.Thread()
	if err != nil {
		return nil, err
	}
	p, err := s.Snapshot()
	if err != nil {
		return nil, err
	}
	c := newTarget(p, t.Program.Clone(), t.Warn)
	c.place = t.place
	c.linker.fixed = t.linker.fixed
	c.nameGenerated(t.generated.Files)
	for _, thread := range p.Threads() {
		if thread.ID() == current.ID() {
			c.current = thread
		}
	}
	return c, nil
}
