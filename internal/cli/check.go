package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/check"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/native"
	"github.com/cqct/cqct/internal/target"
)

func (a *app) checkCommand() *cobra.Command {
	var opts check.Options
	var out outputFlags
	var steps int64
	var picture, cflags string
	var expressions []string
	var runs runFlags
	cmd := &cobra.Command{
		Use:   "check --at WHERE (FILE | -e EXPR)... (-p PID | --replay FILE | -- PROGRAM ARG...)",
		Short: "Find the first moment at which an invariant is broken, and the line that broke it",
		Long: "check evaluates an invariant each time the program reaches WHERE: a function, a file.c:line or an\n" +
			"address, with an optional \" if CONDITION\". EXPR is plain C and must not be 0. A FILE of C or C++ defines\n" +
			"check, whose parameters are the variables of those names at WHERE. It must not fail an assert, fault or\n" +
			"return 0. Both can call the program's functions, which then run in a copy of it. Any other FILE is\n" +
			"Cinquecento, and defines check(f), which gets the frame. If several are given, all must hold.\n\n" +
			"Every thread and every child process is covered. An EXPR with no calls is tested inside the program, at\n" +
			"every hit. The others are tried now and then, and if that finds nothing, at every hit of a replay. On a failure\n" +
			"the run is replayed to find the first bad hit. Then the stores since the hit before are skipped in turn.\n\n" +
			"The exit status is 0 if it held at every hit, 1 if it is broken, 2 if it could not be checked, and\n" +
			"3 if no break was found, but hits went unchecked or the program crashed or deadlocked.",
		Example: "  cqct check --at enqueue -e 'q->length >= 0' -- ./queue 1000\n  cqct check --at enqueue queue.cqct -p 4242",

		DisableFlagsInUseLine: true,
	}
	cmd.Flags().StringVar(&opts.Where, "at", "", "check whenever the program reaches `WHERE`")
	cmd.Flags().StringArrayVarP(&expressions, "eval", "e", nil, "an invariant, as a C `EXPR`")
	cmd.Flags().StringVar(&cflags, "cflags", "", "compile a FILE of C or C++ with these `FLAGS` (default: those in a compile_commands.json)")
	cmd.Flags().IntVar(&opts.Every, "every", 0, "check at every `N`th hit")
	cmd.Flags().BoolVar(&opts.Quick, "quick", false, "look only for damage that lasts, at the program's own speed")
	cmd.Flags().DurationVar(&opts.Budget, "budget", 0, "spend up to `TIME` on checking every hit (default: 10s, or ten times the run)")
	cmd.Flags().BoolVar(&opts.Parallel, "parallel", false, "leave the threads running side by side; a break is then a window, with no line")
	cmd.Flags().BoolVar(&opts.NoFollow, "no-follow", false, "leave child processes alone")
	cmd.Flags().BoolVarP(&opts.Stay, "interactive", "i", false, "if it is broken, start the REPL at the guilty store")
	cmd.Flags().Int64Var(&steps, "steps", 0, "take a check that makes `N` jumps and calls to be going round a cycle (default: by the data's size)")
	cmd.Flags().StringVar(&picture, "graph", "", "if it is broken, draw the damage in `FILE`: .svg, .png, .pdf or .dot")
	a.searchFlags(cmd, &out, &runs, "if it is broken")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.searchArgs(cmd, args, &runs)
		switch {
		case err != nil:
		case opts.Where == "":
			err = errors.New("check needs --at WHERE")
		case len(expressions)+len(args) == 0:
			err = errors.New("check needs a FILE or -e EXPR")
		case !a.target.given():
			err = errors.New("check needs a target: -p PID or -- PROGRAM")
		case cmd.Flags().Changed("every") && opts.Every < 1:
			err = errors.New("--every must be at least 1")
		case cmd.Flags().Changed("steps") && steps < 1:
			err = errors.New("--steps must be at least 1")
		case cmd.Flags().Changed("budget") && opts.Budget <= 0:
			err = errors.New("--budget must be a time above 0, such as 30s")
		case opts.Parallel && (runs.seeded || runs.path != "" || a.target.replay != ""):
			err = errors.New("--parallel records nothing, and so goes with none of --tries, --seed, --save and --replay")
		default:
			opts.Attached = a.target.pid != 0 && a.target.replay == ""
			opts.Native = &native.Evaluator{Limit: time.Duration(steps)}
			if cmd.Flags().Changed("cflags") {
				opts.Native.Flags = append([]string{}, native.Words(cflags)...)
			}
			if args, err = addNative(opts.Native, expressions, args); err != nil {
				return err
			}
			a.start(args)
			return a.check(cmd, opts, steps, picture, &out, &runs)
		}
		return cmd.FlagErrorFunc()(cmd, err)
	}
	return cmd
}

// addNative gives an evaluator some expressions, and the files of C at the start of args. It returns the rest: a script and its arguments.
func addNative(e *native.Evaluator, expressions, args []string) ([]string, error) {
	for _, text := range expressions {
		e.AddExpression(text)
	}
	for ; len(args) > 0 && native.IsSource(args[0]); args = args[1:] {
		if _, err := os.Stat(args[0]); err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", args[0], errors.Unwrap(err))
		}
		e.AddFile(args[0])
	}
	return args, nil
}

func (a *app) check(cmd *cobra.Command, opts check.Options, steps int64, picture string, out *outputFlags, runs *runFlags) (err error) {
	if opts.Draw = cmd.Flags().Changed("graph"); opts.Draw {
		if _, err := graph.Format(picture); err != nil {
			return err
		}
	}
	var source *syntax.Source
	if args := a.m.Config.Args; len(args) > 0 {
		if source, err = a.readScript(cmd, args[0]); err != nil {
			return err
		}
	}
	if err := out.open(); err != nil {
		return err
	}
	var report *check.Report
	runs.stay, opts.Provoked = opts.Stay, runs.seeded || runs.path != ""
	found, err := a.hunt(runs, func(run *trial) (bool, error) {
		own, err := a.checkOnce(run, opts, source, steps)
		if !run.rerun {
			report = own
		}
		return own != nil && own.Failed(), err
	})
	if report != nil && (errors.Is(err, target.ErrWoken) || errors.Is(err, interp.ErrInterrupted)) {
		cut := interruption{true, "interrupted; so far " + report.Message}
		if report.Holds == check.Broke {
			cut.Message = fmt.Sprintf("interrupted; the invariant is broken by hit %d: %s", report.Hit, report.Message)
		}
		if out.path != "" { // a launcher ends the other ranks when one fails, and nobody is watching
			return errors.Join(errors.New(cut.Message), out.write(cut))
		}
		return errors.New(cut.Message)
	}
	if err = cmp.Or(err, a.m.Out.Flush()); err != nil {
		return scriptStatus(err, statusWrong)
	}
	if err := out.write(found.withCheck(report)); err != nil || report.Holds == check.Held {
		return cmp.Or(err, found.unsaved)
	}
	if report.Holds == check.Unknown {
		return &exit{statusUnsure, found.unsaved}
	}
	if report.Picture != nil {
		if err := report.Picture.Save(withRank(picture)); err != nil {
			return err
		}
	} else if opts.Draw {
		a.m.Warn("cqct: warning: nothing was drawn, because the bad hit could not be reached again\n")
	}
	if opts.Stay {
		a.m.Define("target", debug.SessionOf(a.m).Value(cmp.Or(report.Stayed, report.Target)), true)
		if err := a.nestedPrompt(); err != nil {
			return scriptStatus(err, statusFailed)
		}
	}
	return &exit{statusFailed, found.unsaved}
}

// checkOnce checks one run of the program.
func (a *app) checkOnce(run *trial, opts check.Options, source *syntax.Source, steps int64) (report *check.Report, err error) {
	if source != nil {
		if opts.Invariant, err = a.loadInvariant(source, steps); err != nil {
			return nil, err
		}
	}
	if run.rerun {
		opts.Brief, opts.Stay, opts.Draw = true, false, false
	}
	if run.try != nil {
		opts.Read = run.try.NoteReads
	}
	threaded := false
	if run.try == nil && a.target.argv != nil {
		_, _ = run.target.On(control.ThreadStarted, func(control.Event) error { // not every kind of target tells
			threaded = true
			return nil
		})
	}
	defer func() {
		if threaded && report != nil {
			report.SuggestTries()
		}
	}()
	opts.Progress = run.progress
	a.m.Blocking(run.target.Wake, func() { report, err = check.Run(run.target, opts) })
	return report, err
}

// A checkReport is that of a check, with what came of its tries.
type checkReport struct {
	*check.Report
	*findings
}

func (f *findings) withCheck(report *check.Report) fmt.Stringer {
	if !f.seeded && f.Saved == "" {
		return report
	}
	report.Raced = f.Race != nil || f.Tries > 1
	if f.Triage != nil {
		report.Deadlocked(f.Triage.Summary)
	}
	return checkReport{report, f}
}

func (r checkReport) String() string { return r.Report.String() + r.findings.String() }

// An interruption is the report of a check that was not finished.
type interruption struct {
	Interrupted bool   `json:"interrupted"`
	Message     string `json:"message"`
}

func (i interruption) String() string { return i.Message + "\n" }
