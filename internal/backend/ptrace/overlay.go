//go:build linux && amd64

package ptrace

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/target"
)

// Overlay implements target.Recorder, as does Vacate.
func (p *process) Overlay(addr uint64, code []byte, asides []target.Aside) error {
	p.asides = append(p.asides, asides...)
	for _, a := range asides {
		p.journal.describe(asideCode, a.Start, a)
	}
	original := make([]byte, len(code))
	if err := p.Read(addr, original); err != nil {
		return err
	}
	p.journal.enter(change{kind: overlay, place: place{addr: addr}, before: original, after: code})
	return p.Write(addr, code)
}

func (p *process) Vacate(code target.Range) error {
	for _, t := range p.all() {
		err := t.stepWhile(func() bool { return code.Overlaps(t.pc(), 1) && p.breaks[t.pc()] == nil })
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveOverlays runs the thread out of code that is about to go. An overlay ends in a return, and does not block.
func (t *thread) leaveOverlays() error {
	return t.stepWhile(func() bool {
		for _, c := range t.process.journal.of(overlay) {
			if t.pc()-c.addr-1 < uint64(len(c.after)-1) {
				return true
			}
		}
		return t.aside() != nil
	})
}

// stepWhile steps the thread for as long as it is somewhere.
func (t *thread) stepWhile(inside func() bool) error {
	if t.settle() != nil || !inside() {
		return nil //nolint:nilerr // it has ended
	}
	if err := t.ready(); err != nil {
		return err
	}
	defer t.keepSignal()()
	t.sleeping, t.passed = false, 0
	for inside() {
		status, err := t.step()
		if err != nil {
			return err
		}
		if status != 0 {
			return t.report(status)
		}
	}
	return nil
}

// aside returns the one that the thread is in, or nil.
func (t *thread) aside() *target.Aside {
	for i, a := range t.process.asides {
		if t.pc() >= a.Start && t.pc() < a.End {
			return &t.process.asides[i]
		}
	}
	for i, a := range t.process.asides {
		var back [8]byte // the return address at the top of the stack tells whose call it is in
		if t.sp() >= a.Stack && t.sp() < a.StackEnd && t.process.readRaw(a.StackEnd-24, back[:]) == nil && binary.LittleEndian.Uint64(back[:])-a.Start < a.End-a.Start {
			return &t.process.asides[i]
		}
	}
	return nil
}
