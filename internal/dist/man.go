package main

import (
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manPages returns by name the pages of cmd and of the commands below it, in roff.
func manPages(cmd *cobra.Command, version string) map[string]string {
	var b strings.Builder
	section := func(title, format, text string) {
		if text != "" {
			fmt.Fprintf(&b, ".SH %s\n"+format+"\n", title, roff(text))
		}
	}
	fmt.Fprintf(&b, ".TH %s 1 \"\" \"cqct %s\"\n.nh\n.ad l\n", roff(strings.ToUpper(manName(cmd))), roff(version))
	section("NAME", "%s", manName(cmd)+" - "+cmd.Short)
	section("SYNOPSIS", "%s", cmd.UseLine())
	section("DESCRIPTION", "%s", cmd.Long)
	cmd.InitDefaultHelpFlag()
	b.WriteString(".SH OPTIONS\n")
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		operand, usage := pflag.UnquoteUsage(f)
		names := "--" + f.Name
		if f.Shorthand != "" {
			names = "-" + f.Shorthand + ", " + names
		}
		fmt.Fprintf(&b, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(names), roff(operand), roff(usage))
	})
	pages := map[string]string{}
	for _, sub := range cmd.Commands() {
		if sub.Hidden {
			continue
		}
		if len(pages) == 0 {
			b.WriteString(".SH COMMANDS\n")
		}
		fmt.Fprintf(&b, ".TP\n.BR %s (1)\n%s\n", roff(manName(sub)), roff(sub.Short))
		maps.Copy(pages, manPages(sub, version))
	}
	section("EXAMPLES", ".nf\n%s\n.fi", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
	also := "The manual, in /usr/share/doc/cqct/docs; start with tutorial.md."
	if cmd.HasParent() {
		also = manName(cmd.Parent()) + "(1). " + also
	}
	section("SEE ALSO", "%s", also)
	pages[manName(cmd)] = b.String()
	return pages
}

func manName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// roff escapes text, so that an example can be pasted from the page into a shell.
func roff(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, `"`, `\(dq`,
		"\n\n", "\n.PP\n\\&", "\n.", "\n\\&.").Replace("\n" + text)[1:]
}
