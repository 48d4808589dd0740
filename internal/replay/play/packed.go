package play

import (
	"fmt"
	"math"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/hot"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// The records that are packed between two events are replayed by the copy's own agent where it can, and otherwise here.

// feed starts on the records before the next event, of which some bytes may have been replayed.
func (p *Player) feed(taken int) {
	p.packed, p.taken = p.log.PackedBefore(p.pos), taken
	p.replica.Feed(p.packed)
	p.replica.Seek(taken, 0)
}

func (p *Player) hasRecords() bool { return p.taken < len(p.packed) }

// awaitsRecord reports whether no task is running, and a record says which goes on.
func (p *Player) awaitsRecord() bool {
	t := p.tasks[p.current]
	return p.hasRecords() && (t == nil || t.calling)
}

// limit keeps the agent from the record that comes just before a goal.
func (p *Player) limit() int {
	if p.Minds() {
		return 0
	}
	limit := len(p.packed) + 1
	for _, g := range p.goals {
		if g.Pos == p.pos && g.Taken >= p.taken && !g.Reached {
			limit = min(limit, g.Taken)
		}
	}
	return limit
}

// follow takes in what the agent has replayed.
func (p *Player) follow() {
	if p.replica == nil {
		return
	}
	taken, holder := p.replica.Taken()
	if taken == p.taken {
		return
	}
	p.taken, p.unmoved = taken, false
	p.switchTo(holder.ID())
}

// switchTo notes that the current task has gone into a call, and that one has come out of its own.
func (p *Player) switchTo(id int) {
	if last := p.tasks[p.current]; last != nil {
		last.calling = true
	}
	t := p.tasks[id]
	p.current, t.calling, t.unsettled = id, false, nil
}

// unpack applies the next record, given the call that the current task has come to, or nil if no task is running.
func (p *Player) unpack(now *log.Call) error {
	e, err := p.applyRecord(now)
	if err != nil {
		return err
	}
	if now != nil && !hot.Off() && p.sites.Note(now) {
		hot.Delegate(p.t, p.replica, now.PC)
	}
	if err := p.arm(); err != nil {
		return err
	}
	return p.tell(e)
}

// applyRecord is the part of unpack that changes the tasks and memory. It returns the record as an event.
func (p *Player) applyRecord(now *log.Call) (*log.Event, error) {
	r, err := agent.Decode(p.packed[p.taken:])
	if err != nil {
		return nil, err
	}
	if err := p.match(now, r); err != nil {
		return nil, err
	}
	t := p.tasks[r.Thread]
	if t == nil {
		return nil, fmt.Errorf("the log has a call of thread %d, which the replay lacks", r.Thread)
	}
	e := eventOf(r)
	if err := p.endCall(t, e); err != nil {
		return nil, err
	}
	p.switchTo(r.Thread)
	p.taken, p.unmoved, p.fault = p.taken+r.Size, true, 0
	p.replica.Seek(p.taken, 0)
	p.t.Cache.Drop()
	return e, nil
}

func eventOf(r agent.Record) *log.Event {
	return &log.Event{Kind: log.Return, Task: r.Thread, Result: r.Result, Writes: r.Writes()}
}

// match fails unless a record is of a call.
func (p *Player) match(now *log.Call, r agent.Record) error {
	if now == nil && r.Number == agent.NoCall {
		return nil
	}
	if now == nil {
		return p.diverged("waited")
	}
	did := fmt.Sprintf("called %s at %#x", now.Name(), now.PC)
	call := syscalls.PlainCall(now.Number, now.Args)
	switch {
	case now.Number != r.Number || now.Compat || call == nil:
		return p.diverged(did)
	case p.Altered && call.Sends != syscalls.None: // what a trial prints does not matter
	case agent.Sum(call, now.Args, p.replica) != r.Sum:
		return p.diverged(did + " with other arguments or data")
	}
	return nil
}

// endCall gives a task what its call has brought.
func (p *Player) endCall(t *task, e *log.Event) error {
	const stepFlag = 0x100
	if err := p.replica.Mount(t.Task); err != nil {
		return err
	}
	p.t.Select(t.Task)
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	var c target.Context
	c.Set(log.RAX, e.Result)
	c.Set(log.R11, regs.Values[log.R11]&^stepFlag)
	c.Set(arch.OrigAX, math.MaxUint64)
	if err := t.SetContext(&c); err != nil {
		return err
	}
	return p.write(e.Writes)
}
