package why

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
)

// Machine code does not say whether memcpy was meant for a struct or for its first member, or which line a shared constant
// belongs to. The source does, and is asked only where the code leaves a choice.

var (
	comments    = regexp.MustCompile(`//.*|/\*.*?\*/`)
	texts       = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)
	subscripts  = regexp.MustCompile(`\[[^\[\]]*\]`)
	assignment  = regexp.MustCompile(`([^;{}]*?[^=!<>])(?:<<|>>)?=(?:[^=]|$)`)
	filling     = regexp.MustCompile(`\b(?:w?mem(?:cpy|move|set|pcpy)|st[rp]n?(?:cpy|cat)|bzero|v?sn?printf|f?gets|fill(?:_n)?)\s*\(([^,;]*)`)
	sizes       = regexp.MustCompile(`\bsizeof\s*(?:\([^()]*\)|[\w.*>-]+)`)
	zeroLiteral = regexp.MustCompile(`\b(?:NULL|nullptr|false|0+[uUlL]*|0x0+|bzero|[A-Z][A-Z0-9_]+)\b|\{\s*\}|'\\0'|[.>](?:reset|clear|release)\s*\(`)
	anyLiteral  = regexp.MustCompile(`\b(?:\d\w*|true|sizeof|[A-Z][A-Z0-9_]+)\b|['"]`)
	relinks     = regexp.MustCompile(`(?:->|\*)\w+\s*=\s*\w+->\w+\s*;`)
	returnsNull = regexp.MustCompile(`\breturn\s*\(?\s*(?:NULL|nullptr)\b`)
)

// line returns one of a source file, with no comments, or "".
func (w *inquiry) line(path string, n int) string {
	lines, known := w.sources[path]
	if !known {
		lines = control.SourceLines(path)
		w.sources[path] = lines
	}
	if n < 1 || n > len(lines) {
		return ""
	}
	return comments.ReplaceAllString(texts.ReplaceAllString(lines[n-1], `""`), "")
}

// linesAt returns the user's lines of an instruction: its own, and those of the calls that were inlined.
func (w *inquiry) linesAt(pc uint64) (lines []string) {
	for p := w.program.PlaceAt(pc).Exact(); p != nil; p = p.Outer {
		if !isRuntime(p) {
			lines = append(lines, w.line(p.Line()))
		}
	}
	return lines
}

// mayOverflow reports whether the source has an instruction write to an array.
func (w *inquiry) mayOverflow(pc uint64) bool {
	may, known := w.suspectLines[pc]
	if !known {
		may = slices.ContainsFunc(w.linesAt(pc), func(line string) bool {
			return filling.MatchString(line) || slices.ContainsFunc(destinations(line), subscripts.MatchString)
		})
		w.suspectLines[pc] = may
	}
	return may
}

// destinations returns the expressions that a line writes to.
func destinations(line string) (all []string) {
	for _, pattern := range []*regexp.Regexp{assignment, filling} {
		for _, match := range pattern.FindAllStringSubmatch(line, -1) {
			all = append(all, match[1])
		}
	}
	return all
}

// sourceLines is those that an access and its pointer come from.
type sourceLines struct {
	own     string   // the innermost of the user's
	inlined []string // that and the calls that it was inlined in
	all     []string // and the callers', and those that moved the pointer
}

func (w *inquiry) linesOf(s *scene, m *aim) (lines sourceLines) {
	const callers = 6
	for i := s.own; i < min(len(s.stack), s.own+callers); i++ {
		lines.all = append(lines.all, w.line(s.stack[i].Path, s.stack[i].Line))
		if s.stack[i].PC == s.stack[s.own].PC {
			lines.inlined = slices.Clone(lines.all)
		}
	}
	lines.own = lines.all[0]
	for _, pc := range m.pcs {
		lines.all = append(lines.all, w.linesAt(pc)...)
	}
	if m.root.Instruction != nil && m.kind != inBlock {
		lines.all = append(lines.all, w.linesAt(m.root.PC)...)
	}
	return lines
}

func mentions(text, pattern string) bool {
	found, _ := regexp.MatchString(pattern, sizes.ReplaceAllString(text, "")) // the names in it are quoted
	return found
}

func word(name string) string { return `\b` + regexp.QuoteMeta(name) + `\b` }

// names reports whether the access's own line has a name, and if it writes, as what it writes to.
func (l sourceLines) names(name string, writes bool) bool {
	if !writes {
		return mentions(l.own, word(name))
	}
	return slices.ContainsFunc(destinations(l.own), func(text string) bool {
		return mentions(subscripts.ReplaceAllString(text, ""), word(name)+`\s*(?:[^-\s]|-[^>]|$)`)
	})
}

// pass reports whether an array is named on the way to the access.
func (l sourceLines) pass(array *part) bool {
	pattern := word(array.name)
	if array.isMember && mentions(l.own, pattern+`\s*\[`) { // a method needs no more
		return true
	}
	if array.isMember {
		pattern = `(?:\.|->)\s*` + pattern + `|(?:cpy|cat|move|set|printf)\s*\(\s*` + pattern
	}
	return slices.ContainsFunc(l.all, func(line string) bool { return mentions(line, pattern) })
}

// fills reports whether the access's line writes to an array, or an inlined call on the way to it is given that.
func (l sourceLines) fills(array *part) bool {
	pattern := word(array.name)
	if slices.ContainsFunc(destinations(l.own), func(text string) bool {
		return mentions(subscripts.ReplaceAllString(text, ""), pattern+`\s*(?:$|\+|\))`)
	}) {
		return true
	}
	return slices.ContainsFunc(l.inlined[1:], func(line string) bool { return mentions(line, `[(,.>]\s*`+pattern+`\s*[,)]`) })
}

// spells reports whether a line has a constant that may be some value.
func spells(line string, value uint64) bool {
	if line = subscripts.ReplaceAllString(line, ""); value == 0 {
		return zeroLiteral.MatchString(line)
	}
	return anyLiteral.MatchString(line)
}

// nullReturn returns the first line from one on at which its function returns a null pointer, or 0.
func (w *inquiry) nullReturn(path string, first int) int {
	const longest = 60
	for n := first; n != 0 && n < first+longest; n++ {
		switch line := w.line(path, n); {
		case returnsNull.MatchString(line):
			return n
		case strings.HasPrefix(line, "}"):
			return 0
		}
	}
	return 0
}
