package inproc

import (
	"sync/atomic"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// This file has short ways to write the form of package ir.

type expr = *ir.Expr

var (
	do    = ir.Sequence
	when  = ir.When
	with  = ir.With
	num   = ir.Int
	zero  = ir.Int(0)
	frame = gen.Frame.Get()
)

// slot returns the address of a part of the thread's frame, and word what is there.
func slot(offset int64) expr { return frame.Plus(offset) }
func word(offset int64) expr { return slot(offset).At(8) }

func set(offset int64, value expr) expr { return poke(slot(offset), 8, value) }

// shared returns the address of a part of the shared memory.
func shared(offset int64) expr { return word(atShared).Plus(offset) }

func poke(address expr, size int64, value expr) expr {
	return &ir.Expr{Op: ir.Poke, N: size, Args: []expr{address, value}}
}

func calc(a expr, op ctype.Op, b expr) expr { return ir.Calc(op, false, a, b) }
func plus(a, b expr) expr                   { return calc(a, ctype.Add, b) }
func equal(a, b expr) expr                  { return calc(a, ctype.Eq, b) }
func differ(a, b expr) expr                 { return calc(a, ctype.Ne, b) }
func not(a expr) expr                       { return a.Is(0) }
func choose(test, a, b expr) expr           { return ir.If(test, do(a, zero), do(b, zero)) }

func least(a, b expr) expr {
	return with(a, func(a expr) expr { return ir.If(calc(a, ctype.Lt, b), a, b) })
}

// variable gives a body a local that starts with a value.
func variable(start expr, body func(v *ir.Local) expr) expr {
	v := new(ir.Local)
	return v.Let(start, body(v))
}

func advance(v *ir.Local, by int64) expr { return v.Set(v.Get().Plus(by)) }

// labels counts those of our blocks, which are far above those of any clause.
var labels atomic.Int64

// block gives a body the statement that leaves it.
func block(body func(leave expr) expr) expr {
	label := 1<<40 + labels.Add(1)
	return &ir.Expr{Op: ir.Block, N: label, Args: []expr{body(&ir.Expr{Op: ir.Leave, N: label})}}
}

// loop repeats a body until it leaves.
func loop(body func(leave expr) expr) expr {
	return block(func(leave expr) expr {
		return &ir.Expr{Op: ir.Loop, N: ir.Unbounded, Args: []expr{body(leave)}}
	})
}

// while repeats a body for as long as a test holds.
func while(test, body expr) expr {
	return loop(func(leave expr) expr { return do(not(test).And(leave), body) })
}

// eachWord runs a body for the offset of each word in so many bytes.
func eachWord(size expr, body func(offset expr) expr) expr {
	if size.IsInt() && size.N <= 32 {
		var all []expr
		for offset := int64(0); offset < size.N; offset += 8 {
			all = append(all, body(num(offset)))
		}
		return do(all...)
	}
	return variable(zero, func(i *ir.Local) expr {
		return while(calc(i.Get(), ctype.Lt, size), do(body(i.Get()), advance(i, 8)))
	})
}

// offsetBy adds an offset to an address, so that a constant one folds.
func offsetBy(address, offset expr) expr {
	if offset.IsInt() {
		return address.Plus(offset.N)
	}
	return plus(address, offset)
}

func copyWords(to, from, size expr) expr {
	return eachWord(size, func(i expr) expr { return poke(offsetBy(to, i), 8, offsetBy(from, i).At(8)) })
}

func zeroWords(to, size expr) expr {
	return eachWord(size, func(i expr) expr { return poke(offsetBy(to, i), 8, zero) })
}

// sameWords is true if two runs of words are equal.
func sameWords(a, b, size expr) expr {
	return variable(zero, func(same *ir.Local) expr {
		compare := block(func(leave expr) expr {
			test := func(i expr) expr { return differ(offsetBy(a, i).At(8), offsetBy(b, i).At(8)).And(leave) }
			return do(eachWord(size, test), same.Set(num(1)))
		})
		return do(compare, same.Get())
	})
}

// mix takes a word into a hash, whose upper bits are the good ones.
func mix(hash, word expr) expr { return plus(hash, word).By(ctype.Mul, -0x61c8864680b583eb) }

func hashWords(address, size expr) expr {
	return variable(zero, func(h *ir.Local) expr {
		round := func(i expr) expr {
			return h.Set(mix(calc(h.Get(), ctype.Xor, h.Get().By(ctype.Shr, 32)), offsetBy(address, i).At(8)))
		}
		return do(eachWord(size, round), h.Get())
	})
}

// The intrinsics that the tracer evaluates too have these names.
const (
	nameTrusted = "trusted"
	nameAdd     = "add"
	nameSwap    = "swap"
)

func intrinsic(name string, emit func(*gen.Generator, expr), args ...expr) expr {
	return &ir.Expr{Op: gen.Intrinsic, Text: name, Ref: emit, Args: args}
}

// trusted marks code that uses only memory of ours, and raises no fault.
func trusted(e expr) expr {
	return intrinsic(nameTrusted, func(g *gen.Generator, e expr) { g.Unguarded(e.Args[0]) }, e)
}

// fetchAdd adds to a word atomically, and gives what that was.
func fetchAdd(address, by expr) expr {
	return intrinsic(nameAdd, func(g *gen.Generator, e expr) {
		g.Operands(e)
		g.Asm.Lock().Xadd(x.At(x.RAX, 0), x.RCX)
		g.Asm.Mov(x.RAX, x.RCX)
	}, address, by)
}

// compareAndSwap replaces a word atomically if it is as expected, and is true if it was. Address and expected must be locals.
func compareAndSwap(address, expected, replacement expr) expr {
	return intrinsic(nameSwap, func(g *gen.Generator, e expr) {
		a := g.Asm
		g.Value(e.Args[2])
		a.Mov(x.RDX, x.RAX)
		g.Value(e.Args[0])
		a.Mov(x.RCX, x.RAX)
		g.Value(e.Args[1])
		a.Lock().Cmpxchg(x.At(x.RCX, 0), x.RDX)
		a.Set(x.Equal, x.AL)
		a.Movzx(x.EAX, x.AL)
	}, address, expected, replacement)
}

// highProduct gives the upper half of an unsigned product.
func highProduct(a, b expr) expr {
	return intrinsic("", func(g *gen.Generator, e expr) {
		g.Operands(e)
		g.Asm.Mul(x.RCX)
		g.Asm.Mov(x.RAX, x.RDX)
	}, a, b)
}

func topBit(n expr) expr {
	highest := func(g *gen.Generator, e expr) {
		g.Value(e.Args[0])
		g.Asm.Bsr(x.RAX, x.RAX)
	}
	return with(n, func(n expr) expr { return n.And(calc(num(1), ctype.Shl, intrinsic("", highest, n))) })
}

// readCycles gives the time-stamp counter. With ordered set, it is read only after all that comes before.
func readCycles(ordered bool) expr {
	return intrinsic("", func(g *gen.Generator, _ expr) {
		if ordered {
			g.Asm.Lfence()
		}
		g.Asm.Rdtsc()
		g.Asm.Shl(x.RDX, x.Imm(32))
		g.Asm.Or(x.RAX, x.RDX)
	})
}

// readCPU gives the number of the CPU, which the kernel keeps as the limit of a segment.
func readCPU() expr {
	const selector, mask = 0x7b, 0xfff
	return intrinsic("", func(g *gen.Generator, _ expr) {
		g.Asm.Mov(x.EAX, x.Imm(selector))
		g.Asm.Lsl(x.EAX)
		g.Asm.And(x.EAX, x.Imm(mask))
	})
}

// callTracer traps, for the tracer to carry out a request.
func callTracer(request int64) expr {
	return do(set(atRequest, num(request)), intrinsic("", func(g *gen.Generator, _ expr) { g.Asm.Int3() }), zero)
}
