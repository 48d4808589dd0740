package inproc

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A lowering turns the clauses of one handler into plain form, which works on the thread's frame and the shared memory.
//
// A string is kept in the frame, with zeros from its NUL to the end of that word. The script's own
// addresses are translated where they are used, and any other address is simply one of the process's.
type lowering struct {
	*Engine

	// Offsets in the frame. Temporaries are taken from top on, and given back once their expression is done.
	message, this, locals, top int64

	point  int            // of the station
	probe  *tracing.Probe // if it is not the point's, as in ERROR
	body   *tracing.Body
	fields [4]bool // of the probes' names, those that it reads
	stops  string  // what it asks the tracer for, or ""
	common bool    // it uses what is common to all processes
}

// A refusal says why some clauses cannot run in a process.
type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func (l *lowering) temporary(size int64) int64 {
	l.top += tracing.Align(size)
	if l.top > atWork+workRoom {
		refuse("its strings and objects need more than %d bytes", workRoom)
	}
	return l.top - tracing.Align(size)
}

// stringRoom leaves room for a word of zeros after the last byte.
func (l *lowering) stringRoom() int64 { return l.temporary(l.Program.StringSize() + 8) }

func (l *lowering) release(top int64) { l.top = top }

// withMessage is the fault of an Unknown that has left a message in the frame.
const withMessage = 1 << 8

func fault(e expr, f ir.Fault, value expr) expr {
	return &ir.Expr{Op: ir.Fail, N: int64(f), Args: []expr{value}, Note: e.Note}
}

// guarded makes any fault in some code one of e's, at an address.
func guarded(e, code, address expr) expr {
	return &ir.Expr{Op: ir.Try, Args: []expr{do(code, zero), fault(e, ir.BadAddr, address)}}
}

// number returns the code for e's value, or if that is a string for its effects.
func (l *lowering) number(e expr) expr {
	defer l.release(l.top)
	switch {
	case e.String && e.Op == ir.Const:
		return zero
	case e.String:
		return do(l.text(e, l.stringRoom()), zero)
	}
	switch e.Op {
	case ir.Register:
		return l.register(e, e.N)
	case ir.Peek:
		return l.peek(e)
	case ir.Poke:
		return l.poke(e)
	case ir.Fail:
		if e.Args[0].String {
			text := l.stringRoom()
			return do(l.text(e.Args[0], text), l.copyString(slot(l.message), slot(text), num(l.strsize)), fault(e, withMessage, zero))
		}
	case tracing.Load, tracing.Store, tracing.Add, tracing.Has, tracing.Delete, tracing.Each, tracing.Statistic:
		return l.variable(e, 0)
	case tracing.TopBit:
		return topBit(l.number(e.Args[0]))
	case tracing.Catch:
		return l.catch(e)
	case tracing.Copy, tracing.CopyOut:
		return l.copy(e)
	case tracing.Alloc:
		return l.alloc(e)
	case tracing.Length, tracing.Compare, tracing.Match:
		return l.ofStrings(e)
	case tracing.Ask:
		return l.ask(e)
	case tracing.Emit:
		return l.emit(e)
	case tracing.Accumulate:
		return l.accumulate(e)
	}
	lowered := *e
	lowered.Args = make([]expr, len(e.Args))
	for i, arg := range e.Args {
		lowered.Args[i] = l.number(arg)
	}
	return &lowered
}

// kept evaluates a number, and returns what reads it for as long as the caller keeps its temporaries.
func (l *lowering) kept(e expr, code *[]expr) expr {
	value := l.number(e)
	if value.IsInt() {
		return value
	}
	at := l.temporary(8)
	*code = append(*code, set(at, value))
	return word(at)
}

// The registers that no frame has.
const (
	flagsRegister = 49
	codeSegment   = 51
	stackSegment  = 52
	callNumber    = 63
)

func (l *lowering) register(e expr, n int64) expr {
	const arithmetic, overflow, always = 0xd5, 11, 0x202
	switch vector := n&^ir.Upper - ir.Vector0; {
	case n == ir.PC:
		return siteWord(atSitePC).At(8)
	case n == flagsRegister:
		saved := word(target.FrameFlags)
		return calc(saved.By(ctype.Shr, 8).By(ctype.And, arithmetic), ctype.Or, saved.By(ctype.And, 1).By(ctype.Shl, overflow)).By(ctype.Or, always)
	case n == codeSegment:
		return num(0x33)
	case n == stackSegment:
		return num(0x2b)
	case n == callNumber:
		return num(-1)
	case n > ir.PC && n != ir.ThreadPointer && (vector < 0 || vector >= 16):
		refuse("it reads register %d", n)
	}
	return &ir.Expr{Op: ir.Register, N: n, Note: e.Note}
}

const regionShift = 60

// region returns where a part of the script's own memory is, and how long.
func (l *lowering) region(start int64) (address, size expr) {
	switch start {
	case tracing.Globals:
		return shared(atGlobals), num(l.Program.GlobalSize)
	case tracing.Firing:
		return slot(l.this), num(l.Program.ThisSize)
	}
	return slot(l.locals), word(atTop)
}

// fixed returns the real address of some of the script's own memory, if that is known now, and otherwise nil.
func (l *lowering) fixed(address, size expr) expr {
	if !address.IsInt() || !size.IsInt() || size.N < 0 {
		return nil
	}
	start, offset := address.N&^(1<<regionShift-1), address.N&(1<<regionShift-1)
	limit, own := map[int64]int64{tracing.Globals: l.Program.GlobalSize, tracing.Firing: l.Program.ThisSize, tracing.Locals: l.body.Locals}[start]
	if !own || offset+size.N > limit {
		return nil
	}
	base, _ := l.region(start)
	return base.Plus(offset)
}

// resolve returns the real address of so many bytes, both of which must be cheap. Unless foreign is set, only the script's own will do.
func (l *lowering) resolve(e, address, size expr, foreign bool) expr {
	if known := l.fixed(address, size); known != nil {
		return known
	}
	bad := fault(e, ir.BadAddr, address)
	offset, which := address.By(ctype.And, 1<<regionShift-1), address.By(ctype.Shr, regionShift)
	own := bad
	for _, start := range []int64{tracing.Globals, tracing.Firing, tracing.Locals} {
		base, limit := l.region(start)
		own = ir.If(which.Is(uint64(start>>regionShift)), ir.If(calc(plus(offset, size), ctype.Le, limit), plus(offset, base), bad), own)
	}
	if foreign {
		return ir.If(which, own, address)
	}
	return own
}

func (l *lowering) peek(e expr) expr {
	return with(l.number(e.Args[0]), func(address expr) expr {
		return &ir.Expr{Op: ir.Peek, N: e.N, Note: e.Note, Args: []expr{l.resolve(e, address, num(e.N), true)}}
	})
}

func (l *lowering) poke(e expr) expr {
	var code []expr
	address, value := l.kept(e.Args[0], &code), l.kept(e.Args[1], &code)
	return do(append(code, poke(l.resolve(e, address, num(e.N), false), e.N, value))...)
}

// move copies bytes, which may overlap. It reads and writes no others.
func move(to, from, size expr) expr {
	return with(to, func(to expr) expr {
		return with(from, func(from expr) expr {
			step := func(i *ir.Local, width int64) expr {
				return poke(plus(to, i.Get()), width, plus(from, i.Get()).At(width))
			}
			upwards := variable(zero, func(i *ir.Local) expr {
				return do(while(calc(i.Get().Plus(8), ctype.Le, size), do(step(i, 8), advance(i, 8))),
					while(calc(i.Get(), ctype.Lt, size), do(step(i, 1), advance(i, 1))))
			})
			downwards := variable(size, func(i *ir.Local) expr { return while(i.Get(), do(advance(i, -1), step(i, 1))) })
			return choose(calc(calc(to, ctype.Sub, from), ctype.Lt, size), downwards, upwards)
		})
	})
}

// readable faults unless the first byte of each page of a range can be read, so that a copy that fails changes nothing.
func readable(from, size expr) expr {
	return variable(from, func(at *ir.Local) expr {
		return while(calc(calc(at.Get(), ctype.Sub, from), ctype.Lt, size), do(at.Get().At(1), at.Set(at.Get().By(ctype.Or, target.PageSize-1).Plus(1))))
	})
}

// fetch copies to a real address from one of the script's.
func (l *lowering) fetch(e, to, from, size expr) expr {
	if known := l.fixed(from, size); known != nil {
		return trusted(move(to, known, size))
	}
	return when(size, with(l.resolve(e, from, size, true), func(source expr) expr {
		return guarded(e, do(readable(source, size), move(to, source, size)), from)
	}))
}

func (l *lowering) copy(e expr) expr {
	if e.Op == tracing.CopyOut { // the tracer may write where the program may not
		refuse("it writes to the program's memory")
	}
	var code []expr
	to, from, size := l.kept(e.Args[0], &code), l.kept(e.Args[1], &code), l.kept(e.Args[2], &code)
	code = append(code, when(size.By(ctype.Gt, e.N), fault(e, ir.BadSize, size)))
	return do(append(code, with(l.resolve(e, to, size, false), func(to expr) expr { return l.fetch(e, to, from, size) }))...)
}

func (l *lowering) alloc(e expr) expr {
	end := l.body.Locals + l.Program.Options.Number("scratchsize")
	return with(l.number(e.Args[0]), func(size expr) expr {
		return with(word(atTop), func(top expr) expr {
			full := ir.If(top.By(ctype.Gt, end), num(1), calc(size, ctype.Gt, calc(num(end), ctype.Sub, top)))
			taken := size.Plus(8).By(ctype.And, -8)
			return do(when(full, fault(e, ir.NoScratch, zero)),
				trusted(zeroWords(plus(slot(l.locals), top), taken)), set(atTop, plus(top, taken)), top.Plus(tracing.Locals))
		})
	})
}

// has reports whether some code has an expression of a kind.
func has(code expr, wanted func(expr) bool) bool {
	return code != nil && (wanted(code) || slices.ContainsFunc(code.Args, func(arg expr) bool { return has(arg, wanted) }))
}
