package record

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// clocks is what stands in for the vDSO, through which a program learns the time without a system call.
type clocks struct {
	vdso     target.Range
	overlays []target.Range
	data     uint64 // of the patch.Clock, or 0
}

// overlayVDSO sends its clocks through a buffer, and turns its other functions into the system calls that they stand for.
func (r *Recorder) overlayVDSO() error {
	modules := r.t.Program.Modules()
	i := slices.IndexFunc(modules, func(m *debuginfo.Module) bool { return m.Path == "[vdso]" })
	if i < 0 {
		return nil
	}
	defer r.t.Cache.Drop()
	if err := r.overlayFunctions(modules[i]); err != nil {
		return fmt.Errorf("cannot replace the vDSO: %w", err)
	}
	return nil
}

func (r *Recorder) overlayFunctions(vdso *debuginfo.Module) error {
	r.clocks.vdso = target.Range{Addr: vdso.Low, Size: vdso.High - vdso.Low}
	if err := r.live.Vacate(r.clocks.vdso); err != nil {
		return err
	}
	buffered, err := r.bufferClocks(vdso)
	if err != nil {
		return err
	}
	for _, name := range []string{"clock_gettime", "clock_getres", "gettimeofday", "time", "getcpu", "getrandom"} {
		symbols := vdso.File.Named("__vdso_" + name)
		if symbols == nil {
			continue
		}
		addr, number := symbols[0].Addr+vdso.Bias, slices.Index(arch.AMD64.Syscalls(), name)
		code := append(binary.LittleEndian.AppendUint32([]byte{0xb8}, uint32(number)), 0x0f, 0x05, 0xc3) // mov $number,%eax; syscall; ret
		if buffered[name] != 0 {
			code, _ = x86.AppendJump(nil, addr, buffered[name], 64)
		} else if name == "getrandom" { // which is first asked how to make its state
			code = append([]byte("\x49\x83\xf8\xff\x75\x08\x48\xc7\xc0\xda\xff\xff\xff\xc3"), code...) // cmp $-1,%r8; jne 1f; mov $-ENOSYS,%rax; ret; 1:
		}
		if err := r.overlay(addr, code, nil); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) overlay(addr uint64, code []byte, asides []target.Aside) error {
	r.clocks.overlays = append(r.clocks.overlays, target.Range{Addr: addr, Size: uint64(len(code))})
	return r.live.Overlay(addr, code, asides)
}

// bufferClocks installs a patch.Clock if it can, and returns its entries.
func (r *Recorder) bufferClocks(vdso *debuginfo.Module) (map[string]uint64, error) {
	const room = 2048
	symbols := vdso.File.Named("__vdso_clock_gettime")
	if symbols == nil {
		return nil, nil
	}
	addr, code := symbols[0].Addr+vdso.Bias, vdso.File.At(symbols[0].Addr)
	f, err := scan.NewFunction([]scan.Code{{Addr: addr, Bytes: code[:min(uint64(len(code)), symbols[0].Size)]}}, r.t, nil)
	if err != nil {
		return nil, nil //nolint:nilerr // system calls will do
	}
	site, err := patch.NewSite(f, addr, nil)
	if err != nil {
		return nil, nil //nolint:nilerr // system calls will do
	}
	at, err := r.live.Reserve(addr, room, true)
	if err != nil {
		return nil, err
	}
	if r.clocks.data, err = r.live.Reserve(at, patch.ClockData, false); err != nil {
		return nil, err
	}
	clock, err := patch.NewClock(site, at, r.clocks.data)
	if err != nil {
		return nil, err
	}
	return clock.Entries, r.overlay(at, clock.Code, clock.Asides)
}

// Bare reports whether the code at pc is the recorder's own, and has not touched the stack.
func (r *Recorder) Bare(pc uint64) bool {
	return slices.ContainsFunc(r.clocks.overlays, func(o target.Range) bool { return o.Overlaps(pc, 1) })
}

// inClock reports whether the code at pc is that, or what it calls.
func (r *Recorder) inClock(pc uint64) bool { return r.Bare(pc) || r.clocks.vdso.Overlaps(pc, 1) }

// readings returns those in the process's buffer. It is never nil.
func (r *Recorder) readings() []byte {
	data := r.clocks.data
	if data == 0 {
		return []byte{}
	}
	readings := make([]byte, min(r.word(data+patch.ClockUsed), patch.ClockRoom))
	r.live.Peek(data+patch.ClockReadings, readings)
	return readings
}

// drain moves the readings to the event of a call, if it was made because the buffer was full.
func (r *Recorder) drain(c *call, e *log.Event) error {
	data := r.clocks.data
	if data == 0 || !r.Bare(c.PC) || r.word(data+patch.ClockUsed) < patch.ClockRoom {
		return nil
	}
	empty := target.Bytes{Base: data + patch.ClockUsed, Data: make([]byte, 8)}
	e.Readings, e.Writes = r.readings(), append(e.Writes, empty)
	return r.live.Write(empty.Base, empty.Data)
}
