package rapid

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// arguments returns the values of the network's parameters, from decoded JSON.
func arguments(network *Macro, given map[string]any) (values []any) {
	for _, p := range network.Params {
		v, ok := given[p.Name]
		if strings.HasPrefix(p.Type, "Counter") {
			fail(p.Pos, "the network cannot take a Counter")
		} else if !ok {
			fail(p.Pos, "the network needs the argument %s, a %s; give it in a JSON file", p.Name, p.Type)
		}
		values = append(values, argument(p, p.Type, v))
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.ContainsFunc(network.Params, func(p *Param) bool { return p.Name == name }) {
			fail(network.Pos, "the network has no parameter %q", name)
		}
	}
	return values
}

func argument(p *Param, typ string, given any) any {
	switch v := given.(type) {
	case []any:
		if item, ok := strings.CutSuffix(typ, "[]"); ok {
			all := make([]any, len(v))
			for i := range v {
				all[i] = argument(p, item, v[i])
			}
			return all
		}
	case json.Number:
		if n, err := v.Int64(); err == nil && typ == "int" {
			return n
		}
	case bool:
		if typ == "bool" {
			return v
		}
	case string:
		if runes := []rune(v); typ == "char" && len(runes) == 1 && runes[0] < 256 {
			return automata.Char(runes[0])
		} else if typ == "String" {
			return v
		}
	}
	text, _ := json.Marshal(given)
	fail(p.Pos, "argument %s has %.40s where %s is expected", p.Name, text, typ)
	return nil
}
