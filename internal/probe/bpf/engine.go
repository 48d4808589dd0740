// Package bpf compiles the typed form of a script to eBPF, and attaches it.
package bpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/probe/eval"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A Config is what an Engine runs.
type Config struct {
	Program *tracing.Program
	OnError []*tracing.Body
	Report  *report.Consumer

	Root       int  // the process whose descendants the kernel's probes see, or 0 for all
	Growing    bool // libraries may bring more clauses
	StopSignal syscall.Signal
	WallOffset int64
}

// An Engine is the maps, programs and links of one script.
type Engine struct {
	Config

	// Globals is shared with the kernel.
	Globals []byte

	globals, family, threads, names *ebpf.Map
	drops                           int64 // where among the globals each CPU's two counts of drops are
	namespace                       kernel.Namespace
	tables                          map[*tracing.Var]*ebpf.Map
	private                         eval.Maps
	named                           map[uint64]bool
	ring                            atomic.Pointer[ring]
	stacks                          *unwinder
	peek                            *peeker

	cells    []*cells
	dense    []*dense
	retiring int64 // the epochs before it are done with when retires has come
	retires  time.Time

	programs               []*ebpf.Program
	missed                 uint64
	seesBirths, seesDeaths bool
	links                  map[attachment][]io.Closer
	closing                sync.WaitGroup
	closers                []io.Closer
	mappings               [][]byte
}

// The kinds of drop, and the CPUs for which they are told apart.
const recordDrop, cellDrop, maxCPUs = 0, 1, 1024

// A refusal says why a script cannot run in the kernel.
type refusal string

func (r refusal) Error() string { return string(r) }

// A failure carries an error of the kernel's out of the generator.
type failure struct{ error }

func (e *Engine) must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func catch(err *error) {
	switch e := recover().(type) {
	case nil:
	case refusal:
		*err = e
	case failure:
		if *err = e.error; errors.Is(e.error, os.ErrPermission) && !errors.As(e.error, new(*Rejection)) {
			*err = refusal("eBPF needs root, or CAP_BPF and CAP_PERFMON")
		}
	default:
		panic(e)
	}
}

// New makes an engine that has attached nothing yet.
func New(config Config) (e *Engine, err error) {
	defer catch(&err)
	if !supported {
		return nil, refusal("eBPF is served only on Linux for x86-64")
	}
	p := config.Program
	e = &Engine{Config: config, tables: map[*tracing.Var]*ebpf.Map{}, private: eval.Maps{}, named: map[uint64]bool{}, links: map[attachment][]io.Closer{}}
	// The verifier must see room for the largest copy at the last address.
	e.drops = 2*(p.GlobalSize+Headroom) + tracing.Align(max(p.Options.Number("scratchsize"), p.StringSize(), maxFrame))
	size := e.drops + 16*maxCPUs
	e.globals = e.array(size, 1, mappable)
	e.Globals = e.mapped(e.globals, 0, size, writable)
	e.namespace = kernel.PidNamespace()
	return e, nil
}

// Usable returns why we cannot use eBPF at all, or nil.
func Usable() (err error) {
	defer catch(&err)
	if !supported {
		return refusal("eBPF is served only on Linux for x86-64")
	}
	e := &Engine{Config: Config{Program: &tracing.Program{}}}
	defer func() { err = cmp.Or(err, e.Close()) }()
	e.array(8, 1, 0)
	e.helper(func(*generator, label) {})
	return nil
}

// Headroom is how far the globals may grow after the start.
const Headroom = 16 << 10

// A Rejection is the verifier's refusal of what the generator wrote.
type Rejection struct {
	Where string
	Err   error
}

func (r *Rejection) Error() string {
	return fmt.Sprintf("%s: the kernel rejects the code made for this; that is a bug in cqct: %-3v", r.Where, r.Err)
}

func (e *Engine) load(spec *ebpf.ProgramSpec) (*ebpf.Program, error) {
	spec.Name, spec.License = "cqct", "Dual MIT/GPL"
	p, err := ebpf.NewProgram(spec)
	if verdict, ok := errors.AsType[*ebpf.VerifierError](err); ok && len(verdict.Log) > 0 {
		return nil, &Rejection{Err: verdict}
	} else if err != nil {
		return nil, err
	}
	e.programs, e.closers = append(e.programs, p), append(e.closers, p)
	return p, nil
}

// Losses reports what has been dropped since it was last called.
func (e *Engine) Losses() {
	for cpu := range int64(min(ebpf.MustPossibleCPU(), maxCPUs)) {
		for kind, what := range []string{recordDrop: "drop", cellDrop: "aggregation drop"} {
			e.Report.Lost(e.word(e.drops+16*cpu+8*int64(kind)).Swap(0), what, fmt.Sprint(" on CPU ", cpu))
		}
	}
	var missed uint64
	for _, p := range e.programs {
		if stats, err := p.Stats(); err == nil {
			missed += stats.RecursionMisses
		}
	}
	e.Report.Lost(int64(missed-e.missed), "missed firing", " (the probe was already running on that CPU)")
	e.missed = missed
}

// release closes some links. Each takes the kernel a while, so they go side by side.
func (e *Engine) release(wanted func(attachment) bool) {
	for a, links := range e.links {
		if wanted(a) {
			for _, l := range links {
				e.closing.Go(func() { _ = l.Close() }) // closing a descriptor cannot be undone or retried
			}
			delete(e.links, a)
		}
	}
}

// Remove takes one set out of a process. Left there, it would fire again if its file were mapped again.
func (e *Engine) Remove(s *Set, pid int) {
	e.release(func(a attachment) bool { return a == attachment{s, pid} })
	e.closing.Wait()
}

// Forget takes the probes out of a process; with wait, it returns only once they are gone.
func (e *Engine) Forget(pid int, wait bool) {
	if e.release(func(a attachment) bool { return a.pid == pid }); e.stacks != nil {
		e.stacks.forget(pid)
	}
	if wait {
		e.closing.Wait()
	}
}

// Detach takes out every probe.
func (e *Engine) Detach() {
	e.release(func(attachment) bool { return true })
	e.closing.Wait()
}

// Close frees everything.
func (e *Engine) Close() (err error) {
	e.Detach()
	for _, c := range e.closers {
		err = cmp.Or(err, c.Close())
	}
	for _, data := range e.mappings {
		err = cmp.Or(err, unix.Munmap(data))
	}
	e.closers, e.mappings = nil, nil
	return err
}

// A peeker lets the tracer's own clauses see the kernel: it reads some memory, and tells the address of the current task.
type peeker struct {
	*ebpf.Program
	data []byte
}

const peekSize = 4096

// Peek reads the kernel's memory, and returns the address of the calling thread's task_struct.
func (e *Engine) Peek(addr uint64, p []byte) (task uint64, err error) {
	defer catch(&err)
	if e.peek == nil {
		buffer := e.array(16+peekSize, 1, mappable)
		e.peek = &peeker{data: e.mapped(buffer, 0, 16+peekSize, writable), Program: e.helper(func(g *generator, done label) {
			g.do(asm.LoadMapValue(asm.R8, buffer.FD(), 0), asm.FnGetCurrentTask.Call(), asm.StoreMem(asm.R8, 0, asm.R0, asm.DWord),
				asm.LoadMem(asm.R3, context, 0, asm.DWord), asm.LoadMem(asm.R2, context, 8, asm.DWord))
			g.jump(asm.JGT.Imm(asm.R2, peekSize, ""), done)
			g.do(asm.Mov.Reg(asm.R1, asm.R8), asm.Add.Imm(asm.R1, 16), asm.FnProbeReadKernel.Call(), asm.StoreMem(asm.R8, 8, asm.R0, asm.DWord))
		})}
	}
	for first := true; first || len(p) > 0; first = false {
		n := min(len(p), peekSize)
		if _, err := e.peek.Run(&ebpf.RunOptions{Context: []uint64{addr, uint64(n)}}); err != nil {
			return 0, err
		}
		if n > 0 && e.peek.data[8] != 0 {
			return 0, unix.EFAULT
		}
		copy(p, e.peek.data[16:][:n])
		p, addr = p[n:], addr+uint64(n)
	}
	return binary.LittleEndian.Uint64(e.peek.data), nil
}
