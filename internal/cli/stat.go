package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/accounting"
)

// seconds is a duration that may be a bare number, as for vmstat.
type seconds time.Duration

func (*seconds) Type() string { return "duration" }

func (s *seconds) String() string {
	if *s == 0 { // so that help shows no default
		return ""
	}
	return time.Duration(*s).String()
}

func (s *seconds) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if *s = seconds(d); err == nil && d < 10*time.Millisecond {
		return errors.New("it must be at least 10ms")
	}
	return err
}

func (a *app) statCommand() *cobra.Command {
	var out outputFlags
	var interval, duration time.Duration
	cmd := &cobra.Command{
		Use:   "stat [-i TIME] (-p PID | -- PROGRAM ARG...)",
		Short: "Account for time, memory, faults, switches and waiting",
		Long: "stat reports what a program has used, when it exits. For a running process it reports what that has used so far,\n" +
			"or with -i or -d what it uses from now on.",
		Example:               "  cqct stat -- make\n  cqct stat -i 1 -p 4242",
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().VarP((*seconds)(&interval), "interval", "i", "print a line each `TIME`, such as 1 or 200ms")
	cmd.Flags().VarP((*seconds)(&duration), "duration", "d", "stop after `TIME`")
	out.add(cmd)
	a.target.add(cmd)
	a.target.job.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		if err == nil && (len(args) > 0 || !a.target.given() || a.target.core != "" || a.target.remote != "") {
			err = errors.New("stat needs just a live target: -p PID or -- PROGRAM")
		} else if err == nil && a.target.job.given() && a.target.job.hold {
			err = errors.New("ranks that are held use nothing; leave out --hold")
		}
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		out.aside = a.target.argv != nil
		if err := out.open(); err != nil {
			return err
		}
		if a.start(nil); a.target.job.given() && interval > 0 {
			return a.statOfJobEvery(&out, interval, duration)
		} else if a.target.job.given() {
			return a.statOfJob(&out, duration)
		}
		if a.target.argv != nil {
			return a.statOfProgram(&out, interval, duration)
		}
		var report *accounting.Report
		a.untilInterrupted(func(ctx context.Context) {
			report, err = a.stat(ctx, duration, accounting.Interval{Length: interval, Report: intervalPrinter(&out)})
		})
		if err != nil {
			return err
		}
		return out.write(report)
	}
	return cmd
}

func (a *app) stat(ctx context.Context, limit time.Duration, every accounting.Interval) (*accounting.Report, error) {
	if limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	switch {
	case limit == 0 && every.Length == 0:
		return accounting.Of(a.target.pid)
	case every.Length == 0:
		defer busy("measuring (Ctrl-C ends it)")()
	}
	return accounting.Watch(ctx, a.target.pid, 0, every)
}

// statOfProgram launches the program, and reports when it ends or has run for the limit, whichever is first.
func (a *app) statOfProgram(out *outputFlags, interval, limit time.Duration) (err error) {
	var last *accounting.Report
	var unwritten error
	written := false
	every := accounting.Interval{Length: interval, Report: intervalPrinter(out)}
	early := accounting.Interval{Length: limit, Report: func(r *accounting.Report) { written, unwritten = true, out.write(r) }}
	a.untilInterrupted(func(ctx context.Context) { last, err = accounting.Run(ctx, a.target.argv, every, early) })
	if err != nil {
		return err
	}
	if !written {
		unwritten = out.write(last)
	}
	switch {
	case unwritten != nil || a.signal.Load() != 0:
		return unwritten
	case last.Status != nil:
		return statusOf(*last.Status, 0)
	}
	return statusOf(0, last.KilledBy)
}

// intervalPrinter leaves any error in writing to be met again by the last report.
func intervalPrinter(out *outputFlags) func(*accounting.Report) {
	heading := accounting.Heading()
	return func(r *accounting.Report) {
		if out.json {
			_ = json.NewEncoder(out.file).Encode(r)
		} else {
			_, _ = fmt.Fprint(out.file, heading, r.Row())
		}
		heading = ""
	}
}
