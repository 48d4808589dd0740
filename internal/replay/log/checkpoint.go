package log

import (
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A Checkpoint is a moment of a program's run, with its memory as it was then.
type Checkpoint struct {
	Moment

	// Image is nil once the checkpoint is closed, or if the moment is known only by its place in the log.
	Image Image

	// Borrowed says that the image is a process which belongs to someone else, and holds that memory only until it runs.
	Borrowed bool
}

// An Image is the memory of a checkpoint.
type Image interface {
	target.Memory
	// Fork returns a process that has it.
	Fork() (target.Replica, error)
	// Differences is that of a target.Original.
	Differences(other target.Original, skip []target.Range, limit int) ([]uint64, error)
	Close() error
}

// A CheckpointID is how an event refers to a checkpoint. None is 0.
type CheckpointID int

// A Moment is all that a checkpoint has but memory.
type Moment struct {
	Pos   int   // how many events had happened
	Taken int   // and how many bytes of the records that come before the next
	At    Point // Immediately, AtFault or AtState
	Hits  int   // of the clock, or Uncounted

	Tasks   []Task
	Current int // the id of the one that ran last

	// Arrivals says how often the addresses that are counted have been passed since the last event.
	Arrivals map[uint64]int

	// Foreign is the memory that only others write to, at any time. The log has that at the next system call.
	Foreign []target.Range

	Program   int    // how many execs there had been
	ClockData uint64 // where that program has the data of a patch.Clock, or 0
}

// Uncounted is the Hits of a moment that was saved, and so before any clock of ours was set.
const Uncounted = -1

// A Task is a thread at some moment.
type Task struct {
	ID      int
	Context *target.Context
	Calling bool // it is in a system call

	// Unsettled is the memory that the kernel may be writing for that call, which the log has only at its end.
	Unsettled []target.Range
}

// Context returns the registers of the current task, or nil if that has just gone.
func (m *Moment) Context() *target.Context {
	for _, t := range m.Tasks {
		if t.ID == m.Current {
			return t.Context
		}
	}
	return nil
}

// Unsettled returns the memory in which two processes may differ, though both are at the moment.
func (m *Moment) Unsettled() []target.Range {
	all := slices.Clone(m.Foreign)
	for _, t := range m.Tasks {
		all = append(all, t.Unsettled...)
	}
	return all
}

// Own replaces a borrowed image with a copy.
func (c *Checkpoint) Own() error {
	replica, err := c.Image.Fork()
	if err != nil {
		return err
	}
	c.Image, c.Borrowed = replica, false
	return nil
}

// Close releases the image. The checkpoint may be nil, or closed already.
func (c *Checkpoint) Close() error {
	if c == nil || c.Image == nil {
		return nil
	}
	image := c.Image
	c.Image = nil
	if c.Borrowed {
		return nil
	}
	return image.Close()
}
