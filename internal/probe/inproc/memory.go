package inproc

import (
	"sync/atomic"
	"unsafe"

	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/target"
)

// An arena has a page that no process maps, a page of these words, the globals, the tables, and then a seat for each thread.
const (
	atCrowded    = target.PageSize + 8*iota // set once there is a second thread, so that records need stamps
	atGeneration                            // of the rules for unwinding
	atClockTurn                             // counts the changes of the clock; its lowest bit picks one of the next two pairs
	atClock                                 // a rate and an offset

	atStamp     = target.PageSize + 256 // counts records, where there is no time-stamp counter
	atCellDrops = atStamp + 8
	atGlobals   = 2 * target.PageSize
)

// A seat starts with room for a signal's frame, which the kernel may push there if the tracer is killed. Then comes the thread's frame.
const (
	seatSize  = 1 << 20
	signalGap = 16 << 10
	seatStep  = 8 // by how many a process's mapping grows
	maxSeats  = 4096
)

// The words of a frame, after those of the generator.
const (
	atShared = gen.HandlerFrame + 8*iota // the address of the shared memory
	atPid
	atTid
	atRandom
	atTimestamp // of the clause, or 0
	atTop       // the end of the clause's locals and scratch
	atUsed      // of the cells
	atFlushed   // the epoch in which they were last emptied
	atCommitted // the end of the whole records
	atCursor    // and that of the one being written

	atRequest // what the thread has trapped for
	atA
	atB
	atAnswer
	atFailed // the request has failed, and the message says why

	atFaulted // the six arguments of ERROR
)

// The larger parts of a frame.
const (
	atSelf   = 4 << 10
	selfRoom = 28 << 10

	atWork   = atSelf + selfRoom // a fault's message, this->, locals, scratch and temporaries
	workRoom = 128 << 10

	atIndex   = atWork + workRoom // 32 bits for each cell, by its hash
	indexBits = 15

	atCells  = atIndex + 4<<indexBits
	cellRoom = 384 << 10 // so that the index is at most half full

	atRecords  = atCells + cellRoom
	recordRoom = 320 << 10
)

// memory is some of the shared memory. A target can write anything there at any time, so what is read from it is read once, and checked.
type memory []byte

func (m memory) word(offset int64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&m[offset : offset+8][0]))
}

// within returns a word that is an offset of whole words, brought within bounds.
func (m memory) within(offset, low, high int64) int64 {
	return min(max(int64(m.word(offset).Load()), low), high) &^ 7
}
