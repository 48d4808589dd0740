package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/diagnose"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/stacks"
	"github.com/cqct/cqct/internal/triage"
)

// A postmortem is a command that reports on one moment of its TARGET. A program that it launches first runs until it dies or hangs.
type postmortem struct {
	out     outputFlags
	timeout time.Duration

	prepare func() error
	ofJob   func(*outputFlags) error
	// report is given the event by which a launched program has gone, if it has.
	report func(t *control.Target, gone *triage.Ending) (fmt.Stringer, error)
}

func (a *app) postmortemCommand(p *postmortem, cmd *cobra.Command) *cobra.Command {
	cmd.DisableFlagsInUseLine = true
	cmd.Flags().DurationVar(&p.timeout, "timeout", 0, "look at a launched program after `TIME`, such as 10s, if it still runs")
	p.out.add(cmd)
	a.target.add(cmd)
	a.target.addReplay(cmd)
	a.target.job.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		if err == nil && (len(args) > 0 || !a.target.given()) {
			err = errors.New(cmd.Name() + " needs just a target: --core FILE, -p PID or -- PROGRAM")
		}
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		a.start(nil)
		return a.examine(p)
	}
	return cmd
}

func (a *app) examine(p *postmortem) error {
	if p.prepare != nil {
		if err := p.prepare(); err != nil {
			return scriptStatus(err, statusWrong)
		}
	}
	if err := p.out.open(); err != nil {
		return err
	}
	if a.target.job.given() {
		return p.ofJob(&p.out)
	}
	t, err := a.openTarget()
	if err != nil {
		return err
	}
	var gone *triage.Ending
	if t.Unstarted() || t.Saved() || a.target.remote != "" && p.timeout > 0 {
		if a.m.Blocking(t.Wake, func() { gone, err = triage.Run(t, p.timeout) }); err != nil {
			return err
		}
		_ = a.m.Poll() // Ctrl-C asks for the report now
	}
	done := busy("examining " + t.Name())
	report, err := p.report(t, gone)
	done()
	if err = errors.Join(err, a.m.Out.Flush()); err != nil {
		return scriptStatus(err, statusWrong)
	}
	return p.out.write(report)
}

func (a *app) triageCommand() *cobra.Command {
	var rules []string
	cmd := &cobra.Command{
		Use:   "triage (--core FILE | -p PID | -- PROGRAM ARG...)",
		Short: "Say why a program crashed, or why it hangs",
		Long: "triage names the cause of a crash or a hang, with the evidence for it. It takes the core of a process,\n" +
			"the dump of a kernel, a running process, or a program, which it runs until that dies or deadlocks.\n" +
			"Ctrl-C asks for the report at once. The exit status is 0 whenever there is a diagnosis.",
		Example: "  cqct triage --core core\n  cqct triage -p 4242\n  cqct triage --json -o report.json -- ./queue 1000",
	}
	cmd.Flags().StringArrayVar(&rules, "rules", nil, "run the script `FILE`, which adds to triagerules")
	a.languageFlags(cmd)
	return a.postmortemCommand(&postmortem{
		ofJob: a.triageOfJob,
		prepare: func() error {
			_, err := diagnose.Rules(a.m)
			for i := 0; i < len(rules) && err == nil; i++ {
				source, unread := a.readScript(cmd, rules[i])
				if unread != nil {
					return unread
				}
				_, err = a.m.Run(source, false)
			}
			return err
		},
		report: func(t *control.Target, gone *triage.Ending) (fmt.Stringer, error) {
			if gone != nil {
				return triage.Ended(t.Name(), gone), nil
			}
			report, _, err := diagnose.Triage(a.m, t)
			return report, err
		},
	}, cmd)
}

func (a *app) stacksCommand() *cobra.Command {
	var allThreads bool
	cmd := a.postmortemCommand(&postmortem{ofJob: func(out *outputFlags) error { return a.stacksOfJob(out, allThreads) }, report: func(t *control.Target, gone *triage.Ending) (fmt.Stringer, error) {
		if gone != nil {
			return nil, fmt.Errorf("%s has no stacks: it %s", t.Name(), gone)
		}
		groups, err := stacks.Of(t)
		return stacks.Merge(groups), err
	}}, &cobra.Command{
		Use:   "stacks (--core FILE | -p PID | -- PROGRAM ARG...)",
		Short: "Show the stacks of all threads, merged into one tree",
		Long: "stacks draws every thread's stack in one tree, outermost calls first, with the ids of the threads on each\n" +
			"branch. A program that it launches runs until it dies or deadlocks, or until Ctrl-C or --timeout.",
		Example: "  cqct stacks -p 4242\n  cqct stacks --json --core core",
	})
	cmd.Flags().BoolVar(&allThreads, "all-threads", false, "for a job, show every thread of each rank and not just the main one")
	return cmd
}
