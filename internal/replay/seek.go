package replay

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/term"
)

// A seek finds a moment again, with no instruction counter. Between two events
// a program is a function of its registers and memory, so the moment is the one
// at which those are the goal's. A gate compares the registers, and the words
// that told earlier candidates apart; only what passes it is compared in full.
type seek struct {
	goal  *Checkpoint
	found func() error
	once  bool // it goes when the next event comes
	share bool // the breakpoints at the goal see the arrival too

	reached bool
	words   map[uint64]uint64
	trap    *control.Breakpoint
}

// Where xsave has the x87 and SSE registers.
const firstFloat, firstVector, vectorsEnd = 32, 160, 416

// test puts first what is likeliest to differ.
func (s *seek) test() *term.Term {
	const general, vector0 = 16, 17
	c, all := s.goal.context, term.Of(1)
	for n := range general {
		all = term.Reg(vector0 + n).Is(binary.LittleEndian.Uint64(c.Vectors[firstVector+16*n:])).And(all)
	}
	for n := general - 1; n >= 0; n-- {
		all = term.Reg(n).Is(c.Values[n]).And(all)
	}
	for addr, v := range s.words {
		all = term.Of(addr).At(ctype.U64LE).Is(v).And(all)
	}
	return all
}

// arm sets traps for the goals that come before the next event.
func (r *Recording) arm() error {
	for _, s := range r.seeks {
		if s.goal.pos == r.pos && !s.goal.inCall && s.trap == nil {
			if err := r.armOne(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Recording) armOne(s *seek) (err error) {
	s.trap, err = r.t.When(s.goal.context.Values[rip], s.test(), func(*control.Frame) error {
		known := len(s.words)
		switch there, err := r.isAt(s); {
		case err != nil:
			return err
		case there:
			if !s.share {
				r.t.SkipHit()
			}
			return s.found()
		case len(s.words) != known:
			return cmp.Or(s.trap.Remove(), r.armOne(s))
		}
		return nil
	})
	return err
}

// disarm takes the traps away, since an event has come.
func (r *Recording) disarm() (err error) {
	for _, s := range r.seeks {
		if s.trap != nil {
			err, s.trap = errors.Join(err, s.trap.Remove()), nil
		}
	}
	r.seeks = slices.DeleteFunc(r.seeks, func(s *seek) bool { return s.once })
	return err
}

func (r *Recording) dropSeeks() error {
	err := r.disarm()
	r.seeks = nil
	return err
}

// isAt reports whether the player is at a seek's goal.
func (r *Recording) isAt(s *seek) (bool, error) {
	const arithmetic, learnAtOnce, learnAtMost = 0x8d5, 4, 256
	goal := s.goal.context
	regs, err := r.playing.Threads()[0].Regs()
	if err != nil || s.goal.pos != r.pos || s.goal.inCall || !slices.Equal(regs.Values[:rip+1], goal.Values[:rip+1]) {
		return false, err
	}
	for addr, v := range s.words {
		if word(r.playing, addr) != v {
			return false, nil
		}
	}
	differences, err := s.goal.process.Differences(r.playing, learnAtOnce)
	for _, addr := range differences {
		if s.words == nil {
			s.words = map[uint64]uint64{}
		}
		if len(s.words) < learnAtMost {
			s.words[addr] = word(s.goal.process, addr)
		}
	}
	if err != nil || len(differences) > 0 {
		return false, err
	}
	now, err := r.playing.Context()
	return err == nil && (now.Values[flags]^goal.Values[flags])&arithmetic == 0 &&
		bytes.Equal(now.Vectors[firstFloat:vectorsEnd], goal.Vectors[firstFloat:vectorsEnd]), err
}

// leaving reports whether the player is at a seek's goal, and past the trap that would say so.
func (r *Recording) leaving(s *seek) (bool, error) {
	regs, err := r.playing.Threads()[0].Regs()
	if err != nil || regs.Values[rip] != s.goal.context.Values[rip] {
		return false, err
	}
	if now, err := r.playing.Context(); err != nil || !now.Passed {
		return false, err
	}
	return r.isAt(s)
}

// signalHere gives the player a signal that came at the very moment from which it is to go on.
func (r *Recording) signalHere() error {
	if len(r.seeks) == 0 || !r.seeks[0].once || len(r.playing.Queued()) > 0 {
		return nil
	}
	if here, err := r.leaving(r.seeks[0]); err != nil || !here {
		return err
	}
	return r.seeks[0].found()
}

// An errand is something to do at the next moment that a gate could find again.
type errand struct {
	do    func() error
	steps int
	retry *control.Timer
}

// whereFindable stops the running target, and steps it to such a moment.
func (r *Recording) whereFindable(do func() error) error {
	r.cancelErrand()
	r.errand = &errand{do: do}
	return r.pursueErrand()
}

func (r *Recording) pursueErrand() error {
	const enough, soon = 64, 200 * time.Microsecond
	e := r.errand
	thread, err := r.t.Thread()
	if err != nil || len(r.process().Queued()) > 0 || r.t.Stepping() || r.point != nil {
		e.retry = r.t.After(soon, r.pursueErrand)
		return nil //nolint:nilerr // its end is among what is queued
	}
	regs, err := thread.Regs()
	if err != nil {
		return err
	}
	pc := regs.Values[rip]
	inClock := r.Bare(pc) || r.vdso() != nil && r.t.Program.ModuleAt(pc) == r.vdso()
	switch in, _ := x86.Decode(readSome(r.t.Process, pc, x86.MaxLen), pc, 64); {
	case r.call != nil && !r.held, r.call == nil && (r.t.CanFilter(pc) || e.steps > enough && !in.Repeats && !r.t.Breaks(pc) && !inClock):
		r.errand = nil
		return e.do()
	case in.Repeats:
		e.retry = r.t.After(soon, r.pursueErrand)
	default:
		e.steps++
		r.stepping = true
		r.process().StepNext(thread)
	}
	return nil
}

// errandStepped reports whether a step was the errand's.
func (r *Recording) errandStepped() (bool, error) {
	if !r.stepping {
		return false, nil
	}
	r.stepping = false
	return !r.t.Stepping(), r.pursueErrand()
}

func (r *Recording) cancelErrand() {
	if r.errand != nil {
		r.errand.retry.Cancel()
	}
	if p, ok := r.t.Process.(target.Stepper); ok && r.stepping && !r.t.Stepping() {
		p.StepNext(nil)
	}
	r.errand, r.stepping = nil, false
}
