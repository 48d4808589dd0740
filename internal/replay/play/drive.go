package play

import (
	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A Driver applies the log to a replay whose code someone else runs, with no breakpoints. The player must just have been started.
type Driver struct{ p *Player }

// Drive returns its Driver.
func (p *Player) Drive() Driver { return Driver{p} }

// Replica returns the process, which is another after an event that has a Bridge.
func (d Driver) Replica() target.Replica { return d.p.replica }

// Current returns the task that ran last, or nil if that has gone.
func (d Driver) Current() (id int, _ target.Task) {
	if t := d.p.tasks[d.p.current]; t != nil {
		return d.p.current, t.Task
	}
	return d.p.current, nil
}

// Next returns the event that is to come, or nil.
func (d Driver) Next() *log.Event { return d.p.next() }

// Upcoming is Next, or a record that comes first, as an event. It is given any system call that the current task has started.
func (d Driver) Upcoming(now *log.Call) *log.Event {
	p := d.p
	if now != nil {
		p.tasks[p.current].call = now
	}
	r, err := agent.Decode(p.packed[p.taken:])
	if err != nil || p.tasks[r.Thread] == nil {
		return p.next()
	}
	e := eventOf(r)
	e.Call = p.tasks[r.Thread].latestCall()
	return e
}

// latestCall returns the one that a Driver has last seen the task start, or else the one that it was in at the checkpoint; or nil.
func (t *task) latestCall() *log.Call {
	if t.call != nil {
		return t.call
	}
	regs, err := t.Regs()
	if err != nil || int64(regs.Values[arch.OrigAX]) < 0 {
		return nil
	}
	return log.CallOf(target.Stop{ID: int(regs.Values[arch.OrigAX])}, regs)
}

// Checkpoint returns one that an event refers to.
func (d Driver) Checkpoint(id log.CheckpointID) *log.Checkpoint { return d.p.log.Checkpoint(id) }

// Before reports whether no event or record lies between the replay and a checkpoint.
func (d Driver) Before(c *log.Checkpoint) bool { return c.Pos == d.p.pos && c.Taken == d.p.taken }

// Past reports whether the replay has applied one that comes after a checkpoint.
func (d Driver) Past(c *log.Checkpoint) bool {
	return c.Pos < d.p.pos || c.Pos == d.p.pos && c.Taken < d.p.taken
}

// Waiting reports whether an event or a record is to be applied before any instruction runs.
func (d Driver) Waiting() bool { return d.p.immediate() != nil || d.p.awaitsRecord() }

// HasRecords reports whether some come before the next event.
func (d Driver) HasRecords() bool { return d.p.hasRecords() }

// Apply applies that, or the event to whose point the current task has come.
func (d Driver) Apply() (*log.Event, error) {
	p := d.p
	if p.awaitsRecord() {
		return p.applyRecord(nil)
	}
	e := p.next()
	if e == nil || p.hasRecords() {
		return nil, p.diverged("come to its next event")
	}
	err := p.change(e)
	p.unmoved, p.fault = true, 0
	return e, err
}

// Call applies the event or the record of the system call that the current task has started.
func (d Driver) Call(now *log.Call) (*log.Event, error) {
	if d.p.hasRecords() {
		return d.p.applyRecord(now)
	}
	if err := d.p.matchEvent(now); err != nil {
		return nil, err
	}
	return d.Apply()
}

// Arrivals returns how often an address had been passed since the last event, when the replay was started or last told.
func (d Driver) Arrivals(pc uint64) int { return d.p.arrivals[pc] }

// Ran says that the current task has run, and how often since the last event it has now passed the addresses that are counted.
func (d Driver) Ran(arrivals map[uint64]int) { d.p.unmoved, d.p.arrivals = false, arrivals }

// Faulted says that the instruction that the current task is at has faulted.
func (d Driver) Faulted(pc uint64) { d.p.fault = pc }

// IsAt reports whether the replay is at a goal, whose Words it may add to.
func (d Driver) IsAt(g *Goal) (bool, error) { return d.p.IsAt(g) }

// Words returns some that the goal has, and that told it from the candidates so far.
func (g *Goal) Words() map[uint64]uint64 { return g.words }

// Compare is that of the Player.
func (d Driver) Compare(c *log.Checkpoint) error { return d.p.Compare(c) }

// Diverged returns the error of a replay that did something other than its log has next.
func (d Driver) Diverged(did string) error { return d.p.diverged(did) }

// Refresh brings the target's view of the process up to date.
func (d Driver) Refresh() error { return d.p.SetAudience(d.p.audience) }

// RoundsTo returns how many rounds of a string instruction would take some general registers to others, or 0 if none would.
func RoundsTo(from, to []uint64) uint64 {
	if !leadsTo(from, to) {
		return 0
	}
	return from[log.RCX] - to[log.RCX]
}
