package format

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// Printers is an interpreter's procedures that say what the objects of a type hold.
type Printers struct {
	added map[string]value.Value
}

// AddPrinter makes fn the printer of a struct, a typedef, or every instance of a template. With nil it removes the printer.
func AddPrinter(m *interp.Interp, name string, fn value.Value) {
	p := interp.State[Printers](m)
	if p.added == nil {
		p.added = map[string]value.Value{}
	}
	name = printerName(strings.TrimPrefix(strings.TrimPrefix(name, "struct "), "union "))
	p.added[name] = fn
}

// printerName spells a type's name in one way, without the inline namespaces of the libraries.
func printerName(name string) string {
	return inlineNamespaces.Replace(cxxname.Canonical(name))
}

var inlineNamespaces = strings.NewReplacer("std::__cxx11::", "std::", "std::__1::", "std::")

// Printer returns the procedure that the user has given a type. It is nil if the user has removed the printer.
func Printer(m *interp.Interp, t *ctype.Type) (fn value.Value, given bool) {
	p := interp.State[Printers](m)
	for depth := 0; p.added != nil && t != nil && depth < 100; t, depth = t.Sub, depth+1 {
		name := printerName(t.Name)
		if fn, ok := p.added[name]; ok {
			return fn, true
		}
		if template, _, ok := strings.Cut(name, "<"); ok && strings.HasSuffix(name, ">") && cxxname.Key(template) == cxxname.Key(name) {
			if fn, ok := p.added[template]; ok {
				return fn, true
			}
		}
	}
	return value.Nil, false
}

// Contents returns what its printer says that an aggregate holds, or false if it has none.
// The printer may leave out what comes after limit elements.
func Contents(m *interp.Interp, v value.Value, limit int) (_ value.Value, ok bool, err error) {
	fn, given := Printer(m, v.Shape().Type)
	if l := v.Layout(); !given && l != nil && l.Kind != stdlib.Iterator {
		v, err = libraryContents(m, v, l, limit)
		return v, true, err
	}
	if fn.IsNil() {
		return value.Nil, false, nil
	}
	v, err = m.Try(fn, v, m.Long(int64(limit)))
	return v, true, err
}

// printed returns an object as its printer sees it. If that fails, the reason goes before the bare members.
func (s *shower) printed(p *show.Printer, d *value.Domain, o target.Object) (text string, ok bool) {
	v, err := value.Load(d.Lvalue(o))
	if err == nil {
		v, ok, err = Contents(s.m, v, show.MaxElements+1)
	}
	switch {
	case err != nil && (!ok || interp.Unwinding(err)):
		s.fail(err)
		return "", true
	case err != nil:
		return fmt.Sprintf("<%s> ", show.Safe(err.Error())), false
	case !ok:
		return "", false
	}
	return s.held(p, d, v, 0), true
}

// held shows a printer's result with p, which knows the objects that are being printed.
func (s *shower) held(p *show.Printer, d *value.Domain, v value.Value, depth int) string {
	switch kind := v.Kind(); {
	case depth > 16:
		return "..."
	case kind == value.KAggregate && v.Shape().Dom == d:
		return p.Object(v.Object())
	case kind == value.KCvalue && v.Shape().Dom == d:
		return p.Scalar(v.Shape().Type, v.N)
	case kind == value.KString:
		return show.Text(v.Str().Bytes)
	case kind == value.KCid:
		return show.Safe(v.Cid().Name)
	case kind == value.KPair:
		return "[" + s.held(p, d, v.Pair().Car, depth+1) + "] = " + s.held(p, d, v.Pair().Cdr, depth+1)
	case kind != value.KList:
		return s.show(v)
	}
	var items []string
	for i, item := range v.List().Items {
		if i == show.MaxElements {
			items = append(items, "...")
			break
		}
		items = append(items, s.held(p, d, item, depth+1))
	}
	return p.Group(items)
}
