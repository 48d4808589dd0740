//go:build linux && amd64

package gen

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// A program has one page of memory, and puts its results at the start.
const (
	memoryAt, memorySize = 0x20000000, 4096
	results              = 4
	resultsSize          = 8 * results * (1 + ir.Details)
)

func randomNumber(r *rand.Rand) int64 {
	edges := []int64{0, 1, -1, 2, 63, 64, math.MinInt64, math.MaxInt64, math.MinInt32, math.MaxInt32, 1 << 31, 1<<32 - 1, 0x7ff << 52, 0x43e << 52}
	switch r.IntN(5) {
	case 0:
		return edges[r.IntN(len(edges))]
	case 1:
		return int64(math.Float64bits(r.NormFloat64() * 1000))
	case 2:
		return r.Int64N(9) - 2
	}
	return int64(r.Uint64()) >> r.IntN(64)
}

// A writer makes random expressions of all operations.
type writer struct {
	*rand.Rand
	locals []*ir.Local
	blocks []int64
	notes  int
}

// randomProgram stores the values of some expressions, or what their faults were.
func randomProgram(r *rand.Rand) *ir.Expr {
	w := &writer{Rand: r}
	var all []*ir.Expr
	for i := range int64(results) {
		store := func(word int64, e *ir.Expr) *ir.Expr {
			return w.op(ir.Poke, 8, ir.Int(memoryAt+8*(i*(1+ir.Details)+word)), e)
		}
		var details []*ir.Expr
		for detail := range int64(ir.Details) {
			details = append(details, store(1+detail, w.op(ir.Caught, detail)))
		}
		all = append(all, w.op(ir.Try, 0, store(0, w.expr(1+w.IntN(6))), ir.Sequence(details...)))
	}
	return ir.Sequence(all...)
}

func (w *writer) op(op ir.Op, n int64, args ...*ir.Expr) *ir.Expr {
	w.notes++
	return &ir.Expr{Op: op, N: n, Signed: w.IntN(2) == 0, Args: args, Note: w.notes}
}

func pick[T any](w *writer, from ...T) T { return from[w.IntN(len(from))] }

func (w *writer) leaf() *ir.Expr {
	switch n := w.IntN(8); {
	case n < 4 && len(w.locals) > 0:
		return pick(w, w.locals...).Get()
	case n%4 == 0:
		return ir.Reg(ir.Vector0 + w.IntN(16) + pick(w, 0, ir.Upper))
	case n%2 == 0:
		return ir.Int(randomNumber(w.Rand))
	}
	return ir.Reg(w.IntN(16))
}

// address is mostly in the page, and otherwise beside it.
func (w *writer) address(depth int) *ir.Expr {
	if w.IntN(3) == 0 {
		return ir.Int(memoryAt + pick(w, w.Int64N(memorySize), w.Int64N(memorySize), memorySize-w.Int64N(8), -memoryAt, 1<<32))
	}
	return w.expr(depth).By(ctype.And, memorySize-1).Plus(memoryAt + pick[int64](w, 0, 0, -16, 300))
}

func (w *writer) text(depth int) ir.CString {
	if w.IntN(2) == 0 {
		return ir.CString{Text: pick(w, "", "\x01", "\xff\xff", "\x02\x01\x00\x03")}
	}
	return ir.CString{Address: w.address(depth)}
}

func (w *writer) expr(depth int) *ir.Expr {
	if depth == 0 {
		return w.leaf()
	}
	depth--
	sub := func() *ir.Expr { return w.expr(pick(w, depth, depth, w.IntN(depth+1))) }
	size := pick[int64](w, 1, 2, 4, 8)
	switch w.IntN(24) {
	case 0:
		return w.op(ir.Wrap, min(size, 4), pick(w, sub(), w.op(ir.Peek, pick[int64](w, 1, 2, 4, 8), w.address(depth))))
	case 1:
		return w.op(ir.Cond, 0, sub(), sub(), sub())
	case 2:
		return w.op(ir.Cond, 0, sub(), pick(w, sub(), ir.Int(0), ir.Int(1)), pick(w, sub(), ir.Int(0), ir.Int(1)))
	case 3:
		return w.op(ir.Seq, 0, sub(), sub(), sub())
	case 4:
		return w.block(sub)
	case 5:
		return w.block(func() *ir.Expr { return w.op(ir.Loop, w.Int64N(4), ir.Sequence(sub(), w.leave(sub()))) })
	case 6:
		return w.leave(sub())
	case 7:
		return w.op(ir.Try, 0, sub(), pick(w, sub(), w.op(ir.Caught, w.Int64N(ir.Details))))
	case 8:
		return w.op(ir.Cond, 0, sub().By(ctype.And, 7), sub(), w.op(ir.Fail, int64(ir.BadIndex), sub()))
	case 9:
		return w.op(ir.Peek, size, w.address(depth))
	case 10:
		return w.op(ir.Poke, size, w.address(depth), sub())
	case 11, 12:
		return w.let(1+w.IntN(4), sub)
	case 13:
		return w.set(sub)
	case 14:
		return w.float(sub)
	case 15:
		e := w.op(ir.Char, 0, pick(w, sub(), sub().By(ctype.And, 7)))
		e.Text = "\xfftext"
		return e
	case 16:
		return pick(w, ir.Strlen(w.text(depth)), ir.Strncmp(w.text(depth), w.text(depth), pick(w, nil, sub())))
	case 17:
		return sub().By(pick(w, ctype.Eq, ctype.Ne), 0)
	}
	return w.op(ir.Binary, w.Int64N(int64(ctype.Ne)+1), sub(), sub())
}

func (w *writer) block(body func() *ir.Expr) *ir.Expr {
	outer, label := w.blocks, 2+w.Int64N(3) // some hide others; the strings' functions have 1
	w.blocks = append(slices.Clip(outer), label)
	defer func() { w.blocks = outer }()
	return w.op(ir.Block, label, body())
}

func (w *writer) leave(test *ir.Expr) *ir.Expr {
	if len(w.blocks) == 0 {
		return test
	}
	leave := w.op(ir.Leave, pick(w, w.blocks...))
	return pick(w, test.And(leave), ir.If(test, w.leaf(), leave))
}

func (w *writer) let(n int, body func() *ir.Expr) *ir.Expr {
	if n == 0 {
		return body()
	}
	outer, v, value := w.locals, new(ir.Local), pick(w, w.leaf, w.leaf, body)()
	w.locals = append(slices.Clip(outer), v)
	defer func() { w.locals = outer }()
	return v.Let(value, w.let(n-1, body))
}

func (w *writer) set(value func() *ir.Expr) *ir.Expr {
	if len(w.locals) == 0 {
		return value()
	}
	v := pick(w, w.locals...)
	return ir.Sequence(v.Set(pick(w, value(), w.leaf().Plus(randomNumber(w.Rand)))), pick(w, nil, v.Get()))
}

func (w *writer) float(sub func() *ir.Expr) *ir.Expr {
	switch w.IntN(3) {
	case 0:
		return w.op(ir.FromInt, pick[int64](w, 4, 8), sub())
	case 1:
		return w.op(pick(w, ir.Truncate, ir.Narrow, ir.Widen), 0, sub())
	}
	// Of two NaNs either may come out.
	return ir.With(w.op(ir.Float, w.Int64N(int64(ctype.Div)+1), sub(), sub()), func(e *ir.Expr) *ir.Expr {
		return ir.If(e.By(ctype.Shl, 1).By(ctype.Gt, -1<<53), ir.Int(-1), e)
	})
}
