package record

import (
	"errors"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
)

// Moment describes the stopped process as it is now. The image is borrowed, or nil if a replay could not come to the same.
func (r *Recorder) Moment() (*log.Checkpoint, error) {
	c := r.Outline()
	c.Foreign = r.foreignOnly()
	for _, live := range r.live.Tasks() {
		t := r.tasks[live.ID()]
		if t == nil { // its birth has yet to be logged
			continue
		}
		context, err := t.Context()
		if err != nil {
			return nil, err
		}
		c.Tasks = append(c.Tasks, log.Task{ID: t.ID(), Context: context, Calling: t.call != nil, Unsettled: t.call.unsettled()})
	}
	if c.At.Kind == log.AtState {
		if c.Context() == nil {
			return nil, syscall.ESRCH
		}
		c.At.PC = c.Context().Values[log.RIP]
		c.At.Trap = r.Resumes(c.At.PC)
	}
	if !r.broken {
		c.Image, c.Borrowed = r.live, true
	}
	return c, nil
}

// Outline is Moment without tasks or memory, which can be had even after the process has gone.
func (r *Recorder) Outline() *log.Checkpoint {
	c := &log.Checkpoint{Moment: log.Moment{Pos: r.log.End(), Taken: len(r.live.Packed()), Current: r.current, Arrivals: r.preemption.arrivals(),
		Program: r.t.Execs(), ClockData: r.clocks.data}}
	if r.Clock != nil {
		c.Hits = r.Clock.Hits
	}
	switch t := r.tasks[r.current]; {
	case t == nil || t.still():
	case t.fault != 0 || t.point != nil && t.point.Kind == log.AtFault: // the latter also has a jump to address 0
		c.At = log.Point{Kind: log.AtFault, PC: t.fault}
	default:
		c.At.Kind = log.AtState
	}
	return c
}

// Checkpoint is Moment with a copy of the memory, which the caller must close.
func (r *Recorder) Checkpoint() (*log.Checkpoint, error) {
	start := time.Now()
	c, err := r.Moment()
	if err != nil {
		return nil, err
	}
	if c.Image == nil {
		return nil, errors.New("the recording has ended")
	}
	if err := c.Own(); err != nil {
		return nil, err
	}
	r.cost = time.Since(start)
	return c, nil
}

// Cost returns how long the last checkpoint took.
func (r *Recorder) Cost() time.Duration { return r.cost }

// Changed is called after the user has changed the process, or run code in it.
func (r *Recorder) Changed() error {
	r.adoptTasks()
	return r.lookAfresh()
}

// lookAfresh forgets what is known of the process's mappings and shared memory, when a replay is to start from what they are now.
func (r *Recorder) lookAfresh() error {
	r.maps = mappings{ownMemory: r.maps.ownMemory}
	r.shared.shadows, r.shared.large = nil, nil
	r.shared.outsiders.written()
	return r.watchShared()
}

// Killed reports whether an error only says that the process is being killed, which will be reported in turn.
func (r *Recorder) Killed(err error) bool {
	return errors.Is(err, syscall.ESRCH) || len(r.live.Threads()) == 0
}

// Dying reports whether the process is past the point at which its threads could be looked at.
func (r *Recorder) Dying() bool { return r.dying }
