package command

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/builtin/interactive"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
)

func supportCommands() []*command {
	return []*command{
		{usage: "info SUBJECT", aliases: "i,inf", takes: Subject, doc: "Describes the program's state. help info lists the subjects.", run: (*Session).info},
		{usage: "set [var] EXPR | args ARG... | print pretty | print elements N | listsize N", takes: Expression,
			doc: "Assigns to a variable of the program's, a register or a $variable; or changes a setting.", run: (*Session).set},
		{usage: "help [COMMAND | BUILTIN]", aliases: "h", takes: Subject, doc: "Explains a command or a built-in, or lists the commands.", run: (*Session).help},
		{usage: "quit [STATUS]", aliases: "q", doc: "Ends cqct. A launched program is killed, and an attached one runs on.", run: (*Session).quit},
	}
}

// lacking is the commands of gdb's that we do not have, each with the nearest thing.
var lacking = map[string]string{
	"attach":           "target = attach(PID)",
	"catch":            "break __cxa_throw stops at a throw; target.on('syscall, fn) hears of system calls, forks and signals",
	"checkpoint":       "record, and then reverse-continue; or target.snap()",
	"commands":         `target.at("WHERE", @lambda(f) { ... }) runs code at each hit`,
	"core-file":        `target = opencore("FILE")`,
	"define":           `defcommand("name", "what it does", @lambda(arg) { ... })`,
	"directory":        "source is read from where it was compiled; a link there will do",
	"dprintf":          `target.at("WHERE", @lambda(f) { printf(...); })`,
	"dump":             "getbytes(p, n) reads memory, and write puts it in a file",
	"file":             `target = launch("PROGRAM")`,
	"find":             "strstr(getbytes(p, n), text)",
	"handle":           "signals pass to the program, and only one that would kill it stops it; target.on('signal, fn) hears of all",
	"inferior":         "assign another to the variable target",
	"jump":             "set var $pc = ADDRESS, and continue",
	"layout":           "list, or an editor by way of cqct dap",
	"macro":            "print expands the macros of a program built with -g3",
	"make":             `system("make")`,
	"python":           "any line that is no command is Cinquecento",
	"rbreak":           "break takes one function at a time; cqct trace takes patterns",
	"restart":          "run, or reverse-continue",
	"return":           "finish runs the function to its end",
	"reverse-nexti":    "reverse-next",
	"reverse-stepi":    "reverse-step",
	"search":           "list",
	"shell":            `system("COMMAND")`,
	"show":             "help set lists the settings",
	"signal":           "continue delivers the signal that stopped the program",
	"skip":             "step passes over the standard library already, and finish leaves any other function",
	"source":           `@include "FILE.cqct", in which command("LINE") runs a command`,
	"starti":           "the program waits at its entry point when cqct starts",
	"trace":            "cqct trace",
	"tui":              "list, or an editor by way of cqct dap",
	"info address":     "print &NAME",
	"info frame":       "frame, info args and info registers",
	"info functions":   "Tab after break lists them, and so does cqct names PROGRAM",
	"info line":        "frame shows the line, and list *ADDRESS that of an address",
	"info proc":        "info sharedlibrary, and target.pid()",
	"info signals":     "signals pass to the program, and only one that would kill it stops it",
	"info source":      "frame.file()",
	"info types":       "ptype NAME, or cqct names PROGRAM",
	"info variables":   "Tab after print lists them, and so does cqct names PROGRAM",
	"info inferiors":   "the variable target is the process",
	"info checkpoints": "record, and then reverse-continue",
}

func (s *Session) info(arg string) error {
	if arg == "" {
		return s.help("info")
	}
	return s.dispatch("info ", arg)
}

func (s *Session) quit(arg string) error {
	if s.Editor {
		return errors.New("the editor ends the session")
	}
	status, err := s.number(arg, 0)
	if err != nil {
		return err
	}
	return &interp.Exit{Status: status}
}

func (s *Session) help(arg string) error {
	prefix, word := "", arg
	if subject, ok := strings.CutPrefix(arg, "info"); ok && (subject == "" || subject[0] == ' ') {
		prefix, word = "info ", strings.TrimSpace(subject)
	}
	if word == "" {
		for _, name := range s.Names(prefix) {
			sentence, _, _ := strings.Cut(s.commands[prefix+name].doc, ". ")
			s.printf("%-20s %s.\n", prefix+name, strings.TrimSuffix(sentence, "."))
		}
		s.printf("\nhelp COMMAND explains one. Any other line is Cinquecento, whose topics help() lists.\n")
		return nil
	}
	text, err := interactive.Manual(s.m.Config.Libraries).Help(arg)
	c := s.commands[prefix+word]
	if c == nil && err != nil {
		c, _ = s.find(prefix, word)
	}
	if nearest, known := lacking[prefix+word]; c == nil && err != nil && known {
		return suggest.Text(fmt.Errorf("cqct lacks gdb's command %s", arg), nearest)
	}
	if c == nil {
		s.printf("%s", text)
		return err
	}
	s.printf("%s\n    %s\n", c.usage, c.doc)
	if c.aliases != "" {
		s.printf("    Also: %s\n", strings.ReplaceAll(c.aliases, ",", ", "))
	}
	return nil
}

// harmless is the settings that ask for what is so anyway, and that people type by habit.
var harmless = lazily(`^(pagination off|confirm off|(height|width) (0|unlimited)|breakpoint pending on|print thread-events off|debuginfod enabled .*|startup-with-shell .*|disassembly-flavor att|disable-randomization( on)?)$`)

// setting matches what can be no expression, since it starts with two words.
var setting = lazily(`^[a-z][a-z-]*( +[\w-]|$)`)

func (s *Session) set(arg string) (err error) {
	words := strings.Fields(arg)
	if len(words) == 0 {
		return errors.New("set needs an assignment, as in set var n = 1")
	}
	rest := strings.TrimSpace(strings.TrimPrefix(arg, words[0]))
	switch line := strings.Join(words, " "); {
	case (words[0] == "var" || words[0] == "variable") && !strings.HasPrefix(rest, "="):
		arg = rest
	case words[0] == "args" && !strings.HasPrefix(rest, "="):
		s.arguments = &rest
		return nil
	case line == "print pretty" || line == "print pretty on" || line == "print pretty off":
		s.pretty = !strings.HasSuffix(line, "off")
		return nil
	case strings.HasPrefix(line, "print elements "):
		return s.limit(&s.elements, strings.TrimPrefix(line, "print elements "))
	case strings.HasPrefix(line, "listsize "):
		return s.limit(&s.listSize, rest)
	case harmless().MatchString(line):
		return nil
	case setting().MatchString(line):
		return suggest.Text(fmt.Errorf("cqct lacks gdb's setting %s", show.Safe(line)), "there are args, listsize, print elements and print pretty; set var assigns")
	}
	_, err = s.evaluate(arg)
	return err
}

// limit changes a setting that is a count, for which 0 is none.
func (s *Session) limit(setting *int, arg string) error {
	const unlimited = 1 << 24
	if arg == "unlimited" {
		arg = "0"
	}
	n, err := s.number(arg, 0)
	if err == nil && n < 0 {
		err = fmt.Errorf("%d is no count", n)
	}
	if err == nil {
		*setting = min(cmp.Or(n, unlimited), unlimited)
	}
	return err
}
