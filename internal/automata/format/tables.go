package format

import (
	"encoding/json"
	"io"

	"github.com/cqct/cqct/internal/automata"
)

// WriteTables writes a program's debugging tables as JSON, naming elements as net does.
func WriteTables(w io.Writer, p *automata.Program, net *automata.Network) error {
	type object = map[string]any
	ids := func(elements []int32) []string {
		all := make([]string, len(elements))
		for k, i := range elements {
			all[k] = net.Elements[i].ID
		}
		return all
	}
	instances, scopes, counters := []object{}, []object{}, []object{}
	numbers := map[*automata.Scope]any{nil: nil}
	var number func(*automata.Scope) any
	number = func(s *automata.Scope) any {
		if _, ok := numbers[s]; !ok {
			variables := []object{}
			for _, v := range s.Variables() {
				entry := object{"name": v.Name, "type": v.Type, "value": automata.Spell(v.Value)}
				if t, ok := v.Value.(*automata.Tally); ok {
					entry["counter"] = t.Index
				}
				variables = append(variables, entry)
			}
			scope := object{"macro": s.Macro, "caller": number(s.Caller), "line": s.Line, "column": s.Column, "variables": variables}
			numbers[s], scopes = len(scopes), append(scopes, scope)
		}
		return numbers[s]
	}
	for _, in := range p.Instances {
		instances = append(instances, object{"line": in.Line, "column": in.Column, "role": in.Role.String(), "scope": number(in.Scope), "elements": ids(in.Elements)})
	}
	for _, t := range p.Tallies {
		counters = append(counters, object{"name": t.Name, "hardware": ids(t.Hardware), "count": ids(t.Counts), "reset": ids(t.Reset)})
	}
	return json.NewEncoder(w).Encode(object{"file": p.File, "instances": instances, "scopes": scopes, "counters": counters})
}
