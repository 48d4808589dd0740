package bpf

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// onKey calls a helper of a map with a key in the frame.
func (g *generator) onKey(m *ebpf.Map, key int64, helper asm.BuiltinFunc) {
	g.point(asm.R2, key)
	g.do(asm.LoadMapPtr(asm.R1, m.FD()), helper.Call())
}

// findOrAdd sets R0 to a row, which it adds as zeros if need be; or to 0 if the map is full.
func (g *generator) findOrAdd(m *ebpf.Map, key int64) {
	const ifAbsent = 1
	defer func(top int64) { g.top = top }(g.top)
	g.onKey(m, key, asm.FnMapLookupElem)
	g.when(asm.R0, asm.JEq, 0, func() {
		zeros := g.temporary(int64(m.ValueSize()))
		g.zero(zeros, int64(m.ValueSize()))
		g.point(asm.R3, zeros)
		g.set(asm.R4, ifAbsent)
		g.onKey(m, key, asm.FnMapUpdateElem)
		g.onKey(m, key, asm.FnMapLookupElem)
	})
}

// key evaluates the keys of a variable. It returns their place, with its map if it is in one.
func (g *generator) key(e *ir.Expr) (m *ebpf.Map, at int64) {
	switch v := tracing.VarOf(e); v.Scope {
	case tracing.Self:
		if v.Offset+v.Size > int64(g.selves().ValueSize()) {
			panic(refusal("a library's probes declare more variables than there is room for; declare them at the top of the script"))
		}
		return g.selves(), atTask
	case tracing.Table:
		m = g.table(v)
		at = g.temporary(int64(m.KeySize()))
		for i, next := 0, at; i < len(v.Keys); i, next = i+1, next+v.Keys[i].Size {
			g.fill(e, next, v.Keys[i], e.Args[i])
		}
	}
	return m, at
}

// fixed points r at a variable that is in no map.
func (g *generator) fixed(r asm.Register, v *tracing.Var) {
	if v.Scope == tracing.Global {
		g.global(r, v.Offset)
	} else {
		g.point(r, g.offset(v.Address()))
	}
}

// load copies a variable to a place in the frame.
func (g *generator) load(e *ir.Expr, to int64) {
	v := tracing.VarOf(e)
	m, key := g.key(e)
	if m == nil {
		g.fixed(asm.R3, v)
		g.point(asm.R1, to)
		g.move(v.Size)
		return
	}
	end := g.label()
	g.onKey(m, key, asm.FnMapLookupElem)
	g.when(asm.R0, asm.JEq, 0, func() {
		g.zero(to, v.Size)
		g.always(end)
	})
	g.do(asm.Mov.Reg(asm.R3, asm.R0), asm.Add.Imm(asm.R3, int32(v.Offset)))
	g.point(asm.R1, to)
	g.move(v.Size)
	g.mark(end)
}

// store sets a variable, and returns where in the frame its value is.
func (g *generator) store(e *ir.Expr) int64 {
	v, end := tracing.VarOf(e), g.label()
	m, key := g.key(e)
	x := g.temporary(v.Size)
	g.fill(e, x, v.Slot, e.Args[len(e.Args)-1])
	if v.Scope == tracing.Table && !v.Keeps {
		g.get(asm.R0, x)
		for i := int64(8); i < v.Size && v.Kind != tracing.String; i += 8 {
			g.get(asm.R1, x+i)
			g.do(asm.Or.Reg(asm.R0, asm.R1))
		}
		g.when(asm.R0, asm.JEq, 0, func() {
			g.onKey(m, key, asm.FnMapDeleteElem)
			g.always(end)
		})
	}
	g.writable(e, m, key, end)
	g.point(asm.R3, x)
	g.move(v.Size)
	g.mark(end)
	return x
}

// writable points R1 at a variable. If there is no room for it, it counts that and goes to full.
func (g *generator) writable(e *ir.Expr, m *ebpf.Map, key int64, full label) {
	if m == nil {
		g.fixed(asm.R1, tracing.VarOf(e))
		return
	}
	g.findOrAdd(m, key)
	g.when(asm.R0, asm.JEq, 0, func() {
		if tracing.VarOf(e).Keeps {
			g.plainFault(e, ir.TupleOverflow)
		}
		g.lose(tracing.DynamicDrop)
		g.always(full)
	})
	g.do(asm.Mov.Reg(asm.R1, asm.R0), asm.Add.Imm(asm.R1, int32(tracing.VarOf(e).Offset)))
}

func (g *generator) variable(e *ir.Expr) {
	switch {
	case tracing.AggOf(e) != nil:
		g.refuse(e, "read or delete a statistic")
	case e.Op == tracing.Each, slices.Contains(e.Args, nil):
		g.refuse(e, "go through an array")
	case e.Op == tracing.Load && tracing.VarOf(e).Kind != tracing.Integer:
		g.load(e, g.offset(e.Args[len(e.Args)-1].N))
		g.set(asm.R0, 0)
	case e.Op == tracing.Load && (tracing.VarOf(e).Scope == tracing.Local || tracing.VarOf(e).Scope == tracing.This):
		g.get(asm.R0, g.offset(tracing.VarOf(e).Address()))
	case e.Op == tracing.Load:
		word := g.temporary(8)
		g.load(e, word)
		g.get(asm.R0, word)
	case e.Op == tracing.Store && tracing.VarOf(e).Scope == tracing.Local && tracing.VarOf(e).Kind == tracing.Integer:
		g.number(e.Args[0])
		g.put(g.offset(tracing.VarOf(e).Address()), asm.R0)
	case e.Op == tracing.Store:
		g.get(asm.R0, g.store(e))
	case e.Op == tracing.Add:
		m, key := g.key(e)
		by, end := g.kept(e.Args[len(e.Args)-1]), g.label()
		g.writable(e, m, key, end)
		g.get(asm.R0, by)
		g.do(atomically(asm.FetchAdd, asm.R1, asm.R0, 0))
		g.mark(end)
	case e.Op == tracing.Has:
		m, key := g.key(e)
		g.onKey(m, key, asm.FnMapLookupElem)
		g.when(asm.R0, asm.JNE, 0, func() { g.set(asm.R0, 1) })
	default:
		m, key := g.key(e)
		g.onKey(m, key, asm.FnMapDeleteElem)
	}
}

// cellKey evaluates the keys of an aggregation into a cell's key.
func (g *generator) cellKey(e *ir.Expr, c *cells) int64 {
	key := g.temporary(int64(c.KeySize()) + g.Program.StringSize())
	for i, at := 0, key+cellHeader; i < len(tracing.AggOf(e).Keys); i, at = i+1, at+c.width(i) {
		switch arg := e.Args[i]; {
		case c.narrow[i] < 8:
			g.copy(at, atProbe, 8)
		case arg.Op == tracing.Ask && tracing.Question(arg.N) == tracing.ExecName && c.narrow[i] == commSize:
			g.comm(at)
		default:
			g.fill(e, at, tracing.AggOf(e).Keys[i], arg)
		}
	}
	return key
}

// accumulate merges into a cell of this CPU's. A program can be preempted, so each step is still atomic.
func (g *generator) accumulate(e *ir.Expr) {
	a, key, dense := tracing.AggOf(e), g.temporary(cellHeader), g.denseSize(e)
	if dense == 0 {
		key = g.cellKey(e, g.cellsOf(a))
	}
	g.number(e.Args[len(a.Keys)])
	g.put(key+8, asm.R0)
	var words []int64
	for _, word := range e.Args[len(a.Keys)+1:] {
		words = append(words, g.kept(word))
	}
	if dense != 0 {
		g.denseCell(g.denseOf(a, dense), key+8)
	} else {
		g.do(asm.FnGetSmpProcessorId.Call())
		g.global(asm.R1, tracing.Epoch)
		g.do(asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord), asm.LSh.Imm(asm.R0, 32), asm.Or.Reg(asm.R0, asm.R1))
		g.put(key, asm.R0)
		g.findOrAdd(g.cellsOf(a).Map, key)
	}
	lost, end := g.label(), g.label()
	g.jump(asm.JEq.Imm(asm.R0, 0, ""), lost)
	g.do(asm.Mov.Reg(asm.R8, asm.R0))
	for i, word := range words {
		at, merged := int16(8*i), g.label()
		if g.get(asm.R1, word); a.Words[i] == tracing.Sum {
			g.do(atomically(asm.AddAtomic, asm.R8, asm.R1, at))
			continue
		}
		for range 4 {
			g.do(asm.LoadMem(asm.R0, asm.R8, at, asm.DWord))
			g.jump(asm.JGE.Reg(asm.R0, asm.R1, ""), merged)
			g.do(atomically(asm.CmpXchg, asm.R8, asm.R1, at))
		}
		g.always(lost)
		g.mark(merged)
	}
	g.always(end)
	g.mark(lost)
	g.drop(cellDrop)
	g.mark(end)
}
