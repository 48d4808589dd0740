package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion (bash | zsh | fish)",
		Short: "Print the script that completes cqct's commands and flags in a shell",
		Long:  "The packages install these scripts. After go install, load one from your shell's start-up file.",
		Example: "  source <(cqct completion bash)\n  cqct completion zsh > _cqct    # in a directory of $fpath\n" +
			"  cqct completion fish > cqct.fish    # in ~/.config/fish/completions",
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); strings.Join(args, " ") {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return wrongCall(cmd, errors.New("completion needs one of bash, zsh and fish"))
		},

		DisableFlagsInUseLine: true,
	}
}

// completeFlags gives the flags of cmd, and of the commands below it, their choices.
func completeFlags(cmd *cobra.Command) {
	for key, list := range choices {
		if key[0] == cmd.Name() {
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(key[1], cobra.FixedCompletions(strings.Fields(list), cobra.ShellCompDirectiveNoFileComp)))
		}
	}
	for _, sub := range cmd.Commands() {
		completeFlags(sub)
	}
}

// completeFiles leaves an operand to the shell. Cobra would offer no files to a command that has subcommands.
func completeFiles(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}
