package bpf

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// effect evaluates an expression for what it does.
func (g *generator) effect(e *ir.Expr) {
	top := g.top
	switch {
	case e.Op == ir.Const:
	case e.String:
		g.text(e)
	default:
		g.number(e)
	}
	g.top = top
}

// kept evaluates a number into a temporary.
func (g *generator) kept(e *ir.Expr) int64 {
	at := g.temporary(8)
	g.number(e)
	g.put(at, asm.R0)
	return at
}

// leave goes to a label, through the loops that lie between.
func (g *generator) leave(to label) {
	if g.open[to] == g.fn {
		g.always(to)
		return
	}
	if !slices.Contains(g.fn.leaves, to) {
		g.fn.leaves = append(g.fn.leaves, to)
	}
	g.putConstant(atLeaving, int64(to))
	g.do(asm.Mov.Imm(asm.R0, 1), asm.Return())
}

// fault abandons the clause. The value is in R0.
func (g *generator) fault(e *ir.Expr, f ir.Fault) {
	g.faults = true
	g.put(atValue, asm.R0)
	g.putConstant(atFault, int64(f))
	g.putConstant(atNote, int64(e.Note))
	g.leave(g.failing)
}

func (g *generator) plainFault(e *ir.Expr, f ir.Fault) {
	g.set(asm.R0, 0)
	g.fault(e, f)
}

func (g *generator) refuse(e *ir.Expr, what string) {
	panic(refusal(fmt.Sprintf("%s: in the kernel, only begin, end and timer probes can %s", g.Program.Notes[e.Note].Pos, what)))
}

// number evaluates e into R0.
func (g *generator) number(e *ir.Expr) {
	defer func(top int64) { g.top = top }(g.top)
	switch e.Op {
	case ir.Const:
		g.set(asm.R0, e.N)
	case ir.Binary:
		g.binary(e)
	case ir.Wrap:
		g.number(e.Args[0])
		g.do(asm.LSh.Imm(asm.R0, int32(64-8*e.N)), rightShift(e.Signed).Imm(asm.R0, int32(64-8*e.N)))
	case ir.Cond:
		g.choose(e, g.number)
	case ir.Seq:
		g.number(g.allButLast(e))
	case ir.Try:
		g.try(e, g.number)
	case ir.Block:
		end := g.shift + label(e.N)
		g.open[end] = g.fn
		g.effect(e.Args[0])
		g.mark(end)
		g.set(asm.R0, 0)
	case ir.Leave:
		g.leave(g.shift + label(e.N))
	case ir.Loop:
		g.loop(e.N+1, func() { g.effect(e.Args[0]) })
		g.plainFault(e, ir.IllegalOp)
	case ir.Fail:
		if e.Args[0].String {
			g.copy(g.message, g.text(e.Args[0]), g.Program.StringSize())
			g.set(asm.R0, 0)
		} else {
			g.number(e.Args[0])
		}
		g.fault(e, ir.Fault(e.N))
	case tracing.Length:
		g.length(g.borrowed(e.Args[0]))
	case tracing.Compare:
		g.compare(e.Args[0], e.Args[1])
	case tracing.Match:
		g.refuse(e, "match a regular expression")
	case tracing.Catch:
		g.refuse(e, "catch the text of an error")
	case ir.Register:
		g.register(e.N, false)
	case tracing.Ask:
		g.ask(e)
	case tracing.Emit:
		g.emit(e)
		g.set(asm.R0, 0)
	case tracing.Accumulate:
		g.accumulate(e)
		g.set(asm.R0, 0)
	case ir.Peek, ir.Poke, tracing.Copy, tracing.CopyOut, tracing.Alloc:
		g.access(e)
	default:
		g.variable(e)
	}
}

func (g *generator) allButLast(e *ir.Expr) (last *ir.Expr) {
	for _, arg := range e.Args[:len(e.Args)-1] {
		g.effect(arg)
	}
	return e.Args[len(e.Args)-1]
}

func (g *generator) choose(e *ir.Expr, branch func(*ir.Expr)) {
	otherwise, end := g.label(), g.label()
	g.number(e.Args[0])
	g.jump(asm.JEq.Imm(asm.R0, 0, ""), otherwise)
	branch(e.Args[1])
	g.always(end)
	g.mark(otherwise)
	branch(e.Args[2])
	g.mark(end)
}

func (g *generator) try(e *ir.Expr, branch func(*ir.Expr)) {
	outer, faults, end := g.failing, g.faults, g.label()
	g.failing = g.label()
	g.open[g.failing] = g.fn
	branch(e.Args[0])
	g.always(end)
	g.mark(g.failing)
	g.failing, g.faults = outer, faults
	g.putConstant(g.message, 0)
	branch(e.Args[1])
	g.mark(end)
}

// loop runs body until it leaves. If it has not after so many rounds, what follows runs.
func (g *generator) loop(rounds int64, body func()) {
	f := g.define(func() {
		g.do(asm.LoadMem(context, asm.R2, 0, asm.DWord), asm.LoadMem(frame, asm.R2, 8, asm.DWord))
		body()
		g.putConstant(atLeaving, 0)
		g.do(asm.Mov.Imm(asm.R0, 0), asm.Return())
	})
	g.do(asm.StoreMem(asm.RFP, -16, context, asm.DWord), asm.StoreMem(asm.RFP, -8, frame, asm.DWord), asm.Mov.Imm(asm.R1, int32(min(rounds, 1<<23))))
	g.refer(f, asm.R2)
	g.do(asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, -16), asm.Mov.Imm(asm.R4, 0), asm.FnLoop.Call())
	for _, to := range f.leaves {
		g.get(asm.R0, atLeaving)
		g.set(asm.R1, int64(to))
		g.do(asm.Sub.Reg(asm.R0, asm.R1))
		g.when(asm.R0, asm.JEq, 0, func() { g.leave(to) })
	}
}

var (
	arithmetic = map[ctype.Op]asm.ALUOp{ctype.Add: asm.Add, ctype.Sub: asm.Sub, ctype.Mul: asm.Mul, ctype.Div: asm.Div, ctype.Mod: asm.Mod,
		ctype.And: asm.And, ctype.Or: asm.Or, ctype.Xor: asm.Xor}
	comparisons = map[ctype.Op]struct{ unsigned, signed asm.JumpOp }{ctype.Lt: {asm.JLT, asm.JSLT}, ctype.Le: {asm.JLE, asm.JSLE}, ctype.Gt: {asm.JGT, asm.JSGT},
		ctype.Ge: {asm.JGE, asm.JSGE}, ctype.Eq: {asm.JEq, asm.JEq}, ctype.Ne: {asm.JNE, asm.JNE}}
)

func rightShift(signed bool) asm.ALUOp {
	if signed {
		return asm.ArSh
	}
	return asm.RSh
}

// magnitude makes r its own absolute value, and sign all ones if it was negative.
func (g *generator) magnitude(r, sign asm.Register) {
	g.do(asm.Mov.Reg(sign, r), asm.ArSh.Imm(sign, 63), asm.Xor.Reg(r, sign), asm.Sub.Reg(r, sign))
}

func (g *generator) binary(e *ir.Expr) {
	op, b := ctype.Op(e.N), e.Args[1]
	if b.IsInt() {
		g.number(e.Args[0])
		g.set(asm.R1, b.N)
	} else {
		a := g.kept(e.Args[0])
		g.number(b)
		g.do(asm.Mov.Reg(asm.R1, asm.R0))
		g.get(asm.R0, a)
	}
	switch {
	case op.Compares():
		end, test := g.label(), comparisons[op].unsigned
		if e.Signed {
			test = comparisons[op].signed
		}
		g.do(asm.Mov.Reg(asm.R2, asm.R0), asm.Mov.Imm(asm.R0, 1))
		g.jump(test.Reg(asm.R2, asm.R1, ""), end)
		g.set(asm.R0, 0)
		g.mark(end)
	case op == ctype.Shl:
		g.do(asm.And.Imm(asm.R1, 63), asm.LSh.Reg(asm.R0, asm.R1))
	case op == ctype.Shr:
		g.do(asm.And.Imm(asm.R1, 63), rightShift(e.Signed).Reg(asm.R0, asm.R1))
	case op != ctype.Div && op != ctype.Mod:
		g.do(arithmetic[op].Reg(asm.R0, asm.R1))
	default:
		if !b.IsInt() || b.N == 0 {
			g.when(asm.R1, asm.JEq, 0, func() { g.plainFault(e, ir.DivZero) })
		}
		if !e.Signed {
			g.do(arithmetic[op].Reg(asm.R0, asm.R1))
			return
		}
		g.magnitude(asm.R0, asm.R2) // before Linux 6.6 there is no signed division
		g.magnitude(asm.R1, asm.R3)
		if g.do(arithmetic[op].Reg(asm.R0, asm.R1)); op == ctype.Div {
			g.do(asm.Xor.Reg(asm.R2, asm.R3))
		}
		g.do(asm.Xor.Reg(asm.R0, asm.R2), asm.Sub.Reg(asm.R0, asm.R2))
	}
}

// fill evaluates an argument into a place, in the form of a slot.
func (g *generator) fill(e *ir.Expr, at int64, s tracing.Slot, arg *ir.Expr) {
	switch s.Kind {
	case tracing.Integer:
		g.number(arg)
		g.put(at, asm.R0)
	case tracing.String:
		g.textInto(at, arg)
	default:
		defer func(top int64) { g.top = top }(g.top)
		size, _ := s.Type.Sizeof()
		addr := g.kept(arg)
		if size < s.Size {
			g.putConstant(at+s.Size-8, 0)
		}
		g.point(asm.R1, at)
		g.set(asm.R2, size)
		g.read(e, addr)
	}
}

// emit adds an action to the record, once all of its arguments have been evaluated.
func (g *generator) emit(e *ir.Expr) {
	size := actionSize(tracing.ActionOf(e))
	at := g.temporary(size)
	g.putConstant(at, int64(tracing.ActionOf(e).ID))
	for i, next := 0, at+8; i < len(e.Args); i, next = i+1, next+tracing.ActionOf(e).Slots[i].Size {
		g.fill(e, next, tracing.ActionOf(e).Slots[i], e.Args[i])
	}
	room, end := g.recordEnd-g.record-tracing.RecordHeader, g.label()
	g.get(asm.R0, atLength)
	g.when(asm.R0, asm.JGT, room-size, g.flush) // only in a loop
	add := func(n int64, isText bool) {
		g.get(asm.R8, atLength)
		g.jump(asm.JGT.Imm(asm.R8, int32(room-n), ""), end)
		g.point(asm.R1, g.record+tracing.RecordHeader)
		g.point(asm.R3, at)
		if g.do(asm.Add.Reg(asm.R1, asm.R8)); isText {
			g.do(asm.Mov.Imm(asm.R2, int32(g.Program.Options.Number("strsize")+1)), asm.FnProbeReadKernelStr.Call(), asm.Add.Imm(asm.R0, 7), asm.And.Imm(asm.R0, -8))
		} else {
			g.move(n)
			g.set(asm.R0, n)
		}
		g.do(asm.Add.Reg(asm.R8, asm.R0))
		g.put(atLength, asm.R8)
		at += n
	}
	fixed := int64(8)
	for _, s := range tracing.ActionOf(e).Slots {
		if s.Kind != tracing.String {
			fixed += s.Size
			continue
		}
		if fixed > 0 {
			add(fixed, false)
		}
		add(s.Size, true)
		fixed = 0
	}
	if fixed > 0 {
		add(fixed, false)
	}
	g.mark(end)
}
