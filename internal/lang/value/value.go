// Package value holds Cinquecento's values and what can be done to them
// without running a program: operators, containers, domains and memory access.
package value

import (
	"math"
	"unsafe"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
)

// A Value is 16 bytes and never boxed. P is nil for nil, the *Shape of a
// cvalue, an aggregate or an lvalue, and otherwise the object. N is the bits
// of a cvalue, the address of an aggregate or an lvalue, and 1 for an object,
// so that truth is mostly a matter of N alone.
type Value struct {
	P *Header
	N uint64
}

// Nil is the single "no value".
var Nil Value

// A Header is the first field of everything that a Value points at.
type Header struct{ Kind Kind }

// Value returns the object that h heads.
func (h *Header) Value() Value { return Value{h, 1} }

// A Kind says what a Value is.
type Kind uint8

// The kinds. Programs never see an lvalue or an internal value.
const (
	KNil Kind = iota
	KCvalue
	KAggregate
	KLvalue
	KString
	KCid
	KList
	KVector
	KTable
	KPair
	KRange
	KClosure
	KNative
	KCtype
	KDomain
	KNamespace
	KSpace
	KSyntax
	KInternal
)

// String spells k as qtype does.
func (k Kind) String() string {
	return [...]string{"nil", "cvalue", "aggregate", "lvalue", "string", "cid", "list", "vector", "table", "pair", "range",
		"closure", "closure", "ctype", "domain", "namespace", "addressspace", "stx", "internal"}[k]
}

// Kind returns what v is.
func (v Value) Kind() Kind {
	if v.P == nil {
		return KNil
	}
	return v.P.Kind
}

// IsNil reports whether v is nil.
func (v Value) IsNil() bool { return v.P == nil }

// IsProc reports whether v can be called.
func (v Value) IsProc() bool { return v.Kind() == KClosure || v.Kind() == KNative }

// IsInt reports whether v is an integer or a pointer.
func (v Value) IsInt() bool { return v.Kind() == KCvalue && v.Shape().Rep.IsInt() }

// IsPointer reports whether v is a pointer.
func (v Value) IsPointer() bool { return v.Kind() == KCvalue && v.Shape().Bare.Kind == ctype.Ptr }

// IsNegative reports whether cvalue v is below zero.
func (v Value) IsNegative() bool {
	if r := v.Shape().Rep; r.IsFloat() {
		return v.Float() < 0
	} else if !r.Signed() {
		return false
	}
	return int64(v.N) < 0
}

// Float returns the value of a floating cvalue.
func (v Value) Float() float64 { return math.Float64frombits(v.N) }

// True reports whether v is neither nil nor a number equal to zero.
func (v Value) True() bool {
	if v.Kind() == KCvalue {
		return !ctype.IsZero(v.N, v.Shape().Rep)
	}
	return v.P != nil && (!v.IsWide() || !v.Number().IsZero())
}

// as returns the object that v points at, which must be a T.
func as[T any](v Value) *T { return (*T)(unsafe.Pointer(v.P)) }

// Shape returns the type and domain of a cvalue, an aggregate or an lvalue.
func (v Value) Shape() *Shape { return as[Shape](v) }

// Str returns the object of a string. It and the accessors below trust v's Kind.
func (v Value) Str() *Str { return as[Str](v) }

// Cid returns the object of a cid.
func (v Value) Cid() *Cid { return as[Cid](v) }

// List returns the object of a list or a vector.
func (v Value) List() *List { return as[List](v) }

// Table returns the object of a table or a record.
func (v Value) Table() *Table { return as[Table](v) }

// Pair returns the object of a pair or a range.
func (v Value) Pair() *Pair { return as[Pair](v) }

// Proc returns what all procedures have in common.
func (v Value) Proc() *Proc { return as[Proc](v) }

// Domain returns the object of a domain.
func (v Value) Domain() *Domain { return as[Domain](v) }

// Namespace returns the object of a name space.
func (v Value) Namespace() *Namespace { return as[Namespace](v) }

// Space returns the object of an address space.
func (v Value) Space() *Space { return as[Space](v) }

// Type returns the type that a ctype stands for.
func (v Value) Type() *ctype.Type { return as[wrapped[*ctype.Type]](v).it }

// Syntax returns the node of a syntax object.
func (v Value) Syntax() *syntax.Node { return as[wrapped[*syntax.Node]](v).it }

// wrapped lends a Header to an object of a lower package.
type wrapped[T any] struct {
	Header
	it T
}

// Ctype returns t as a value, or nil if t is nil.
func Ctype(t *ctype.Type) Value {
	if t == nil {
		return Nil
	}
	return (&wrapped[*ctype.Type]{Header{KCtype}, t}).Value()
}

// Syntax returns n as a value, or nil if n is nil.
func Syntax(n *syntax.Node) Value {
	if n == nil {
		return Nil
	}
	return (&wrapped[*syntax.Node]{Header{KSyntax}, n}).Value()
}

// A Proc heads every procedure; the interpreter has the rest.
type Proc struct {
	Header
	Captures bool
	Name     string
}

// A Cid is an interned identifier. It also holds the top-level variable of its name.
type Cid struct {
	Header

	// Bound says that the variable exists. Soft says that cqct predefines it
	// and the original implementation does not, so that an assignment in a
	// block still makes a local.
	Bound, Soft bool
	Global      Value

	Name string
}

// A Pair is two values: a car and a cdr, or the start and length of a range.
type Pair struct {
	Header
	Weak     bool
	Car, Cdr Value
}

// NewPair returns a new pair.
func NewPair(car, cdr Value) Value { return (&Pair{Header: Header{KPair}, Car: car, Cdr: cdr}).Value() }

// NewRange returns a new range of two cvalues.
func NewRange(beg, length Value) Value {
	return (&Pair{Header: Header{KRange}, Car: beg, Cdr: length}).Value()
}
