package dap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
)

// A configuration is the arguments of launch and attach. docs/editors.md describes them.
type configuration struct {
	Program, Cwd, Stdin string
	Console             string
	Args                []string
	Env                 map[string]*string // null removes a variable

	Pid          json.Number // an editor's picker gives a string
	Core, Remote string
	Replay       string // a saved run

	Automaton, Input string
	Arguments        json.RawMessage

	StopOnEntry, Record, NoDebug bool
	Sysroot                      string
	DebugDirs                    []string
	SourceMap                    map[string]string // from the compiler's directories to the editor's
}

// translate moves a path between the compiler's view and the editor's, by the longest prefix that fits.
func (c *configuration) translate(path string, toEditor bool) string {
	best, moved := 0, path
	for from, to := range c.SourceMap {
		if !toEditor {
			from, to = to, from
		}
		from = filepath.Clean(from)
		rest, ok := strings.CutPrefix(path, strings.TrimSuffix(from, "/")+"/")
		if from == "." {
			rest, ok = path, !filepath.IsAbs(path)
		}
		if ok && len(from) > best {
			best, moved = len(from), filepath.Join(to, rest)
		}
	}
	return moved
}

func (s *session) open(c configuration, attach bool) (err error) {
	if s.debuggee != nil {
		return errors.New("the session has a program already")
	}
	if c.Cwd != "" {
		if err := os.Chdir(c.Cwd); err != nil {
			return fmt.Errorf(`cannot use "cwd": %w`, err)
		}
	}
	for _, path := range []*string{&c.Core, &c.Replay, &c.Stdin, &c.Automaton, &c.Input, &c.Program} {
		if *path != "" && !filepath.IsAbs(*path) && (path != &c.Program || strings.Contains(*path, "/")) {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	c.StopOnEntry = c.StopOnEntry && !c.NoDebug
	s.config = c
	reversible := true
	if c.Automaton != "" {
		err = s.openAutomaton(c)
	} else {
		reversible, err = s.openProcess(c, attach)
	}
	if err == nil {
		s.then(func() {
			s.event("capabilities", object{"capabilities": object{"supportsStepBack": reversible}})
			s.event("initialized", nil)
		})
	}
	return err
}

func (s *session) openAutomaton(c configuration) error {
	if c.Input == "" {
		return errors.New(`an automaton needs an "input"`)
	}
	program, err := debugger.Load(c.Automaton, c.Arguments, func(text string) { s.print("console", text+"\n") })
	if err != nil {
		return err
	}
	run, err := debugger.Open(program, c.Input)
	if err == nil {
		s.m.Defer(func() { _ = run.Close() }) // it was only read
		s.debuggee = &automaton{Session: run, s: s, owners: map[int]*breakpoint{}}
	}
	return err
}

func (s *session) openProcess(c configuration, attach bool) (reversible bool, err error) {
	targets, p := debug.SessionOf(s.m), &process{s: s, watchable: map[string]target.Object{}}
	targets.Options.Finder.Sysroot, targets.Options.Finder.Dirs, targets.Options.Exe = c.Sysroot, c.DebugDirs, c.Program
	defer func() { targets.Options.Exe = "" }()
	pid, err := cmp.Or(c.Pid, "0").Int64()
	switch {
	case err != nil || pid != int64(int32(pid)) || pid < 0:
		err = errors.New(`"pid" is not a process id`)
	case c.Replay != "":
		p.Target, err = targets.Replay(c.Replay, int(pid))
	case c.Core != "":
		p.Target, err = open.Core(c.Core, targets.Options)
	case c.Remote != "":
		p.Target, err = targets.Remote(c.Remote, gdbremote.Options{Pid: int(pid)})
	case pid != 0:
		p.Target, err = targets.Attach(int(pid))
	case attach:
		err = errors.New(`attach needs a "pid", a "core", a "replay" or a "remote"`)
	case c.Program == "":
		err = errors.New(`launch needs a "program", or an "automaton" and its "input"`)
	default:
		targets.Options.Exe = ""
		err = p.launch(c)
	}
	if err != nil {
		return false, err
	}
	if p.Saved() { // the editor would close the session at the end, and could not go back from there
		replay.Of(p.Target).Linger = true
	} else if c.Record && !p.Reversible() {
		if _, err := replay.Start(p.Target, replay.Options{Travel: true}); err != nil {
			return false, errors.Join(err, p.Process.Close())
		}
	}
	s.m.Define("target", targets.Value(p.Target), true)
	s.debuggee = p
	commands := command.Of(s.m)
	commands.Editor = true
	if err := commands.Start(); err != nil {
		s.print("important", explain(err)+"\n")
	}
	return c.Record || p.Saved() || p.Reversible(), nil
}

// launch starts a program whose output goes to the editor.
func (p *process) launch(c configuration) (err error) {
	launch := target.Command{Argv: append([]string{c.Program}, c.Args...)}
	launch.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := c.Env[name]
		return replaced
	})
	for name, setting := range c.Env {
		if setting != nil {
			launch.Env = append(launch.Env, name+"="+*setting)
		}
	}
	defer func() {
		for _, f := range launch.Files {
			_ = f.Close() // the program has its own
		}
	}()
	if c.Stdin != "" || c.Console == "" || c.Console == "internalConsole" {
		if launch.Files[0], err = os.Open(cmp.Or(c.Stdin, os.DevNull)); err != nil {
			return err
		}
	}
	p.launched = true
	if c.Console != "" && c.Console != "internalConsole" {
		return p.launchInTerminal(&launch, c.Console)
	}
	for i, category := range []string{"stdout", "stderr"} {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		launch.Files[i+1], p.pipes = w, append(p.pipes, r)
		p.copying.Go(func() {
			_, _ = io.Copy(&output{wire: p.s.wire, category: category}, r)
			_ = r.Close()
		})
	}
	p.Target, err = debug.SessionOf(p.s.m).Launch(launch)
	return err
}

// launchInTerminal starts a program whose streams are the editor's terminal.
func (p *process) launchInTerminal(launch *target.Command, console string) error {
	kind, known := map[string]string{"integratedTerminal": "integrated", "externalTerminal": "external"}[console]
	if !known {
		return fmt.Errorf(`"console" must be internalConsole, integratedTerminal or externalTerminal, not %q`, console)
	}
	t, err := p.s.openTerminal(kind, filepath.Base(launch.Argv[0]))
	if err != nil {
		return err
	}
	launch.Files = [3]*os.File{cmp.Or(launch.Files[0], t.file), t.file, t.file}
	if p.Target, err = debug.SessionOf(p.s.m).Launch(*launch); err != nil {
		return errors.Join(err, t.holder.Close())
	}
	p.s.m.Defer(func() { _ = t.holder.Close() }) // it was only read
	program, err := os.FindProcess(p.Process.Pid())
	if err == nil {
		go t.relay(program)
	}
	return err
}

// discardOutput gives the pipes of a program that outlives us another reader, or its next write would kill it.
func (p *process) discardOutput() error {
	for _, pipe := range p.pipes {
		reader := exec.Command("cat")
		reader.Stdin, reader.Dir, reader.SysProcAttr = pipe, "/", &syscall.SysProcAttr{Setsid: true}
		if err := reader.Start(); err != nil && !errors.Is(err, syscall.EBADF) { // the program may have closed its end, and we ours
			return fmt.Errorf("the program's output will have no reader: %w", err)
		}
	}
	return nil
}
