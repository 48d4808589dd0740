package target

import "time"

// A Timed process knows how long it has run.
type Timed interface {
	// CPUTime returns that of all its threads, or 0 once it has gone. A replay has its own, and not the original's.
	CPUTime() time.Duration
}
