package record

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A counter counts the arrivals at an instruction of a loop that has had to be interrupted.
type counter struct {
	site
	breakpoint *control.Breakpoint // nil while a replay has the process's place
	base       int                 // its hits at the last event
	passed     int                 // arrivals since then, while there is no breakpoint
	rang       int                 // its hits when its alarm last rang, plus 1
	armed      bool
	signals    int // that have been taken there
}

// A site is an instruction at which a task has been stopped.
type site struct {
	pc    uint64
	gated bool // arrivals can be told apart inside the process
	spins bool // its loop seems only to wait for another task
}

const (
	maxCounters = 16
	counterLife = time.Second // with no alarm ringing. They slow their loops

	// A spinning task goes round this often before it yields, which takes about as long as the switch.
	spinRounds = 512
)

// restartCounts is called at each event.
func (p *preemption) restartCounts() {
	p.sought = p.sought[:0]
	for _, c := range p.allCounters() {
		c.passed = 0
		if c.breakpoint != nil {
			c.base = c.breakpoint.Hits
		}
	}
}

func (p *preemption) arrivals() map[uint64]int {
	all := map[uint64]int{}
	for _, c := range p.allCounters() {
		all[c.pc] = c.passed
		if c.breakpoint != nil {
			all[c.pc] = c.breakpoint.Hits - c.base
		}
	}
	return all
}

// idleAt returns when the counters are to go, or zero if there are none.
func (p *preemption) idleAt() time.Time {
	if len(p.counters) == 0 {
		return time.Time{}
	}
	return p.lastRing.Add(counterLife)
}

func (r *Recorder) plantCounter(at *site) (err error) {
	p := &r.preemption
	if !at.gated && !at.spins || r.t.Breaks(at.pc) {
		return nil
	}
	if len(p.counters) == maxCounters {
		if err := p.counters[0].breakpoint.Remove(); err != nil {
			return err
		}
		p.counters = p.counters[1:]
	}
	c := &counter{site: *at, rang: 1}
	if c.breakpoint, err = r.t.CountAt(at.pc, !at.gated); err != nil {
		return nil //nolint:nilerr // the code cannot be written to, so the loop goes on taking rule 3
	}
	p.counters, p.lastRing = append(p.counters, c), time.Now()
	return nil
}

// armCounter has a counter stop the holder after so many more arrivals.
func (r *Recorder) armCounter(c *counter, after int) error {
	p, b := &r.preemption, c.breakpoint
	c.armed = true
	return b.Alarm(max(b.Hits, c.rang)+after, func() error {
		c.rang, p.lastRing = b.Hits+1, time.Now()
		i := slices.Index(p.counters, c)
		p.counters = append(slices.Delete(p.counters, i, i+1), c)
		r.holder().yields = c.spins
		return r.ring(log.Point{Kind: log.AtCount, Count: b.Hits - c.base, Trap: !c.gated})
	})
}

// armSpins has a holder that only waits yield soon, without using up its slice.
func (r *Recorder) armSpins() error {
	r.preemption.spinArmed = true
	for _, c := range r.preemption.counters {
		if !c.spins || c.armed {
			continue
		}
		rounds := 2
		if c.gated {
			rounds = spinRounds
		}
		if err := r.armCounter(c, rounds); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) dropCounters() error {
	err := r.liftCounters()
	r.preemption.counters = nil
	return err
}

// liftCounters takes the counters out of the process, and keeps their counts.
func (r *Recorder) liftCounters() (err error) {
	p := &r.preemption
	for _, c := range p.counters {
		if b := c.breakpoint; b != nil {
			c.passed, c.breakpoint, c.armed = b.Hits-c.base, nil, false
			err = errors.Join(err, b.Remove())
		}
	}
	p.armed, p.spinArmed = time.Time{}, false
	return err
}

func (r *Recorder) replantCounters() {
	p := &r.preemption
	if r.dying {
		p.counters = nil
	}
	p.counters = slices.DeleteFunc(p.counters, func(c *counter) bool {
		b, err := r.t.CountAt(c.pc, !c.gated)
		c.breakpoint, c.base, c.rang = b, -c.passed, 1
		return err != nil // its library has gone
	})
}

// approach steps the holder to an instruction at which a replay can find it cheaply, and for a counter to one that it keeps coming to.
// It returns nil if the task cannot be brought to one just now.
func (r *Recorder) approach(t *task, forCounter bool) (*site, error) {
	const maxSteps, maxTries, patientVisits = 256, 48, 5
	p := &r.preemption
	visits, latest, states, paused := map[uint64]int{}, map[uint64]int{}, map[[log.General]uint64]bool{}, -1
	for steps := 0; ; steps++ {
		regs, err := t.Regs()
		if err != nil {
			return nil, err
		}
		pc := regs.Values[log.RIP]
		in, pauses := instructionAt(r.t.Process, pc)
		visits[pc]++
		if pauses {
			paused = steps
		}
		spins := visits[pc] > 1 && (states[general(regs)] || paused > latest[pc])
		latest[pc] = steps
		states[general(regs)] = true
		effort := max(visits[pc], 1+steps/64) // the longer the search, the less it asks for
		if !forCounter {
			effort = max(visits[pc]+1, 2+steps/16)
		}
		if !forCounter && pc == p.prefers {
			effort++
		}
		if visits[pc] > patientVisits { // the loop has no other place
			p.shunned = nil
		}
		quality := r.quality(pc, in)
		if slices.Contains(p.shunned, pc) {
			quality = 0
		}
		if quality > 0 && (effort+quality >= 5 || steps == maxSteps || p.tries > maxTries) {
			p.tries = 0
			return &site{pc: pc, gated: quality > 1, spins: spins}, nil
		}
		advanced := false
		if steps < maxSteps {
			if advanced, err = t.Advance(); err != nil {
				return nil, err
			}
		}
		switch {
		case advanced:
		case quality > 1 && len(r.live.Queued()) == 0:
			p.tries = 0
			return &site{pc: pc, gated: true, spins: spins}, nil
		default:
			p.tries++
			return nil, nil
		}
	}
}

// instructionAt decodes one, which has no length if that fails, and reports whether it is pause.
func instructionAt(m target.Memory, pc uint64) (in x86.Inst, pauses bool) {
	code := x86.Fetch(m, pc)
	in, _ = x86.Decode(code, pc, 64)
	return in, bytes.HasPrefix(code, []byte{0xf3, 0x90})
}

// quality says how good an instruction is to stop at: 0 if it will not do; 1 if only a trap can go there; 2 if a gate can;
// and 3 if that would displace it alone, so that nothing can ever jump into the gate.
func (r *Recorder) quality(pc uint64, in x86.Inst) int {
	displaced := func(c *counter) bool { return c.gated && pc-c.pc < jumpLen }
	overlaps := func(other uint64) bool { return other != pc && max(other, pc)-min(other, pc) < jumpLen }
	switch {
	case in.Repeats || r.inClock(pc) || r.t.Breaks(pc) || slices.ContainsFunc(r.preemption.counters, displaced):
		return 0
	case slices.ContainsFunc(r.preemption.sought, overlaps):
		return 0
	case !r.t.CanFilter(pc) || r.Resumes(pc):
		return 1
	case in.Len >= jumpLen:
		return 3
	}
	return 2
}

// jumpLen is the length of the jump to a gate.
const jumpLen = 5

// Resumes reports whether a signal has been taken inside a jump at an address. A handler that switches stacks, as Go's does, may come back there at any time.
// In a Go program that may have happened anywhere before the recording, so only an instruction as long as the jump is safe.
func (r *Recorder) Resumes(pc uint64) bool { return MayResumeInside(r.t, pc, r.preemption.interrupted) }

// MayResumeInside is Resumes, given where signals have been taken.
func MayResumeInside(t *control.Target, pc uint64, interrupted map[uint64]bool) bool {
	isGo := func(m *debuginfo.Module) bool { return m.File != nil && m.File.Section(".go.buildinfo") != nil }
	if in, _ := instructionAt(t.Process, pc); in.Len < jumpLen && slices.ContainsFunc(t.Program.Modules(), isGo) {
		return true
	}
	for inside := pc + 1; inside < pc+jumpLen; inside++ {
		if interrupted[inside] {
			return true
		}
	}
	return false
}
