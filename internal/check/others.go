package check

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/triage"
)

// A Busy is another thread that was in the middle of changing what the check read, at the bad hit.
type Busy struct {
	Thread int            `json:"thread"`
	Stack  []control.Call `json:"stack"`
	Locks  []string       `json:"locks"` // that it holds

	// Heals says that the invariant holds again once the program has gone on.
	Heals bool `json:"heals"`

	// Place is where its update begins. A check there is inside any lock that guards the update.
	Place string `json:"place"`
}

// findBusy looks, at the bad hit f, for another thread that is still in the call in which it made one of the stores.
func (v *interval) findBusy(f *control.Frame, suspects []*suspect) *Busy {
	for _, thread := range v.t.Process.Threads() {
		mine := slices.DeleteFunc(slices.Clone(suspects), func(s *suspect) bool { return !s.read || s.thread != thread.ID() })
		if thread.ID() == f.Thread.ID() || len(mine) == 0 {
			continue
		}
		top, err := v.t.Top(thread)
		if err != nil {
			continue
		}
		last := mine[len(mine)-1]
		frames, _ := top.Stack(maxFrames) // as far as it can be unwound
		inCall := slices.ContainsFunc(frames, func(f *control.Frame) bool {
			cfa, err := f.CFA()
			return err == nil && cfa == last.source.cfa && f.Name() == last.stack[last.depth].Function
		})
		locks := triage.HeldLocks(v.t, thread)
		stack, _ := stackOf(top)
		running := stillRunning(last, stack)
		inWhere := slices.ContainsFunc(running, func(c control.Call) bool { return c.Function == f.Name() })
		if !inCall && !inWhere && len(locks) == 0 || v.waitsAtHit(top) {
			continue
		}
		b := &Busy{Thread: thread.ID(), Stack: stack, Locks: append([]string{}, locks...), Place: last.place()}
		for _, s := range slices.Backward(mine) { // a helper that has returned may also be called half way through an update
			if calls := stillRunning(s, stack); len(calls) == len(running) && len(calls) > 0 {
				b.Place = fmt.Sprintf("%s:%d", filepath.Base(calls[0].File), calls[0].Line)
			}
		}
		return b
	}
	return nil
}

// stillRunning returns the calls that led to a store, from the user's own outwards, and are still on its thread's stack.
func stillRunning(s *suspect, stack []control.Call) []control.Call {
	then, shared := s.stack[s.depth:], 0
	for shared < min(len(then), len(stack)) && then[len(then)-1-shared].Function == stack[len(stack)-1-shared].Function {
		shared++
	}
	return then[len(then)-shared:]
}

// waitsAtHit reports whether a thread is just about to have a hit of its own, where the invariant is meant to hold.
func (v *interval) waitsAtHit(top *control.Frame) bool {
	return slices.Contains(v.clock.Addresses(), top.PC())
}

// heals reports whether the invariant holds at some hit soon after the bad one: in the replay, or else in the real process.
func (v *interval) heals() (bool, error) {
	const limit = 500 * time.Millisecond
	bad := v.report.Hit
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return false, err
	}
	for gap := 1; bad+gap < v.hits; gap *= 2 {
		f, err := v.runTo(bad+gap, nil)
		if err != nil {
			return false, err
		}
		if broken, err := v.try(f, true); err != nil || broken == "" {
			return err == nil, err
		}
	}
	if err := v.goOn(); err != nil || v.t.Ended() != nil {
		return false, err
	}
	expired := false
	defer v.t.After(limit, func() error {
		expired = true
		v.t.Stop()
		return nil
	}).Cancel()
	defer func() { v.hit = nil }()
	for !expired && v.t.Ended() == nil && !v.due.ending && v.due.cut == nil {
		v.hit = nil
		if _, err := control.Run(v.t); err != nil {
			return false, err
		}
		if v.hit == nil {
			continue
		}
		if broken, err := v.try(v.hit, true); err != nil || broken == "" {
			return err == nil, err
		}
	}
	if !v.due.ending {
		return false, nil
	}
	top, err := v.t.Top(nil)
	if err != nil {
		return false, err
	}
	broken, err := v.try(top, true) // at the program's end, if it needs no variables of WHERE
	return err == nil && broken == "", nil
}
