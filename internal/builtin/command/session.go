// Package command has gdb's commands, for the prompt and for an editor's console. The mechanisms are here,
// and lib/commands.cqct builds more commands on them, as a user's init file can.
package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/lib"
)

// A Session is what the commands of one interpreter remember. They act on whatever the variable target is.
type Session struct {
	// Colour says that the output is a terminal that wants it.
	Colour bool

	// Editor says that an editor owns the program, so that it cannot be started again from here.
	Editor bool

	m        *interp.Interp
	commands map[string]*command // by each of their names
	started  bool
	again    string // what an empty line does
	asked    bool   // gdb would have asked for a y after the last command

	t *control.Target
	selection
	breakpoints
	values
	displays
	listing
	examining
	arguments *string // of the next run, if they have been set
}

// Of returns the session of an interpreter.
func Of(m *interp.Interp) *Session {
	s := interp.State[Session](m)
	if s.m == nil {
		s.m, s.commands = m, map[string]*command{}
		s.elements, s.listSize = show.MaxElements, 10
		s.variables, s.sources = map[string]target.Object{}, map[string][]string{}
		for _, c := range slices.Concat(runCommands(), breakCommands(), stackCommands(), dataCommands(), sourceCommands(), supportCommands()) {
			s.define(c)
		}
	}
	return s
}

// load defines the commands that are written in Cinquecento. They come from our own binary, and not by the load path.
func (s *Session) load() error {
	if s.started {
		return nil
	}
	s.started = true
	text, err := fs.ReadFile(lib.Modules, "commands.cqct")
	if err != nil {
		return err
	}
	module, err := s.m.Run(&syntax.Source{Name: "commands.cqct", Text: text}, false)
	if err != nil {
		return err
	}
	_, err = s.m.Call(module, interp.Func("builtin", builtin))
	for _, c := range s.commands {
		c.ours = true
	}
	for _, name := range []string{"up", "down"} {
		if c := s.commands[name]; c != nil {
			c.repeats = true
		}
	}
	return err
}

// builtin returns one by its name, whatever the variable of that name has become.
func builtin(c *interp.Call) (value.Value, error) {
	for _, library := range c.Config.Libraries {
		for _, b := range library.Builtins {
			if b.Name() == c.String(0) {
				return b.Value(), nil
			}
		}
	}
	return value.Nil, fmt.Errorf("there is no built-in %s", c.String(0))
}

// Start makes the session ready for a person, and runs their init file. It is never one from the current directory.
func (s *Session) Start() error {
	if err := s.load(); err != nil {
		return err
	}
	s.m.DefineComputed("frame", s.frameValue)
	dir, err := os.UserHomeDir()
	dir = filepath.Join(dir, ".config")
	if given := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(given) {
		dir, err = given, nil
	}
	path := filepath.Join(dir, "cqct", "init.cqct")
	if _, missing := os.Stat(path); err != nil || !filepath.IsAbs(path) || missing != nil {
		return nil //nolint:nilerr // there is none to run
	}
	source, err := s.m.ReadSource(path)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	_, err = s.m.Run(source, false)
	return err
}

// HasTarget reports whether there is a target for commands to act on. It takes up a new one, if the variable has changed.
func (s *Session) HasTarget() bool {
	t := debug.TargetOf(s.m.Intern("target").Global)
	if t != nil && t != s.t {
		s.adopt(t)
	}
	return t != nil
}

// adopt makes a target the one that is debugged, and moves the breakpoints to it.
func (s *Session) adopt(t *control.Target) {
	s.liftAll()
	s.t, s.selection = t, selection{}
	s.plantAll()
}

// lazily compiles a pattern when it is first used, so that a run of cqct with no prompt pays nothing for it.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func (s *Session) printf(format string, args ...any) {
	s.m.Printed = true
	_, _ = fmt.Fprintf(s.m.Out, format, args...) // an error stays in Out
}

// The colours are gdb's.
const addressColour, functionColour, variableColour, fileColour = "34", "33", "36", "32"

// paint returns the target's text safe for a terminal, and in colour if that is wanted.
func (s *Session) paint(colour, text string) string {
	if !s.Colour {
		return show.Safe(text)
	}
	return "\x1b[" + colour + "m" + show.Safe(text) + "\x1b[m"
}

// address returns one at its full width.
func (s *Session) address(addr uint64) string {
	return s.paint(addressColour, fmt.Sprintf("0x%0*x", 2*s.t.Program.Arch.ABI.Ptr, addr))
}

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Commands", Extension: true}

// The built-ins are filled in here because they refer to the commands, whose help refers back to the libraries.
func init() {
	const inEnqueue = `target = launch("./queue", "20"); target.at("enqueue"); target.cont(); `
	Library.Builtins = []*interp.Builtin{
		interp.Def("command(line: string)", "Runs one of gdb's commands on the variable target, as if it were typed at the prompt.",
			inEnqueue+"command(\"set var item->id = 7\"); selectedframe()`item->id => 7", func(c *interp.Call) (value.Value, error) {
				return value.Nil, Of(c.Interp).execute(c.String(0))
			}).Effects(),
		interp.Def("defcommand(usage: string, doc: string, fn: closure, alias...)",
			`Adds a command, or replaces one. Its name is the lower-case words with which usage starts, as in "info queue [N]". fn is given the rest of the line as a string.`,
			inEnqueue+`defcommand("twice N", "Doubles N.", @lambda(n) { @global got; got = 2 * eval(n + ";"); }); command("twice 21"); got => 42`, defcommand),
		interp.Def("selectedframe() -> frame", "Returns the frame that the commands have selected in the variable target. At the prompt it is also the variable frame.",
			inEnqueue+`selectedframe().name() => "enqueue"`, func(c *interp.Call) (value.Value, error) { return Of(c.Interp).frameValue() }),
		interp.Def("selectedlevel() -> int", "Returns the number of the selected frame, which is 0 for the innermost.",
			inEnqueue+`selectedlevel() => 0`, func(c *interp.Call) (value.Value, error) {
				s := Of(c.Interp)
				_, err := s.frameValue()
				return c.Int(s.level), err
			}),
	}
}

func defcommand(c *interp.Call) (value.Value, error) {
	s, fn := Of(c.Interp), c.Args[2]
	if err := s.load(); err != nil {
		return value.Nil, err
	}
	aliases, err := value.Texts(c.Args[3:], "the aliases of a command")
	if err != nil {
		return value.Nil, err
	}
	made := &command{usage: c.String(0), doc: c.String(1), aliases: strings.Join(aliases, ","), takes: Expression}
	if name := made.name(); name == "" || strings.Contains(name, " ") && !strings.HasPrefix(name, "info ") {
		return value.Nil, fmt.Errorf("%q does not start with a command's name: one word in lower case, or info and a word", made.usage)
	}
	made.run = func(s *Session, arg string) error {
		_, err := s.m.Call(fn, value.String(arg))
		if e, ok := errors.AsType[*interp.Error](err); ok && made.ours && !errors.Is(err, interp.ErrInterrupted) {
			return suggest.Text(errors.New(e.Msg), suggest.Hint(err)) // where in our script is of no interest
		}
		return err
	}
	s.define(made)
	return value.Nil, nil
}
