package syscalls

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/target"
)

// With arguments that meet its restrictions, a plain call has just the effects that the table gives it.
func TestPlainCallsAgreeWithEffects(t *testing.T) {
	const length = 200 // wherever an argument points
	r := rand.New(rand.NewPCG(5, 6))
	memory := target.Bytes{Data: slices.Repeat(binary.LittleEndian.AppendUint32(nil, length), 1<<14)}
	for _, call := range PlainCalls() {
		for range 50 {
			args := argumentsFor(&call, r)
			if PlainCall(call.Number, args) == nil {
				t.Fatalf("%s%v is not found", Name(call.Number), args)
			}
			if call.Scatters != None { // the tests of replay have vectors
				continue
			}
			e, want := EffectsOf(call.Number, args, &memory), buffersOf(&call, args, length)
			slices.SortFunc(e.Buffers, byArgument)
			changes := e.File != none || call.Opens != None
			if !e.Known || e.Truncates && !changes || !slices.Equal(e.Buffers, want) || call.ChangesFile != changes || call.Args > e.Args {
				t.Fatalf("%s%v has the effects %+v, and is described as %+v", Name(call.Number), args, e, call)
			}
		}
	}
}

func byArgument(a, b Buffer) int { return cmp.Compare(a.Arg, b.Arg) }

func argumentsFor(call *Plain, r *rand.Rand) (args [6]uint64) {
	for i := range args {
		args[i] = 4 + 4*r.Uint64N(250)
	}
	for _, only := range call.Only {
		args[only.Arg] = args[only.Arg]&^uint64(only.Mask) | uint64(only.Values[r.IntN(len(only.Values))])
	}
	return args
}

func buffersOf(call *Plain, args [6]uint64, length uint64) (all []Buffer) {
	for _, out := range call.Outputs {
		b := argBuffer(out.Arg, args[out.Arg], out.Size)
		switch out.Counting {
		case One:
		case Items:
			b.Size *= args[out.Count]
		case Length:
			b.Size *= length
		case Address:
			b.Size *= min(length, MaxAddress)
		case Bits:
			b.Size *= (args[out.Count] + 63) / 64
		}
		if out.Counted {
			b.Unit = out.Size
		}
		all = append(all, b)
	}
	slices.SortFunc(all, byArgument)
	return all
}
