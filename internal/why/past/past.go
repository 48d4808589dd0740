// Package past answers questions about a recorded run, such as which instruction last wrote a register or a byte.
//
// The run is cut into segments. A replay at the program's own speed, with debug registers and breakpoints, rules most of them out and
// cuts the others shorter. Only what is left is run again with each instruction logged. Questions are asked by tasks, which wait until
// the segment that they need is the latest that any needs, so that one sweep backwards serves them all.
package past

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/play"
)

// A Life is one process's part of a run.
type Life struct {
	*replay.Tour

	// Forker is the thread of the life before that made this process.
	Forker int
}

// A Past is a run, up to the end of the last life.
type Past struct {
	// Progress, if set, hears what part of the run is still before the sweep.
	Progress func(left float64)

	segments []*segment
	tasks    []*Task
	cache    steplog.Cache
	loaded   []*segment // that have their logs, the one that was used last at the end
	spare    [][]uint64
	rerun    *rerun // that has the target now, if any does
	forkCost time.Duration

	allocators allocators
	functions  map[uint64]*Function
}

// A segment is a stretch of the run.
type segment struct {
	tour   *replay.Tour
	index  int
	forker int // if it is the first of a process that another made

	from *replay.Checkpoint
	owns bool               // from is ours to close
	to   *replay.Checkpoint // nil if its end is known only by the length of its log
	goal *play.Goal

	took    time.Duration // or a guess
	whole   bool          // an attempt to cut it has failed
	answers map[question]bool
	broken  error

	// Once it has been logged, it is never cut.
	logged     bool
	length     int
	lastThread int
	words      []uint64 // nil if they have been dropped
	notes      []*Note
	calls      *calls
	summary    *summary
}

// New returns the past of some processes, each of which was forked from the one before.
func New(lives ...Life) *Past {
	p := &Past{functions: map[uint64]*Function{}}
	for _, life := range lives {
		for i, to := range life.Stages[1:] {
			from := life.Stages[i]
			s := &segment{tour: life.Tour, from: from, to: to, took: unknownTime, answers: map[question]bool{}}
			if !from.Made.IsZero() && !to.Made.IsZero() {
				s.took = to.Made.Sub(from.Made)
			}
			if i == 0 {
				s.forker = life.Forker
			}
			p.segments = append(p.segments, s)
		}
	}
	p.renumber()
	p.allocators = findAllocators(p.Target().Program)
	p.cache.Marked = p.allocators.has
	p.cache.Own = func(pc uint64) bool {
		return slices.ContainsFunc(lives, func(life Life) bool { return life.Bare(pc) })
	}
	return p
}

// unknownTime is the guess for a segment whose checkpoints have no times.
const unknownTime = 50 * time.Millisecond

// Target returns that of the last life.
func (p *Past) Target() *control.Target { return p.segments[len(p.segments)-1].tour.Target }

func (p *Past) renumber() {
	for i, s := range p.segments {
		s.index = i
	}
}

// insertAfter adds segments that take over the end of one.
func (p *Past) insertAfter(s *segment, rest ...*segment) {
	p.segments = slices.Insert(p.segments, s.index+1, rest...)
	p.renumber()
}

// Close releases the checkpoints that it has made.
func (p *Past) Close() (err error) {
	for _, s := range p.segments {
		if s.owns {
			err = errors.Join(err, s.from.Close())
		}
	}
	return err
}

// A Moment is just before an instruction, or before something that the kernel did. The zero Moment is before all others.
type Moment struct {
	segment     *segment
	start, size int // of its record
	index       int // of the instruction in that
	thread      int // that ran last
}

// Compare orders moments by time.
func (m Moment) Compare(o Moment) int {
	return cmp.Or(cmp.Compare(m.segmentIndex(), o.segmentIndex()), cmp.Compare(m.start, o.start), cmp.Compare(m.index, o.index))
}

// Before reports whether m is earlier than o.
func (m Moment) Before(o Moment) bool { return m.Compare(o) < 0 }

func (m Moment) segmentIndex() int {
	if m.segment == nil {
		return -1
	}
	return m.segment.index
}

// Target returns the process in which the moment lies.
func (m Moment) Target() *control.Target { return m.segment.tour.Target }

// Thread returns the one that ran last.
func (m Moment) Thread() int { return m.thread }

// InstructionAt returns the one at an address in the replay that was last logged or visited, or nil if there is none that can be followed.
func (p *Past) InstructionAt(pc uint64) *steplog.Instruction { return p.cache.InstructionAt(pc) }

// StartsAtEntry reports whether the past goes back to before the program's own code ran, and where the stack pointer then was.
func (p *Past) StartsAtEntry() (sp uint64, _ bool) {
	first := p.segments[0]
	c := first.from.Context()
	if c == nil {
		return 0, false
	}
	return c.Values[log.RSP], slices.ContainsFunc(first.tour.Target.Program.Modules(), func(m *debuginfo.Module) bool {
		return m.File != nil && m.File.Entry+m.Bias == c.Values[log.RIP]
	})
}

// FirstByte returns what was at an address when the past began, and whether anything was.
func (p *Past) FirstByte(addr uint64) (byte, bool) {
	var data [1]byte
	err := p.segments[0].from.Image.Read(addr, data[:])
	return data[0], err == nil
}
