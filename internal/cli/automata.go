package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/console"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/automata/web"
	"github.com/cqct/cqct/internal/whole"
)

func automataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "automata (compile | run | debug) ...",
		Short: "Compile, run and debug pattern-matching automata",
		Long: "A PROGRAM is RAPID (.ap), ANML, MNRL, or a list of regular expressions, one a line (.regex).\n" +
			"Any file may be packed as .gz.",
		Example: "  cqct automata run hello.ap hello.txt\n  cqct automata debug hello.ap hello.txt --web",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return cmd.FlagErrorFunc()(cmd, errors.New("automata needs one of compile, run and debug"))
		},

		DisableFlagsInUseLine: true,
	}
	cmd.AddCommand(automataCompileCommand(), automataRunCommand(), automataDebugCommand())
	return cmd
}

// onProgram makes cmd a command whose first operand is a program. Its Use names the operands.
func onProgram(cmd *cobra.Command, operands int, run func(p *automata.Program, args []string) error) *cobra.Command {
	path := cmd.Flags().String("args", "", "take a RAPID network's arguments from the JSON object in `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != operands {
			return cmd.FlagErrorFunc()(cmd, fmt.Errorf("%s takes %s", cmd.Name(), strings.Join(strings.Fields(cmd.Use)[1:1+operands], " and ")))
		}
		done := busy("loading " + args[0])
		p, err := loadProgram(args[0], *path)
		if done(); err != nil {
			return err
		}
		return run(p, args[1:])
	}
	return cmd
}

// loadProgram reads a program, with the file of its arguments if that is named, and prints any warnings.
func loadProgram(path, argumentsPath string) (_ *automata.Program, err error) {
	var arguments []byte
	if argumentsPath != "" {
		if arguments, err = format.ReadText(argumentsPath); err != nil {
			return nil, err
		}
	}
	return debugger.Load(path, arguments, func(text string) { fmt.Fprintln(os.Stderr, text) })
}

// A census is how much of the hardware a network takes.
type census struct {
	States   int  `json:"states"`
	Counters int  `json:"counters"`
	Gates    int  `json:"gates"`
	Capacity int  `json:"capacity"`
	Fits     bool `json:"fits"`
}

func (c census) String() string {
	verdict := ""
	if !c.Fits {
		verdict = ", so they do not fit one chip"
	}
	return fmt.Sprintf("%d states, %d counters, %d gates: the states are %.2f%% of the Automata Processor's 49,152%s\n",
		c.States, c.Counters, c.Gates, 100*float64(c.States)/float64(c.Capacity), verdict)
}

// writeWhole creates a file only once all of it is known.
func writeWhole(path string, write func(io.Writer) error) error {
	var b bytes.Buffer
	if err := write(&b); err != nil {
		return err
	}
	return whole.WriteFile(path, b.Bytes())
}

func automataCompileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compile PROGRAM",
		Short:   "Write a program as MNRL, ANML or Graphviz, and say how big it is",
		Example: "  cqct automata compile hello.ap -o hello.mnrl\n  cqct automata compile hello.ap --break \"4 if c == 'l'\" -o b.anml",
	}
	out := outputFlags{file: os.Stdout}
	cmd.Flags().BoolVar(&out.json, "json", false, "report in JSON")
	path := cmd.Flags().StringP("output", "o", "", "write the network to `FILE`, which ends in .mnrl, .anml or .dot")
	tables := cmd.Flags().String("tables", "", "write the debugging tables to `FILE`, in JSON")
	breaks := cmd.Flags().StringArray("break", nil, "write machine B, which also reports at `LINE` [if CONDITION]")
	return onProgram(cmd, 1, func(p *automata.Program, _ []string) error {
		write := map[string]func(io.Writer, *automata.Network) error{".mnrl": format.WriteMNRL, ".anml": format.WriteANML, ".dot": format.WriteDot}[strings.ToLower(filepath.Ext(*path))]
		if *path != "" && write == nil {
			return fmt.Errorf("cannot tell what to write to %s; end its name in .mnrl, .anml or .dot", *path)
		}
		net, err := debugger.MachineB(p, *breaks)
		if err == nil && *path != "" {
			err = writeWhole(*path, func(w io.Writer) error { return write(w, net) })
		}
		if err == nil && *tables != "" {
			err = writeWhole(*tables, func(w io.Writer) error { return format.WriteTables(w, p, net) })
		}
		if err != nil {
			return err
		}
		states, counters, gates := net.Census()
		return out.write(census{states, counters, gates, automata.ChipStates, states <= automata.ChipStates})
	})
}

func automataDebugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "debug PROGRAM INPUT",
		Short:   "Debug a program at source level, forwards and backwards",
		Long:    "debug takes commands from stdin; help lists them. With --web it serves a page on loopback instead.",
		Example: "  cqct automata debug hello.ap hello.txt --break 8\n  cqct automata debug hello.ap hello.txt --web",
	}
	page := cmd.Flags().Bool("web", false, "serve the debugger as a page, and print its address")
	port := cmd.Flags().Int("port", 0, "with --web, listen on port `N` and not on any free one")
	breaks := cmd.Flags().StringArray("break", nil, "stop at `WHERE`: LINE [if CONDITION], @OFFSET, report, or an element's id")
	reports := cmd.Flags().String("reports", "", "stop wherever `FILE` says that machine B reported for a breakpoint")
	return onProgram(cmd, 2, func(p *automata.Program, args []string) error {
		if args[0] == "-" && !*page {
			return errors.New("the commands come from stdin, so the input cannot")
		}
		s, err := debugger.Open(p, args[0])
		if err != nil {
			return err
		}
		defer func() { _ = s.Close() }()
		for _, where := range *breaks {
			if _, err := s.Break(where); err != nil {
				return err
			}
		}
		if *reports != "" {
			b, own, err := s.BreakAtReports(*reports)
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "%s gives %d stops; %d of its reports are the program's own\n", *reports, len(b.Offsets), own)
		}
		if *page {
			arguments := cmd.Flag("args").Value.String()
			source := web.Source{Files: []string{p.File, arguments}, Load: func() (*automata.Program, error) { return loadProgram(p.File, arguments) }}
			return web.Serve(s, source, *port, func(url string) { fmt.Println(url) })
		}
		if err = console.Run(s); errors.Is(err, console.ErrFailed) {
			return &exit{status: statusFailed}
		}
		return err
	})
}
