package replay

import (
	"errors"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// HasShared reports whether the process has memory that it may share with another.
func (r *Recording) HasShared() bool { return r.recorder != nil && r.recorder.HasShared() }

// Shares reports whether the process and another have memory in common that either can write to, and do not yet take turns.
func (r *Recording) Shares(other *control.Target) bool {
	live, ok := other.Process.(target.Recorder)
	if theirs := Of(other); !ok || r.recorder == nil || other == r.t || theirs != nil && r.recorder.TakesTurnsWith(theirs.recorder) {
		return false
	}
	regions, _ := live.Regions() // one that has ended has none
	return r.recorder.Shares(regions)
}

// Join has the threads of two stopped processes take turns, so that each log has what the other wrote to their shared memory.
func (r *Recording) Join(other *Recording) error { return r.recorder.Join(other.recorder) }

// Adopted implements control.Tape. A child that can write to the process's memory is recorded too, unless Sharing sees to that.
func (r *Recording) Adopted(child *control.Target) error {
	if !r.Shares(child) {
		return r.release(child)
	}
	if r.Sharing != nil && child.Followed() {
		r.Sharing()
		return nil
	}
	c, err := Start(child, Options{companion: true})
	if err != nil {
		return errors.Join(r.cutOn(err), r.release(child))
	}
	r.companions = append(r.companions, c)
	return r.cutOn(r.Join(c))
}

// release lets a child go, unless the user follows it.
func (*Recording) release(child *control.Target) error {
	if child.Followed() {
		return nil
	}
	return child.Detach()
}

func (r *Recording) dismissCompanions() (err error) {
	for _, c := range r.companions {
		_, _ = c.t.Threads() // which stops it, if it has not ended
		err = errors.Join(err, c.Close(), r.release(c.t))
	}
	r.companions = nil
	return err
}

// Backed returns the real process's mappings of files and of shared memory, as they last were.
func (r *Recording) Backed() []target.Mapping {
	if r.recorder == nil {
		return nil
	}
	return r.recorder.Backed()
}
