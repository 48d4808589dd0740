package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/bpf"
	"github.com/cqct/cqct/internal/probe/compile"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/suggest"
)

// A binder is which clauses run where.
type binder struct {
	bindings   []*compile.Binding
	waiting    []*compile.Pattern // for a library
	looping    [2]*compile.Clause // sets self->__looping, and clears it
	counting   *compile.Clause    // stands at the sites that count missed returns
	inGo       *provider.Site     // ERROR, for the faults of the tracer's own clauses
	met        int                // how many of the compiler's Needs are among the bindings
	globalsEnd int64              // how far a library's clauses may make the globals grow
}

type siteKey struct {
	probe *tracing.Probe
	kind  provider.Kind
	event string
	addr  uint64
}

// A batch is bindings that are found together. Clauses that name the same site get the same Site.
type batch struct {
	*Tracer
	sites map[siteKey]*provider.Site
	found []*compile.Binding
	bound map[compile.Binding]bool // of the clauses that run once at a site
}

func (tr *Tracer) newBatch() *batch {
	return &batch{Tracer: tr, sites: map[siteKey]*provider.Site{}, bound: map[compile.Binding]bool{}}
}

func (b *batch) site(s *provider.Site) *provider.Site {
	key := siteKey{s.Probe, s.Kind, s.Event, s.Addr}
	if b.sites[key] == nil {
		b.sites[key] = s
	}
	return b.sites[key]
}

func (b *batch) add(clause *compile.Clause, sites []*provider.Site) {
	caught := map[*provider.Site]bool{}
	for _, s := range sites {
		binding := compile.Binding{Clause: clause, Site: b.site(s)}
		if clause.Once() {
			if b.bound[binding] {
				continue
			}
			b.bound[binding] = true
		}
		b.found = append(b.found, &binding)
		// Returns that could be missed are caught only where the kernel's types let that be counted.
		if !s.Catch || s.Open && b.options["engine"] != "ptrace" && b.catalog.Kernel.LookType(ctype.Struct, "uprobe_task") == nil {
			continue
		}
		known := b.sites[siteKey{s.Probe, provider.Return, "", s.Entry}] != nil
		if whole := b.site(s.Caught()); !caught[whole] {
			caught[whole], b.found = true, append(b.found, &compile.Binding{Clause: clause, Site: whole})
		}
		if s.Open && !known {
			if b.counting == nil {
				b.counting = b.compiler.Own("x { 0; }")
			}
			b.found = append(b.found, &compile.Binding{Clause: b.counting, Site: s.TooDeep()})
		}
	}
}

// code binds a pattern in some modules, and returns how many sites it found.
func (b *batch) code(clause *compile.Clause, p *compile.Pattern, process provider.Process, modules []*debuginfo.Module) (n int, err error) {
	for _, m := range modules {
		sites, err := b.catalog.Code(p.Pattern, process, m)
		if err != nil {
			return 0, &syntax.Error{Pos: p.Pos, Err: err}
		}
		b.add(clause, sites)
		n += len(sites)
	}
	return n, nil
}

// guardLoops keeps the entry of a function that starts with a loop from firing on each round.
func (b *batch) guardLoops() {
	done := map[*provider.Site]bool{}
	for _, binding := range b.found {
		s := binding.Site
		if s == nil || done[s] {
			continue
		}
		done[s] = true
		jumps := s.Reentries()
		if jumps == nil {
			continue
		}
		if b.looping[0] == nil {
			b.looping = [2]*compile.Clause{b.compiler.Own("x { self->__looping = 1; }"), b.compiler.Own("x { self->__looping = 0; }")}
		}
		after := *s
		s.Guard = "!self->__looping"
		b.found = append(b.found, &compile.Binding{Clause: b.looping[1], Site: &after})
		for _, jump := range jumps {
			b.found = append(b.found, &compile.Binding{Clause: b.looping[0], Site: jump})
		}
	}
}

func (tr *Tracer) inCode() bool {
	return slices.ContainsFunc(tr.compiler.Clauses, func(c *compile.Clause) bool {
		return slices.ContainsFunc(c.Patterns, func(p compile.Pattern) bool { return p.InProcess() })
	})
}

// discover finds the sites of every description.
func (tr *Tracer) discover() error {
	if tr.Fresh && tr.inCode() {
		if err := tr.Target.RunToEntry(); err != nil {
			return err
		}
	}
	b, files := tr.newBatch(), map[string]*debuginfo.Program{}
	for _, clause := range tr.compiler.Clauses {
		before := len(b.found)
		for i := range clause.Patterns {
			p := &clause.Patterns[i]
			sites, err := tr.catalog.System(p.Pattern)
			if err != nil {
				return &syntax.Error{Pos: p.Pos, Err: err}
			}
			b.add(clause, sites)
			var process provider.Process
			if t := tr.Target; t != nil {
				process = provider.Process{Pid: t.Process.Pid(), Program: t.Program, Resolve: t.Resolve}
			} else if p.File != "" {
				if files[p.File] == nil {
					if files[p.File], err = debuginfo.Open(p.File, &tr.Finder); err != nil {
						return &syntax.Error{Pos: p.Pos, Err: err}
					}
				}
				process.Program = files[p.File]
			}
			n := 0
			if process.Program != nil {
				n, err = b.code(clause, p, process, process.Program.Modules())
			}
			if err == nil && n+len(sites) == 0 {
				err = tr.unmatched(p)
			}
			if err != nil {
				return err
			}
			if p.Sufficient && n+len(sites) > 0 {
				clause.Patterns = clause.Patterns[:i+1]
				break
			}
		}
		if len(b.found) == before {
			b.found = append(b.found, &compile.Binding{Clause: clause})
		}
	}
	for _, binding := range b.found {
		if s := binding.Site; s != nil && s.Kind == provider.Error {
			tr.inGo = cmp.Or(tr.inGo, &provider.Site{Probe: s.Probe, Kind: provider.Tick, Args: s.Args})
			b.found = append(b.found, &compile.Binding{Clause: binding.Clause, Site: tr.inGo})
		}
	}
	b.guardLoops()
	tr.bindings = b.found
	return nil
}

func noMatch(p *compile.Pattern) error {
	return &syntax.Error{Pos: p.Pos, Err: fmt.Errorf("probe description %s does not match any probes", p.Text)}
}

// unmatched decides about a description that names nothing. It may wait if what it names could be in a library that is yet to come.
func (tr *Tracer) unmatched(p *compile.Pattern) error {
	if p.Optional || tr.options.Has("zdefs") {
		return nil
	}
	if t := tr.Target; t != nil && len(t.Program.Modules()) > 2 && p.InProcess() && !tr.catalog.Present(p.Pattern, t.Process.Pid(), t.Program) {
		tr.Warn(fmt.Sprintf("%s: %s matches no probes yet; waiting for a library that has them", p.Pos, p.Text))
		tr.waiting = append(tr.waiting, p)
		return nil
	}
	var program *debuginfo.Program
	if tr.Target != nil {
		program = tr.Target.Program
	}
	return suggest.Text(noMatch(p), provider.Advice(p.Pattern, program))
}

func (tr *Tracer) neverBound() error {
	if len(tr.waiting) > 0 && tr.Target.Ended() != nil {
		return noMatch(tr.waiting[0])
	}
	return nil
}

// late binds and compiles the clauses for modules that a process has just loaded.
func (tr *Tracer) late(t *control.Target, modules []*debuginfo.Module) ([]*provider.Point, error) {
	b := tr.newBatch()
	for _, clause := range tr.compiler.Clauses {
		for i := range clause.Patterns {
			n, err := b.code(clause, &clause.Patterns[i], provider.Process{Pid: tr.compiler.Target, Program: t.Program}, modules)
			if err != nil {
				return nil, err
			} else if n > 0 {
				tr.waiting = slices.DeleteFunc(tr.waiting, func(p *compile.Pattern) bool { return p == &clause.Patterns[i] })
			}
		}
	}
	b.guardLoops()
	if err := tr.compiler.More(b.found); err != nil {
		return nil, err
	}
	if tr.compiler.Program.GlobalSize > tr.globalsEnd {
		return nil, errors.New("a library's probes declare more globals than there is room for; declare them at the top of the script")
	}
	return tr.group(b.found), nil
}

func (tr *Tracer) compile() error {
	err := tr.compiler.Compile(tr.bindings, tr.use.inKernel)
	if err == nil && tr.met < len(tr.compiler.Needs) {
		b := tr.newBatch()
		for _, text := range tr.compiler.Needs[tr.met:] {
			clause := tr.compiler.Own(text)
			sites, _ := tr.catalog.System(clause.Patterns[0].Pattern) // it names one
			b.add(clause, sites)
		}
		tr.met, tr.bindings = len(tr.compiler.Needs), append(tr.bindings, b.found...)
		return tr.compile()
	}
	tr.globalsEnd = tr.compiler.Program.GlobalSize + bpf.Headroom
	if err != nil {
		return err
	}
	return tr.compiler.Finish()
}

// group returns the points of some bindings. A function's return is probed either where it is left, or as a whole.
func (tr *Tracer) group(bindings []*compile.Binding) (points []*provider.Point) {
	type function struct {
		probe *tracing.Probe
		entry uint64
	}
	at, tails, whole := map[*provider.Site]*provider.Point{}, map[function]bool{}, map[function]bool{}
	for _, b := range bindings {
		if s := b.Site; s != nil && s != tr.inGo {
			if at[s] == nil {
				at[s] = &provider.Point{Site: s}
				points = append(points, at[s])
			}
			if tails[function{s.Probe, s.Entry}] = tails[function{s.Probe, s.Entry}] || s.Tail; b.Body != nil {
				at[s].Bodies = append(at[s].Bodies, b.Body)
			}
		}
	}
	for _, p := range points {
		if f := (function{p.Probe, p.Entry}); p.Kind == provider.Return {
			whole[f] = (tr.use.uprobes() || tails[f]) && !tr.compiler.Stacks && tr.Target != nil && !p.Has(needsExit)
		}
	}
	points = slices.DeleteFunc(points, func(p *provider.Point) bool {
		caught := whole[function{p.Probe, p.Entry}]
		return p.Returns && caught != (p.Kind == provider.Return) || p.Counts && (!caught || !tr.use.uprobes())
	})
	// At one instruction an entry fires before a return, and at one switch off-cpu before on-cpu.
	late := func(p *provider.Point) int {
		if p.Returns || p.Incoming {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(points, func(a, b *provider.Point) int { return late(a) - late(b) })
	return points
}

// points returns those found at the start whose kinds lie in a range.
func (tr *Tracer) points(first, last provider.Kind) []*provider.Point {
	return tr.group(slices.DeleteFunc(slices.Clone(tr.bindings), func(b *compile.Binding) bool { return b.Site == nil || b.Site.Kind < first || b.Site.Kind > last }))
}

func (tr *Tracer) onError(inKernel bool) (bodies []*tracing.Body) {
	for _, b := range tr.bindings {
		if b.Site != nil && (inKernel && b.Site.Kind == provider.Error || !inKernel && b.Site == tr.inGo) {
			bodies = append(bodies, b.Body)
		}
	}
	return bodies
}

// needsKernel returns why ptrace cannot serve the script, if it cannot.
func (tr *Tracer) needsKernel() error {
	for _, b := range tr.bindings {
		switch s := b.Site; {
		case s == nil || s.Kind <= provider.Error || b.Clause.Hidden:
		case s.Kind >= provider.Profile:
			return fmt.Errorf("ptrace cannot serve %s: that needs eBPF", s.Probe)
		case tr.Target == nil || tr.options.Has("systemwide"):
			return suggest.Text(fmt.Errorf("ptrace cannot serve %s for the whole system", s.Probe), "give -c COMMAND, -p PID or -- PROGRAM")
		}
	}
	return nil
}

// Matched returns the probes that the clauses of each source have found, once for each clause.
func (tr *Tracer) Matched() map[*syntax.Source][]*tracing.Probe {
	type pair struct {
		clause *compile.Clause
		probe  *tracing.Probe
	}
	seen, matched := map[pair]bool{}, map[*syntax.Source][]*tracing.Probe{}
	for _, b := range tr.bindings {
		if b.Site != nil && !b.Clause.Hidden && !seen[pair{b.Clause, b.Site.Probe}] {
			source := b.Clause.Patterns[0].Pos.Source
			seen[pair{b.Clause, b.Site.Probe}], matched[source] = true, append(matched[source], b.Site.Probe)
		}
	}
	return matched
}

// Check compiles the script as Load would, and loads nothing.
func (tr *Tracer) Check() error {
	tr.use = engines{kernel: tr.options["engine"] != "ptrace", patch: tr.options["engine"] == "patch"}
	return tr.compile()
}

// NamedProcess returns the process that a description such as pid123:::entry names, or 0.
func (s *Script) NamedProcess() int {
	for _, f := range s.Files {
		for _, n := range f.Items {
			for i := 2; n.Kind == syntax.Clause && i < len(n.Kids); i++ {
				text := ""
				if point := n.Kids[i].Kids; !f.Source.Stap {
					p, _ := provider.Parse(n.Kids[i].Text, f.Source.Implied) // a bad one is reported later
					_, text = p.Process()
				} else if point[0].Text == "process" && point[0].Kids != nil && point[0].Kids[0].Kind == syntax.Int {
					return int(point[0].Kids[0].N)
				}
				if pid, err := strconv.Atoi(text); err == nil {
					return pid
				}
			}
		}
	}
	return 0
}

func isNarrow(t *control.Target) bool { return t.Program.Arch == arch.I386 }

// needsExit reports whether e must be evaluated at the instruction that leaves a function, and not once that has returned.
func needsExit(e *ir.Expr) bool {
	if e.Op == ir.Register {
		return e.N != 0 && e.Text != tracing.AfterReturn
	}
	return tracing.Asks(e, tracing.Aux) || tracing.Asks(e, tracing.UserRegister) || tracing.Asks(e, tracing.Stop)
}
