//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/cqct/cqct/internal/target"
)

// Overlay implements target.Recorder, as does Vacate.
func (p *process) Overlay(addr uint64, code []byte, asides []target.Aside) error {
	p.asides = append(p.asides, asides...)
	original := make([]byte, len(code))
	if err := p.Read(addr, original); err != nil {
		return err
	}
	if p.overlays == nil {
		p.overlays = map[uint64][]byte{}
	}
	p.overlays[addr] = original
	return p.Write(addr, code)
}

func (p *process) Vacate(code target.Range) error {
	for _, t := range p.all() {
		err := t.stepWhile(func() bool { return code.Overlaps(t.raw.Rip, 1) && p.breaks[t.raw.Rip] == nil })
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveOverlays runs the thread out of code that is about to go. An overlay ends in a return, and does not block.
func (t *thread) leaveOverlays() error {
	return t.stepWhile(func() bool {
		for addr, code := range t.process.overlays {
			if t.raw.Rip-addr-1 < uint64(len(code)-1) {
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
		if err != nil || status != 0 {
			return cmp.Or(err, t.reportIf(status))
		}
	}
	return nil
}

// aside returns the one that the thread is in, or nil.
func (t *thread) aside() *target.Aside {
	for i, a := range t.process.asides {
		if t.raw.Rip >= a.Start && t.raw.Rip < a.End {
			return &t.process.asides[i]
		}
	}
	for i, a := range t.process.asides {
		var back [8]byte // the return address at the top of the stack tells whose call it is in
		if t.raw.Rsp >= a.Stack && t.raw.Rsp < a.StackEnd && t.process.readRaw(a.StackEnd-24, back[:]) == nil && binary.LittleEndian.Uint64(back[:])-a.Start < a.End-a.Start {
			return &t.process.asides[i]
		}
	}
	return nil
}

// leaveAside takes the thread back to the start of any that it is in.
func (t *thread) leaveAside() {
	const arithmetic, afterXor = 0x8d5, 0x44
	var frame [56]byte
	a, r := t.aside(), &t.raw
	if a == nil || t.stepping || t.singleStepped || t.process.readRaw(a.Frame, frame[:]) != nil {
		return
	}
	for i, reg := range []*uint64{&r.Rsp, &r.Rbx, &r.Rbp, &r.R12, &r.R13, &r.R14, &r.R15} {
		*reg = binary.LittleEndian.Uint64(frame[8*i:])
	}
	r.Rax, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.R8, r.R9, r.R10, r.R11 = 0, 0, 0, 0, 0, 0, 0, 0, 0
	r.Eflags, r.Orig_rax = r.Eflags&^arithmetic|afterXor, math.MaxUint64
	t.setPC(a.Start)
}
