package check

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
)

// An optimiser keeps one copy of stores that are alike, be they at the ends of two paths, in two whole
// branches or in two functions. The debug info gives that copy one line, and says nothing of the others.

// merged reports whether a suspect's instruction may also be another line's.
func (v *interval) merged(s *suspect) bool {
	if s.foreign || len(s.instructions) == 0 || s.instructions[0] == 0 {
		return false
	}
	place := v.t.Program.PlaceAt(s.instructions[0])
	return place.Function().Optimised() && (place.MayBeShared() || hasLostTwin(place, s))
}

var (
	memberName  = regexp.MustCompile(`(\.?)(\w+)(\[\d*\])*$`)
	declaration = regexp.MustCompile(`^\s*(\w+)[\s*]+\w`)
	comment     = regexp.MustCompile(`//.*|/\*.*?(\*/|$)`)
)

// hasLostTwin reports whether the source has a line with no code that is like a suspect's, or one
// that has left no trace and assigns to the same field. Without the source it may have.
func hasLostTwin(place *debuginfo.Place, s *suspect) bool {
	text, err := os.ReadFile(s.source.file)
	lines := strings.Split(string(text), "\n")
	if err != nil || s.source.line < 1 || s.source.line > len(lines) {
		return true
	}
	bare := func(line string) string { return strings.TrimSpace(comment.ReplaceAllString(line, "")) }
	own, coded := bare(lines[s.source.line-1]), place.Lines(s.source.file)
	assigns := assignmentTo(s.field.name)
	for i, line := range lines {
		hasCode, known := coded[i+1]
		if hasCode || i+1 == s.source.line {
			continue
		}
		line = bare(line)
		if line == own || !known && assigns != nil && assigns.MatchString(line) && !declares(line) {
			return true
		}
	}
	return false
}

// assignmentTo returns what matches C that changes a field, or nil if that has no name.
func assignmentTo(field string) *regexp.Regexp {
	name := memberName.FindStringSubmatch(field)
	if name == nil {
		return nil
	}
	lvalue := `\b` + name[2] + `\b`
	if name[1] != "" {
		lvalue = `(\.|->)\s*` + lvalue
	}
	return regexp.MustCompile(lvalue + `(\[.*\])?\s*(([-+*/%&|^]|<<|>>)?=([^=]|$)|\+\+|--)|(\+\+|--)[\w.>-]*` + lvalue)
}

func declares(line string) bool {
	first := declaration.FindStringSubmatch(line)
	return first != nil && !slices.Contains([]string{"else", "do", "case", "return"}, first[1])
}
