package native

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/suggest"
)

// A comparison holds an invariant's types to the program's.
type comparison struct {
	path string
	seen map[[2]*ctype.Type]bool
}

// agrees fails if an object has another layout for a type or a variable than the program has at a place.
func (o *object) agrees(place *debuginfo.Place) (err error) {
	own := o.program.Modules()[0].DWARF()
	if own == nil {
		return fmt.Errorf("the compiler wrote no debug info for %s", o.path)
	}
	c := &comparison{path: o.path, seen: map[[2]*ctype.Type]bool{}}
	for name, n := range own.All {
		kind, isType := n.TypeKind()
		switch {
		case isType && kind != ctype.Typedef && !isLibrarys(name):
			if theirs, _ := place.LookType(kind, name); theirs != nil { // one that is ambiguous is compared only if a variable leads to it
				err = c.types(name, n.AsType(), theirs)
			}
		case isType && n.Type().Strip().IsAggregate() && !isLibrarys(name):
			if theirs, _ := place.LookType(kind, name); theirs != nil && theirs.Strip().IsAggregate() {
				err = c.types(name, n.AsType(), theirs)
			}
		case n.Tag() == dwarf.TagVariable && n.Has(dwarf.AttrDeclaration) && !isLibrarys(name):
			err = c.variable(name, n.Type(), place)
		case n.Tag() == dwarf.TagSubprogram && !isLibrarys(name):
			err = c.declaredIn(n.Entry, place)
		}
		if err != nil {
			return err
		}
	}
	return o.refuseCopies(place)
}

// isLibrarys reports whether a name is the C or C++ library's own. Such a type matters only as a part of one of the program's.
func isLibrarys(name string) bool {
	return strings.HasPrefix(name, "std::") || strings.HasPrefix(name, "__") || strings.HasPrefix(name, "_IO_")
}

func (c *comparison) variable(name string, own *ctype.Type, place *debuginfo.Place) error {
	theirs, _ := place.View.Variable(name) // linking says what is wrong with it
	if theirs != nil && theirs.Entry.Valid() && theirs.Missing == nil && theirs.Type.Kind != ctype.Func {
		return c.types(name, own, theirs.Type)
	}
	return nil
}

// declaredIn compares the variables that a function or a block declares extern.
func (c *comparison) declaredIn(scope dwarf.Entry, place *debuginfo.Place) (err error) {
	for e := range scope.Children() {
		if e.Tag() == dwarf.TagVariable && e.Has(dwarf.AttrDeclaration) {
			err = c.variable(e.Name(), e.Type(), place)
		} else {
			err = c.declaredIn(e, place)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) differs(format string, args ...any) error {
	return suggest.Text(fmt.Errorf(format, args...), "compile "+c.path+" with the program's own -D and -f flags, by --cflags")
}

// types compares what the invariant and the program have for something that is called by a name.
func (c *comparison) types(name string, own, theirs *ctype.Type) error {
	own, theirs = own.Strip(), theirs.Strip()
	if c.seen[[2]*ctype.Type{own, theirs}] {
		return nil
	}
	c.seen[[2]*ctype.Type{own, theirs}] = true
	ownSize, ownErr := own.Sizeof()
	theirSize, theirErr := theirs.Sizeof()
	sized := ownErr == nil && theirErr == nil
	switch {
	case own.Kind == ctype.Array && theirs.Kind == ctype.Array && (!sized || own.Len == theirs.Len):
		return c.types(name+"[]", own.Sub, theirs.Sub)
	case !sized:
	case own.IsAggregate() && theirs.IsAggregate():
		return c.members(own, theirs, name)
	case ownSize != theirSize || own.IsScalar() && theirs.IsScalar() && own.Rep.IsFloat() != theirs.Rep.IsFloat():
		return c.differs("%s is %s in %s, and %s in the program", name, own, c.path, theirs)
	case own.Kind == ctype.Enum && theirs.Kind == ctype.Enum:
		return c.constants(own, theirs)
	case own.Kind == ctype.Ptr && theirs.Kind == ctype.Ptr && own.Sub.Strip().IsAggregate() && own.Sub.Strip().Name == theirs.Sub.Strip().Name:
		return c.types("*"+name, own.Sub, theirs.Sub)
	}
	return nil
}

func (c *comparison) constants(own, theirs *ctype.Type) error {
	for _, a := range own.Consts {
		for _, b := range theirs.Consts {
			if a.Name == b.Name && uint32(a.Bits) != uint32(b.Bits) {
				return c.differs("%s is %d in %s, and %d in the program", a.Name, int32(a.Bits), c.path, int32(b.Bits))
			}
		}
	}
	return nil
}

// position returns where a member starts, in bits, and how many it has.
func position(f ctype.Field) (first, count int64) {
	if f.Type.Kind == ctype.Bitfield {
		return 8*f.Off + int64(f.Type.Pos), int64(f.Type.Width)
	}
	size, _ := f.Type.Sizeof() // a flexible array has none
	return 8 * f.Off, 8 * size
}

func offset(bits int64) string {
	if bits%8 != 0 {
		return fmt.Sprint("bit ", bits)
	}
	return fmt.Sprint("offset ", bits/8)
}

// members compares those that have the same name. Any other of the invariant's must lie where the program has one.
func (c *comparison) members(own, theirs *ctype.Type, name string) error {
	if own.Name != "" && !strings.HasPrefix(own.Name, "$anon_") {
		name = own.String()
	}
	for _, a := range own.Fields() {
		b, found := counterpart(a, theirs)
		first, count := position(a)
		switch theirFirst, theirCount := position(b); {
		case a.NoOff || b.NoOff:
		case !found && a.Name != "" && !strings.HasPrefix(a.Name, "cqct_"):
			return c.differs("%s has the member %s in %s, and not in the program", name, a.Name, c.path)
		case !found:
		case first != theirFirst:
			return c.differs("the member %s of %s is at %s in %s, and at %s in the program%s",
				a.Name, name, offset(first), c.path, offset(theirFirst), lacking(own, theirs))
		case a.Type.Kind == ctype.Bitfield && count != theirCount:
			return c.differs("the member %s of %s has %d bits in %s, and %d in the program", a.Name, name, count, c.path, theirCount)
		case a.Type.Kind != ctype.Bitfield:
			if err := c.types(name+"."+a.Name, a.Type, b.Type); err != nil {
				return err
			}
		}
	}
	if own.Size != theirs.Size {
		return c.differs("%s has %d bytes in %s, and %d in the program%s", name, own.Size, c.path, theirs.Size, lacking(own, theirs))
	}
	return nil
}

// counterpart returns the member of an aggregate that has another's name, or else its place if that name is not taken.
func counterpart(f ctype.Field, in *ctype.Type) (ctype.Field, bool) {
	first, count := position(f)
	var placed *ctype.Field
	for _, other := range in.Fields() {
		otherFirst, otherCount := position(other)
		if f.Name != "" && other.Name == f.Name {
			return other, true
		}
		alike := f.Name != "" && other.Name != "" || f.Type.Strip().Name == other.Type.Strip().Name
		if placed == nil && first == otherFirst && count == otherCount && alike {
			placed = &other
		}
	}
	if placed == nil {
		return f, false
	}
	return *placed, true
}

// lacking names the first of the program's members that the invariant does not have.
func lacking(own, theirs *ctype.Type) string {
	for _, f := range theirs.Fields() {
		if _, has := own.Field(f.Name); !has && f.Name != "" && !f.NoOff {
			return ", which also has the member " + f.Name
		}
	}
	return ""
}
