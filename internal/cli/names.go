package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/names"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

func namesCommand() *cobra.Command {
	var out outputFlags
	var finder objfile.Finder
	cmd := &cobra.Command{
		Use:   "names BINARY [NAME...]",
		Short: "Print a binary's debug info as @names source",
		Long: "names prints the types and symbols of BINARY as one statement, whose value is a name space with the\n" +
			"same layouts. With NAMEs, it prints just those and the types that they need. A script loads the\n" +
			"result by:  ns = @include \"FILE\";",
		Example: "  cqct names -o queue-names.cqct ./queue\n  cqct names ./queue jobs 'struct Queue'",

		DisableFlagsInUseLine: true,
	}
	out.add(cmd)
	cmd.Flags().StringVar(&finder.Sysroot, "sysroot", "", "look for separate debug files under `DIR`")
	cmd.Flags().StringArrayVar(&finder.Dirs, "debug-dir", nil, "look for separate debug files in `DIR` too")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.FlagErrorFunc()(cmd, errors.New("names needs a BINARY"))
		}
		if err := checkDirs(&finder); err != nil {
			return err
		}
		program, err := debuginfo.Open(args[0], &finder)
		if err != nil {
			return err
		}
		done := busy("reading " + args[0])
		listing, err := names.List(program, args[1:])
		if done(); err != nil {
			return err
		}
		if err := out.open(); err != nil {
			return err
		}
		return out.write(listing)
	}
	return cmd
}
