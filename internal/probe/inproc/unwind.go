package inproc

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// rules is the table of the rules for unwinding that threads have asked the tracer for. A key is a process with the generation of its code, and a pc.
var rules = &tracing.Var{
	Name: "the rules for unwinding", Scope: tracing.Table, Slot: tracing.Slot{Size: 8},
	Keys: []tracing.Slot{{Size: 8}, {Size: 8}}, Capacity: 1<<17 - 1, Keeps: true,
}

// Unloaded says that code has gone from some process, so that the rules which are known may be wrong.
func (e *Engine) Unloaded() { e.advance(atGeneration) }

// findRule answers a thread's request, and keeps the answer for all threads of its process.
func (e *Engine) findRule(s *seat, pc uint64) int64 {
	rule := e.Rule(s.pid, pc)
	key := binary.LittleEndian.AppendUint64(nil, s.arena.memory.word(atGeneration).Load()<<32|uint64(s.pid))
	key = binary.LittleEndian.AppendUint64(key, pc)
	value := binary.LittleEndian.AppendUint64(nil, rule)
	t, m := e.tableOf(rules), s.arena.memory
	if t == nil {
		return int64(rule)
	}
	if full, _ := e.operate(m, t, "put", access.put, key, value); full {
		for _, old := range e.keys(m, t) {
			e.operate(m, t, "remove", access.remove, old, nil)
		}
	}
	return int64(rule)
}

func (l *lowering) rule(pc expr) expr {
	key, present := l.temporary(16), slot(l.temporary(8))
	a := l.reach(rules, slot(key), num(16))
	return do(set(key, calc(trusted(shared(atGeneration).At(8)).By(ctype.Shl, 32), ctype.Or, word(atPid))), set(key+8, pc), a.get(present),
		ir.If(present.At(8), a.value.At(8), do(set(atA, word(key+8)), callTracer(requestRule), word(atAnswer))))
}

// stack fills in a stack as the prelude's __unwind does, and gives its depth. The kernel's is empty.
func (l *lowering) stack(e expr, user bool) expr {
	const bpRegister, spRegister = 6, 7
	const savedBP, savedSP, savedPC = 120, 160, 168 // in the frame of a signal
	most := e.Args[1].N
	frames := l.fixed(e.Args[0], num(8*most))
	if frames == nil {
		refuse("it keeps a stack at an address that varies")
	}
	if !user {
		return do(zeroWords(frames, num(8*most)), zero)
	}
	pc, sp, bp, n, interrupted, rule, cfa := l.temporary(8), l.temporary(8), l.temporary(8), l.temporary(8), l.temporary(8), l.temporary(8), l.temporary(8)
	read := func(address expr) expr { return &ir.Expr{Op: ir.Try, Args: []expr{address.At(8), zero}} }
	kind := word(rule).By(ctype.Shr, 12).By(ctype.And, 15)
	size := ir.Calc(ctype.Shr, true, word(rule), num(32))
	inPLT := ir.If(word(pc).By(ctype.And, 15).By(ctype.Ge, 11), num(16), num(8))
	saved := ir.If(kind, word(rule).By(ctype.Shr, 16).By(ctype.And, 0xffff), num(16))
	walk := loop(func(leave expr) expr {
		signal := do(set(bp, read(word(sp).Plus(savedBP))), set(pc, read(word(sp).Plus(savedPC))), set(sp, read(word(sp).Plus(savedSP))))
		call := do(
			set(cfa, ir.If(kind.Is(tracing.FromSP), plus(word(sp), size), ir.If(kind.Is(tracing.FromBP), plus(word(bp), size),
				ir.If(kind.Is(tracing.InPLT), plus(word(sp), inPLT), word(bp).Plus(16))))),
			ir.Calc(ctype.Le, true, word(cfa), word(sp)).And(leave),
			set(pc, read(word(cfa).Plus(-8))),
			when(saved, set(bp, read(calc(word(cfa), ctype.Sub, saved)))),
			set(sp, word(cfa)))
		return do(
			word(n).By(ctype.Ge, most).And(leave),
			ir.Calc(ctype.Le, true, word(pc), zero).And(leave),
			trusted(poke(plus(frames, word(n).By(ctype.Shl, 3)), 8, word(pc))),
			set(n, word(n).Plus(1)),
			set(rule, l.rule(calc(word(pc), ctype.Sub, not(word(interrupted))))),
			kind.Is(tracing.Outermost).And(leave),
			set(interrupted, kind.Is(tracing.InSignal)),
			choose(word(interrupted), signal, call))
	})
	return do(set(pc, l.register(e, ir.PC)), set(sp, ir.Reg(spRegister)), set(bp, ir.Reg(bpRegister)), set(n, zero), set(interrupted, num(1)), walk, word(n))
}
