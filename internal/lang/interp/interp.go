// Package interp runs Cinquecento on a register machine with a stack of its
// own, which gives it tail calls, deep recursion and re-entrant continuations.
package interp

import (
	"bufio"
	"io"
	"io/fs"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cqct/cqct/internal/bulk"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/value"
)

// Value is the type of everything that a script handles.
type Value = value.Value

// A Config says how an interpreter meets the world.
type Config struct {
	Stdout, Stderr io.Writer
	Args           []string // the script's name, then its arguments
	LoadPath       []string
	Modules        fs.FS // searched after the load path
	Warnings       bool  // report suspicious code while compiling
	Libraries      []*Library
}

// An Interp is one top level and the machine that runs it. One goroutine uses
// it at a time; any may call Interrupt.
type Interp struct {
	*value.World
	Config Config

	// Out buffers standard output. It is flushed before anything that another
	// process could observe, and often enough that a person sees no delay.
	Out *bufio.Writer

	// Printed is set by every write to standard output.
	Printed bool

	// Scratch is room that a built-in may borrow, leaving nil here meanwhile.
	Scratch []byte

	recordTypes map[string]*value.RecordType // see sharedRecordType

	stack []Value
	base  int    // the current frame's first register
	ip    *instr // the next instruction
	top   int    // past the arguments of the running built-in
	fuel  int    // jumps and calls until the next poll

	pending int // 1 + the argument count of a call that a built-in has set up
	level   *level
	marks   []*activation
	winds   *wind
	raising int   // error handlers now running
	raised  error // for which one was last called

	gate, stepper *closure
	errorHandler  *value.Cid
	budget        int64

	lazy     map[string]func() (Value, error)
	computed map[string]bool // the lazy ones that are never kept
	fallback func(name string) (Value, bool)
	macros   map[string]*compile.Macro
	tags     int
	state    map[reflect.Type]any
	cleanups []func()

	interrupted atomic.Bool
	exhausted   atomic.Bool
	mu          sync.Mutex
	cancel      func() // ends the wait that a built-in is in
	waits       int    // calls of Blocking in progress
	outerWaits  int    // of those, begun before the budget was set
}

// New returns an interpreter with the given libraries predefined.
func New(config Config) *Interp {
	m := &Interp{World: value.NewWorld(), Config: config, Out: bufio.NewWriterSize(config.Stdout, 16<<10),
		stack: make([]Value, firstStack), fuel: pollInterval, lazy: map[string]func() (Value, error){},
		macros: map[string]*compile.Macro{}, state: map[reflect.Type]any{}}
	m.World.Call, m.Bind = m.Call, m.bind
	m.gate, m.stepper = pseudoFunction(0, opHalt), pseudoFunction(1, opStep)
	m.fallback = func(string) (Value, bool) { return value.Nil, false }
	m.errorHandler = m.Intern("errorhandler")
	for _, lib := range config.Libraries {
		for _, b := range lib.Builtins {
			m.Define(b.Name(), b.Value(), lib.Extension || b.extension)
		}
		if lib.Setup != nil {
			lib.Setup(m)
		}
	}
	return m
}

// Define creates a top-level variable. An extension is one that the original
// implementation lacks: it does not capture a program's implicit locals.
func (m *Interp) Define(name string, v Value, extension bool) {
	c := m.Intern(name)
	c.Global, c.Bound, c.Soft = v, true, extension
}

// DefineLazily creates a top-level variable whose value is made when it is first read.
func (m *Interp) DefineLazily(name string, extension bool, load func() (Value, error)) {
	m.lazy[name], m.Intern(name).Soft = load, extension
}

// DefineComputed gives a name a value that is worked out each time that it is read, until something is assigned to it.
func (m *Interp) DefineComputed(name string, compute func() (Value, error)) {
	if m.computed == nil {
		m.computed = map[string]bool{}
	}
	m.DefineLazily(name, true, compute)
	m.computed[name] = true
}

// SetFallback gives a meaning to names that are no variable. It binds nothing, so a later definition still wins.
func (m *Interp) SetFallback(find func(name string) (Value, bool)) { m.fallback = find }

// Global returns the value of a top-level variable.
func (m *Interp) Global(c *value.Cid) (Value, error) {
	if c.Bound {
		return c.Global, nil
	}
	load := m.lazy[c.Name]
	if load == nil {
		if v, ok := m.fallback(c.Name); ok {
			return v, nil
		}
		return value.Nil, m.unbound(c.Name)
	}
	v, err := load()
	if err == nil && !m.computed[c.Name] {
		c.Global, c.Bound = v, true
	}
	return v, err
}

// Exists reports whether a top-level variable of that name exists.
func (m *Interp) Exists(name string) bool {
	c := m.Cids()[name]
	return c != nil && (c.Bound || m.lazy[name] != nil)
}

// Globals returns the names of the top-level variables, sorted.
func (m *Interp) Globals() (names []string) {
	for name := range m.Cids() {
		if m.Exists(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// IsMacro reports whether a macro has a name.
func (m *Interp) IsMacro(name string) bool { return m.macros[name] != nil }

// SetMacro defines a macro.
func (m *Interp) SetMacro(name string, macro compile.Macro) { m.macros[name] = &macro }

// State returns the one T that belongs to m, where a library keeps what it must remember.
func State[T any](m *Interp) *T {
	key := reflect.TypeFor[T]()
	if m.state[key] == nil {
		m.state[key] = new(T)
	}
	return m.state[key].(*T)
}

// Defer has Close call f.
func (m *Interp) Defer(f func()) { m.cleanups = append(m.cleanups, f) }

// Close flushes standard output and releases what the scripts took: it
// detaches from processes, and kills those that were launched.
func (m *Interp) Close() error {
	err := m.Out.Flush()
	for _, f := range slices.Backward(m.cleanups) {
		f()
	}
	m.cleanups = nil
	return err
}

// Warn writes text to standard error, after what standard output holds.
func (m *Interp) Warn(text string) {
	if text != "" {
		_ = m.Out.Flush() // the error stays in Out, for Close
		_, _ = io.WriteString(m.Config.Stderr, text)
	}
}

// Interrupt makes the running script end with ErrInterrupted.
func (m *Interp) Interrupt() {
	m.interrupted.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cancel != nil {
		m.cancel()
	}
}

// Blocking runs wait, which may block for long. An interrupt calls cancel,
// from another goroutine, to make it return.
func (m *Interp) Blocking(cancel func(), wait func()) {
	m.mu.Lock()
	outer := m.cancel
	m.cancel = cancel
	m.waits++
	if m.mustStop() {
		cancel()
	}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		m.cancel = outer
		m.waits--
		m.mu.Unlock()
	}()
	wait()
}

// Budget returns what is left of the budget.
func (m *Interp) Budget() int64 { return m.budget }

// SetBudget makes the machine stop with ErrBudget after about n more jumps and calls; 0 lifts it.
func (m *Interp) SetBudget(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.budget, m.outerWaits = n, m.waits
	m.exhausted.Store(false)
}

// Exhaust uses up the budget, which stops a script whose time goes on built-ins. Any goroutine may call it.
func (m *Interp) Exhaust() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.exhausted.Store(true)
	if m.waits > m.outerWaits {
		m.cancel()
	}
}

func (m *Interp) mustStop() bool { return m.interrupted.Load() || m.exhausted.Load() }

const pollInterval = 1 << 14

// Poll returns the error that should end the script now, if there is one.
func (m *Interp) Poll() error {
	if m.fuel < 0 {
		if m.fuel = pollInterval; m.budget > 0 {
			if m.budget -= pollInterval; m.budget <= 0 {
				return m.fatal(ErrBudget)
			}
		}
		if err := m.Out.Flush(); err != nil {
			return m.fatal(err)
		}
		if err := bulk.CheckHeap(); err != nil {
			return err
		}
	}
	if m.exhausted.Load() {
		return m.fatal(ErrBudget)
	}
	if !m.interrupted.Swap(false) {
		return nil
	}
	if h := m.Intern("interrupthandler").Global; h.IsProc() {
		_, err := m.Call(h)
		return err
	}
	return m.fatal(ErrInterrupted)
}
