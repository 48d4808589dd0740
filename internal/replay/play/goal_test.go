package play

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

func TestLeadsTo(t *testing.T) {
	registers := func(rcx, rsi, rdi, rax uint64) []uint64 {
		all := make([]uint64, log.General)
		all[log.RCX], all[log.RSI], all[log.RDI], all[log.RAX] = rcx, rsi, rdi, rax
		return all
	}
	start := registers(100, 5000, 9000, 1)
	for name, c := range map[string]struct {
		to   []uint64
		want bool
	}{
		"stosb":            {registers(60, 5000, 9040, 1), true},
		"movsq":            {registers(90, 5080, 9080, 1), true},
		"backwards":        {registers(90, 4990, 8990, 1), true},
		"no round":         {start, false},
		"another buffer":   {registers(60, 5000, 12345, 1), false},
		"another register": {registers(60, 5000, 9040, 41), false},
	} {
		if got := leadsTo(start, c.to); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSaveArea(t *testing.T) {
	stack := &target.Bytes{Base: 0x10000, Data: make([]byte, 0x2000)}
	binary.LittleEndian.PutUint64(stack.Data[0x400+512:], 2)
	binary.LittleEndian.PutUint64(stack.Data[0x400+520:], 1<<63|0xe6)
	for addr, want := range map[uint64]bool{0x10418: true, 0x10800: true, 0x103f8: false, 0x11800: false} {
		if area, ok := saveArea(stack, addr); ok != want || ok && area.Addr != 0x10400 {
			t.Errorf("%#x: got %v, %v", addr, area, ok)
		}
	}
}

func TestLeftOut(t *testing.T) {
	a, b := &target.Bytes{Data: make([]byte, 1024)}, &target.Bytes{Data: make([]byte, 1024)}
	a.Data[640] = 7                 // under a register that only the other has saved
	a.Data[800], b.Data[800] = 1, 1 // a frame,
	a.Data[808] = 9                 // and its counter
	left := leftOut(target.Range{Size: 1024}, a, b)
	for addr, want := range map[uint64]bool{640: true, 808: false} {
		if got := slices.ContainsFunc(left, func(r target.Range) bool { return r.Overlaps(addr, 1) }); got != want {
			t.Errorf("%d: got %v", addr, got)
		}
	}
}
