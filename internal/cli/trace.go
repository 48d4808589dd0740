package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whole"
)

// A traceRequest is the flags of cqct trace.
type traceRequest struct {
	sources                []*syntax.Source // those of -s have only a Name yet
	options, cpp, includes []string
	calls                  []string
	syscalls               []string
	only                   map[string]bool // what those name, or nil
	command, engine        string
	list, check, summary   bool
	preprocess             bool
	switches               map[string]*bool
	out                    outputFlags
}

// sourceFlag is -s, -n and their like, which keep their order.
type sourceFlag struct {
	request *traceRequest
	implied int // as in a Source, or -1 for a file
}

func (sourceFlag) String() string { return "" }
func (sourceFlag) Type() string   { return "string" }

func (f sourceFlag) Set(text string) error {
	s := &syntax.Source{Name: "description", Text: text, Implied: f.implied}
	if f.implied < 0 {
		s = &syntax.Source{Name: text, Implied: -1}
	}
	f.request.sources = append(f.request.sources, s)
	return nil
}

func (a *app) traceCommand() *cobra.Command {
	r := &traceRequest{switches: map[string]*bool{}}
	cmd := &cobra.Command{
		Use:   "trace [FILE.d | FILE.stp | -n PROGRAM] [ARG...] [-p PID | -c COMMAND | -- PROGRAM ARG...]",
		Short: "Run a script of DTrace or SystemTap, or list a program's calls",
		Long: "trace runs a script in DTrace's D or in SystemTap's language. With a target, probes fire for that process and its\n" +
			"children alone, and can name its parameters, locals and globals. With no script it prints the target's system calls.",
		Example: "  cqct trace -- ls\n  cqct trace --syscalls %file -- ls\n  cqct trace --summary -p 4242\n  cqct trace --calls 'parse_*' -- ./prog\n" +
			"  cqct trace -n 'pid$target::enqueue:entry { @ = quantize(q->length); }' -- ./queue 1000",

		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.VarP(sourceFlag{r, -1}, "script", "s", "run the script in `FILE`")
	flags.VarP(sourceFlag{r, 0}, "name", "n", "run `PROGRAM`, in either language")
	flags.VarP(sourceFlag{r, 1}, "function", "f", "like -n, but a `DESCRIPTION` ends at the function")
	flags.VarP(sourceFlag{r, 2}, "module", "m", "like -n, but a `DESCRIPTION` ends at the module")
	flags.VarP(sourceFlag{r, 3}, "provider", "P", "like -n, but a `DESCRIPTION` is a provider")
	flags.StringVarP(&r.command, "command", "c", "", "launch `COMMAND`, which is split at spaces outside quotes")
	flags.StringArrayVarP(&r.options, "option", "x", nil, "set the option `NAME[=VALUE]`")
	flags.StringVar(&r.engine, "engine", "", "use `ENGINE`: patch, bpf, ptrace, or by default auto")
	flags.StringArrayVar(&r.calls, "calls", nil, "print the calls and returns of the functions that match `[LIBRARY:]PATTERN`; with -o FILE.json, as a timeline for Perfetto")
	flags.StringArrayVar(&r.syscalls, "syscalls", nil, "keep to the system calls in `LIST`: names, and classes such as %file and %network, as for strace -e trace=")
	flags.BoolVar(&r.summary, "summary", false, "print only counts and times")
	flags.BoolVarP(&r.list, "list", "l", false, "list the probes, and enable none")
	flags.BoolVarP(&r.check, "check", "e", false, "only compile the script")
	flags.BoolVarP(&r.preprocess, "preprocess", "C", false, "run the C preprocessor on the script's file")
	flags.StringArrayVarP(&r.cpp, "define", "D", nil, "with -C, define `NAME[=VALUE]`")
	flags.StringArrayVarP(&r.includes, "include", "I", nil, "with -C, look for headers in `DIR`")
	for _, s := range [][3]string{{"quiet", "q", "print only what the script says"}, {"destructive", "w", "allow destructive actions"},
		{"flowindent", "F", "indent entries and returns"}, {"zdefs", "Z", "allow descriptions that match no probes"}, {"systemwide", "a", "let the kernel's probes see every process, also with a target"}} {
		r.switches[s[0]] = flags.BoolP(s[0], s[1], false, s[2])
	}
	r.out.add(cmd)
	a.target.add(cmd)
	a.target.addReplay(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := a.target.split(cmd, args)
		if err == nil {
			args, err = r.complete(&a.target, args)
		}
		if err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		a.start(nil)
		err = a.trace(r, args)
		if _, mistake := errors.AsType[*syntax.Error](err); mistake {
			return &exit{statusFailed, err}
		}
		return err
	}
	return cmd
}

// splitCommand splits text at spaces that are outside quotes.
func splitCommand(text string) (words []string) {
	quote, inWord := rune(0), false
	for _, c := range text {
		if quote == 0 && (c == ' ' || c == '\t') {
			inWord = false
			continue
		}
		if !inWord {
			words, inWord = append(words, ""), true
		}
		if c == quote || quote == 0 && (c == '"' || c == '\'') {
			quote ^= c
		} else {
			words[len(words)-1] += string(c)
		}
	}
	return words
}

// complete checks the flags against each other, and returns the script's operands.
func (r *traceRequest) complete(t *targetFlags, args []string) ([]string, error) {
	if r.sources == nil && len(args) > 0 {
		r.sources, args = []*syntax.Source{{Name: args[0], Implied: -1}}, args[1:]
	}
	if r.engine != "" {
		r.options = append(r.options, "engine="+r.engine)
	}
	for name, on := range r.switches {
		if *on {
			r.options = append(r.options, name)
		}
	}
	values := map[string]string{}
	for _, text := range r.options {
		one := tracing.Options{}
		if err := one.Set(text, false); err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(text, "=")
		if earlier, given := values[name]; given && earlier != one[name] {
			return nil, fmt.Errorf("option %s is given two values", name)
		}
		values[name] = one[name]
	}
	if err := r.selectSyscalls(); err != nil {
		return nil, err
	}
	switch {
	case r.only != nil && (r.sources != nil || r.calls != nil || r.list):
		return nil, errors.New("--syscalls goes without a script, --calls or -l")
	case r.command != "" && t.given():
		return nil, errors.New("give one target: -c COMMAND, -p PID or -- PROGRAM")
	case t.remote != "" || t.core != "":
		return nil, errors.New("trace needs a live process of this machine, and takes no --remote or --core")
	case r.sources != nil && (r.summary || r.calls != nil):
		return nil, errors.New("--summary and --calls go without a script")
	case r.sources == nil && !r.list && !t.given() && r.command == "":
		return nil, errors.New("trace needs a script, or a target whose calls to print")
	case r.command != "":
		if t.argv = splitCommand(r.command); t.argv == nil {
			return nil, errors.New("-c needs a command")
		}
	}
	return args, nil
}

func (r *traceRequest) selectSyscalls() error {
	if r.syscalls != nil {
		r.only = map[string]bool{}
	}
	for _, list := range r.syscalls {
		calls, err := syscalls.Select(list)
		if err != nil {
			return err
		}
		maps.Copy(r.only, calls)
	}
	return nil
}

// wantsTimeline reports whether the calls are to go to a file that Perfetto opens.
func (r *traceRequest) wantsTimeline() bool {
	return r.calls != nil && !r.summary && !r.list && !r.out.json && r.out.ending() == ".json"
}

// read fills in the text of the sources, and tells their language.
func (r *traceRequest) read() error {
	for _, s := range r.sources {
		if s.Implied < 0 {
			text, err := whole.ReadFile(s.Name, syntax.MaxSource)
			if err != nil {
				return err
			}
			s.Text, s.Implied = string(text), 0
			if r.preprocess {
				if err := r.expand(s); err != nil {
					return &exit{statusFailed, err}
				}
			}
		}
		if s.Stap = syntax.IsStap(s.Name, s.Text); s.Stap != r.sources[0].Stap {
			return errors.New("the scripts must all be in one language")
		}
	}
	return nil
}

func (r *traceRequest) expand(s *syntax.Source) error {
	// Told that the compiler is not GCC, the system's headers keep to plain C.
	cmd := exec.Command("cpp", "-x", "c", "-fdollars-in-identifiers", "-ftrack-macro-expansion=0", "-w", "-D__linux", "-D__SUNW_D", "-U__GNUC__",
		"-D__attribute__(x)=", "-D__extension__=", "-D__signed__=signed", "-D__builtin_va_list=void *", "-")
	for _, definition := range r.cpp {
		cmd.Args = append(cmd.Args, "-D"+definition)
	}
	for _, dir := range append(r.includes, filepath.Dir(s.Name)) {
		cmd.Args = append(cmd.Args, "-I", dir)
	}
	if strings.HasPrefix(s.Text, "#!") {
		s.Text = "//" + s.Text
	}
	cmd.Stdin, cmd.Stderr = strings.NewReader(s.Text), os.Stderr
	text, err := cmd.Output()
	if s.Text = string(text); err != nil {
		return fmt.Errorf("cannot preprocess %s: %w", s.Name, err)
	}
	return nil
}

// openTraced opens the target. One that is launched has not run yet, so that the dynamic linker's calls are seen.
func (a *app) openTraced() (*control.Target, error) {
	if a.target.argv == nil {
		return a.openTarget()
	}
	if gdbremote.Foreign(a.target.argv[0]) != nil {
		return nil, fmt.Errorf("%s is for another instruction set, and probes do not reach into QEMU", a.target.argv[0])
	}
	s := debug.SessionOf(a.m)
	s.Options.Finder, s.Options.Exe = a.target.options.Finder, a.target.options.Exe
	s.Options.Finder.Warn = s.Options.Warn
	return s.Spawn(ptrace.Command{Argv: a.target.argv})
}

func (a *app) trace(r *traceRequest, operands []string) (err error) {
	own, drawn := r.sources == nil, r.wantsTimeline()
	if err := r.read(); err != nil {
		return err
	}
	switch {
	case own && r.list:
		r.sources = []*syntax.Source{{Name: "description", Text: ":::"}}
		if r.options = append(r.options, "zdefs"); a.target.given() {
			r.sources[0].Text += ", pid$target:a.out::, *$target:::"
		}
	case drawn:
		r.sources, r.options = []*syntax.Source{probe.TimelineScript(r.calls)}, append(r.options, "quiet")
	case own:
		r.sources, r.options = []*syntax.Source{probe.BuiltIn(r.calls, r.summary)}, append(r.options, "quiet", "maxaction=1000000")
		if r.only != nil {
			probe.KeepTo(r.sources[0], r.only)
		}
	}
	script, err := probe.Parse(r.sources, append([]string{r.sources[0].Name}, operands...), r.options)
	if err != nil {
		return err
	}
	if pid := script.NamedProcess(); pid != 0 && !a.target.given() {
		a.target.pid = pid
	}
	r.out.anyEnding = !own && !r.list || drawn
	r.out.aside = own && !r.list && a.target.argv != nil
	if err := r.out.open(); err != nil {
		return err
	}
	t, err := a.openTraced()
	if err != nil {
		return err
	}
	if own && !r.list && !r.check && !r.summary && r.calls == nil && script.Options["engine"] != "bpf" {
		log := &probe.CallLog{Out: r.out.file, JSON: r.out.json, Only: r.only}
		a.m.Blocking(t.Wake, func() { err = log.Run(t, slices.Clone(a.target.argv)) })
		if err != nil && !errors.Is(err, target.ErrWoken) {
			return err
		}
		return a.finishTarget(t)
	}
	config := probe.Config{Target: t, Fresh: a.target.argv != nil, Finder: a.target.options.Finder, Out: r.out.file,
		Terminal: show.IsTerminal(r.out.file), Warn: func(text string) { fmt.Fprintln(os.Stderr, "cqct: "+show.Safe(text)) }}
	var printed strings.Builder
	if r.out.json {
		config.Out, config.Terminal = &printed, false
	}
	config.Complete = own && !r.summary
	var timeline *probe.Timeline
	if drawn {
		timeline = probe.NewTimeline(r.out.file)
		config.Tap, config.Unordered = timeline.Take, true
	}
	tr, err := probe.New(script, config)
	switch {
	case err != nil:
		return err
	case r.list:
		return r.out.write(probeList(tr))
	case r.check:
		return tr.Check()
	}
	defer func() { err = cmp.Or(err, tr.Close()) }()
	if err := tr.Load(); err != nil {
		return &exit{statusFailed, err}
	}
	for _, s := range r.sources {
		if n := len(tr.Matched()[s]); !s.Stap && !script.Options.Has("quiet") {
			config.Warn(matched(s, n))
		}
	}
	if err := tr.Start(); err != nil {
		return &exit{statusFailed, err}
	}
	a.m.Blocking(tr.End, func() { err = tr.Run() })
	interrupted := a.signal.Swap(0) != 0 // that is the usual way to end a trace
	if interrupted || !own {
		defer a.endDetached(t)
	}
	status, finishErr := tr.Finish(!own && !r.out.json)
	switch err = cmp.Or(err, finishErr); {
	case err != nil:
		return err
	case drawn:
		err = timeline.Close()
	case r.summary:
		err = r.out.write(tr.Summary(r.only))
	case r.out.json:
		err = writeTraceJSON(r.out.file, printed.String(), tr)
	}
	if err == nil && status != 0 {
		return &exit{status: status}
	}
	if err == nil && own && !interrupted {
		return a.finishTarget(t)
	}
	return err
}

// matched words how many probes a source has found, as dtrace does.
func matched(s *syntax.Source, n int) string {
	what := "script '" + s.Name
	if s.Name == "description" {
		what = "description '" + strings.TrimSpace(s.Text[:strings.IndexAny(s.Text+"{", "{/")])
	}
	if n == 1 {
		return what + "' matched 1 probe"
	}
	return fmt.Sprintf("%s' matched %d probes", what, n)
}

func writeTraceJSON(w io.Writer, output string, tr *probe.Tracer) error {
	return json.NewEncoder(w).Encode(map[string]any{"output": output, "aggregations": tr.Rows()})
}

// probes is what -l prints.
type probes []*tracing.Probe

func probeList(tr *probe.Tracer) probes {
	all := append(probes{}, slices.Concat(slices.Collect(maps.Values(tr.Matched()))...)...)
	slices.SortFunc(all, func(a, b *tracing.Probe) int { return a.ID - b.ID })
	return slices.Compact(all)
}

func (all probes) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%5s %10s %17s %33s %s\n", "ID", "PROVIDER", "MODULE", "FUNCTION", "NAME")
	for _, p := range all {
		fmt.Fprintf(&b, "%5d %10s %17s %33s %s\n", p.ID, p.Provider, p.Module, p.Function, p.Name)
	}
	return show.Safe(b.String())
}
