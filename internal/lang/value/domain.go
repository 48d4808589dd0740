package value

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Domain is a name space over an address space.
type Domain struct {
	Header
	Name  string
	NS    *Namespace
	Space *Space

	// Home is the domain to which the values read through this one belong:
	// for a frame or a module the target, and otherwise the domain itself.
	Home *Domain

	// Class adds methods of the domain's own, and Host is their Go object.
	Class Class
	Host  any

	shapes map[shapeKey]*Shape
}

// A Class finds the built-in methods of a kind of object.
type Class interface {
	// Method returns the procedure, which takes the receiver first, or nil.
	Method(name string) Value
	MethodNames() []string
}

// An Object is what name spaces and address spaces have in common.
type Object struct {
	Header
	Name string

	// Methods is the table that a program supplied or has asked for, from strings to procedures.
	Methods *Table

	// Class adds built-in methods, and Host is their Go object.
	Class Class
	Host  any
}

// A Namespace is types and symbols.
type Namespace struct {
	Object
	Names target.Names
}

// A Space is an address space.
type Space struct {
	Object
	Mem target.Memory

	// The inner loop reads through whichever of these is set, and not through Mem.
	Flat  *target.Bytes
	Cache *target.Cache
}

// NewDomain joins a name space and an address space.
func NewDomain(ns *Namespace, space *Space, name string) *Domain {
	d := &Domain{Header: Header{KDomain}, Name: name, NS: ns, Space: space}
	d.Home = d
	return d
}

// NewNamespace makes names a value.
func NewNamespace(names target.Names, name string) *Namespace {
	return &Namespace{Object: Object{Header: Header{KNamespace}, Name: name}, Names: names}
}

// NewSpace makes memory a value.
func NewSpace(mem target.Memory, name string) *Space {
	return &Space{Object: Object{Header: Header{KSpace}, Name: name}, Mem: mem}
}

// Model returns the base types of d.
func (d *Domain) Model() *ctype.Model { return d.NS.Names.Model() }

// Names returns the name space of a domain or a name space, or else nil.
func (v Value) Names() target.Names {
	switch v.Kind() {
	case KDomain:
		return v.Domain().NS.Names
	case KNamespace:
		return v.Namespace().Names
	}
	return nil
}

// A Shape is what a cvalue, an aggregate or an lvalue has besides its bits: a
// type in a domain. Shapes are interned, so that an instruction can recognise
// its operands by comparing pointers.
type Shape struct {
	Header
	Rep  ctype.Rep   // of Bare
	Type *ctype.Type // as declared
	Bare *ctype.Type // stripped
	Dom  *Domain

	// Held is where an aggregate or an lvalue is, if not in Dom's address space.
	Held target.Memory

	// Array is set on the pointer that an array of known length decays to, or that & makes
	// of it, which is Taken. Both point at the first element, but show and diff want them all.
	Array *ctype.Type
	Taken bool

	// What has been worked out so far, as the Shapes of lvalues, their values and their addresses.
	pointee, value, address *Shape
	members                 map[*Cid]Member
}

type shapeKey struct {
	t    *ctype.Type
	kind Kind
}

// maxShapes bounds what a domain remembers of a program that makes types without end.
const maxShapes = 1 << 16

func (d *Domain) shape(kind Kind, t *ctype.Type, held target.Memory) *Shape {
	d = d.Home
	key := shapeKey{t, kind}
	if s := d.shapes[key]; s != nil && held == nil {
		return s
	}
	s := &Shape{Header: Header{kind}, Type: t, Bare: t.Strip(), Dom: d, Held: held}
	if s.Rep = s.Bare.Rep; held != nil {
		return s
	}
	if d.shapes == nil || len(d.shapes) > maxShapes {
		d.shapes = map[shapeKey]*Shape{}
	}
	d.shapes[key] = s
	return s
}

// Shape returns the shape of the cvalues of scalar type t in d.
func (d *Domain) Shape(t *ctype.Type) *Shape { return d.shape(KCvalue, t, nil) }

// Of returns the value of shape s with the given bits or address.
func (s *Shape) Of(n uint64) Value { return Value{&s.Header, n} }

// Cvalue returns a value of scalar type t in d. The bits must suit the type.
func (d *Domain) Cvalue(t *ctype.Type, bits uint64) Value { return d.Shape(t).Of(bits) }

// Pointer returns a pointer to a t at addr in d.
func (d *Domain) Pointer(t *ctype.Type, addr uint64) Value {
	s := d.Shape(d.Model().PointerTo(t))
	return s.Of(s.Rep.Wrap(addr))
}

// Lvalue returns o, an object in d, unread.
func (d *Domain) Lvalue(o target.Object) Value { return d.shape(KLvalue, o.Type, o.Held).Of(o.Addr) }

// Object returns the type and place of an aggregate or an lvalue.
func (v Value) Object() target.Object {
	return target.Object{Type: v.Shape().Type, Addr: v.N, Held: v.Shape().Held}
}

// Memory returns the memory that a pointer points into, or that holds an aggregate or an lvalue.
func (s *Shape) Memory() target.Memory {
	if s.Held != nil {
		return s.Held
	}
	return s.Dom.Space.Mem
}

// A Bounds error reports an access outside a built-in address space. It is a
// target.Fault, under the text that programs know.
type Bounds struct {
	Text  string
	Fault target.Fault
}

func (b *Bounds) Error() string { return b.Text }
func (b *Bounds) Unwrap() error { return &b.Fault }

// OutOfBounds returns the error for an access outside a string-backed space.
func OutOfBounds(op string, addr uint64, size int) error {
	return &Bounds{"address space access out of bounds", target.Fault{Op: op, Addr: addr, Size: size}}
}

// ErrFault is the error that fault() raises.
var ErrFault error = &Bounds{Text: "memory access fault"}

// flat is memory that shares a slice.
type flat struct {
	target.Bytes
	readOnly error // what a write gives, if it is refused
}

// ErrReadOnly is the error of a store in a read-only string.
var ErrReadOnly = errors.New("string is read only")

// NewFlatSpace returns an address space that has data at base. If readOnly
// is not nil, a write fails with it.
func NewFlatSpace(base uint64, data []byte, readOnly error) *Space {
	f := &flat{target.Bytes{Base: base, Data: data}, readOnly}
	s := NewSpace(f, "")
	s.Flat = &f.Bytes
	return s
}

// NewStringSpace returns an address space that shares the bytes of s.
func NewStringSpace(s *Str) *Space {
	var readOnly error
	if s.ReadOnly {
		readOnly = ErrReadOnly
	}
	space := NewFlatSpace(0, s.Bytes, readOnly)
	space.Host = s
	return space
}

func (f *flat) Read(addr uint64, p []byte) error {
	data, ok := f.Slice(addr, uint64(len(p)))
	if !ok {
		return OutOfBounds("read", addr, len(p))
	}
	copy(p, data)
	return nil
}

func (f *flat) Write(addr uint64, p []byte) error {
	data, ok := f.Slice(addr, uint64(len(p)))
	if !ok {
		return OutOfBounds("write", addr, len(p))
	}
	if f.readOnly == nil {
		copy(data, p)
	}
	return f.readOnly
}

func (f *flat) Mappings() ([]target.Mapping, error) {
	return []target.Mapping{{Start: f.Base, End: f.Base + uint64(len(f.Data)), Read: true, Write: f.readOnly == nil}}, nil
}

type null struct{}

// NewNullSpace returns an address space with nothing in it.
func NewNullSpace() *Space { return NewSpace(null{}, "nullas") }

func (null) Read(addr uint64, p []byte) error {
	return &Bounds{"attempt to access null address space", target.Fault{Op: "access", Addr: addr, Size: len(p)}}
}
func (n null) Write(addr uint64, p []byte) error { return n.Read(addr, p) }
func (null) Mappings() ([]target.Mapping, error) { return nil, nil }

// A Prober is memory with its own answer to whether a range is accessible.
type Prober interface {
	IsMapped(addr, n uint64) (bool, error)
}

// Mappings lists the accessible ranges of s.
func (s *Space) Mappings() ([]target.Mapping, error) {
	if m, ok := s.Mem.(target.Mapper); ok {
		return m.Mappings()
	}
	return nil, fmt.Errorf("this address space cannot list its ranges: %w", errors.ErrUnsupported)
}

// IsMapped reports whether all of a range is accessible.
func (s *Space) IsMapped(addr, n uint64) (bool, error) {
	if p, ok := s.Mem.(Prober); ok {
		return p.IsMapped(addr, n)
	}
	if s.Flat != nil {
		_, ok := s.Flat.Slice(addr, n)
		return ok, nil
	}
	if n > 0 && addr+n-1 < addr {
		return false, nil
	}
	var b [1]byte
	for done := uint64(0); ; done = min(done+target.PageSize, n-1) {
		if err := s.Mem.Read(addr+done, b[:]); target.IsFault(err) {
			return false, nil
		} else if err != nil || done+1 >= n {
			return err == nil, err
		}
	}
}
