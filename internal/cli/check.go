package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/check"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// How many jumps and calls one check may make. By default that is the most of leastBudget, patientFactor times as many as it has
// ever needed, and pageBudget for each page that it reads. In haste it is the more of hastyBudget and hastyFactor times as many.
const (
	leastBudget, patientFactor, pageBudget = 1 << 24, 64, 1 << 13
	hastyBudget, hastyFactor               = 1 << 18, 16
)

func (a *app) checkCommand() *cobra.Command {
	var opts check.Options
	var out outputFlags
	var steps int64
	var picture string
	cmd := &cobra.Command{
		Use:   "check --at WHERE (FILE | -e EXPR) (-p PID | -- PROGRAM ARG...)",
		Short: "Find the first moment at which an invariant is broken, and the line that broke it",
		Long: "check evaluates an invariant each time the program reaches WHERE: a function, a file.c:line or an\n" +
			"address, with an optional \" if CONDITION\". EXPR is plain C and must not be 0. FILE defines check(f),\n" +
			"which gets the frame and must not call error, fail an assert or read unmapped memory.\n\n" +
			"EXPR is tested inside the program, at every hit. FILE is tried now and then, and on a failure the\n" +
			"run is replayed to find the first bad hit. Then the stores since the hit before are skipped in turn.\n\n" +
			"The exit status is 0 if it holds, 1 if it is broken, and 2 if it could not be checked.",
		Example: "  cqct check --at enqueue -e 'q->length >= 0' -- ./queue 1000\n  cqct check --at enqueue queue.cqct -p 4242",

		DisableFlagsInUseLine: true,
	}
	cmd.Flags().StringVar(&opts.Where, "at", "", "check whenever the program reaches `WHERE`")
	cmd.Flags().StringVarP(&opts.Expression, "eval", "e", "", "the invariant, as a C `EXPR`")
	cmd.Flags().IntVar(&opts.Every, "every", 0, "check at every `N`th hit")
	cmd.Flags().BoolVarP(&opts.Stay, "interactive", "i", false, "if it is broken, start the REPL at the guilty store")
	cmd.Flags().Int64Var(&steps, "steps", 0, "take a check that makes `N` jumps and calls to be going round a cycle (default: by the data's size)")
	cmd.Flags().StringVar(&picture, "graph", "", "if it is broken, draw the damage in `FILE`: .svg, .png, .pdf or .dot")
	out.add(cmd)
	a.languageFlags(cmd)
	a.target.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		switch inline := cmd.Flags().Changed("eval"); {
		case err != nil:
		case opts.Where == "":
			err = errors.New("check needs --at WHERE")
		case inline == (len(args) > 0):
			err = errors.New("check needs either a FILE or -e EXPR")
		case !a.target.given():
			err = errors.New("check needs a target: -p PID or -- PROGRAM")
		case cmd.Flags().Changed("every") && opts.Every < 1:
			err = errors.New("--every must be at least 1")
		case cmd.Flags().Changed("steps") && steps < 1:
			err = errors.New("--steps must be at least 1")
		default:
			a.start(args)
			return a.check(cmd, opts, steps, picture, &out)
		}
		return cmd.FlagErrorFunc()(cmd, err)
	}
	return cmd
}

func (a *app) check(cmd *cobra.Command, opts check.Options, steps int64, picture string, out *outputFlags) (err error) {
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
	t, err := a.openTarget()
	if err != nil {
		return err
	}
	if source != nil {
		if opts.Invariant, err = a.loadInvariant(source, steps); err != nil {
			return scriptStatus(err, statusWrong)
		}
	}
	var report *check.Report
	line := newProgress()
	opts.Progress = line.show
	a.m.Blocking(t.Wake, func() { report, err = check.Run(t, opts) })
	line.clear()
	if report != nil && (errors.Is(err, target.ErrWoken) || errors.Is(err, interp.ErrInterrupted)) {
		cut := interruption{true, "interrupted; so far " + report.Message}
		if !report.Holds {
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
	if err := out.write(report); err != nil || report.Holds {
		return err
	}
	if report.Picture != nil {
		if err := report.Picture.Save(withRank(picture)); err != nil {
			return err
		}
	} else if opts.Draw {
		a.m.Warn("cqct: warning: nothing was drawn, because the bad hit could not be reached again\n")
	}
	if opts.Stay {
		if err := a.nestedPrompt(); err != nil {
			return scriptStatus(err, statusFailed)
		}
	}
	return &exit{status: statusFailed}
}

// An interruption is the report of a check that was not finished.
type interruption struct {
	Interrupted bool   `json:"interrupted"`
	Message     string `json:"message"`
}

func (i interruption) String() string { return i.Message + "\n" }

// loadInvariant runs a script, and returns its function check.
func (a *app) loadInvariant(source *syntax.Source, steps int64) (check.Invariant, error) {
	if _, err := a.m.Run(source, false); err != nil {
		return nil, err
	}
	fn, session := a.m.Intern("check").Global, debug.SessionOf(a.m)
	if !fn.IsProc() {
		return nil, suggest.Text(fmt.Errorf("%s does not define check", source.Name), "it needs @define check(f) { ... }")
	}
	most := int64(0)
	return func(f *control.Frame, hasty bool) error {
		budget := cmp.Or(steps, max(leastBudget, patientFactor*most))
		if hasty {
			budget = min(budget, max(hastyBudget, hastyFactor*most))
		}
		defer a.m.SetBudget(0)
		var err error
		for again := true; again; {
			a.m.SetBudget(budget)
			err = session.Call(fn, session.FrameValue(f))
			earned := pageBudget * int64(f.Target.Cache.Pages())
			if again = errors.Is(err, interp.ErrBudget) && steps == 0 && !hasty && earned > budget; again {
				budget = max(earned, 2*budget)
			}
		}
		_, raised := errors.AsType[interp.Raised](err)
		switch {
		case err == nil:
			most = max(most, budget-a.m.Budget())
		case raised || target.IsFault(err):
			return check.Broken(err.Error())
		case errors.Is(err, interp.ErrBudget) || errors.Is(err, interp.ErrOverflow):
			return check.Endless
		}
		return err
	}, nil
}
