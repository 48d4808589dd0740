//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
)

// An xsave is a thread's floating-point and vector state, in the processor's own layout.
type xsave []byte

// xsaveOffset asks the processor where a component is. That varies by vendor.
func xsaveOffset(component uint32) uint32

const xsaveNote, xsaveFeatures, xsaveHeader = 0x202, 464, 512

// xsave takes the kernel's word for the size, which AMX makes more than 8 KB.
func (t *thread) xsave() (xsave, error) {
	if err := t.settle(); err != nil {
		return nil, err
	}
	area := make([]byte, 1<<14)
	v := unix.Iovec{Base: &area[0], Len: uint64(len(area))}
	err := ptraceAt(unix.PTRACE_GETREGSET, t.tid, xsaveNote, unsafe.Pointer(&v))
	return slices.Clone(area[:v.Len]), err
}

func (t *thread) setXsave(area xsave) error {
	return ptraceAt(unix.PTRACE_SETREGSET, t.tid, xsaveNote, unsafe.Pointer(&unix.Iovec{Base: &area[0], Len: uint64(len(area))}))
}

// parts returns the bytes of a register, which may be spread over several components, and a bit for each of those.
func (x xsave) parts(r arch.Register) (parts [][]byte, components uint64, err error) {
	const x87, sse, avx, mask, zmmHigh, zmmExtra = 0, 1, 2, 5, 6, 7
	kind := strings.TrimRight(r.Name, "0123456789")
	n, _ := strconv.Atoi(r.Name[len(kind):])
	add := func(component uint32, offset, size int) {
		if component > sse {
			offset += int(xsaveOffset(component))
		}
		if binary.LittleEndian.Uint64(x[xsaveFeatures:])>>component&1 == 0 || offset+size > len(x) {
			err = fmt.Errorf("this processor has no %s", r.Name)
			return
		}
		parts, components = append(parts, x[offset:offset+size]), components|1<<component
	}
	switch {
	case kind == "st":
		add(x87, 32+16*n, r.Size)
	case kind == "mxcsr":
		add(sse, 24, r.Size)
	case kind == "k":
		add(mask, 8*n, r.Size)
	case !strings.HasSuffix(kind, "mm"):
		err = fmt.Errorf("cannot read %s", r.Name)
	case n >= 16:
		add(zmmExtra, 64*(n-16), r.Size)
	default:
		if add(sse, 160+16*n, 16); r.Size > 16 {
			add(avx, 16*n, 16)
		}
		if r.Size > 32 {
			add(zmmHigh, 32*n, 32)
		}
	}
	return parts, components, err
}

func (x xsave) WideReg(r arch.Register) ([]byte, error) {
	parts, _, err := x.parts(r)
	return slices.Concat(parts...), err
}

func (t *thread) WideReg(r arch.Register) ([]byte, error) {
	x, err := t.xsave()
	if err != nil {
		return nil, err
	}
	return x.WideReg(r)
}

func (t *thread) SetWideReg(r arch.Register, p []byte) error {
	x, err := t.xsave()
	if err != nil {
		return err
	}
	parts, components, err := x.parts(r)
	for _, part := range parts {
		p = p[copy(part, p):]
	}
	x[xsaveHeader] |= byte(components) // or the processor would take them for unused
	if err != nil {
		return err
	}
	return t.setXsave(x)
}
