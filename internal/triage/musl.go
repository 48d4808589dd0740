package triage

import (
	"fmt"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// musl reports whether that is the C library: its dynamic linker, or the start of a static program.
func (c *Case) musl() bool { return c.defines("__dls3", "__init_libc") }

// muslWait completes a wait on the futex at w.lock, or returns nil if that is no lock's.
// Only a mutex that is recursive, checked or robust records its owner.
func (c *Case) muslWait(w *wait, frames []*control.Frame, byID map[int]target.Thread) *wait {
	const ownerBits, kindBits, shared = 1<<30 - 1, 15, 128
	futex := w.lock
	switch {
	case inside(frames, "pthread_cond_"): // which takes locks of its own
		return nil
	case inside(frames, "pthread_mutex_", "mtx_"): // an int for its kind, and then the futex
		w.lock -= 4
		kind := c.integer(w.lock)
		if w.anonymous = kind&kindBits == 0; !w.anonymous {
			w.ownerID = c.integer(futex) & ownerBits
		}
		w.what, w.mayWake = "mutex "+c.lockName(w.lock, frames), w.mayWake || kind&shared != 0 && byID[w.ownerID] == nil
	case inside(frames, "pthread_rwlock_"): // the futex, a count of waiters, and whether it is shared
		w.what, w.anonymous, w.mayWake = "read-write lock "+c.lockName(w.lock, frames), true, w.mayWake || c.integer(futex+8) != 0
	case inside(frames, "pthread_join", "pthread_timedjoin", "thrd_join") && byID[c.integer(futex-8)] != nil: // a thread's id, its errno, and then the futex
		w.lock, w.ownerID = 0, c.integer(futex-8)
	default:
		return nil
	}
	w.owner, w.evidence = byID[w.ownerID], fmt.Sprintf("it sleeps in futex on %#x, which holds %#x", futex, uint32(c.integer(futex)))
	return w
}
