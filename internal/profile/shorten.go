package profile

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// nesting finds what opens or closes a list of arguments, after what only looks as if it did.
var nesting = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\boperator ?(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|\(anonymous namespace\)|[<>()]`)
})

// elide puts an ellipsis for whatever lies within more than depth pairs of two brackets.
func elide(name, opening, closing string, depth int) string {
	var b strings.Builder
	level, from := 0, 0
	for _, at := range nesting().FindAllStringIndex(name, -1) {
		switch name[at[0]:at[1]] {
		case opening:
			level++
			if level == depth+1 {
				b.WriteString(name[from:at[1]])
				from = at[1]
			}
		case closing:
			if level == depth+1 && at[0] > from {
				b.WriteString("…")
				from = at[0]
			}
			level = max(level-1, 0)
		}
	}
	return b.String() + name[from:]
}

// shortenings returns a name and ever shorter forms of it. A C++ name is told by its last part,
// so it loses its template arguments, the innermost first, then its parameters, and then its outer scopes.
func shortenings(name string) []string {
	forms := []string{name, elide(name, "<", ">", 1), elide(name, "<", ">", 0)}
	rest := elide(forms[2], "(", ")", 0)
	forms = append(forms, rest)
	for strings.Contains(rest, "::") {
		_, rest, _ = strings.Cut(rest, "::")
		forms = append(forms, "…"+rest)
	}
	return slices.Compact(forms)
}
