package rapid

import (
	"fmt"

	"github.com/cqct/cqct/internal/automata"
)

// identities numbers scopes and values so that equal ones get equal numbers. Two expansions of one
// report with the same call stack and the same values are one instance, and report once.
type identities struct {
	scopeKeys map[*automata.Scope]int
	keys      map[any]int
}

func (w *identities) scopeKey(s *automata.Scope) int {
	if s == nil {
		return 0
	}
	if key, ok := w.scopeKeys[s]; ok {
		return key
	}
	text := fmt.Append(nil, w.scopeKey(s.Caller), s.Line, s.Column)
	for v := s.Last; v != nil; v = v.Previous {
		text = fmt.Append(text, " ", w.valueKey(v.Value))
	}
	w.scopeKeys[s] = w.intern(string(text))
	return w.scopeKeys[s]
}

func (w *identities) valueKey(v any) int {
	all, isArray := v.([]any)
	if !isArray || len(all) == 0 {
		if isArray {
			v = struct{}{}
		}
		return w.intern(v)
	}
	if _, ok := w.keys[&all[0]]; !ok {
		var text []byte
		for _, item := range all {
			text = fmt.Append(text, ",", w.valueKey(item))
		}
		w.keys[&all[0]] = w.intern([1]string{string(text)})
	}
	return w.keys[&all[0]]
}

func (w *identities) intern(v any) int {
	if _, ok := w.keys[v]; !ok {
		w.keys[v] = len(w.keys) + 1
	}
	return w.keys[v]
}
