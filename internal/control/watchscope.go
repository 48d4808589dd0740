package control

import (
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A scope is the call in whose frame a watched object lies.
type scope struct {
	thread    int
	cfa, back uint64
	function  string
	trap      *Breakpoint // at the return address
}

// redZone is how far below the stack pointer a function may keep its variables.
const redZone = 128

// callsDownTo returns a thread's real frames, from the innermost to the one whose frame holds an address, or nil if none does.
func (t *Target) callsDownTo(thread target.Thread, addr uint64) (calls []*Frame) {
	f, _ := t.Top(thread) // a stack that cannot be followed holds nothing
	for low := uint64(redZone); f != nil; f, _ = f.Caller() {
		if f.Inlined() {
			continue
		}
		cfa, err := f.CFA()
		if err != nil || addr+low < f.regs.Values[t.Program.Arch.SP] {
			return nil
		}
		calls, low = append(calls, f), 0
		if addr < cfa {
			return calls
		}
	}
	return nil
}

// scopeOf returns the call that owns an address, or nil if that is in no frame.
func (t *Target) scopeOf(addr uint64) *scope {
	for _, thread := range t.Process.Threads() {
		calls := t.callsDownTo(thread, addr)
		if calls == nil {
			continue
		}
		owner := calls[len(calls)-1]
		// An argument on the stack lies in the caller's frame, and is the callee's.
		if n := len(calls); n > 1 && slices.ContainsFunc(calls[n-2].Arguments(), func(s *target.Symbol) bool {
			size, _ := s.Type.Sizeof()
			return s.Missing == nil && s.Held == nil && !s.Type.IsPinned() && addr-s.Addr < uint64(size)
		}) {
			owner = calls[n-2]
		}
		if caller, _ := owner.Caller(); caller != nil {
			return &scope{thread: thread.ID(), cfa: owner.cfa, back: caller.PC(), function: owner.Name()}
		}
	}
	return nil
}

// bind makes a watch on a local variable end when its function returns.
func (w *Watch) bind() (err error) {
	t := w.target
	s := t.scopeOf(w.object.Addr)
	if s == nil {
		return nil
	}
	w.scope = s
	s.trap, err = t.trap(s.back, func(f *Frame) error {
		if f.Thread.ID() != s.thread || f.regs.Values[t.Program.Arch.SP] < s.cfa || t.playback.audience.Away {
			return nil
		}
		return w.expire()
	})
	return err
}

// outlived reports whether the object's place now belongs to another call, as after a longjmp or an exception.
func (w *Watch) outlived(thread target.Thread) bool {
	if w.scope == nil || w.target.playback.audience.Away {
		return false
	}
	calls := w.target.callsDownTo(thread, w.object.Addr)
	return calls != nil && !slices.ContainsFunc(calls, func(f *Frame) bool {
		caller, _ := f.Caller()
		return thread.ID() == w.scope.thread && f.cfa == w.scope.cfa && caller != nil && caller.PC() == w.scope.back
	})
}

func (w *Watch) expire() error {
	if w.handler == nil {
		w.target.warn("the watch at %#x has ended with the call of %s", w.object.Addr, w.scope.function)
	}
	return w.Remove()
}
