package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/builtin/diagnose"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why"
)

func (a *app) whyCommand() *cobra.Command {
	var opts why.Options
	var out outputFlags
	var picture string
	var runs runFlags
	cmd := &cobra.Command{
		Use:   "why [--at WHERE -e EXPR] (-p PID | --replay FILE | -- PROGRAM ARG...)",
		Short: "Follow a crash, or a wrong value, back to its cause",
		Long: "why records the program, with its threads and children, until the first fault, abort or failed assertion.\n" +
			"It then follows the bad value backwards, to where that was made or read in, or to the overflow or\n" +
			"the free that spoiled it. With --at and -e it does the same for the value of EXPR at the first hit of WHERE.\n" +
			"The program needs no rebuilding.\n\n" +
			"The exit status is 0 if nothing failed, 1 if something did or a value was explained, and 2 if\n" +
			"the program could not be run or recorded.",
		Example: "  cqct why -- ./queue 1000\n  cqct why --at 'enqueue if item->id == 7' -e 'q->length' -- ./queue 20 | head",

		DisableFlagsInUseLine: true,
	}
	cmd.Flags().StringVar(&opts.Where, "at", "", "explain a value when the program first reaches `WHERE`")
	cmd.Flags().StringVarP(&opts.Expression, "eval", "e", "", "that value, as a C `EXPR`")
	cmd.Flags().BoolVar(&opts.NoFollow, "no-follow", false, "leave child processes alone")
	cmd.Flags().BoolVarP(&opts.Stay, "interactive", "i", false, "start the REPL at the origin")
	cmd.Flags().StringVar(&picture, "graph", "", "draw the chain in `FILE`: .svg, .png, .pdf or .dot")
	a.searchFlags(cmd, &out, &runs, "if it fails")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.searchArgs(cmd, args, &runs)
		switch {
		case err != nil:
		case a.target.core != "":
			err = errors.New("a core has no past to follow; run the program under why, or see what triage says of the core")
		case len(args) > 0 || !a.target.given():
			err = errors.New("why needs a target: -p PID or -- PROGRAM")
		case (opts.Where == "") != (opts.Expression == ""):
			err = errors.New("--at WHERE and -e EXPR go together")
		case opts.Where != "" && cmd.Flags().Changed("tries"):
			err = errors.New("--tries looks for a failure, and does not go with --at; --seed does")
		default:
			opts.Attached = a.target.pid != 0 && a.target.replay == ""
			a.start(nil)
			return a.why(opts, picture, &out, &runs)
		}
		return cmd.FlagErrorFunc()(cmd, err)
	}
	return cmd
}

func (a *app) why(opts why.Options, picture string, out *outputFlags, runs *runFlags) error {
	if picture != "" {
		if _, err := graph.Format(picture); err != nil {
			return err
		}
	}
	if err := out.open(); err != nil {
		return err
	}
	var t *control.Target
	var report *why.Report
	opts.Refine = func(c *triage.Case) error {
		_, err := diagnose.Refine(a.m, c)
		return err
	}
	runs.stay, runs.always = opts.Stay, opts.Where != ""
	found, err := a.hunt(runs, func(run *trial) (bool, error) {
		own, err := a.whyOnce(run, opts)
		if !run.rerun {
			t, report = run.target, own
		}
		return own != nil && own.Found && (run.rerun || opts.Where == ""), err
	})
	if d := found.Triage; d != nil {
		report = &why.Report{Cause: d.Cause, Summary: d.Summary, Chain: []*why.Step{}, Reason: "a deadlock has no bad value to follow", Found: true}
	}
	switch {
	case errors.Is(err, target.ErrWoken) && report != nil:
		return errors.New("interrupted; " + report.Summary)
	case errors.Is(err, target.ErrWoken):
		return errors.New("interrupted; so far nothing had failed")
	case err != nil:
		return err
	}
	if err := out.write(found.withWhy(report)); err != nil || !report.Found {
		return cmp.Or(err, found.unsaved)
	}
	if picture != "" && found.Triage == nil {
		if err := report.Picture().Save(withRank(picture)); err != nil {
			return err
		}
	}
	if opts.Stay {
		a.m.Define("target", debug.SessionOf(a.m).Value(cmp.Or(report.Stayed, t)), true)
		if err := a.nestedPrompt(); err != nil {
			return scriptStatus(err, statusFailed)
		}
	}
	return &exit{statusFailed, found.unsaved}
}

// whyOnce explains one run of the program.
func (a *app) whyOnce(run *trial, opts why.Options) (report *why.Report, err error) {
	if run.rerun {
		opts.Brief, opts.Stay, opts.Where, opts.Expression = true, false, "", ""
	}
	opts.Progress, run.cutShort = run.progress, "there was something to explain"
	a.m.Blocking(run.target.Wake, func() { report, err = why.Run(run.target, opts) })
	return report, err
}

// A whyReport is that of why, with what came of its tries.
type whyReport struct {
	*why.Report
	*findings
}

func (f *findings) withWhy(report *why.Report) fmt.Stringer {
	if !f.seeded && f.Saved == "" {
		return report
	}
	return whyReport{report, f}
}

func (r whyReport) String() string {
	if r.Triage != nil { // whose report says it all
		return strings.TrimPrefix(r.findings.String(), "\n")
	}
	return r.Report.String() + r.findings.String()
}
