package log

import (
	"errors"
	"slices"
)

// A Log is events in order, and the checkpoints that they refer to. The oldest can be dropped. The zero Log is empty.
type Log struct {
	// Readings are those of the clocks that no event has yet, and Packed likewise the agent's records.
	Readings, Packed []byte

	events []*Event
	first  int // the number of events[0]
	size   int
	spare  [][]byte // large buffers of dropped events, whose pages need not be faulted in again

	checkpoints map[CheckpointID]*Checkpoint
	lastID      CheckpointID

	store Store // if set, it has the events, and none can be added or dropped
}

// A Store has a log outside memory.
type Store interface {
	// Span returns the number of the first event, and the one after the last.
	Span() (first, end int)
	Event(pos int) *Event
	Checkpoint(CheckpointID) *Checkpoint
}

// Stored returns the log that a store has.
func Stored(s Store) *Log {
	first, _ := s.Span()
	return &Log{store: s, first: first}
}

// First returns the number of the oldest event that it has.
func (l *Log) First() int { return l.first }

// End returns the number that the next event will have.
func (l *Log) End() int {
	if l.store != nil {
		_, end := l.store.Span()
		return end
	}
	return l.first + len(l.events)
}

// At returns an event by its number, or nil if that is End.
func (l *Log) At(pos int) *Event {
	if pos == l.End() {
		return nil
	}
	if l.store != nil {
		return l.store.Event(pos)
	}
	return l.events[pos-l.first]
}

// Append adds an event, which must have all of its data.
func (l *Log) Append(e *Event) {
	l.events = append(l.events, e)
	l.size += e.size()
}

// Pack returns a copy of some records, for an event.
func (l *Log) Pack(records []byte) []byte {
	last := len(l.spare) - 1
	if last < 0 || len(records) < large {
		return slices.Clone(records)
	}
	buffer := l.spare[last]
	l.spare = l.spare[:last]
	return append(buffer[:0], records...)
}

// A buffer of records is used again if it is this large, and there are not too many.
const large, maxSpare = 512 << 10, 64

// Size returns about how many bytes the events take.
func (l *Log) Size() int { return l.size }

// Keep takes charge of a checkpoint, until the event that refers to it is dropped.
func (l *Log) Keep(c *Checkpoint) CheckpointID {
	if l.checkpoints == nil {
		l.checkpoints = map[CheckpointID]*Checkpoint{}
	}
	l.lastID++
	l.checkpoints[l.lastID] = c
	return l.lastID
}

// Checkpoint returns one that it keeps.
func (l *Log) Checkpoint(id CheckpointID) *Checkpoint {
	if l.store != nil {
		return l.store.Checkpoint(id)
	}
	return l.checkpoints[id]
}

// Kept returns how many checkpoints it keeps.
func (l *Log) Kept() int { return len(l.checkpoints) }

// ReadingsFrom returns what the clocks' buffer is to hold for the run from an event on.
func (l *Log) ReadingsFrom(pos int) []byte {
	for ; pos < l.End(); pos++ {
		if e := l.At(pos); e.Readings != nil || e.Err != nil {
			return e.Readings
		}
	}
	return l.Readings
}

// PackedBefore returns the records that come before an event, or at End after the last.
func (l *Log) PackedBefore(pos int) []byte {
	if e := l.At(pos); e != nil {
		return e.Packed
	}
	return l.Packed
}

// Drop drops the events before one, and closes their checkpoints.
func (l *Log) Drop(before int) (err error) {
	if l.store != nil {
		return nil
	}
	n := before - l.first
	for _, e := range l.events[:n] {
		l.size -= e.size()
		if len(e.Packed) >= large && len(l.spare) < maxSpare {
			l.spare = append(l.spare, e.Packed)
		}
		for _, id := range [2]CheckpointID{e.At.State, e.Bridge} {
			if id != 0 {
				err = errors.Join(err, l.checkpoints[id].Close())
				delete(l.checkpoints, id)
			}
		}
	}
	l.events, l.first = slices.Delete(l.events, 0, n), before
	return err
}

// Retract takes back the last event, which must have no checkpoint.
func (l *Log) Retract() {
	last := len(l.events) - 1
	l.size -= l.events[last].size()
	l.events = l.events[:last]
}
