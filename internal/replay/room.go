package replay

import (
	"fmt"
	"os"
	"time"

	"github.com/cqct/cqct/internal/linux/memory"
)

// A checkpoint of a process that rewrites its heap comes to take as much memory as the process, and so does each replay.
// They are given up before the kernel has to kill for that memory.

// watchRoom has checkRoom called soon, unless the process is small.
func (r *Recording) watchRoom() {
	const least = 64 << 20
	r.history.roomTimer.Cancel()
	if r.live != nil && r.Resident() >= least {
		r.history.roomTimer = r.t.After(soonest, r.checkRoom)
	}
}

const soonest = 5 * time.Millisecond

// checkRoom looks at how much memory is left, and looks again by the time that it could all have been filled.
func (r *Recording) checkRoom() error {
	const fastest = 4 // bytes that can be copied in a nanosecond
	h := &r.history
	spare := r.room() - r.reserve()
	h.roomTimer = r.t.After(min(max(time.Duration(spare/fastest), soonest), time.Second), r.checkRoom)
	switch {
	case spare > 0:
	case r.InPast():
		return r.lackOfRoom("a replay")
	default:
		h.short = true
		_, _ = r.t.Threads() // which stops it, so that the history is trimmed before it goes on
	}
	return nil
}

// reserve returns how much is to be left free. Older checkpoints also make way for a replay from the latest.
func (r *Recording) reserve() int64 {
	const margin = 256 << 20
	reserve := min(r.Resident()/2, margin)
	if len(r.history.marks) > 1 && !r.InPast() {
		reserve += r.Rewritten()
	}
	return int64(reserve)
}

func (r *Recording) room() int64 { return memory.Available(os.DirFS("/"), r.live.Pid()) }

// makeRoom drops the oldest part of the history if memory is short, and fails if there is only one.
func (r *Recording) makeRoom() error {
	h := &r.history
	if !h.short {
		return nil
	}
	h.short = false
	if len(h.marks) == 1 {
		return r.lackOfRoom("a checkpoint")
	}
	return r.Forget(h.marks[1])
}

func (r *Recording) lackOfRoom(what string) error {
	return fmt.Errorf("there is too little memory for %s of the program, which has %d MB; %d MB are free", what, r.Resident()>>20, r.room()>>20)
}
