package names

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// A shape is a number that types share if they have one name and one layout.
// Behind a pointer only the name counts, as it does to a C compiler.
type shape int

type shapes struct {
	known   map[*ctype.Type]shape
	numbers map[string]shape
}

func newShapes() shapes { return shapes{map[*ctype.Type]shape{}, map[string]shape{}} }

// tag returns a type's name, or "" if the reader made it up.
func tag(t *ctype.Type) string {
	if strings.HasPrefix(t.Name, "$anon_") {
		return ""
	}
	return t.Name
}

func (s shapes) number(text []byte) shape {
	if s.numbers[string(text)] == 0 {
		s.numbers[string(text)] = shape(len(s.numbers) + 1)
	}
	return s.numbers[string(text)]
}

func (s shapes) of(t *ctype.Type) shape {
	if n, ok := s.known[t]; ok || t == nil {
		return n
	}
	s.known[t] = 0 // corrupt debug info can make a type contain itself
	fields, sub := t.Fields(), s.of
	if t.Kind == ctype.Ptr {
		sub = s.pointee
	}
	text := fmt.Appendln(nil, t.Kind, tag(t), t.Base, t.Rep, t.Big, t.Size, t.Len, t.Width, t.Pos, t.Consts, sub(t.Sub), s.of(t.Declared))
	for _, f := range fields {
		text = fmt.Appendln(text, f.Name, f.Off, f.NoOff, s.of(f.Type))
	}
	for _, p := range t.Params {
		text = fmt.Appendln(text, s.pointee(p.Type))
	}
	s.known[t] = s.number(text)
	return s.known[t]
}

func (s shapes) pointee(t *ctype.Type) shape {
	if t.Kind != ctype.Basic && tag(t) != "" {
		return s.number([]byte(t.String()))
	}
	return s.of(t)
}
