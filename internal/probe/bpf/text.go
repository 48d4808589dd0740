package bpf

import (
	"encoding/binary"

	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// inline is the most that is copied or cleared without a call.
const inline = 64

// zero clears part of the frame. A read that fails clears its buffer, and one of address 0 fails at once.
func (g *generator) zero(at, size int64) {
	if size > inline {
		g.point(asm.R1, at)
		g.do(asm.Mov.Imm(asm.R2, int32(size)), asm.Mov.Imm(asm.R3, 0), asm.FnProbeReadKernel.Call())
		return
	}
	for i := int64(0); i < size; i += 8 {
		g.putConstant(at+i, 0)
	}
}

// move copies whole words from where R3 points to where R1 does.
func (g *generator) move(size int64) {
	if size > inline {
		g.do(asm.Mov.Imm(asm.R2, int32(size)), asm.FnProbeReadKernel.Call())
		return
	}
	for i := int16(0); int64(i) < size; i += 8 {
		g.do(asm.LoadMem(asm.R2, asm.R3, i, asm.DWord), asm.StoreMem(asm.R1, i, asm.R2, asm.DWord))
	}
}

func (g *generator) copy(to, from, size int64) {
	g.point(asm.R1, to)
	g.point(asm.R3, from)
	g.move(size)
}

// text evaluates a string into a new temporary, with zeros to its end.
func (g *generator) text(e *ir.Expr) int64 {
	at := g.temporary(g.Program.StringSize())
	g.textInto(at, e)
	return at
}

// borrowed is text, but that it may give a variable's own place, which is good until something is assigned.
func (g *generator) borrowed(e *ir.Expr) int64 {
	if e.Op == tracing.Load && (tracing.VarOf(e).Scope == tracing.Local || tracing.VarOf(e).Scope == tracing.This) {
		return g.offset(tracing.VarOf(e).Address())
	}
	return g.text(e)
}

// textInto evaluates a string into a place that it does not itself read.
func (g *generator) textInto(at int64, e *ir.Expr) {
	defer func(top int64) { g.top = top }(g.top)
	size, into := g.Program.StringSize(), func(e *ir.Expr) { g.textInto(at, e) }
	switch e.Op {
	case ir.Const:
		g.zero(at, size)
		for i, text := 0, []byte(e.Text+"\x00\x00\x00\x00\x00\x00\x00"); i < len(e.Text); i += 8 {
			g.putConstant(at+int64(i), int64(binary.LittleEndian.Uint64(text[i:])))
		}
	case ir.Cond:
		g.choose(e, into)
	case ir.Seq:
		into(g.allButLast(e))
	case ir.Try:
		g.try(e, into)
	case tracing.StringAt:
		g.stringAt(at, e)
	case tracing.Join:
		into(e.Args[0])
		b := g.borrowed(e.Args[1])
		g.length(at)
		most := g.Program.Options.Number("strsize")
		g.when(asm.R0, asm.JLE, most, func() {
			g.point(asm.R1, at)
			g.point(asm.R3, b)
			g.do(asm.Add.Reg(asm.R1, asm.R0), asm.Mov.Imm(asm.R2, int32(most+1)), asm.Sub.Reg(asm.R2, asm.R0), asm.FnProbeReadKernelStr.Call())
		})
	case tracing.Ask:
		g.askText(at, e)
	case tracing.Load:
		g.load(e, at)
	case tracing.Store:
		g.copy(at, g.store(e), size)
	default:
		g.refuse(e, "read a statistic")
	}
}

// length sets R0 to that of a string in the frame.
func (g *generator) length(at int64) {
	defer func(top int64) { g.top = top }(g.top)
	g.point(asm.R1, g.temporary(g.Program.StringSize()))
	g.point(asm.R3, at)
	g.do(asm.Mov.Imm(asm.R2, int32(g.Program.Options.Number("strsize")+1)), asm.FnProbeReadKernelStr.Call(), asm.Sub.Imm(asm.R0, 1))
}

func (g *generator) compare(x, y *ir.Expr) {
	size, first := g.Program.StringSize(), g.text
	for _, e := range []*ir.Expr{x, y} {
		if e.Op == ir.Const {
			size = min(size, tracing.Align(int64(len(e.Text)+1)))
		}
	}
	if y.Op == ir.Const || y.Op == tracing.Load && y.Args == nil {
		first = g.borrowed
	}
	a, b := first(x), g.borrowed(y)
	differ, end := g.label(), g.label()
	g.set(asm.R0, 0)
	for i := int64(0); i < size; i += 8 {
		g.get(asm.R1, a+i)
		g.get(asm.R2, b+i)
		g.jump(asm.JNE.Reg(asm.R1, asm.R2, ""), differ)
		g.jump(asm.JEq.Imm(asm.R1, 0, ""), end)
	}
	g.always(end)
	g.mark(differ)
	g.do(asm.HostTo(asm.BE, asm.R1, asm.DWord), asm.HostTo(asm.BE, asm.R2, asm.DWord), asm.Mov.Imm(asm.R0, 1))
	g.jump(asm.JGT.Reg(asm.R1, asm.R2, ""), end)
	g.set(asm.R0, -1)
	g.mark(end)
}
