package saved

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
)

// A Process is the part of a run that is one process's. It is a log.Store.
type Process struct {
	Birth
	Run      *Run
	Children []*Process // in the order of their births

	// Starts are the checkpoints from which it can be replayed, in order. The first is its beginning.
	Starts []Start
	Ending *Ending

	modules     []*storedFile
	checkpoints map[log.CheckpointID]*log.Checkpoint
	memory      part // the latest, which waits for its moment

	first, end int
	segments   []part
	unpacked   []*segment // the latest used first
}

// A Start is a checkpoint, with its time since the recording began.
type Start struct {
	*log.Checkpoint
	Time time.Duration
}

// A segment is the events of a part.
type segment struct {
	first  int
	events []*log.Event
}

func newProcess(r *Run, b Birth) *Process {
	return &Process{Birth: b, Run: r, checkpoints: map[log.CheckpointID]*log.Checkpoint{}}
}

func (p *Process) takeIn(at part) error {
	r := p.Run
	switch {
	case p.Ending != nil:
		return damage("it comes after the end of its process")
	case at.Kind == filePart:
		return r.decode(&at, func(d *decoder) { p.modules = append(p.modules, r.readFile(d)) })
	case (at.Kind == memoryPart || at.Kind == momentPart) && at.First != r.checkpoints+1:
		return damage("its checkpoint does not follow the last")
	case at.Kind == memoryPart:
		p.memory = at
		return nil
	case at.Kind == momentPart:
		r.checkpoints++
		return r.decode(&at, func(d *decoder) { p.readMoment(d, at) })
	case len(p.Starts) == 0:
		return damage("it comes before the start of its process")
	case at.Kind == eventsPart:
		if at.First != uint64(p.end) || at.Count == 0 || at.Count > at.Plain {
			return damage("its events do not follow the last")
		}
		p.segments, p.end = append(p.segments, at), p.end+int(at.Count)
		return nil
	case at.Kind == endingPart:
		return r.decode(&at, p.readEnding)
	}
	return damage("it is of no known kind")
}

func (p *Process) readMoment(d *decoder, at part) {
	use := Use(d.upTo(int(ForStart)))
	c := &log.Checkpoint{Moment: d.moment()}
	if p.memory.Kind == memoryPart && p.memory.First == at.First {
		c.Image = &image{process: p, part: p.memory, program: c.Program}
	}
	d.require(len(c.Tasks) > 0 || c.Image == nil, "its checkpoint has no thread")
	d.require(c.Image != nil || c.At.Kind != log.AtState && use != ForStart, "its checkpoint has no memory")
	p.checkpoints[log.CheckpointID(at.First)] = c
	if use != ForStart {
		return
	}
	if len(p.Starts) == 0 {
		p.first, p.end = c.Pos, c.Pos
	}
	d.require(c.Pos >= p.first, "its checkpoint is before the start")
	p.Starts = append(p.Starts, Start{c, at.elapsed()})
}

func (p *Process) readEnding(d *decoder) {
	ending, id := d.ending()
	ending.Last = p.checkpoints[id]
	d.require(ending.Last != nil && ending.Last.Pos == p.end && ending.Last.Taken == len(ending.Packed), "its last moment is not at the end")
	p.Ending = ending
}

// conclude is called once all has been read. It gives a process that was cut short an ending after its last event.
func (p *Process) conclude() {
	if len(p.Starts) == 0 {
		return
	}
	if p.Ending == nil {
		p.Ending = &Ending{How: Lost, Why: "the file was cut short", Last: &log.Checkpoint{Moment: log.Moment{Pos: p.end, Hits: log.Uncounted}}}
		beyond := func(s Start) bool { return s.Pos == p.end && (s.Taken > 0 || s.At.Kind != log.Immediately) }
		p.Starts = append(p.Starts[:1], slices.DeleteFunc(p.Starts[1:], beyond)...)
	}
	p.Starts = slices.DeleteFunc(p.Starts, func(s Start) bool { return s.Pos > p.end })
	slices.SortStableFunc(p.Starts[1:], func(a, b Start) int { return cmp.Or(cmp.Compare(a.Pos, b.Pos), cmp.Compare(a.Taken, b.Taken)) })
}

// Log returns the process's.
func (p *Process) Log() *log.Log {
	l := log.Stored(p)
	l.Packed, l.Readings = p.Ending.Packed, p.Ending.Readings
	return l
}

// Span implements log.Store, as do Checkpoint and Event.
func (p *Process) Span() (first, end int) { return p.first, p.end }

// Checkpoint returns one by its number.
func (p *Process) Checkpoint(id log.CheckpointID) *log.Checkpoint { return p.checkpoints[id] }

// Event returns one that is within the span.
func (p *Process) Event(pos int) *log.Event {
	const kept = 4
	for _, s := range p.unpacked {
		if pos >= s.first && pos < s.first+len(s.events) {
			return s.events[pos-s.first]
		}
	}
	s, err := p.unpack(&p.segments[p.segmentOf(pos)])
	if err != nil {
		return &log.Event{Err: err}
	}
	p.unpacked = slices.Insert(p.unpacked[:min(len(p.unpacked), kept-1)], 0, s)
	return s.events[pos-s.first]
}

func (p *Process) segmentOf(pos int) int {
	return sort.Search(len(p.segments), func(i int) bool { return p.segments[i].First > uint64(pos) }) - 1
}

func (p *Process) unpack(at *part) (*segment, error) {
	s, room := &segment{first: int(at.First)}, maxPlainSize
	return s, p.Run.decode(at, func(d *decoder) {
		paged := func(size int) []byte {
			room -= size
			d.require(room >= 0, "its events write too much")
			extents := d.extents(pagesIn(uint64(size)), p.Run.pages.count)
			if d.err != nil {
				return nil
			}
			data, err := p.Run.pages.bytes(extents, size)
			if err != nil {
				d.fail(err)
			}
			return data
		}
		for d.err == nil && len(s.events) < int(at.Count) {
			e := d.event(paged)
			d.require(p.hasCheckpointsOf(e, s.first+len(s.events)), "an event lacks its checkpoint")
			s.events = append(s.events, e)
		}
	})
}

func (p *Process) hasCheckpointsOf(e *log.Event, pos int) bool {
	state, bridge := p.checkpoints[e.At.State], p.checkpoints[e.Bridge]
	if e.At.Kind == log.AtState && (state == nil || state.Pos != pos || state.Image == nil || state.Context() == nil) {
		return false
	}
	return e.Bridge == 0 || bridge != nil && bridge.Image != nil && bridge.Pos == pos+1
}

// PosAt returns how many events there had been at some time since the recording began, as near as the file says.
func (p *Process) PosAt(when time.Duration) int {
	i := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].elapsed() > when })
	if i == len(p.segments) {
		return p.end
	}
	s, from := &p.segments[i], p.Starts[0].Time
	if i > 0 {
		from = p.segments[i-1].elapsed()
	}
	if when <= from {
		return int(s.First)
	}
	return int(s.First) + int(float64(s.Count)*float64(when-from)/float64(s.elapsed()-from))
}
