package past

import (
	"bytes"
	"slices"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// The log has all of each buffer that a system call may have written to. The call is the source only of the bytes that it is sure to have written, or has changed.

// writtenBy returns those, given the end of a call and the memory before it. It reports false if that cannot be told.
func writtenBy(e *log.Event, before target.Memory) (written []target.Range, known bool) {
	if e == nil || e.Kind != log.Return || e.Call == nil || e.Call.Compat || e.Remap != nil || len(e.Writes) == 0 {
		return nil, false
	}
	filled, known := syscalls.Filled(e.Call.Number, e.Call.Args, int64(e.Result), patched{before, e.Writes})
	if !known {
		return nil, false
	}
	for _, w := range e.Writes {
		sure := within(filled, w)
		written = append(written, sure...)
		if !slices.Contains(sure, target.Range{Addr: w.Base, Size: uint64(len(w.Data))}) {
			written = append(written, changedBy(w, before)...)
		}
	}
	return written, true
}

// within returns the parts of some ranges that a write covers.
func within(ranges []syscalls.Range, w target.Bytes) (parts []target.Range) {
	for _, r := range ranges {
		low, high := max(r.Addr, w.Base), min(r.Addr+r.Size, w.Base+uint64(len(w.Data)))
		if low < high {
			parts = append(parts, target.Range{Addr: low, Size: high - low})
		}
	}
	return parts
}

// changedBy returns the runs of bytes that a write changes.
func changedBy(w target.Bytes, before target.Memory) []target.Range {
	old := make([]byte, len(w.Data))
	if before.Read(w.Base, old) == nil && bytes.Equal(old, w.Data) {
		return nil
	}
	var runs []target.Range
	for i := range old {
		at, last := w.Base+uint64(i), len(runs)-1
		switch {
		case old[i] == w.Data[i]:
		case last >= 0 && runs[last].Addr+runs[last].Size == at:
			runs[last].Size++
		default:
			runs = append(runs, target.Range{Addr: at, Size: 1})
		}
	}
	return runs
}

// patched is memory as it will be after some writes.
type patched struct {
	target.Memory
	writes []target.Bytes
}

func (m patched) Read(addr uint64, p []byte) error {
	if err := m.Memory.Read(addr, p); err != nil {
		return err
	}
	for _, w := range m.writes {
		for _, part := range within([]syscalls.Range{{Addr: addr, Size: uint64(len(p))}}, w) {
			copy(p[part.Addr-addr:], w.Data[part.Addr-w.Base:][:part.Size])
		}
	}
	return nil
}
