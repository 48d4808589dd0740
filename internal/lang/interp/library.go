package interp

import (
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/stdlib"
)

// libraryClass has the methods of a container or a smart pointer of C++ or Rust.
type libraryClass struct{ layout *stdlib.Layout }

func (l libraryClass) MethodNames() []string { return l.layout.MethodNames() }

func (l libraryClass) Method(name string) Value {
	if _, err := l.layout.Method(name); err != nil {
		return value.Nil
	}
	return Func(name, func(c *Call) (Value, error) {
		place, err := value.CallLibrary(c.Args[0], name, c.Args[1:]...)
		if err != nil {
			return value.Nil, err
		}
		return value.Load(place)
	})
}
