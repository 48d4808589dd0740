package command

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

func (s *Session) run(arg string) error {
	if arg != "" {
		s.arguments = &arg
	}
	launch, err := s.launchedBy()
	fresh := s.arguments == nil && s.t.Ended() == nil && s.t.Unstarted() && !s.Editor
	if err != nil && fresh { // a saved run or a stub's program, which can at least be started once
		return s.runOn()
	} else if err != nil {
		return err
	}
	if !fresh {
		s.asked = s.t.Ended() == nil && !s.t.Unstarted()
		if err := s.restart(launch); err != nil {
			return err
		}
	}
	words := strings.Join(launch.Argv[1:], " ")
	if s.arguments != nil {
		words = *s.arguments
	}
	s.printf("Starting program: %s\n", strings.TrimSpace(s.paint(fileColour, s.t.Program.Modules()[0].Path)+" "+show.Safe(words)))
	return s.runOn()
}

// launchedBy returns how to start the program. A process that is not ours is never killed for that.
func (s *Session) launchedBy() (target.Command, error) {
	launch := debug.CommandOf(s.t)
	_, live := s.t.Process.(target.Runner)
	switch {
	case s.Editor:
		return target.Command{}, errors.New("the editor starts the program; use its restart")
	case launch != nil:
		return target.Command{Argv: launch.Argv, Env: launch.Env, Dir: launch.Dir, ASLR: launch.ASLR}, nil
	case replay.Of(s.t) != nil:
		return target.Command{}, suggest.Text(errors.New("cqct did not launch the program, and cannot start it again"),
			"with the breakpoints disabled, reverse-continue goes to the start of the recording")
	case live && (s.t.Ended() == nil || !s.isLocal()):
		return target.Command{}, suggest.Text(errors.New("cqct did not launch the program, and cannot start it again"), "continue lets it run on")
	}
	return target.Command{Argv: []string{s.t.Program.Modules()[0].Path}}, nil
}

// restart replaces the target by a new run of its program.
func (s *Session) restart(launch target.Command) (err error) {
	defer func() {
		for _, f := range launch.Files {
			_ = f.Close() // the program has its own
		}
	}()
	if s.arguments != nil {
		if err := redirect(&launch, *s.arguments); err != nil {
			return err
		}
	}
	if err := s.m.Out.Flush(); err != nil {
		return err
	}
	targets, old := debug.SessionOf(s.m), s.t
	t, err := targets.Launch(launch)
	if err != nil {
		return err
	}
	s.m.Define("target", targets.Value(t), true)
	clear(s.sources)
	s.adopt(t)
	if err := old.PassBreakpoints(t); err != nil {
		targets.Options.Warn(err.Error())
	}
	recorded := replay.Of(old) != nil
	if _, live := old.Process.(target.Runner); live {
		err = old.Kill()
	}
	if recorded && err == nil {
		_, err = replay.Start(t, replay.Options{Travel: true})
	}
	return err
}

// shellWord matches a redirection, or a word with its quotes.
var shellWord = lazily(`^\s*(?:(2>&1|<|2?>>?)|((?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s<>'"\\|;&])+))`)

// redirect gives a command the arguments and the streams of a line, as a shell would.
func redirect(c *target.Command, line string) error {
	c.Argv = c.Argv[:1:1]
	operator := ""
	for strings.TrimSpace(line) != "" {
		match := shellWord().FindStringSubmatch(line)
		if match == nil || operator != "" && match[1] != "" {
			return fmt.Errorf("cannot read the arguments from %q on", strings.TrimSpace(line))
		}
		line = line[len(match[0]):]
		switch {
		case match[1] == "2>&1":
			c.Files[2] = c.Files[1]
		case match[1] != "":
			operator = match[1]
		case operator != "":
			if err := openStream(c, operator, expand(match[2])[0]); err != nil {
				return err
			}
			operator = ""
		default:
			c.Argv = append(c.Argv, expand(match[2])...)
		}
	}
	if operator != "" {
		return fmt.Errorf("no file follows the %s", operator)
	}
	return nil
}

func openStream(c *target.Command, operator, path string) (err error) {
	stream, flags := 1, os.O_WRONLY|os.O_CREATE|os.O_TRUNC
	switch {
	case operator == "<":
		stream, flags = 0, os.O_RDONLY
	case strings.HasSuffix(operator, ">>"):
		flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	if operator[0] == '2' {
		stream = 2
	}
	c.Files[stream], err = os.OpenFile(path, flags, 0o666)
	return err
}

var (
	wordPart     = lazily(`\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\\'"]+`)
	quotedEscape = lazily(`\\[\\"$]|\$\w+|\$\{\w+\}`)
)

// expand takes the quotes off a word, and puts in the environment's variables. One with no quotes may be a pattern of files.
func expand(word string) []string {
	text := wordPart().ReplaceAllStringFunc(word, func(part string) string {
		switch part[0] {
		case '\\':
			return part[1:]
		case '\'':
			return part[1 : len(part)-1]
		case '"':
			part = part[1 : len(part)-1]
		}
		return quotedEscape().ReplaceAllStringFunc(part, func(match string) string {
			if match[0] == '\\' {
				return match[1:]
			}
			return os.ExpandEnv(match)
		})
	})
	if strings.HasPrefix(word, "~/") {
		text = os.Getenv("HOME") + text[1:]
	}
	if files, _ := filepath.Glob(text); files != nil && !strings.ContainsAny(word, `\'"`) { // a bad pattern is just a word
		return files
	}
	return []string{text}
}
