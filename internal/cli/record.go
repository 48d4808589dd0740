package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// statusTimedOut is that of timeout(1).
const statusTimedOut = 124

// A recording is one use of the record command.
type recording struct {
	runs     runFlags
	timeout  time.Duration
	noFollow bool
	json     bool
}

func (a *app) recordCommand() *cobra.Command {
	var r recording
	cmd := &cobra.Command{
		Use:   "record -o FILE.cqr [--tries N] (-p PID | -- PROGRAM ARG...)",
		Short: "Save a run in a file, to be replayed later or elsewhere",
		Long: "record writes a run to one file, with its threads, its children, its code and its debug info. --replay FILE\n" +
			"then takes the place of the program for scripts, the prompt, check, why, trace, triage and serve. With --tries\n" +
			"it runs the program under one schedule of its threads after another, keeps the first run that fails, and names the race.\n\n" +
			"The exit status is the program's; or 124 after --timeout or a deadlock, and 2 if the run could not be saved.",
		Example: "  cqct record -o queue.cqr -- ./queue 600\n  cqct record -o queue.cqr --tries 5 -- ./queue 600",

		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.StringVarP(&r.runs.path, "output", "o", "", "write the run to `FILE`, which only you can read; %r is the rank")
	flags.DurationVar(&r.timeout, "timeout", 0, "end a run after `TIME`, such as 30s; a launched program has then failed")
	flags.BoolVar(&r.noFollow, "no-follow", false, "leave child processes out")
	flags.BoolVar(&r.json, "json", false, "report in JSON")
	flags.IntVarP(&a.target.pid, "pid", "p", 0, "attach to process `PID`, and leave it running afterwards")
	flags.StringArrayVar(&a.target.options.Finder.Dirs, "debug-dir", nil, "look for separate debug files in `DIR` too")
	r.runs.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		switch {
		case err != nil:
		case len(args) > 0 || !a.target.given() || r.runs.path == "":
			err = errors.New("record needs -o FILE, and just a target: -p PID or -- PROGRAM")
		case cmd.Flags().Changed("timeout") && r.timeout <= 0:
			err = errors.New("--timeout must be a time above 0, such as 30s")
		default:
			err = r.runs.complete(cmd, &a.target)
		}
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		r.runs.always = !cmd.Flags().Changed("tries")
		a.start(nil)
		return a.record(&r)
	}
	return cmd
}

// An outcome is how a run has ended.
type outcome struct {
	Status   *int   `json:"status,omitempty"`
	Signal   string `json:"signal,omitempty"`
	TimedOut bool   `json:"timed_out,omitempty"`

	// Crashed is the first process to have died of a fault or an abort.
	Crashed int `json:"crashed,omitempty"`

	end *control.Event
}

// A recordReport is what record has to say.
type recordReport struct {
	outcome
	*findings
}

func (r recordReport) String() string {
	text := ""
	switch {
	case r.TimedOut:
		text = "the program was still running when its time was up\n"
	case r.end != nil && r.failed:
		text = fmt.Sprintf("the program %s\n", r.end)
	}
	return text + r.findings.String()
}

func (a *app) record(r *recording) error {
	var last outcome
	found, err := a.hunt(&r.runs, func(run *trial) (bool, error) {
		o, err := a.runToEnd(run, r.timeout, !r.noFollow)
		if !run.rerun {
			last = o
		}
		return o.TimedOut || o.end != nil && (o.end.Status != 0 || o.end.Signal != 0), err
	})
	if errors.Is(err, target.ErrWoken) && a.target.pid != 0 { // that is the usual way to end it
		err = nil
	}
	if errors.Is(err, target.ErrWoken) {
		err = errors.New("interrupted")
		if found.Saved != "" {
			err = fmt.Errorf("interrupted; the run so far is in %s", found.Saved)
		}
	}
	if err = cmp.Or(err, found.unsaved); err != nil {
		return err
	}
	if r.json || found.seeded || last.TimedOut {
		out := outputFlags{json: r.json, file: os.Stderr}
		if r.json {
			out.file = os.Stdout
		}
		if err := out.write(recordReport{last, found}); err != nil {
			return err
		}
	}
	switch {
	case a.target.pid != 0:
		return nil
	case last.TimedOut || found.Triage != nil:
		return &exit{status: statusTimedOut}
	case last.end == nil:
		return nil
	}
	return statusOf(last.end.Status, syscall.Signal(last.end.Signal))
}

// crashSignals are those that a program brings on itself.
var crashSignals = []string{"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"}

// runToEnd runs a trial until its processes have all ended, or a time has passed unless that is 0.
func (a *app) runToEnd(run *trial, timeout time.Duration, follow bool) (o outcome, err error) {
	t := run.target
	var yielding []*control.Target // whose sanitizers need ptrace for themselves
	if err := t.Follow(follow); err != nil {
		return o, err
	}
	if follow && a.target.pid != 0 {
		if err := t.FollowExisting(func(err error) { t.Warn(fmt.Sprintf("a child is not recorded: %v", err)) }); err != nil {
			return o, err
		}
	}
	err = t.BeforeLastLeakCheck(func(p *control.Target) {
		yielding = append(yielding, p)
		p.Stop()
	})
	run.cutShort = "its time was up"
	deadline := time.Now().Add(timeout)
	if timeout > 0 {
		defer time.AfterFunc(timeout, t.Wake).Stop()
	}
	for err == nil && t.Busy() {
		var event control.Event
		a.m.Blocking(t.Wake, func() { event, err = control.Run(t) })
		if event.Kind == control.Signalled && o.Crashed == 0 && slices.Contains(crashSignals, arch.SignalName(event.Signal)) {
			o.Crashed = event.Target.Process.Pid()
		}
		for ; len(yielding) > 0; yielding = yielding[1:] {
			err = errors.Join(err, yielding[0].LetGo())
		}
		if errors.Is(err, target.ErrWoken) && a.signal.Load() == 0 {
			err = nil // it may be from an earlier run's timer
			if timeout > 0 && !time.Now().Before(deadline) {
				o.TimedOut = t.Ended() == nil && a.target.pid == 0
				break
			}
		}
	}
	o.note(t.Ended())
	return o, err
}

func (o *outcome) note(end *control.Event) {
	switch {
	case end == nil:
	case end.Kind == control.Exited:
		o.end, o.Status = end, new(end.Status)
	case end.Kind == control.Killed:
		o.end, o.Signal = end, arch.SignalName(end.Signal)
	}
}
