// Package control is what a debugger does, written once over any back end:
// modules, breakpoints, running, frames and their variables.
package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/backend/kernel"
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

	// Probed is the instructions that have uprobes, and so can have no breakpoint.
	Probed map[uint64]bool

	// Binding belongs to the interpreter: the values by which scripts know the target.
	Binding any

	epoch   int // counts the times that the target has run
	state   state
	ended   *Event
	current target.Thread    // the thread of the last stop
	place   *debuginfo.Place // how that thread's breakpoint sees its pc

	linker      linker
	generated   generated.Code
	breakpoints []*Breakpoint
	sites       map[uint64][]*site
	stopping    bool // a handler has asked for the run to end
	handling    int  // handlers now running
	arrived     bool // a step has got where it was going
	toldOfEnd   bool // the hooks have heard that it is exiting
	began       bool // running backwards has reached the start
	paused      bool // by Interrupt, which Wait has yet to report

	skipHit  bool // a handler has ended this arrival at a breakpoint
	stepping bool

	gates     gates
	counters  []*Breakpoint
	execWatch *Breakpoint
	timers    []*Timer

	tape     Tape
	audience Audience
	switches int // counts the processes that have stood in

	watches []*Watch
	hooks   []*Hook
	step    *target.Stop // the single step that has just been made

	guest      *kernel.Kernel // that the machine runs
	guestEpoch int

	options   Options
	following bool
	parent    *Target
	children  []*Target // those that are followed
}

type state uint8

const (
	halted state = iota
	driven       // running under Run, which halts it if someone looks
	free         // running on the user's own request
)

// Options say where a target's files are, and where its warnings go.
type Options struct {
	Finder objfile.Finder
	Exe    string // the executable, if the back end cannot find it
	Warn   func(text string)

	Generated generated.Files
	Shelf     *debuginfo.Shelf // may be nil
}

// New takes charge of a stopped process. If it fails, it closes the process.
func New(p target.Process, opts Options) (*Target, error) {
	t := &Target{Process: p, Program: debuginfo.NewProgram(p.Arch(), &opts.Finder), Warn: opts.Warn, sites: map[uint64][]*site{}}
	t.options = opts
	t.nameGenerated(opts.Generated)
	t.Program.Share(opts.Shelf)
	t.Cache, t.Program.Locate, t.linker.exe = target.NewCache(stillMemory{t}), t.locateGlobal, opts.Exe
	if err := t.loadProgram(); err != nil {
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
	if err := t.RunToEntry(); err != nil {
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
	if t.tape != nil {
		if err := t.tape.Close(); err != nil {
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
	clear(t.sites)
	t.watches = nil
	err = how(r)
	for _, child := range t.children {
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
	c := &Target{Process: p, Program: t.Program.Clone(), Warn: t.Warn, place: t.place, linker: linker{fixed: t.linker.fixed}}
	c.Cache, c.Program.Locate = target.NewCache(stillMemory{c}), c.locateGlobal
	c.nameGenerated(t.generated.Files)
	for _, thread := range p.Threads() {
		if thread.ID() == current.ID() {
			c.current = thread
		}
	}
	return c, nil
}
