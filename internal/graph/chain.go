package graph

import (
	"bytes"
	"fmt"
)

// A Chain is a picture of things that happened one after another.
type Chain struct {
	Title string
	Links []Link
}

// A Link is a box of a Chain.
type Link struct {
	Heading string
	Lines   []string
	Guilty  bool
}

// Save writes the picture to a file.
func (c Chain) Save(path string) error {
	const width = 90
	var b bytes.Buffer
	fmt.Fprintf(&b, "digraph {\nranksep=0.3; fontname=Helvetica; labelloc=t; labeljust=l; label=<%s>\n", label(c.Title, 140))
	b.WriteString("node [shape=plain fontname=Helvetica fontsize=11]\nedge [color=\"#555555\" arrowsize=0.7]\n")
	for i, l := range c.Links {
		colour := "#dde7f3"
		if l.Guilty {
			colour = "#ffb3b3"
		}
		fmt.Fprintf(&b, `n%d [label=<<table border="1" cellborder="0" cellspacing="0" cellpadding="3" color="#888888">`+"\n", i)
		fmt.Fprintf(&b, `<tr><td align="left" bgcolor="%s"><b>%s</b></td></tr>`+"\n", colour, label(l.Heading, width))
		for _, line := range l.Lines {
			fmt.Fprintf(&b, `<tr><td align="left">%s</td></tr>`+"\n", label(line, width))
		}
		b.WriteString("</table>>]\n")
		if i > 0 {
			fmt.Fprintf(&b, "n%d -> n%d\n", i-1, i)
		}
	}
	b.WriteString("}\n")
	return render(b.Bytes(), path)
}
