package cexpr

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// Lower returns code for a scalar expression of a little-endian 64-bit
// program, given where its variables are. The code gives the bits that Value
// would, or else faults or refuses. The error says why there is none.
func (e *Expr) Lower(locate func(name string) (ir.Location, error)) (*ir.Expr, error) {
	return e.LowerCalls(locate, nil)
}

// LowerCalls is Lower for an expression that may call functions.
func (e *Expr) LowerCalls(locate func(name string) (ir.Location, error), calls Caller) (code *ir.Expr, err error) {
	defer catch(&err)
	return lowering{locate, calls}.value(e), nil
}

type lowering struct {
	locate func(name string) (ir.Location, error)
	calls  Caller
}

const pointerSize = 8

var errSideEffect = errors.New("it changes the program")

// object returns where an object starts. The location may go on past its end.
func (l lowering) object(e *Expr) ir.Location {
	switch e.Op {
	case Var:
		return must(l.locate(e.Name))
	case String:
		return ir.InBytes(append([]byte(e.Name), 0))
	case Library:
		fail("its %s is worked out by the debugger", e.Name)
	case Execute:
		panic(failure{errSideEffect})
	case Deref:
		return l.pointee(e.A)
	case Member:
		if e.Field.NoOff {
			fail("%s has no fixed place", e.Field.Name)
		}
		return l.object(e.A).From(e.Field.Off)
	}
	return element(l.object(e.A), l.value(e.B), int64(e.Bits))
}

// pointee returns what a pointer points at, which may be known though the pointer was optimised away.
func (l lowering) pointee(e *Expr) ir.Location {
	base, index := e, ir.Int(0)
	if e.Op == Binary && e.Plan.Op == ctype.Add && e.A.Op == Load {
		base, index = e.A, l.value(e.B)
	}
	if base.Op != Load {
		return ir.InMemory(l.value(e))
	}
	holder := l.object(base.A)
	if p := holder.Part(0, pointerSize).Pointee(); p != nil {
		return element(p.Object.From(p.Offset), index, e.Plan.ScaleRight)
	}
	address := load(base.A, holder)
	if base != e {
		address = ir.Operate(&e.Plan, address, index)
	}
	return ir.InMemory(address)
}

// element returns one of the elements that start at a location. If they are not in memory, it is chosen among them word by word.
func element(array ir.Location, index *ir.Expr, size int64) (found ir.Location) {
	const most = 256 // bytes
	if address := array.Address(); address != nil {
		return ir.InMemory(ir.Calc(ctype.Add, false, address, index.By(ctype.Mul, size)))
	}
	if index.IsInt() {
		return array.From(index.N * size)
	}
	if size == 0 || size > most || array.Bits() > 8*most {
		fail("it indexes a large array that is not in memory")
	}
	for offset := int64(0); offset < size; offset += 8 {
		length := min(size-offset, 8)
		word := ir.With(index, func(index *ir.Expr) *ir.Expr {
			choice := ir.Refuse()
			for i := range array.Bits() / 8 / size {
				if value, err := array.Part(i*size+offset, length).Load(); err == nil {
					choice = ir.If(index.Is(uint64(i)), value, choice)
				}
			}
			return choice
		})
		found = slices.Concat(found, ir.InValue(word, 8*length))
	}
	return found
}

func (l lowering) address(e *Expr) *ir.Expr {
	address := l.object(e).Address()
	if address == nil {
		fail("it needs the address of something that is not in memory")
	}
	return address
}

// load reads the scalar object e, which is at a location.
func load(e *Expr, at ir.Location) *ir.Expr {
	read := func(offset, size int) *ir.Expr {
		value, err := at.Part(int64(offset), int64(size)).Load()
		if err != nil {
			fail("%s is %v", e.subject(), err)
		}
		return value
	}
	t := e.Type.Strip()
	stored := target.StoredAs(t)
	if stored.BigEndian() {
		fail("it reads a big-endian field")
	}
	if t.Kind != ctype.Bitfield {
		return read(0, t.Rep.Size()).As(t.Rep)
	}
	size := (t.Pos%8 + t.Width + 7) / 8
	if size > 8 {
		fail("it reads a bit-field that spans nine bytes")
	}
	if at.Address() != nil && size > 0 { // one load will do; if that reaches too far, the debugger is asked
		size = 1 << bits.Len(uint(size-1))
	}
	return read(t.Pos/8, size).Field(int64(t.Pos%8), int64(t.Width), stored.Rep.Signed())
}

// subject names an object in a message.
func (e *Expr) subject() string {
	switch e.Op {
	case Var:
		return e.Name
	case Member:
		return "the member " + e.Field.Name
	}
	return "a value that it reads"
}

// test returns code that gives 0 if e is false.
func (l lowering) test(e *Expr) *ir.Expr { return ir.Test(l.value(e), e.rep()) }

func (l lowering) truth(e *Expr) *ir.Expr { return l.test(e).By(ctype.Ne, 0) }

func (l lowering) value(e *Expr) *ir.Expr {
	switch e.Op {
	case Const:
		return ir.Bits(e.Bits)
	case Load:
		return load(e.A, l.object(e.A))
	case Address:
		return l.address(e.A)
	case Convert:
		return l.conversion(e)
	case Negate:
		return ir.Negate(l.value(e.A), e.rep())
	case Complement:
		return l.value(e.A).By(ctype.Xor, -1).As(e.rep())
	case Not:
		return l.test(e.A).Is(0)
	case And:
		return l.test(e.A).And(l.truth(e.B))
	case Or:
		return ir.If(l.test(e.A), ir.Int(1), l.truth(e.B))
	case Cond:
		return ir.If(l.test(e.A), l.value(e.B), l.value(e.C))
	case Comma:
		return ir.Sequence(l.value(e.A), l.value(e.B))
	case Binary:
		return ir.Operate(&e.Plan, l.value(e.A), l.value(e.B))
	case Checked:
		return l.checked(e)
	case Order:
		fail("its strings are compared by the debugger")
	case Call:
		return l.call(e)
	case Invoke:
		return l.invoke(e, nil)
	}
	panic(failure{errSideEffect})
}

func (l lowering) conversion(e *Expr) *ir.Expr {
	if e.A.IsObject() {
		fail("it reads a value wider than 64 bits")
	}
	if e.Type.Strip().Base == ctype.Bool {
		return l.truth(e.A)
	}
	return ir.Convert(l.value(e.A), e.A.rep(), e.rep())
}

func (l lowering) text(e *Expr) ir.CString {
	if e.Op == String {
		return ir.CString{Text: e.Name}
	}
	return ir.CString{Address: l.value(e)}
}

func (l lowering) call(e *Expr) *ir.Expr {
	switch {
	case e.B == nil:
		return ir.Strlen(l.text(e.A))
	case e.C == nil:
		return ir.Strncmp(l.text(e.A), l.text(e.B), nil)
	}
	return ir.Strncmp(l.text(e.A), l.text(e.B), l.value(e.C))
}
