package compile

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// sprintf builds a string in the clause itself, which may be in the kernel. A test holds it to the tracer's printf.
func (k *checker) sprintf(n *syntax.Node, format []tracing.Conversion, args []val) val {
	e := ir.Text("")
	join := func(s *ir.Expr) {
		if e.Op == ir.Const && e.Text == "" {
			e = s
		} else if s.Op != ir.Const || s.Text != "" {
			e = k.op(n.Pos, tracing.Join, 0, e, s)
		}
	}
	for _, c := range format {
		if join(k.expr(&syntax.Node{Kind: syntax.String, Text: c.Text}).e); c.Verb == 0 {
			continue
		}
		var first []*ir.Expr
		next := func() val {
			v := args[0]
			v.e, args = k.stable(v.e, &first), args[1:]
			return v
		}
		number := func(given int) val {
			if given == tracing.Starred {
				return next()
			}
			return k.number(ir.Int(int64(given)))
		}
		w, p, x := number(c.Width), number(c.Precision), next()
		if _, special := k.special[x.t]; special || !strings.ContainsRune("diuoxXpcs", rune(c.Verb)) {
			k.fail(n.Pos, "this value is written out by the tracer, so only printf, print and log can take it")
		}
		if c.Size != 0 && c.Verb != 's' {
			x.e = ir.Wrapped(x.e, c.Size, c.Verb == 'd' || c.Verb == 'i')
		}
		end := k.enter(n.Pos, frame{locals: map[string]val{"w": w, "p": p, "x": x}}, true)
		join(ir.Sequence(append(first, k.rvalue(syntax.Expression(padded(c))).e)...))
		end()
	}
	return k.string(e)
}

// padded returns an expression of D for the text of a conversion, whose value is x, its width w and its precision p.
func padded(c tracing.Conversion) (text string) {
	switch {
	case c.Verb == 'c':
		text = "__char(x)"
	case c.Verb != 's':
		text = numeral(c)
	case c.Precision != tracing.Absent:
		text = "p < 0 ? x : substr(x, 0, p)"
	default:
		text = "x"
	}
	switch {
	case c.Width == tracing.Absent:
		return text
	case c.Has('-'):
		return fmt.Sprintf("__pad(%s, w < 0 ? w : -w, ' ')", text)
	}
	return fmt.Sprintf("__pad(%s, w, ' ')", text)
}

// numeral is padded for an integer, but for the spaces.
func numeral(c tracing.Conversion) string {
	prefix, magnitude := `""`, "x"
	switch signed := c.Verb == 'd' || c.Verb == 'i'; {
	case signed:
		prefix, magnitude = fmt.Sprintf(`x < 0 ? "-" : %q`, c.Sign()), "x < 0 ? -x : x"
	case c.Verb == 'p', c.Has('#') && c.Verb|0x20 == 'x':
		prefix = `"0x"`
	}
	digits := fmt.Sprintf("__digits(%s, %d)", magnitude, c.Base())
	if c.Has('#') && c.Verb == 'o' {
		digits = fmt.Sprintf(`strjoin(x ? "0" : "", %s)`, digits)
	} else if c.Precision != tracing.Absent {
		digits = `x == 0 && p == 0 ? "" : ` + digits
	}
	least := ""
	if c.Has('0') && !c.Has('-') && c.Width != tracing.Absent {
		least = fmt.Sprintf("w > (long)strlen(%s) ? w - (long)strlen(%[1]s) : 0", prefix)
	}
	if c.Precision != tracing.Absent {
		least = "p >= 0 ? p : " + cmp.Or(least, "0")
	}
	if least != "" {
		digits = fmt.Sprintf("__pad(%s, %s, '0')", digits, least)
	}
	if prefix != `""` {
		digits = fmt.Sprintf("strjoin(%s, %s)", prefix, digits)
	}
	if c.Verb == 'X' {
		return "toupper(" + digits + ")"
	}
	return digits
}
