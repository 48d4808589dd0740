package dap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A process is a debuggee of any back end: live, remote or a core.
type process struct {
	*control.Target
	s         *session
	launched  bool
	copying   sync.WaitGroup // its output
	pipes     []*os.File     // from which that is read
	watchable map[string]target.Object

	// The frame that the editor last gave the console.
	chosen   int
	chosenAt *control.Frame

	// Of the present move:
	backwards, passed bool
	hits              []*breakpoint
	returned          *target.Object
}

func (p *process) domain() *value.Domain { return debug.SessionOf(p.s.m).Value(p.Target).Domain() }

// threadID is never 0, which to an editor is no thread.
func threadID(t target.Thread) int {
	if t.ID() == 0 {
		return 1<<31 - 1
	}
	return t.ID()
}

func (p *process) threads() ([]dap.Thread, error) {
	threads, err := p.Threads()
	var all []dap.Thread
	for _, t := range threads {
		all = append(all, dap.Thread{Id: threadID(t), Name: fmt.Sprint(p.threadName(t), " ", t.ID())})
	}
	return all, err
}

// threadName is what a thread on this machine, and not under QEMU, calls itself, and otherwise the program's name.
func (p *process) threadName(t target.Thread) string {
	if c, a := &p.s.config, p.Program.Arch; c.Core == "" && c.Remote == "" && c.Replay == "" && (a == arch.AMD64 || a == arch.I386) {
		if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", p.Process.Pid(), t.ID())); err == nil {
			return strings.TrimSuffix(string(name), "\n")
		}
	}
	return p.Name()
}

func (p *process) thread(id int) (target.Thread, error) {
	threads, err := p.Threads()
	for _, t := range threads {
		if threadID(t) == id {
			return t, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("there is no thread %d", id), err)
}

func (p *process) stack(id, limit int) (all []frame, err error) {
	thread, err := p.thread(id)
	if err != nil {
		return nil, err
	}
	top, err := p.Top(thread)
	if err != nil {
		return nil, err
	}
	frames, err := top.Stack(limit)
	for i, f := range frames {
		c := call{Frame: f, p: p, level: i}
		if current, _ := p.Thread(); i == 0 && thread == current {
			c.returned = p.returned
		}
		all = append(all, c)
	}
	return all, err
}

func (p *process) here() (at stop) {
	if end := p.Ended(); end != nil {
		return p.ending(*end)
	}
	thread, err := p.Thread()
	if at.Reason, at.over = "step", err != nil; err == nil {
		at.ThreadId = threadID(thread)
	}
	return at
}

func (p *process) ending(e control.Event) stop {
	drained := make(chan none)
	go func() {
		p.copying.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(time.Second): // a child holds the pipe
	}
	switch e.Kind {
	case control.Exited:
		return stop{over: true, status: &e.Status}
	case control.Killed:
		p.s.print("important", "The program "+e.String()+".\n")
		return stop{over: true, status: new(128 + e.Signal)}
	}
	return stop{over: true}
}

func (p *process) prepare(m motion, id int) (move, error) {
	if m == toEntry && !p.launched {
		return p.opening, nil
	}
	if _, err := p.Runner(); err != nil {
		return nil, err
	}
	if m >= stepOver {
		thread, err := p.thread(id)
		if err != nil {
			return nil, err
		}
		p.Select(thread)
	}
	back, lineBack := p.Back, p.StepBack
	if r := replay.Of(p.Target); r != nil {
		back, lineBack = r.Back, r.StepBack
	} else if (m == backwards || m == stepBack) && !p.Reversible() {
		return nil, suggest.Text(errors.New("the program is not being recorded"), `set "record" in the configuration`)
	}
	run := map[motion]func() (control.Event, error){
		toEntry: p.runToMain, stepOut: p.Finish, stepInstruction: p.StepInstruction, nextInstruction: p.NextInstruction, backwards: back, stepBack: lineBack,
		forwards: func() (control.Event, error) { return control.Run(p.Target) },
		stepOver: func() (control.Event, error) { return p.StepLine(false) },
		stepIn:   func() (control.Event, error) { return p.StepLine(true) },
	}[m]
	return func(ctx context.Context) (stop, error) { return p.drive(ctx, m, run) }, nil
}

// opening is the first stop of what we did not launch.
func (p *process) opening(context.Context) (stop, error) {
	at := p.here()
	at.Reason = "entry"
	if thread, err := p.Thread(); err == nil {
		if signal := target.SignalOf(thread); signal != nil && p.s.config.Core != "" {
			at.signalled(signal.Number)
		}
	}
	return at, nil
}

func (at *stop) signalled(signal int) {
	at.Reason, at.Text, at.Description = "exception", arch.SignalName(signal), "Paused on "+arch.SignalName(signal)
}

func (p *process) runToMain() (control.Event, error) {
	if main, _ := p.Program.LookSym("main"); main == nil {
		return control.Event{}, nil
	}
	b, err := p.At("main", nil)
	if err != nil {
		return control.Event{}, err
	}
	event, err := control.Run(p.Target)
	return event, errors.Join(err, b.Remove())
}

func (p *process) drive(ctx context.Context, m motion, run func() (control.Event, error)) (stop, error) {
	var event control.Event
	var err error
	p.backwards, p.hits, p.returned = m == backwards || m == stepBack, nil, nil
	defer func() { p.backwards = false }()
	woken := whenDone(ctx, p.Wake, func() {
		for again := true; again; { // going backwards stops at a log point too
			p.passed = false
			event, err = run()
			again = err == nil && m == backwards && event.Kind == control.Stopped && p.passed && p.hits == nil
		}
	})
	if errors.Is(err, target.ErrWoken) {
		return stop{}, context.Canceled
	}
	if r, ok := p.Process.(target.Runner); ok && woken && p.Ended() == nil {
		// A wake that came too late would cut the next move short. This takes it, and with the second cannot block.
		p.Wake()
		_, _ = r.Waiter().Wait([]target.Runner{r})
	}
	command.Of(p.s.m).Stopped()
	at := p.here()
	switch p.returned = event.Value; {
	case event.Kind == control.Signalled:
		at.signalled(event.Signal)
	case event.Kind == control.Began:
		at.Reason, at.Description = "entry", "Paused at the start of the recording"
	case p.hits != nil:
		at.hit(p.hits)
	case p.Saved() && replay.Of(p.Target).Lingering():
		at.Reason, at.Description = "pause", "Paused at the end of the saved run"
	case m == toEntry:
		at.Reason = "entry"
	case m == forwards || m == backwards:
		at.Reason = "breakpoint" // one of the console's
	}
	return at, err
}

func (at *stop) hit(all []*breakpoint) {
	at.Reason = all[0].reason
	for _, b := range all {
		at.HitBreakpointIds = append(at.HitBreakpointIds, b.Id)
	}
}

func (p *process) reached(b *breakpoint, f *control.Frame) {
	if p.passed = true; p.s.stops(b, call{Frame: f, p: p}, p.backwards) {
		p.hits = append(p.hits, b)
		p.Stop()
	}
}

func (p *process) set(b *breakpoint) (func() error, error) {
	if b.reason == dataBreakpoint {
		return p.watch(b)
	}
	placed, err := p.At(b.conditional(), func(f *control.Frame) error {
		p.reached(b, f)
		return nil
	})
	if err != nil {
		return nil, err
	}
	b.locate = func() {
		addrs := placed.Addresses()
		if b.Verified = len(addrs) > 0; !b.Verified {
			b.Message = explain(placed.Unresolved()) + "; waiting for a library that has it"
			if b.reason == lineBreakpoint {
				file := b.where[:strings.LastIndex(b.where, ":")]
				if other, _ := p.Program.UnitView(filepath.Base(file)); other != nil {
					b.Message += `. If it was compiled as ` + other.Unit.Name() + `, set "sourceMap"`
				}
			}
			return
		}
		b.Message, b.InstructionReference = "", hex(addrs[0])
		source, line := p.s.source(p.Program.PlaceAt(addrs[0]).Line())
		if b.reason != lineBreakpoint {
			b.Source, b.Line = source, line
		} else if source != nil && strings.Contains(b.where, source.Name+":") { // in optimised code, the address may also begin a line of some other file
			b.Line = line
		}
	}
	b.locate()
	return placed.Remove, nil
}

func (p *process) watch(b *breakpoint) (func() error, error) {
	o, ok := p.watchable[b.where]
	if !ok {
		return nil, errors.New("that data is not of this session")
	}
	w, err := p.Watch(o, b.reads, func(f *control.Frame, _, _ target.Object) error {
		if strings.TrimSpace(b.condition) != "" {
			test, err := cexpr.CompileTest(b.condition, f)
			if err != nil {
				return err
			}
			if holds, err := test.Value(f); err != nil || holds == 0 {
				p.passed = true
				return err
			}
		}
		p.reached(b, f)
		return nil
	})
	if err != nil {
		return nil, err
	}
	b.Verified = true
	return w.Remove, nil
}

func (p *process) dataBreakpointInfo(args dap.DataBreakpointInfoArguments) (any, error) {
	var v variable
	var err error
	if args.VariablesReference != 0 {
		v, err = p.s.child(args.VariablesReference, args.Name)
	} else {
		v, err = p.s.compute(args.FrameId, args.Name, true)
	}
	if err != nil || v.object == nil || v.object.Held != nil {
		return dap.DataBreakpointInfoResponseBody{Description: args.Name + " is not in memory"}, err
	}
	id := args.Name + " at " + hex(v.object.Addr)
	p.watchable[id] = *v.object
	return dap.DataBreakpointInfoResponseBody{DataId: id, Description: id, AccessTypes: []dap.DataBreakpointAccessType{"write", "readWrite"}}, nil
}
