package cli

import (
	"sync"
	"syscall"
	"time"
)

// A watchdog calls a function once some work has taken too long. So that a busy machine does not change
// a verdict, it counts our CPU time, or a quarter of the time that passes if the work is only waiting.
type watchdog struct {
	limit  time.Duration
	expire func()

	mu      sync.Mutex
	timer   *time.Timer
	cpu     time.Duration // at the last tick
	took    time.Duration
	stopped bool
}

const watchdogTick = 50 * time.Millisecond

func startWatchdog(limit time.Duration, expire func()) *watchdog {
	w := &watchdog{limit: limit, expire: expire}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(watchdogTick, w.tick)
	return w
}

func (w *watchdog) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // it cannot fail
	cpu := time.Duration(used.Utime.Nano() + used.Stime.Nano())
	w.took += min(max(cpu-w.cpu, watchdogTick/4), watchdogTick)
	w.cpu = cpu
	if w.took >= w.limit {
		w.expire()
		return
	}
	w.timer.Reset(watchdogTick)
}

// stop returns the time that has been counted, which is 0 for work that ends within a tick.
func (w *watchdog) stop() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.took
}
