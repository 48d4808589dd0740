package dwarf

import (
	"iter"
	"strings"
)

// RustPath returns the name of e with its crate and modules.
func (e Entry) RustPath() string {
	e = e.declaration()
	path := e.Name()
	for n := e.enclosingNest(); n != nil; n = n.outer {
		path = n.Name() + "::" + path
	}
	return path
}

// Meanings is Lookup, and also takes the end of a path of Rust, such as config::LIMIT.
func (d *Data) Meanings(name string) iter.Seq[Named] {
	return func(yield func(Named) bool) {
		found := false
		for n := range d.Lookup(name) {
			found = true
			if !yield(n) {
				return
			}
		}
		outer, _, _ := strings.Cut(name, "<")
		at := strings.LastIndex(outer, "::")
		if found || at <= 0 {
			return
		}
		for n := range d.Lookup(name[at+2:]) {
			if n.IsRust() && strings.HasSuffix("::"+n.RustPath(), "::"+strings.TrimPrefix(name, "::")) && !yield(n) {
				return
			}
		}
	}
}

// SeenFrom reports how near to a function of Rust e was declared: by how long the path of e's module is, if the function lies in that. Otherwise it is 0.
func (e Entry) SeenFrom(function Entry) int {
	module := strings.TrimSuffix(e.RustPath(), e.Name())
	if !strings.HasPrefix(function.RustPath()+"::", module) {
		return 0
	}
	return len(module)
}
