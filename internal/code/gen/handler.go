package gen

import (
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/target"
)

const (
	// HandlerFrame is how much of a thread's frame a target.Handler takes for itself. The rest is its body's.
	HandlerFrame = 2048

	maxHandler = 1 << 19
)

// Frame is a local that the body of a target.Handler can always read: the address of the thread's frame.
var Frame = &ir.Local{Name: "frame"}

// Intrinsic is an operation for what the form cannot say. Its Ref is a func(*Generator, *ir.Expr), which emits
// code that leaves the value in rax. That may change rcx and rdx.
const Intrinsic ir.Op = 255

// NewHandler compiles a target.Handler, whose code can run at any address.
func NewHandler(body *ir.Expr) (*target.Handler, error) {
	a := x.New(0)
	at := func(offset int) x.Mem { return x.At(x.RSP, offset).Sized(8) }
	g := newGenerator(a, Options{Handler: true}, []x.Reg{x.RAX, x.RSP})
	g.seated, g.limit = true, maxHandler
	for _, n := range target.HandlerSaves {
		g.saved = append(g.saved, numbered[n])
		a.Mov(at(8*n), numbered[n])
	}
	a.Lahf()
	a.Set(x.Overflow, x.AL)
	a.Mov(at(target.FrameFlags), x.RAX)
	saved := a.Here()
	g.Effect(body)
	a.Cmp(at(target.FrameHurry), x.Imm(0))
	leaving, trapped := a.Here(), a.NewLabel()
	a.Jcc(x.Equal, trapped)
	a.Int3()
	a.Bind(trapped)
	a.Mov(x.RAX, at(target.FrameFlags))
	a.Add(x.AL, x.Imm(127)) // which overflows if that is 1
	a.Sahf()
	for _, n := range target.HandlerSaves {
		a.Mov(numbered[n], at(8*n))
	}
	a.Jmp(at(target.FrameBack))
	end := a.Here()
	for _, emit := range g.cold {
		emit()
	}
	code, err := a.Assemble()
	if err != nil {
		return nil, err
	}
	h := &target.Handler{
		Size: len(code), Code: code, Recoveries: map[int]int{},
		Saved: a.Offset(saved), Leaving: a.Offset(leaving), Trapped: a.Offset(trapped), End: a.Offset(end),
	}
	for _, r := range g.Recoveries {
		h.Recoveries[a.Offset(r.At)] = a.Offset(r.To)
	}
	return h, nil
}

// inFrame returns the memory at an address, if that is a fixed part of the thread's frame.
func inFrame(address *ir.Expr) (x.Mem, bool) {
	base, offset := split(address)
	return x.At(x.RSP, offset), base.Op == ir.Get && base.Ref == Frame
}

// Operands leaves the two Args of an Intrinsic in rax and rcx.
func (g *Generator) Operands(e *ir.Expr) { g.inRCX(g.operands(e)) }

// Unguarded is Value for code that cannot fault, and so needs no recoveries.
func (g *Generator) Unguarded(e *ir.Expr) { g.try(e, 0, g.Value) }
