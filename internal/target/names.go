package target

import (
	"errors"
	"iter"

	"github.com/cqct/cqct/internal/ctype"
)

// Names is a name space: types and symbols. A lookup gives nil, and no error,
// for a name that is simply not there.
type Names interface {
	Model() *ctype.Model
	// LookType finds a typedef, struct, union or enum.
	LookType(kind ctype.Kind, name string) (*ctype.Type, error)
	LookSym(name string) (*Symbol, error)
	// LookAddr finds the symbol at or nearest below addr.
	LookAddr(addr uint64) (*Symbol, error)
	// TypeNames and SymNames list what LookType and LookSym would find.
	TypeNames() iter.Seq2[ctype.Kind, string]
	SymNames() iter.Seq[string]
}

// An Explainer is a name space that can say why it may lack a name.
type Explainer interface {
	// Explain returns advice such as "build it with -g", or "".
	Explain(name string) string
}

// A Classifier is a name space that knows the classes of C++ objects.
type Classifier interface {
	// Dynamic returns the whole object that o is a base class of, or o itself.
	Dynamic(mem Memory, o Object) (Object, error)
}

// A Symbol is a variable, a function or an enum constant. A constant has a
// type of kind ctype.Const, and its value in Addr.
type Symbol struct {
	Name string
	Object

	// Missing, if set, says why the symbol has no place: its type is all that is known.
	Missing error

	// Behind is set on a bare member in a C++ method: the symbol is this->Behind[0]->Behind[1]...
	Behind []ctype.Field

	// Attr belongs to the interpreter: what a script wrote for the address.
	Attr any
}

// An Object is a type at a place.
type Object struct {
	Type *ctype.Type
	Addr uint64

	// Held is set if the bytes are not in the target's memory, but in registers
	// or in the debug info. Addr is then an offset in Held.
	Held Memory
}

// In returns the memory that holds o, given the target's own.
func (o Object) In(m Memory) Memory {
	if o.Held != nil {
		return o.Held
	}
	return m
}

// An ImplicitPointer is the error of reading a pointer that the compiler removed while it kept what that points at.
type ImplicitPointer struct {
	Err    error
	Target Object
}

func (p *ImplicitPointer) Error() string { return p.Err.Error() }
func (p *ImplicitPointer) Unwrap() error { return p.Err }

// Implied returns what a pointer of stripped type t points at, if err says that it is an ImplicitPointer.
func Implied(err error, t *ctype.Type) (Object, bool) {
	if p, ok := errors.AsType[*ImplicitPointer](err); ok && t.Kind == ctype.Ptr {
		return Object{t.Sub, p.Target.Addr, p.Target.Held}, true
	}
	return Object{}, false
}

// Define looks up the type spelt like name in ns. It gives nil if a part of it is unknown.
func Define(ns Names, name *ctype.Type) (*ctype.Type, error) {
	return ns.Model().Rebuild(name, func(n *ctype.Type) (*ctype.Type, error) { return ns.LookType(n.Kind, n.Name) })
}
