package command

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

var (
	assignsVariable = lazily(`^(\$[A-Za-z_]\w*)\s*=([^=].*)$`)
	typeAtAddress   = lazily(`^\{([\w *:]+)\}`)
	isCharacter     = lazily(`^'(\\.[0-9a-fA-F]*|[^\\'])'$`)
	isName          = lazily(`^[A-Za-z_][\w:]*$`)
)

// evaluate returns the object or the value of an expression, which may use gdb's @.
func (c *scope) evaluate(text string) (target.Object, error) { return c.compute(text, false) }

// compute is evaluate. With asWritten set it gives a reference, and not what that refers to.
func (c *scope) compute(text string, asWritten bool) (target.Object, error) {
	text = strings.TrimSpace(text)
	if match := assignsVariable().FindStringSubmatch(text); match != nil {
		if register, _ := c.register(match[1]); register == nil {
			return c.assign(match[1], match[2])
		}
	}
	text, err := c.unquote(text)
	if err != nil {
		return target.Object{}, err
	}
	text = typeAtAddress().ReplaceAllString(text, "*($1 *)")
	if first, count, ok := cutOutside(text, '@'); ok {
		return c.repeated(first, count)
	}
	e, err := cexpr.Compile(text, c)
	if err != nil {
		return target.Object{}, err
	}
	if e.Op == cexpr.Deref && e.A.Op == cexpr.Load && e.A.Type.Strip().Reference && asWritten {
		e = e.A.A
	}
	o, scalar, err := e.Eval(c)
	if err != nil || !scalar {
		return o, err
	}
	return target.Holding(c.shownType(e, text), o.Addr), nil
}

// quotedPrefix starts the name that stands in for a quoted one.
const quotedPrefix = "$_quoted"

var quotedName = lazily(`"(?:\\.|[^"\\])*"|'(?:\\.[0-9a-fA-F]*|[^\\'])'|'([\w./:-]{2,})'(?:::(\w+))?`)

// unquote replaces each name that C cannot spell, such as 'main.count' or 'list.c'::count, by one that it can.
func (c *scope) unquote(text string) (_ string, err error) {
	text = quotedName().ReplaceAllStringFunc(text, func(written string) string {
		match := quotedName().FindStringSubmatch(written)
		if match[1] == "" {
			return written
		}
		symbol, failed := c.inQuotes(match[1], match[2])
		if symbol == nil {
			err = cmp.Or(err, failed, fmt.Errorf("undefined symbol: %s", written))
		}
		c.quoted = append(c.quoted, symbol)
		return fmt.Sprint(quotedPrefix, len(c.quoted)-1)
	})
	return text, err
}

func (c *scope) inQuotes(name, inFile string) (*target.Symbol, error) {
	if inFile == "" {
		return c.LookSym(name)
	}
	unit, err := c.Program.UnitView(name)
	if err != nil {
		return nil, err
	}
	return unit.LookSym(inFile)
}

// shownType returns the type that gdb gives a scalar, where C would make it an int.
func (c *scope) shownType(e *cexpr.Expr, text string) *ctype.Type {
	switch logical := e.Op == cexpr.Not || e.Op == cexpr.And || e.Op == cexpr.Or || e.Op == cexpr.Binary && e.Plan.Op.Compares(); {
	case isCharacter().MatchString(text):
		return c.Model().Bases[ctype.Char]
	case c.isCXX() && (logical || text == "true" || text == "false"):
		return c.Model().Bases[ctype.Bool]
	case e.Op == cexpr.Const && isName().MatchString(text):
		if symbol, _ := c.LookSym(text); symbol != nil && symbol.Type.Kind == ctype.Const {
			return symbol.Type.Sub
		}
	}
	return e.Type
}

// cutOutside cuts text at the first of a character that is outside all brackets and quotes.
func cutOutside(text string, mark byte) (before, after string, found bool) {
	depth, quote := 0, byte(0)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '(' || c == '[':
			depth++
		case c == ')' || c == ']':
			depth--
		case c == mark && depth == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

// repeated returns the array that starts at an object.
func (c *scope) repeated(first, count string) (target.Object, error) {
	count, outer, nested := cutOutside(count, '@')
	o, err := c.evaluate(first)
	if err != nil {
		return o, err
	}
	if o.Held != nil {
		return o, errors.New("only an object in memory can be extended with @")
	}
	for {
		n, err := c.integer(count)
		if err != nil {
			return o, err
		}
		if int64(n) <= 0 {
			return o, fmt.Errorf("@ needs a count above 0, not %d", int64(n))
		}
		o.Type = ctype.ArrayOf(o.Type, int64(n))
		if !nested {
			_, err = o.Type.Sizeof()
			return o, err
		}
		count, outer, nested = cutOutside(outer, '@')
	}
}

func (c *scope) assign(name, text string) (target.Object, error) {
	o, err := c.evaluate(text)
	if err == nil {
		o, err = c.keep(o)
	}
	if err != nil {
		return o, err
	}
	if kept, ok := o.Held.(*copied); ok {
		kept.writable = true
	}
	c.s.variables[name] = o
	return o, nil
}

// integer evaluates an expression as a number or an address. An array or a function stands for its own.
func (c *scope) integer(text string) (uint64, error) {
	o, err := c.evaluate(text)
	if err != nil {
		return 0, err
	}
	_, isCopy := o.Held.(*copied)
	switch t := o.Type.Strip(); {
	case (t.Kind == ctype.Array || t.Kind == ctype.Func) && (o.Held == nil || isCopy):
		return o.Addr, nil
	case t.Kind != ctype.Bitfield && (!t.IsScalar() || t.Rep.IsFloat()):
		return 0, fmt.Errorf("%s is of type %s, and an integer or an address is needed", strings.TrimSpace(text), o.Type)
	default:
		return target.Load(o.In(c), t, o.Addr)
	}
}
