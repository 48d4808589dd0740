package format

import (
	"fmt"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// Opener opens the containers of a domain by their printers, for views that lay the items out themselves.
func Opener(m *interp.Interp, d *value.Domain) show.Opener {
	return func(o target.Object, limit int) (items []show.Item, more, ok bool, err error) {
		v, err := value.Load(d.Lvalue(o))
		if err == nil && v.Kind() == value.KAggregate {
			v, ok, err = Contents(m, v, max(limit, show.MaxElements)+1) // a string is cut only where show would cut it
		}
		if !ok || err != nil {
			return nil, false, false, err
		}
		s := newShower(m, 0)
		if v.Kind() != value.KList {
			return []show.Item{s.item(d, "", v)}, false, true, s.err
		}
		all := v.List().Items
		for i, v := range all[:min(len(all), limit)] {
			key := fmt.Sprint(i)
			if v.Kind() == value.KPair {
				key, v = s.line(d, v.Pair().Car), v.Pair().Cdr
			}
			items = append(items, s.item(d, "["+key+"]", v))
		}
		return items, len(all) > limit, true, s.err
	}
}

func (s *shower) item(d *value.Domain, name string, v value.Value) show.Item {
	switch kind := v.Kind(); {
	case kind == value.KAggregate && v.Shape().Dom == d:
		return show.Item{Name: name, Object: v.Object()}
	case kind == value.KCvalue && v.Shape().Dom == d:
		return show.Item{Name: name, Object: target.Holding(v.Shape().Type, v.N)}
	}
	return show.Item{Name: name, Text: s.line(d, v)}
}

func (s *shower) line(d *value.Domain, v value.Value) string {
	p := s.printer(d)
	p.OneLine = true
	return s.held(p, d, v, 0)
}
