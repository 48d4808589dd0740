package compile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/probe/syntax"
)

// keepEntries rewrites SystemTap's @entry(e), in a probe of returns, as a value that a probe of the entries keeps on a stack of the thread's.
// It returns the items that the script needs for that.
func keepEntries(n *syntax.Node) []*syntax.Node {
	var uses []*syntax.Node
	walk(n.Kids[1], func(use *syntax.Node) {
		if use.Kind == syntax.Call && use.Text == "@entry" {
			uses = append(uses, use)
		}
	})
	if uses == nil {
		return nil
	}
	globals, push, pop := "global X[100000]", "", ""
	for i := range uses {
		globals += fmt.Sprintf(", X_%d[100000]", i)
		push += fmt.Sprintf("X_%d[tid(), X[tid()]] = 0;", i)
		pop += fmt.Sprintf("X_value%d = X_%[1]d[tid(), X[tid()]]; delete X_%[1]d[tid(), X[tid()]];", i)
	}
	name := "__entry" + strconv.Itoa(n.Pos.Offset)
	text := globals + " probe x { X[tid()]++; {" + push + "} } probe x { if (!X[tid()]) next; " + pop + " if (!--X[tid()]) delete X[tid()] }"
	f, err := syntax.Parse(&syntax.Source{Name: "<built in>", Text: strings.ReplaceAll(text, "X", name), Stap: true}, nil)
	if err != nil {
		panic(err)
	}
	entry, prologue := f.Items[len(f.Items)-2], f.Items[len(f.Items)-1].Kids[1]
	for i, use := range uses {
		if len(use.Kids) != 1 || use.Kids[0] == nil {
			syntax.Fail(use.Pos, "@entry takes one expression")
		}
		entry.Kids[1].Kids[1].Kids[i].Kids[1] = use.Kids[0]
		*use = syntax.Node{Kind: syntax.Name, Pos: use.Pos, Text: fmt.Sprint(name, "_value", i)}
	}
	entry.Kids, n.Kids[1].Kids = entry.Kids[:2], append(prologue.Kids, n.Kids[1].Kids...)
	for _, point := range n.Kids[2:] {
		start, last := *point, len(point.Kids)-1
		if point.Kids[last].Text != "return" {
			syntax.Fail(uses[0].Pos, "@entry can only be used in a probe of returns")
		}
		start.Kids = append(slices.Clone(point.Kids[:last]), &syntax.Node{Text: "call"})
		entry.Kids = append(entry.Kids, &start)
	}
	return f.Items[:len(f.Items)-1]
}
