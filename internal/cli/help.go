package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/builtin/interactive"
	"github.com/cqct/cqct/internal/suggest"
)

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND | FUNCTION | TOPIC]",
		Short:   "Explain a command, a built-in function or a method",
		Example: "  cqct help check\n  cqct help split\n  cqct help target.cont",
		RunE:    help,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			names := append(commandNames(cmd.Root()), interactive.Manual(builtin.All()).Subjects()...)
			if len(args) > 0 {
				sub, _, _ := cmd.Root().Find(args)
				if names = nil; sub.HasParent() {
					names = commandNames(sub)
				}
			}
			return slices.DeleteFunc(names, func(s string) bool { return !strings.HasPrefix(s, typed) }), cobra.ShellCompDirectiveNoFileComp
		},

		DisableFlagsInUseLine: true,
	}
}

func help(cmd *cobra.Command, args []string) error {
	root, manual, name := cmd.Root(), interactive.Manual(builtin.All()), strings.Join(args, " ")
	text, err := manual.Help(name)
	switch sub, rest, _ := root.Find(args); {
	case len(args) == 0:
		if err := root.Help(); err != nil {
			return err
		}
		text = "\nTopics of the built-ins, for cqct help TOPIC:\n" + manual.Topics()
	case sub != root && len(rest) == 0:
		// A function may have the name of a command.
		sub.InitDefaultHelpFlag()
		if err := sub.Help(); err != nil || !slices.Contains(manual.Names(), name) {
			return err
		}
		text = "\nIn scripts:\n" + text
	case err != nil && sub != root:
		return suggest.Name(err, rest[0], slices.Values(commandNames(sub)))
	case err != nil:
		return suggest.Name(err, name, slices.Values(append(commandNames(root), manual.Subjects()...)))
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

func commandNames(cmd *cobra.Command) (names []string) {
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	return names
}
