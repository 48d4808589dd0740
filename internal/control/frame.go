package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// A Frame is one call in progress, real or inlined. As a name space it finds
// the call's own variables first. It is good until the target runs.
type Frame struct {
	*debuginfo.Place
	*activation
}

// An activation is the registers of a real call, which the calls inlined in it share.
type activation struct {
	Target *Target
	Thread target.Thread

	regs   *arch.Regs
	epoch  int
	callee *activation
	depth  int

	// interrupted is set if the pc is the next instruction to run, and not a return address.
	interrupted bool
	bare        bool

	module *debuginfo.Module
	row    *unwind.Row
	cfa    uint64

	unwound   bool
	caller    *Frame
	callerErr error
}

// MaxFrames bounds a stack.
const MaxFrames = 1 << 20

// ErrStale is the error for a frame that is used after its target has run.
var ErrStale = errors.New("the frame is gone: its target has run since")

// Top returns the innermost frame of a thread, or with nil of the current one.
func (t *Target) Top(thread target.Thread) (_ *Frame, err error) {
	if thread == nil {
		thread, err = t.Thread()
	}
	if err = cmp.Or(err, t.still()); err != nil {
		return nil, err
	}
	regs, err := thread.Regs()
	if err != nil {
		return nil, err
	}
	pc, place := regs.Values[t.Program.Arch.PC], t.place
	if place == nil || thread != t.current || place.PC != pc {
		place = t.Program.PlaceAt(pc)
	}
	return &Frame{place, &activation{Target: t, Thread: thread, regs: regs, epoch: t.epoch, interrupted: true, module: place.Module}}, nil
}

// bareTop is Top for a walk that needs no debug info: its frames have no names, lines or inlined calls.
func (t *Target) bareTop(thread target.Thread) (*Frame, error) {
	regs, err := thread.Regs()
	if err != nil {
		return nil, err
	}
	place := t.barePlace(regs.Values[t.Program.Arch.PC])
	return &Frame{place, &activation{Target: t, Thread: thread, regs: regs, epoch: t.epoch, interrupted: true, module: place.Module, bare: true}}, nil
}

func (t *Target) barePlace(pc uint64) *debuginfo.Place {
	return &debuginfo.Place{View: debuginfo.View{Program: t.Program, Module: t.Program.ModuleAt(pc)}, PC: pc}
}

// TopAt is Top for the current thread, which a breakpoint has seen at a place.
func (t *Target) TopAt(place *debuginfo.Place) (*Frame, error) {
	t.place = place
	return t.Top(nil)
}

// ObserveObject passes on to the cache's observer that a member of an object is wanted.
func (f *Frame) ObserveObject(t *ctype.Type, addr uint64) {
	if observe := f.Target.Cache.ObserveObject; observe != nil {
		observe(t, addr)
	}
}

// Valid fails if the target has run since f was made.
func (f *Frame) Valid() error {
	if f.epoch != f.Target.epoch {
		return ErrStale
	}
	return nil
}

// PC returns the address of the next instruction that the frame will run.
func (f *Frame) PC() uint64 { return f.regs.Values[f.Target.Program.Arch.PC] }

// Name returns that of the function, or "" if it is unknown. The code to which a signal's handler returns seldom has one, and is given gdb's.
func (f *Frame) Name() string {
	if name := f.Place.Name(); name != "" || f.module == nil {
		return name
	}
	if row, err := f.findRow(); err == nil && row.Signal {
		return "<signal handler called>"
	}
	return ""
}

// Inlined reports whether the call was inlined into its caller.
func (f *Frame) Inlined() bool { return f.Outer != nil }

func (f *Frame) Read(addr uint64, p []byte) error  { return f.Target.Read(addr, p) }
func (f *Frame) Write(addr uint64, p []byte) error { return f.Target.Write(addr, p) }

// CFA returns the canonical frame address: the caller's stack pointer before the call.
func (f *Frame) CFA() (_ uint64, err error) {
	if f.row != nil {
		return f.cfa, nil
	}
	row, err := f.findRow()
	if err != nil {
		return 0, fmt.Errorf("%w at %#x", err, f.PC())
	}
	if f.cfa, err = row.CFA(f.context(f.module), f.regs); err == nil {
		f.row = row
	}
	return f.cfa, err
}

// Caller returns the next frame out, or nil at the end of the stack. An error says why it cannot be found.
func (f *Frame) Caller() (*Frame, error) {
	if f.Outer != nil {
		return &Frame{f.Outer, f.activation}, nil
	}
	if !f.unwound {
		f.unwound = true
		f.caller, f.callerErr = f.unwind()
	}
	return f.caller, f.callerErr
}

func (f *Frame) unwind() (*Frame, error) {
	cfa, err := f.CFA()
	if err != nil {
		return nil, err
	}
	regs, err := f.row.Caller(f.context(f.module), f.regs, cfa)
	switch {
	case errors.Is(err, unwind.ErrOutermost), err == nil && regs.Values[f.Program.Arch.PC] == 0 && !f.row.Signal:
		return nil, nil
	case err != nil:
		return nil, err
	case f.depth == MaxFrames:
		return nil, fmt.Errorf("the stack has more than %d frames", MaxFrames)
	case f.callee != nil && !f.row.Signal && !f.row.Switches && !f.callee.row.Signal && (cfa <= f.callee.cfa && !f.callee.interrupted || cfa == f.callee.cfa && regs.Values[f.Program.Arch.PC] == f.PC()):
		return nil, errors.New("the stack is damaged: a frame lies inside the one that it called")
	}
	pc := regs.Values[f.Program.Arch.PC]
	// Go turns a fault into a call of sigpanic, made as if by the instruction that faulted.
	interrupted := f.row.Signal || f.module != nil && !f.bare && f.Name() == "runtime.sigpanic"
	if !interrupted {
		pc-- // the call may be the last instruction of its function or block
	}
	placeAt := f.Program.PlaceAt
	if f.bare {
		placeAt = f.Target.barePlace
	}
	place := placeAt(pc)
	return &Frame{place, &activation{bare: f.bare, Target: f.Target, Thread: f.Thread, regs: regs, epoch: f.epoch, callee: f.activation,
		depth: f.depth + 1, interrupted: interrupted, module: place.Module}}, nil
}

// Exact returns the frame with the line that its instruction came from, for laying blame.
func (f *Frame) Exact() *Frame { return &Frame{f.Place.Exact(), f.activation} }

// OutsideBlocks returns the frame with only the names that its function itself can see.
func (f *Frame) OutsideBlocks() *Frame { return &Frame{f.Place.OutsideBlocks(), f.activation} }

// IsMain reports whether the frame is that of the program's main.
func (f *Frame) IsMain() bool {
	return f.Outer == nil && f.Module == f.Program.Modules()[0] && f.Name() == "main"
}

// Stack returns f and its callers as far as main, or at most limit of them if
// that is positive. The error says why the frames end early, if they do.
func (f *Frame) Stack(limit int) (frames []*Frame, err error) {
	for f != nil {
		frames = append(frames, f)
		if len(frames) == limit || f.IsMain() {
			break
		}
		f, err = f.Caller()
	}
	return frames, err
}

// Backtrace returns a thread's frames. The error says why they end early, if they do.
func (t *Target) Backtrace(thread target.Thread) ([]*Frame, error) {
	top, err := t.Top(thread)
	if err != nil {
		return nil, err
	}
	return top.Stack(0)
}

// Interrupted reports whether the frame was stopped by a signal or by us, and is not waiting for a call to return.
func (f *Frame) Interrupted() bool { return f.interrupted }

// Register returns the bytes of a register as this frame has it.
func (f *Frame) Register(n int) ([]byte, error) {
	a := f.Program.Arch
	if v, ok := f.regs.Get(n); ok {
		p := make([]byte, a.ABI.Ptr)
		ctype.PutUint(p, v, a.ABI.Big)
		return p, nil
	}
	r := a.Numbered(n)
	if wide, ok := f.Thread.(target.WideRegs); ok && (f.callee == nil && !r.General() || n == a.ThreadPointer) {
		return wide.WideReg(r)
	}
	return nil, fmt.Errorf("%w: %s was not saved by the function that this frame called", dwarf.ErrOptimisedOut, r.Name)
}

// SetWideRegister changes a floating-point or vector register of an innermost frame.
func (f *Frame) SetWideRegister(r arch.Register, p []byte) error {
	w, ok := f.Thread.(target.WideRegWriter)
	if !ok || f.callee != nil {
		return fmt.Errorf("cannot set %s in this frame", r.Name)
	}
	if err := f.Valid(); err != nil {
		return err
	}
	if err := f.Target.change(); err != nil {
		return err
	}
	return w.SetWideReg(r, p)
}

// SetRegister changes a general register as this frame has it, wherever that is now.
func (f *Frame) SetRegister(n int, v uint64) error {
	if err := f.Valid(); err != nil {
		return err
	}
	if err := f.Target.change(); err != nil {
		return err
	}
	a, at := f.Program.Arch, f.activation
	if !a.Numbered(n).General() {
		return fmt.Errorf("cannot set %s", a.Numbered(n).Name)
	}
	for ; at.callee != nil; at = at.callee {
		callee := &Frame{f.Place, at.callee}
		if addr, ok := callee.row.Saved(callee.context(callee.module), callee.cfa, n); ok {
			at.regs.Set(n, v)
			f.regs.Set(n, v)
			_, err := target.Store(f, f.Model().Bases[ctype.PtrInt], addr, v)
			return err
		}
		if !callee.row.Keeps(a, n) {
			return fmt.Errorf("cannot set %s: it was not saved by the function that this frame called", a.Numbered(n).Name)
		}
	}
	w, ok := f.Thread.(target.RegWriter)
	if !ok {
		return errors.New("the target's registers are read-only")
	}
	f.regs.Set(n, v)
	return w.SetReg(n, v)
}

// Statements returns where the statements of the frame's function start, in order.
func (f *Frame) Statements() (addrs []uint64) {
	function := f.Function()
	if !function.Valid() {
		return nil
	}
	for _, r := range function.Ranges() {
		for _, row := range function.Unit.Lines().From(r.Low) {
			if row.Addr >= r.High {
				break
			}
			if row.Stmt && !row.End && row.Line != 0 {
				addrs = append(addrs, row.Addr+f.Module.Bias)
			}
		}
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}
