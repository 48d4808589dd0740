package replay

import (
	"errors"
	"time"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
)

// A replay looks for a moment by a gate at its pc. In the innermost loop, where a program is likeliest to be stopped, that can take longer
// than the loop itself. So a moment that a long replay is to find is put just after a loop or a call.

// WhenQuiet calls do when a thread next comes to such a place, or if none does soon, calls otherwise. The target must be stopped, and then run.
func (r *Recording) WhenQuiet(do func(pc uint64) error, otherwise func() error) (cancel func() error, err error) {
	const inner, patience = 2, 2 * time.Millisecond
	exits := r.exits()
	var traps []*control.Breakpoint
	var timer *control.Timer
	cancel = func() (err error) {
		timer.Cancel()
		for _, b := range traps {
			err = errors.Join(err, b.Remove())
		}
		traps = nil
		return err
	}
	arm := func(pcs []uint64, then func() error) error {
		for _, pc := range pcs {
			if b, err := r.t.When(pc, nil, func(*control.Frame) error { return errors.Join(cancel(), do(pc)) }); err == nil { // any of them will do
				traps = append(traps, b)
			}
		}
		if len(traps) == 0 {
			return then()
		}
		timer = r.t.After(patience, then)
		return nil
	}
	split := min(inner, len(exits))
	return cancel, arm(exits[split:], func() error {
		return arm(exits[:split], func() error { return errors.Join(cancel(), otherwise()) })
	})
}

// exits returns places just after the loops and the calls that the current thread is in, the innermost first, at which a gate can go.
func (r *Recording) exits() (pcs []uint64) {
	const frames = 4
	add := func(pc uint64) {
		if pc = r.gatePlaceFrom(pc); pc != 0 && (pcs == nil || pcs[len(pcs)-1] != pc) {
			pcs = append(pcs, pc)
		}
	}
	f, err := r.t.Top(nil)
	for depth := 0; f != nil && err == nil && depth < frames; f, err = f.Caller() {
		if f.Inlined() {
			continue
		}
		if depth++; depth > 1 {
			add(f.PC())
		}
		for _, pc := range loopExits(f) {
			add(pc)
		}
	}
	return pcs
}

// loopExits returns the addresses after the jumps backwards that go round a frame's pc.
func loopExits(f *control.Frame) (pcs []uint64) {
	const reach = 2048
	m := f.Module
	if m == nil || m.File == nil {
		return nil
	}
	function, _ := m.Frames().Function(f.Place.PC - m.Bias) // with none there are no loops
	for pc := f.PC(); pc < min(function.High+m.Bias, f.PC()+reach); {
		in, err := x86.Decode(m.File.At(pc-m.Bias), pc, 64)
		if err != nil {
			break
		}
		if pc += uint64(in.Len); in.Flow == x86.Branch && in.Target <= f.PC() {
			pcs = append(pcs, pc)
		}
	}
	return pcs
}

// gatePlaceFrom returns the first address from one on, with no jump between, at which a moment can be found again; or 0.
func (r *Recording) gatePlaceFrom(pc uint64) uint64 {
	const instructions = 8
	code := make([]byte, x86.MaxLen)
	for range instructions {
		if r.t.Read(pc, code) != nil {
			break
		}
		in, err := x86.Decode(code, pc, 64)
		if r.Findable(pc) {
			return pc
		}
		if err != nil || in.Ends || in.Kernel || in.Flow != x86.Plain && in.Flow != x86.Nop {
			break
		}
		pc += uint64(in.Len)
	}
	return 0
}

// Findable reports whether a moment at an address could be found again at the program's own speed.
func (r *Recording) Findable(pc uint64) bool { return r.t.CanFilter(pc) && !r.source.Resumes(pc) }

// markQuietly has a checkpoint taken soon. A program that keeps making system calls is stopped anywhere, since its replay needs a gate only after the last of those.
func (r *Recording) markQuietly(mark func() error) (err error) {
	const few = 256
	anywhere := func() error {
		r.request(mark)
		return nil
	}
	now, last := r.source.Outline(), r.history.marks[len(r.history.marks)-1]
	if !r.Quiet || r.recorder == nil || now.At.Kind != log.AtState || now.Pos-last.Pos > few || now.Taken != 0 {
		return anywhere()
	}
	if _, err := r.t.Threads(); err != nil {
		return nil //nolint:nilerr // it has ended, which is yet to be reported
	}
	if err := r.history.stopWaiting(); err != nil {
		return err
	}
	r.history.waiting, err = r.WhenQuiet(func(pc uint64) error {
		r.recorder.Prefer(pc)
		return anywhere()
	}, anywhere)
	return err
}

// stopWaiting takes away the traps of a mark that is waiting for a quiet place.
func (h *history) stopWaiting() error {
	cancel := h.waiting
	if h.waiting = nil; cancel == nil {
		return nil
	}
	return cancel()
}
