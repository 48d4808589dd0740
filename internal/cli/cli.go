// Package cli is the command line: it parses a request, calls down, and prints.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/builtin/interactive"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/repl"
	"github.com/cqct/cqct/lib"
)

// The exit statuses.
const (
	statusOK     = 0
	statusFailed = 1 // the script failed, or the invariant broke
	statusWrong  = 2 // the call was wrong, or could not be carried out
	statusUnsure = 3 // check found no break, and cannot say that there is none
)

// An app is one run of the command.
type app struct {
	m      *interp.Interp // made by start
	signal atomic.Int32   // the one that told us to end

	loop      repl.Loop
	prompting atomic.Bool // the loop is running on a terminal

	target   targetFlags
	warnings bool
	includes []string
}

// An exit carries a status other than statusWrong, and an error that is nil if there is nothing more to say.
type exit struct {
	status int
	err    error
}

func (e *exit) Error() string { return fmt.Sprint("exit status ", e.status) }

// Main runs the command and returns its exit status.
func Main(args []string) (status int) {
	a := &app{}
	defer func() {
		bug := recover()
		if a.m != nil {
			if err := a.m.Close(); err != nil && status == statusOK {
				status = a.report(fmt.Errorf("cannot write the output: %w", err))
			}
		}
		if path := faultingFile(bug); path != "" {
			status = a.report(fmt.Errorf("cannot read %s: it was cut short, or its device failed, while in use", path))
		} else if bug != nil {
			fmt.Fprintf(os.Stderr, "cqct: internal error: %v\nThis is a bug in cqct. Its targets have been released. Please report it with this trace:\n%s", bug, debug.Stack())
			status = statusWrong
		}
		if sig := a.signal.Load(); sig != 0 && status != statusOK {
			status = 128 + int(sig)
		}
	}()
	debug.SetPanicOnFault(true) // a mapped file can be cut short under us
	// The ballast is never touched, so it takes no memory. It keeps the collector from running again and again while
	// the heap is small. Making it starts a collection, so it waits for the first: a short run then has none.
	ballast := new([]byte)
	runtime.AddCleanup(new([64]byte), func(b *[]byte) { *b = make([]byte, 16<<20) }, ballast)
	defer runtime.KeepAlive(ballast)
	root := a.command()
	root.SetArgs(args)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return refuseRepeats(cmd, args) }
	return a.report(mistypedValue(root.ExecuteC()))
}

// report prints an error, and returns the status that it calls for.
func (a *app) report(err error) int {
	status := statusWrong
	if e, ok := errors.AsType[*exit](err); ok {
		status, err = e.status, e.err
	} else if err == nil {
		return statusOK
	}
	if a.m != nil {
		_ = a.m.Out.Flush() // the error stays in Out, for Close
	}
	script, ok := errors.AsType[*interp.Error](err)
	switch {
	case err == nil || errors.Is(err, syscall.EPIPE):
	case ok:
		fmt.Fprint(os.Stderr, errorStyle.on(os.Stderr, script.Report()))
	default:
		fmt.Fprint(os.Stderr, errorStyle.on(os.Stderr, (&interp.Error{Msg: err.Error(), Cause: err}).Report()))
	}
	return status
}

// Commands returns the tree of commands, for the man pages.
func Commands() *cobra.Command {
	root := new(app).command()
	root.InitDefaultHelpCmd()
	return root
}

func (a *app) command() *cobra.Command {
	root := a.scriptCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(wrongCall)
	root.ValidArgsFunction = completeFiles
	root.SetHelpCommand(helpCommand())
	root.AddCommand(completionCommand(), doctorCommand())
	root.AddCommand(a.checkCommand(), a.whyCommand(), a.recordCommand(), dapCommand())
	root.AddCommand(namesCommand(), serveCommand(), xtestCommand(), agentCommand())
	root.AddCommand(automataCommand(), a.traceCommand())
	root.AddCommand(a.triageCommand(), a.stacksCommand())
	root.AddCommand(a.profileCommand(), a.statCommand())
	completeFlags(root)
	return root
}

// languageFlags adds the flags of a command that runs Cinquecento.
func (a *app) languageFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.warnings, "warnings", "W", false, "warn about suspicious variables and labels")
	cmd.Flags().StringArrayVarP(&a.includes, "include", "I", nil, "add `DIR` to the load path, before those in $CQCTPATH")
}

// start makes the interpreter, which owns the targets. From here on a signal
// that would end us interrupts it instead, so that they are released first.
func (a *app) start(args []string) {
	a.m = interp.New(interp.Config{Stdout: os.Stdout, Stderr: os.Stderr, Args: args, Warnings: a.warnings, Modules: lib.Modules,
		LoadPath: append(a.includes, filepath.SplitList(os.Getenv("CQCTPATH"))...), Libraries: builtin.All()})
	a.loop = repl.Loop{Interp: a.m, Report: func(err error) { a.report(err) }, Ending: func() bool { return a.signal.Load() != 0 }}
	interp.State[interactive.Prompt](a.m).Run = a.nestedPrompt
	signals := catchEndings()
	go func() {
		for sig := range signals {
			if sig != syscall.SIGINT || !a.prompting.Load() {
				a.signal.Store(int32(sig.(syscall.Signal)))
			}
			a.m.Interrupt()
		}
	}()
}
