package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/race"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
)

// runFlags say how often a command runs its TARGET, under what schedules, and where the run is kept.
type runFlags struct {
	tries  int
	seed   uint64
	seeded bool // either was given

	path   string // of the file for a run that fails, or ""
	always bool   // one that does not is kept too
	stay   bool   // the user is going to look at the run that fails
}

func (f *runFlags) add(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.tries, "tries", 1, "run up to `N` times, each under another schedule of the threads, until it fails")
	cmd.Flags().Uint64Var(&f.seed, "seed", 0, "repeat schedule `S`; with --tries, start from it")
}

// complete checks the flags against the TARGET.
func (f *runFlags) complete(cmd *cobra.Command, t *targetFlags) error {
	const maxSeed = 1<<53 - math.MaxInt32 // so that it is exact in any reader of JSON
	f.seeded = cmd.Flags().Changed("tries") || cmd.Flags().Changed("seed")
	switch {
	case f.tries < 1 || f.tries > math.MaxInt32:
		return errors.New("--tries must be at least 1")
	case f.seed > maxSeed:
		return fmt.Errorf("--seed must be at most %d", uint64(maxSeed))
	case f.seeded && (t.argv == nil || t.remote != ""):
		return errors.New("--tries and --seed need a program to launch on this machine: -- PROGRAM")
	case cmd.Flags().Changed("save") && f.path == "":
		return errors.New("--save needs a FILE")
	case f.path != "" && t.replay != "":
		return fmt.Errorf("the run is saved already, in %s", t.replay)
	case f.path != "" && (t.remote != "" || t.core != ""):
		return errors.New("only a live process of this machine can be saved")
	}
	return nil
}

// searchFlags adds those of a command that looks through runs of the TARGET for a failure. The help of --save starts with when.
func (a *app) searchFlags(cmd *cobra.Command, out *outputFlags, runs *runFlags, when string) {
	out.add(cmd)
	a.languageFlags(cmd)
	a.target.add(cmd)
	a.target.addReplay(cmd)
	runs.add(cmd)
	cmd.Flags().StringVar(&runs.path, "save", "", when+", keep the run in `FILE`, for --replay")
}

// searchArgs checks those flags against the TARGET, and returns the arguments that are not part of that.
func (a *app) searchArgs(cmd *cobra.Command, args []string, runs *runFlags) ([]string, error) {
	args, err := a.target.split(cmd, args)
	if err != nil {
		return nil, err
	}
	return args, runs.complete(cmd, &a.target)
}

// A trial is one run of the TARGET.
type trial struct {
	target *control.Target
	try    *race.Try // nil without a schedule

	// rerun says that only the verdict is wanted, and the program's output is not shown.
	rerun bool
	// cutShort completes "The saved run ends here, because ...", for the processes that are left alive.
	cutShort string

	progress func(string)
}

// A judge runs a trial's target, and reports whether that has failed.
type judge func(*trial) (failed bool, err error)

// findings are what has come of the runs, besides the judge's own report.
type findings struct {
	Seed  *uint64 `json:"seed,omitempty"` // of the try that failed
	Tries int     `json:"tries,omitempty"`
	race.Report
	Triage *triage.Report `json:"triage,omitempty"` // of a deadlock
	Saved  string         `json:"saved,omitempty"`

	failed, seeded bool
	first          uint64
	unsaved        error // why the run is not in its file, or not all of it
}

// A hunter makes the runs of one command.
type hunter struct {
	*app
	*runFlags
	judge judge
	findings

	line  *progress
	doing string
	input *sameInput
}

// hunt opens the TARGET and has it judged: once, or under one schedule after another. The findings are never nil.
func (a *app) hunt(flags *runFlags, judge judge) (*findings, error) {
	h := &hunter{app: a, runFlags: flags, judge: judge, line: newProgress(), findings: findings{seeded: flags.seeded, first: flags.seed}}
	defer h.line.clear()
	var err error
	if flags.seeded {
		err = h.search()
	} else {
		h.failed, err = h.run(nil, false)
	}
	return &h.findings, err
}

func (h *hunter) search() (err error) {
	h.input = newSameInput(os.Stdin)
	defer h.input.close()
	hunt := &race.Hunt{Run: h.run, Progress: func(text string) {
		h.doing = text
		h.line.show(text)
	}}
	failed, err := hunt.Find(h.seed, h.tries)
	h.Tries = hunt.Made
	if failed == nil || err != nil {
		return err
	}
	h.failed, h.Seed, h.Triage = true, new(failed.Seed()), failed.Deadlock
	report, err := hunt.Explain(failed)
	if err != nil { // what has been found must not be lost for that
		report = &race.Report{Note: fmt.Sprintf("the race was not looked for any further: %v", err)}
	}
	h.Report = *report
	return nil
}

// run is a race.Runner, which also takes a try that is nil.
func (h *hunter) run(try *race.Try, rerun bool) (failed bool, err error) {
	if h.signal.Load() != 0 {
		return false, target.ErrWoken
	}
	var file *saved.Output
	if h.path != "" && !rerun {
		if file, err = saved.Create(withRank(h.path)); err != nil {
			return false, err
		}
		defer func() { h.unsaved = cmp.Or(h.unsaved, file.Close()) }()
	}
	run := &trial{try: try, rerun: rerun, cutShort: "the invariant was found to be broken", progress: h.show}
	if run.target, err = h.open(try != nil, rerun); err != nil {
		return false, err
	}
	if try == nil && file == nil {
		return h.judge(run)
	}
	keeper, err := h.keep(run, file)
	if err != nil {
		return false, err
	}
	failed, err = h.judge(run)
	if try != nil && try.Deadlock != nil {
		failed, err, run.cutShort = true, nil, race.ErrDeadlock.Error()
	}
	if err != nil {
		run.cutShort = "the recording was interrupted"
	}
	if unsaved := keeper.StopSaving(run.cutShort); file != nil && (failed || h.always) {
		h.Saved, h.unsaved = withRank(h.path), cmp.Or(unsaved, file.Keep())
	}
	if try != nil && (rerun || !failed || !h.stay) { // the next run may need its files and ports
		err = cmp.Or(err, run.target.Kill(), run.target.Process.Close())
	}
	return failed, err
}

func (h *hunter) show(text string) {
	if h.doing != "" {
		text = h.doing + ": " + text
	}
	h.line.show(text)
}

// open opens the TARGET. Each try gets the same input, and a rerun's output goes nowhere.
func (h *hunter) open(tried, rerun bool) (*control.Target, error) {
	if !tried {
		return h.openTarget()
	}
	input, err := h.input.next()
	if err != nil {
		return nil, err
	}
	defer func() { _ = input.Close() }() // the program has its own
	h.app.target.files = [3]*os.File{input}
	if rerun {
		null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		defer func() { _ = null.Close() }()
		h.app.target.files = [3]*os.File{input, null, null}
	}
	h.line.clear()
	return h.openTarget()
}

// keep starts to record a trial, into a file unless that is nil.
func (h *hunter) keep(run *trial, file *saved.Output) (*replay.Keeper, error) {
	var to io.Writer
	var schedule record.Schedule
	if file != nil {
		to = file
	}
	if run.try != nil {
		schedule = run.try
	}
	keeper, err := replay.Keep(run.target, to, schedule)
	if err == nil && file != nil && h.always { // so that what there is of it outlasts us
		err = file.Keep()
	}
	return keeper, err
}

// String returns the findings for a person, to follow the command's own report.
func (f *findings) String() string {
	var text strings.Builder
	if f.Triage != nil {
		text.WriteString("\n" + f.Triage.String())
	}
	switch {
	case f.Seed != nil:
		fmt.Fprintf(&text, "\n%sthat was try %d; --seed %d repeats its schedule\n", &f.Report, f.Tries, *f.Seed)
	case f.Tries == 1:
		fmt.Fprintf(&text, "it did not fail under the schedule of seed %d\n", f.first)
	case f.seeded:
		fmt.Fprintf(&text, "none of %d tries failed; --seed %d --tries %[1]d goes on with other schedules\n", f.Tries, f.first+uint64(f.Tries))
	}
	if f.Saved != "" {
		text.WriteString(show.Safe("the run is in "+f.Saved+", for --replay") + "\n")
	}
	return text.String()
}
