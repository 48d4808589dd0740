package cli

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/repl"
	"github.com/cqct/cqct/internal/suggest"
)

func (a *app) scriptCommand() *cobra.Command {
	var code []string
	cmd := &cobra.Command{
		Use:   "cqct [FILE [ARG...] | -e CODE] [-p PID | --core FILE | -- PROGRAM ARG...]",
		Short: "Look inside running systems, with C expressions in a small scripting language",
		Long: "cqct runs a Cinquecento script. Given a process to attach to or a program to launch,\n" +
			"the script sees it as the variable target. A FILE of - is standard input.\n" +
			"With no script, cqct prompts for statements and shows their values. With a target,\n" +
			"the prompt also takes gdb's commands, which help lists there.",
		Example: "  cqct -e 'target`jobs' -p 4242\n  cqct examples/formats/elf.cqct ./queue\n  cqct -- ./queue 1000",
		Args:    cobra.ArbitraryArgs,

		// Flags that we do not know belong to the script.
		DisableFlagParsing: true, DisableFlagsInUseLine: true,
	}
	cmd.Flags().StringArrayVarP(&code, "eval", "e", nil, "run `CODE`, and show its value; several run in turn")
	cmd.Flags().Bool("version", false, "print the version")
	a.languageFlags(cmd)
	a.target.add(cmd)
	a.target.addReplay(cmd)
	a.target.job.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ours, theirs := partition(cmd, args)
		if theirs != nil && theirs[0] == args[0] {
			if err := mistypedCommand(cmd, args[0]); err != nil {
				return err
			}
		}
		if err := cmd.Flags().Parse(ours); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if cmd.Flags().Changed("help") {
			return cmd.Help()
		}
		if cmd.Flags().Changed("version") {
			_, err := fmt.Println(version())
			return err
		}
		if _, err := a.target.split(cmd, cmd.Flags().Args()); err != nil {
			return err
		}
		if cmd.Flags().Changed("eval") {
			if theirs != nil && !slices.ContainsFunc(args[:slices.Index(args, theirs[0])], isEval) {
				return suggest.Text(fmt.Errorf("give either the script %s or -e", theirs[0]), fmt.Sprintf("to run both, add -e '@include %q'", theirs[0]))
			}
			a.start(append([]string{"-e"}, theirs...))
			return a.runInline(code)
		}
		if theirs == nil {
			a.start([]string{"-"})
			return a.interact()
		}
		a.start(theirs)
		source, err := a.readScript(cmd, theirs[0])
		if err != nil {
			return err
		}
		return a.runScript(source)
	}
	return cmd
}

func isEval(arg string) bool { return strings.HasPrefix(arg, "-e") || strings.HasPrefix(arg, "--eval") }

// partition separates our flags, and the program to launch, from the script's name and arguments.
func partition(cmd *cobra.Command, args []string) (ours, theirs []string) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, joined := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		flag := cmd.Flags().Lookup(name)
		if !strings.HasPrefix(arg, "--") {
			if flag = nil; len(arg) == 2 && arg[0] == '-' {
				flag = cmd.Flags().ShorthandLookup(arg[1:])
			}
		}
		if name == "version" && theirs != nil { // a script may have one of its own
			flag = nil
		}
		switch {
		case arg == "--":
			return append(ours, args[i:]...), theirs
		case flag != nil && !joined && flag.NoOptDefVal == "" && i+1 < len(args):
			ours, i = append(ours, arg, args[i+1]), i+1
		case flag != nil, theirs == nil && len(arg) > 1 && arg[0] == '-':
			ours = append(ours, arg)
		default:
			theirs = append(theirs, arg)
		}
	}
	return ours, theirs
}

func (a *app) readScript(cmd *cobra.Command, path string) (*syntax.Source, error) {
	if path == "-" {
		text, err := io.ReadAll(io.LimitReader(os.Stdin, syntax.MaxSource+1))
		return &syntax.Source{Name: "<stdin>", Dir: ".", Text: text}, err
	}
	source, err := a.m.ReadSource(path)
	if err != nil {
		return nil, suggest.Name(fmt.Errorf("cannot read %s: %w", path, err), path, slices.Values(commandNames(cmd)))
	}
	if bytes.HasPrefix(source.Text, []byte(elf.ELFMAG)) {
		return nil, suggest.Text(fmt.Errorf("%s is a program, not a script", path), "to launch it, put -- before it")
	}
	return source, nil
}

// runScript opens the target and runs a script.
func (a *app) runScript(source *syntax.Source) error {
	if a.target.job.given() {
		return a.runOnRanks(source, false)
	}
	if _, err := a.openTarget(); err != nil {
		return err
	}
	_, err := a.m.Run(source, false)
	return scriptStatus(err, statusFailed)
}

// runInline opens the target, runs each piece of code from the command line, and shows its value.
func (a *app) runInline(code []string) error {
	source := func(text string) *syntax.Source { return &syntax.Source{Name: "-e", Dir: ".", Text: []byte(text)} }
	if a.target.job.given() {
		if len(code) > 1 {
			return suggest.Text(errors.New("a job takes only one -e"), "join the pieces with semicolons")
		}
		return a.runOnRanks(source(code[0]), true)
	}
	if _, err := a.openTarget(); err != nil {
		return err
	}
	for _, text := range code {
		if err := repl.Eval(a.m, source(text)); err != nil {
			return scriptStatus(err, statusFailed)
		}
	}
	return nil
}

// interact opens the target and runs the REPL.
func (a *app) interact() error {
	if repl.OnTerminal() {
		debug.SessionOf(a.m).Interactive()
	}
	if _, err := a.openTarget(); err != nil {
		return err
	}
	err := a.prompt()
	if errors.Is(err, repl.ErrFailed) {
		return &exit{status: statusFailed}
	}
	return scriptStatus(err, statusFailed)
}

// prompt runs the REPL. On a terminal, Ctrl-C stops a statement and not us for that time.
func (a *app) prompt() error {
	if repl.OnTerminal() {
		debug.SessionOf(a.m).Interactive()
		defer a.prompting.Store(a.prompting.Swap(true))
	}
	command.Of(a.m).Colour = os.Getenv("NO_COLOR") == "" && terminalWidth(os.Stdout) > 0
	return a.loop.Run()
}

// nestedPrompt is the built-in repl. A statement that failed in it is no failure of the script's.
func (a *app) nestedPrompt() error {
	err := a.prompt()
	switch {
	case errors.Is(err, repl.ErrFailed):
		return nil
	case err != nil && !interp.Unwinding(err):
		return &interp.Error{Msg: err.Error(), Cause: err}
	}
	return err
}

// scriptStatus gives the outcome of a script its exit status, which is failed for an error.
func scriptStatus(err error, failed int) error {
	if e, ok := errors.AsType[*interp.Exit](err); ok {
		return &exit{status: e.Status}
	}
	if err != nil {
		return &exit{failed, err}
	}
	return nil
}
