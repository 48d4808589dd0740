package cheader

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

type macro struct {
	dwarf.Definition
	own     bool   // the place's source file has it
	omitted string // why it is not defined
}

// macrosOf returns the macros of the program's own files: those of a place as they are there, and those on which all other files agree.
func macrosOf(modules []*debuginfo.Module, own []*dwarf.Unit, place *debuginfo.Place, x *names) (macros []*macro) {
	units := slices.Clone(own)
	for _, m := range modules {
		units = append(units, m.DWARF().Units()...)
	}
	byName := map[string]*macro{}
	for i, u := range units {
		for _, d := range lastDefinitions(u, place, i < len(own)) {
			switch known := byName[d.Name]; {
			case known == nil:
				byName[d.Name] = &macro{Definition: d, own: i < len(own)}
				macros = append(macros, byName[d.Name])
			case known.Text != d.Text:
				x.clashing[d.Name] = true
			}
		}
	}
	for _, m := range macros {
		m.omitted = x.objection(m)
	}
	return macros
}

// lastDefinitions returns the macros that a unit has at its end. In the place's own unit, what one is on that line comes first.
func lastDefinitions(u *dwarf.Unit, place *debuginfo.Place, own bool) (last []dwarf.Definition) {
	index := map[string]int{}
	for _, d := range u.Definitions(func(path string) bool { return !isSystemPath(path) }) {
		i, again := index[d.Name]
		if !again {
			index[d.Name] = len(last)
			last = append(last, d)
			continue
		}
		last[i] = d
		if own {
			file, line := place.Line()
			if there := u.Macro(d.Name, file, line); there != "" {
				last[i].Text = there
			}
		}
	}
	return slices.DeleteFunc(last, func(d dwarf.Definition) bool { return d.Text == "" })
}

// configuration matches the macros that would change the system's headers which are included later, or ours.
var configuration = regexp.MustCompile(`^(NDEBUG|_\w+_SOURCE\w*|_\w+_BITS|__\w+__|__USE_\w+|CQCT_\w+|cqct_\w+)$`)

func isControl(c rune) bool { return unicode.IsControl(c) && c != '\t' }

// objection says why a macro cannot be defined, or returns "".
func (x *names) objection(m *macro) string {
	name := m.Name
	_, systems := x.macros[name]
	takesArguments := strings.HasPrefix(m.Text, name+"(")
	clashes := func(word string) bool { return x.clashing[word] }
	switch {
	case !isIdentifier(name) || strings.ContainsFunc(m.Text, isControl) || strings.HasSuffix(m.Text, `\`):
		return "it is damaged"
	case keywords[name] || cxxKeywords[name] || invariants[name] || configuration.MatchString(name):
		return "that name is reserved"
	case systems || x.system.ordinary[name]:
		return "the system has that name too"
	case x.ordinary[name] && (!m.own || !takesArguments), !takesArguments && (x.tags[name] || x.members[name]):
		return "something else has that name"
	case m.own:
		return ""
	case x.clashing[name]:
		return "the source files differ on it"
	case slices.ContainsFunc(words(m.Text), clashes):
		return "it uses a name on which the source files differ"
	case !takesArguments && name == strings.ToLower(name):
		return "it could be taken for a variable"
	}
	return ""
}

func (w *printer) macros(macros []*macro) {
	for _, m := range macros {
		if m.omitted != "" {
			fmt.Fprintln(&w.defines, comment("The macro "+m.Name+" is left out: "+m.omitted))
		} else {
			fmt.Fprintf(&w.defines, "#ifndef %s\n#define %s\n#endif\n", m.Name, strings.TrimSpace(m.Text))
		}
	}
}
