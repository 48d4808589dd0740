package tracing

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
)

// Fingerprint returns a text that bodies have in common only if they do the same.
func (p *Program) Fingerprint(b *Body) string {
	var text strings.Builder
	slot := func(s Slot) {
		if fmt.Fprint(&text, s.Kind, s.Size, ";"); s.Kind == Integer {
			fmt.Fprint(&text, s.Type.Strip().Rep)
		} else {
			fmt.Fprintf(&text, "%p", s.Type)
		}
	}
	var write func(e *ir.Expr)
	write = func(e *ir.Expr) {
		if e == nil {
			text.WriteString("()")
			return
		}
		note := p.Notes[e.Note]
		fmt.Fprintf(&text, "(%d %t %t %d %q %p %p %d %q ", e.Op, e.String, e.Signed, e.N, e.Text, AggOf(e), note.Pos.Source, note.Pos.Offset, note.Text)
		if v := VarOf(e); v != nil {
			fmt.Fprintf(&text, "%q %d %d %d %d ", v.Name, v.Scope, v.Offset, v.Kind, v.Size)
		}
		if a := ActionOf(e); a != nil {
			fmt.Fprintf(&text, "%s %d %#v ", a.Name, a.Pos.Offset, a.Format)
			for _, s := range a.Slots {
				slot(s)
			}
		}
		for _, arg := range e.Args {
			write(arg)
		}
		text.WriteString(")")
	}
	fmt.Fprint(&text, b.Locals)
	write(b.Code)
	write(b.After)
	return text.String()
}
