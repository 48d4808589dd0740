package play

import (
	"testing"

	"github.com/cqct/cqct/internal/replay/log"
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
