package why

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/why/past"
)

// A function that ends by calling free or memcpy may jump there, and leave no frame. Its line is the one to name, and the log still has it.

// directCallee returns where the call that a frame is making went, or 0 if that was through a pointer.
func directCallee(caller *control.Frame) uint64 {
	const callLen = 5
	code := make([]byte, callLen)
	if caller.Read(caller.PC()-callLen, code) != nil {
		return 0
	}
	if in, err := x86.Decode(code, caller.PC()-callLen, 64); err == nil && in.Flow == x86.Call {
		return in.Target
	}
	return 0
}

// isGlue reports whether code is a library's, or only leads to one.
func (w *inquiry) isGlue(pc uint64) bool {
	m := w.program.ModuleAt(pc)
	return m == nil || w.inLibrary(pc) || m.SymbolAt(pc) == nil
}

// mayHaveJumped reports whether a frame's callee is in a library, though what it called may not have been.
func (w *inquiry) mayHaveJumped(caller, callee *control.Frame) bool {
	called := directCallee(caller)
	return !callee.Inlined() && w.inLibrary(callee.Place.PC) && (called == 0 || !w.isGlue(called))
}

// addTailCaller puts the function that has jumped to a library on the scene's stack, if one has.
func (s *scene) addTailCaller(t *past.Task, step past.Step) {
	var jump uint64
	depth, left := 0, 1<<22
	err := t.Steps(step.At, step.Thread, func(before past.Step) bool {
		switch left--; {
		case before.Op == x86asm.RET:
			depth++
		case depth > 0 && before.Op == x86asm.CALL:
			depth--
		case depth > 0 || s.inquiry.isGlue(before.PC):
		case before.Op != x86asm.CALL:
			jump = before.PC
			return false
		default:
			return false
		}
		return left > 0
	})
	s.vague = err != nil || left == 0
	if m := s.inquiry.program.ModuleAt(jump); m == nil || strings.HasSuffix(m.SymbolAt(jump).Name, "D0Ev") { // the line that deletes an object is its destructor's caller's
		return
	}
	var calls []control.Call
	own := -1
	for p := s.inquiry.program.PlaceAt(jump).Exact(); p != nil; p = p.Outer {
		call := control.Call{Function: p.Name(), File: p.File(), PC: jump, Module: p.Module.Name()}
		call.Path, call.Line = p.Line()
		if own < 0 && !isRuntime(p) {
			own = len(calls)
		}
		calls = append(calls, call)
	}
	first := s.own
	for first > 0 && s.stack[first-1].PC == s.stack[s.own].PC {
		first--
	}
	s.stack = slices.Insert(s.stack, first, calls...)
	for i := range s.objects {
		s.objects[i].depth += len(calls)
	}
	if s.own += len(calls); own >= 0 {
		s.own = first + own
	}
}
