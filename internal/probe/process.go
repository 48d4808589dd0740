package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/bpf"
	"github.com/cqct/cqct/internal/probe/inproc"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/target"
)

// A process is one that we stay attached to, to hear of its libraries and children, or to run its probes.
type process struct {
	*control.Target
	known      map[*debuginfo.Module]*readiness
	sets       []*bpf.Set
	plans      []*inproc.Plan
	patches    []*control.Breakpoint // one for each plan
	semaphores []uint64              // that we have raised
	guests     []int                 // the children that run in its memory, and have its sets too
}

// A readiness is what has been done for the stacks that go through a module.
type readiness struct{ named, unwound bool }

func (tr *Tracer) attach() error {
	t := tr.Target
	if t == nil || tr.use.kernel && !tr.inCode() && !tr.compiler.Stacks && !tr.Embedded && tr.points(provider.Birth, provider.Death) == nil {
		for _, set := range tr.loaded {
			if err := tr.kernel.Attach(set, 0); err != nil {
				return err
			}
		}
		return nil
	}
	if tr.use.kernel && tr.compiler.Stacks && isNarrow(t) {
		tr.Warn("the stacks of a 32-bit program need --engine ptrace")
	}
	p := tr.track(t)
	tr.learn(p)
	tr.readyStacks(p)
	hooks := map[control.EventKind]func(control.Event) error{control.Loaded: tr.loadedLibrary, control.Execed: tr.execed, control.Forked: tr.forked, control.Exited: tr.exited}
	hooks[control.Parted] = tr.forked
	if err := tr.fireLife(provider.Birth, t); err != nil {
		return err
	}
	if !tr.use.uprobes() {
		traps, err := tr.probeCode(p, tr.points(provider.Code, provider.Return), tr.plan)
		if err != nil {
			return err
		}
		if err := tr.fireHere(traps); err != nil {
			return err
		}
	}
	if tr.use.uprobes() {
		hooks[control.Vforked] = tr.vforked
	}
	if tr.use == (engines{}) {
		hooks[control.ThreadStarted] = func(e control.Event) error { tr.machine.Forget(e.Thread.ID()); return nil }
	}
	if !tr.use.kernel {
		tr.hookSyscalls(hooks)
	} else if tr.Embedded {
		hooks[control.Signalled] = tr.signalled
	}
	if err := tr.arm(p, tr.loaded); err != nil {
		return err
	}
	if tr.alone {
		return nil
	}
	for kind, handler := range hooks {
		h, err := t.On(kind, func(e control.Event) error {
			tr.mu.Lock()
			err := handler(e)
			tr.mu.Unlock()
			if tr.Embedded && kind == control.Exited && e.Target == t {
				_, finishErr := tr.Finish(false)
				err = cmp.Or(err, finishErr)
			}
			return err
		})
		if h != nil {
			tr.undo = append(tr.undo, h.Remove)
		}
		if err != nil {
			return err
		}
	}
	if tr.Embedded {
		return nil
	}
	if err := t.YieldToLeakCheck(func() {}); err != nil {
		return err
	}
	return t.Follow(true)
}

// track starts afresh with a process.
func (tr *Tracer) track(t *control.Target) *process {
	if tr.patch != nil {
		tr.patch.Adopt(t)
	}
	tr.processes[t] = &process{Target: t}
	return tr.processes[t]
}

// detach undoes all that attach and the hooks have done.
func (tr *Tracer) detach() (err error) {
	if tr.kernel != nil {
		tr.kernel.Detach()
	}
	for _, undo := range tr.undo {
		err = errors.Join(err, undo())
	}
	for _, p := range tr.processes {
		for _, b := range p.patches {
			err = errors.Join(err, b.Remove())
		}
		tr.forgetUnloaded(p)
		for _, addr := range p.semaphores {
			_ = p.signal(addr, -1) // it may have ended
		}
		p.Probed = nil
	}
	tr.undo = nil
	clear(tr.processes)
	return err
}

// learn returns the modules of a process that are new. A library that is loaded again is new, even in its old place.
func (tr *Tracer) learn(p *process) (added []*debuginfo.Module) {
	if tr.forgetUnloaded(p); p.known == nil {
		p.known = map[*debuginfo.Module]*readiness{}
	}
	for _, m := range p.Program.Modules() {
		if p.known[m] == nil {
			p.known[m], added = &readiness{}, append(added, m)
		}
	}
	return added
}

// forgetUnloaded drops the probes and the semaphores of the libraries that have gone. No event tells of that.
func (tr *Tracer) forgetUnloaded(p *process) {
	for m := range p.known {
		if slices.Contains(p.Program.Modules(), m) {
			continue
		}
		delete(p.known, m)
		for i, plan := range p.plans {
			p.plans[i] = plan.Without(func(addr uint64) bool { return m.Low <= addr && addr < m.High })
		}
		tr.forgetRules()
		p.semaphores = slices.DeleteFunc(p.semaphores, func(addr uint64) bool {
			unloaded := m.Low <= addr && addr < m.High
			if unloaded {
				p.noteSemaphore(addr, -1)
			}
			return unloaded
		})
		p.sets = slices.DeleteFunc(p.sets, func(s *bpf.Set) bool {
			if s.Module == nil || s.Module.Low != m.Low { // a child's sets have its parent's modules
				return false
			}
			for _, addr := range s.Addresses {
				delete(p.Probed, addr)
			}
			tr.kernel.Remove(s, p.Process.Pid())
			return true
		})
	}
}

// forgetRules is called when some code has gone.
func (tr *Tracer) forgetRules() {
	if tr.patch != nil {
		tr.patch.Unloaded()
	}
}

// readyStacks makes ready to walk and to name the stacks of a process. The first clause that wants one may come with a late library.
func (tr *Tracer) readyStacks(p *process) {
	for _, m := range p.Program.Modules() {
		tr.readyStacksOf(p.Process.Pid(), m, p.known[m])
	}
}

func (tr *Tracer) readyStacksOf(pid int, m *debuginfo.Module, done *readiness) {
	if tr.compiler.Stacks && !done.named {
		done.named = true
		tr.symbols.add(pid, m)
	}
	if tr.use.kernel && tr.kernel.Unwinds() && !done.unwound {
		done.unwound = true
		if err := tr.kernel.Unwind(pid, m); err != nil {
			tr.Warn(err.Error())
		}
	}
}

// arm attaches sets to a process. The kernel would take a breakpoint at a uprobe's instruction for its own.
func (tr *Tracer) arm(p *process, sets []*bpf.Set) error {
	for _, set := range sets {
		if err := p.MarkProbed(set.Addresses); err != nil {
			return err
		}
		p.sets = append(p.sets, set)
		if err := tr.kernel.Attach(set, p.Process.Pid()); err != nil {
			return err
		}
	}
	return nil
}

func (tr *Tracer) loadedLibrary(e control.Event) error {
	p := tr.processes[e.Target]
	if p == nil {
		return nil
	}
	defer tr.readyStacks(p)
	points, err := tr.late(p.Target, tr.learn(p))
	switch {
	case err != nil || points == nil:
		return err
	case !tr.use.uprobes():
		_, err := tr.probeCode(p, points, nil)
		return err
	}
	sets, err := tr.kernel.Prepare(points)
	if err != nil {
		return err
	}
	return tr.arm(p, sets)
}

func (tr *Tracer) execed(e control.Event) error {
	// What has been recorded must be named by the old program's symbols.
	tr.drain()
	tr.sync()
	tr.forgetRules()
	if tr.use.kernel {
		tr.kernel.Cleared()
		tr.kernel.Forget(e.Target.Process.Pid(), true)
	}
	if tr.patch != nil {
		tr.patch.Execed(e.Target)
	}
	tr.track(e.Target).Probed = nil
	if err := tr.fireLife(provider.Birth, e.Target); err != nil {
		return err
	}
	return tr.loadedLibrary(e)
}

// vforked gives a child that runs in its parent's memory the same uprobes, since the kernel runs a program only for the process that it was attached to.
func (tr *Tracer) vforked(e control.Event) error {
	parent := tr.processes[e.Target]
	if parent == nil {
		return nil
	}
	tr.releaseGuest(parent, e.Pid) // an earlier one may have had that id
	parent.guests = append(parent.guests, e.Pid)
	for _, m := range parent.Program.Modules() {
		tr.readyStacksOf(e.Pid, m, &readiness{})
	}
	for _, set := range parent.sets {
		if set.Module == nil {
			continue
		}
		if err := tr.kernel.Attach(set, e.Pid); err != nil {
			return err
		}
	}
	return nil
}

// releaseGuest takes those out again, once the child has ended or become another program.
func (tr *Tracer) releaseGuest(parent *process, pid int) {
	i := slices.Index(parent.guests, pid)
	if i < 0 {
		return
	}
	parent.guests = slices.Delete(parent.guests, i, i+1)
	tr.drain() // what it has recorded must be named by the old program's symbols
	tr.sync()
	tr.kernel.Cleared()
	tr.kernel.Forget(pid, true)
}

func hasEnded(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return errors.Is(err, os.ErrNotExist)
}

func (tr *Tracer) forked(e control.Event) error {
	parent := tr.processes[e.Target]
	if parent != nil && (e.Child != nil || hasEnded(e.Pid)) { // a guest is also announced if it hits a breakpoint
		tr.releaseGuest(parent, e.Pid)
	}
	tr.machine.Forget(e.Pid)
	if e.Child == nil || parent == nil {
		return nil
	}
	child := tr.track(e.Child)
	if err := tr.fireLife(provider.Birth, e.Child); err != nil {
		return err
	}
	if e.Thread == nil { // it shared our memory until it became another program
		return tr.loadedLibrary(control.Event{Target: e.Child})
	}
	tr.learn(child)
	tr.readyStacks(child)
	tr.forgetUnloaded(parent)
	child.semaphores = slices.Clone(parent.semaphores)
	if err := tr.bequeath(parent, child); err != nil {
		return err
	}
	return tr.arm(child, slices.DeleteFunc(slices.Clone(parent.sets), func(s *bpf.Set) bool { return s.Module == nil }))
}

func (tr *Tracer) exited(e control.Event) (err error) {
	if tr.processes[e.Target] != nil {
		err = tr.fireLife(provider.Death, e.Target)
	}
	if tr.patch != nil {
		tr.patch.Exited(e.Target)
	}
	delete(tr.processes, e.Target)
	tr.forgetRules() // its id may be used again
	if tr.use.kernel {
		tr.kernel.Forget(e.Target.Process.Pid(), false)
	}
	return err
}

// signalled hands a thread that has called stop in the kernel to the debugger's script.
func (tr *Tracer) signalled(e control.Event) error {
	if e.Signal != int(syscall.SIGCONT) {
		return nil
	}
	tr.drain()
	return tr.handOver(e.Target, e.Thread)
}

// handOver ends the target's run if a thread has called stop, or the script exit.
func (tr *Tracer) handOver(t *control.Target, thread target.Thread) error {
	stops := tr.stops[thread.ID()]
	if delete(tr.stops, thread.ID()); tr.ended() {
		tr.End()
	}
	if !tr.Embedded {
		if tr.ended() {
			t.Stop()
		}
		return nil
	}
	if err := tr.report.Flush(); err != nil || !stops {
		return err
	}
	return stopReady(t, thread)
}

// stopReady stops a thread where its frame can be read: if it is entering a function, after the prologue.
func stopReady(t *control.Target, thread target.Thread) error {
	f, err := t.Top(thread)
	if err != nil {
		return err
	}
	entry, described := f.Function().EntryPC()
	if !described || f.PC() < entry+f.Module.Bias || f.PC() >= f.Function().AfterPrologue()+f.Module.Bias {
		t.Stop()
		return nil
	}
	var ready *control.Breakpoint
	ready, err = t.At(fmt.Sprintf("%#x", f.Function().AfterPrologue()+f.Module.Bias), func(f *control.Frame) error {
		if f.Thread != thread {
			return nil
		}
		t.Stop()
		return ready.Remove()
	})
	return err
}

// signal adds to the semaphore of a static probe.
func (p *process) signal(addr uint64, by int64) error {
	p.noteSemaphore(addr, int(by))
	short := p.Program.Model().Bases[ctype.UShort]
	n, err := target.Load(p, short, addr)
	if err == nil {
		_, err = target.Store(p, short, addr, n+uint64(by))
	}
	return err
}

// noteSemaphore tells the back end, which lowers what is still raised in a process that it lets go.
func (p *process) noteSemaphore(addr uint64, by int) {
	if journal, ok := p.Process.(target.Journal); ok {
		journal.NoteSemaphore(addr, by)
	}
}

// breakAt sets a breakpoint for each point. A child inherits them.
func (tr *Tracer) breakAt(p *process, points []*provider.Point) error {
	for _, point := range points {
		hit := func(f *control.Frame) error {
			tr.mu.Lock()
			defer tr.mu.Unlock()
			return tr.run(&stopped{own: own{tr}, target: f.Target, thread: f.Thread}, point)
		}
		var b *control.Breakpoint
		var err error
		if where := fmt.Sprintf("%#x", point.Addr); point.Kind == provider.Return {
			b, err = p.OnReturn(where, func(f *control.Frame, _ *debuginfo.Place) error { return hit(f) })
		} else {
			b, err = p.At(where, hit)
		}
		if err != nil {
			return fmt.Errorf("cannot trace %s: %w", point.Probe, err)
		}
		tr.undo = append(tr.undo, b.Remove)
		if err := p.raise(point); err != nil {
			return err
		}
	}
	return nil
}

// raise raises the semaphore of a point, if it has one.
func (p *process) raise(point *provider.Point) error {
	if point.Semaphore == 0 {
		return nil
	}
	if err := p.signal(point.Semaphore, 1); err != nil {
		return err
	}
	p.semaphores = append(p.semaphores, point.Semaphore)
	return nil
}

// fireHere fires the points at the entry point of a new process, which stands there and so would pass their breakpoints.
func (tr *Tracer) fireHere(points []*provider.Point) error {
	if !tr.Fresh || points == nil {
		return nil
	}
	f, err := tr.Target.Top(nil)
	for _, p := range points {
		if err == nil && p.Kind == provider.Code && p.Addr == f.PC() {
			err = tr.run(&stopped{own: own{tr}, target: f.Target, thread: f.Thread}, p)
		}
	}
	return err
}

// fireLife fires the points for the birth or the death of a process.
func (tr *Tracer) fireLife(kind provider.Kind, t *control.Target) error {
	if tr.lives == nil {
		tr.lives = append([]*provider.Point{}, tr.points(provider.Birth, provider.Death)...)
	}
	for _, p := range tr.lives {
		if p.Kind == kind && (p.Event == "" || provider.IsFile(t.Program.Modules()[0], p.Event)) {
			if err := tr.admit(t, p); err != nil {
				return err
			}
			tr.drain()
			tr.machine.Fire(living{own{tr}, t}, p.Probe, 0, p.Bodies, false)
			tr.reconcile()
		}
	}
	return nil
}

func (tr *Tracer) run(c *stopped, p *provider.Point) error {
	if err := tr.admit(c.target, p); err != nil {
		return err
	}
	if tr.patch != nil { // what the thread has recorded comes first
		tr.drain()
	}
	tr.machine.Fire(c, p.Probe, p.Aux, p.Bodies, false)
	if tr.ended() {
		tr.reconcile()
	}
	return tr.handOver(c.target, c.thread)
}
