//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Call implements target.Caller.
func (p *process) Call(caller target.Thread, back uint64, prepare, collect func() error) (err error) {
	t := caller.(*thread)
	if err := t.ready(); err != nil {
		return err
	}
	if t.hasShadowStack() {
		return errors.New("the thread has a shadow stack, which would take the call's return for an attack")
	}
	p.provideProxy()
	defer t.borrowTurn()()
	vectors, err := t.getVectors()
	if err != nil {
		return err
	}
	saved, passed, sleeping, stepping, stops := t.raw, t.passed, t.sleeping, t.stepping, p.stops
	restoreSignal, ours := t.keepSignal(), p.breaks[back] == nil
	wait, rest := t.wait, t.rest
	t.fillNote()
	call := change{kind: functionCall, place: place{tid: t.tid}, before: vectors, after: slices.Clone(bytesOf(&t.noted))}
	p.journal.inform(call)
	defer p.journal.strike(call.kind, call.place)
	t.passed, t.stepping, t.wait, t.rest, p.stops = 0, false, nil, nil, nil
	defer func() {
		if t.state == dead || !p.usable() {
			p.stops = append(stops, p.stops...)
			return
		}
		p.journal.inform(call)
		if ours {
			err = errors.Join(err, p.Unbreak(back))
		}
		t.raw, t.fetched, t.dirty, t.signal, t.fault = saved, true, true, 0, 0
		t.passed, t.sleeping, t.stepping, p.stops = passed, sleeping, stepping, stops
		t.wait, t.rest = wait, rest
		restoreSignal()
		_, regsErr := t.Regs()
		err = errors.Join(err, regsErr, t.flush(), t.setVectors(vectors))
	}()
	t.readyForCall()
	if err := p.Break(back); err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	if err := t.flush(); err != nil {
		return err
	}
	begun := call
	begun.words = []uint64{back}
	p.journal.inform(begun)
	if err := t.runAlone(back); err != nil {
		return err
	}
	return collect()
}

// runAlone runs the thread, in a halted process, until it traps at addr.
func (t *thread) runAlone(addr uint64) error {
	p, tr := t.process, t.process.tracer
	tr.waiting.Store(int64(tr.tid))
	defer tr.waiting.Store(0)
	suspended := false
	defer func() { t.suspended = suspended }()
	for {
		if t.suspended || t.where == atGroupStop { // job control has to wait for the call's end
			suspended, t.suspended, t.where = true, false, atInterrupt
		}
		if err := t.prepare(); err != nil {
			return err
		}
		if err := t.resume(); err != nil {
			return err
		}
		for t.state != stopped && t.state != dead && !tr.woken.Load() {
			if err := tr.next(); err != nil {
				return err
			}
		}
		if tr.woken.Swap(false) {
			return cmp.Or(t.ready(), target.ErrWoken)
		}
		if t.state == dead || t.where == atExiting || t.process.breaks[addr] == nil {
			return errors.New("the thread ended or ran another program during the call")
		}
		for _, s := range p.stops {
			if s.Kind == target.Trap && s.Thread == t {
				t.passed = s.Addr
			}
		}
		fatal := slices.ContainsFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Signalled })
		if p.stops = nil; t.passed == addr {
			return nil
		}
		if t.signal != 0 && (fatal || faults>>(t.signal-1)&1 != 0) {
			return fmt.Errorf("the call received %s at %#x, and was abandoned", unix.SignalName(t.signal), t.pc())
		}
	}
}
