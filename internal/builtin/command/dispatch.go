package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
)

// A command is one that can be typed.
type command struct {
	usage   string // its name, and then its arguments
	aliases string // with commas between
	doc     string
	takes   Operand
	repeats bool // at an empty line
	ours    bool // and not the user's
	run     func(s *Session, arg string) error
}

// An Operand is the kind of thing that follows a command, for completion.
type Operand uint8

// The kinds of operand.
const (
	Nothing Operand = iota
	Expression
	Location
	Subject // of info or of help
)

var (
	namePattern = lazily(`^[a-z_][a-z0-9_-]*( [a-z][a-z0-9_-]*)?(?:$|[ \[/])`)
	wordPattern = lazily(`^[A-Za-z_]\w*(?:-[a-z]+)*`)
)

func (c *command) name() string { return strings.TrimRight(namePattern().FindString(c.usage), " [/") }

func (s *Session) define(c *command) {
	if old := s.commands[c.name()]; old != nil && old.name() == c.name() { // its short forms go to the new one
		c.aliases = cmp.Or(c.aliases, old.aliases)
	}
	for _, name := range append(strings.Split(c.aliases, ","), c.name()) {
		if name != "" {
			s.commands[name] = c
		}
	}
}

// Names lists the commands whose names start with a prefix, such as "info ", without it.
func (s *Session) Names(prefix string) (names []string) {
	for name, c := range s.commands {
		if rest, ok := strings.CutPrefix(name, prefix); ok && name == c.name() && !strings.Contains(rest, " ") {
			names = append(names, rest)
		}
	}
	slices.Sort(names)
	return names
}

// find returns the command that a word names or starts, after a prefix. If there is not just one, it lists those that the word starts.
func (s *Session) find(prefix, word string) (_ *command, rivals []string) {
	if c := s.commands[prefix+word]; c != nil {
		return c, nil
	}
	if _, known := lacking[prefix+word]; known {
		return nil, nil
	}
	rivals = slices.DeleteFunc(s.Names(prefix), func(name string) bool { return !strings.HasPrefix(name, word) })
	if len(rivals) == 1 {
		return s.commands[prefix+rivals[0]], nil
	}
	return nil, rivals
}

func abbreviates(word, whole string) bool { return word != "" && strings.HasPrefix(whole, word) }

// split returns a line's first word and the rest. A hyphen belongs to the word only if that names something: p-x prints.
func (s *Session) split(line string) (word, rest string) {
	line = strings.TrimSpace(line)
	word = wordPattern().FindString(line)
	if first, _, hyphened := strings.Cut(word, "-"); hyphened && s.commands[word] == nil && s.commands[first] != nil {
		word = first
	}
	return word, line[len(word):]
}

// IsUsers reports whether a name is a variable that the user has set.
func (s *Session) IsUsers(name string) bool {
	c := s.m.Cids()[name]
	if c == nil || !c.Bound {
		return false
	}
	declared := interp.Declaration(c.Global)
	return declared == nil || declared.Name() != name
}

// IsPrograms reports whether a name is a variable of the selected frame's, or a global of its module.
func (s *Session) IsPrograms(name string) bool {
	c := s.scope()
	v, _ := c.Variable(name) // one that is ambiguous is no local
	return v != nil && (!v.Fixed || v.Module == c.Module && v.Type.Kind != ctype.Func && v.Type.Kind != ctype.Const)
}

// usesVariable matches what follows a variable, and can follow no command.
var usesVariable = lazily(`^(([-+*/%&|^]|<<|>>)?=|->|(\+\+|--)\s*(;|$))`)

// keywords start statements of Cinquecento, though gdb knows some of them too.
var keywords = strings.Fields("if else while do for switch case default return goto sizeof struct union enum typedef nil")

// IsCommand reports whether a line is a command, and not Cinquecento. One that gdb has and we lack counts, so that it gets its answer.
func (s *Session) IsCommand(line string) bool {
	word, rest := s.split(line)
	first, _, _ := strings.Cut(word, "-")
	after := strings.TrimSpace(rest)
	switch {
	case word == "" || !s.HasTarget() || s.IsUsers(first) || usesVariable().MatchString(after):
		return false
	case rest != "" && strings.ContainsRune("`.;:,[", rune(rest[0])):
		return false
	case slices.Contains(keywords, word):
		return word == "return" && !strings.HasSuffix(after, ";") || word == "do" && strings.Trim(after, "0123456789") == "" && after != ""
	case word == "y" && after == "":
		return s.asked
	}
	exact := s.commands[word] != nil
	if strings.HasPrefix(after, "(") && (s.m.Exists(word) || s.m.IsMacro(word) || !exact) {
		return exact && rest[0] != '(' && !s.couldRun(line) // as in print (char)n, or print (n + 1) of the program's n
	}
	_, known := lacking[word]
	c, rivals := s.find("", word)
	return exact || known && (!s.m.Exists(word) || !s.parses(line)) || (c != nil || len(rivals) > 0 && len(word) > 1) && !s.m.Exists(word)
}

var commentPattern = lazily(`^\s*#+(\s+[^\d\s]|\s*$)`)

// IsComment reports whether a line is one of gdb's, which can be no Cinquecento.
func (s *Session) IsComment(line string) bool {
	return commentPattern().MatchString(line) && s.HasTarget()
}

// parses reports whether a line is Cinquecento, or the start of some.
func (s *Session) parses(line string) bool {
	_, err := s.m.Parse(&syntax.Source{Text: []byte(line)}, syntax.Options{Forgiving: true})
	e, bad := errors.AsType[*syntax.Error](err)
	return !bad || e.Incomplete
}

// couldRun reports whether a line parses, and has no name that is the program's and not a variable of ours.
func (s *Session) couldRun(line string) bool {
	unit, err := s.m.Parse(&syntax.Source{Text: []byte(line)}, syntax.Options{Forgiving: true})
	if err != nil {
		return s.parses(line)
	}
	for pending := []*syntax.Node{unit}; len(pending) > 0; pending = pending[1:] {
		switch n := pending[0]; {
		case n == nil:
		case n.Is(syntax.Lambda), n.Is(syntax.Ticke): // neither is C
			return true
		case n.Is(syntax.ID) && !s.m.Exists(n.Name()) && s.IsPrograms(n.Name()):
			return false
		case n.Is(syntax.Dot), n.Is(syntax.Arrow):
			pending = append(pending, n.Kid[0])
		default:
			pending = append(pending, n.Kid[:]...)
		}
	}
	return true
}

// Run runs a line that a person typed, and that IsCommand.
func (s *Session) Run(line string) error {
	confirms := s.asked && strings.TrimSpace(line) == "y"
	s.again, s.asked = "", false
	if confirms {
		return nil
	}
	word, _ := s.split(line)
	if c, _ := s.find("", word); c != nil && c.repeats {
		s.again = line
	}
	return s.execute(line)
}

// Again returns the command that an empty line stands for, or "".
func (s *Session) Again() string { return s.again }

// Forget says that something other than a command has been typed.
func (s *Session) Forget() { s.again, s.asked = "", false }

var errNoTarget = suggest.Text(errors.New("gdb's commands need a target"), "start cqct with -- PROGRAM, -p PID or --core FILE, or set the variable target")

func (s *Session) execute(line string) error {
	if err := s.load(); err != nil {
		return err
	}
	if !s.HasTarget() {
		return errNoTarget
	}
	return s.dispatch("", line)
}

// dispatch runs a command, or with the prefix "info " one of those.
func (s *Session) dispatch(prefix, line string) error {
	word, rest := s.split(line)
	c, rivals := s.find(prefix, word)
	nearest, known := lacking[prefix+word]
	switch {
	case c != nil:
		return c.run(s, strings.TrimSpace(rest))
	case known:
		return suggest.Text(fmt.Errorf("cqct lacks gdb's command %s%s", prefix, word), nearest)
	case word != "" && len(rivals) > 0:
		return fmt.Errorf("%s%s is ambiguous: it could be %s", prefix, word, strings.Join(rivals, ", "))
	}
	hint := cmp.Or(suggest.DidYouMean(word, slices.Values(s.Names(prefix))), "there are "+strings.Join(s.Names(prefix), ", "))
	return suggest.Text(fmt.Errorf("cqct has no command %s%s", prefix, show.Safe(cmp.Or(word, line))), hint)
}

// Takes returns what follows the command with which a line starts.
func (s *Session) Takes(line string) Operand {
	word, _ := s.split(line)
	if c, _ := s.find("", word); c != nil {
		return c.takes
	}
	return Nothing
}

// Hint returns advice for a line that has failed as Cinquecento, if it may have been meant as a command or as plain C.
func (s *Session) Hint(line string) string {
	word, rest := s.split(line)
	c := s.commands[word]
	spaced := strings.HasPrefix(rest, " ") && !s.parses(line)
	switch {
	case c != nil && !s.HasTarget() && (rest == "" && !s.m.Exists(word) || spaced):
		return "that is one of gdb's commands, which need a target: " + suggest.Hint(errNoTarget)
	case c != nil && s.IsUsers(word) && spaced:
		return fmt.Sprintf("%s is a variable of yours; for the command, write command(%q)", word, c.name()+rest)
	case word == "" || !s.HasTarget() || s.m.Exists(word) || slices.Contains(keywords, word):
		return ""
	}
	if _, err := cexpr.Compile(line, s.scope()); err == nil {
		return fmt.Sprintf("the program's %s is frame`%[1]s, or in a command: print %s", word, strings.TrimSpace(line))
	}
	if spaced || rest == "" {
		return suggest.DidYouMean(word, slices.Values(s.Names("")))
	}
	return ""
}
