package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cqct/cqct/internal/suggest"
)

// refuseRepeats returns an error if args give one of cmd's flags twice and the second value would replace the first.
func refuseRepeats(cmd *cobra.Command, args []string) error {
	if cmd.Name() == cobra.ShellCompRequestCmd {
		return nil
	}
	if cmd.DisableFlagParsing {
		args, _ = partition(cmd, args)
	}
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.AddFlagSet(cmd.Flags())
	given := map[*pflag.Flag]bool{}
	var repeated *pflag.Flag
	// The command's own parse reports any other mistake.
	_ = flags.ParseAll(args, func(f *pflag.Flag, _ string) error {
		if given[f] && !accumulates(f) && repeated == nil {
			repeated = f
		}
		given[f] = true
		return nil
	})
	if repeated == nil {
		return nil
	}
	name := "--" + repeated.Name
	if repeated.Shorthand != "" {
		name = fmt.Sprintf("-%s (%s)", repeated.Shorthand, name)
	}
	return suggest.Text(fmt.Errorf("%s is given more than once", name), cmd.CommandPath()+" takes only one")
}

// accumulates reports whether a flag keeps every value that it is given.
func accumulates(f *pflag.Flag) bool {
	switch f.Value.(type) {
	case pflag.SliceValue, sourceFlag:
		return true
	}
	return false
}
