package control

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A counter is what lets a breakpoint count hits without stopping for them.
type counter struct {
	holds  string
	filter Filter
	stopAt int

	alarmAt int
	alarm   func() error

	// addr is that of the count and the limit in the target, or 0. The count
	// there is ahead of Hits while the target runs.
	addr uint64
}

const cellSize = 16

// Never is a hit that does not come.
const Never = math.MaxInt

// Count sets a breakpoint that counts its hits, inside the target where it can. The handler
// runs only from the hit that StopAt names on, and where the C expression holds, unless that is empty, is not true.
func (t *Target) Count(where, holds string, handler Handler) (*Breakpoint, error) {
	return t.count(&Breakpoint{handler: handler, inherit: func(c *Target) (*Breakpoint, error) { return c.Count(where, holds, handler) }}, where, holds)
}

// CountOwn is Count for an analysis. It is no error if the program lacks the place, which a later one may have.
func (t *Target) CountOwn(where, holds string, handler Handler) (*Breakpoint, error) {
	return t.count(&Breakpoint{handler: handler, Own: true}, where, holds)
}

func (t *Target) count(b *Breakpoint, where, holds string) (_ *Breakpoint, err error) {
	if b.spec, err = parseSpec(where); err != nil {
		return nil, err
	}
	b.target, b.counter = t, &counter{holds: holds, stopAt: Never, alarmAt: Never}
	if _, err := t.set(b); err != nil {
		return nil, err
	}
	t.breaks.counters = append(t.breaks.counters, b)
	if err := t.watchExec(); err != nil {
		return b, err
	}
	if _, ok := t.Process.(target.Reporter); ok {
		return b, t.subscribe()
	}
	return b, nil
}

// A Filter returns code that a gate at a place can run, and that is true at the hits which need no handler.
type Filter func(*debuginfo.Place) (*ir.Expr, error)

// SetFilter replaces what a counting breakpoint was told holds. The handler runs at each hit that the filter does not let
// through, and so at all of them if there can be no gate. With nil it runs only as StopAt says.
func (b *Breakpoint) SetFilter(filter Filter) {
	b.counter.holds, b.counter.filter = "", filter
	for _, s := range b.sites {
		s.holds = nil
		b.target.gates.touch(s.PC)
	}
}

// refilter has the filters made afresh, since the code that they call may have gone.
func (t *Target) refilter() {
	for _, b := range t.breaks.counters {
		if b.counter.filter != nil {
			b.SetFilter(b.counter.filter)
		}
	}
}

// compileHolds prepares a site's part of what holds. For an analysis, what cannot be compiled is never true: its
// handler may be able to make the calls, and a place of the same name in another library may never be reached.
func (s *site) compileHolds(text string, analysis bool) (err error) {
	if s.holds, err = cexpr.CompileTest(text, s.Place); err != nil && analysis {
		s.holds, err = cexpr.CompileTest("0", s.Place)
	}
	return err
}

// CountAt sets a counting breakpoint of the caller's own at an address. From the hit that StopAt names on, it ends the run.
// With trap set no gate is made, since the program may jump into the instructions that one would displace.
func (t *Target) CountAt(addr uint64, trap bool) (*Breakpoint, error) {
	b := &Breakpoint{target: t, internal: true, bare: true, trapOnly: trap, counter: &counter{stopAt: Never, alarmAt: Never}}
	if err := b.insert(&site{Site: debuginfo.Site{Place: t.barePlace(addr)}}); err != nil {
		return nil, err
	}
	t.breaks.all, t.breaks.counters = append(t.breaks.all, b), append(t.breaks.counters, b)
	return b, nil
}

// cell returns the address of the count and the limit.
func (b *Breakpoint) cell(d target.Detourer, near uint64) (_ uint64, err error) {
	c := b.counter
	if c.addr == 0 {
		if c.addr, err = d.Reserve(near, cellSize, false); err == nil {
			err = errors.Join(b.SetHits(b.Hits), b.StopAt(c.stopAt))
		}
	}
	return c.addr, err
}

// forgetCell is called when the counter's memory is no longer to be used.
func (b *Breakpoint) forgetCell() {
	if d, ok := b.target.Process.(target.Detourer); ok && b.counter.addr != 0 {
		d.Release(b.counter.addr, cellSize, false)
	}
	b.counter.addr = 0
}

func (b *Breakpoint) writeCell(offset uint64, n int) error {
	if b.counter.addr == 0 || b.target.ended != nil {
		return nil
	}
	p := b.target.Process
	err := target.Write(p, b.counter.addr+offset, binary.LittleEndian.AppendUint64(nil, uint64(n)))
	if err != nil && (b.target.state != halted || p.Read(0, nil) != nil) {
		return nil //nolint:nilerr // the cell has gone with an exit or an exec, of which Run has yet to hear
	}
	return err
}

// SetHits changes the count of a stopped target's counting breakpoint.
func (b *Breakpoint) SetHits(n int) error {
	b.Hits = n
	return b.writeCell(0, n)
}

// StopAt has a counting breakpoint's handler run at that hit and all later ones. The target may be running.
func (b *Breakpoint) StopAt(hit int) error {
	b.counter.stopAt = hit
	return b.writeCell(8, min(hit, b.counter.alarmAt))
}

// StopsAt reports whether StopAt has named that hit or an earlier one.
func (b *Breakpoint) StopsAt(hit int) bool { return b.counter.stopAt <= hit }

// Alarm has ring run once, just before a counting breakpoint's numbered hit, or its next if that has passed. That arrival is then
// not a hit. The target may be running.
func (b *Breakpoint) Alarm(hit int, ring func() error) error {
	b.counter.alarmAt, b.counter.alarm = hit, ring
	return b.StopAt(b.counter.stopAt)
}

func (b *Breakpoint) ringsNext() bool { return b.Hits+1 >= b.counter.alarmAt }

// ReadCounts brings the Hits of counting breakpoints up to date. That happens by itself when the target stops.
func (t *Target) ReadCounts() {
	var word [8]byte
	for _, b := range t.breaks.counters {
		if b.counter.addr != 0 && t.Process.Read(b.counter.addr, word[:]) == nil {
			b.Hits = int(binary.LittleEndian.Uint64(word[:]))
		}
	}
}

// count takes a hit of a counting breakpoint, and reports whether the handler is to run.
func (s *site) count(f *Frame) (bool, error) {
	b, c := s.breakpoint, s.breakpoint.counter
	if ring := c.alarm; b.ringsNext() {
		b.target.SkipHit()
		return false, errors.Join(b.Alarm(Never, nil), ring())
	}
	if err := b.SetHits(b.Hits + 1); err != nil || b.Hits >= c.stopAt || s.holds == nil {
		return b.Hits >= c.stopAt || c.filter != nil, err
	}
	holds, err := s.holds.Value(f)
	return err != nil || holds == 0, nil //nolint:nilerr // the handler is to find out what is wrong
}

func (b *Breakpoint) removeCounter() {
	if t := b.target; b.counter != nil {
		b.forgetCell()
		t.breaks.counters = slices.DeleteFunc(t.breaks.counters, func(o *Breakpoint) bool { return o == b })
	}
}

// restoreCounts undoes what has been counted since the counts were read.
func (t *Target) restoreCounts() {
	for _, b := range t.breaks.counters {
		_ = b.SetHits(b.Hits) // the target may have died
	}
}
