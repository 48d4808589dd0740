package bpf

import (
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// fire runs the bodies of one point.
func (g *generator) fire(p *provider.Point) {
	end := g.label()
	if g.kind == provider.Tracepoint && !p.Incoming { // that has a guard instead
		g.filter(end)
	}
	if g.incoming = p.Incoming; p.Incoming {
		g.do(asm.LoadMem(asm.R0, context, 16, asm.DWord))
	} else {
		g.do(asm.FnGetCurrentTask.Call())
	}
	g.put(atTask, asm.R0)
	g.zero(atThis, g.Program.ThisSize)
	for _, b := range p.Bodies {
		g.clause(b, end, func() {
			g.reportFault(b)
			if g.Program.Stap {
				g.global(asm.R1, 0)
				g.do(asm.Mov.Imm(asm.R0, 1), asm.StoreMem(asm.R1, tracing.Status, asm.R0, asm.DWord), asm.StoreMem(asm.R1, tracing.Ended, asm.R0, asm.DWord))
			} else if g.OnError != nil {
				g.putConstant(atFaulted+16, int64(b.Clause))
				g.do(asm.Mov.Reg(asm.R1, context), asm.Mov.Reg(asm.R2, frame))
				g.refer(g.shared("error", g.errorProbe))
			}
		})
	}
	g.mark(end)
}

// clause runs a body, unless tracing has ended; and after a fault in it, onFault.
func (g *generator) clause(b *tracing.Body, ended label, onFault func()) {
	end := g.label()
	g.body, g.failing, g.faults, g.shift = b, g.label(), false, g.labels
	g.labels += 1 << 24
	g.open[g.failing] = g.fn
	g.global(asm.R1, tracing.Ended)
	g.do(asm.LoadMem(asm.R0, asm.R1, 0, asm.DWord))
	g.jump(asm.JNE.Imm(asm.R0, 0, ""), ended)
	g.putConstant(atTimestamp, 0)
	g.put(atLength, asm.R4)
	g.put(g.message, asm.R4)
	g.putConstant(atTop, b.Locals)
	g.effect(b.Code)
	records := recordSize(b.Code) > 0
	if records {
		g.flush()
	}
	if b.After != nil {
		g.effect(b.After)
	}
	g.always(end)
	if g.mark(g.failing); g.faults {
		if records && g.Program.Stap {
			g.flush()
		}
		onFault()
	}
	g.mark(end)
}

func (g *generator) reportFault(b *tracing.Body) {
	g.putConstant(g.record+tracing.RecordHeader, 0)
	g.copy(g.record+tracing.RecordHeader+8, atFault, 24)
	g.copy(g.record+tracing.RecordHeader+32, g.message, g.Program.StringSize())
	g.putConstant(atLength, 32+g.Program.StringSize())
	g.body = b
	g.flush()
}

// errorProbe is the function that fires ERROR.
func (g *generator) errorProbe() {
	end := g.label()
	g.do(asm.Mov.Reg(context, asm.R1), asm.Mov.Reg(frame, asm.R2))
	g.putConstant(atFaulted, 0)
	g.put(atFaulted+24, asm.R4)
	g.copy(atFaulted+8, atProbe, 8)
	g.copy(atFaulted+32, atFault, 16)
	g.putConstant(atProbe, 3)
	for _, b := range g.OnError {
		g.clause(b, end, func() { g.lose(tracing.ErrorInError) })
	}
	g.mark(end)
	g.copy(atProbe, atFaulted+8, 8)
	g.do(asm.Mov.Imm(asm.R0, 0), asm.Return())
}

// shared returns a function that is written once for the program.
func (g *generator) shared(name string, body func()) *function {
	if g.library[name] == nil {
		g.library[name] = g.define(body)
	}
	return g.library[name]
}

// flush sends the record, if there is one. The tracer is woken only once the ring is filling.
func (g *generator) flush() {
	const noWakeup, forceWakeup = 1, 2
	ring := g.ringMap()
	g.set(asm.R1, int64(g.body.ID))
	g.do(asm.Mov.Reg(asm.R2, frame))
	g.refer(g.shared("flush", func() {
		end := g.label()
		g.do(asm.Mov.Reg(frame, asm.R2))
		g.get(asm.R8, atLength)
		g.jump(asm.JEq.Imm(asm.R8, 0, ""), end)
		g.jump(asm.JGT.Imm(asm.R8, int32(g.recordEnd-g.record-tracing.RecordHeader), ""), end)
		g.point(asm.R9, g.record)
		g.get(asm.R0, atProbe)
		g.do(asm.StoreMem(asm.R9, tracing.RecordBody, asm.R1, asm.Word), asm.StoreMem(asm.R9, tracing.RecordProbe, asm.R0, asm.Word),
			asm.FnGetSmpProcessorId.Call(), asm.StoreMem(asm.R9, tracing.RecordCPU, asm.R0, asm.Word))
		g.ids()
		g.do(asm.StoreMem(asm.R9, tracing.RecordThread, asm.R0, asm.Word), asm.LoadMapPtr(asm.R1, ring.FD()), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufQuery.Call(), asm.Mov.Imm(asm.R4, noWakeup))
		g.when(asm.R0, asm.JGT, int64(ring.MaxEntries()/8), func() { g.set(asm.R4, forceWakeup) })
		g.do(asm.LoadMapPtr(asm.R1, ring.FD()), asm.Mov.Reg(asm.R2, asm.R9), asm.Mov.Reg(asm.R3, asm.R8), asm.Add.Imm(asm.R3, tracing.RecordHeader), asm.FnRingbufOutput.Call())
		g.when(asm.R0, asm.JNE, 0, func() { g.drop(recordDrop) })
		g.putConstant(atLength, 0)
		g.mark(end)
		g.do(asm.Mov.Imm(asm.R0, 0), asm.Return())
	}))
}

func (g *generator) global(r asm.Register, offset int64) {
	g.do(asm.LoadMapValue(r, g.globals.FD(), uint32(offset)))
}

func (g *generator) lose(l tracing.Loss) {
	g.global(asm.R1, l.Counter())
	g.do(asm.Mov.Imm(asm.R0, 1), asm.StoreXAdd(asm.R1, asm.R0, asm.DWord))
}

// drop counts a loss on this CPU.
func (g *generator) drop(kind int64) {
	g.do(asm.FnGetSmpProcessorId.Call(), asm.And.Imm(asm.R0, maxCPUs-1), asm.LSh.Imm(asm.R0, 4))
	g.global(asm.R1, g.drops+8*kind)
	g.do(asm.Add.Reg(asm.R1, asm.R0), asm.Mov.Imm(asm.R0, 1), asm.StoreXAdd(asm.R1, asm.R0, asm.DWord))
}
