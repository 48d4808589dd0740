package syscalls

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

const base = 0x1000

// effects describes a call in a process that has only the given words, at base.
func effects(name string, words []uint64, args ...uint64) Effects {
	mem := target.Bytes{Base: base}
	for _, w := range words {
		mem.Data = binary.LittleEndian.AppendUint64(mem.Data, w)
	}
	var registers [6]uint64
	copy(registers[:], args)
	return EffectsOf(slices.Index(arch.AMD64.Syscalls(), name), registers, &mem)
}

func TestEveryCallHasALine(t *testing.T) {
	for _, name := range arch.AMD64.Syscalls() {
		if name != "" && Describe(name).Args == nil {
			t.Errorf("%s is not in the table", name)
		}
	}
	for name := range refinements {
		if !slices.Contains(arch.AMD64.Syscalls(), name) {
			t.Errorf("%s is no system call", name)
		}
	}
}

func TestPointersInMemory(t *testing.T) {
	header := []uint64{0x5000, 500, base + 56, 3, 0x6000, 24, 0}
	iovecs := []uint64{0x7000, 4, 0x8000, 0, 0x9000, 10}
	e := effects("recvmsg", append(header, iovecs...), 3, base)
	want := []Buffer{
		{Range: Range{base, 56}, Arg: 1, Parent: -1, Out: true},
		{Range: Range{0x5000, 128}, Arg: -1, Out: true},
		{Range: Range{base + 56, 48}, Arg: -1, Offset: 16},
		{Range: Range{0x7000, 4}, Arg: -1, Parent: 2, Out: true, Unit: 1},
		{Range: Range{0x9000, 10}, Arg: -1, Parent: 2, Offset: 32, Out: true, Unit: 1},
		{Range: Range{0x6000, 24}, Arg: -1, Offset: 32, Out: true},
	}
	if !e.Known || !slices.Equal(e.Buffers, want) {
		t.Errorf("got %+v, want %+v", e, want)
	}
}

func TestWritten(t *testing.T) {
	e := effects("readv", []uint64{0x7000, 4, 0x9000, 10}, 3, base, 2)
	for result, want := range map[int64][]Range{
		0:       nil,
		-4:      nil,
		3:       {{0x7000, 3}},
		6:       {{0x7000, 4}, {0x9000, 2}},
		99:      {{0x7000, 4}, {0x9000, 10}},
		-efault: {{0x7000, 4}, {0x9000, 10}},
	} {
		if got := e.Written(result); !slices.Equal(got, want) {
			t.Errorf("after %d: got %v, want %v", result, got, want)
		}
	}
}

func TestKnownAndBlocks(t *testing.T) {
	const zero, second, unmapped = base, base + 16, 0x9000
	for _, c := range []struct {
		name          string
		args          []uint64
		known, blocks bool
	}{
		{"getpid", nil, true, false},
		{"read", []uint64{0, base, 1}, true, true},
		{"poll", []uint64{base, 1, 1 << 32}, true, false},
		{"poll", []uint64{base, 1, 5}, true, true},
		{"ppoll", []uint64{base, 1, zero}, true, false},
		{"ppoll", []uint64{base, 1, second}, true, true},
		{"ppoll", []uint64{base, 1, 0}, true, true},
		{"recvfrom", []uint64{3, base, 1, 0x40}, true, false},
		{"wait4", []uint64{1, 0, 1}, true, false},
		{"wait4", []uint64{1, 0, 2}, true, true},
		{"futex", []uint64{base, 128}, true, true},
		{"futex", []uint64{base, 129}, true, false},
		{"futex", []uint64{base, 99}, false, true},
		{"fcntl", []uint64{3, 6, base}, true, false},
		{"fcntl", []uint64{3, 7, base}, true, true},
		{"ioctl", []uint64{3, 0xc018aa3f, base}, false, true},
		{"readv", []uint64{3, unmapped, 1}, false, true},
		{"getsockopt", []uint64{3, solTCP, 35, base, base}, false, false},
		{"shmat", nil, false, false},
		{"no such call", nil, false, true},
	} {
		e := effects(c.name, []uint64{0, 0, 1, 0}, c.args...)
		if e.Known != c.known || e.Blocks != c.blocks {
			t.Errorf("%s%v: got %+v", c.name, c.args, e)
		}
	}
}

func TestWhatGoesOut(t *testing.T) {
	e := effects("writev", []uint64{0x7000, 0, 0x9000, 10}, 5, base, 2)
	if e.File != 5 || e.Sends != (Range{0x9000, 10}) || len(e.Buffers) != 0 {
		t.Errorf("writev: got %+v", e)
	}
	e = effects("splice", nil, 3, 0, 4)
	if e.File != 4 || e.Args != 6 {
		t.Errorf("splice: got %+v", e)
	}
	e = effects("openat", nil, 3, base, 0x201)
	if e.File != -1 || !e.Truncates || e.Args != 3 {
		t.Errorf("openat: got %+v", e)
	}
}
