package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/builtin/diagnose"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why"
)

func (a *app) whyCommand() *cobra.Command {
	var opts why.Options
	var out outputFlags
	var picture string
	cmd := &cobra.Command{
		Use:   "why [--at WHERE -e EXPR] (-p PID | -- PROGRAM ARG...)",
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
	out.add(cmd)
	a.languageFlags(cmd)
	a.target.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		switch {
		case err != nil:
		case a.target.core != "":
			err = errors.New("a core has no past to follow; run the program under why, or see what triage says of the core")
		case len(args) > 0 || !a.target.given():
			err = errors.New("why needs a target: -p PID or -- PROGRAM")
		case (opts.Where == "") != (opts.Expression == ""):
			err = errors.New("--at WHERE and -e EXPR go together")
		default:
			opts.Attached = a.target.pid != 0
			a.start(nil)
			return a.why(opts, picture, &out)
		}
		return cmd.FlagErrorFunc()(cmd, err)
	}
	return cmd
}

func (a *app) why(opts why.Options, picture string, out *outputFlags) error {
	if picture != "" {
		if _, err := graph.Format(picture); err != nil {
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
	var report *why.Report
	line := newProgress()
	opts.Progress = line.show
	opts.Refine = func(c *triage.Case) error {
		_, err := diagnose.Refine(a.m, c)
		return err
	}
	a.m.Blocking(t.Wake, func() { report, err = why.Run(t, opts) })
	line.clear()
	switch {
	case errors.Is(err, target.ErrWoken) && report != nil:
		return errors.New("interrupted; " + report.Summary)
	case errors.Is(err, target.ErrWoken):
		return errors.New("interrupted; so far nothing had failed")
	case err != nil:
		return err
	}
	if err := out.write(report); err != nil || !report.Found {
		return err
	}
	if picture != "" {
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
	return &exit{status: statusFailed}
}
