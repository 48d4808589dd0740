package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/cheader"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/names"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/native"
)

func namesCommand() *cobra.Command {
	var out outputFlags
	var finder objfile.Finder
	var asHeader bool
	cmd := &cobra.Command{
		Use:   "names BINARY [NAME...]",
		Short: "Print a binary's debug info as @names source or a C header",
		Long: "names prints the types and symbols of BINARY as one statement, whose value is a name space with the\n" +
			"same layouts. With NAMEs, it prints just those and the types that they need. A script loads the\n" +
			"result by:  ns = @include \"FILE\";\n" +
			"With --c it prints the C header that an invariant gets from #include <cqct/program.h>.",
		Example: "  cqct names -o queue-names.cqct ./queue\n  cqct names ./queue jobs 'struct Queue'\n  cqct names --c -o program.h ./queue",

		DisableFlagsInUseLine: true,
	}
	out.add(cmd)
	cmd.Flags().BoolVar(&asHeader, "c", false, "print a C header")
	cmd.Flags().StringVar(&finder.Sysroot, "sysroot", "", "look for separate debug files under `DIR`")
	cmd.Flags().StringArrayVar(&finder.Dirs, "debug-dir", nil, "look for separate debug files in `DIR` too")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.FlagErrorFunc()(cmd, errors.New("names needs a BINARY"))
		}
		if err := out.heedEnding(); err != nil {
			return err
		}
		if asHeader && out.json {
			return cmd.FlagErrorFunc()(cmd, errors.New("a C header has no form in JSON"))
		}
		if err := checkDirs(&finder); err != nil {
			return err
		}
		program, err := debuginfo.Open(args[0], &finder)
		if err != nil {
			return err
		}
		done := busy("reading " + args[0])
		var listing fmt.Stringer
		if asHeader {
			compiler := native.Words(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
			listing, err = cheader.Make(program, cheader.Options{Compiler: compiler, Names: args[1:]})
		} else {
			listing, err = names.List(program, args[1:])
		}
		done()
		if err != nil {
			return err
		}
		if err := out.open(); err != nil {
			return err
		}
		return out.write(listing)
	}
	return cmd
}
