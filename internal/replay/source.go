package replay

import (
	"time"

	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/target"
)

// A source is where the present comes from: a live process that is being recorded, or the foremost replay of a saved run.
// The methods without comments are those of a record.Recorder.
type source interface {
	// Process returns the one that is in the present.
	Process() target.Original
	// Faults is that of a target.Recorder.
	Faults() int

	Resuming() error
	Observe(target.Stop) (taken bool, err error)
	CatchUp() error
	Leave() error
	Return()
	Close() error

	Outline() *log.Checkpoint
	Moment() (*log.Checkpoint, error)
	Checkpoint() (*log.Checkpoint, error)
	Cost() time.Duration
	WhenFindable(do func() error)

	Asleep() bool
	Dying() bool
	Execed() bool
	Execing() bool
	ExitStatus() (int, bool)
	Killed(error) bool

	Bare(pc uint64) bool
	Resumes(pc uint64) bool
}

// A liveSource is a process that is being recorded.
type liveSource struct {
	*record.Recorder
	live target.Recorder
}

func (s liveSource) Process() target.Original { return s.live }

func (s liveSource) Faults() int { return s.live.Faults() }
