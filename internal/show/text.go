package show

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Safe escapes what a terminal would obey instead of showing. Newlines and tabs stay.
func Safe(s string) string { return escape(s, "", "\n\t") }

// Quote returns s as a C string literal. Printable UTF-8 stays as it is.
func Quote(s string) string { return `"` + escape(s, `"\`, "") + `"` }

func escape(s, special, allowed string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		switch named := strings.IndexRune("\a\b\f\n\r\t\v", r); {
		case strings.ContainsRune(special, r):
			b.WriteString(`\` + s[:n])
		case strings.ContainsRune(allowed, r), unicode.IsPrint(r) && (r != utf8.RuneError || n > 1):
			b.WriteString(s[:n])
		case named >= 0:
			b.WriteString(`\` + "abfnrtv"[named:named+1])
		default:
			for i := range n {
				fmt.Fprintf(&b, `\%03o`, s[i])
			}
		}
		s = s[n:]
	}
	return b.String()
}

// lineWidth is how long a group may be and still go on one line.
const lineWidth = 76

// Group joins items between brackets: on one line if they fit, and otherwise
// indented, with short items side by side and each long one on lines of its own.
func Group(open string, items []string, closer string) string {
	line := open + strings.Join(items, ", ") + closer
	if len(line) <= lineWidth && !strings.Contains(line, "\n") {
		return line
	}
	flow := true
	for _, item := range items {
		flow = flow && len(item) <= lineWidth/4 && !strings.Contains(item, " = ")
	}
	var b strings.Builder
	b.WriteString(open)
	column := lineWidth
	for i, item := range items {
		if i > 0 {
			b.WriteByte(',')
		}
		if column += len(item) + 2; flow && column <= lineWidth {
			b.WriteByte(' ')
		} else {
			b.WriteString("\n  ")
			column = len(item) + 2
		}
		b.WriteString(strings.ReplaceAll(item, "\n", "\n  "))
	}
	return b.String() + "\n" + closer
}
