package cli

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/dap"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/lib"
)

func dapCommand() *cobra.Command {
	var terminal string
	cmd := &cobra.Command{
		Use:   "dap",
		Short: "Serve the Debug Adapter Protocol to an editor, on standard input and output",
		Long: "dap is started by an editor such as VS Code or Neovim. The editor's configuration names a program to\n" +
			"launch, a pid, a core, a remote stub or an automaton. The debug console takes gdb's commands and Cinquecento.",
		Example: "  cqct dap",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if terminal != "" {
				return dap.HoldTerminal(terminal)
			}
			in, out, err := takeStreams()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), endings()...)
			defer stop()
			return dap.Serve(ctx, in, out, interp.Config{Args: []string{"-"}, Modules: lib.Modules,
				LoadPath: filepath.SplitList(os.Getenv("CQCTPATH")), Libraries: builtin.All()})
		},
	}
	cmd.Flags().StringVar(&terminal, "terminal", "", "hand this terminal to the session at `SOCKET`; dap has the editor run this")
	cmd.Flags().Lookup("terminal").Hidden = true
	return cmd
}

// takeStreams moves standard input and output to where no script or child can touch them, and leaves /dev/null and standard error in their places.
func takeStreams() (in, out *os.File, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	var files [2]*os.File
	for fd, replacement := range []*os.File{null, os.Stderr} {
		moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err = errors.Join(err, unix.Dup2(int(replacement.Fd()), fd)); err != nil {
			return nil, nil, err
		}
		files[fd] = os.NewFile(uintptr(moved), "the editor")
	}
	return files[0], files[1], null.Close()
}
