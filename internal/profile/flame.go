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
	self   int64 // what is not in a callee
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
		calls[at].self += s.Weight
	}
	return calls
}

// flameNotes returns the warnings, and the reason if there is nothing to draw.
func (p *Profile) flameNotes() []string {
	notes := p.Warnings()
	if len(p.Stacks) > 0 {
		return notes
	}
	why := "the program ended before the first was due. Profile a longer run, or raise -F"
	switch p.Event {
	case "wall":
	case "cpu":
		why = "the program used too little CPU time. Profile a longer run or raise -F; to see where it waits, add --wall"
	default:
		why = "the program caused too few " + p.Event + ". Profile a longer run"
	}
	return append(notes, "There are no samples: "+why+".")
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
	forms := make([][]string, len(names))
	for i, name := range names {
		forms[i] = shortenings(name)
	}
	// Marshal escapes <, so no name can end the element that holds it.
	data, err := json.Marshal(map[string]any{"names": forms, "nodes": nodes, "timed": p.Unit == nanoseconds})
	if err == nil {
		_, err = strings.NewReplacer("$TITLE", html.EscapeString(p.Title()), "$NOTES", html.EscapeString(strings.Join(p.flameNotes(), "\n")),
			"$DATA", string(data), "$SCRIPT", flameScript).WriteString(w, flamePage)
	}
	return err
}
