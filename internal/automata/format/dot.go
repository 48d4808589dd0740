package format

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// WriteDot writes a network for Graphviz. Start states are shaded, and reporting elements have two borders.
func WriteDot(w io.Writer, n *automata.Network) error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	text := func(s string) string { return escape.Replace(automata.Escape(s, 0)) }
	var b bytes.Buffer
	fmt.Fprintf(&b, "digraph \"%s\" {\n\trankdir=LR;\n\tnode [fontname=monospace, fontsize=10];\n", text(n.Name))
	for i, e := range n.Elements {
		label, style := text(e.ID)+`\n`, ""
		switch e.Kind {
		case automata.STE:
			label += escape.Replace(e.Set.String())
		case automata.Counter:
			label, style = label+fmt.Sprintf("%s at %d", anmlModes[e.Mode], e.Target), ", shape=box"
		default:
			label, style = label+e.Kind.String(), ", shape=hexagon"
		}
		if e.Start != automata.Never {
			label += `\n` + [...]string{"", "start-of-data", "all-input", "last byte"}[e.Start]
			style += ", style=filled, fillcolor=lightblue"
		}
		if e.Report {
			label, style = label+`\nreport `+text(e.Code), style+", peripheries=2"
		}
		fmt.Fprintf(&b, "\tn%d [label=\"%s\"%s];\n", i, label, style)
		for _, edge := range e.Out {
			if fmt.Fprintf(&b, "\tn%d -> n%d", i, edge.To); n.Elements[edge.To].Kind == automata.Counter {
				fmt.Fprintf(&b, " [label=%s]", counterPort(edge))
			}
			b.WriteString(";\n")
		}
	}
	b.WriteString("}\n")
	_, err := b.WriteTo(w)
	return err
}
