package inproc

import (
	"math"
	"math/bits"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/linux/clock"
)

// A timestamp is a linear function of the time-stamp counter, which is the same for all threads. We steer that to follow
// the kernel's monotonic clock, by changing its slope and never its value. So it does not go back, and is within a microsecond or so.

// cycleShift scales the counter so that a rate, which is a fraction of 2^64, is enough for any above 250 MHz.
const cycleShift = 2

// steadyCycles reports whether the kernel holds the counter to run evenly, and in step on all CPUs.
var steadyCycles = sync.OnceValue(func() bool {
	sources, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/available_clocksource") // without it, it does not
	return strings.Contains(" "+string(sources), " tsc ")
})

// timestamp returns the code that gives one.
func timestamp() expr {
	return trusted(variable(zero, func(now *ir.Local) expr {
		return do(loop(func(leave expr) expr {
			return with(shared(atClockTurn).At(8), func(turn expr) expr {
				return with(plus(shared(atClock), turn.By(ctype.And, 1).By(ctype.Shl, 4)), func(pair expr) expr {
					scaled := highProduct(readCycles(false).By(ctype.Shl, cycleShift), pair.At(8))
					return do(now.Set(plus(scaled, pair.Plus(8).At(8))), equal(turn, shared(atClockTurn).At(8)).And(leave))
				})
			})
		}), now.Get())
	}))
}

// A reading is the counter and the kernel's clock at one moment.
type reading struct {
	cycles uint64
	ns     int64
}

func readClocks() (best reading) {
	narrowest := uint64(math.MaxUint64)
	for range 8 {
		before := cycles()
		ns := clock.Kernel()
		if width := cycles() - before; width < narrowest {
			narrowest, best = width, reading{before + width/2, ns}
		}
	}
	return best
}

// A steering is our own copy of the function.
type steering struct {
	last         reading
	perCycle     float64 // nanoseconds
	rate, offset uint64
	turn         uint64
}

func (s *steering) at(cycles uint64) int64 {
	scaled, _ := bits.Mul64(cycles<<cycleShift, s.rate)
	return int64(scaled + s.offset)
}

// steer sets the function so that it will meet the kernel's clock after a time.
func (s *steering) steer(horizon time.Duration) {
	const step = int64(time.Millisecond) // a larger error means that the machine has slept or moved
	now := readClocks()
	shown := s.at(now.cycles)
	jumped := max(shown-now.ns, now.ns-shown) > step
	if s.turn == 0 || !jumped {
		s.perCycle = float64(now.ns-s.last.ns) / float64(now.cycles-s.last.cycles)
	}
	if jumped {
		shown = now.ns
	}
	slope := s.perCycle * (1 + max(min(float64(now.ns-shown)/float64(horizon), 1e-3), -1e-3))
	s.last, s.rate, s.offset = now, uint64(math.Ldexp(slope, 64-cycleShift)), 0
	s.offset = uint64(shown - s.at(now.cycles))
	s.turn++
}

// publish gives a process the function.
func (s *steering) publish(m memory) {
	pair := atClock + 16*int64(s.turn&1)
	m.word(pair).Store(s.rate)
	m.word(pair + 8).Store(s.offset)
	m.word(atClockTurn).Store(s.turn)
}

func (e *Engine) steerClock(horizon time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.clock.steer(horizon)
	for a := range e.arenas {
		e.clock.publish(a.memory)
	}
}

// startClock has timestamps work from now on.
func (e *Engine) startClock() {
	if e.ticking {
		return
	}
	e.ticking = true
	e.clock.last = readClocks()
	pause := time.Millisecond
	time.Sleep(pause)
	e.steerClock(pause)
	e.workers.Go(func() {
		for ; ; pause = min(2*pause, time.Second) {
			select {
			case <-e.closed:
				return
			case <-time.After(pause):
				e.steerClock(max(4*pause, 100*time.Millisecond))
			}
		}
	})
}
