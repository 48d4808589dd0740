package bpf

import (
	"fmt"

	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

const regionMask = 1<<60 - 1

var sizes = map[int64]asm.Size{1: asm.Byte, 2: asm.Half, 4: asm.Word, 8: asm.DWord}

// offset returns where in the frame an address of the locals or of this-> is.
func (g *generator) offset(addr int64) int64 {
	if addr&^regionMask == tracing.Locals {
		return g.locals + addr&regionMask
	}
	return atThis + addr&regionMask
}

// regions returns those of the script's own regions that an address may be in, and whether it is meant to be in one.
func regions(addr *ir.Expr) (all []int64, known bool) {
	switch {
	case addr.Op == ir.Seq:
		return regions(addr.Args[len(addr.Args)-1])
	case addr.Op == ir.Binary && ctype.Op(addr.N) == ctype.Add:
		return regions(addr.Args[0])
	case addr.IsInt() && addr.N >= tracing.Globals && addr.N < tracing.Firing+regionMask:
		return []int64{addr.N &^ regionMask}, true
	}
	return []int64{tracing.Globals, tracing.Locals, tracing.Firing}, false
}

// own turns the address in R3 into a pointer and runs body, if R2 bytes there lie in one of some regions.
// The body must go elsewhere. If they do not, R3 is as it was. It uses R0 and R4.
func (g *generator) own(among []int64, body func()) {
	for _, region := range among {
		next := g.label()
		size := map[int64]int64{tracing.Globals: g.Program.GlobalSize, tracing.Locals: g.localsEnd - g.locals, tracing.Firing: g.Program.ThisSize}[region]
		g.set(asm.R0, -region)
		g.do(asm.Add.Reg(asm.R0, asm.R3))
		g.jump(asm.JGT.Imm(asm.R0, int32(size), ""), next)
		if g.set(asm.R4, size); region == tracing.Locals {
			g.get(asm.R4, atTop)
		}
		g.do(asm.Sub.Reg(asm.R4, asm.R0))
		g.jump(asm.JSLT.Reg(asm.R4, asm.R2, ""), next)
		if region == tracing.Globals {
			g.global(asm.R3, 0)
		} else {
			g.point(asm.R3, g.offset(region))
		}
		g.do(asm.Add.Reg(asm.R3, asm.R0))
		body()
		g.mark(next)
	}
}

// reader returns the function that reads R2 bytes, or a string of fewer, from address R3 to where R1 points. R4 is the frame.
// Its result is negative if it fails.
func (g *generator) reader(text bool) *function {
	g.readsUser = true
	name, kernel, user := "read", asm.FnProbeReadKernel, asm.FnProbeReadUser
	if text {
		name, kernel, user = "read text", asm.FnProbeReadKernelStr, asm.FnProbeReadUserStr
	}
	return g.shared(fmt.Sprint(name, g.incoming), func() {
		from := func(helper asm.BuiltinFunc) {
			g.do(asm.Mov.Reg(asm.R1, asm.R8), asm.Mov.Reg(asm.R2, asm.R9), helper.Call(), asm.Return())
		}
		g.do(asm.Mov.Reg(frame, asm.R4), asm.Mov.Reg(asm.R8, asm.R1), asm.Mov.Reg(asm.R9, asm.R2), asm.Mov.Reg(asm.R6, asm.R3), asm.Mov.Reg(asm.R0, asm.R3), asm.RSh.Imm(asm.R0, 60))
		g.when(asm.R0, asm.JNE, 0, func() {
			if text {
				g.set(asm.R2, 1)
			}
			all, _ := regions(ir.Int(0))
			g.own(all, func() { from(kernel) })
			g.when(asm.R3, asm.JSLT, 0, func() { from(kernel) })
			g.do(asm.Mov.Imm(asm.R0, -1), asm.Return())
		})
		if g.incoming {
			g.do(asm.Mov.Imm(asm.R0, -1), asm.Return())
			return
		}
		if !g.sleepable {
			from(user)
			return
		}
		g.do(user.Call())
		g.when(asm.R0, asm.JSGE, 0, func() { g.do(asm.Return()) })
		// The page may only be waiting to be touched.
		if g.do(asm.Mov.Reg(asm.R3, asm.R6)); !text {
			from(asm.FnCopyFromUser)
			return
		}
		for _, end := range []asm.Instruction{asm.Add.Imm(asm.R3, 0), asm.Add.Reg(asm.R3, asm.R9)} {
			g.do(asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, -8), asm.Mov.Imm(asm.R2, 1), asm.Mov.Reg(asm.R3, asm.R6), end, asm.FnCopyFromUser.Call())
		}
		g.do(asm.Mov.Reg(asm.R3, asm.R6))
		from(user)
	})
}

// through calls a reader on the address that a temporary has, and faults if it fails.
func (g *generator) through(reader *function, e *ir.Expr, addr int64) {
	g.get(asm.R3, addr)
	g.do(asm.Mov.Reg(asm.R4, frame))
	g.refer(reader)
	g.when(asm.R0, asm.JSLT, 0, func() { g.badAddress(e, addr) })
}

func (g *generator) badAddress(e *ir.Expr, addr int64) {
	g.get(asm.R0, addr)
	g.fault(e, ir.BadAddr)
}

// read reads R2 bytes to where R1 points.
func (g *generator) read(e *ir.Expr, addr int64) {
	g.when(asm.R2, asm.JNE, 0, func() { g.through(g.reader(false), e, addr) })
}

func (g *generator) stringAt(at int64, e *ir.Expr) {
	addr, most, strsize := g.kept(e.Args[0]), g.kept(e.Args[1]), g.Program.Options.Number("strsize")
	g.zero(at, g.Program.StringSize())
	g.get(asm.R2, most)
	g.when(asm.R2, asm.JGT, strsize, func() { g.putConstant(most, strsize) })
	g.get(asm.R2, most)
	g.when(asm.R2, asm.JLE, strsize, func() {
		g.when(asm.R2, asm.JNE, 0, func() {
			g.point(asm.R1, at)
			g.do(asm.Add.Imm(asm.R2, 1))
			g.through(g.reader(true), e, addr)
		})
	})
}

// inOwn runs body with R3 pointing at R2 bytes of the script's own memory, or else faults.
func (g *generator) inOwn(e *ir.Expr, addr int64, body func()) {
	end := g.label()
	among, _ := regions(e.Args[0])
	g.get(asm.R3, addr)
	g.own(among, func() {
		body()
		g.always(end)
	})
	g.badAddress(e, addr)
	g.mark(end)
}

func (g *generator) access(e *ir.Expr) {
	a := g.kept(e.Args[0])
	switch _, known := regions(e.Args[0]); {
	case e.Op == tracing.Alloc:
		g.alloc(e, a)
		return
	case e.Op == ir.Peek && known && sizes[e.N].Sizeof() == int(e.N):
		g.set(asm.R2, e.N)
		g.inOwn(e, a, func() { g.do(asm.LoadMem(asm.R0, asm.R3, 0, sizes[e.N])) })
		return
	case e.Op == ir.Peek:
		word := g.temporary(8)
		g.putConstant(word, 0)
		g.point(asm.R1, word)
		g.set(asm.R2, e.N)
		g.through(g.reader(false), e, a)
		g.get(asm.R0, word)
		return
	}
	b := g.kept(e.Args[1])
	if e.Op == ir.Poke {
		g.set(asm.R2, e.N)
		g.inOwn(e, a, func() {
			g.get(asm.R0, b)
			g.do(asm.StoreMem(asm.R3, 0, asm.R0, sizes[e.N]))
		})
		return
	}
	g.slack = max(g.slack, e.N)
	g.number(e.Args[2])
	g.when(asm.R0, asm.JGT, e.N, func() { g.fault(e, ir.BadSize) })
	g.do(asm.Mov.Reg(asm.R2, asm.R0), asm.Mov.Reg(asm.R8, asm.R0))
	if e.Op == tracing.Copy {
		g.inOwn(e, a, func() {
			g.do(asm.Mov.Reg(asm.R1, asm.R3))
			g.read(e, b)
		})
	} else {
		buffer := g.temporary(tracing.Align(e.N))
		g.when(asm.R8, asm.JGT, 0, func() {
			g.point(asm.R1, buffer)
			g.do(asm.Mov.Reg(asm.R2, asm.R8))
			g.read(e, b)
			g.get(asm.R1, a)
			g.point(asm.R2, buffer)
			g.do(asm.Mov.Reg(asm.R3, asm.R8), asm.FnProbeWriteUser.Call())
			g.when(asm.R0, asm.JNE, 0, func() { g.badAddress(e, a) })
		})
	}
	g.set(asm.R0, 0)
}

func (g *generator) alloc(e *ir.Expr, size int64) {
	scratch, full := g.Program.Options.Number("scratchsize"), g.label()
	g.slack = max(g.slack, tracing.Align(scratch+1))
	end := g.label()
	g.get(asm.R2, size)
	g.get(asm.R8, atTop)
	g.jump(asm.JGT.Imm(asm.R2, int32(scratch), ""), full)
	g.jump(asm.JGT.Imm(asm.R8, int32(g.body.Locals+scratch), ""), full)
	g.do(asm.Mov.Reg(asm.R0, asm.R8), asm.Add.Reg(asm.R0, asm.R2))
	g.jump(asm.JGT.Imm(asm.R0, int32(g.body.Locals+scratch), ""), full)
	g.do(asm.Add.Imm(asm.R2, 8), asm.RSh.Imm(asm.R2, 3), asm.LSh.Imm(asm.R2, 3), asm.Mov.Reg(asm.R0, asm.R8), asm.Add.Reg(asm.R0, asm.R2))
	g.put(atTop, asm.R0)
	g.point(asm.R1, g.locals)
	g.do(asm.Add.Reg(asm.R1, asm.R8), asm.Mov.Imm(asm.R3, 0), asm.FnProbeReadKernel.Call())
	g.set(asm.R0, tracing.Locals)
	g.do(asm.Add.Reg(asm.R0, asm.R8))
	g.always(end)
	g.mark(full)
	g.plainFault(e, ir.NoScratch)
	g.mark(end)
}
