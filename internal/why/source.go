package why

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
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
	nullLiteral = regexp.MustCompile(`\b(?:NULL|nullptr)\b`)
	clearing    = regexp.MustCompile(`\b(?:false|bzero|memset)\b|\{\s*0?\s*\}|'\\0'|[.>](?:reset|clear|release)\s*\(`)
	number      = regexp.MustCompile(`(-\s*)?\b(0[xX][[:xdigit:]]+|\d+)[uUlL]*\b`)
	someLiteral = regexp.MustCompile(`\b(?:\d\w*|true|sizeof|[A-Z][A-Z0-9_]+)\b|['"]`)
	returning   = regexp.MustCompile(`\breturn\b[^;]*`)
	macroUse    = regexp.MustCompile(`\b[A-Z][A-Z0-9_]+\(`)
	aliasing    = regexp.MustCompile(`(\w+)\s*=\s*(?:\([^()]*\))?\s*&?[\w.>\[\]-]+(?:\.|->)\w+(?:\[0\])?\s*[;,]`)
	releasing   = regexp.MustCompile(`(?i)delete|free|release|reset|clear|destroy`)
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
		line := w.expanded(s.stack[i].Path, s.stack[i].Line)
		if s.stack[i].PC == s.stack[s.own].PC {
			lines.inlined = append(lines.inlined, line)
		}
		lines.all = append(lines.all, line)
		lines.all = append(lines.all, w.aliases(s.stack[i].Path, s.stack[i].Line)...)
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

// expanded returns a line, and after it the bodies of the macros with arguments that it uses and its file defines.
func (w *inquiry) expanded(path string, n int) string {
	line := w.line(path, n)
	for _, use := range macroUse.FindAllString(line, -1) {
		for _, earlier := range w.sources[path][:n-1] {
			if _, body, found := strings.Cut(earlier, "define "+use); found {
				line += ";" + body
			}
		}
	}
	return line
}

// aliases returns the statements shortly before a line that point one of its variables at a member.
func (w *inquiry) aliases(path string, n int) (all []string) {
	const reach = 40
	line := w.line(path, n)
	for i := n; i > max(n-reach, 0) && (i == n || !strings.HasPrefix(w.line(path, i), "}")); i-- {
		for _, match := range aliasing.FindAllStringSubmatch(w.line(path, i), -1) {
			if mentions(line, word(match[1])) {
				all = append(all, match[0])
			}
		}
	}
	return all
}

// subscripts reports whether the access's own line takes an element of something with a name.
func (l sourceLines) subscripts(name string) bool { return mentions(l.own, word(name)+`\s*\[`) }

// measures reports whether the access's own line gives it the size of something, or assigns a whole.
func (l sourceLines) measures() bool {
	return sizes.MatchString(l.own) || !filling.MatchString(l.own) && !subscripts.MatchString(l.own) && !strings.Contains(l.own, "++")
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
	if array.isMember && l.subscripts(array.name) { // a method needs no more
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

// copiesTo reports whether the access's line gives a function such as memcpy the address of a member to write to.
func (l sourceLines) copiesTo(member string) bool {
	return slices.ContainsFunc(filling.FindAllStringSubmatch(l.own, -1), func(match []string) bool {
		return mentions(match[1], `&.*(?:\.|->)\s*`+word(member)+`[\s)]*$`)
	})
}

// assigning returns the line near a call's that assigns a literal to a member, or else the call's own.
func (w *inquiry) assigning(call control.Call, member string, l literal) int {
	const reach = 16
	for i := range 2 * reach {
		n := call.Line + (i+1)/2*(i%2*2-1)
		if line := w.line(call.Path, n); (sourceLines{own: line}).names(member, true) && l.in(line) != absent {
			return n
		}
	}
	return call.Line
}

// A literal is a constant that an instruction has made.
type literal struct {
	value   uint64
	size    int
	pointer bool
}

// A spelling says how surely some source has a literal.
type spelling uint8

const (
	absent spelling = iota
	possible
	exact
)

func (l literal) in(text string) spelling {
	text = subscripts.ReplaceAllString(text, "")
	if l.value == 0 && (clearing.MatchString(text) || l.size == 8 && nullLiteral.MatchString(text)) {
		return exact
	}
	for _, match := range number.FindAllStringSubmatch(text, -1) {
		v, err := strconv.ParseUint(match[2], 0, 64)
		if match[1] != "" {
			v = -v
		}
		if err == nil && (v-l.value)&mask(l.size) == 0 && (v != 0 || !l.pointer) {
			return exact
		}
	}
	if someLiteral.MatchString(text) {
		return possible
	}
	return absent
}

// returnsOf returns the lines on which a place's function returns a literal.
func (w *inquiry) returnsOf(p *debuginfo.Place, l literal) (lines []int) {
	const longest = 2000
	if !p.Scope().Valid() {
		return nil
	}
	path, first := p.Scope().Inherited(dwarf.AttrDeclFile).FileOf(), int(p.Scope().Inherited(dwarf.AttrDeclLine).N)
	for n, depth, opened := first, 0, false; n < first+longest && (depth > 0 || !opened); n++ {
		line := w.line(path, n)
		depth, opened = depth+strings.Count(line, "{")-strings.Count(line, "}"), opened || strings.Contains(line, "{")
		if slices.ContainsFunc(returning.FindAllString(line, -1), func(text string) bool { return l.in(text) == exact }) {
			lines = append(lines, n)
		}
	}
	return lines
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
