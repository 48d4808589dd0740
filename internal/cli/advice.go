package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/profile"
	"github.com/cqct/cqct/internal/suggest"
)

// choices are the values of the flags that take one of a few, by command and flag. They serve completion and hints.
var choices = map[[2]string]string{
	{"trace", "engine"}:   "auto patch bpf ptrace",
	{"trace", "syscalls"}: strings.Join(syscalls.Classes(), " "),
	{"run", "engine"}:     "reference frontier dfa bits avx2 avx512",
	{"profile", "event"}:  profile.Events,
	{"xtest", "isa"}:      "x86-64 i386 arm thumb aarch64 riscv64 mips64",
}

// wrongCall adds advice to an error in a command's flags or operands.
func wrongCall(cmd *cobra.Command, err error) error {
	hint := suggest.Hint(err)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				names = append(names, f.Name)
			}
		})
		name := cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName())
		if slices.Contains(names, name) { // it had one dash
			hint = "did you mean --" + name + "?"
		} else {
			hint = strings.Replace(suggest.DidYouMean(name, slices.Values(names)), "mean ", "mean --", 1)
		}
	}
	if hint == "" && cmd.HasParent() && cmd.Flags().NArg() > 0 {
		hint = suggest.DidYouMean(cmd.Flags().Arg(0), slices.Values(append(commandNames(cmd), cmd.ValidArgs...)))
	}
	return suggest.Text(err, cmp.Or(hint, "see "+cmd.CommandPath()+" --help"))
}

// mistypedValue adds the nearest choice to the error of a command that was given a flag with some other value.
func mistypedValue(cmd *cobra.Command, err error) error {
	for key, list := range choices {
		if err == nil || key[0] != cmd.Name() {
			continue
		}
		if value, all := cmd.Flag(key[1]).Value.String(), strings.Fields(list); !slices.Contains(all, value) {
			if hint := suggest.DidYouMean(value, slices.Values(all)); hint != "" {
				return suggest.Text(err, hint)
			}
		}
	}
	return err
}

// mistypedCommand returns an error if the first word of the command line is no file, and is nearly a command.
// Otherwise the command's own flags would be refused, or with -e be taken for the arguments of a script.
func mistypedCommand(root *cobra.Command, word string) error {
	hint := suggest.DidYouMean(word, slices.Values(commandNames(root)))
	if word == "version" {
		hint = "did you mean --version?"
	}
	if _, err := os.Stat(word); hint == "" || strings.HasPrefix(word, "-") || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return suggest.Text(fmt.Errorf("there is no command or file %s", word), hint)
}
