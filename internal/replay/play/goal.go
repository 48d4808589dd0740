package play

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A Goal is a moment that a replay is to find again, with no instruction counter. Between two events
// a program is a function of its registers and memory, so the moment is the one at which those are the
// goal's. A gate compares the registers, and the words that told earlier candidates apart; only what
// passes it is compared in full. A moment that is known by its place in the log is compared too, to be sure.
type Goal struct {
	*log.Checkpoint
	Found func() error
	Share bool // the breakpoints at the goal see the arrival too

	Reached bool

	event   bool // it is the point of the next event, and goes when that has come
	words   map[uint64]uint64
	differs uint64 // where the last candidate did, though its registers were right
	passes  int
	repeats bool // the goal is inside a repeated string instruction
	trap    *control.Breakpoint
}

// Where xsave has the x87 and SSE registers.
const firstFloat, firstVector, vectorsEnd = 32, 160, 416

// AddGoal has the replay look out for another.
func (p *Player) AddGoal(g *Goal) error {
	p.goals = append(p.goals, g)
	if p.prepared {
		p.replica.Requeue(target.Stop{Kind: target.Scheduled})
		return p.arm()
	}
	return nil
}

// DropGoals forgets them all. The point of the next event is looked for afresh, unless it is being counted.
func (p *Player) DropGoals() error {
	err := p.disarm()
	p.goals, p.prepared = nil, p.prepared && p.next() != nil && p.next().At.Kind == log.AtCount
	return err
}

// ahead reports whether a goal is yet to be found, and comes before the next event or record.
func (p *Player) ahead(g *Goal) bool { return g.Pos == p.pos && g.Taken == p.taken && !g.Reached }

func (p *Player) reach(g *Goal) error {
	g.Reached = true
	return g.Found()
}

// meetImmediate finds the goals that lie between the last event and the next with no instruction run.
func (p *Player) meetImmediate() (met bool, err error) {
	return p.meet(func(g *Goal) bool { return g.At.Kind == log.Immediately || p.immediate() != nil })
}

// meetFault finds those at the fault that has just come.
func (p *Player) meetFault() (met bool, err error) {
	return p.meet(func(g *Goal) bool { return g.At.Kind == log.AtFault && g.At.PC == p.fault })
}

// meet reaches the goals that are known to be here by their place in the log.
func (p *Player) meet(here func(*Goal) bool) (met bool, err error) {
	for _, g := range p.goals {
		if !p.ahead(g) || !here(g) {
			continue
		}
		if err := p.Compare(g.Checkpoint); err != nil {
			return false, err
		}
		if err := p.reach(g); err != nil {
			return true, err
		}
		met = true
	}
	return met, nil
}

// meetLeaving finds one at which the replay is already, past the trap that would say so.
func (p *Player) meetLeaving() (met bool, err error) {
	for _, g := range slices.Backward(p.goals) {
		if !p.ahead(g) || g.At.Kind != log.AtState {
			continue
		}
		t := p.tasks[p.current]
		regs, err := t.Regs()
		if err != nil {
			return false, err
		}
		if regs.Values[log.RIP] != g.At.PC {
			continue
		}
		now, err := t.Context()
		if err != nil {
			return false, err
		}
		if !now.Passed || g.passes > 0 { // a trap has just let it pass
			continue
		}
		there, err := p.advanceTo(g)
		if err != nil {
			return false, err
		}
		if there && !p.overtakes(g) {
			return true, p.reach(g)
		}
	}
	return false, nil
}

// test puts first what is likeliest to differ. It is nil if every arrival must trap.
func (g *Goal) test() *ir.Expr {
	if g.At.Trap {
		return nil
	}
	c, all := g.Context(), ir.Int(1)
	for n := range log.RIP {
		all = ir.Reg(ir.Vector0 + n).Is(binary.LittleEndian.Uint64(c.Vectors[firstVector+16*n:])).And(all)
	}
	for n := log.RIP - 1; n >= 0; n-- {
		if !g.repeats || !changesInString(n) {
			all = ir.Reg(n).Is(c.Values[n]).And(all)
		}
	}
	for addr, v := range g.words {
		if !g.repeats {
			all = ir.Bits(addr).At(8).Is(v).And(all)
		}
	}
	return all
}

func changesInString(register int) bool {
	return register == log.RCX || register == log.RSI || register == log.RDI
}

// arm sets traps for the goals that come before the next event.
func (p *Player) arm() error {
	for _, g := range p.goals {
		if !p.ahead(g) || g.At.Kind != log.AtState || g.trap != nil {
			continue
		}
		code := make([]byte, 4)
		_ = p.replica.Read(g.At.PC, code) // code that is not there yet repeats nothing
		in, _ := x86.Decode(code, g.At.PC, 64)
		g.repeats = in.Repeats
		if err := p.makeRoom(g.At.PC); err != nil {
			return err
		}
		if err := p.armOne(g); err != nil {
			return err
		}
	}
	return nil
}

func (p *Player) armOne(g *Goal) (err error) {
	g.trap, err = p.t.When(g.At.PC, g.test(), func(*control.Frame) error {
		if !p.ahead(g) {
			return nil
		}
		known := len(g.words)
		switch there, err := p.advanceTo(g); {
		case err != nil:
			return err
		case there && p.overtakes(g):
		case there:
			if !g.Share {
				p.t.SkipHit()
			}
			return p.reach(g)
		case len(g.words) != known:
			if err := g.trap.Remove(); err != nil {
				return err
			}
			return p.armOne(g)
		}
		return nil
	})
	return err
}

// overtakes reports whether to pass the point of the next event once more, since another goal comes before it.
// A loop that only waits comes to the same state in every round, and that goal may be later in the round.
func (p *Player) overtakes(g *Goal) bool {
	const enough = 4
	if !g.event || g.passes == enough || !slices.ContainsFunc(p.goals, func(o *Goal) bool { return o != g && p.ahead(o) }) {
		return false
	}
	g.passes++
	return true
}

// disarm takes the traps away, since an event has come.
func (p *Player) disarm() (err error) {
	if p.generated != nil {
		err, p.generated = p.generated.Remove(), nil
	}
	for _, g := range p.goals {
		if g.trap != nil {
			err, g.trap = errors.Join(err, g.trap.Remove()), nil
		}
	}
	p.goals = slices.DeleteFunc(slices.Clone(p.goals), func(g *Goal) bool { return g.event })
	return err
}

// advanceTo is IsAt, but first runs as much of a string instruction as had been run at the goal.
func (p *Player) advanceTo(g *Goal) (bool, error) {
	if g.repeats {
		regs, err := p.tasks[p.current].Regs()
		if err != nil {
			return false, err
		}
		if leadsTo(regs.Values[:log.General], g.Context().Values[:log.General]) {
			err := p.replica.Repeat(g.Context().Values[log.RCX])
			p.t.Cache.Drop()
			if err != nil {
				return false, err
			}
		}
	}
	return p.IsAt(g)
}

// leadsTo reports whether some rounds of a string instruction could take one set of registers to another.
func leadsTo(from, to []uint64) bool {
	rounds := from[log.RCX] - to[log.RCX]
	if from[log.RCX] <= to[log.RCX] {
		return false
	}
	for n := range from {
		moved := max(to[n], from[n]) - min(to[n], from[n])
		steady := moved%rounds == 0 && slices.Contains([]uint64{1, 2, 4, 8}, moved/rounds)
		if moved != 0 && (!changesInString(n) || !steady) {
			return false
		}
	}
	return true
}

// IsAt reports whether the replay is at a goal.
func (p *Player) IsAt(g *Goal) (bool, error) {
	p.follow()
	switch {
	case g.Pos != p.pos || g.Taken != p.taken:
		return false, nil
	case g.At.Kind == log.AtFault:
		return p.fault == g.At.PC, nil
	case g.At.Kind == log.Immediately && p.unmoved:
		return true, nil
	case p.tasks[p.current] == nil || g.Context() == nil || g.Image == nil:
		return false, nil
	}
	t, goal := p.tasks[p.current], g.Context()
	regs, err := t.Regs()
	if err != nil || !slices.Equal(regs.Values[:log.General], goal.Values[:log.General]) {
		return false, err
	}
	if p.Clock != nil && g.Hits != log.Uncounted && p.Clock.Hits != g.Hits && (!goal.Passed || p.Clock.Hits+1 != g.Hits) {
		return false, nil
	}
	if same, err := p.hasMemoryOf(g); err != nil || !same {
		return false, err
	}
	now, err := t.Context()
	return err == nil && p.sameFlags(now, goal) && sameVectors(now, goal), err
}

// sameFlags ignores flags that will never be read, which a gate may have changed in one run and not in the other.
func (p *Player) sameFlags(a, b *target.Context) bool {
	return (a.Values[log.Flags]^b.Values[log.Flags])&x86.StatusFlags == 0 || x86.FlagsDead(p.replica, a.Values[log.RIP])
}

func sameVectors(a, b *target.Context) bool {
	return bytes.Equal(a.Vectors[firstFloat:vectorsEnd], b.Vectors[firstFloat:vectorsEnd])
}

// hasMemoryOf compares the replay's memory with a goal's, and learns some words that tell them apart.
func (p *Player) hasMemoryOf(g *Goal) (bool, error) {
	const learnAtOnce, learnAtMost = 4, 256
	if g.words == nil {
		g.words = map[uint64]uint64{}
		if g.ClockData != 0 { // a loop that waits for the time to change may leave no other trace
			g.words[g.ClockData+patch.ClockUsed] = word(g.Image, g.ClockData+patch.ClockUsed)
		}
	}
	for addr, v := range g.words {
		if word(p.replica, addr) != v {
			return false, nil
		}
	}
	if p.Altered { // its memory is meant to differ
		return true, nil
	}
	differences, err := p.differences(g.Checkpoint, learnAtOnce)
	for _, addr := range differences {
		g.differs = addr
		if len(g.words) < learnAtMost {
			g.words[addr] = word(g.Image, addr)
		}
	}
	return len(differences) == 0, err
}

// word reads one, or gives 0 if it is not there.
func word(m target.Memory, addr uint64) uint64 {
	var p [8]byte
	if m.Read(addr, p[:]) != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(p[:])
}
