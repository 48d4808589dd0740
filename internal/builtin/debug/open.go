package debug

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
)

// queue starts the examples' program.
const queue = `t = launch("./queue", "20"); `

var opening = []*interp.Builtin{
	interp.Def("launch(program, arg...) -> target",
		`Starts a program and returns it stopped at its entry point, with its libraries loaded. It is killed when the script ends. `+
			`The second form is launch([argv], options), where the table may have "env" (a table or a list of NAME=value, `+
			`which replaces the environment), "cwd", "stdin", "stdout" and "stderr" (a path or a file), and "aslr".`,
		`launch(["./queue", "20"], ["stdout" : "log"]).cont().status => 0`, launch).Effects(),
	interp.Def("attach(pid: int) -> target", "Stops a running process and returns it. It runs on when the script ends.",
		`applyk(attach, list, list, [0]) => [ "cannot attach to process 0: no such process" ]`, func(c *interp.Call) (value.Value, error) {
			s := SessionOf(c.Interp)
			t, err := s.Attach(int(int32(c.Args[0].N)))
			if err != nil {
				return value.Nil, err
			}
			return s.Value(t), nil
		}).Effects(),
}

func launch(c *interp.Call) (_ value.Value, err error) {
	var l launcher
	defer func() {
		for _, f := range l.opened {
			err = errors.Join(err, f.Close())
		}
	}()
	argv := c.Args
	if last := argv[len(argv)-1]; last.Kind() == value.KTable && len(argv) > 1 {
		argv = argv[:len(argv)-1]
		for key, v := range last.Table().All() {
			if err := l.option(c, key, v); err != nil {
				return value.Nil, err
			}
		}
	}
	if len(argv) == 1 && argv[0].Kind() == value.KList {
		argv = argv[0].List().Items
	}
	if l.Argv, err = value.Texts(argv, "a program and its arguments"); err != nil || l.Argv == nil {
		return value.Nil, cmp.Or(err, errors.New("launch needs a program"))
	}
	s := SessionOf(c.Interp)
	t, err := s.Launch(l.Command)
	if err != nil {
		return value.Nil, err
	}
	return s.Value(t), nil
}

// A launcher collects the options of launch.
type launcher struct {
	ptrace.Command
	opened []*os.File
}

func (l *launcher) option(c *interp.Call, key, v value.Value) error {
	name, err := format.Name(key)
	names := []string{"stdin", "stdout", "stderr", "env", "cwd", "aslr"}
	switch i := slices.Index(names, name); {
	case i < 0:
		return cmp.Or(err, suggest.Name(fmt.Errorf("launch has no option %s", name), name, slices.Values(names)))
	case i < len(l.Files):
		return l.stream(i, v)
	case names[i] == "env":
		return l.environment(c, v)
	case names[i] == "aslr":
		l.ASLR = v.True()
	case v.Kind() == value.KString:
		l.Dir = v.Str().String()
	default:
		return errors.New("the cwd of launch must be a string")
	}
	return nil
}

func (l *launcher) stream(i int, v value.Value) (err error) {
	switch f := file.Of(v); {
	case v.Kind() == value.KString && i == 0:
		l.Files[i], err = os.Open(v.Str().String())
	case v.Kind() == value.KString:
		l.Files[i], err = os.OpenFile(v.Str().String(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o666)
	case f != nil && f.FD >= 0 && !f.Closed:
		var fd int
		fd, err = unix.FcntlInt(uintptr(f.FD), unix.F_DUPFD_CLOEXEC, 0)
		l.Files[i] = os.NewFile(uintptr(fd), f.Name)
	default:
		err = errors.New("a stream of launch must be a path or an open system file")
	}
	if err == nil {
		l.opened = append(l.opened, l.Files[i])
	}
	return err
}

func (l *launcher) environment(c *interp.Call, v value.Value) error {
	switch l.Env = []string{}; v.Kind() {
	case value.KList:
		entries, err := value.Texts(v.List().Items, "the entries of env")
		l.Env = append(l.Env, entries...)
		return err
	case value.KTable:
		for name, setting := range v.Table().All() {
			entry, err := format.Append(c.Interp, nil, []byte("%s=%s"), []value.Value{name, setting})
			if err != nil {
				return errors.New("the names and values of env must be strings")
			}
			l.Env = append(l.Env, string(entry))
		}
		return nil
	}
	return errors.New("the env of launch must be a table or a list")
}
