package dwarf

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

type typeName struct {
	kind ctype.Kind
	name string
}

type uniqueType struct {
	t   *ctype.Type
	err error
}

// UniqueType returns the type of a name, or nil. Each source file has its own copy; it is an error if those are not alike.
func (d *Data) UniqueType(kind ctype.Kind, name string) (*ctype.Type, error) {
	key := typeName{kind, name}
	if found, ok := d.unique[key]; ok {
		return found.t, found.err
	}
	var distinct []Entry
	for n := range d.Meanings(name) {
		if n.Declares(kind) && !slices.ContainsFunc(distinct, n.sameType) {
			distinct = append(distinct, n.Entry)
		}
	}
	var found uniqueType
	if len(distinct) == 1 {
		found.t = distinct[0].AsType()
	} else if distinct != nil {
		found.err = Ambiguity(strings.TrimPrefix(kind.String()+" "+strings.TrimPrefix(name, "::"), "typedef "), distinct)
	}
	if d.unique == nil {
		d.unique = map[typeName]uniqueType{}
	}
	d.unique[key] = found
	return found.t, found.err
}

// Ambiguity returns the error for a name that has several meanings. It tells them apart by their modules in Rust, and otherwise by their source files.
func Ambiguity(name string, meanings []Entry) error {
	const most = 8
	meanings = meanings[:min(len(meanings), most)]
	var paths []string
	for _, e := range meanings {
		if e.IsRust() {
			paths = append(paths, e.RustPath())
		} else {
			paths = append(paths, e.sourcePath())
		}
	}
	if meanings[0].IsRust() {
		return fmt.Errorf("%s is ambiguous: it could be %s", name, strings.Join(paths, " or "))
	}
	paths = ShortPaths(paths)
	use := fmt.Sprintf("target.unit(%q)`%s", paths[0], name)
	if keyword, tag, tagged := strings.Cut(name, " "); tagged && meanings[0].Tag() != TagVariable {
		use = fmt.Sprintf("u = target.unit(%q), and then %s u`%s", paths[0], keyword, tag)
	}
	return suggest.Text(fmt.Errorf("%s is ambiguous: it is defined in %s", name, strings.Join(paths, " and ")), "name the file, as in "+use)
}

// sourcePath returns the path of the file in whose compilation e arose, or of its header where dwz has shared it.
func (e Entry) sourcePath() string {
	if e = e.declaration(); e.Unit.Root().Tag() != TagCompileUnit {
		return e.Attr(AttrDeclFile).FileOf()
	}
	return e.Unit.Path()
}

// Path returns the whole path of the unit's source file.
func (u *Unit) Path() string { return joinPath(u.Dir(), u.Name()) }

// ShortPaths returns as many of the last elements of each path as tell them apart.
func ShortPaths(paths []string) (short []string) {
	for _, path := range paths {
		tail := filepath.Base(path)
		shared := func(other string) bool { return other != path && strings.HasSuffix(other, "/"+tail) }
		for dir := filepath.Dir(path); slices.ContainsFunc(paths, shared) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			tail = filepath.Base(dir) + "/" + tail
		}
		short = append(short, tail)
	}
	return short
}

// sameType reports whether two entries of one name describe one type.
func (e Entry) sameType(other Entry) bool {
	if e.IsRust() && e.RustPath() != other.RustPath() {
		return false
	}
	a, b := e.AsType(), other.AsType()
	if a.Kind != b.Kind { // in C++, typedef struct s s
		a, b = a.Resolve(), b.Resolve()
	}
	return alike(a, b, 0)
}

// alike reports whether two types are laid out in one way. Inside them, a type that has a tag is known by that.
func alike(a, b *ctype.Type, depth int) bool {
	if a == b || a == nil || b == nil || depth > 64 {
		return a == b || depth > 64
	}
	if depth > 0 || a.Kind == ctype.Typedef {
		a, b, depth = a.Resolve(), b.Resolve(), depth+1
	}
	anonymous := strings.HasPrefix(a.Name, "$anon_")
	switch {
	case a.Kind != b.Kind:
		return false
	case a.IsTagged() && depth > 0 && !anonymous:
		return a.Name == b.Name || a.Class != nil && b.Class != nil // two compilers spell a template differently
	case a.Kind == ctype.Enum:
		return slices.Equal(a.Consts, b.Consts)
	case a.IsAggregate():
		return slices.EqualFunc(a.Fields(), b.Fields(), func(f, g ctype.Field) bool {
			return f.Off == g.Off && (f.IsVtablePointer() || f.Name == g.Name && alike(f.Type, g.Type, depth+1))
		}) && a.Size == b.Size
	}
	return a.Rep == b.Rep && a.Wide == b.Wide && a.Len == b.Len && a.Width == b.Width && a.Pos == b.Pos && alike(a.Sub, b.Sub, depth+1)
}
