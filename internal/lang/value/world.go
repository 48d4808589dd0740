package value

import (
	"math"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// A World is the state that the values of one interpreter share.
type World struct {
	Lit *Domain // the literal domain

	// The interpreter sets these. Bind returns a procedure that calls method name of an object.
	Call func(fn Value, args ...Value) (Value, error)
	Bind func(receiver Value, name string) Value

	literals [ctype.PtrInt]*Header
	cids     map[string]*Cid
	roots    map[string]*Namespace
	plans    [256]*Operation
}

// NewWorld returns a world with nothing in it but the literal domain.
func NewWorld() *World {
	w := &World{cids: make(map[string]*Cid, 1024), roots: map[string]*Namespace{}}
	w.Lit = NewDomain(newRoot("clp64le"), NewNullSpace(), "litdom")
	for b := ctype.Bool; b <= ctype.Double; b++ {
		w.literals[b] = &w.Lit.Shape(w.Lit.Model().Bases[b]).Header
	}
	return w
}

// Intern returns the cid of a name.
func (w *World) Intern(name string) *Cid {
	c := w.cids[name]
	if c == nil {
		c = &Cid{Header: Header{KCid}, Name: name}
		w.cids[name] = c
	}
	return c
}

// Cids returns every cid made so far, by name. The map is the world's own.
func (w *World) Cids() map[string]*Cid { return w.cids }

// Cid returns the cid of a name as a value.
func (w *World) Cid(name string) Value { return w.Intern(name).Value() }

// CidOrNil is Cid, except that an empty name gives nil.
func (w *World) CidOrNil(name string) Value {
	if name == "" {
		return Nil
	}
	return w.Cid(name)
}

// Literal returns a cvalue of the literal domain. The bits must suit the type.
func (w *World) Literal(b ctype.Base, bits uint64) Value { return Value{w.literals[b], bits} }

// Int returns a literal int.
func (w *World) Int(n int) Value { return w.Literal(ctype.Int, uint64(int32(n))) }

// Long returns a literal long.
func (w *World) Long(n int64) Value { return w.Literal(ctype.Long, uint64(n)) }

// ULong returns a literal unsigned long.
func (w *World) ULong(n uint64) Value { return w.Literal(ctype.ULong, n) }

// Size returns a literal unsigned long long, the type of lengths.
func (w *World) Size(n int) Value { return w.Literal(ctype.ULongLong, uint64(n)) }

// Byte returns a literal unsigned char.
func (w *World) Byte(b byte) Value { return w.Literal(ctype.UChar, uint64(b)) }

// Double returns a literal double.
func (w *World) Double(f float64) Value { return w.Literal(ctype.Double, math.Float64bits(f)) }

// Bool returns the literal int 0 or 1.
func (w *World) Bool(b bool) Value {
	if b {
		return w.Int(1)
	}
	return w.Int(0)
}

// Range returns a range of literal unsigned longs.
func (w *World) Range(beg, length uint64) Value { return NewRange(w.ULong(beg), w.ULong(length)) }

// FromLiteral returns the payload of a syntax.Val node as a value. A string is a fresh copy.
func (w *World) FromLiteral(payload any) Value {
	switch p := payload.(type) {
	case syntax.Number:
		return w.Literal(p.Base, p.Bits)
	case syntax.String:
		return String(string(p))
	case syntax.Cid:
		return w.Cid(string(p))
	case *syntax.Node:
		return Syntax(p)
	case Value:
		if p.Kind() == KString {
			return String(p.Str().String())
		}
		return p
	}
	return Nil
}

// Lift returns v if it is syntax, and otherwise a val node that holds it.
func Lift(v Value) *syntax.Node {
	if v.Kind() == KSyntax {
		return v.Syntax()
	}
	return syntax.NewVal(nil, v)
}

// RootNames lists the root name spaces.
func RootNames() []string {
	return strings.Fields("c32le c32be c64le c64be clp64le clp64be cllp64le cllp64be")
}

// Root returns one of the RootNames.
func (w *World) Root(name string) *Namespace {
	if w.roots[name] == nil {
		w.roots[name] = newRoot(name)
	}
	return w.roots[name]
}

func newRoot(name string) *Namespace {
	abi := ctype.ABI{Long: 4, Ptr: 4, Big: strings.HasSuffix(name, "be")}
	switch name[:len(name)-2] {
	case "c64":
		abi.Long = 8
	case "clp64":
		abi.Long, abi.Ptr = 8, 8
	case "cllp64":
		abi.Ptr = 8
	}
	names := NewFixedNames(ctype.NewModel(abi))
	for _, id := range ctype.FixedWidthNames() {
		names.AddType(names.model.FixedWidth(id))
	}
	return NewNamespace(names, name)
}
