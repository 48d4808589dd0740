package profile

import (
	"errors"
	"time"

	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// Options say how to sample. The zero value is the default.
type Options struct {
	Hz       int           // samples a second: 999, or 99 by stopping
	Duration time.Duration // 0 for as long as the process lives
	Event    string        // one of Events; "cpu" by default
	Stack    int           // how many bytes of its stack a sample copies; MaxStack by default

	Finder    objfile.Finder  `json:"-"`
	Generated generated.Files `json:"-"`

	gates [][2]uint64 // the code of our counters, in order
}

// MaxStack is as much as fits in a record of the kernel's.
const MaxStack = 63 << 10

// Events lists what can be sampled. The first is the CPU clock, and the last few need hardware counters.
const Events = "cpu page-faults cycles instructions cache-references cache-misses branches branch-misses"

// ErrForbidden is the error where perf events cannot be used at all. ByStopping may still work.
var ErrForbidden = errors.New("perf events are not available")
