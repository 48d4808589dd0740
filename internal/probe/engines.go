package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/bpf"
	"github.com/cqct/cqct/internal/probe/compile"
	"github.com/cqct/cqct/internal/probe/eval"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// An engines says which are in use besides ptrace, which serves what they do not.
type engines struct {
	kernel bool // eBPF
	patch  bool // and then eBPF serves no probe in code
}

// uprobes reports whether eBPF serves the probes in code.
func (e engines) uprobes() bool { return e.kernel && !e.patch }

// inKernel reports whether eBPF runs the clauses of a kind of site.
func (e engines) inKernel(kind provider.Kind) bool {
	return e.kernel && kind >= provider.Error && (!e.patch || !kind.InCode())
}

func isMistake(err error) bool {
	_, mistake := errors.AsType[*syntax.Error](err)
	return mistake
}

// Load picks the engines and compiles for them.
func (tr *Tracer) Load() error {
	choice := cmp.Or(tr.options["engine"], "auto")
	needs, probes := tr.needsKernel(), len(tr.points(provider.SyscallEntry, provider.KernelReturn))
	if t := tr.Target; t != nil && t.Saved() && (choice == "bpf" || needs != nil) {
		return errors.New("the kernel's probes cannot see a saved run")
	}
	if t := tr.Target; t != nil && (t.Saved() || choice == "patch" && (t.Tape() != nil || tr.Embedded)) {
		if choice == "patch" && tr.inCode() {
			tr.Warn("tracing by ptrace, which is slower: a replay, or a target that a script may step, cannot share memory with the tracer")
		}
		choice = "ptrace"
	}
	// A debugger's script may yet set a breakpoint anywhere, or step. A uprobe cannot share an instruction with that.
	if choice == "auto" && tr.Embedded && tr.inCode() && needs == nil {
		choice = "ptrace"
	}
	wantsPatch := choice == "patch" || choice == "auto" && tr.Target != nil && !tr.Embedded && !tr.options.Has("systemwide")
	var unpatched error
	if wantsPatch && tr.inCode() {
		unpatched = tr.loadPatching(choice == "patch", needs)
		if unpatched == nil || isMistake(unpatched) {
			return unpatched
		}
		if choice == "patch" {
			return fmt.Errorf("cannot patch the probes: %w", unpatched)
		}
	}
	if choice == "auto" && tr.Complete && unpatched != nil {
		tr.Warn(fmt.Sprintf("tracing by ptrace, which is slower: %v", unpatched))
	}
	if choice == "auto" && !tr.Complete || choice == "bpf" || choice == "patch" && needs != nil {
		err := tr.loadFor(engines{kernel: true})
		if err == nil && unpatched != nil {
			tr.Warn(fmt.Sprintf("tracing by eBPF, which is slower than patches: %v", unpatched))
		}
		if err == nil || isMistake(err) || choice == "bpf" || needs != nil {
			return err
		}
		if probes > 0 || tr.waiting != nil {
			tr.Warn(fmt.Sprintf("tracing by ptrace, which is slower: %v", cmp.Or(unpatched, err)))
		}
	}
	if err := cmp.Or(needs, tr.loadFor(engines{})); err != nil {
		return err
	}
	if tr.Target != nil && tr.Target.Saved() && tr.compiler.Timed {
		return errors.New("a saved run does not keep the time of each step, so timestamps and durations cannot be known: trace the live program for those")
	}
	return nil
}

// loadPatching loads the patch engine, with eBPF beside it if that is of use, or returns why it has not.
// Unless it is demanded, it gives way to eBPF where that would be faster on the whole.
func (tr *Tracer) loadPatching(demanded bool, needs error) error {
	if err := tr.canPatch(); err != nil {
		return err
	}
	noKernel := bpf.Usable()
	others := slices.ContainsFunc(tr.bindings, func(b *compile.Binding) bool {
		return b.Site != nil && b.Site.Kind >= provider.SyscallEntry && !b.Site.Kind.InCode()
	})
	if needs != nil && noKernel != nil {
		return noKernel
	}
	use := engines{patch: true, kernel: needs != nil || others && !demanded && noKernel == nil}
	if err := tr.loadFor(use); err != nil {
		return err
	}
	points := tr.points(provider.Code, provider.Return)
	tr.plan = tr.patch.Plan(tr.Target, points, tr.Fresh)
	if slow := len(tr.plan.Slow) + len(tr.plan.Stopping); !demanded && !tr.Complete && noKernel == nil && 10*slow > len(points) {
		return errors.New(tr.slowness(tr.plan.Slow, tr.plan.Stopping))
	}
	if len(tr.plan.Slow) < len(points) {
		if _, err := tr.patch.Share(tr.Target); err != nil {
			return err
		}
	}
	if others && !use.kernel && !demanded {
		tr.Warn(fmt.Sprintf("tracing system calls by ptrace, which is slower: %v", noKernel))
	}
	return nil
}

// unload frees what an earlier attempt has made.
func (tr *Tracer) unload() (err error) {
	if tr.kernel != nil {
		err, tr.kernel, tr.loaded = tr.kernel.Close(), nil, nil
	}
	if tr.patch != nil {
		err, tr.patch, tr.plan = errors.Join(err, tr.patch.Close()), nil, nil
	}
	return err
}

func (tr *Tracer) loadFor(use engines) error {
	tr.use, tr.machine = use, nil
	if err := tr.unload(); err != nil {
		return err
	}
	if err := tr.compile(); err != nil {
		return err
	}
	p := tr.compiler.Program
	tr.report = report.New(p, report.Config{Out: tr.Out, Terminal: tr.Terminal, Warn: tr.Warn, Symbols: tr.symbols.find,
		Sync: tr.sync, Cleared: tr.cleared, Stopped: func(tid int) { tr.stops[tid] = true }, End: tr.End, Tap: tr.Tap})
	m := &eval.Machine{Program: p, Report: tr.report, Globals: make([]byte, tr.globalsEnd), Tables: eval.Maps{}, OnError: tr.onError(false)}
	inKernel, inCode := tr.footprints()
	if use.kernel && use.patch {
		if err := inKernel.clash(inCode); err != nil {
			return err
		}
	}
	if use.patch {
		if err := tr.loadPatch(); err != nil {
			return err
		}
		m.Globals, m.Tables, m.Self = tr.patch.Globals, tr.patch, tr.patch.Self
	}
	if use.kernel {
		if err := tr.loadKernel(); err != nil {
			return err
		}
		if !use.patch || !inCode.globals {
			m.Globals, m.Tables = tr.kernel.Globals, tr.kernel
		}
	}
	tr.machine = m
	return nil
}

func (tr *Tracer) loadKernel() error {
	config := bpf.Config{Program: tr.compiler.Program, OnError: tr.onError(true), Report: tr.report, Growing: tr.inCode() && tr.Target != nil,
		StopSignal: syscall.SIGSTOP, WallOffset: wallOffset()}
	if tr.Embedded {
		config.StopSignal = syscall.SIGCONT // which harms no program, and which its tracer is told of
	}
	if tr.Target != nil && !tr.options.Has("systemwide") {
		config.Root = tr.Target.Process.Pid()
	}
	kernel, err := bpf.New(config)
	if err != nil {
		return err
	}
	points := slices.DeleteFunc(tr.points(provider.SyscallEntry, provider.KernelReturn), func(p *provider.Point) bool { return !tr.use.inKernel(p.Kind) })
	tr.kernel = kernel
	tr.loaded, err = kernel.Prepare(points)
	return err
}

// A footprint is what the clauses of one engine have to do with those of others.
type footprint struct {
	globals, records, exits bool
	selves                  []*tracing.Var
	unknown                 bool // some are not compiled yet
}

// footprints returns that of the clauses outside code, and that of those in code. ERROR belongs to both.
func (tr *Tracer) footprints() (outside, inCode footprint) {
	seen := map[*tracing.Body]bool{}
	for _, b := range tr.bindings {
		switch {
		case b.Site == nil:
			inCode.unknown = true
		case seen[b.Body]:
		case b.Site.Kind.InCode() || b.Site == tr.inGo:
			inCode.add(b.Body)
		case b.Site.Kind >= provider.Error:
			outside.add(b.Body)
		}
		seen[b.Body] = true
	}
	return outside, inCode
}

func (f *footprint) add(b *tracing.Body) {
	ir.Sequence(b.Code, b.After).Walk(func(e *ir.Expr) {
		v, a := tracing.VarOf(e), tracing.ActionOf(e)
		switch {
		case a != nil:
			f.records, f.exits = true, f.exits || a.Name == "exit"
		case v != nil && v.Scope == tracing.Self:
			f.selves = append(f.selves, v)
		case v != nil && (v.Scope == tracing.Global || v.Scope == tracing.Table), e.IsInt() && e.N>>60 == tracing.Globals>>60:
			f.globals = true
		}
	})
}

// clash returns why eBPF and patches cannot run these side by side. They share nothing but aggregations.
func (f footprint) clash(o footprint) error {
	const both = "probes in code and probes of the kernel"
	switch {
	case f.globals && o.globals || slices.ContainsFunc(f.selves, func(v *tracing.Var) bool { return slices.Contains(o.selves, v) }):
		return errors.New(both + " both use variables")
	case f.records && o.records:
		return errors.New(both + " both print, and must do so in order")
	case f.exits || o.exits || f.unknown || o.unknown:
		return errors.New(both + " must end together, or wait for a library")
	}
	return nil
}

// reconcile has the engines and the processes that each have their own globals agree on the words at the start of those.
func (tr *Tracer) reconcile() {
	if tr.patch == nil {
		return
	}
	tr.patch.Reconcile()
	if tr.kernel == nil {
		return
	}
	for _, globals := range [][]byte{tr.kernel.Globals, tr.patch.Globals} {
		other := &eval.Machine{Globals: globals}
		switch {
		case &globals[0] == &tr.machine.Globals[0]:
			continue
		case tr.ended():
			other.Word(tracing.Ended).Store(1)
		case other.Word(tracing.Ended).Load() != 0:
			tr.machine.Word(tracing.Status).Store(other.Word(tracing.Status).Load())
			tr.machine.Word(tracing.Ended).Store(1)
		}
		for loss := range tracing.Losses {
			tr.machine.Word(loss.Counter()).Add(other.Word(loss.Counter()).Swap(0))
		}
	}
}
