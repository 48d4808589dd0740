package probe

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe/compile"
	"github.com/cqct/cqct/internal/probe/inproc"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// canPatch returns why none of the target's probes can be patched, or nil.
func (tr *Tracer) canPatch() error {
	t := tr.Target
	if t == nil || tr.options.Has("systemwide") {
		return errors.New("a patch goes into one process and its children; give -c COMMAND, -p PID or -- PROGRAM, and no -a")
	}
	if _, splices := t.Process.(target.Splicer); !splices || t.Program.Arch != arch.AMD64 {
		return errors.New("only x86-64 code is patched")
	}
	return nil
}

func (tr *Tracer) loadPatch() (err error) {
	tr.patch, err = inproc.New(inproc.Config{
		Program: tr.compiler.Program, OnError: tr.onError(false), Report: tr.report, GlobalSize: tr.globalsEnd, WallOffset: wallOffset(),
		ShowsCPU: !tr.options.Has("quiet") || tr.options.Has("flowindent"), Unordered: tr.Unordered,
		Stacks: tr.compiler.Stacks, Growing: slices.ContainsFunc(tr.bindings, func(b *compile.Binding) bool { return b.Site == nil }),
		Trusting: tr.options.Has("trustchildren"),
		Ask:      own{tr}.about, Rule: tr.rule,
		Slowed: func(function string, why error) {
			tr.notices.add(fmt.Sprintf("the probes of %s have become traps, which are slower: %v", function, why))
		},
	})
	return err
}

// admit gets the variables ready for the tracer to fire a point of a process.
func (tr *Tracer) admit(t *control.Target, p *provider.Point) error {
	if tr.patch == nil || &tr.machine.Globals[0] != &tr.patch.Globals[0] {
		return nil
	}
	err := tr.patch.Admit(t, slices.Concat(p.Bodies, tr.machine.OnError))
	tr.machine.Globals = tr.patch.Globals
	return err
}

// rule returns the packed rule for the frame at a pc of a process.
func (tr *Tracer) rule(pid int, pc uint64) uint64 {
	for t := range tr.processes {
		if t.Process.Pid() != pid {
			continue
		}
		m := t.Program.ModuleAt(pc)
		if m == nil || m.File == nil {
			return 0
		}
		row, err := m.Frames().Row(pc - m.Bias)
		if err != nil {
			return 0
		}
		return tracing.PackRule(row)
	}
	if parent, _, err := fact("pr_ppid", int64(pid), 0); err == nil && parent > 0 { // a child of vfork runs in its parent's memory
		return tr.rule(int(parent), pc)
	}
	return 0
}

// probeCode sets the points of a process, as patches where it can and otherwise as traps. It returns those that are traps.
func (tr *Tracer) probeCode(p *process, points []*provider.Point, plan *inproc.Plan) ([]*provider.Point, error) {
	if tr.patch == nil {
		return points, tr.breakAt(p, points)
	}
	if plan == nil {
		plan = tr.patch.Plan(p.Target, points, true)
	}
	slow := maps.Clone(plan.Slow)
	isFast := func(point *provider.Point) bool { return slow[point] == nil }
	if err := tr.breakAt(p, slices.DeleteFunc(slices.Clone(plan.Points), isFast)); err != nil {
		return nil, err
	}
	for _, point := range plan.Patched() {
		if err := p.raise(point); err != nil {
			return nil, err
		}
	}
	failed, err := tr.install(p, plan)
	maps.Copy(slow, failed)
	tr.noteSlow(slow, plan.Stopping)
	return slices.DeleteFunc(slices.Clone(plan.Points), isFast), err
}

// install puts a plan's patches in a process, and returns the points that are traps instead.
func (tr *Tracer) install(p *process, plan *inproc.Plan) (map[*provider.Point]error, error) {
	b, failed, err := tr.patch.Install(p.Target, plan, func(f *control.Frame, station inproc.Station) error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		for _, point := range station {
			if err := tr.run(&stopped{own: own{tr}, target: f.Target, thread: f.Thread}, point); err != nil {
				return err
			}
		}
		return nil
	})
	if b != nil {
		p.plans, p.patches = append(p.plans, plan), append(p.patches, b)
	}
	return failed, err
}

// bequeath gives a child its parent's patches. It has inherited the traps.
func (tr *Tracer) bequeath(parent, child *process) error {
	for _, plan := range parent.plans {
		failed, err := tr.install(child, plan)
		if err != nil {
			return err
		}
		tr.noteSlow(failed, nil)
	}
	return nil
}

func (tr *Tracer) noteSlow(slow map[*provider.Point]error, stopping map[*provider.Point]string) {
	if tr.alone {
		tr.traps = map[uint64]error{}
		for p, why := range slow {
			tr.traps[p.Addr] = why
		}
	} else if len(slow)+len(stopping) > 0 {
		tr.notices.add("some probes stop the program, which is slower than a patch: " + tr.slowness(slow, stopping))
	}
}

// slowness words why some points are not served at full speed. It names the first few.
func (tr *Tracer) slowness(slow map[*provider.Point]error, stopping map[*provider.Point]string) string {
	const named = 3
	reasons := map[int]string{} // by the probe's ID
	for p, what := range stopping {
		reasons[p.Probe.ID] = "only the tracer knows " + what
	}
	for p, why := range slow {
		if earlier := reasons[p.Probe.ID]; earlier == "" || why.Error() < earlier {
			reasons[p.Probe.ID] = why.Error()
		}
	}
	text := ""
	for i, id := range slices.Sorted(maps.Keys(reasons)) {
		if i == named {
			return fmt.Sprintf("%s, and %d more", text, len(reasons)-named)
		}
		if i > 0 {
			text += ", "
		}
		p := tr.catalog.Probes[id-1]
		text += fmt.Sprintf("%s:%s:%s (%s)", p.Module, p.Function, p.Name, reasons[id])
	}
	return text
}

// notices is what is to be said once, when the tracer next has its lock.
type notices struct {
	mu      sync.Mutex
	said    map[string]bool
	waiting []string
}

func (n *notices) add(text string) {
	const most = 20
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.said == nil {
		n.said = map[string]bool{}
	}
	if !n.said[text] && len(n.said) < most {
		n.said[text], n.waiting = true, append(n.waiting, text)
	}
}

func (n *notices) tell(warn func(string)) {
	n.mu.Lock()
	waiting := n.waiting
	n.waiting = nil
	n.mu.Unlock()
	for _, text := range waiting {
		warn(text)
	}
}
