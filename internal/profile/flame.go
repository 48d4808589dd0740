package profile

import (
	_ "embed"
	"encoding/json"
	"html"
	"io"
	"slices"
	"strings"
)

var (
	//go:embed page/flame.html
	flamePage string
	//go:embed page/flame.js
	flameScript string
)

// A flameCall is a node of the tree of calls. It comes after its parent, and the first stands for the whole profile.
type flameCall struct {
	parent int
	name   string
	weight int64
}

func (p *Profile) flameCalls() []flameCall {
	calls, index := []flameCall{{parent: -1, name: "all"}}, map[flameCall]int{}
	for _, s := range p.Stacks {
		at := 0
		calls[0].weight += s.Weight
		for _, f := range slices.Backward(s.Frames) {
			call := flameCall{parent: at, name: p.Frames[f].Function}
			at = intern(index, &calls, call, call)
			calls[at].weight += s.Weight
		}
	}
	return calls
}

// WriteFlame writes a flame graph, as a page that needs no other file.
func (p *Profile) WriteFlame(w io.Writer) error {
	var nodes [][3]int64
	var names []string
	index := map[string]int{}
	for _, c := range p.flameCalls() {
		name := intern(index, &names, c.name, c.name)
		nodes = append(nodes, [3]int64{int64(c.parent), int64(name), c.weight})
	}
	// Marshal escapes <, so no name can end the element that holds it.
	data, err := json.Marshal(map[string]any{"names": names, "nodes": nodes, "timed": p.Unit == nanoseconds})
	if err == nil {
		_, err = strings.NewReplacer("$TITLE", html.EscapeString(p.Title()), "$NOTES", html.EscapeString(strings.Join(p.Warnings(), "\n")),
			"$DATA", string(data), "$SCRIPT", flameScript).WriteString(w, flamePage)
	}
	return err
}
