package graph

import (
	"bytes"
	"fmt"
	"html"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/whole"
)

// Format returns the kind of picture that a file's name asks for, if that can be made here.
func Format(path string) (string, error) {
	switch format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")); format {
	case "dot", "gv":
		return "dot", nil
	case "svg", "png", "pdf":
		if _, err := exec.LookPath("dot"); err != nil {
			return "", suggest.Text(fmt.Errorf("cannot draw %s: Graphviz is not installed", path), "install graphviz, or ask for a .dot file")
		}
		return format, nil
	}
	return "", fmt.Errorf("cannot draw %s: the name must end in .svg, .png, .pdf or .dot", path)
}

// Save writes the picture to a file.
func (g *Graph) Save(path string) error { return render(g.dot(), path) }

// render writes what Graphviz makes of some of its language to a file.
func render(data []byte, path string) error {
	format, err := Format(path)
	if err != nil {
		return err
	}
	if format != "dot" {
		var complaint strings.Builder
		cmd := exec.Command("dot", "-T"+format)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(data), &complaint
		if data, err = cmd.Output(); err != nil {
			return fmt.Errorf("cannot draw %s: dot: %w: %s", path, err, strings.TrimSpace(complaint.String()))
		}
	}
	return whole.WriteFile(path, data)
}

// label makes text stand for itself in Graphviz's HTML, where a backslash also starts a substitution.
func label(text string, width int) string {
	runes := []rune(show.Safe(text))
	if len(runes) > width {
		runes = append(runes[:width], '…')
	}
	return strings.ReplaceAll(html.EscapeString(string(runes)), `\`, `\\`) + " "
}

func (g *Graph) dot() []byte {
	const width = 48
	var b bytes.Buffer
	b.WriteString("digraph {\nrankdir=LR; nodesep=0.25; ranksep=0.6; nslimit=5; mclimit=0.5; fontname=Helvetica; labelloc=t; labeljust=l\n" +
		"node [shape=plain fontname=Helvetica fontsize=11]\nedge [color=\"#555555\" arrowsize=0.7]\n")
	caption := []string{g.Title}
	for _, m := range g.Marks {
		if !slices.ContainsFunc(g.nodes, func(n *node) bool { return m.Addr-n.Addr < n.size }) && len(caption) <= marked {
			caption = append(caption, fmt.Sprintf("not drawn: %#x %s", m.Addr, m.Note))
		}
	}
	if g.Title != "" {
		b.WriteString("label=<")
		for _, line := range caption {
			b.WriteString(label(line, 140) + `<br align="left"/>`)
		}
		b.WriteString(">\n")
	}
	links := g.links()
	depth := depths(len(g.nodes), links)
	// Graphviz starts from the order in which the boxes are first named, so the first line of a chain comes out on top.
	order := make([]int, len(g.nodes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return depth[i] - depth[j] })
	for _, i := range order {
		n := g.nodes[i]
		place := fmt.Sprintf("%#x", n.Addr)
		if n.Held != nil {
			place = "not in memory"
		} else if s, ok := g.Names.(show.Symbolizer); ok {
			place = strings.TrimSpace(s.Symbolize(n.Addr) + " " + place)
		}
		fmt.Fprintf(&b, `n%d [label=<<table border="0" cellborder="1" cellspacing="0" cellpadding="3" color="#888888">`+
			"\n"+`<tr><td colspan="2" port="top" bgcolor="#dde7f3"><b>%s</b><br/>%s</td></tr>`+"\n", i, label(n.Type.String(), width), label(place, width))
		for j, r := range n.rows {
			text, colour := label(r.text, width), "white"
			if r.broken {
				text = `<font color="#b00020">` + text + "</font>"
			}
			for _, m := range r.marks[:min(len(r.marks), 4)] {
				if text += `<br align="left"/><i>` + label(m.Note, 2*width) + "</i>"; m.Guilty {
					colour = "#ffb3b3"
				} else if m.Read && colour == "white" {
					colour = "#ffd0a0"
				} else if colour == "white" {
					colour = "#fff0b3"
				}
			}
			fmt.Fprintf(&b, `<tr><td align="left" port="in%d" bgcolor="%s">%s</td><td align="left" balign="left" port="out%d" bgcolor="%[2]s">%[5]s</td></tr>`+"\n",
				j, colour, label(r.name, width), j, text)
		}
		if n.partial {
			b.WriteString(`<tr><td colspan="2">…</td></tr>` + "\n")
		}
		b.WriteString("</table>>]\n")
	}
	g.arrows(&b, links, depth)
	b.WriteString("}\n")
	return b.Bytes()
}

// arrows draws the pointers, and by their lengths puts each box in its column. An arrow leaves and enters
// by the sides that face each other, so it never has to cross either box. One to what is left out ends in an ellipsis.
func (g *Graph) arrows(b *bytes.Buffer, links []link, depth []int) {
	column := columns(depth)
	onward := make([]int, len(g.nodes)) // how many boxes in the next column each leads to
	for _, l := range links {
		if l.to != undrawn && depth[l.to] == depth[l.from]+1 {
			onward[l.from]++
		}
	}
	for _, l := range links {
		if l.to == undrawn {
			fmt.Fprintf(b, "more%d_%d [label=\" … \"]\nn%[1]d:out%[2]d:e -> more%[1]d_%[2]d [style=dashed]\n", l.from, l.row)
			continue
		}
		west, east := "top", "top"
		if to, n := *g.nodes[l.from].rows[l.row].to, g.nodes[l.to]; to.Addr != n.Addr {
			west, east = fmt.Sprint("in", n.rowIn(to)), fmt.Sprint("out", n.rowIn(to))
		}
		switch span := column[l.to] - column[l.from]; {
		case span > 0:
			fmt.Fprintf(b, "n%d:out%d:e -> n%d:%s:w [minlen=%d]\n", l.from, l.row, l.to, west, span)
			if span == 1 && onward[l.from] == 1 { // a chain stays level, though each arrow rises
				fmt.Fprintf(b, "n%d -> n%d [style=invis weight=50]\n", l.from, l.to)
			}
		case span < 0:
			fmt.Fprintf(b, "n%d:%s:e -> n%d:in%d:w [dir=back minlen=%d]\n", l.to, east, l.from, l.row, -span)
		default: // Graphviz would draw it through the boxes beside, so it turns at a point in the next column
			turn := fmt.Sprintf("turn%d_%d", l.from, l.row)
			fmt.Fprintf(b, "%s [shape=point width=0.01]\nn%d:out%d:e -> %[1]s [dir=none]\nn%[4]d:%[5]s:e -> %[1]s [dir=back]\n", turn, l.from, l.row, l.to, east)
		}
	}
}
