// Package inproc is the patch engine: it compiles the typed form of a script to x86-64 code that runs inside the traced process.
//
// A probe's instruction is reached by way of a splice, which calls a handler. That works in the thread's frame, in memory
// that its process shares with the tracer. It makes no system call. For what only the tracer can do, it traps.
package inproc

import (
	"errors"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/eval"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A Config is what an Engine runs. Its functions are called by the goroutine that owns the target, and must not wait for the consumer.
type Config struct {
	Program    *tracing.Program
	OnError    []*tracing.Body
	Report     *report.Consumer
	GlobalSize int64 // to which the globals may grow
	WallOffset int64
	Growing    bool // libraries may bring clauses that are not compiled yet
	Stacks     bool // some clause unwinds
	Trusting   bool // all processes may have the same arena

	ShowsCPU  bool // records need the number of their CPU
	Unordered bool // only the order of each thread's own records matters

	// Ask answers a question about a thread.
	Ask func(pid, tid int, q tracing.Question, text string, a, b int64) (int64, string, error)
	// Rule returns the packed rule for the frame at a pc, or 0.
	Rule func(pid int, pc uint64) uint64
	// Slowed says that the probes of a function have become traps.
	Slowed func(function string, why error)
}

// An Engine is the shared memory and the handlers of one script. Compiling and installing belong to
// the goroutine that owns the target. Like all that uses the Program or the consumer, they need the tracer's lock.
type Engine struct {
	Config
	// Globals may be shared with a process.
	Globals []byte
	// Code is where the handlers and the splices are, in any of the processes.
	Code []target.Range

	first     *arena
	hosts     map[*control.Target]*host
	holder    *host                  // the process that was first to have or to use the variables
	withdrawn bool                   // they are no longer in the first arena
	pointed   bool                   // some clause takes the address of one, so any may use it
	uses      map[*tracing.Body]bool // whether each works on them

	arenaSize int64
	seatsAt   int64
	strsize   int64

	handlers   map[string]*handler // by the shapes of their stations
	modules    map[string]*module  // by their files
	lastModule struct {
		loaded *debuginfo.Module
		known  *module
	}
	requests []expr
	allowed  []bool // by ID, the actions that handlers record
	patterns map[string]*regexp.Regexp
	private  eval.Maps // the arrays for which the shared memory has no room
	spare    []record
	ticking  bool

	mu          sync.Mutex // for what follows. Whoever has it waits for nothing else
	seats       map[int]*seat
	unseated    map[int][]byte // the variables of the threads that have no seat
	arenas      map[*arena]bool
	variables   memory // an arena up to its seats. To change it takes the tracer's lock too
	clock       steering
	tables      map[*tracing.Var]*table
	tablesUsed  int64
	operations  map[operation]expr
	layouts     []layout
	changes     []change
	backlog     []record
	backlogSize int64
	dropsAt     int64 // the size of the backlog, or 0 if threads wait instead
	drops       int64

	damaged, abandoned atomic.Int64

	filling, drained, closed chan struct{}
	workers                  sync.WaitGroup
}

// A seat is what we know of a thread's frame. That cannot be changed by the target.
type seat struct {
	pid, tid int
	host     *host
	arena    *arena
	offset   int64
	frame    memory

	seen    []int64 // the words of its cells, as they have been harvested
	taken   int64   // the end of the records that have been
	partial []byte  // the start of one that is too long for its buffer
}

func (s *seat) self() []byte { return s.frame[atSelf:][:selfRoom] }

// New makes an engine that is in no process yet.
func New(config Config) (*Engine, error) {
	const lateTables = 32 << 20 // for the arrays that a library's clauses bring
	p := config.Program
	if p.SelfSize > selfRoom/2 {
		return nil, errors.New("a thread's variables take too much room")
	}
	e := &Engine{
		Config: config, strsize: p.Options.Number("strsize"), tablesUsed: (atGlobals + config.GlobalSize + 63) &^ 63,
		handlers: map[string]*handler{}, modules: map[string]*module{}, patterns: map[string]*regexp.Regexp{}, private: eval.Maps{},
		seats: map[int]*seat{}, tables: map[*tracing.Var]*table{}, operations: map[operation]expr{},
		hosts: map[*control.Target]*host{}, arenas: map[*arena]bool{}, unseated: map[int][]byte{}, uses: map[*tracing.Body]bool{},
		filling: make(chan struct{}, 1), drained: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	e.pointed = slices.ContainsFunc(p.Bodies, func(b *tracing.Body) bool { return has(do(b.Code, b.After), e.isGlobalAddress) })
	if policy := p.Options["bufpolicy"]; policy == "switch" || policy == "" && p.Options.Has("bufsize") {
		e.dropsAt = p.Options.Number("bufsize")
	}
	arrays := slices.DeleteFunc(slices.Clone(p.Vars), func(v *tracing.Var) bool { return v.Scope != tracing.Table })
	e.seatsAt = e.tablesUsed
	if config.Growing {
		e.seatsAt += lateTables
	}
	if config.Growing || config.Stacks {
		arrays = append(arrays, rules)
	}
	for _, v := range arrays {
		e.seatsAt += newTable(v, 0).size()
	}
	e.seatsAt = (e.seatsAt + seatSize - 1) &^ (seatSize - 1)
	for _, v := range arrays {
		e.tableOf(v)
	}
	seats := min(maxSeats, (allowance()-e.seatsAt)/seatSize) / seatStep * seatStep
	if seats <= 0 {
		return nil, errors.New("the limit on the address space, or on the size of a file, leaves no room for shared memory")
	}
	var err error
	e.arenaSize = e.seatsAt + seats*seatSize
	if e.first, err = e.newArena(); err != nil {
		return nil, err
	}
	e.variables = e.first.memory
	e.Globals = e.variables[atGlobals:][:config.GlobalSize]
	e.variables.word(atStamp).Store(1)
	return e, nil
}

// Close frees everything. No process may have its handlers any more.
func (e *Engine) Close() error {
	close(e.closed)
	e.workers.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	for a := range e.arenas {
		err = errors.Join(err, a.free())
	}
	if e.withdrawn {
		err = errors.Join(err, unix.Munmap(e.variables))
	}
	e.seats, e.arenas, e.variables = nil, nil, nil
	return err
}

// Self returns the memory of a thread's own variables.
func (e *Engine) Self(tid int) []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s := e.seats[tid]; s != nil {
		return s.self()
	}
	if e.unseated[tid] == nil {
		e.unseated[tid] = make([]byte, selfRoom)
	}
	return e.unseated[tid]
}

// Leave forgets a thread that has ended.
func (e *Engine) Leave(tid int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.unseated, tid)
	if s := e.seats[tid]; s != nil {
		e.vacate(s)
	}
}

// vacate takes what a thread has left, and frees its seat. The engine is locked.
func (e *Engine) vacate(s *seat) {
	e.take(s)
	e.flush(s)
	clear(s.self()[:min(e.Program.SelfSize, selfRoom)])
	delete(e.seats, s.tid)
	s.arena.vacant = append(s.arena.vacant, s.offset)
	e.leaveArena(s.arena)
}

// Serve does what a handler has trapped for.
func (e *Engine) Serve(tid int, hurry bool) {
	e.mu.Lock()
	s := e.seats[tid]
	e.mu.Unlock()
	if s == nil {
		return
	}
	request := s.frame.word(atRequest).Load()
	a, b := int64(s.frame.word(atA).Load()), int64(s.frame.word(atB).Load())
	switch {
	case request == requestSpill || request == requestFlush:
		if hurry || e.awaitConsumer() {
			e.empty(s, request)
		}
	case request == requestEnd:
		e.Reconcile()
	case request == requestRule:
		s.frame.word(atAnswer).Store(uint64(e.findRule(s, uint64(a))))
	case request-firstRequest < uint64(len(e.requests)):
		n, text, err := e.answer(s, e.requests[request-firstRequest], a, b)
		s.frame.word(atFailed).Store(0)
		if err != nil {
			text = err.Error()
			s.frame.word(atFailed).Store(1)
		}
		s.frame.word(atAnswer).Store(uint64(n))
		copy(s.frame[atWork:], padded(e.cut(text)))
	}
}

// empty makes room for a thread's records, or for its cells.
func (e *Engine) empty(s *seat, request uint64) {
	defer signal(e.filling)
	e.mu.Lock()
	defer e.mu.Unlock()
	if request == requestSpill {
		e.spill(s)
	} else {
		e.flush(s)
	}
}

// Abandoned counts a firing that was cut short.
func (e *Engine) Abandoned() { e.abandoned.Add(1) }

// Dissolved passes on that some probes have become traps.
func (e *Engine) Dissolved(s *target.Splice, why error) { e.Slowed(s.Name, why) }
