package cli

import (
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var out outputFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine allows, and how to get the rest",
		Long: "doctor tries ptrace, perf events, eBPF, cores, QEMU and Graphviz, on processes that it starts itself.\n" +
			"It changes no setting. The exit status is 0 whatever it finds.",
		Example: "  cqct doctor\n  cqct doctor --json -o doctor.json",
		Args:    cobra.NoArgs,

		DisableFlagsInUseLine: true,
	}
	out.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := out.open(); err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), endings()...)
		defer stop()
		done := busy("trying what this machine allows")
		report, err := doctor.Examine(ctx, self)
		if done(); err != nil {
			return err
		}
		report.Version = version()
		return out.write(report)
	}
	return cmd
}
