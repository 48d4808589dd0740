package patch

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/target"
)

const shortJumpLen = 2

// A Body is a function in which probes are to be reached by jumps.
type Body struct {
	// Instructions are consecutive, and may go on into the padding after the function.
	Instructions []scan.Instruction
	// Entered reports whether control can arrive at an instruction other than from the one before.
	Entered func(addr uint64) bool
	// Taken reports whether an instruction must stay where it is.
	Taken func(addr uint64) bool
}

// A Layout is the instructions that the jumps to a function's probes displace.
//
// A jump needs five bytes, into which nothing else leads. It goes at its probe if it can, and otherwise before: a return has one byte, and is probed
// among the copies. Where there are only two, as at a shared "leave; ret", a short jump leads to room made by displacing ten nearby.
type Layout struct {
	Probes []uint64
	covers []cover
}

// Calls returns how many calls the layout displaces, other than those that are probed themselves.
func (l *Layout) Calls() (n int) {
	for _, c := range l.covers {
		if last := c.insts[len(c.insts)-1]; last.Flow == x86.Call && !slices.Contains(l.Probes, last.Addr) {
			n++
		}
	}
	return n
}

// A cover is a run of instructions that is displaced.
type cover struct {
	insts []scan.Instruction
	relay uint64 // the address of the cover whose short jump leads here, or 0
}

// A span is the instructions of a Body from one index up to another.
type span struct {
	from, to int
	relay    uint64
}

// planner has the spans that are settled so far.
type planner struct {
	Body
	// The return from a call that has been displaced is mispredicted, so one is covered only for the probes that have no other way.
	needsCall map[uint64]bool

	dead  []bool // the instruction is padding that nothing reaches
	spans []span // in order
}

// Place returns the layout for some probes, given in order, and why it leaves out those that it does. No jump covers those.
func Place(b Body, probes []uint64) (*Layout, map[uint64]error) {
	refused, taken := map[uint64]error{}, b.Taken
	b.Taken = func(addr uint64) bool { return refused[addr] != nil || taken(addr) }
	needsCall := map[uint64]bool{}
	for {
		p := &planner{Body: b, needsCall: needsCall}
		addr, err := p.plan(probes)
		if err == nil {
			return p.layout(probes), refused
		}
		if !needsCall[addr] {
			needsCall[addr] = true
			continue
		}
		refused[addr] = err
		probes = slices.DeleteFunc(slices.Clone(probes), func(o uint64) bool { return o == addr })
	}
}

// plan covers all probes, or returns the first that it cannot.
func (p *planner) plan(probes []uint64) (uint64, error) {
	p.dead = make([]bool, len(p.Instructions))
	for i, in := range p.Instructions {
		p.dead[i] = i > 0 && (p.dead[i-1] || p.Instructions[i-1].Ends) && in.Pads() && !p.Entered(in.Addr)
	}
	for _, addr := range probes {
		if err := p.cover(addr); err != nil {
			return addr, err
		}
	}
	for _, s := range slices.Clone(p.spans) {
		addr := p.Instructions[s.from].Addr
		first, _ := slices.BinarySearch(probes, addr)
		if p.size(s) < jumpLen && !p.makeRelay(addr, probes[first]) {
			return probes[first], errNoRoom
		}
	}
	return 0, nil
}

func (p *planner) size(s span) int {
	return int(p.Instructions[s.to-1].End() - p.Instructions[s.from].Addr)
}

// displaceable reports whether an instruction does the same in a copy, where it may be stepped.
func (p *planner) displaceable(i int) bool {
	in := p.Instructions[i]
	return !p.dead[i] && movable(in) && !in.Repeats && !in.MovesFlags() && in.Bytes[0] != 0xcc && !p.Taken(in.Addr)
}

func (p *planner) calls(i int) bool { return p.Instructions[i].Flow == x86.Call }

// joins reports whether one jump may cover both an instruction and the one before it.
func (p *planner) joins(i int) bool {
	if i <= 0 || i >= len(p.Instructions) {
		return false
	}
	if p.dead[i] {
		return !p.Taken(p.Instructions[i].Addr)
	}
	before := p.Instructions[i-1]
	return p.displaceable(i-1) && p.displaceable(i) && !before.Ends && before.Flow != x86.Call && !p.Entered(p.Instructions[i].Addr)
}

func (p *planner) cover(addr uint64) error {
	i, found := slices.BinarySearchFunc(p.Instructions, addr, func(in scan.Instruction, addr uint64) int { return cmp.Compare(in.Addr, addr) })
	last := len(p.spans) - 1
	switch {
	case !found:
		return errNoInstruction
	case p.Taken(addr):
		return errors.New("a breakpoint is there")
	case !p.displaceable(i):
		return errFixed
	case last >= 0 && i < p.spans[last].to:
		return nil
	}
	s := span{from: i, to: i + 1}
	for p.size(s) < jumpLen && p.joins(s.to) && (p.needsCall[addr] || !p.calls(s.to)) {
		s.to++
	}
	for p.size(s) < jumpLen && p.joins(s.from) {
		s.from--
		if last >= 0 && s.from < p.spans[last].to {
			s.from, p.spans, last = p.spans[last].from, p.spans[:last], last-1
		}
	}
	if p.size(s) < shortJumpLen {
		return errNoRoom
	}
	p.spans = append(p.spans, s)
	return nil
}

// makeRelay finds room for a second jump within reach of a short one: in a span that there is, or else in a new one.
func (p *planner) makeRelay(short, probe uint64) bool {
	reaches := func(i int) bool {
		distance := int64(p.Instructions[i].Addr + target.RelayOffset - (short + shortJumpLen))
		return distance == int64(int8(distance))
	}
	for n, s := range p.spans {
		if s.relay == 0 && p.size(s) >= jumpLen && reaches(s.from) && p.widen(&s, n+1, probe) {
			p.spans[n] = span{s.from, s.to, short}
			return true
		}
	}
	next := 0
	for i := range p.Instructions {
		for next < len(p.spans) && p.spans[next].to <= i {
			next++
		}
		free := next == len(p.spans) || i < p.spans[next].from
		if s := (span{i, i + 1, short}); free && reaches(i) && p.displaceable(i) && p.widen(&s, next, probe) {
			p.spans = slices.Insert(p.spans, next, s)
			return true
		}
	}
	return false
}

// widen makes a span long enough for two jumps, short of the span with some index, and reports whether it could.
func (p *planner) widen(s *span, next int, probe uint64) bool {
	for p.size(*s) < 2*jumpLen {
		if !p.joins(s.to) || p.calls(s.to) && !p.needsCall[probe] || next < len(p.spans) && s.to == p.spans[next].from {
			return false
		}
		s.to++
	}
	return true
}

func (p *planner) layout(probes []uint64) *Layout {
	l := &Layout{Probes: probes}
	for _, s := range p.spans {
		l.covers = append(l.covers, cover{slices.Clone(p.Instructions[s.from:s.to]), s.relay})
	}
	return l
}
