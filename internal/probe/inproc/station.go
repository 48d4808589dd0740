package inproc

import (
	"encoding/binary"
	"fmt"

	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A Station is the points that fire at one instruction, in order.
type Station []*provider.Point

// A handler runs the stations that have the same bodies.
type handler struct {
	*target.Handler
	err    error // why there is none
	fields [4]bool
	stops  string
	common bool // it must run in the arena that has the variables
}

// What differs among those stations is data in the splice, just before the address that the handler
// goes back to. Nearest is the pc, before that an item for each point, and before those the names.
const (
	atSitePC = -8

	atPointID    = 0
	atPointAux   = 8
	atPointNames = 16 // 32 bits for each field: how far before that address it is
	pointSize    = 32
)

func siteWord(offset int64) expr { return word(target.FrameBack).Plus(offset) }

func (l *lowering) pointWord(offset int64) expr {
	return siteWord(atSitePC - pointSize*int64(l.point+1) + offset)
}

func (l *lowering) probeID() expr {
	if l.probe != nil {
		return num(int64(l.probe.ID))
	}
	return trusted(l.pointWord(atPointID).At(8))
}

// data returns that of a station, at a pc.
func (e *Engine) data(s Station, h *handler, pc uint64) []byte {
	fixed := make([]byte, pointSize*len(s)-atSitePC)
	binary.LittleEndian.PutUint64(fixed[len(fixed)+atSitePC:], pc)
	var names []byte
	for i, p := range s {
		item := fixed[pointSize*(len(s)-1-i):]
		binary.LittleEndian.PutUint64(item[atPointID:], uint64(p.Probe.ID))
		binary.LittleEndian.PutUint64(item[atPointAux:], uint64(p.Aux))
		for field, read := range h.fields {
			if read {
				names = append([]byte(e.cut(p.Probe.Field(int64(field)))+"\x00"), names...)
				binary.LittleEndian.PutUint32(item[atPointNames+4*field:], uint32(len(names)+len(fixed)))
			}
		}
	}
	return append(names, fixed...)
}

// handlerOf compiles a station, unless one of its shape has been.
func (e *Engine) handlerOf(s Station) *handler {
	var shape []byte
	for _, p := range s {
		for _, b := range p.Bodies {
			shape = binary.AppendUvarint(shape, uint64(b.ID+1))
		}
		shape = append(shape, 0)
	}
	if e.handlers[string(shape)] == nil {
		e.handlers[string(shape)] = e.compile(s)
	}
	return e.handlers[string(shape)]
}

func (e *Engine) compile(s Station) (h *handler) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			h = &handler{err: r.error}
		default:
			panic(r)
		}
	}()
	l := &lowering{Engine: e, top: atWork}
	l.message, l.this = l.stringRoom(), l.temporary(e.Program.ThisSize)
	var code []expr
	for i, p := range s {
		l.point = i
		code = append(code, l.fire(p))
	}
	compiled, err := gen.NewHandler(do(code...))
	if err != nil {
		err = fmt.Errorf("it cannot be compiled: %w", err)
	}
	return &handler{compiled, err, l.fields, l.stops, l.common}
}

// fire is eval.Machine.Fire.
func (l *lowering) fire(p *provider.Point) expr {
	return block(func(ended expr) expr {
		code := []expr{zeroWords(slot(l.this), num(l.Program.ThisSize))}
		for _, b := range p.Bodies {
			code = append(code, l.clause(b, ended, func() expr { return l.afterFault(b) }))
		}
		return do(code...)
	})
}

// clause runs a body, unless tracing has ended; and after a fault in it, some other code.
func (l *lowering) clause(b *tracing.Body, ended expr, onFault func() expr) expr {
	start := l.top
	l.body = b
	l.locals = l.temporary(b.Locals + l.Program.Options.Number("scratchsize") + 16)
	whole := do(b.Code, b.After)
	records := has(whole, func(e expr) bool { return e.Op == tracing.Emit })
	code := []expr{l.number(b.Code)}
	if records {
		code = append(code, l.commit())
	}
	if b.After != nil {
		code = append(code, &ir.Expr{Op: ir.Try, Args: []expr{l.number(b.After), zero}})
	}
	if has(whole, func(e expr) bool { return e.Op == tracing.Emit && tracing.ActionOf(e).Name == "exit" }) {
		code = append(code, when(trusted(shared(atGlobals+tracing.Ended).At(8)), callTracer(requestEnd)))
	}
	l.common = l.common || l.usesVariables(b)
	body := do(code...)
	l.release(start)

	first := []expr{trusted(shared(atGlobals + tracing.Ended).At(8)).And(ended)}
	if reads(body, atTimestamp) {
		first = append(first, set(atTimestamp, zero))
	}
	if reads(body, atTop) {
		first = append(first, set(atTop, num(b.Locals)))
	}
	if !mayFault(body) {
		return do(append(first, body)...)
	}
	unfinished := set(atCursor, word(atCommitted))
	if records && l.Program.Stap { // SystemTap keeps what was printed before a fault
		unfinished = l.commit()
	}
	return do(append(first, &ir.Expr{Op: ir.Try, Args: []expr{body, do(unfinished, onFault())}})...)
}

// reads reports whether some code reads a word of the frame.
func reads(code expr, offset int64) bool {
	return has(code, func(e expr) bool {
		base, at := e.Split()
		return base == frame && at == offset
	})
}

// mayFault reports whether some lowered code can raise a fault.
func mayFault(e expr) bool {
	switch {
	case e.Op == gen.Intrinsic && e.Text == nameTrusted:
		return false
	case e.Op == ir.Peek || e.Op == ir.Poke:
		if base, _ := e.Args[0].Split(); base != frame {
			return true
		}
	case e.Op == ir.Fail, e.Op == ir.Loop && e.N != ir.Unbounded, e.Op == ir.Register && e.N == ir.ThreadPointer, e.Divides():
		return true
	}
	for _, arg := range e.Args {
		if mayFault(arg) {
			return true
		}
	}
	return false
}

// afterFault reports a fault, and then ends a script of SystemTap's, or fires ERROR.
func (l *lowering) afterFault(b *tracing.Body) expr {
	record := l.recordFault()
	if l.Program.Stap {
		return do(record, trusted(do(poke(shared(atGlobals+tracing.Status), 8, num(1)), poke(shared(atGlobals+tracing.Ended), 8, num(1)))), callTracer(requestEnd))
	}
	if l.OnError == nil {
		return record
	}
	code := []expr{record}
	known := differ(caught(ir.CaughtFault), num(withMessage)).And(caught(ir.CaughtFault))
	for i, arg := range []expr{zero, l.probeID(), num(int64(b.Clause)), zero, known, caught(ir.CaughtValue)} {
		code = append(code, set(atFaulted+8*int64(i), arg))
	}
	l.probe = l.Program.Probes[2]
	defer func() { l.probe = nil }()
	return block(func(ended expr) expr {
		for _, handler := range l.OnError {
			code = append(code, l.clause(handler, ended, func() expr { return lose(tracing.ErrorInError) }))
		}
		return do(code...)
	})
}
