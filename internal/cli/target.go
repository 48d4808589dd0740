package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/open"
)

// targetFlags is the TARGET of a command, and where its files are.
type targetFlags struct {
	pid     int
	argv    []string
	files   [3]*os.File // the standard streams of that program; nil for ours
	core    string
	remote  string
	replay  string
	job     jobFlags // of the commands that can take one
	options control.Options
}

func (f *targetFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVarP(&f.pid, "pid", "p", 0, "attach to process `PID`, and leave it running afterwards")
	flags.StringVar(&f.core, "core", "", "open the core of a process, or the dump of a kernel, in `FILE`")
	flags.StringVar(&f.remote, "remote", "", "use the GDB stub at `ADDR`: host:port, a socket's path, or \"| command\"")
	flags.StringVar(&f.options.Exe, "exe", "", "read the executable's names from `PATH`")
	flags.StringVar(&f.options.Finder.Sysroot, "sysroot", "", "look for the target's files under `DIR`")
	flags.StringArrayVar(&f.options.Finder.Dirs, "debug-dir", nil, "look for separate debug files in `DIR` too")
	flags.StringArrayVar(&f.options.Generated.Methods, "methods", nil, "name generated code by its markers and the method IDs in `FILE`")
	flags.StringVar(&f.options.Generated.PerfMap, "perf-map", "", "name generated code by `FILE`, in place of /tmp/perf-PID.map")
}

// addReplay lets the TARGET be a saved run.
func (f *targetFlags) addReplay(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.replay, "replay", "", "replay the saved run in `FILE`; with -p, only that process of it")
}

// split takes the program to launch off a command's arguments, and returns the rest.
func (f *targetFlags) split(cmd *cobra.Command, args []string) ([]string, error) {
	if err := checkDirs(&f.options.Finder); err != nil && !f.job.given() { // a rank may be on another machine
		return nil, err
	}
	dash := cmd.Flags().ArgsLenAtDash()
	switch {
	case cmd.Flags().Changed("pid") && f.pid <= 0:
		return nil, fmt.Errorf("%d is not a process id", f.pid)
	case cmd.Flags().Changed("core") && (f.core == "" || f.pid != 0 || dash >= 0 || f.remote != ""):
		return nil, errors.New("--core takes a FILE, and goes with none of -p PID, --remote and -- PROGRAM")
	case cmd.Flags().Changed("replay") && (f.replay == "" || dash >= 0 || f.core != "" || f.remote != "" || f.job.given() || f.options.Exe != ""):
		return nil, errors.New("--replay takes a FILE, and goes with none of --core, --remote, --exe, a job and -- PROGRAM")
	case f.job.given() && (f.pid != 0 || dash >= 0 || f.core != "" || f.remote != "" || f.job.mpi != 0 && f.job.slurm != ""):
		return nil, errOneTarget
	case dash < 0:
		return args, nil
	case dash == len(args):
		return nil, errors.New("a program must follow --")
	case f.pid != 0:
		return nil, errors.New("give either -p PID or -- PROGRAM, not both")
	}
	f.argv = args[dash:]
	return args[:dash], nil
}

// checkDirs refuses a mistyped --sysroot or --debug-dir, which would only make this machine's files stand in.
func checkDirs(finder *objfile.Finder) error {
	for _, dir := range append([]string{finder.Sysroot}, finder.Dirs...) {
		if info, err := os.Stat(dir); dir != "" && (err != nil || !info.IsDir()) {
			return fmt.Errorf("there is no directory %s", dir)
		}
	}
	return nil
}

func (f *targetFlags) given() bool {
	return f.pid != 0 || f.argv != nil || f.core != "" || f.remote != "" || f.replay != "" || f.job.given()
}

// generated checks the files that name generated code.
func (f *targetFlags) generated(warn func(string)) (generated.Files, error) {
	files := f.options.Generated
	files.Warn = warn
	if _, err := os.Stat(filepath.Dir(files.PerfMap)); err != nil { // the program may have yet to write it
		return files, err
	}
	return files, files.Check(f.argv == nil)
}

// openTarget opens the TARGET, and gives it to scripts as the variable target. It returns nil if there is none.
func (a *app) openTarget() (t *control.Target, err error) {
	s, f := debug.SessionOf(a.m), &a.target
	f.options.Finder.Warn = s.Options.Warn
	s.Options.Finder, s.Options.Exe = f.options.Finder, f.options.Exe
	if s.Options.Generated, err = f.generated(s.Options.Warn); err != nil {
		return nil, err
	}
	switch {
	case f.job.given():
		_, err = a.openJob()
	case f.remote != "":
		t, err = s.Remote(f.remote, gdbremote.Options{Argv: f.argv, Pid: f.pid})
	case f.replay != "":
		done := busy("opening " + f.replay)
		t, err = s.Replay(f.replay, f.pid)
		done()
	case f.pid != 0:
		t, err = s.Attach(f.pid)
	case f.core != "":
		done := busy("opening " + f.core)
		t, err = open.Core(f.core, s.Options)
		done()
	case f.argv != nil:
		t, err = s.Launch(ptrace.Command{Argv: f.argv, Files: f.files})
	}
	if s.Options.Exe = ""; t != nil {
		a.m.Define("target", s.Value(t), true)
	}
	return t, err
}
