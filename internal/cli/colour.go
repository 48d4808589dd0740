package cli

import (
	"fmt"
	"os"
	"regexp"

	"github.com/cqct/cqct/internal/check"
	"github.com/cqct/cqct/internal/doctor"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/stacks"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why"
)

// A style colours text that is already laid out, so nothing below the command line knows of colour.
// Each rule colours the first group of its pattern. The patterns are compiled only for a terminal.
type style []struct{ colour, pattern string }

const bold, red, green, yellow, cyan = "1", "1;31", "32", "33", "36"

const placePattern = `(?m)\bat ([^\s:]+:\d+)\b`

var errorStyle = style{{red, `\A(.+)`}, {cyan, `(?m)^(hint:)`}, {green, `(?m)^ +(\^)$`}}

func styleOf(report fmt.Stringer) style {
	switch report.(type) {
	case *check.Report, checkReport:
		return style{{red, `\A(the invariant is broken)`}, {green, `\A(the invariant holds)`}, {yellow, `\A(no break was found)`},
			{red, `(?m)^(\S+ in .*? broke it)`}, {yellow, `(?m)^(note:)`}, {cyan, placePattern}}
	case *triage.Report:
		return style{{red, `\A([a-z-]+):`}, {yellow, `(?m)^- (unsure):`}, {bold, `(?m)^(thread .*):$`}, {cyan, placePattern}}
	case *why.Report, whyReport:
		return style{{red, `\A([a-z-]+):`}, {red, `(?m)^(origin):`}, {yellow, `(?m)^(unsure|no origin was found):`}, {cyan, placePattern}}
	case *stacks.Report:
		return style{{bold, `(?m)  (\[[\d,-]+\])$`}, {cyan, placePattern}}
	case *doctor.Report:
		return style{{green, `(?m)^(yes) `}, {red, `(?m)^(no) `}, {yellow, `(?m)^(untried) `}}
	}
	return nil
}

// on returns text as it should be written to f: coloured if that is a terminal, unless NO_COLOR is set.
func (s style) on(f *os.File, text string) string {
	if len(s) == 0 || os.Getenv("NO_COLOR") != "" || terminalWidth(f) == 0 {
		return text
	}
	for _, rule := range s {
		var painted []byte
		done := 0
		for _, at := range regexp.MustCompile(rule.pattern).FindAllStringSubmatchIndex(text, -1) {
			painted = fmt.Appendf(painted, "%s\x1b[%sm%s\x1b[m", text[done:at[2]], rule.colour, text[at[2]:at[3]])
			done = at[3]
		}
		text = string(painted) + text[done:]
	}
	return text
}

// terminalWidth returns 0 unless f is a terminal that takes escape sequences.
func terminalWidth(f *os.File) int {
	if os.Getenv("TERM") == "dumb" {
		return 0
	}
	return show.Columns(f)
}
