package control

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/target"
)

// leakCheck is the function with which a sanitizer looks for leaks as the program exits. It stops the threads by
// ptrace, and if another tracer has them it gives up with status 1.
const leakCheck = "_ZN6__lsan11DoLeakCheckEv"

// leakChecks returns its addresses. A sanitizer that is linked into the program starts from .preinit_array.
func (t *Target) leakChecks() (addrs []uint64) {
	for i, m := range t.Program.Modules() {
		if m.File == nil || !strings.Contains(m.Name(), "san") && (i > 0 || m.File.Section(".preinit_array") == nil) {
			continue
		}
		for _, s := range m.File.Named(leakCheck) {
			addrs = append(addrs, s.Addr+m.Bias)
		}
	}
	return addrs
}

// finishAtLeakCheck has a launched program run untraced from its leak check to its end, of which we still hear.
// Only the C library's last steps come after that check. A recording, and a hook that would miss those, keep it traced.
func (t *Target) finishAtLeakCheck() error {
	finisher, ok := t.Process.(target.Finisher)
	if !ok {
		return nil
	}
	needsEnd := func(h *Hook) bool { return h.kind == Exited || h.kind == SyscallEntered || h.kind == SyscallReturned }
	finish := func(f *Frame) error {
		if t.hooks.yields || t.playback.tape != nil || slices.ContainsFunc(t.hooks.all, needsEnd) || !f.inExit() {
			return nil
		}
		return finisher.Finish()
	}
	for _, addr := range t.leakChecks() {
		if _, err := t.trap(addr, finish); err != nil {
			return err
		}
	}
	return nil
}

// inExit reports whether the frame is one of exit's handlers. A program can also ask for a leak check, and go on.
func (f *Frame) inExit() bool {
	const depth = 16
	for i := 0; f != nil && i < depth; i++ {
		if slices.Contains([]string{"exit", "__GI_exit", "__run_exit_handlers"}, f.Name()) {
			return true
		}
		f, _ = f.Caller() // the stack ends where it cannot be followed
	}
	return false
}

// YieldToLeakCheck has the target, and each child that is followed, detached when that starts. It calls last just before.
func (t *Target) YieldToLeakCheck(last func()) error {
	return t.atLeakCheck(func(f *Frame) error {
		last()
		return f.Target.Detach()
	})
}

// BeforeLastLeakCheck calls tell when the target, or a child that is followed, is about to look for leaks as it exits. That should then be let go.
func (t *Target) BeforeLastLeakCheck(tell func(*Target)) error {
	return t.atLeakCheck(func(f *Frame) error {
		if tape := f.Target.playback.tape; (tape == nil || !tape.InPast()) && f.inExit() {
			tell(f.Target)
		}
		return nil
	})
}

// LetGo detaches from a process that is about to end. If that is our own child, its end is still reported.
func (t *Target) LetGo() error {
	if t.playback.tape != nil {
		if err := t.playback.tape.Close(); err != nil {
			return err
		}
	}
	if finisher, ok := t.Process.(target.Finisher); ok {
		if err := finisher.Finish(); err != nil || len(t.Process.Threads()) == 0 {
			return err
		}
	}
	return t.Detach()
}

func (t *Target) atLeakCheck(yield Handler) error {
	var set []*Breakpoint
	prepare := func(p *Target) error {
		if p.Saved() { // it makes no system calls
			return nil
		}
		p.hooks.yields = true
		for _, addr := range p.leakChecks() {
			if slices.ContainsFunc(p.breaks.sites[addr], func(s *site) bool { return slices.Contains(set, s.breakpoint) }) {
				continue
			}
			b, err := p.trap(addr, yield)
			if err != nil {
				return err
			}
			set = append(set, b)
		}
		return nil
	}
	for _, kind := range []EventKind{Loaded, Execed, Forked, Parted} {
		_, err := t.On(kind, func(e Event) error {
			if e.Child != nil {
				return prepare(e.Child)
			}
			return prepare(e.Target)
		})
		if err != nil {
			return err
		}
	}
	return prepare(t)
}
