package show

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Member is a part of a struct or a union, for views that lay those out themselves.
type Member struct {
	Name string // "<Base>" for a base class
	target.Object
	Err error // why it has no place
}

// IsBase reports whether m is a base class.
func (m Member) IsBase() bool { return strings.HasPrefix(m.Name, "<") }

// An Item is something that a container holds: an object, or if that has no type, just text.
type Item struct {
	Name string // "[3]" or "[key]"; "" for all that there is, as in a string or a smart pointer
	target.Object
	Text string
}

// An Opener lists the first items of a container, at most limit, and says whether there are more.
// It returns false for any other object.
type Opener func(o target.Object, limit int) (items []Item, more, ok bool, err error)

// Members lists those of an aggregate. The members of an anonymous one stand in its place, and inUnion is true for a union's.
func Members(mem target.Memory, o target.Object, yield func(m Member, inUnion bool)) {
	members(mem, o, nil, yield)
}

// isPresent reports whether a field is part of the value of an object.
func isPresent(f ctype.Field, o target.Object, mem target.Memory) bool {
	if f.Variant {
		_, err := f.Address(o.Addr, o.In(mem).Read)
		return !errors.Is(err, ctype.ErrOtherVariant)
	}
	return (!f.NoOff || f.Inherited) && !f.IsVtablePointer()
}

// members is Members, inside the given anonymous aggregates. Damaged debug info can make those circular.
func members(mem target.Memory, o target.Object, outer []*ctype.Type, yield func(m Member, inUnion bool)) {
	t := o.Type.Strip()
	outer = append(outer, t)
	for _, f := range t.Fields() {
		if !isPresent(f, o, mem) {
			continue
		}
		m := Member{Name: f.Name, Object: target.Object{Type: f.Type, Held: o.Held}}
		switch m.Addr, m.Err = f.Address(o.Addr, o.In(mem).Read); {
		case f.Inherited:
			m.Name = "<" + f.Type.Name + ">"
		case f.Name == "" && slices.Contains(outer, f.Type.Strip()):
			m.Err = fmt.Errorf("%s is an anonymous member of itself", f.Type)
		case f.Name == "" && m.Err == nil && f.Type.Strip().IsAggregate():
			members(mem, m.Object, outer, func(m Member, inUnion bool) { yield(m, inUnion || t.Kind == ctype.Union) })
			continue
		}
		yield(m, t.Kind == ctype.Union)
	}
}

// Pointee returns what o points at, by its dynamic class, if o is a pointer to data of a known size, and is not null.
func Pointee(mem target.Memory, names target.Names, o target.Object) (target.Object, bool) {
	t := o.Type.Strip()
	if t.Kind != ctype.Ptr || t.Sub.Strip().Kind == ctype.Void || t.Sub.Strip().Kind == ctype.Func {
		return o, false
	}
	if _, err := t.Sub.Sizeof(); err != nil {
		return o, false
	}
	addr, err := target.Load(o.In(mem), t, o.Addr)
	if err != nil {
		return target.Implied(err, t)
	}
	to := target.Object{Type: t.Sub, Addr: addr}
	if classes, ok := names.(target.Classifier); ok && addr != 0 && t.Sub.Strip().HasVtable() {
		if whole, err := classes.Dynamic(mem, to); err == nil {
			to = whole
		}
	}
	return to, addr != 0
}
