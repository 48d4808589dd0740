package past

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// ErrStart is the error of a search that has come to the start of the recording, or to its floor.
var ErrStart = errors.New("that lies before the start of the recording")

// A Search is for the latest step before a moment that writes to some places.
type Search struct {
	From, Floor Moment

	Memory []target.Range

	// Registers are those of a Thread. That becomes the one which made it, when the search passes its birth.
	Registers effect.Set
	Thread    int

	// Owner, if it is set, is the function whose Preserved registers these are. What it calls is taken to leave them alone.
	Owner *Function

	// Freed is a block for which to look out on the way, since FirstRelease may be asked about it.
	Freed uint64

	// Accept says whether a step that may be the one is.
	Accept func(Step) bool

	handlers int // how many of the thread's signal handlers the search is in
}

// Find returns that step.
func (t *Task) Find(q *Search) (found Step, err error) {
	at, ok := q.From, false
	if err := t.load(at.segment); err != nil {
		return found, err
	}
	for {
		t.backwards(at, q.Floor, q.filter, func(r *record) bool {
			found, ok = q.examine(r)
			return !ok
		})
		if ok && found.At.Before(q.Floor) {
			return Step{}, ErrStart
		} else if ok {
			return found.Keep(), nil
		}
		s, err := t.earlier(at.segment, q)
		if err != nil {
			return Step{}, err
		}
		at = s.end()
	}
}

func (q *Search) filter(thread int) steplog.Filter {
	if thread != q.Thread || q.handlers > 0 {
		return steplog.Filter{Memory: q.Memory}
	}
	return steplog.Filter{Changes: q.Registers, Memory: q.Memory}
}

// examine returns the latest step of a record that the search accepts, if any.
func (q *Search) examine(r *record) (Step, bool) {
	if r.note != nil {
		return r.step(0), q.examineNote(r.note) && q.Accept(r.step(0))
	}
	var registers effect.Set
	if r.thread == q.Thread && q.handlers == 0 {
		registers = q.Registers & r.block.Changes
	}
	if registers != 0 && q.Owner != nil && !q.Owner.Has(r.block.Instructions[0].PC) {
		registers = 0
	}
	stores := false
	for _, m := range q.Memory {
		stores = stores || r.block.MayWrite(r.words, m)
	}
	for i := r.index - 1; i >= 0 && (stores || registers != 0); i-- {
		in := r.block.Instructions[i]
		if (in.Changes&registers != 0 || stores && len(in.Addresses) > 0) && q.Accept(r.step(i)) {
			return r.step(i), true
		}
	}
	return Step{}, false
}

// InRegisters reports whether a step's writes to registers are of those that the search is for.
func (q *Search) InRegisters(s Step) bool {
	return s.Thread == q.Thread && q.handlers == 0 && (q.Owner == nil || s.Note != nil || q.Owner.Has(s.PC))
}

func (q *Search) examineNote(n *Note) bool {
	stores := slices.ContainsFunc(q.Memory, n.Writes)
	switch {
	case n.Thread != q.Thread:
	case n.endsHandler():
		q.handlers++
	case n.Kind == log.Signal && q.handlers > 0:
		q.handlers--
	case q.handlers == 0 && n.Changes&q.Registers != 0:
		return true
	case n.Kind == log.Birth:
		q.Thread = n.Before
	}
	return stores
}

// earlier returns the latest segment before one that the search cannot rule out, with its log.
func (t *Task) earlier(s *segment, q *Search) (*segment, error) {
	var also []question
	if q.Freed != 0 {
		also = []question{{kind: freed, addr: q.Freed}}
	}
	for {
		if s.index == 0 || s.index <= q.Floor.segmentIndex() {
			return nil, ErrStart
		}
		if s.forker != 0 {
			q.Thread = s.forker
		}
		later, matters, err := s, false, error(nil)
		s, matters, err = t.settle(func() *segment { return t.segments[later.index-1] }, t.questions(q, later), also)
		switch {
		case err != nil:
			return nil, err
		case !matters && !s.logged:
			t.spent = 0
		case matters && t.spent > t.Stamina:
			return nil, ErrTooFar
		case matters:
			return s, nil
		}
	}
}

// questions returns those whose answers must all be no for a segment to be of no use to a search, or nil if there are none.
func (t *Task) questions(q *Search, near *segment) []question {
	all := []question{}
	for _, m := range q.Memory {
		for word := m.Addr &^ 7; word < m.Addr+m.Size; word += 8 {
			all = append(all, question{kind: written, addr: word})
		}
	}
	if q.Registers == 0 {
		return all
	}
	f := q.Owner
	if f == nil && q.Registers&effect.Preserved == 0 && q.handlers == 0 {
		f = t.FunctionAt(near.tour.Target, q.pcAt(near))
	}
	if f == nil {
		return nil
	}
	return append(all, question{kind: assigned, function: f, registers: q.Registers, thread: q.Thread})
}

// pcAt returns where the search's thread is at the start of a segment.
func (q *Search) pcAt(s *segment) uint64 {
	for _, task := range s.from.Tasks {
		if task.ID == q.Thread {
			return task.Context.Values[log.RIP]
		}
	}
	return 0
}

// Steps calls see with each instruction of a thread before a moment, the latest first, until that returns false.
func (t *Task) Steps(from Moment, thread int, see func(Step) bool) error {
	if err := t.load(from.segment); err != nil {
		return err
	}
	for goOn := true; ; {
		t.backwards(from, Moment{}, changing(steplog.Running, thread), func(r *record) bool {
			for i := r.index - 1; i >= 0 && goOn && r.thread == thread; i-- {
				goOn = see(r.step(i))
			}
			return goOn
		})
		if !goOn {
			return nil
		}
		s, err := t.earlier(from.segment, &Search{Registers: effect.Preserved, Thread: thread})
		if err != nil {
			return err
		}
		from = s.end()
	}
}

// MayHaveCalled reports whether a thread may have made a call between two moments whose return address went just above a word of its stack.
// It looks only at the logs that are at hand.
func (t *Task) MayHaveCalled(from, to Moment, thread int, word uint64) (maybe bool) {
	const largestFrame = 64 << 20
	for s := to.segment; !maybe; to = s.end() {
		if s.words == nil && (s.calls == nil || s.calls.highest[thread] > word) {
			return true
		}
		if s.words == nil {
			to.start, to.index = 0, 0
		}
		t.backwards(to, from, changing(steplog.Calling, thread), func(r *record) bool {
			if r.note == nil && r.thread == thread && r.index == len(r.block.Instructions) {
				slot, calls := r.step(r.index - 1).ReturnSlot()
				maybe = calls && slot-word < largestFrame
			}
			return !maybe
		})
		if s == from.segment || s.index == 0 {
			return maybe || s != from.segment
		}
		s = t.segments[s.index-1]
	}
	return true
}
