// Package probe runs tracing scripts: it binds their clauses to probes, picks an engine, and sees them from BEGIN to END.
package probe

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/bpf"
	"github.com/cqct/cqct/internal/probe/compile"
	"github.com/cqct/cqct/internal/probe/eval"
	"github.com/cqct/cqct/internal/probe/inproc"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A Script is parsed text with its options.
type Script struct {
	Files   []*syntax.File
	Options tracing.Options
}

// Parse reads sources that are all of one language. The operands are $0, $1 and so on. The options outrank the script's own.
func Parse(sources []*syntax.Source, operands, options []string) (*Script, error) {
	s, used := &Script{Options: tracing.Options{}}, 0
	if sources[0].Stap {
		s.Options["strsize"], s.Options["argref"], s.Options["nspec"] = "511", "on", "1024"
	}
	for _, source := range sources {
		f, err := syntax.Parse(source, operands)
		if err != nil {
			return nil, err
		}
		s.Files, used = append(s.Files, f), max(used, f.Used)
		for _, o := range f.Options {
			if err := s.Options.Set(o.Text, false); err != nil {
				return nil, &syntax.Error{Pos: o.Pos, Err: err}
			}
		}
	}
	for _, text := range options {
		if err := s.Options.Set(text, false); err != nil {
			return nil, err
		}
	}
	for _, f := range s.Files {
		if f.Missing != nil && !s.Options.Has("defaultargs") {
			return nil, f.Missing
		}
	}
	if used+1 < len(operands) && !s.Options.Has("argref") {
		return nil, &syntax.Error{Pos: syntax.Pos{Source: sources[0]}, Err: fmt.Errorf("extraneous argument %q: the script does not use $%d", operands[used+1], used+1)}
	}
	return s, nil
}

// A Config says what to trace, and where the output goes.
type Config struct {
	Target *control.Target // stopped, or nil
	Fresh  bool            // it has not run its first instruction
	Finder objfile.Finder

	// Embedded says that a debugger's script has the target too: it runs it, and gets it at each stop().
	Embedded bool

	// Complete keeps auto from eBPF, which may drop records.
	Complete bool

	// Tap, if it is not nil, gets the records of actions in place of the output. It does not keep the slice.
	Tap func(probe *tracing.Probe, record []byte)

	// Unordered says that the records of different threads may come in any order.
	Unordered bool

	// Out and Warn are used from more than one goroutine, but by one at a time.
	Out      io.Writer
	Terminal bool
	Warn     func(text string)
}

// A Tracer is one run of a script. Its methods belong to the goroutine that owns the target.
type Tracer struct {
	Config
	options  tracing.Options
	catalog  *provider.Catalog
	compiler *compile.Compiler
	binder

	mu      sync.Mutex // for what follows, and the compiler's Program
	report  *report.Consumer
	machine *eval.Machine
	use     engines
	kernel  *bpf.Engine    // or nil
	patch   *inproc.Engine // or nil
	synced  bool
	symbols symbols
	stops   map[int]bool // the threads that are stopping themselves

	processes map[*control.Target]*process
	undo      []func() error
	loaded    []*bpf.Set
	plan      *inproc.Plan      // for the probes that are found at the start
	lives     []*provider.Point // those of births and deaths
	alone     bool              // only the target is traced, in the modules that it has at the start
	traps     map[uint64]error  // then, why those probes that are traps are, by address
	notices   notices

	over     chan struct{} // closed when tracing must end
	overOnce sync.Once
	pumps    sync.WaitGroup
	finished bool
	status   int
}

// New binds and compiles a script. Nothing is attached yet.
func New(s *Script, config Config) (*Tracer, error) {
	tr, err := newTracer(s, config)
	if err != nil {
		return nil, err
	}
	return tr, tr.discover()
}

func newTracer(s *Script, config Config) (tr *Tracer, err error) {
	tr = &Tracer{Config: config, options: maps.Clone(s.Options), over: make(chan struct{}), processes: map[*control.Target]*process{}, stops: map[int]bool{}}
	tr.catalog = provider.NewCatalog(config.Warn)
	tr.symbols = symbols{config.Finder, &tr.catalog.Kernel, map[int][]mapping{}, map[string]*debuginfo.Module{}}
	env := compile.Env{Catalog: tr.catalog, Options: tr.options}
	if t := config.Target; t != nil {
		if _, err := t.Runner(); err != nil {
			return nil, err
		}
		if _, own := t.Process.(target.Reporter); !own { // its process id would mean another process here
			return nil, fmt.Errorf("cannot trace %s: it is behind a stub, and probes need a process of this machine", t.Name())
		}
		env.Target, env.Names, env.Exe = t.Process.Pid(), t.Program, t.Program.Modules()[0].Path
		env.ThreadBlock = t.LowerThreadBlock
	}
	if tr.compiler, err = compile.New(s.Files, env); err != nil {
		return nil, err
	}
	return tr, nil
}

func (tr *Tracer) sync() {
	if tr.kernel != nil && !tr.synced {
		tr.kernel.Sync()
	}
	if tr.patch != nil && !tr.synced {
		tr.patch.Sync()
	}
	tr.synced = true
}

func (tr *Tracer) cleared() {
	if tr.kernel != nil {
		tr.kernel.Cleared()
	}
	if tr.patch != nil {
		tr.patch.Cleared()
	}
}

// drain carries out what the engines have recorded.
func (tr *Tracer) drain() {
	tr.synced = false
	if tr.kernel != nil {
		tr.kernel.Drain()
	}
	if tr.patch != nil {
		tr.patch.Drain(tr.finished)
	}
	tr.synced = false
	tr.reconcile()
}

func (tr *Tracer) ended() bool { return tr.machine.Word(tracing.Ended).Load() != 0 }

// fire runs those of the tracer's own points that are of a kind.
func (tr *Tracer) fire(kind provider.Kind) {
	for _, p := range tr.points(kind, kind) {
		tr.machine.Fire(own{tr}, p.Probe, 0, p.Bodies, kind != provider.Begin)
	}
}

// Start fires BEGIN, and then attaches the probes.
func (tr *Tracer) Start() error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.fire(provider.Begin); tr.report.Flush() != nil || tr.ended() || tr.compiler.Oneshot {
		tr.End()
		return nil
	}
	if err := tr.attach(); err != nil {
		return err
	}
	tr.notices.tell(tr.Warn)
	tr.pumps.Go(tr.pump)
	for _, p := range tr.points(provider.Tick, provider.Tick) {
		tr.pumps.Go(func() { tr.tick(p) })
	}
	return nil
}

// pump carries records out, writes the output, and reports losses each second.
func (tr *Tracer) pump() {
	const pause = 20 * time.Millisecond
	for reported := time.Now(); !tr.isOver(); {
		switch {
		case tr.patch != nil && tr.kernel != nil:
			tr.patch.Wait(time.Millisecond)
		case tr.patch != nil:
			tr.patch.Wait(pause)
		case tr.kernel != nil:
			tr.kernel.Wait(pause)
		default:
			time.Sleep(pause)
		}
		tr.mu.Lock()
		if tr.drain(); time.Since(reported) > time.Second {
			tr.losses()
			reported = time.Now()
		}
		if tr.report.Flush() != nil || tr.ended() {
			tr.End()
		}
		tr.mu.Unlock()
	}
}

func (tr *Tracer) tick(p *provider.Point) {
	ticker := time.NewTicker(p.Period)
	defer ticker.Stop()
	for {
		select {
		case <-tr.over:
			return
		case <-ticker.C:
		}
		tr.mu.Lock()
		tr.drain()
		tr.machine.Fire(own{tr}, p.Probe, 0, p.Bodies, false)
		tr.reconcile()
		if tr.ended() {
			tr.End()
		}
		tr.mu.Unlock()
	}
}

func (tr *Tracer) losses() {
	if tr.kernel != nil {
		tr.kernel.Losses()
	}
	if tr.patch != nil {
		tr.patch.Losses()
	}
	tr.notices.tell(tr.Warn)
	tr.report.Losses()
	for loss, words := range [tracing.Losses][2]string{tracing.DynamicDrop: {"dynamic variable drop"}, tracing.ErrorInError: {"error", " in the ERROR probe"},
		tracing.SpeculationFailure: {"failed speculation", " (no speculative buffer available)"}, tracing.NoFrame: {"missed firing", " (no memory for the clause)"},
		tracing.MissedReturn: {"missed return", " (the kernel follows 64 nested calls; a glob such as [f]unction has them all)"}} {
		tr.report.Lost(tr.machine.Word(tracing.Loss(loss).Counter()).Swap(0), words[0], words[1])
	}
}

// End makes Run return. Any goroutine may call it.
func (tr *Tracer) End() {
	tr.overOnce.Do(func() {
		if close(tr.over); tr.Target != nil && !tr.Embedded {
			tr.Target.Wake()
		}
	})
}

func (tr *Tracer) isOver() bool {
	select {
	case <-tr.over:
		return true
	default:
		return false
	}
}

// Run returns when the script has called exit, the target has ended, or End has been called.
func (tr *Tracer) Run() error {
	t := tr.Target
	if t != nil && !tr.isOver() && tr.processes[t] == nil { // the kernel does it all
		if err := t.Detach(); err != nil {
			return err
		}
	}
	for t != nil && t.Ended() == nil && !tr.isOver() {
		if _, err := control.Run(t); err != nil && !errors.Is(err, target.ErrWoken) {
			return err
		}
	}
	gone := make(chan struct{})
	switch {
	case t == nil:
	case t.Ended() != nil && t.Ended().Kind == control.Detached && !t.Saved():
		pid := t.Process.Pid()
		go func() { awaitExit(pid); close(gone) }()
	default:
		return nil
	}
	select {
	case <-gone:
	case <-tr.over:
	}
	return nil
}

// Finish takes the probes out and fires END. With rest set it prints the aggregations that the script has not. It returns the exit status.
func (tr *Tracer) Finish(rest bool) (status int, err error) {
	if tr.finished || tr.machine == nil {
		return tr.status, nil
	}
	tr.reconcile()
	tr.machine.Word(tracing.Ended).Store(1)
	tr.reconcile()
	tr.End()
	tr.pumps.Wait()
	tr.finished = true
	err = tr.detach()
	tr.drain()
	tr.report.Settle()
	if tr.report.Failed {
		tr.fire(provider.Fatal)
	} else {
		tr.fire(provider.End)
	}
	err = cmp.Or(err, tr.report.Finish(rest))
	tr.losses()
	tr.status = int(tr.machine.Word(tracing.Status).Load() & 0xff)
	return tr.status, cmp.Or(err, tr.neverBound())
}

// Close frees what Load made. The aggregations can still be read.
func (tr *Tracer) Close() error {
	tr.End()
	tr.pumps.Wait()
	err := tr.detach()
	tr.finished = true
	return cmp.Or(err, tr.unload())
}

// Aggregations calls visit with each aggregation as it is now.
func (tr *Tracer) Aggregations(visit func(*report.Table)) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.drain()
	tr.sync()
	for _, a := range tr.compiler.Program.Aggs {
		if a.Func != "" {
			visit(tr.report.Table(a))
		}
	}
}
