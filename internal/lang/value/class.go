package value

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

// PointsAtClass reports whether s is the shape of pointers to a C++ class.
func (s *Shape) PointsAtClass() bool {
	return s.Bare.Kind == ctype.Ptr && s.Bare.Sub.Resolve().Class != nil
}

// castClass returns the address that pointer v has as a pointer to class to, which may be a base of its own or derive from it.
func castClass(v Value, to *ctype.Type) (_ uint64, err error) {
	from := v.Shape().Bare.Sub
	f, ok := from.BaseClass(to)
	if !ok {
		if f, ok = to.BaseClass(from); ok {
			f, err = f.Reversed(to)
		}
	}
	if !ok || v.N == 0 || err != nil {
		return v.N, err
	}
	return f.Address(v.N, v.Shape().Memory().Read)
}

// comparableClasses refuses to compare the bits of two pointers that C++ would first move.
func comparableClasses(a, b *Shape) error {
	if !a.PointsAtClass() || !b.PointsAtClass() {
		return nil
	}
	for _, pair := range [][2]*Shape{{a, b}, {b, a}} {
		if f, ok := pair[0].Bare.Sub.BaseClass(pair[1].Bare.Sub); ok && (f.Off != 0 || f.NoOff) {
			return suggest.Text(fmt.Errorf("cannot compare a %s with a %s: the base class is not at the start of the object", pair[0].Type, pair[1].Type),
				"cast the first to the type of the second")
		}
	}
	return nil
}
