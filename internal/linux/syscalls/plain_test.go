package syscalls

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/target"
)

// With arguments that meet its restrictions, a plain call has just the effects that the table gives it.
func TestPlainCallsAgreeWithEffects(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	memory := target.Bytes{Data: make([]byte, 1<<16)}
	for _, call := range PlainCalls() {
		for range 50 {
			var args [6]uint64
			for i := range args {
				args[i] = 1 + r.Uint64N(1000)
			}
			for _, only := range call.Only {
				args[only.Arg] = uint64(only.Values[r.IntN(len(only.Values))])
			}
			e := EffectsOf(call.Number, args, &memory)
			var want []Buffer
			if call.Out != None {
				want = []Buffer{argBuffer(call.Out, args[call.Out], call.Size)}
			}
			if call.Count != None {
				want[0].Size *= args[call.Count]
			}
			if call.Counted {
				want[0].Unit = call.Size
			}
			if !e.Known || e.Truncates || !slices.Equal(e.Buffers, want) || call.ChangesFile != (e.File != none) || call.Args > e.Args {
				t.Fatalf("%s%v has the effects %+v, and is described as %+v", Name(call.Number), args, e, call)
			}
		}
	}
}
