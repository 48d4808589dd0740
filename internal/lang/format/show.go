package format

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// DefaultFollow is how many pointers deep Show goes unless it is told.
const DefaultFollow = 8

// A Describer is the Host of a handle or domain that has its own text for Show.
type Describer interface {
	Describe() string
}

type shower struct {
	m      *interp.Interp
	follow int
	open   map[*value.Header]bool
	left   int // values that may still be shown
	err    error
}

// Show returns v as a person wants to read it, following pointers to the given depth.
func Show(m *interp.Interp, v value.Value, follow int) (string, error) {
	s := newShower(m, follow)
	return s.show(v), s.err
}

// Line returns an object of a domain on one line, and follows no pointers.
func Line(m *interp.Interp, d *value.Domain, o target.Object) (string, error) {
	s := newShower(m, 0)
	p := s.printer(d)
	p.OneLine = true
	text := p.Object(o)
	s.fail(p.Err)
	return text, s.err
}

func newShower(m *interp.Interp, follow int) *shower {
	return &shower{m: m, follow: follow, open: map[*value.Header]bool{}, left: 5000}
}

func (s *shower) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *shower) show(v value.Value) string {
	s.left--
	if d, ok := v.Host().(Describer); ok && (v.Kind() != value.KDomain || v.Domain().Host != nil) {
		return d.Describe()
	}
	switch v.Kind() {
	case value.KNil:
		return "nil"
	case value.KCvalue, value.KAggregate:
		return s.object(v)
	case value.KString:
		return show.Quote(v.Str().String())
	case value.KCid:
		return "'" + show.Safe(v.Cid().Name)
	case value.KList, value.KVector, value.KPair:
		return s.container(v)
	case value.KTable:
		if p := v.Table().Private; p == nil || p.Record != nil && !p.Format.IsProc() {
			return s.container(v)
		}
	}
	text, err := Any(s.m, nil, v)
	s.fail(err)
	return show.Safe(string(text))
}

func (s *shower) printer(d *value.Domain) *show.Printer {
	p := &show.Printer{Mem: d.Space.Mem, Names: d.NS.Names, Follow: s.follow, Fatal: interp.Unwinding}
	p.Custom = func(o target.Object) (string, bool) { return s.printed(p, d, o) }
	return p
}

func (s *shower) object(v value.Value) (text string) {
	d := v.Shape().Dom
	p := s.printer(d)
	if v.Kind() == value.KAggregate {
		text = p.Object(v.Object())
	} else {
		if v.IsPointer() && (!show.IsText(v.Shape().Bare.Sub) || fillsArray(v)) {
			v = v.WholeArray()
		}
		text = p.Scalar(v.Shape().Type, v.N)
	}
	s.fail(p.Err)
	return text
}

// fillsArray reports whether a char pointer is made from an array that has no NUL.
func fillsArray(v value.Value) bool {
	array := v.WholeArray().Shape().Bare.Sub.Strip()
	if array.Kind != ctype.Array || array.Len <= 0 || array.Len > show.MaxElements {
		return false
	}
	text, _ := target.CString(v.Shape().Memory(), v.N, int(array.Len)) // what cannot be read is shown as such
	return int64(len(text)) == array.Len
}

func (s *shower) container(v value.Value) string {
	if s.open[v.P] {
		return "<cycle>"
	}
	if len(s.open) > 100 {
		return "..."
	}
	s.open[v.P] = true
	defer delete(s.open, v.P)
	switch v.Kind() {
	case value.KList:
		return show.Group("[", s.items(v.List().Items), "]")
	case value.KVector:
		return show.Group("vector(", s.items(v.List().Items), ")")
	case value.KPair:
		return show.Group("<|", s.items([]value.Value{v.Pair().Car, v.Pair().Cdr}), "|>")
	}
	var items []string
	record := v.RecordType()
	for key, val := range v.Table().All() {
		if s.left <= 0 {
			items = append(items, "...")
			break
		}
		if record != nil && key.Kind() == value.KCid {
			items = append(items, key.Cid().Name+" = "+s.show(val))
		} else {
			items = append(items, s.show(key)+" : "+s.show(val))
		}
	}
	switch {
	case record != nil:
		return show.Group(record.Name+"(", items, ")")
	case items == nil:
		return "[:]"
	}
	return show.Group("[", items, "]")
}

func (s *shower) items(values []value.Value) (items []string) {
	for i, v := range values {
		if s.left <= 0 {
			return append(items, fmt.Sprintf("... %d more", len(values)-i))
		}
		items = append(items, s.show(v))
	}
	return items
}

// ShowResult prints the value of code that was typed, unless that is nil or the code has printed something itself.
func ShowResult(m *interp.Interp, v value.Value) error {
	if v.IsNil() || m.Printed {
		return nil
	}
	text, err := Show(m, v, DefaultFollow)
	if err == nil {
		_, err = fmt.Fprintln(m.Out, text)
	}
	return err
}
