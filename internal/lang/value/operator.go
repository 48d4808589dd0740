package value

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// An Operation is a binary operator resolved for two shapes of cvalue.
type Operation struct {
	Left, Right *Shape

	// CastLeft and CastRight are the stripped types that the operands have
	// once they are in one domain.
	CastLeft, CastRight *ctype.Type

	ctype.Plan
	Out *Shape
}

// Operation resolves a op b, or finds that it has done so before.
func (w *World) Operation(op ctype.Op, a, b *Shape) (*Operation, error) {
	slot := &w.plans[byte(mix(uint64(uintptr(unsafe.Pointer(a))+3*uintptr(unsafe.Pointer(b)))+uint64(op)))]
	if o := *slot; o != nil && o.Left == a && o.Right == b && o.Op == op {
		return o, nil
	}
	dom, x, y, err := w.oneDomain(op, a, b)
	if err == nil && op.Compares() {
		err = comparableClasses(a, b)
	}
	if err != nil {
		return nil, err
	}
	o := &Operation{Left: a, Right: b, CastLeft: x.Strip(), CastRight: y.Strip()}
	if o.Plan, err = dom.Model().Plan(op, x, y); err != nil {
		return nil, err
	}
	switch {
	case o.Result != nil:
		o.Out = dom.Shape(o.Result)
	case op.Compares():
		o.Out = w.Int(0).Shape()
	default:
		o.Out = w.Long(0).Shape()
	}
	*slot = o
	return o, nil
}

// oneDomain returns the domain in which op takes place, and the operands' types there.
func (w *World) oneDomain(op ctype.Op, a, b *Shape) (dom *Domain, x, y *ctype.Type, err error) {
	left, right := a.Bare.Kind == ctype.Ptr, b.Bare.Kind == ctype.Ptr
	offsets := left != right && (op == ctype.Add || op == ctype.Sub || op.Compares())
	switch {
	case a.Dom == b.Dom || op.Shifts():
		return a.Dom, a.Type, b.Type, nil
	case b.Dom == w.Lit, a.Dom != w.Lit && offsets && left:
		y, err = w.typeIn(a.Dom, b.Type)
		return a.Dom, a.Type, y, err
	case a.Dom == w.Lit, offsets:
		x, err = w.typeIn(b.Dom, a.Type)
		return b.Dom, x, b.Type, err
	case !left && !right:
		return w.Lit, w.literalType(a), w.literalType(b), nil
	case op.Compares():
		addr := w.Lit.Model().Bases[ctype.ULongLong]
		return w.Lit, addr, addr, nil
	}
	return nil, nil, nil, errors.New("attempt to combine cvalues of incompatible domains")
}

// literalType returns the type in which a number meets one of another domain.
func (w *World) literalType(s *Shape) *ctype.Type {
	b := min(s.Bare.Base, ctype.Double)
	if !s.Rep.Signed() { // a plain char may have no sign
		b = b.Unsigned()
	}
	return w.Lit.Model().Bases[b]
}

// typeIn looks a scalar type up by name in d.
func (w *World) typeIn(d *Domain, t *ctype.Type) (*ctype.Type, error) {
	name := t
	if d == w.Lit {
		name = t.Strip()
	}
	found, err := target.Define(d.NS.Names, name)
	if err == nil && (found == nil || !found.Strip().IsScalar()) {
		err = fmt.Errorf("cast to domain that does not define %s", name)
	}
	return found, err
}

// Apply carries out the operation on the bits of its operands.
func (o *Operation) Apply(x, y uint64) (Value, error) {
	n, err := o.Plan.Apply(ctype.Convert(x, o.Left.Rep, o.CastLeft), ctype.Convert(y, o.Right.Rep, o.CastRight))
	return o.Out.Of(n), err
}

// Binary returns a op b, for any values.
func (w *World) Binary(op ctype.Op, a, b Value) (Value, error) {
	if a.Kind() == KCvalue && b.Kind() == KCvalue {
		o, err := w.Operation(op, a.Shape(), b.Shape())
		if err != nil {
			return Nil, err
		}
		return o.Apply(a.N, b.N)
	}
	if (a.Kind() == KString || b.Kind() == KString) && actsAsString(a) && actsAsString(b) {
		return w.onStrings(op, a, b)
	}
	if a.IsNumber() && b.IsNumber() {
		return w.onWide(op, a, b)
	}
	if order, ok, err := orderTexts(a, b); ok && op.Compares() {
		return w.Bool(op.Holds(order)), err
	}
	if op == ctype.Eq || op == ctype.Ne {
		same, err := equals(a, b)
		return w.Bool(same == (op == ctype.Eq)), err
	}
	return Nil, suggest.With(fmt.Errorf("incompatible operands for binary %s", op), func() string {
		return fmt.Sprintf("the left one is %s and the right one is %s", a.Describe(), b.Describe())
	})
}

// equals is ==. A struct has no equality of its own, in C or here, so comparing one is an error unless the answer is beyond doubt.
func equals(a, b Value) (bool, error) {
	same, err := Equal.Same(a, b)
	isStruct := func(v Value) bool { return v.Kind() == KAggregate && v.Shape().Bare.IsAggregate() }
	if !isStruct(a) {
		a, b = b, a
	}
	isData := isStruct(b) || b.IsNumber() || b.Kind() == KString || b.Kind() == KList
	if same || !isStruct(a) || !isData {
		return same, err
	}
	return false, suggest.Text(fmt.Errorf("attempt to compare an aggregate, %s, by == or !=", a.Shape().Type),
		"diff(a, b) compares members, contents(a) gives what a container holds, and equal(a, b) compares places")
}

// textOf returns the bytes of a string: ours, C's, or an object of C++ or Rust.
func textOf(v Value) (text []byte, ok bool, err error) {
	const longest = 1 << 28
	switch {
	case v.Kind() == KAggregate:
		s := v.Shape()
		return show.StringOf(s.Dom.Space.Mem, s.Dom.Model(), target.Object{Type: s.Type, Addr: v.N, Held: s.Held}, longest)
	case v.IsText():
		text, err = Text(v)
		return text, true, err
	}
	return nil, false, nil
}

// Describe says what kind of thing v is, for a hint.
func (v Value) Describe() string {
	switch v.Kind() {
	case KNil:
		return "nil"
	case KCvalue, KAggregate:
		return "of type " + v.Shape().Type.String()
	case KSpace:
		return "an address space"
	}
	return "a " + v.Kind().String()
}

func actsAsString(v Value) bool {
	return v.IsText() || v.Kind() == KCvalue && v.Shape().Bare.IsChar()
}

func (w *World) onStrings(op ctype.Op, a, b Value) (Value, error) {
	var text [2][]byte
	for i, v := range [2]Value{a, b} {
		var err error
		if v.Kind() == KCvalue && !v.IsPointer() {
			text[i] = []byte{byte(v.N)}
		} else if text[i], err = Text(v); err != nil {
			return Nil, err
		}
	}
	switch {
	case op.Compares():
		return w.Bool(op.Holds(bytes.Compare(text[0], text[1]))), nil
	case op != ctype.Add:
		return Nil, fmt.Errorf("attempt to apply %s to string operands", op)
	}
	return Concat(text[0], text[1])
}

// Concat returns a new string of a and then b.
func Concat(a, b []byte) (Value, error) {
	if err := CheckBytes(uint64(len(a) + len(b))); err != nil {
		return Nil, err
	}
	s := NewStr(len(a) + len(b))
	copy(s.Bytes[copy(s.Bytes, a):], b)
	return s.Value(), nil
}

// Holds returns the truth of comparison a op b.
func (w *World) Holds(op ctype.Op, a, b Value) (bool, error) {
	v, err := w.Binary(op, a, b)
	return v.N != 0, err
}

func promoted(v Value, op string) (*Shape, error) {
	if v.Kind() != KCvalue {
		return nil, fmt.Errorf("incompatible operand for unary %s", op)
	}
	s := v.Shape()
	if t := s.Dom.Model().Promote(s.Type); t != s.Type {
		s = s.Dom.Shape(t)
	}
	return s, nil
}

// Negate returns -v.
func Negate(v Value) (Value, error) {
	if v.IsWide() {
		return v.wideUnary(ctype.Number.Negate)
	}
	s, err := promoted(v, "-")
	if err != nil {
		return Nil, err
	}
	return s.Of(ctype.Negate(v.N, s.Rep)), nil
}

// Complement returns ~v.
func Complement(v Value) (Value, error) {
	if v.IsWide() {
		return v.wideUnary(ctype.Number.Complement)
	}
	s, err := promoted(v, "~")
	if err != nil {
		return Nil, err
	}
	n, err := ctype.Complement(v.N, s.Rep)
	return s.Of(n), err
}
