//go:build linux && amd64

package ptrace

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
)

// A vectorState is a thread's floating-point and vector state, in the processor's own layout.
type vectorState []byte

// xsaveOffset asks the processor where a component is. That varies by vendor.
func xsaveOffset(component uint32) uint32

const xsaveNote, xsaveHeader = 0x202, x86.FxsaveSize

func (t *thread) getVectors() (vectorState, error) {
	if err := t.settle(); err != nil {
		return nil, err
	}
	if t.cached {
		return slices.Clone(t.vectors), nil
	}
	return t.readVectors()
}

// readVectors takes the kernel's word for the size, which AMX makes more than 8 KB.
func (t *thread) readVectors() (vectorState, error) {
	area := t.process.tracer.scratch[:]
	v := unix.Iovec{Base: &area[0], Len: uint64(len(area))}
	err := ptraceAt(unix.PTRACE_GETREGSET, t.tid, xsaveNote, unsafe.Pointer(&v))
	if errors.Is(err, unix.ENODEV) { // the processor has no XSAVE, so there is only what fxsave stores
		v.Len = x86.FxsaveSize
		err = ptraceAt(unix.PTRACE_GETFPREGS, t.tid, 0, unsafe.Pointer(&area[0]))
	}
	return slices.Clone(area[:v.Len]), err
}

func (t *thread) setVectors(area vectorState) error {
	if t.unmounted() {
		t.vectors = area
		return nil
	}
	if err := t.interrupt(); err != nil {
		return err
	}
	t.cached = t.vforking
	if len(area) == x86.FxsaveSize {
		return ptraceAt(unix.PTRACE_SETFPREGS, t.tid, 0, unsafe.Pointer(&area[0]))
	}
	return ptraceAt(unix.PTRACE_SETREGSET, t.tid, xsaveNote, unsafe.Pointer(&unix.Iovec{Base: &area[0], Len: uint64(len(area))}))
}

// markUsed keeps the processor from taking some components for unused.
func (x vectorState) markUsed(components uint64) {
	if len(x) > xsaveHeader {
		x[xsaveHeader] |= byte(components)
	}
}

// giveBack sets what a detour has borrowed: the start of xmm0, and mxcsr.
func (t *thread) giveBack(vector, control []byte) error {
	const controlAt, vectorAt, sse = 24, 160, 2
	x, err := t.readVectors()
	if err != nil {
		return err
	}
	copy(x[vectorAt:], vector)
	copy(x[controlAt:], control)
	x.markUsed(sse)
	return t.setVectors(x)
}

func (x vectorState) parts(r arch.Register) ([][]byte, uint64, error) {
	return x86.Xsave{Data: x, Offset: xsaveOffset}.Parts(r.Name, r.Size)
}

func (x vectorState) WideReg(r arch.Register) ([]byte, error) {
	parts, _, err := x.parts(r)
	return slices.Concat(parts...), err
}

func (t *thread) WideReg(r arch.Register) ([]byte, error) {
	x, err := t.getVectors()
	if err != nil {
		return nil, err
	}
	return x.WideReg(r)
}

func (t *thread) SetWideReg(r arch.Register, p []byte) error {
	x, err := t.getVectors()
	if err != nil {
		return err
	}
	parts, components, err := x.parts(r)
	for _, part := range parts {
		p = p[copy(part, p):]
	}
	x.markUsed(components)
	if err != nil {
		return err
	}
	return t.setVectors(x)
}

func (x vectorState) Xsave() (x86.Xsave, error) { return x86.Xsave{Data: x, Offset: xsaveOffset}, nil }

func (t *thread) Xsave() (x86.Xsave, error) {
	x, err := t.getVectors()
	return x86.Xsave{Data: x, Offset: xsaveOffset}, err
}
