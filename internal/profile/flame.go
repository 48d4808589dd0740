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

// WriteFlame writes a flame graph, as a page that needs no other file.
func (p *Profile) WriteFlame(w io.Writer) error {
	// A node is its parent, its name and its weight. It comes after its parent.
	nodes, names := [][3]int64{{-1, 0, 0}}, []string{"all"}
	nodeIndex, nameIndex := map[[2]int]int{}, map[string]int{}
	for _, s := range p.Stacks {
		at := 0
		nodes[0][2] += s.Weight
		for _, f := range slices.Backward(s.Frames) {
			name := intern(nameIndex, &names, p.Frames[f].Function, p.Frames[f].Function)
			at = intern(nodeIndex, &nodes, [2]int{at, name}, [3]int64{int64(at), int64(name)})
			nodes[at][2] += s.Weight
		}
	}
	// Marshal escapes <, so no name can end the element that holds it.
	data, err := json.Marshal(map[string]any{"names": names, "nodes": nodes, "timed": p.Unit == nanoseconds})
	if err == nil {
		_, err = strings.NewReplacer("$TITLE", html.EscapeString(p.Title()), "$NOTES", html.EscapeString(strings.Join(p.Warnings(), "\n")),
			"$DATA", string(data), "$SCRIPT", flameScript).WriteString(w, flamePage)
	}
	return err
}
