package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/profile"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/whole"
)

type profileFlags struct {
	profile.Options
	out                             outputFlags
	exact, wall, all, ptrace, lines bool
	top                             int
	gmon                            string
	libraries                       []string

	traced *control.Target // unless perf events did it all
}

func (a *app) profileCommand() *cobra.Command {
	f := &profileFlags{}
	cmd := &cobra.Command{
		Use:   "profile [-F HZ] [--exact | --wall] [-o FILE] (-p PID | -a | -- PROGRAM ARG...)",
		Short: "Show where the time goes, without rebuilding",
		Long: "profile samples the stacks of a program, its threads and its children, until it exits, -d has passed, or Ctrl-C.\n" +
			"The ending of -o picks the format: .pb.gz for pprof, .folded for collapsed stacks, .html or .svg for a flame graph.\n" +
			"Otherwise it is a table of the hottest functions.",
		Example: "  cqct profile -- ./queue 1000000\n  cqct profile -d 10s -o flame.html -p 4242\n  cqct profile --exact -- ./queue 1000\n" +
			"  cqct profile --gmon gmon.out --exe ./queue",
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.IntVarP(&f.Hz, "frequency", "F", 0, "take `HZ` samples a second (999, or 99 by ptrace)")
	flags.VarP((*seconds)(&f.Duration), "duration", "d", "stop after `TIME`, such as 10 or 200ms")
	flags.StringVarP(&f.Event, "event", "e", "cpu", "sample on `EVENT`: "+strings.ReplaceAll(profile.Events, " ", ", "))
	flags.IntVar(&f.Stack, "stack", profile.MaxStack, "copy at most `BYTES` of the stack in each sample")
	flags.BoolVar(&f.exact, "exact", false, "count every call, by caller")
	flags.StringArrayVar(&f.libraries, "library", nil, "with --exact, count the functions of library `NAME` too")
	flags.BoolVar(&f.wall, "wall", false, "include the time that threads spend blocked")
	flags.BoolVar(&f.ptrace, "ptrace", false, "sample by stopping the program, which follows stacks of any depth")
	flags.BoolVarP(&f.all, "all", "a", false, "sample the whole machine, the kernel included")
	flags.StringVar(&f.gmon, "gmon", "", "read the `FILE` left by the -pg build that --exe names")
	flags.BoolVar(&f.lines, "lines", false, "make the table by line")
	flags.IntVar(&f.top, "top", 30, "show `N` rows of the table, or with 0 all; with counts of calls the default is all")
	f.out.add(cmd)
	a.target.add(cmd)
	a.target.job.add(cmd)
	cmd.MarkFlagsMutuallyExclusive("exact", "wall", "all", "gmon")
	cmd.MarkFlagsMutuallyExclusive("exact", "ptrace", "all", "gmon")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		if err == nil {
			err = f.check(cmd, args, &a.target)
		}
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		f.out.anyEnding, f.out.aside = f.form() != "", a.target.argv != nil
		if err := f.out.open(); err != nil {
			return err
		}
		if a.start(nil); a.target.job.given() {
			return a.profileOfJob(f)
		}
		done := a.watching("sampling (Ctrl-C ends it)")
		p, err := a.profile(f)
		if done(); err != nil {
			return err
		}
		if len(p.Arcs) > 0 && !flags.Changed("top") {
			f.top = 0
		}
		for _, text := range p.Warnings() {
			debug.SessionOf(a.m).Options.Warn(text)
		}
		err = f.write(p, nil)
		switch {
		case err != nil:
			return err
		case p.Child != 0:
			return a.finishProgram(p.Child)
		}
		return a.finishTarget(f.traced)
	}
	return cmd
}

func (f *profileFlags) check(cmd *cobra.Command, args []string, t *targetFlags) error {
	const fastest = 100_000
	_, ranks, _ := cluster.Rank(os.Getenv)
	switch {
	case f.gmon != "" && (t.options.Exe == "" || t.given() || len(args) > 0):
		return errors.New("--gmon needs --exe PROGRAM, and no target")
	case len(args) > 0 || t.core != "" || t.remote != "" || f.all && t.pid != 0 || !t.given() && !f.all && f.gmon == "":
		return errors.New("profile needs just one of -p PID, -a and -- PROGRAM")
	case cmd.Flags().Changed("frequency") && (f.Hz < 1 || f.Hz > fastest):
		return fmt.Errorf("-F must be from 1 to %d", fastest)
	case f.Stack < 8 || f.Stack > profile.MaxStack:
		return fmt.Errorf("--stack must be from 8 to %d; --ptrace has no limit", profile.MaxStack)
	case f.top < 0:
		return errors.New("--top cannot be negative")
	case f.Event != "cpu" && (f.wall || f.ptrace):
		return errors.New("--wall and --ptrace sample time, and go with no other event")
	case t.job.given() && (f.exact || f.wall || f.ptrace || f.all || t.job.hold):
		return errors.New("a job is sampled as it runs: --exact, --wall, --ptrace, -a and --hold do not go with it")
	case f.form() == "" && slices.Contains(formatEndings, f.out.ending()):
		return suggest.Text(f.out.noSuchFormat(), "end the name in .html or .svg for a flame graph, .pb.gz for pprof, .folded, .json, or .txt for a table")
	case f.out.json && f.form() != "":
		return fmt.Errorf("--json asks for JSON, and the name %s for another format", f.out.path)
	case ranks > 1 && slices.Contains([]string{"pprof", "flame", "svg"}, f.form()) && !strings.Contains(f.out.path, "%r"):
		return errors.New("ranks cannot share a file of this format; put %r in its name")
	case f.libraries != nil && !f.exact:
		return errors.New("--library goes with --exact")
	case t.argv != nil && gdbremote.Foreign(t.argv[0]) != nil:
		return fmt.Errorf("%s is for another instruction set, and its time under QEMU would say nothing about it", t.argv[0])
	}
	return nil
}

// untilInterrupted runs work with a context that Ctrl-C ends.
func (a *app) untilInterrupted(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a.m.Blocking(cancel, func() { work(ctx) })
	_ = a.m.Poll() // Ctrl-C asks for the report now
}

func (a *app) profile(f *profileFlags) (p *profile.Profile, err error) {
	f.Finder = a.target.options.Finder
	if f.Generated, err = a.target.generated(debug.SessionOf(a.m).Options.Warn); err != nil {
		return nil, err
	}
	if f.gmon != "" {
		return readGmon(f, a.target.options.Exe)
	}
	if !f.exact && !f.wall && !f.ptrace {
		a.untilInterrupted(func(ctx context.Context) {
			switch {
			case f.all:
				p, err = profile.Machine(ctx, a.target.argv, f.Options)
			case a.target.argv != nil:
				p, err = profile.Launch(ctx, a.target.argv, f.Options)
			default:
				p, err = profile.Process(ctx, a.target.pid, f.Options)
			}
		})
		if !errors.Is(err, profile.ErrForbidden) || f.all || f.Event != "cpu" {
			return p, err
		}
		debug.SessionOf(a.m).Options.Warn(err.Error() + "; sampling by ptrace, which stops the program each time")
	}
	t, err := a.openTarget()
	if err != nil {
		return nil, err
	}
	f.traced = t
	a.m.Blocking(t.Wake, func() {
		if f.exact {
			p, err = profile.Exact(t, f.libraries, f.Options)
		} else {
			p, err = profile.ByStopping(t, f.wall, f.Options)
		}
	})
	_ = a.m.Poll() // Ctrl-C asks for the report now
	return p, err
}

func readGmon(f *profileFlags, exe string) (*profile.Profile, error) {
	data, err := whole.ReadFile(f.gmon, whole.MaxInput)
	if err != nil {
		return nil, err
	}
	program, err := debuginfo.Open(exe, &f.Finder)
	if err != nil {
		return nil, err
	}
	p, err := profile.ReadGmon(data, program)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", f.gmon, err)
	}
	return p, nil
}

// A profileReport is a profile as a table, and in JSON with the table's rows.
type profileReport struct {
	*profile.Profile
	Functions []profile.Row  `json:"functions"`
	Calls     []profile.Call `json:"calls,omitempty"`
	text      string
}

func (r profileReport) String() string { return r.text }

// form returns the format that the file's ending asks for, or "" for a table or JSON.
func (f *profileFlags) form() string {
	if strings.HasSuffix(strings.ToLower(f.out.path), ".pb.gz") {
		return "pprof"
	}
	return map[string]string{".pprof": "pprof", ".html": "flame", ".htm": "flame", ".svg": "svg", ".folded": "folded", ".collapsed": "folded"}[f.out.ending()]
}

// write takes the table and the JSON of a job from its report.
func (f *profileFlags) write(p *profile.Profile, job *jobReport) error {
	switch form := f.form(); {
	case f.out.json:
		if job != nil {
			return f.out.write(job)
		}
		return f.out.write(profileReport{Profile: p, Functions: p.Rows(f.lines), Calls: p.Calls(f.lines)})
	case form == "pprof":
		return f.out.render(p.WritePprof)
	case form == "flame":
		return f.out.render(p.WriteFlame)
	case form == "svg":
		return f.out.render(p.WriteSVG)
	case form == "folded": // with no rank in front, which would be taken for part of a name
		return f.out.put([]byte(p.Folded()))
	case job != nil:
		return f.out.write(job)
	}
	return f.out.write(profileReport{text: p.Table(f.lines, f.top)})
}
