// Package csource finds in the text of a C or C++ struct what a compiler has left out of its debug info.
package csource

import (
	"os"
	"regexp"
	"strconv"
	"strings"
)

// Lines returns some lines of a file, counting from 1, or "" if it cannot be read.
func Lines(path string, from, to uint64) string {
	const maxSource = 16 << 20
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSource {
		return ""
	}
	text, _ := os.ReadFile(path) // it then has no lines
	lines := strings.SplitAfter(string(text), "\n")
	if from == 0 || from > to || to > uint64(len(lines)) {
		return ""
	}
	return strings.Join(lines[from-1:to], "")
}

// A Member is named with the one before it, whose name may be empty. A struct's First has none before it.
type Member struct {
	Name, Previous string
	First          bool
}

var (
	commentOrLabel = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|::|\b(public|protected|private)\s*:`)
	enumerators    = regexp.MustCompile(`\{[^{};]*\}`)
	literalWidth   = regexp.MustCompile(`:\s*([1-9]\d?)\s*[,;]`)
)

// Declared reports whether some source has a member as a bit-field, and if they can be counted, how many unnamed bits come just before it.
func (m Member) Declared(source string) (isBitfield bool, unnamed int64, counted bool) {
	start := `\{`
	if !m.First {
		start = `\b` + regexp.QuoteMeta(m.Previous) + `\b[^,;]*[,;]`
	}
	text := commentOrLabel.ReplaceAllString(source, " ")
	own, err := regexp.Compile(`\b` + regexp.QuoteMeta(m.Name) + `\s*:`)
	if err != nil {
		return false, 0, false
	}
	opening, err := regexp.Compile(start)
	if err != nil {
		return false, 0, false
	}
	from := opening.FindStringIndex(text)
	if from == nil || !m.First && m.Previous == "" {
		return own.MatchString(text), 0, false
	}
	text = text[from[1]:]
	to := own.FindStringIndex(text)
	if to == nil {
		return false, 0, false
	}
	between := enumerators.ReplaceAllString(text[:to[0]], "")
	widths := literalWidth.FindAllStringSubmatch(between, -1)
	for _, width := range widths {
		n, _ := strconv.ParseInt(width[1], 10, 64) // it has two digits at most
		unnamed += n
	}
	// Whatever else ends a declaration there, such as a macro, may have bits too.
	counted = len(widths) == strings.Count(between, ":") && len(widths) == strings.Count(between, ";")+strings.Count(between, ",")
	return true, unnamed, counted && !strings.Contains(between, "#")
}
