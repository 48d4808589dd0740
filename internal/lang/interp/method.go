package interp

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
)

func asNative(v Value) *native { return (*native)(unsafe.Pointer(v.P)) }

// A source is somewhere to look for methods: a program's table, or else a class.
type source struct {
	table *value.Table
	class value.Class
}

func (s source) find(name string) Value {
	switch {
	case s.table != nil:
		return s.table.Field(name)
	case s.class != nil:
		return s.class.Method(name)
	}
	return value.Nil
}

func (s source) names() (names []string) {
	if s.table == nil {
		if s.class != nil {
			return s.class.MethodNames()
		}
		return nil
	}
	for key := range s.table.All() {
		if key.Kind() == value.KString {
			names = append(names, key.Str().String())
		}
	}
	return names
}

// sources lists where the methods of an object are, in the order of search.
func sources(v Value) []source {
	switch v.Kind() {
	case value.KDomain:
		d := v.Domain()
		return slices.Concat([]source{{class: d.Class}}, sources(d.Space.Value()), sources(d.NS.Value()))
	case value.KSpace:
		if s := v.Space(); s.Methods == nil {
			return []source{{class: s.Class}, {class: SpaceClass}}
		}
		return []source{{table: v.Space().Methods}}
	case value.KNamespace:
		if ns := v.Namespace(); ns.Methods == nil {
			return []source{{class: ns.Class}, {class: NamespaceClass}}
		}
		return []source{{table: v.Namespace().Methods}}
	case value.KAggregate:
		if l := v.Layout(); l != nil {
			return []source{{class: libraryClass{l}}}
		}
	case value.KTable:
		if p := v.Table().Private; p != nil {
			return []source{{class: p.Class}}
		}
	}
	return nil
}

// MethodNames lists the methods of an object.
func MethodNames(v Value) (names []string) {
	for _, s := range sources(v) {
		names = append(names, s.names()...)
	}
	return names
}

// MethodTable returns the table of the methods of a name space or an address space, which a program may change.
func MethodTable(v Value) *value.Table {
	o := (*value.Object)(unsafe.Pointer(v.P))
	if o.Methods == nil {
		t := value.NewTable()
		for _, s := range slices.Backward(sources(v)) {
			for _, name := range s.names() {
				method := s.find(name)
				// The table may be given to another object, so each method keeps its own.
				t.Set(value.String(name), Func(name, func(c *Call) (Value, error) {
					return c.Tail(method, append([]Value{v}, c.Args[min(1, len(c.Args)):]...)...)
				}))
			}
		}
		o.Methods = t
	}
	return o.Methods
}

// Method finds a method of owner, and returns it with its full arguments for a call on this.
func (m *Interp) Method(owner, this Value, name string, args []Value) (Value, []Value, error) {
	all := sources(owner)
	for _, s := range all {
		if fn := s.find(name); !fn.IsNil() {
			if omitsThis(name, fn) {
				return fn, slices.Clone(args), nil
			}
			return fn, append([]Value{this}, args...), nil
		}
	}
	for _, s := range all {
		if fn := s.find("dispatch"); !fn.IsNil() {
			return fn, append([]Value{this, value.String(name)}, args...), nil
		}
	}
	err := fmt.Errorf("object does not define method '%s' nor a dispatch method", name)
	return value.Nil, nil, suggest.Name(err, name, slices.Values(MethodNames(owner)))
}

// omitsThis reports whether fn is a lookup in the dialect of 2009, which takes only the name.
func omitsThis(name string, fn Value) bool {
	if fn.Kind() != value.KClosure || name != "looksym" && name != "looktype" {
		return false
	}
	p := (*closure)(unsafe.Pointer(fn.P)).proto
	return p.Params == 1 && !p.Variadic
}

// Send calls a method of an object.
func (m *Interp) Send(object Value, name string, args ...Value) (Value, error) {
	return m.send(object, object, name, args...)
}

func (m *Interp) send(owner, this Value, name string, args ...Value) (Value, error) {
	fn, args, err := m.Method(owner, this, name, args)
	if err != nil {
		return value.Nil, err
	}
	return m.Call(fn, args...)
}

func (m *Interp) bind(object Value, name string) Value {
	return Func(name, func(c *Call) (Value, error) {
		fn, args, err := c.Method(object, object, name, c.Args)
		if err != nil {
			return value.Nil, err
		}
		return c.Tail(fn, args...)
	})
}
