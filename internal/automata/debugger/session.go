// Package debugger moves an automaton through its input in both directions, and lifts its state to the source.
// It has no front end of its own. A Session serves one goroutine at a time; a context ends any long move,
// and leaves the session where it was.
package debugger

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/engine"
)

// A Session is a program stopped in its input. Stopped at an offset means that that byte has been read.
type Session struct {
	Program     *automata.Program
	Input       string // its name
	Size        int64
	Breakpoints []*Breakpoint

	// net is the program's network and, after its elements, a counter for each Tally that never stops counting.
	net      *automata.Network
	place    map[int32]int // of each counter in a state's values
	file     *os.File
	piped    bool // the file is a copy of what cannot be read again
	buffer   []byte
	state    *automata.State
	machine  *engine.Machine // watches the reports
	stepper  *automata.Stepper
	reporter *automata.Reporter

	checkpoints []checkpoint
	stride      int64 // bytes between them
	search
	coverage  *coverage              // nil until it is asked for
	serving   [][]*automata.Instance // by element
	namesakes map[string]int         // how many Counters have each name
	hits      []Hit                  // of the present stop
}

// A checkpoint is a state in little memory.
type checkpoint struct {
	offset int64
	high   []int32
	values []int64
}

// The stride follows the speed of the machine, so that replaying one takes about replayTime.
const (
	replayTime = 2 * time.Millisecond
	minStride  = 1 << 8
	maxStride  = 1 << 17
)

// Open starts a session before the first byte of a file.
func Open(p *automata.Program, input string) (*Session, error) {
	s, err := newSession(p, input)
	if err != nil {
		return nil, err
	}
	s.piped = isPipe(input)
	s.file, s.Size, err = openInput(input)
	return s, err
}

// newSession returns a session that has yet to open its input.
func newSession(p *automata.Program, input string) (*Session, error) {
	s := &Session{Program: p, Input: input, net: p.Net.Clone(), place: map[int32]int{}, namesakes: map[string]int{}, stride: 1 << 12, buffer: make([]byte, maxStride)}
	for _, t := range p.Tallies {
		s.namesakes[t.Name]++
		i := s.net.Add(automata.Element{Kind: automata.Counter, Target: math.MaxInt64})
		for port, drivers := range [][]int32{t.Counts, t.Reset} {
			for _, from := range drivers {
				s.net.Connect(from, automata.Edge{To: i, Reset: port == 1})
			}
		}
	}
	err := s.net.Check()
	if err != nil {
		return nil, err
	}
	for k, i := range s.net.Logic {
		s.place[i] = k
	}
	s.serving = make([][]*automata.Instance, len(s.net.Elements))
	for _, in := range p.Instances {
		for _, i := range in.Elements {
			s.serving[i] = append(s.serving[i], in)
		}
	}
	s.state, s.stepper = s.net.NewState(), automata.NewStepper(s.net)
	s.reporter = p.Reporter()
	s.save(s.state)
	s.machine, err = engine.New(s.net, s.net.Reporting(), engine.Options{})
	return s, err
}

// Close releases the input.
func (s *Session) Close() error { return s.file.Close() }

// Offset returns that of the last byte read, or -1.
func (s *Session) Offset() int64 { return s.state.Offset }

// High reports whether an element is high.
func (s *Session) High(element int32) bool { return s.state.High.Has(element) }

// Value returns that of a hardware counter.
func (s *Session) Value(counter int32) int64 { return s.state.Values[s.place[counter]] }

// Count returns the full value of a Counter of the source. The hardware's stop at their targets.
func (s *Session) Count(t *automata.Tally) int64 { return s.countIn(s.state, t) }

func (s *Session) countIn(state *automata.State, t *automata.Tally) int64 {
	return state.Values[s.place[int32(len(s.Program.Net.Elements)+t.Index)]]
}

// Bytes returns up to n bytes of the input.
func (s *Session) Bytes(from, n int64) ([]byte, error) {
	p := make([]byte, max(0, min(n, s.Size-from)))
	return p, s.read(p, from)
}

func (s *Session) read(p []byte, from int64) error {
	if _, err := s.file.ReadAt(p, from); err != nil {
		return fmt.Errorf("cannot read %s at offset %d, though it had %s: %w", s.Input, from, automata.Quantity(s.Size, "byte"), err)
	}
	return nil
}

func (s *Session) save(state *automata.State) {
	s.checkpoints = append(s.checkpoints, checkpoint{state.Offset, slices.Collect(state.High.All()), slices.Clone(state.Values)})
}

// before returns the last checkpoint at or before an offset.
func (s *Session) before(offset int64) *checkpoint {
	i, _ := slices.BinarySearchFunc(s.checkpoints, offset+1, func(c checkpoint, offset int64) int { return cmp.Compare(c.offset, offset) })
	return &s.checkpoints[i-1]
}

// position brings a machine to an offset, from the nearest state that is known.
func (s *Session) position(ctx context.Context, m *engine.Machine, offset int64) error {
	c := s.before(offset)
	switch usable := func(at int64) bool { return c.offset <= at && at <= offset }; {
	case usable(s.Offset()) && (!usable(m.Offset()) || m.Offset() < s.Offset()):
		m.Restore(s.state)
	case !usable(m.Offset()):
		state := s.net.NewState()
		for _, i := range c.high {
			state.High.Add(i)
		}
		state.Offset, state.Values = c.offset, c.values
		m.Restore(state)
	}
	return s.run(ctx, m, offset, func(int64, int32) {})
}

// run runs a machine on to an offset, and leaves checkpoints where it is the first to pass.
func (s *Session) run(ctx context.Context, m *engine.Machine, offset int64, watcher engine.Watcher) error {
	for m.Offset() < offset {
		due := s.checkpoints[len(s.checkpoints)-1].offset + s.stride
		in := s.buffer[:min(min(offset, due)-m.Offset(), maxStride)]
		if err := cmp.Or(ctx.Err(), s.read(in, m.Offset()+1)); err != nil {
			return err
		}
		start := time.Now()
		m.Run(in, m.Offset()+int64(len(in)) == s.Size-1, watcher)
		if m.Offset() != due {
			continue
		}
		s.save(m.State())
		if took := time.Since(start); took > replayTime && s.stride > minStride {
			s.stride /= 2
		} else if took < replayTime/2 && s.stride < maxStride && int64(len(in)) == s.stride {
			s.stride *= 2
		}
	}
	return nil
}

func (s *Session) checkOffset(offset, least int64) error {
	if offset < least || offset >= s.Size {
		return fmt.Errorf("offset %d is outside %s, which has %s", offset, s.Input, automata.Quantity(s.Size, "byte"))
	}
	return nil
}

// Seek stops at an offset. The beginning is -1.
func (s *Session) Seek(ctx context.Context, offset int64) error {
	err := s.checkOffset(offset, -1)
	if err == nil {
		err = s.position(ctx, s.machine, offset)
	}
	if err == nil {
		s.state, s.hits = s.machine.State().Clone(), nil
	}
	return err
}

// A Stop is why a move ended.
type Stop uint8

// The stops.
const (
	Stepped Stop = iota
	AtBreakpoint
	AtEnd
	AtBeginning
)

// Step moves by n bytes, in either direction, or as far as the input goes.
func (s *Session) Step(ctx context.Context, n int64) (Stop, error) {
	switch {
	case n > s.Size-1-s.Offset():
		return AtEnd, s.Seek(ctx, s.Size-1)
	case n < -1-s.Offset():
		return AtBeginning, s.Seek(ctx, -1)
	}
	return Stepped, s.Seek(ctx, s.Offset()+n)
}

// A Report is one that the program makes.
type Report struct {
	Offset   int64
	ID       string
	Element  int32
	Instance *automata.Instance // nil without tables
}

// Reports returns those made from one offset to another, inclusive.
func (s *Session) Reports(ctx context.Context, from, to int64) (all []Report, err error) {
	if from, to = max(from, 0), min(to, s.Size-1); from > to {
		return nil, nil
	}
	if err := s.position(ctx, s.machine, from-1); err != nil {
		return nil, err
	}
	s.reporter.Rewind()
	err = s.run(ctx, s.machine, to, func(offset int64, element int32) {
		s.reporter.Each(offset, element, func(id string, in *automata.Instance) { all = append(all, Report{offset, id, element, in}) })
	})
	return all, err
}

// Explored returns about how far the input has been run. Any move within that is quick.
func (s *Session) Explored() int64 { return s.checkpoints[len(s.checkpoints)-1].offset + s.stride }
