// Package stdlib reads the containers, strings and smart pointers of libstdc++, libc++ and Rust's standard library from
// memory alone. Plain C, scripts and every printer come here, so none calls into the program, and all work on a core.
package stdlib

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Kind says what a type holds.
type Kind uint8

// The kinds. Those up to Map have a size.
const (
	Text     Kind = iota // characters
	Sequence             // elements of one type, in order
	Set                  // keys
	Map                  // keys, each with a value
	Tuple                // a fixed number of objects of any types
	Pointer              // a pointer to one object
	Optional             // one object or none
	Variant              // one object of any of several types
	Iterator             // a place in a container
)

// A Layout says where the objects of one type keep what they hold.
type Layout struct {
	Kind Kind
	Name string // as in "std::vector", whichever library it is from

	// Elem is the type of an element, of a map's value or of what is pointed at. Key is that of a set's or a map's key.
	Elem, Key *ctype.Type

	// These are set where plain members are enough, so that code in the target can use them too. Data points at the
	// first element, or is the array of them. End points past the last, and Count is their number.
	Data, End, Count *ctype.Field

	// Err says that the type is one of the library's, with members that we do not know.
	Err error

	typ   *ctype.Type
	model *ctype.Model

	// An entry is what a node of a set or a map holds.
	entry      *ctype.Type
	key, value ctype.Field
	comparer   string // the class that compares keys, unless it is the standard one
	order      int    // 1 if the keys rise by <, -1 if they fall, and otherwise 0
	multiple   bool   // a key may be there twice

	inner *ctype.Field // the container that an adaptor wraps

	// Each layout has what it needs of these. They panic with a failure.
	span     func(object) (first target.Object, n uint64)
	size     func(object) uint64
	capacity func(object) uint64
	at       func(o object, i uint64) target.Object
	walk     func(o object, guide guide, yield func(target.Object) bool)
	pairs    func(o object, yield func(key, value target.Object) bool)
	held     func(object) (what target.Object, absent string)
	owners   func(object) (strong, weak uint64)
}

// A guide tells a walk of a tree where the wanted keys are from an entry: before it, if negative. A nil one wants them all.
type guide func(entry target.Object) int

// Of returns the layout of a type, or nil if it is none of the libraries'.
func Of(t *ctype.Type, model *ctype.Model) *Layout {
	if t = t.Strip(); t.Kind != ctype.Struct {
		return nil
	}
	if t.Layout == nil {
		name, describe := recognise(t)
		if describe == nil || !t.Defined() {
			return nil
		}
		l := &Layout{Name: name, typ: t, model: model}
		t.Layout = l
		if err := try(func() { describe(l) }); err != nil {
			l.Err = fmt.Errorf("this version of %s is not known: %w", name, err)
		}
	}
	return t.Layout.(*Layout)
}

// recognise finds the function that describes a type.
func recognise(t *ctype.Type) (name string, describe func(*Layout)) {
	switch {
	case t.Go && t.Name == "string":
		return "string", func(l *Layout) { l.counted(Text, l.field("str"), l.field("len")) }
	case t.Go && strings.HasPrefix(t.Name, "[]"):
		return "slice", func(l *Layout) { l.counted(Sequence, l.field("array"), l.field("len")) }
	case t.Class == nil:
		return recogniseRust(t)
	}
	template, ok := templateOf(t.Name)
	if strings.HasPrefix(t.Name, "std::_Bit_") {
		template, ok = t.Name, true
	}
	if !ok {
		return "", nil
	}
	for _, space := range []string{"std::__1::", "std::__2::", "std::__ndk1::"} {
		if name, ok := strings.CutPrefix(template, space); ok {
			return "std::" + name, libcxx(name)
		}
	}
	for _, space := range []string{"std::__cxx11::", "std::__detail::", "std::", "__gnu_cxx::"} {
		if name, ok := strings.CutPrefix(template, space); ok {
			return "std::" + name, libstdcxx(name)
		}
	}
	return "", nil
}

// templateOf returns the template of which a name is an instance. A class nested in an instance has none.
func templateOf(name string) (string, bool) {
	template, args, _ := strings.Cut(name, "<")
	depth := 1
	for i, c := range args {
		switch c {
		case '<':
			depth++
		case '>':
			depth--
		}
		if depth == 0 {
			return template, i == len(args)-1
		}
	}
	return "", false
}

// field finds a member of the layout's type by the first of some paths that it has, as in "a.b c".
func (l *Layout) field(paths string) ctype.Field { return fieldOf(l.typ, paths) }

func fieldOf(t *ctype.Type, paths string) ctype.Field {
	f, ok := lookUp(t, paths)
	if !ok {
		fail(fmt.Errorf("it has no member %s", strings.Fields(paths)[0]))
	}
	return f
}

func lookUp(t *ctype.Type, paths string) (ctype.Field, bool) {
	for path := range strings.FieldsSeq(paths) {
		if f, ok := follow(t, path); ok {
			return f, true
		}
	}
	return ctype.Field{}, false
}

// follow goes down one path. Of libc++'s pairs of a member and its allocator it takes the first.
func follow(t *ctype.Type, path string) (ctype.Field, bool) {
	at := ctype.Field{Type: t}
	for name := range strings.SplitSeq(path, ".") {
		f, ok := member(at.Type, name, 0)
		if !ok {
			return at, false
		}
		at = ctype.Field{Name: name, Type: f.Type, Off: at.Off + f.Off}
		if template, _ := templateOf(f.Type.Strip().Name); strings.HasSuffix(template, "::__compressed_pair") {
			if f, ok = member(f.Type, "__value_", 0); !ok {
				return at, false
			}
			at.Type, at.Off = f.Type, at.Off+f.Off
		}
	}
	return at, true
}

// maxDepth bounds nesting, which damaged debug info can make circular.
const maxDepth = 32

// member finds a name in a type, or else in the first of its bases and anonymous members that has it.
func member(t *ctype.Type, name string, depth int) (ctype.Field, bool) {
	fields := t.Strip().Fields()
	for _, f := range fields {
		if f.Name == name && !f.NoOff {
			return f, true
		}
	}
	for _, f := range fields {
		if f.Name != "" || f.NoOff || depth == maxDepth {
			continue
		}
		if inner, ok := member(f.Type, name, depth+1); ok {
			inner.Off += f.Off
			return inner, true
		}
	}
	return ctype.Field{}, false
}

// arguments returns those of a template of C++, or of a generic type of Rust.
func arguments(t *ctype.Type) []*ctype.Type {
	switch t = t.Strip(); {
	case !t.Defined():
	case t.Class != nil:
		return t.Class.Args
	case t.Rust != nil:
		return t.Rust.Args
	}
	return nil
}

func argument(t *ctype.Type, i int) *ctype.Type {
	args := arguments(t)
	if i >= len(args) {
		fail(fmt.Errorf("the debug info lacks the arguments of %s", t))
	}
	return args[i]
}

func pointee(pointer *ctype.Type) *ctype.Type {
	if pointer.Strip().Kind != ctype.Ptr {
		fail(fmt.Errorf("%s is not a plain pointer", pointer))
	}
	return pointer.Strip().Sub
}

func sizeof(t *ctype.Type) uint64 { return uint64(must(t.Sizeof())) }

func (l *Layout) wordSize() uint64 { return uint64(l.model.Ptr.Size()) }

// after returns the first offset from n on that is aligned for a type.
func (l *Layout) after(n uint64, t *ctype.Type) uint64 {
	sizeof(t) // without a definition its alignment would be a guess
	align := uint64(l.model.Alignof(t))
	return (n + align - 1) / align * align
}
