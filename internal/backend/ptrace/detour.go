//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A stopped thread is never left inside a detour. It is taken back to the
// breakpoint, or on to the instruction whose copy it was about to run. In the
// latter case its passed field names the breakpoint, and pass puts it back.

// Diverted implements target.Detourer, as do Detours, Divert and Undivert.
func (p *process) Diverted(addr uint64) bool {
	return p.breaks[addr] != nil && p.breaks[addr].detour != nil
}

func (p *process) Detours() int { return len(p.detoured) }

func (p *process) Divert(d *target.Detour) error {
	b := p.breaks[d.Addr]
	if b == nil || b.hard || b.detour != nil {
		return errors.New("there is no trap to replace")
	}
	if p.hasStrangers() {
		return errors.New("a child that is not followed runs in the same memory")
	}
	for addr := d.Addr + 1; addr < d.Addr+uint64(d.Len); addr++ {
		if p.breaks[addr] != nil {
			return errors.New("another breakpoint is among the instructions that a jump would cover")
		}
	}
	if p.breaksShadowStack(d) {
		return errors.New("a call that a jump would cover cannot be made from elsewhere, since the program has a shadow stack")
	}
	if err := p.clearForDetour(d.Addr, uint64(d.Len)); err != nil {
		return err
	}
	var inside []*thread
	for _, t := range p.all() {
		if t.state == parked && t.where != atGroupStop {
			continue
		}
		if err := t.settle(); err != nil {
			return err
		}
		covered := t.pc()-d.Addr < uint64(d.Len)
		if covered && (t.signal != 0 || t.fault != 0) || slices.ContainsFunc(t.owed, func(r registers) bool { return r.pc() == d.Addr }) {
			return errors.New("a thread is taking a signal there")
		}
		if covered && t.pc() != d.Addr {
			inside = append(inside, t)
		}
	}
	if err := p.writeRaw(d.At, d.Code); err != nil {
		return err
	}
	p.journal.describe(detourCode, d.Addr, d)
	if err := p.replaceCode(d.Addr, jumpTo(d)); err != nil {
		return err
	}
	for _, t := range inside {
		t.passed = d.Addr
	}
	b.detour, p.detoured = d, slices.Insert(p.detoured, p.detoursBelow(d.At), b)
	return nil
}

func (p *process) Undivert(addr uint64) error {
	b := p.breaks[addr]
	if b == nil || b.detour == nil {
		return nil
	}
	for _, t := range p.all() {
		if t.where == atGroupStop || t.state == stopped {
			if t.settle() == nil { // otherwise it has ended
				t.leavePad()
			}
		}
	}
	b.detour, p.detoured = nil, slices.DeleteFunc(p.detoured, func(o *breakpoint) bool { return o == b })
	jump := p.journal.code(addr)
	var err error
	if p.gone == nil && p.intact(jump) { // otherwise the code has been unloaded or rewritten, and the jump with it
		err = p.writeRaw(addr, append([]byte(trap), jump.before[len(trap):]...))
	}
	p.journal.strike(detourCode, jump.place)
	p.journal.enter(change{kind: breakCode, place: jump.place, before: jump.before[:len(trap)], after: []byte(trap)})
	return err
}

// hasStrangers reports whether a child that is not followed runs in the process's memory. A detour would count its hits.
func (p *process) hasStrangers() bool { return len(p.guests) > 0 && !p.follow }

func (p *process) undivertAll() (err error) {
	for _, b := range slices.Clone(p.detoured) {
		err = errors.Join(err, p.Undivert(b.addr))
	}
	return err
}

// undivertRange makes traps of the detours that displace any of a range.
func (p *process) undivertRange(addr, size uint64) (err error) {
	if p.ours(addr) { // only the program's own code is displaced
		return nil
	}
	for _, b := range slices.Clone(p.detoured) {
		if addr-b.addr < uint64(b.detour.Len) || b.addr-addr < size {
			err = errors.Join(err, p.Undivert(b.addr))
		}
	}
	return err
}

// inDetour returns the breakpoint in whose detour the thread is, and how far.
func (t *thread) inDetour() (*breakpoint, int) {
	if i := t.process.detoursBelow(t.pc() + 1); i > 0 {
		b := t.process.detoured[i-1]
		if offset := t.pc() - b.detour.At; offset < uint64(len(b.detour.Code)) {
			return b, int(offset)
		}
	}
	return nil, 0
}

// detoursBelow returns how many detours start below an address. They are kept in that order.
func (p *process) detoursBelow(addr uint64) int {
	i, _ := slices.BinarySearchFunc(p.detoured, addr, func(b *breakpoint, addr uint64) int { return cmp.Compare(b.detour.At, addr) })
	return i
}

// raised reports whether the signal at hand comes from an instruction.
func (t *thread) raised(sig unix.Signal) bool { return faults>>(sig-1)&1 != 0 && t.signalCode() > 0 }

// detourTrap returns the breakpoint whose detour has trapped or faulted while deciding, if that is what a signal means.
func (t *thread) detourTrap(sig unix.Signal) *breakpoint {
	b, offset := t.inDetour()
	if b == nil || offset >= b.detour.Passed || !t.raised(sig) {
		return nil
	}
	t.leaveDetour()
	return b
}

// noteDetour makes sure that a thread which has been put among displaced instructions goes on in their copies.
func (t *thread) noteDetour() {
	for _, b := range t.process.detoured {
		if t.pc()-b.addr-1 < uint64(b.detour.Len-1) {
			t.passed = b.addr
		}
	}
}

// rejoin puts a thread that has passed a breakpoint among its detour's copies.
func (t *thread) rejoin(d *target.Detour) {
	if i := slices.IndexFunc(d.Copies, func(c target.Copy) bool { return c.PC == t.pc() }); i >= 0 && t.pc()-d.Addr < uint64(d.Len) {
		t.setPC(d.At + uint64(d.Copies[i].Offset))
	}
}

// stepOut runs the rest of the displaced instructions before the signal at hand
// is taken, since its handler could not return to them. If they will not be
// run, the detour is marked to go.
func (t *thread) stepOut(b *breakpoint) error {
	const enough = 16
	if !t.raised(t.signal) {
		defer t.keepSignal()()
		t.rejoin(b.detour)
		t.passed = 0
		for range enough {
			status, err := t.step()
			if err != nil {
				return err
			}
			if status != 0 && (!status.Stopped() || status>>16 != 0) {
				return t.report(status)
			}
			if t.reportWatches(); status != 0 { // a fault, which will come again
				break
			}
			if in, _ := t.inDetour(); in == nil {
				return nil
			}
		}
		if err := t.fetch(); err != nil {
			return err
		}
		t.leaveDetour()
	}
	t.spoils = true
	return nil
}

// needsTrap reports whether the thread can go on only if no detour displaces its instruction.
func (t *thread) needsTrap() bool {
	return t.dissolves != nil || len(t.process.detoured) > 0 && (t.spoils || t.stepping || t.fault != 0)
}
