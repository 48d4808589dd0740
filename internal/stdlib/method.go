package stdlib

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// An Operand is a subscript, a key or the other side of a comparison: a number, a pointer or a string.
type Operand struct {
	Type *ctype.Type // nil for a string
	Bits uint64
	Text []byte
}

// A Method is an operation that the libraries' own code would carry out. It gives an object, which may be a computed one.
type Method struct {
	Result  *ctype.Type
	Operand bool // it takes one
	layout  *Layout
	run     func(object, Operand) target.Object
}

// Call carries it out. Nothing in the target changes.
func (m *Method) Call(mem target.Memory, o target.Object, x Operand) (result target.Object, err error) {
	err = m.layout.read(mem, o, func(o object) { result = m.run(o, x) })
	if damage, ok := errors.AsType[Damage](err); ok {
		err = fmt.Errorf("the container at %#x is damaged: %w", o.Addr, damage)
	}
	return result, err
}

// The operators, as names of methods. Truth is the conversion to bool.
const (
	Subscript = "operator[]"
	Deref     = "operator*"
	Truth     = "operator bool"
)

var methodNames = []string{"size", "length", "len", "empty", "is_empty", "capacity", "front", "back", "top", "at", "count", "contains", "contains_key",
	"get", "use_count", "expired", "has_value", "value", "index", "data", "c_str"}

// MethodNames lists the methods that the type has.
func (l *Layout) MethodNames() []string {
	return slices.DeleteFunc(slices.Clone(methodNames), func(name string) bool { return l.method(name) == nil })
}

// Method finds a method or an operator.
func (l *Layout) Method(name string) (*Method, error) {
	if l.Err != nil {
		return nil, l.Err
	}
	if m := l.method(name); m != nil {
		m.layout = l
		return m, nil
	}
	return nil, suggest.Name(fmt.Errorf("%s has no %s that can be worked out without calling the program", l.Name, name), name, slices.Values(l.MethodNames()))
}

func (l *Layout) number(f func(object, Operand) uint64) *Method {
	t := l.model.Bases[ctype.PtrInt]
	return &Method{Result: t, run: func(o object, x Operand) target.Object { return target.Holding(t, f(o, x)) }}
}

func (l *Layout) test(f func(object, Operand) bool) *Method {
	t := l.model.Bases[ctype.Bool]
	return &Method{Result: t, run: func(o object, x Operand) target.Object {
		if f(o, x) {
			return target.Holding(t, 1)
		}
		return target.Holding(t, 0)
	}}
}

func (l *Layout) address(f func(object) target.Object) *Method {
	t := l.model.PointerTo(l.Elem)
	return &Method{Result: t, run: func(o object, _ Operand) target.Object {
		at := f(o)
		if at.Held != nil {
			fail(errors.New("what it holds has no address"))
		}
		return target.Holding(t, at.Addr)
	}}
}

func (m *Method) withOperand() *Method {
	m.Operand = true
	return m
}

func (l *Layout) method(name string) *Method {
	switch {
	case l.Err != nil:
		return nil
	case l.Kind > Map:
		return l.holderMethod(name)
	case name == "size" || name == "len" || name == "length" && l.Kind == Text:
		return l.number(func(o object, _ Operand) uint64 { return l.length(o) })
	case name == "empty" || name == "is_empty":
		return l.test(func(o object, _ Operand) bool { return l.length(o) == 0 })
	case l.Kind <= Sequence:
		return l.sequenceMethod(name)
	case name == "count":
		return l.number(func(o object, key Operand) uint64 { return uint64(len(l.find(o, key))) }).withOperand()
	case name == "contains" || name == "contains_key":
		return l.test(func(o object, key Operand) bool { return len(l.find(o, key)) > 0 }).withOperand()
	case (name == Subscript || name == "at") && l.Kind == Map:
		return &Method{Result: l.Elem, Operand: true, run: l.only}
	}
	return nil
}

func (l *Layout) sequenceMethod(name string) *Method {
	end := func(last bool) *Method {
		return &Method{Result: l.Elem, run: func(o object, _ Operand) target.Object {
			n := l.length(o)
			if n == 0 {
				fail(misuse("the %s is empty, and has no %s", l.Name, name))
			}
			if last {
				return l.element(o, n-1)
			}
			return l.element(o, 0)
		}}
	}
	switch {
	case name == "front" || name == "top" && l.Name == "std::priority_queue":
		return end(false)
	case name == "back" || name == "top" && l.Name == "std::stack":
		return end(true)
	case name == "capacity" && l.capacity != nil:
		return l.number(func(o object, _ Operand) uint64 { return l.capacity(o) })
	case name == "data" && l.span != nil, name == "c_str" && l.Name == "std::basic_string":
		return l.address(func(o object) target.Object { return l.element(o, 0) })
	case name == Subscript || name == "at":
		return &Method{Result: l.Elem, Operand: true, run: func(o object, i Operand) target.Object {
			if i.Type == nil || !i.Type.Strip().Rep.IsInt() || i.Type.Strip().Kind == ctype.Ptr {
				fail(fmt.Errorf("a subscript of a %s must be an integer", l.Name))
			}
			n := l.length(o)
			if i.Bits >= n && (i.Bits > n || name == "at" || !l.IsTerminated()) {
				fail(OutOfRange(i.Type, i.Bits, n))
			}
			return l.element(o, i.Bits)
		}}
	}
	return nil
}

// IsNullable reports whether it is a smart pointer or an optional. One whose members are not known has no Kind, and is told by its name.
func (l *Layout) IsNullable() bool {
	return l.Kind == Pointer || l.Kind == Optional || strings.HasSuffix(l.Name, "_ptr") || l.Name == "std::optional"
}

// IsTerminated reports whether the subscript may be the size, as a std::string's may, which gives its NUL.
func (l *Layout) IsTerminated() bool { return l.Name == "std::basic_string" }

// OutOfRange returns the error for a subscript of some type.
func OutOfRange(t *ctype.Type, i, size uint64) error {
	return misuse("subscript %s is out of range: the size is %d", t.Strip().ScalarText(i), size)
}

func (l *Layout) holderMethod(name string) *Method {
	present := func(o object) target.Object {
		what, absent := l.held(o)
		switch {
		case absent != "":
			fail(misuse("the %s holds nothing (%s)", l.Name, absent))
		case what.Addr == 0 && what.Held == nil:
			fail(misuse("the %s is null", l.Name))
		}
		return what
	}
	switch {
	case l.Kind == Tuple:
	case l.Kind == Variant && name == "index":
		return l.number(func(o object, _ Operand) uint64 {
			if _, absent := l.held(o); absent != "" {
				return l.model.Ptr.Wrap(math.MaxUint64)
			}
			return o.get(*l.Count)
		})
	case l.Kind == Variant:
	case name == Deref, name == "value" && l.Kind == Optional:
		return &Method{Result: l.Elem, run: func(o object, _ Operand) target.Object { return present(o) }}
	case name == Truth && l.Kind != Iterator, name == "has_value" && l.Kind == Optional:
		return l.test(func(o object, _ Operand) bool {
			what, absent := l.held(o)
			return absent == "" && (what.Addr != 0 || what.Held != nil)
		})
	case name == "get" && l.Kind == Pointer:
		return l.address(func(o object) target.Object {
			what, _ := l.held(o)
			return what
		})
	case name == "expired" && l.Name == "std::weak_ptr":
		return l.test(func(o object, _ Operand) bool {
			strong, _ := l.owners(o)
			return strong == 0
		})
	case name == "use_count" && l.owners != nil:
		return l.number(func(o object, _ Operand) uint64 {
			strong, _ := l.owners(o)
			return strong
		})
	case name == Subscript && l.Data != nil && l.Name != "std::_Deque_iterator" && l.Name != "std::__deque_iterator":
		return &Method{Result: l.Elem, Operand: true, run: func(o object, i Operand) target.Object {
			if i.Type == nil || !i.Type.Strip().Rep.IsInt() {
				fail(fmt.Errorf("a subscript of a %s must be an integer", l.Name))
			}
			return target.Object{Type: l.Elem, Addr: present(o).Addr + i.Bits*sizeof(l.Elem)}
		}}
	}
	return nil
}

// only returns the one value of a key.
func (l *Layout) only(o object, key Operand) target.Object {
	found := l.find(o, key)
	if len(found) == 1 {
		return found[0]
	}
	text := fmt.Sprintf("%q", key.Text)
	if key.Type != nil {
		text = key.Type.Strip().ScalarText(key.Bits)
	}
	if len(found) == 0 {
		fail(misuse("the %s has no key %s", l.Name, text))
	}
	fail(fmt.Errorf("the %s has the key %s %d times", l.Name, text, len(found)))
	return target.Object{}
}

// find returns the values of a key. Under a comparison of the program's own, only a key that is there once and exactly is certain.
func (l *Layout) find(o object, key Operand) (values []target.Object) {
	compare := l.comparison(o, key)
	var towards guide
	if l.order != 0 {
		towards = func(entry target.Object) int { return l.order * compare(o.to(entry).part(l.key)) }
	}
	l.entries(o, towards, func(key, value target.Object) bool {
		if compare(key) == 0 {
			values = append(values, value)
		}
		return values == nil || l.multiple
	})
	if l.comparer != "" && (values == nil || l.multiple) && l.length(o) > 0 {
		fail(fmt.Errorf("the %s compares its keys by %s, which only the program can run", l.Name, l.comparer))
	}
	return values
}

// comparison returns what compares a wanted key, converted as C++ would, with one that the container has.
func (l *Layout) comparison(o object, want Operand) func(key target.Object) int {
	t, text := l.Key.Strip(), Of(l.Key, l.model)
	switch {
	case text != nil && text.Err == nil && text.Kind == Text:
		if want.Type != nil && want.Type.IsCharPointer() {
			want = Operand{Text: must(target.CString(o.mem, want.Bits, maxText))}
		}
		if want.Type != nil {
			fail(fmt.Errorf("a key of this %s must be a string", l.Name))
		}
		return func(key target.Object) int {
			return bytes.Compare(want.Text, text.text(o.to(key), uint64(len(want.Text))+1))
		}
	case !t.IsScalar():
		fail(fmt.Errorf("keys of type %s can be compared only by the program", l.Key))
	case want.Type == nil:
		fail(fmt.Errorf("a key of this %s must be of type %s, not a string", l.Name, l.Key))
	}
	bits := ctype.Convert(want.Bits, want.Type.Strip().Rep, t)
	less := must(l.model.Plan(ctype.Lt, t, t))
	return func(key target.Object) int {
		has := o.to(key).get(ctype.Field{Type: t})
		return cmp.Compare(must(less.Apply(has, bits)), must(less.Apply(bits, has)))
	}
}
