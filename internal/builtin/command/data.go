package command

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/show/gdbstyle"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

func dataCommands() []*command {
	return []*command{
		{usage: "print[/F] [EXPR]", aliases: "p,inspect", takes: Expression, repeats: true, run: (*Session).print,
			doc: "Shows the value of plain C in the selected frame, and keeps it as $N. F is one of x z o t d u c a f s. a[0]@5 is five elements."},
		{usage: "call EXPR", takes: Expression, repeats: true, doc: "Is print, but says nothing of a function that returns nothing.", run: (*Session).call},
		{usage: "output[/F] EXPR", takes: Expression, doc: "Shows a value with no number and no newline.", run: (*Session).output},
		{usage: `printf "FORMAT", EXPR...`, takes: Expression, repeats: true, doc: "Prints values by a format of C's.", run: (*Session).formatted},
		{usage: "x[/NFU] [ADDRESS]", takes: Expression, repeats: true, run: (*Session).examine,
			doc: "Shows memory. N is a count, F one of print's letters or i for instructions, and U a unit: b, h, w or g."},
		{usage: "display[/F] [EXPR]", aliases: "disp", takes: Expression, doc: "Shows an expression at every stop.", run: (*Session).display},
		{usage: "undisplay [N...]", doc: "Ends some displays, or all.", run: (*Session).undisplay},
		{usage: "info display", doc: "Lists the displays.", run: (*Session).infoDisplay},
		{usage: "whatis EXPR | TYPE", takes: Expression, doc: "Names a type.", run: (*Session).whatis},
		{usage: "ptype EXPR | TYPE", takes: Expression, doc: "Shows a type's definition.", run: (*Session).ptype},
		{usage: "info registers [NAME...]", aliases: "info r,info reg", doc: "Shows the selected frame's registers.", run: (*Session).infoRegisters},
		{usage: "info symbol ADDRESS", doc: "Names the symbol in which an address lies.", run: (*Session).infoSymbol},
	}
}

// A layout is what follows a slash: a count, a letter and a unit. Those that are not given are 0.
type layout struct {
	count        int
	letter, unit byte
}

var layoutPattern = lazily(`^/(\d*)([a-z]*)`)

func cutLayout(arg string) (l layout, rest string, err error) {
	match := layoutPattern().FindStringSubmatch(arg)
	if match == nil {
		return l, arg, nil
	}
	l.count, err = strconv.Atoi(cmp.Or(match[1], "0"))
	if err != nil {
		return l, "", fmt.Errorf("%s is too large a count", match[1])
	}
	for _, c := range []byte(match[2]) {
		switch {
		case strings.IndexByte("bhwg", c) >= 0:
			l.unit = c
		case strings.IndexByte("xzotducafsi", c) >= 0:
			l.letter = c
		default:
			return l, "", suggest.Text(fmt.Errorf("there is no format %c", c), "there are x z o t d u c a f s, and for x also i")
		}
	}
	return l, strings.TrimSpace(arg[len(match[0]):]), nil
}

// cutLetter is cutLayout for a command that takes only the letter.
func cutLetter(arg string) (letter byte, rest string, err error) {
	l, rest, err := cutLayout(arg)
	if err == nil && (l.count != 0 || l.unit != 0 || l.letter == 'i') {
		err = errors.New("a count, a unit and the format i are for x")
	}
	return l.letter, rest, err
}

func (s *Session) print(arg string) error { return s.show(arg, true) }
func (s *Session) call(arg string) error  { return s.show(arg, false) }

func (s *Session) show(arg string, evenVoid bool) error {
	letter, text, err := cutLetter(arg)
	if err != nil {
		return err
	}
	c := s.scope()
	o, err := c.compute(cmp.Or(text, "$"), letter == 0)
	switch {
	case errors.Is(err, dwarf.ErrOptimisedOut):
		s.history = append(s.history, target.Object{Type: c.Model().Void, Held: &target.Bytes{}})
		s.printf("$%d = %s\n", len(s.history), gdbstyle.Failure(err))
		return nil
	case err != nil:
		return err
	case o.Type.Strip().Kind == ctype.Void && o.Held == nil:
		return errors.New("a pointer to void has nothing to show; cast it")
	case o.Type.Strip().Kind == ctype.Void && !evenVoid:
		return nil
	}
	return s.record(c, o, letter, "")
}

// record prints a value, and adds it to the history.
func (s *Session) record(c *scope, o target.Object, letter byte, before string) error {
	referent := o
	if o.Type.Strip().Reference {
		referent, _ = show.Pointee(c, nil, o) // a null one fails below
	}
	kept, err := c.keep(referent)
	if err != nil && referent.Held == nil {
		return err
	}
	s.history = append(s.history, kept) // if parts of it were optimised out, it is good only until the program runs
	s.printf("%s%s = %s\n", before, s.paint(variableColour, fmt.Sprint("$", len(s.history))), c.printer(letter).Typed(o))
	return nil
}

func (s *Session) output(arg string) error {
	letter, text, err := cutLetter(arg)
	if err != nil {
		return err
	}
	c := s.scope()
	o, err := c.evaluate(text)
	if err == nil {
		s.printf("%s", c.printer(letter).Typed(o))
	}
	return err
}

// formatted is gdb's printf, by way of Cinquecento's.
func (s *Session) formatted(arg string) error {
	c, d := s.scope(), debug.SessionOf(s.m).Value(s.t).Domain()
	var args []value.Value
	for more := true; more; {
		var text string
		text, arg, more = cutOutside(arg, ',')
		o, err := c.evaluate(text)
		if err != nil {
			return err
		}
		v, err := format.Loaded(d, o)
		if literal, ok := o.Held.(*target.Bytes); ok && o.Type.Kind == ctype.Array {
			v = value.String(bytes.TrimSuffix(literal.Data, []byte{0}))
		} else if text, ok, failed := show.StringOf(c, c.Model(), o, maxValue); ok {
			v, err = value.String(text), failed
		}
		if err != nil {
			return err
		}
		args = append(args, v)
	}
	if args[0].Kind() != value.KString {
		return errors.New("printf needs a format in quotes first")
	}
	text, err := format.Append(s.m, nil, args[0].Str().Bytes, args[1:])
	if err == nil {
		s.printf("%s", show.Safe(string(text)))
	}
	return err
}

// typeOf returns the type that some text names, or else that of its value, which is not worked out.
func (c *scope) typeOf(text string) (t *ctype.Type, named bool, err error) {
	if _, _, repeated := cutOutside(text, '@'); repeated {
		o, err := c.evaluate(text)
		return o.Type, false, err
	}
	if text, err = c.unquote(text); err != nil {
		return nil, false, err
	}
	e, err := cexpr.Compile(text, c)
	if err == nil && e.Op == cexpr.Deref && e.A.Type.Strip().Reference {
		return e.A.Type, false, nil
	} else if err == nil {
		return c.shownType(e, text), false, nil
	}
	t, notType := cexpr.CompileType(strings.TrimPrefix(text, "class "), c)
	if notType == nil {
		return t, true, nil
	}
	if word, _, _ := strings.Cut(text, " "); word == "struct" || word == "union" || word == "enum" {
		err = notType
	}
	return nil, false, err
}

func (s *Session) whatis(arg string) error {
	c := s.scope()
	t, named, err := c.typeOf(cmp.Or(arg, "$"))
	if err != nil {
		return err
	}
	if named && t.Kind == ctype.Typedef && t.Sub != nil {
		t = t.Sub
	}
	s.printf("type = %s\n", c.printer(0).TypeName(t))
	return nil
}

func (s *Session) ptype(arg string) error {
	if strings.HasPrefix(arg, "/") {
		return suggest.Text(errors.New("cqct lacks the flags of gdb's ptype"), "cqct names PROGRAM 'struct NAME' shows offsets")
	}
	c := s.scope()
	t, _, err := c.typeOf(cmp.Or(arg, "$"))
	if err == nil {
		s.printf("type = %s\n", c.printer(0).Definition(t))
	}
	return err
}

func (s *Session) infoSymbol(arg string) error {
	addr, err := s.scope().integer(arg)
	if err != nil {
		return err
	}
	name := s.t.Program.Symbolize(addr)
	if name == "" {
		return fmt.Errorf("no symbol has the address %#x", addr)
	}
	m := s.t.Program.ModuleAt(addr)
	for _, section := range m.File.Sections {
		if section.Addr != 0 && addr-m.Bias-section.Addr < section.Size && section.Name != ".tbss" {
			name = regexp.MustCompile(`\+(\d+)$`).ReplaceAllString(name, " + $1") + " in section " + section.Name
			break
		}
	}
	if len(s.t.Program.Modules()) > 1 {
		name += " of " + m.Path
	}
	s.printf("%s\n", show.Safe(name))
	return nil
}
