package eval

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

type thread struct {
	*target.Bytes
	registers []uint64
}

func (thread) Write(uint64, []byte) error      { return errors.ErrUnsupported }
func (t thread) Register(n int) (int64, error) { return int64(t.registers[n]), nil }

var reps = []ctype.Rep{ctype.S8LE, ctype.U16LE, ctype.S32LE, ctype.U32LE, ctype.S64LE, ctype.U64LE, ctype.F32, ctype.F64}

func randomScalar(r *rand.Rand, rep ctype.Rep) uint64 {
	if rep.IsInt() {
		return rep.Wrap(uint64(int64(r.Uint64()) >> r.IntN(64)))
	}
	f := []float64{0, math.Copysign(0, -1), 1, math.Inf(1), math.Inf(-1), math.NaN(), 1e-40, -1e30, r.NormFloat64(), 1e6 * r.NormFloat64()}[r.IntN(10)]
	return ctype.Convert(math.Float64bits(f), ctype.F64, &ctype.Type{Rep: rep})
}

// TestArithmetic holds C's operators, as package ir lowers them, to their definition.
func TestArithmetic(t *testing.T) {
	const rounds = 100_000
	r, refused := rand.New(rand.NewPCG(1, 2)), 0
	for range rounds {
		rep := func() ctype.Rep { return reps[r.IntN(len(reps))] }
		p := ctype.Plan{Op: ctype.Op(r.IntN(int(ctype.Ne) + 1)), Left: rep(), Right: rep(), Rep: rep(), ScaleLeft: 1, ScaleRight: 1 + r.Int64N(3)}
		if p.Op > ctype.Div && !p.Op.Compares() && (p.Rep.IsFloat() || p.Right.IsFloat()) {
			continue
		}
		a, b := randomScalar(r, p.Left), randomScalar(r, p.Right)
		m := Machine{Thread: thread{registers: []uint64{a, b}}}
		got, ok := m.Run(ir.Operate(&p, ir.Reg(0), []*ir.Expr{ir.Reg(1), ir.Bits(b)}[r.IntN(2)]))
		want, err := p.Apply(a, b)
		isNaN := func(bits uint64) bool { return p.Rep.IsFloat() && math.IsNaN(math.Float64frombits(bits)) }
		switch {
		case !ok && m.Failure.Fault == ir.Unknown:
			refused++
		case ok != (err == nil), ok && uint64(got.N) != want && (!isNaN(want) || !isNaN(uint64(got.N))):
			t.Fatalf("%+v of %#x and %#x: got %#x, %v; want %#x, %v", p, a, b, uint64(got.N), ok, want, err)
		}
	}
	if refused > rounds/5 {
		t.Errorf("%d of %d were refused", refused, rounds)
	}
}

func TestStrings(t *testing.T) {
	const base = 0x1000
	words := []string{"", "a", "ab", "abc", "b", "a\xff"}
	for _, a := range words {
		for _, b := range words {
			m := Machine{Thread: thread{Bytes: &target.Bytes{Base: base, Data: []byte(a + "\x00" + b + "\x00")}}}
			expect := func(e *ir.Expr, want int) {
				t.Helper()
				if got, ok := m.Run(e); !ok || got.N != int64(want) {
					t.Errorf("%q and %q: got %d, %v; want %d", a, b, got.N, ok, want)
				}
			}
			first := ir.CString{Address: ir.Int(base)}
			for _, second := range []ir.CString{{Text: b}, {Address: ir.Int(base + int64(len(a)) + 1)}} {
				expect(ir.Strlen(second), len(b))
				expect(ir.Strncmp(first, second, nil), strings.Compare(a, b))
				for n := range 4 {
					expect(ir.Strncmp(second, first, ir.Int(int64(n))), strings.Compare(b[:min(n, len(b))], a[:min(n, len(a))]))
				}
			}
		}
	}
}
