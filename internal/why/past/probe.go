package past

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A question is something that a replay can look out for at the program's own speed. A yes may be wrong, but never a no.
type question struct {
	kind questionKind
	addr uint64

	function  *Function
	registers effect.Set
	thread    int
}

type questionKind uint8

const (
	written  questionKind = iota // is the aligned word at addr?
	assigned                     // does the thread enter the function, or change one of the registers in it?
	freed                        // is addr given back to an allocator?
)

// debugRegisters is how many words one replay can watch.
const debugRegisters = 4

// shortTime is that of a segment which is logged without being cut further. A log takes some ten times as long as a replay.
func (p *Past) shortTime() time.Duration { return max(time.Millisecond, p.forkCost) }

// A probe is a replay of a segment that answers questions, and cuts it into pieces.
type probe struct {
	*Past
	t         *control.Target
	questions []question
	pieces    []*segment
	undo      map[question][]func() error // for each that is being looked out for
	own       map[uint64]bool             // the addresses of our breakpoints

	arrived, due bool
	slice, began time.Duration
	putOff       int // how often the end of this piece has been
	timer        *control.Timer
	waiting      func() error // cancels the wait for a quiet place
}

// probe answers what it can of some questions. If certain is set the segment is known to matter, and is cut finely.
func (p *Past) probe(s *segment, needed, also []question, certain bool) (err error) {
	const pieces, coarse = 10, 24
	p.rerun = nil
	r := &probe{Past: p, t: s.tour.Target, undo: map[question][]func() error{}, own: map[uint64]bool{}}
	r.choose(s, slices.Concat(needed, also))
	if !certain && s.ruledOut(needed) {
		return nil
	}
	if r.slice = max(s.took/pieces, p.shortTime()); !certain {
		r.slice = max(r.slice, coarse*p.shortTime())
	}
	if err := s.tour.Aim(s.from, s.to, func() { r.arrived = true }); err != nil {
		return err
	}
	r.pieces = []*segment{{tour: s.tour, from: s.from, owns: s.owns, forker: s.forker}}
	err = r.run(!s.logged)
	if err = errors.Join(err, r.disarm()); err != nil {
		for _, piece := range r.pieces[1:] {
			err = errors.Join(err, piece.from.Close())
		}
		return err
	}
	return r.replace(s, needed, certain)
}

// choose takes as many of the open questions as one replay can answer.
func (r *probe) choose(s *segment, questions []question) {
	words := 0
	for _, q := range questions {
		_, known := s.answers[q]
		switch {
		case known && !s.answers[q], slices.Contains(r.questions, q):
		case q.kind == assigned && !s.tour.Ran(q.thread, s.from, s.to):
			s.answers[q] = false
		case q.kind != written:
			r.questions = append(r.questions, q)
		case words < debugRegisters:
			r.questions = append(r.questions, q)
			words++
		}
	}
}

func (r *probe) cpuTime() time.Duration { return r.t.Process.(target.Timed).CPUTime() }

func (r *probe) piece() *segment { return r.pieces[len(r.pieces)-1] }

func (r *probe) run(mayCut bool) error {
	if err := r.begin(); err != nil {
		return err
	}
	if mayCut {
		r.watchTime()
		defer func() { r.timer.Cancel() }()
	}
	for !r.arrived {
		if _, err := control.Run(r.t); err != nil {
			return err
		}
		if r.due && !r.arrived {
			if err := r.cut(); err != nil {
				return err
			}
			r.watchTime()
		}
	}
	r.piece().took = r.elapsed()
	return nil
}

// elapsed returns how long the piece has run. An event may have put another process in the replay's place, whose time starts afresh.
func (r *probe) elapsed() time.Duration {
	now := r.cpuTime()
	if now < r.began {
		r.began = 0
	}
	return now - r.began
}

// watchTime stops the replay when it has had a slice, however long a busy machine takes to give it that.
func (r *probe) watchTime() {
	r.due = false
	r.timer = r.t.After(max(r.slice-r.elapsed(), r.slice/4), func() error {
		if r.elapsed() < r.slice*2/3 {
			r.watchTime()
			return nil
		}
		stop := func() error {
			r.due = true
			r.t.Stop()
			return nil
		}
		if r.slice < longSlice {
			return stop()
		}
		if _, err := r.t.Threads(); err != nil { // which stops it
			return err
		}
		var err error
		r.waiting, err = r.piece().tour.WhenQuiet(func(uint64) error { return stop() }, stop)
		return err
	})
}

// longSlice is that of pieces whose ends are worth putting in quiet places.
const longSlice = 10 * time.Millisecond

// cut ends the piece at a moment nearby that can be found again, if there is one.
func (r *probe) cut() error {
	const steps, many, patience = 48, 16, 2
	tour := r.piece().tour
	for i := 0; i < steps && !r.arrived; i++ {
		if len(r.t.Process.(target.Original).Queued()) > 0 { // a hit that has yet to be reported belongs to this piece
			return nil
		}
		thread, err := r.t.Thread()
		if err != nil {
			return err
		}
		regs, err := thread.Regs()
		if err != nil {
			return err
		}
		pc := regs.Values[log.RIP]
		if r.putOff++; r.allocators.near(pc) && r.putOff <= patience { // a call of an allocator that spans two pieces needs the logs of both
			return nil
		}
		if !tour.Findable(pc) && (!r.t.Breaks(pc) || r.own[pc]) {
			if _, err := r.t.StepInstruction(); err != nil {
				return err
			}
			continue
		}
		r.piece().took = r.elapsed()
		start := cpuTime()
		c, err := tour.Fork()
		if err != nil {
			return err
		}
		r.forkCost = cpuTime() - start + r.elapsed() - r.piece().took
		r.pieces = append(r.pieces, &segment{tour: tour, from: c, owns: true})
		if len(r.pieces) > many {
			r.slice += r.slice / 4
		}
		return r.begin()
	}
	r.slice += r.slice / 4
	return nil
}

// begin starts a piece, in which no answer is yes so far.
func (r *probe) begin() (err error) {
	r.piece().answers = map[question]bool{}
	for _, q := range r.questions {
		r.piece().answers[q] = false
		if r.undo[q] == nil {
			err = errors.Join(err, r.lookOut(q))
		}
	}
	r.began, r.putOff = r.cpuTime(), 0
	return err
}

func (r *probe) lookOut(q question) error {
	yes := func() error {
		r.piece().answers[q] = true
		return r.forget(q)
	}
	if q.kind == written {
		w, err := r.t.WatchRange(q.addr, 8, func(*control.Frame, uint64) error { return yes() })
		if err == nil {
			r.undo[q] = []func() error{w.Remove}
		}
		return err
	}
	pcs, test := r.allocators.releasing, ir.Reg(log.RDI).Is(q.addr)
	if q.kind == assigned {
		pcs, test = q.function.changing(q.registers), nil
	}
	for _, pc := range pcs {
		b, err := r.t.When(pc, test, func(f *control.Frame) error {
			if regs, err := f.Thread.Regs(); q.kind == freed && err == nil && regs.Values[log.RDI] != q.addr {
				return nil
			}
			return yes()
		})
		if err != nil { // its library is not there yet
			return yes()
		}
		r.undo[q], r.own[pc] = append(r.undo[q], b.Remove), true
	}
	return nil
}

func (r *probe) forget(q question) (err error) {
	for _, undo := range r.undo[q] {
		err = errors.Join(err, undo())
	}
	delete(r.undo, q)
	return err
}

func (r *probe) disarm() (err error) {
	if r.waiting != nil {
		err = r.waiting()
	}
	for q := range r.undo {
		err = errors.Join(err, r.forget(q))
	}
	return err
}

// replace puts the pieces in a segment's place. Neighbours that do not matter are joined again.
func (r *probe) replace(s *segment, needed []question, certain bool) (err error) {
	matters := func(piece *segment) bool {
		return slices.ContainsFunc(needed, func(q question) bool { return piece.answers[q] })
	}
	last := len(r.pieces) - 1
	for i, piece := range slices.Backward(r.pieces) { // only the latest that matters is sure to be needed
		if last = i; matters(piece) {
			break
		}
	}
	kept := r.pieces[:1:1]
	for i, piece := range r.pieces[1:] {
		before := kept[len(kept)-1]
		if matters(piece) || matters(before) || certain && i+2 >= len(r.pieces) || certain && i+1 <= last && i+2 >= last {
			kept = append(kept, piece)
			continue
		}
		before.took += piece.took
		for q, yes := range piece.answers {
			before.answers[q] = before.answers[q] || yes
		}
		err = errors.Join(err, piece.from.Close())
	}
	maps.DeleteFunc(s.answers, func(_ question, yes bool) bool { return yes && len(kept) > 1 })
	for i, piece := range kept {
		answers := maps.Clone(s.answers)
		maps.Copy(answers, piece.answers)
		if piece.answers, piece.to = answers, s.to; i+1 < len(kept) {
			piece.to = kept[i+1].from
		}
	}
	first := kept[0]
	s.whole = certain && len(r.pieces) == 1 && first.took > s.took/2
	s.to, s.took, s.answers = first.to, first.took, first.answers
	r.insertAfter(s, kept[1:]...)
	return err
}
