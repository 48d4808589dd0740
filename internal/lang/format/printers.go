package format

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// Printers is an interpreter's procedures that say what the objects of a type hold.
type Printers struct {
	added    map[string]value.Value
	standard bool // the module for the C++ library has been loaded
	loading  bool
}

// AddPrinter makes fn the printer of a struct, a typedef, or every instance of a template. With nil it removes the printer.
func AddPrinter(m *interp.Interp, name string, fn value.Value) {
	p := interp.State[Printers](m)
	if p.added == nil {
		p.added = map[string]value.Value{}
	}
	name = printerName(strings.TrimPrefix(strings.TrimPrefix(name, "struct "), "union "))
	if _, taken := p.added[name]; !taken || !p.loading {
		p.added[name] = fn
	}
}

// printerName spells a type's name in one way, without libstdc++'s inline namespace.
func printerName(name string) string {
	return strings.ReplaceAll(cxxname.Canonical(name), "std::__cxx11::", "std::")
}

func printerOf(m *interp.Interp, t *ctype.Type) (value.Value, error) {
	p := interp.State[Printers](m)
	if !p.standard && strings.HasPrefix(t.Resolve().Name, "std::") {
		p.standard, p.loading = true, true
		defer func() { p.loading = false }()
		if path, ok := m.Which("stdcxx.cqct"); ok {
			source, err := m.ReadSource(path)
			if err == nil {
				_, err = m.Run(source, false)
			}
			if err != nil {
				return value.Nil, err
			}
		}
	}
	for depth := 0; p.added != nil && t != nil && depth < 100; t, depth = t.Sub, depth+1 {
		name := printerName(t.Name)
		if fn, ok := p.added[name]; ok {
			return fn, nil
		}
		if template, _, ok := strings.Cut(name, "<"); ok && strings.HasSuffix(name, ">") && cxxname.Key(template) == cxxname.Key(name) {
			if fn, ok := p.added[template]; ok {
				return fn, nil
			}
		}
	}
	return value.Nil, nil
}

// Contents returns what its printer says that an aggregate holds, or false if it has none.
// The printer may leave out what comes after limit elements.
func Contents(m *interp.Interp, v value.Value, limit int) (_ value.Value, ok bool, err error) {
	fn, err := printerOf(m, v.Shape().Type)
	if fn.IsNil() {
		return value.Nil, false, err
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
