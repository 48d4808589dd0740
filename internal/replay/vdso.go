package replay

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/patch"
	"github.com/cqct/cqct/internal/target"
)

// clocks is what stands in for the vDSO, through which a program learns the time without a system call.
type clocks struct {
	overlays []target.Bytes
	data     uint64 // of the patch.Clock, or 0
	latest   []byte // its readings since the buffer was last full
}

func (r *Recording) vdso() *debuginfo.Module {
	for _, m := range r.t.Program.Modules() {
		if m.Path == "[vdso]" {
			return m
		}
	}
	return nil
}

// leaveVDSO lets the thread finish reading a clock.
func (r *Recording) leaveVDSO() error {
	for vdso := r.vdso(); vdso != nil && len(r.live.Threads()) == 1; {
		f, err := r.t.Top(nil)
		if err != nil || f.Module != vdso {
			return err
		}
		if _, err := r.t.StepInstruction(); err != nil {
			return err
		}
	}
	return nil
}

// overlayVDSO sends its clocks through a buffer, and turns its other functions into the system calls that they stand for.
func (r *Recording) overlayVDSO() error {
	vdso := r.vdso()
	if vdso == nil {
		return nil
	}
	buffered, err := r.bufferClocks(vdso)
	for number, s := range signatures() {
		symbols := vdso.File.Named("__vdso_" + s.name)
		if err != nil || symbols == nil {
			continue
		}
		addr := symbols[0].Addr + vdso.Bias
		code := append(binary.LittleEndian.AppendUint32([]byte{0xb8}, uint32(number)), 0x0f, 0x05, 0xc3) // mov $number,%eax; syscall; ret
		if buffered[s.name] != 0 {
			code, _ = x86.AppendJump(nil, addr, buffered[s.name], 64)
		} else if s.name == "getrandom" { // which is first asked how to make its state
			code = append([]byte("\x49\x83\xf8\xff\x75\x08\x48\xc7\xc0\xda\xff\xff\xff\xc3"), code...) // cmp $-1,%r8; jne 1f; mov $-ENOSYS,%rax; ret; 1:
		}
		err = r.overlay(addr, code, nil)
	}
	if r.t.Cache.Drop(); err != nil {
		return fmt.Errorf("cannot replace the vDSO: %w", err)
	}
	return nil
}

func (r *Recording) overlay(addr uint64, code []byte, asides []target.Aside) error {
	r.overlays = append(r.overlays, target.Bytes{Base: addr, Data: code})
	return r.live.Overlay(addr, code, asides)
}

// bufferClocks installs a patch.Clock if it can, and returns its entries.
func (r *Recording) bufferClocks(vdso *debuginfo.Module) (map[string]uint64, error) {
	const room = 2048
	symbols := vdso.File.Named("__vdso_clock_gettime")
	if symbols == nil {
		return nil, nil
	}
	addr, code := symbols[0].Addr+vdso.Bias, vdso.File.At(symbols[0].Addr)
	site, err := patch.NewFunction([]patch.Code{{Addr: addr, Bytes: code[:min(uint64(len(code)), symbols[0].Size)]}}, r.t, nil).Site(addr, nil)
	if err != nil {
		return nil, nil //nolint:nilerr // system calls will do
	}
	at, err := r.live.Reserve(addr, room, true)
	if err != nil {
		return nil, err
	}
	if r.data, err = r.live.Reserve(at, patch.ClockData, false); err != nil {
		return nil, err
	}
	clock, err := patch.NewClock(site, at, r.data)
	if err != nil {
		return nil, err
	}
	return clock.Entries, r.overlay(at, clock.Code, clock.Asides)
}

// Bare implements control.Tape.
func (r *Recording) Bare(pc uint64) bool {
	return slices.ContainsFunc(r.overlays, func(o target.Bytes) bool { return pc-o.Base < uint64(len(o.Data)) })
}

// readings returns those in the real process's buffer.
func (r *Recording) readings() []byte {
	if r.data == 0 {
		return nil
	}
	return readSome(r.live, r.data+patch.ClockReadings, min(word(r.live, r.data+patch.ClockUsed), patch.ClockRoom))
}

// drain moves the readings to the event of a call, if it was made because the buffer was full.
func (r *Recording) drain(e *event) error {
	if r.data == 0 || !r.Bare(e.pc) || word(r.live, r.data+patch.ClockUsed) < patch.ClockRoom {
		return nil
	}
	empty := target.Bytes{Base: r.data + patch.ClockUsed, Data: make([]byte, 8)}
	e.readings, e.writes = r.readings(), append(e.writes, empty)
	return r.live.Write(empty.Base, empty.Data)
}

// refill gives the player the readings that come next.
func (r *Recording) refill() error {
	if r.data == 0 {
		return nil
	}
	readings, rest := r.latest, r.log[r.pos-r.first:]
	if i := slices.IndexFunc(rest, func(e *event) bool { return e.readings != nil }); i >= 0 {
		readings = rest[i].readings
	}
	return cmp.Or(r.playing.Write(r.data+patch.ClockReplaying, []byte{1}), r.playing.Write(r.data+patch.ClockReadings, readings))
}
