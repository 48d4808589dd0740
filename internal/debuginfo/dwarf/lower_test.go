package dwarf

import (
	"encoding/binary"
	"errors"
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/eval"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

var locations = flag.Int("locations", 30000, "how many random expressions TestLowering tries")

// A madeUp is a frame whose registers and memory are functions of their numbers.
type madeUp struct {
	Frame
	arch *arch.Arch
}

func (f madeUp) word(n int) uint64 {
	return ctype.IntRep(f.arch.ABI.Ptr, false, false).Wrap(uint64(int64(uint64(n)*0x9e3779b97f4a7c15) >> (n * 9 % 64)))
}

func (f madeUp) Arch() *arch.Arch     { return f.arch }
func (f madeUp) Bias() uint64         { return 0x5000 }
func (f madeUp) CFA() (uint64, error) { return f.word(7), nil }

func (f madeUp) Register(n int) ([]byte, error) {
	return binary.LittleEndian.AppendUint64(nil, f.word(n))[:f.arch.ABI.Ptr], nil
}

func (f madeUp) Read(addr uint64, p []byte) error {
	for i := range p {
		p[i] = byte((addr + uint64(i)) * 0x9e3779b97f4a7c15 >> 56)
	}
	return nil
}

func (f madeUp) site() *Site {
	return &Site{
		Word:     f.arch.ABI.Ptr,
		Address:  func(addr uint64) *ir.Expr { return ir.Bits(addr + f.Bias()) },
		Register: func(n int) (ir.Location, error) { return ir.InValue(ir.Reg(n), 8*int64(f.arch.ABI.Ptr)), nil },
		CFA:      func() (*ir.Expr, error) { return ir.Reg(7), nil },
	}
}

// A madeUpThread is the same, for the evaluator.
type madeUpThread struct{ madeUp }

func (f madeUpThread) Register(n int) (int64, error) { return int64(f.word(n)), nil }
func (madeUpThread) Write(uint64, []byte) error      { return errors.ErrUnsupported }

// randomValue appends operations that push one value.
func randomValue(r *rand.Rand, code []byte, word, depth int) []byte {
	pick := func(from ...byte) byte { return from[r.IntN(len(from))] }
	sub := func(code []byte) []byte { return randomValue(r, code, word, r.IntN(depth)) }
	if depth == 0 {
		return append(code, [][]byte{
			{opLit0 + byte(r.IntN(32))}, {opConst1u + pick(0, 1), byte(r.Uint32())}, {opConsts, byte(r.IntN(128))}, {opCFA},
			{opBreg0 + byte(r.IntN(8)), byte(r.IntN(128))}, {opBregx, byte(r.IntN(8)), 0},
			append([]byte{opAddr}, binary.LittleEndian.AppendUint64(nil, r.Uint64())[:word]...),
		}[r.IntN(7)]...)
	}
	operator := pick(opAnd, opDiv, opMinus, opMod, opMul, opOr, opPlus, opShl, opShr, opShra, opXor, opEq, opGe, opGt, opLe, opLt, opNe)
	switch code = sub(code); r.IntN(8) {
	case 0:
		return append(code, pick(opAbs, opNeg, opNot, opDeref, opNop))
	case 1:
		return append(code, pick(opDerefSize, opPlusUconst), byte(1+r.IntN(word)))
	case 2:
		return append(sub(code), pick(opOver, opDup), pick(opRot, opSwap), opMinus, opPick, 1, opXor, operator)
	case 3: // as gcc writes the lesser of two
		return append(sub(code), opOver, opOver, opLt, opBra, 1, 0, opSwap, opDrop)
	case 4:
		return append(code, opBra, 4, 0, opLit0+3, opSkip, 1, 0, opCFA)
	}
	return append(sub(code), operator)
}

func randomLocation(r *rand.Rand, word int) (code []byte) {
	source := func() {
		switch r.IntN(6) {
		case 0:
			code = append(code, opReg0+byte(r.IntN(8)))
		case 1:
			code = append(code, opImplicitValue, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9)
		case 2:
			code = randomValue(r, code, word, 2)
		case 3, 4:
			code = append(randomValue(r, code, word, 4), opStackValue)
		}
	}
	source()
	for n := r.IntN(5); n > 0; n-- {
		if r.IntN(3) == 0 {
			code = append(code, opBitPiece, byte(r.IntN(70)), byte(r.IntN(12)))
		} else {
			code = append(code, opPiece, byte(r.IntN(10)))
		}
		if n > 1 {
			source()
		}
	}
	return code
}

// TestLowering reads parts of random locations, by their code and by the machine.
func TestLowering(t *testing.T) {
	known, intricate := 0, 0
	for seed := range *locations {
		r := rand.New(rand.NewPCG(uint64(seed), 4))
		f := madeUp{arch: []*arch.Arch{arch.AMD64, arch.I386}[seed%2]}
		x, size := Expr{Code: randomLocation(r, f.arch.ABI.Ptr)}, 1+r.Int64N(12)
		offset := r.Int64N(size)
		want := make([]byte, 1+r.Int64N(min(size-offset, 8)))
		pieces, wantErr := x.Locate(f)
		if wantErr == nil {
			o := Assemble(f, pieces, ctype.ArrayOf(ctype.NewModel(f.arch.ABI).Bases[ctype.Char], size), nil)
			wantErr = o.In(f).Read(o.Addr+uint64(offset), want)
		}

		root := lowering{site: f.site(), steps: new(int)}
		code, err := root.nested(x).locate(8*size).Part(offset, int64(len(want))).Load()
		var got eval.Value
		ok := err == nil
		if ok {
			got, ok = (&eval.Machine{Thread: madeUpThread{f}}).Run(code)
		}
		switch {
		case errors.Is(err, ErrIntricate):
			intricate++
		case errors.Is(wantErr, ctype.ErrDivide): // the code need not work out a value that is dropped
		case ok != (wantErr == nil):
			t.Fatalf("seed %d: % x: the code gives %v, %v, and the machine %v", seed, x.Code, ok, err, wantErr)
		case ok && uint64(got.N)<<(64-8*len(want)) != ctype.Uint(want, false)<<(64-8*len(want)):
			t.Fatalf("seed %d: % x: the code gives %#x, and the machine % x", seed, x.Code, got.N, want)
		case ok:
			known++
		}
	}
	if known < *locations/4 || intricate > *locations/100 {
		t.Errorf("of %d, %d were known and %d too intricate", *locations, known, intricate)
	}
}

// TestLoweringEnds gives it expressions that loop, or that double with each step.
func TestLoweringEnds(t *testing.T) {
	doubling := []byte{opBreg0, 0}
	for range 200 {
		doubling = append(doubling, opDup, opMul)
	}
	for _, code := range [][]byte{doubling, {opSkip, 0xfd, 0xff}, {opBreg0, 0, opBra, 0xfb, 0xff, opLit0}} {
		if _, err := (Expr{Code: code}).LowerValue(madeUp{arch: arch.AMD64}.site()); !errors.Is(err, ErrIntricate) {
			t.Errorf("% .8x: got %v", code, err)
		}
	}
}
