package inproc

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/probe/tracing"
)

// A record is a copy of one, which has yet to be checked.
type record struct {
	stamp uint64
	data  []byte
}

const (
	// maxBacklog is how much may wait for the consumer before threads do.
	maxBacklog = 16 << 20
	// maxRecord bounds what one clause can record.
	maxRecord = 64 << 20
)

// now returns the stamp that a record would get.
func (e *Engine) now() uint64 {
	if steadyCycles() {
		return cycles()
	}
	return e.variables.word(atStamp).Load()
}

// take copies the records that a thread has committed. The engine is locked.
func (e *Engine) take(s *seat) {
	end := s.frame.within(atCommitted, s.taken, atRecords+recordRoom)
	if end == s.taken {
		return
	}
	data, now := slices.Clone(s.frame[s.taken:end]), e.now()
	s.taken = end
	for len(data) > 0 {
		size := int(binary.LittleEndian.Uint32(data))
		if size < recordStart || size > len(data) || size%8 != 0 {
			e.damaged.Add(1)
			return
		}
		r := record{min(binary.LittleEndian.Uint64(data[atRecordStamp:]), now), data[bufferHeader:size]}
		continued := binary.LittleEndian.Uint32(data[atRecordContinued:]) != 0
		if continued {
			r.data = slices.Concat(r.data[:tracing.RecordHeader], s.partial, r.data[tracing.RecordHeader:])
			s.partial = nil
		}
		data = data[size:]
		if len(r.data) > maxRecord || e.dropsAt > 0 && e.backlogSize+int64(len(r.data)) > e.dropsAt {
			e.drops++
			continue
		}
		binary.LittleEndian.PutUint32(r.data[tracing.RecordThread:], uint32(s.tid))
		e.backlog, e.backlogSize = append(e.backlog, r), e.backlogSize+int64(len(r.data))
	}
}

// spill empties the buffer of a thread that has stopped, which may be in the middle of a record. The engine is locked.
func (e *Engine) spill(s *seat) {
	e.take(s)
	cursor := int64(atRecords)
	if open := s.frame[s.taken:s.frame.within(atCursor, s.taken, atRecords+recordRoom)]; len(open) >= recordStart {
		if binary.LittleEndian.Uint32(open[atRecordContinued:]) == 0 {
			s.partial = nil
		}
		if len(s.partial) <= maxRecord {
			s.partial = append(s.partial, open[recordStart:]...)
		}
		binary.LittleEndian.PutUint32(s.frame[atRecords+atRecordContinued:], 1)
		cursor += recordStart
	}
	s.taken = atRecords
	s.frame.word(atCommitted).Store(atRecords)
	s.frame.word(atCursor).Store(uint64(cursor))
}

// awaitConsumer holds a thread back while too much waits for the consumer, and reports whether it may go on.
// It does not wait long, since the consumer may be waiting for our goroutine. The thread will ask again.
func (e *Engine) awaitConsumer() bool {
	const patience = 10 * time.Millisecond
	behind := func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.backlogSize > maxBacklog && e.dropsAt == 0 || len(e.changes) > maxBacklog/64
	}
	if behind() {
		signal(e.filling)
		select {
		case <-e.drained:
		case <-time.After(patience):
		}
	}
	return !behind()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wait returns when a thread's buffer has filled, or after a time. It may run beside the other methods.
func (e *Engine) Wait(timeout time.Duration) {
	select {
	case <-e.filling:
	case <-time.After(timeout):
	}
}

// Drain gives the consumer the records that were made before now, in order. With last set, no thread will make another.
func (e *Engine) Drain(last bool) {
	e.mu.Lock()
	horizon := e.now() // whatever has led to an earlier record than this is to be seen by now
	if last {
		horizon = math.MaxUint64
	}
	for _, s := range e.seats {
		e.take(s)
	}
	records := e.backlog
	byStamp := func(a, b record) int { return cmp.Compare(a.stamp, b.stamp) }
	if !slices.IsSortedFunc(records, byStamp) {
		slices.SortStableFunc(records, byStamp)
	}
	ready, _ := slices.BinarySearchFunc(records, record{stamp: horizon}, byStamp)
	e.backlog, e.backlogSize = e.spare[:0], 0
	e.backlog = append(e.backlog, records[ready:]...)
	e.mu.Unlock()
	e.mergeChanges()
	signal(e.drained)
	for _, r := range records[:ready] {
		if e.wellFormed(r.data) {
			e.Report.Record(r.data)
		} else {
			e.damaged.Add(1)
		}
	}
	clear(records)
	e.spare = records
}

// wellFormed reports whether a record is one that some handler could have made.
func (e *Engine) wellFormed(data []byte) bool {
	const faultWords = 4 * 8
	p := e.Program
	if id := binary.LittleEndian.Uint32(data[tracing.RecordProbe:]); id < 1 || int(id) > len(p.Probes) {
		return false
	}
	data = data[tracing.RecordHeader:]
	if len(data) == 0 {
		return false
	}
	if binary.LittleEndian.Uint64(data) == 0 {
		return len(data) >= faultWords && binary.LittleEndian.Uint64(data[faultWords-8:]) < uint64(len(p.Notes))
	}
	for len(data) > 0 {
		id := binary.LittleEndian.Uint64(data)
		if id >= uint64(len(e.allowed)) || !e.allowed[id] {
			return false
		}
		data = data[8:]
		for _, s := range p.Actions[id].Slots {
			size := packedSize(s, data)
			if size == 0 && s.Size != 0 {
				return false
			}
			data = data[size:]
		}
	}
	return true
}

// Losses reports what has been dropped since it was last called.
func (e *Engine) Losses() {
	e.Reconcile()
	e.mu.Lock()
	drops := e.drops
	e.drops = 0
	e.mu.Unlock()
	e.Report.Lost(drops, "drop", " (the buffer was full)")
	e.Report.Lost(int64(e.variables.word(atCellDrops).Swap(0)), "aggregation drop", " (aggsize is too small)")
	e.Report.Lost(e.abandoned.Swap(0), "missed firing", " (its code has faulted inside the program)")
	e.Report.Lost(e.damaged.Swap(0), "damaged item", " (the program has written over the memory that it shares with the tracer)")
}
