package check

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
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
	defer v.expireAfter(limit, &expired).Cancel()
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

// traceForeign finds the line of another process that made a suspect's change, if that process was recorded.
func (v *interval) traceForeign(s *suspect) error {
	const latest = 8
	for _, turn := range slices.Backward(s.turns[max(len(s.turns)-latest, 0):]) {
		i := slices.IndexFunc(v.searches, func(o *search) bool { return o.report.Pid == turn.Pid && o.tape != nil })
		if i < 0 {
			continue
		}
		other := v.searches[i]
		addr, ok := translate(s.field.Addr, v.sharing, other.sharing)
		if !ok {
			continue
		}
		found, err := other.rarestStore(turn, addr, s.field.size)
		if fatal(err) {
			return err
		}
		if found != nil && err == nil {
			s.stack, s.depth, s.thread, s.pid = found.stack, found.depth, found.thread, turn.Pid
			s.change = change{rebased(found.change.before, s.field.Addr), rebased(found.change.after, s.field.Addr)}
			return nil
		}
	}
	return nil
}

func rebased(m target.Memory, addr uint64) target.Memory {
	return &target.Bytes{Base: addr, Data: m.(*target.Bytes).Data}
}

// translate returns where one process has the shared byte that another has at addr.
func translate(addr uint64, from, to []target.Mapping) (uint64, bool) {
	for _, m := range from {
		offset := addr - m.Start + m.Offset
		for _, o := range to {
			if m.Shared && m.Range().Overlaps(addr, 1) && o.Shared && o.File == m.File && offset-o.Offset < o.End-o.Start {
				return o.Start + offset - o.Offset, true
			}
		}
	}
	return 0, false
}

// rarestStore replays one of the process's turns, and returns the latest store to a field by the line that made the fewest.
func (s *search) rarestStore(turn log.Turn, addr, size uint64) (rarest *suspect, err error) {
	s.leave()
	expired := false
	done := func() bool { return expired }
	defer s.expireAfter(traceTime, &expired).Cancel()
	defer func() { err = errors.Join(err, s.goOn()) }()
	if err := s.tape.RestoreEvent(turn.From); err != nil {
		return nil, err
	}
	if err := s.clock.StopAt(control.Never); err != nil {
		return nil, err
	}
	if err := s.tape.RunToEvent(turn.From, done); err != nil {
		return nil, err
	}
	last := contents(s.t, []span{{addr, addr + size}})[0]
	counts, latest, seen := map[lineKey]int{}, map[lineKey]*suspect{}, 0
	watch, err := s.t.WatchRange(addr, size, func(f *control.Frame, _ uint64) error {
		now := contents(s.t, []span{{addr, addr + size}})[0]
		_, foreign := s.tape.Foreign()
		if !slices.Equal(last, now) && !foreign {
			own, depth := ownFrame(f)
			file, line := own.Line()
			store := &suspect{depth: depth, thread: f.Thread.ID()}
			store.change = change{&target.Bytes{Data: last}, &target.Bytes{Data: now}}
			store.stack, _ = stackOf(f)
			seen++
			store.n = seen
			counts[lineKey{file, line}]++
			latest[lineKey{file, line}] = store
		}
		last = now
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(s.tape.RunToEvent(turn.To, done), watch.Remove())
	fewest := 0
	for line, store := range latest {
		if rarest == nil || counts[line] < fewest || counts[line] == fewest && store.n > rarest.n {
			rarest, fewest = store, counts[line]
		}
	}
	if expired {
		return nil, err
	}
	return rarest, err
}
