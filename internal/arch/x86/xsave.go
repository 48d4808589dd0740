package x86

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An Xsave is a thread's floating-point and vector state, as Linux hands it out.
type Xsave struct {
	Data []byte
	// Offset says where a component past SSE is, which varies by vendor. It gives 0 if that is not known.
	Offset func(component uint32) uint32
}

// FxsaveSize is the size of the part that every processor lays out alike.
const FxsaveSize = 512

const (
	x87, sse, avx, mask, zmmHigh, zmmExtra = 0, 1, 2, 5, 6, 7

	featuresAt = 464
)

// The offsets and sizes of the components on Intel's processors, which gdb takes for those of all.
var intelLayout = map[uint32][2]uint32{avx: {576, 256}, mask: {1088, 64}, zmmHigh: {1152, 512}, zmmExtra: {1664, 1024}}

// SavedLayout returns the Offset of an Xsave in a core, by the note that newer kernels add or else by its size.
func SavedLayout(size int, note []byte) func(uint32) uint32 {
	return func(component uint32) uint32 {
		for entry := range slices.Chunk(note[:len(note)&^15], 16) {
			if binary.LittleEndian.Uint32(entry) == component {
				return binary.LittleEndian.Uint32(entry[8:])
			}
		}
		const intelSize, amdGap = 2688, 256 // AMD leaves no room for MPX
		if size < intelSize && component > avx {
			return intelLayout[component][0] - amdGap
		}
		return intelLayout[component][0]
	}
}

func (x Xsave) part(component uint32, offset, size int) []byte {
	if component > sse {
		if len(x.Data) <= FxsaveSize || binary.LittleEndian.Uint64(x.Data[featuresAt:])>>component&1 == 0 || x.Offset(component) == 0 {
			return nil
		}
		offset += int(x.Offset(component))
	}
	if offset+size > len(x.Data) {
		return nil
	}
	return x.Data[offset : offset+size]
}

// Parts returns the bytes of a register, which may be spread over several components, and a bit for each of those.
func (x Xsave) Parts(name string, size int) (parts [][]byte, components uint64, err error) {
	kind := strings.TrimRight(name, "0123456789")
	n, _ := strconv.Atoi(name[len(kind):])
	add := func(component uint32, offset, size int) {
		if part := x.part(component, offset, size); part != nil {
			parts, components = append(parts, part), components|1<<component
		} else {
			err = fmt.Errorf("this processor has no %s", name)
		}
	}
	switch {
	case kind == "st":
		add(x87, 32+16*n, size)
	case kind == "mxcsr":
		add(sse, 24, size)
	case kind == "k":
		add(mask, 8*n, size)
	case !strings.HasSuffix(kind, "mm"):
		err = fmt.Errorf("cannot read %s", name)
	case n >= 16:
		add(zmmExtra, 64*(n-16), size)
	default:
		if add(sse, 160+16*n, 16); size > 16 {
			add(avx, 16*n, 16)
		}
		if size > 32 {
			add(zmmHigh, 32*n, 32)
		}
	}
	return parts, components, err
}

// Standard returns the vector registers in Intel's layout, with nothing after them.
func (x Xsave) Standard() []byte {
	out, features := append(slices.Clone(x.Data[:FxsaveSize]), make([]byte, 64)...), uint64(1<<x87|1<<sse)
	for _, component := range []uint32{avx, mask, zmmHigh, zmmExtra} {
		at := intelLayout[component]
		if part := x.part(component, 0, int(at[1])); part != nil {
			out, features = slices.Concat(out, make([]byte, int(at[0])-len(out)), part), features|1<<component
		}
	}
	binary.LittleEndian.PutUint64(out[featuresAt:], features)
	binary.LittleEndian.PutUint64(out[FxsaveSize:], features)
	return out
}
