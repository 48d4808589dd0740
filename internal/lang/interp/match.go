package interp

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A matcher tries one pattern of a @match, and collects its variables.
type matcher struct {
	*Interp
	pattern *compile.Pattern
	bound   []Value
}

func (m matcher) fits(p *syntax.Node, v Value) (bool, error) {
	switch p.Kind {
	case syntax.Val:
		return m.Holds(ctype.Eq, m.FromLiteral(p.Val), v)
	case syntax.ID:
		if at, ok := m.pattern.Vars[p.Name()]; ok {
			m.bound[at] = v
		}
		return p.Name() != "nil" || v.IsNil(), nil
	case syntax.Pair:
		if v.Kind() == value.KPair {
			return m.all(p.Kid[:2], []Value{v.Pair().Car, v.Pair().Cdr})
		}
	case syntax.List:
		if v.Kind() == value.KList {
			return m.list(p.Kid[0].Slice(), v.List().Items)
		}
	case syntax.Tab:
		if v.Kind() == value.KTable {
			return m.table(p, v.Table())
		}
	case syntax.Call:
		if rt := v.RecordType(); rt != nil && rt.Name == p.Kid[0].Name() {
			return m.record(p.Kid[1].Slice(), rt, v.Table())
		}
	default:
		if v.Kind() == value.KSyntax {
			return m.syntax(p, v.Syntax())
		}
	}
	return false, nil
}

func (m matcher) all(patterns []*syntax.Node, values []Value) (bool, error) {
	if len(patterns) != len(values) {
		return false, nil
	}
	for i, p := range patterns {
		if ok, err := m.fits(p, values[i]); !ok {
			return false, err
		}
	}
	return true, nil
}

func (m matcher) list(patterns []*syntax.Node, items []Value) (bool, error) {
	if n := len(patterns) - 2; n >= 0 && n <= len(items) && patterns[n+1].Kind == syntax.Ellipsis {
		return m.all(patterns[:n+1], append(items[:n:n], value.ListOf(items[n:]...)))
	}
	return m.all(patterns, items)
}

func (m matcher) table(p *syntax.Node, t *value.Table) (bool, error) {
	for entry := range p.Kid[0].Items() {
		key := value.Nil
		if entry.Kid[0].Kind == syntax.Val {
			key = m.FromLiteral(entry.Kid[0].Val)
		}
		v, _ := t.Get(key)
		if v.IsNil() {
			return false, nil
		}
		if ok, err := m.fits(entry.Kid[1].Kid[0], v); !ok {
			return false, err
		}
	}
	return true, nil
}

func (m matcher) record(patterns []*syntax.Node, rt *value.RecordType, r *value.Table) (bool, error) {
	values := make([]Value, len(patterns))
	for i, p := range patterns {
		var ok bool
		if p.Kind == syntax.G {
			values[i], ok = r.Get(m.Cid(p.Kid[0].Name()))
			patterns[i] = p.Kid[1]
		} else if len(patterns) == len(rt.Fields) {
			values[i], ok = r.Get(rt.Fields[i])
		}
		if !ok {
			return false, nil
		}
	}
	return m.all(patterns, values)
}

func (m matcher) syntax(p, n *syntax.Node) (bool, error) {
	var values []Value
	if p.Kind == syntax.Stxlist {
		for item := range n.Items() {
			values = append(values, value.Syntax(item))
		}
		if !n.IsList() {
			return false, nil
		}
		return m.all(p.Kid[0].Slice(), values)
	}
	if n.KindName() != p.Kid[0].Name() {
		return false, nil
	}
	switch n.Kind {
	case syntax.ID:
		values = []Value{m.Cid(n.Name())}
	case syntax.Val:
		values = []Value{m.FromLiteral(n.Val)}
	default:
		for _, kid := range n.Kid {
			values = append(values, value.Syntax(kid))
		}
	}
	patterns := p.Kid[1].Slice()
	return m.all(patterns, values[:min(len(patterns), len(values))])
}
