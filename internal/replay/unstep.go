package replay

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
	"github.com/cqct/cqct/internal/target"
)

// StepInstructionBack goes to just before the last instruction that the current thread ran.
//
// It goes back to the latest arrival at any instruction that could lead here, and steps forwards from there until it is back.
// If that is far, as after a return from a long call, it tries again with the places that the steps have passed.
func (r *Recording) StepInstructionBack() (_ control.Event, err error) {
	top, err := r.t.Top(nil)
	if err != nil {
		return control.Event{}, err
	}
	thread, addrs := top.Thread.ID(), r.leadingTo(top)
	here, err := r.setOut()
	if err != nil {
		return control.Event{}, err
	}
	defer func() { err = errors.Join(err, here.release()) }()
	q := &search{program: r.t.Execs(), judge: func(f *control.Frame) (line, bool) { return line{}, f.Thread.ID() == thread }}
	for {
		slices.Sort(addrs)
		q.addrs = append([]uint64{}, slices.Compact(addrs)...)
		event, err := r.rewindFrom(here, q, func(s *sight) *sight { return s })
		if err != nil || !r.selectThread(thread) {
			return event, err
		}
		steps, passed, err := r.stepsTo(here, thread)
		switch {
		case err != nil:
			return event, err
		case passed != nil:
			addrs = slices.Concat(q.addrs, passed)
			continue
		}
		return r.stepFromTrail(thread, steps-1, event.Kind == control.Began && steps == 0)
	}
}

func (r *Recording) selectThread(id int) bool {
	threads := r.t.Process.Threads()
	i := slices.IndexFunc(threads, func(t target.Thread) bool { return t.ID() == id })
	if i >= 0 {
		r.t.Select(threads[i])
	}
	return i >= 0
}

// stepsTo adds the replay's moment to the trail, and returns how many steps of a thread lead from there to a later one.
// If they are too many, it returns instead some places that the thread has since come to, or is likely to.
func (r *Recording) stepsTo(later *Checkpoint, thread int) (steps int, passed []uint64, err error) {
	const limit = 256
	from, err := r.Fork()
	if err != nil {
		return 0, nil, err
	}
	r.past.trail = append(r.past.trail, from)
	goal := &play.Goal{Checkpoint: later.Checkpoint, Found: func() error {
		r.t.Stop()
		return nil
	}}
	if err := r.restore(from, control.Audience{Away: true}, goal); err != nil {
		return 0, nil, err
	}
	for made := 0; made < limit; made++ {
		there, err := r.player.IsAt(goal)
		if there || goal.Reached || err != nil || !r.selectThread(thread) {
			return steps, nil, err
		}
		pc, moved, err := r.stepThread()
		if err != nil {
			return 0, nil, err
		}
		if moved { // it has not, if only other threads have run
			steps = made + 1
		}
		if !slices.Contains(passed, pc) && !r.source.Bare(pc) {
			passed = slices.Concat(passed, []uint64{pc}, r.exitsAround(pc))
		}
	}
	return 0, append([]uint64{}, passed...), nil
}

func (r *Recording) stepThread() (pc uint64, moved bool, err error) {
	thread, err := r.t.Thread()
	if err != nil {
		return 0, false, err
	}
	regs, err := thread.Regs()
	if err != nil {
		return 0, false, err
	}
	before := *regs
	if _, err := r.t.StepInstruction(); err != nil || !r.selectThread(thread.ID()) {
		return 0, true, err
	}
	thread, _ = r.t.Thread() // it has just been selected
	if regs, err = thread.Regs(); err != nil {
		return 0, false, err
	}
	return regs.Values[log.RIP], !slices.Equal(regs.Values[:log.General], before.Values[:log.General]), nil
}

// stepFromTrail makes some steps of a thread from the trail's last checkpoint, and hands the replay to the user.
func (r *Recording) stepFromTrail(thread, steps int, began bool) (control.Event, error) {
	if err := r.Restore(r.past.trail[len(r.past.trail)-1]); err != nil {
		return control.Event{}, err
	}
	for ; r.selectThread(thread) && steps > 0; steps-- {
		if _, err := r.t.StepInstruction(); err != nil {
			return control.Event{}, err
		}
	}
	if began {
		return r.handBack(control.Began)
	}
	return r.handBack(control.Stopped)
}

// eachInstruction calls visit for those of the function around an address, if its extent is known.
func (r *Recording) eachInstruction(around uint64, visit func(pc uint64, in x86.Inst)) {
	m := r.t.Program.ModuleAt(around)
	if m == nil || m.File == nil || m.Path == "[vdso]" {
		return
	}
	function, ok := m.Frames().Function(around - m.Bias)
	for pc := function.Low; ok && pc < function.High; {
		in, err := x86.Decode(m.File.At(pc), pc+m.Bias, 64)
		if err != nil {
			return
		}
		visit(pc+m.Bias, in)
		pc += uint64(in.Len)
	}
}

// leadingTo returns the instructions that may have come just before a frame's, and the calls that it is in.
func (r *Recording) leadingTo(f *control.Frame) (addrs []uint64) {
	const calls = 3
	for n := 0; f != nil && n < calls; f, _ = f.Caller() { // as far as it can be unwound
		if f.Inlined() {
			continue
		}
		for _, around := range []uint64{f.PC() - 1, f.PC()} {
			r.eachInstruction(around, func(pc uint64, in x86.Inst) {
				jumps := n == 0 && (in.Target == f.PC() || in.Indirect && in.Flow != x86.CallIndirect)
				if pc+uint64(in.Len) == f.PC() || jumps {
					addrs = append(addrs, pc)
				}
			})
		}
		n++
	}
	return addrs
}

// exitsAround returns the instructions by which the function around an address may be left.
func (r *Recording) exitsAround(addr uint64) (exits []uint64) {
	r.eachInstruction(addr, func(pc uint64, in x86.Inst) {
		if in.Ends && in.Flow != x86.Jump {
			exits = append(exits, pc)
		}
	})
	return exits
}

// BackIncluding is Back, but also counts a hit at the very moment where the target is, if a function says so. That may run the hit's handler.
func (r *Recording) BackIncluding(counts func(handle func() error) bool) (control.Event, error) {
	return r.back(&search{countsHere: counts})
}
