package value

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

var errConstantPlace = errors.New("attempt to use enumeration constant as location")

// Tick returns the lvalue d`name. With typeOnly, a symbol needs no place.
func Tick(d Value, name string, typeOnly bool) (Value, error) {
	names := d.Names()
	if names == nil {
		return Nil, suggest.Text(errors.New("left operand of ` must be a domain or name space"), "it is "+d.Describe())
	}
	var sym *target.Symbol
	var err error
	if s, ok := names.(Scripted); ok {
		sym, err = s.LookSymAs(d, name)
	} else {
		sym, err = names.LookSym(name)
	}
	if sym == nil && err == nil && d.Kind() == KDomain {
		sym, err = cexpr.MacroSymbol(name, names, d.Domain().Space.Mem)
	}
	switch {
	case err != nil:
		return Nil, err
	case sym == nil:
		return Nil, target.NoSymbol(names, name)
	case d.Kind() == KNamespace && !typeOnly && sym.Type.Kind != ctype.Const:
		return Nil, errors.New("attempt to access address space through non-domain")
	case sym.Missing != nil && !typeOnly:
		return Nil, sym.Missing
	case d.Kind() == KNamespace:
		return NewDomain(d.Namespace(), NewNullSpace(), "").Lvalue(sym.Object), nil
	}
	return d.Domain().Lvalue(sym.Object), nil
}

// Scripted is a name space written in the language, whose looksym method is told who asks.
type Scripted interface {
	LookSymAs(this Value, name string) (*target.Symbol, error)
}

// Pointee returns the shape of the lvalues that pointers of shape s point at.
func (s *Shape) Pointee() *Shape {
	if s.pointee == nil {
		s.pointee = s.Dom.shape(KLvalue, s.Bare.Sub, s.Held)
	}
	return s.pointee
}

// isHeldArray reports whether v is an array that no pointer can point at, as it is not in memory.
func (v Value) isHeldArray() bool {
	return v.Kind() == KAggregate && v.Shape().Bare.Kind == ctype.Array
}

// Deref returns the lvalue *p.
func Deref(p Value) (Value, error) {
	if p.Layout() != nil {
		return CallLibrary(p, stdlib.Deref)
	}
	if !p.IsPointer() && !p.isHeldArray() {
		return Nil, suggest.Text(errors.New("attempt to dereference a non-pointer"), "it is "+p.Describe())
	}
	return p.Shape().Pointee().Of(p.N), nil
}

// A Member is the shape of a field's lvalues and its place in the aggregate.
type Member struct {
	Shape *Shape
	Field ctype.Field
}

// Member finds a field in the aggregates, or lvalues of aggregates, of shape s.
func (s *Shape) Member(name *Cid) (Member, error) {
	m, ok := s.members[name]
	if ok {
		return m, nil
	}
	f, err := target.Field(s.Type, name.Name)
	if err != nil {
		return m, err
	}
	if m = (Member{s.Dom.shape(KLvalue, f.Type, s.Held), f}); s.members == nil {
		s.members = map[*Cid]Member{}
	}
	s.members[name] = m
	return m, nil
}

// Field returns the lvalue v.name, where v is an aggregate or the lvalue of one.
func Field(v Value, name *Cid) (Value, error) {
	s := v.Shape()
	m, err := s.Member(name)
	if err != nil {
		return Nil, err
	}
	if cache := s.Dom.Space.Cache; cache != nil && cache.ObserveObject != nil && s.Held == nil {
		cache.ObserveObject(s.Type, v.N)
	}
	if !m.Field.NoOff {
		return m.Shape.Of(v.N + uint64(m.Field.Off)), nil
	}
	addr, err := m.Field.Address(v.N, s.Memory().Read)
	return s.Dom.Lvalue(target.Object{Type: m.Field.Type, Addr: addr}), err
}

// Arrow returns the lvalue p->name. On an aggregate that is no smart pointer it acts as the dot.
func Arrow(p Value, name *Cid) (_ Value, err error) {
	if p.Kind() != KAggregate || p.isHeldArray() || p.pointsAt(name.Name) {
		if p, err = Deref(p); err != nil {
			return Nil, err
		}
	}
	return Field(p, name)
}

// Element returns the lvalue p[i].
func (w *World) Element(p, i Value) (Value, error) {
	if p.Layout() != nil {
		return CallLibrary(p, stdlib.Subscript, i)
	}
	if p.isHeldArray() && i.IsInt() {
		size, err := p.Shape().Bare.Sub.Sizeof()
		return p.Shape().Pointee().Of(p.N + i.N*uint64(size)), err
	}
	if p.IsPointer() && i.IsInt() && !i.IsPointer() || i.IsPointer() && p.IsInt() {
		sum, err := w.Binary(ctype.Add, p, i)
		if err != nil {
			return Nil, err
		}
		return Deref(sum)
	}
	return Nil, suggest.Text(errors.New("subscript needs a pointer and an integer"),
		fmt.Sprintf("the left operand is %s and the index is %s", p.Describe(), i.Describe()))
}

// Value returns the shape of what reading an lvalue of shape s gives.
func (s *Shape) Value() (*Shape, error) {
	if s.value != nil {
		return s.value, nil
	}
	switch t, d := s.Bare, s.Dom; {
	case t.IsScalar():
		s.value = d.Shape(s.Type)
	case t.Kind == ctype.Const && t.Sub.Strip().IsScalar():
		s.value = d.Shape(d.Model().ConstantOf(t.Sub))
	case t.Kind == ctype.Bitfield && t.Sub.Strip().IsScalar():
		s.value = d.Shape(t.Sub)
	case t.IsAggregate(), t.Wide != ctype.Narrow, t.Kind == ctype.Array && s.Held != nil:
		s.value = d.shape(KAggregate, s.Type, s.Held)
	case t.Kind == ctype.Array:
		s.value = s.arrayPointer(false)
	case t.Kind == ctype.Func:
		s.value = d.Shape(d.Model().PointerTo(s.Type))
	case t.Kind == ctype.Void:
		return nil, errors.New("attempt to read void-valued object from address space")
	default:
		return nil, fmt.Errorf("attempt to read object of undefined type: %s", t)
	}
	return s.value, nil
}

// wrap cuts an address to the width of the domain's pointers.
func (s *Shape) wrap(addr uint64) uint64 {
	if s.Held != nil {
		return addr
	}
	return s.Dom.Model().Ptr.Wrap(addr)
}

// Load reads an lvalue. Any other value passes through.
func Load(v Value) (Value, error) {
	if v.Kind() != KLvalue {
		return v, nil
	}
	s := v.Shape()
	out, err := s.Value()
	switch t := s.Bare; {
	case err != nil:
		return Nil, err
	case t.Kind == ctype.Const:
		return out.Of(out.Rep.Wrap(v.N)), nil
	case t.Wide != ctype.Narrow:
		p, err := ReadBytes(s.Memory(), s.wrap(v.N), uint64(t.Size))
		return s.Dom.number(s.Type, p), err
	case !t.IsScalar() && t.Kind != ctype.Bitfield:
		return out.Of(s.wrap(v.N)), nil
	}
	bits, err := target.Load(s.Memory(), s.Bare, s.wrap(v.N))
	if o, ok := target.Implied(err, s.Bare); ok && s.Bare.Reference {
		return Load(s.Dom.Lvalue(o))
	} else if ok { // an array stands in for the pointer: it can be followed, and has no numeric value
		o.Type = ctype.ArrayOf(o.Type, 1)
		return s.Dom.shape(KAggregate, o.Type, o.In(s.Dom.Space.Mem)).Of(o.Addr), nil
	}
	if s.Bare.Reference && err == nil {
		return Load(out.Pointee().Of(bits))
	}
	if err == nil && int64(bits) == -1 && s.Type.PointsToMember() {
		return Nil, nil
	}
	return out.Of(bits), err
}

// Peek is Load for when only the type matters: it makes no access.
func Peek(v Value) (Value, error) {
	if v.Kind() != KLvalue {
		return v, nil
	}
	out, err := v.Shape().Value()
	if err != nil {
		return Nil, err
	}
	switch {
	case out.Bare.Reference:
		return Peek(out.Pointee().Of(0))
	case out.Bare.Wide != ctype.Narrow:
		return out.Dom.number(out.Type, make([]byte, out.Bare.Size)), nil
	}
	return out.Of(0), nil
}

// referent returns what lvalue v refers to if it is a C++ reference, and otherwise v.
func referent(v Value) (Value, error) {
	s := v.Shape()
	if !s.Bare.Reference {
		return v, nil
	}
	addr, err := target.Load(s.Memory(), s.Bare, v.N)
	return s.Dom.Lvalue(target.Object{Type: s.Bare.Sub, Addr: addr}), err
}

// Address returns &v. With typeOnly, v may be any cvalue.
func Address(v Value, typeOnly bool) (_ Value, err error) {
	if k := v.Kind(); k != KLvalue && k != KAggregate && (k != KCvalue || !typeOnly) {
		return Nil, errors.New("attempt to apply & to non-lvalue")
	}
	if !typeOnly {
		if v, err = referent(v); err != nil {
			return Nil, err
		}
	}
	switch s := v.Shape(); {
	case s.Bare.Kind == ctype.Const:
		return Nil, errConstantPlace
	case s.Held != nil && !typeOnly:
		return Nil, errors.New("the value has no address: the compiler keeps it in registers or computes it")
	case s.Bare.Kind == ctype.Array:
		if s.address == nil {
			s.address = s.arrayPointer(true)
		}
		return s.address.Of(s.wrap(v.N)), nil
	default:
		return s.Dom.Pointer(s.Type, v.N), nil
	}
}

// arrayPointer returns a shape for the pointers to the first element of arrays of shape s.
func (s *Shape) arrayPointer(taken bool) *Shape {
	p := s.Dom.Shape(s.Dom.Model().PointerTo(s.Bare.Sub))
	if s.Bare.Len > 0 {
		p = new(*p)
		p.Array, p.Taken = s.Type, taken
	}
	return p
}

// WholeArray returns a pointer to the array that pointer v is made from, or else v.
func (v Value) WholeArray() Value {
	if v.IsPointer() && v.Shape().Array != nil {
		return v.Shape().Dom.Pointer(v.Shape().Array, v.N)
	}
	return v
}

// Store assigns x to an lvalue, and returns the value that it then has.
func Store(v, x Value) (_ Value, err error) {
	if v.Kind() != KLvalue {
		return Nil, errors.New("invalid assignment")
	}
	if v, err = referent(v); err != nil {
		return Nil, err
	}
	s := v.Shape()
	switch t := s.Bare; {
	case t.Kind == ctype.Const:
		return Nil, errConstantPlace
	case t.Wide != ctype.Narrow:
		if x, err = convertWide(s.Dom, s.Type, x); err != nil {
			return Nil, err
		}
		return x, target.Write(s.Memory(), s.wrap(v.N), x.Number().Bytes)
	case x.Kind() == KAggregate && ctype.Equal(t, x.Shape().Bare):
		return copyAggregate(v, x)
	case t.IsAggregate(), t.Kind == ctype.Array, t.Kind == ctype.Void, t.Kind == ctype.Func:
		return Nil, fmt.Errorf("attempt to write %s-valued object to address space", t.Kind)
	case !target.StoredAs(t).IsScalar():
		return Nil, fmt.Errorf("attempt to write object of undefined type: %s", t)
	case x.Kind() != KCvalue && x.Kind() != KAggregate:
		return Nil, suggest.Text(errIllegalConversion, "only a cvalue can be stored in memory, and this is "+x.Describe())
	}
	out, err := s.Value()
	if err != nil {
		return Nil, err
	}
	bits, err := convert(x, target.StoredAs(s.Bare))
	if err != nil {
		return Nil, err
	}
	bits, err = target.Store(s.Memory(), s.Bare, s.wrap(v.N), bits)
	return out.Of(bits), err
}

func copyAggregate(dst, src Value) (Value, error) {
	to, from := dst.Shape(), src.Shape()
	size, err := to.Bare.Sizeof()
	if err != nil {
		return Nil, err
	}
	if other, _ := from.Bare.Sizeof(); other != size || to.Dom.Model().Big() != from.Dom.Model().Big() {
		return Nil, fmt.Errorf("cannot copy %s: its layout differs between the two domains", to.Type)
	}
	p, err := ReadBytes(from.Memory(), src.N, uint64(size))
	if err != nil {
		return Nil, err
	}
	if err := target.Write(to.Memory(), dst.N, p); err != nil {
		return Nil, err
	}
	return Load(dst)
}

// ReadBytes reads n bytes with one access.
func ReadBytes(m target.Memory, addr, n uint64) ([]byte, error) {
	if err := CheckBytes(n); err != nil {
		return nil, err
	}
	p := make([]byte, n)
	return p, m.Read(addr, p)
}
