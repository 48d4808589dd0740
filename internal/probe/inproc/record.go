package inproc

import (
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// Each thread writes records to a buffer of its own. The tracer reads what has been committed as it goes, and when the buffer
// is full the thread traps to have it emptied. Once there are several threads a record has a stamp, by which the tracer puts them in order.

// What comes before a record in a buffer.
const (
	atRecordSize      = 0 // 32 bits, with this header
	atRecordContinued = 4 // 32 bits: its start was too long for the buffer, and the tracer has that
	atRecordStamp     = 8
	bufferHeader      = 16

	recordStart = bufferHeader + tracing.RecordHeader
)

func (l *lowering) emit(e expr) expr {
	a := tracing.ActionOf(e)
	if a.Name == "system" || a.Name == "freopen" { // so that nothing in the shared memory can ask for those
		refuse("it calls %s", a.Name)
	}
	l.allow(a)
	var code []expr
	all := l.operands(a.Slots, e.Args, &code)
	return do(append(code, l.append(e, int64(a.ID), all))...)
}

func (e *Engine) allow(a *tracing.Action) {
	if a.ID >= len(e.allowed) {
		e.allowed = append(e.allowed, make([]bool, a.ID+1-len(e.allowed))...)
	}
	e.allowed[a.ID] = true
}

// append adds an action to the record, which it starts if need be.
func (l *lowering) append(e expr, id int64, all []operand) expr {
	all = append([]operand{{Slot: wordSlot, value: num(id)}}, all...)
	most := int64(recordStart)
	for _, o := range all {
		most += o.Size
	}
	if most > recordRoom/2 {
		refuse("one of its actions takes more than %d bytes", recordRoom/2)
	}
	return do(while(word(atCursor).By(ctype.Gt, atRecords+recordRoom-most), callTracer(requestSpill)),
		variable(plus(word(atCursor), frame), func(to *ir.Local) expr {
			begin := trusted(do(poke(to.Get(), 8, zero), advance(to, recordStart)))
			return do(when(equal(word(atCursor), word(atCommitted)), begin), l.pack(e, to, all), set(atCursor, calc(to.Get(), ctype.Sub, frame)))
		}))
}

// commit ends the record, if there is one.
func (l *lowering) commit() expr {
	stamp := readCycles(true)
	if !steadyCycles() {
		stamp = fetchAdd(shared(atStamp), num(1))
		l.common = l.common || !l.Unordered
	}
	stamp = shared(atCrowded).At(8).And(stamp)
	if l.Unordered {
		stamp = zero
	}
	cpu := zero
	if l.ShowsCPU {
		cpu = readCPU()
	}
	return when(differ(word(atCursor), word(atCommitted)), trusted(with(plus(word(atCommitted), frame), func(record expr) expr {
		return do(
			poke(record.Plus(atRecordSize), 4, calc(word(atCursor), ctype.Sub, word(atCommitted))),
			poke(record.Plus(bufferHeader+tracing.RecordProbe), 4, l.probeID()),
			poke(record.Plus(bufferHeader+tracing.RecordCPU), 4, cpu),
			poke(record.Plus(atRecordStamp), 8, stamp),
			set(atCommitted, word(atCursor)))
	})))
}

// recordFault makes a record of the fault that has been caught.
func (l *lowering) recordFault() expr {
	defer l.release(l.top)
	plain := differ(caught(ir.CaughtFault), num(withMessage))
	message := operand{Slot: tracing.Slot{Kind: tracing.String, Size: l.Program.StringSize()}, at: l.message}
	all := []operand{{Slot: wordSlot, value: plain.And(caught(ir.CaughtFault))},
		{Slot: wordSlot, value: caught(ir.CaughtValue)}, {Slot: wordSlot, value: caught(ir.CaughtNote)}, message}
	return do(when(plain, set(l.message, zero)), l.append(zero, 0, all), l.commit())
}
