package target

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

// NoSymbol returns the error for a name that ns lacks, with advice.
func NoSymbol(ns Names, name string) error {
	return suggest.With(fmt.Errorf("undefined symbol: %s", name), func() string {
		return advise(ns, name, suggest.DidYouMean(name, ns.SymNames()))
	})
}

// NoType returns the error for a type that ns lacks, with advice.
func NoType(ns Names, t *ctype.Type) error {
	return suggest.With(fmt.Errorf("undefined type: %s", t), func() string {
		for t.Name == "" && t.Sub != nil {
			t = t.Sub
		}
		for kind, name := range ns.TypeNames() {
			if name == t.Name && kind != t.Kind {
				return fmt.Sprintf("did you mean %s?", ctype.Named(kind, name))
			}
		}
		return advise(ns, t.Name, suggest.DidYouMean(t.Name, func(yield func(string) bool) {
			for kind, name := range ns.TypeNames() {
				if kind == t.Kind && !yield(name) {
					return
				}
			}
		}))
	})
}

func advise(ns Names, name, nearest string) string {
	if e, ok := ns.(Explainer); ok {
		if why := e.Explain(name); why != "" && nearest != "" {
			return nearest + " Otherwise: " + why
		} else if why != "" {
			return why
		}
	}
	return nearest
}

// Field finds a member of aggregate type t, or returns an error with advice.
func Field(t *ctype.Type, name string) (ctype.Field, error) {
	f, ok := t.Field(name)
	if ok {
		return f, nil
	}
	return f, suggest.With(fmt.Errorf("undefined field: %s", name), func() string {
		if r := t.Resolve(); r.Kind == ctype.Undef || r.IsAggregate() && !r.Defined() {
			return fmt.Sprintf("%s is declared, but its members are defined nowhere, or differently in several files", r)
		}
		if near := suggest.DidYouMean(name, t.FieldNames()); near != "" {
			return near
		}
		names := ""
		for n := range t.FieldNames() {
			if len(names) > 200 {
				return fmt.Sprintf("%s has%s ...", t, names)
			}
			names += " " + n
		}
		return fmt.Sprintf("%s has%s", t, names)
	})
}
