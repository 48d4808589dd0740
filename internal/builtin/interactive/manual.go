package interactive

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/suggest"
)

// A Manual is the declarations of some libraries, read as documentation.
type Manual []*interp.Library

// fullName is a function's name, or a method's after that of its class.
func fullName(b *interp.Builtin) string {
	name, _, _ := strings.Cut(b.Sig, "(")
	return name
}

// declarations returns a library's functions by name, and then its methods.
func declarations(lib *interp.Library) []*interp.Builtin {
	byName := func(a, b *interp.Builtin) int { return strings.Compare(fullName(a), fullName(b)) }
	all := slices.SortedFunc(slices.Values(lib.Builtins), byName)
	for _, class := range lib.Classes {
		all = append(all, slices.SortedFunc(slices.Values(class.Methods), byName)...)
	}
	return all
}

// Names returns every name of a function or a method.
func (m Manual) Names() (names []string) {
	for _, lib := range m {
		for _, b := range declarations(lib) {
			names = append(names, b.Name(), fullName(b))
		}
	}
	return names
}

// Subjects returns all that Help knows: the names, the classes, and the words of the topics.
func (m Manual) Subjects() []string {
	subjects := m.Names()
	for _, name := range m.Names() {
		if class, _, ok := strings.Cut(name, "."); ok {
			subjects = append(subjects, class)
		}
	}
	for _, lib := range m {
		subjects = append(append(subjects, lib.Topic), strings.Fields(strings.ReplaceAll(lib.Topic, ",", ""))...)
	}
	slices.Sort(subjects)
	return slices.Compact(subjects)
}

// Topics lists the topics, each with a few of its functions.
func (m Manual) Topics() string {
	var text strings.Builder
	for _, lib := range m {
		var names []string
		for _, b := range slices.Concat(lib.Builtins, declarations(lib)) {
			if len(names) < 4 && !slices.Contains(names, fullName(b)) {
				names = append(names, fullName(b))
			}
		}
		fmt.Fprintf(&text, "  %-32s %s\n", lib.Topic, strings.Join(names, ", "))
	}
	return text.String()
}

// Help explains the functions and methods of that name. Failing those, it
// lists the methods of that class, or the topics that have name in their title.
func (m Manual) Help(name string) (string, error) {
	name = strings.TrimSuffix(strings.TrimSpace(name), "()")
	var entries, methods, topics []string
	for _, lib := range m {
		inTitle := name != "" && strings.Contains(" "+strings.ToLower(lib.Topic), " "+strings.ToLower(name))
		for _, b := range declarations(lib) {
			switch {
			case name == b.Name() || name == fullName(b):
				entries = append(entries, entry(b))
			case strings.HasPrefix(fullName(b), name+"."):
				methods = append(methods, b.Sig)
			case inTitle:
				topics = append(topics, b.Sig)
			}
		}
	}
	if methods != nil {
		entries = append(entries, strings.Join(methods, "\n")+"\n")
	}
	switch {
	case entries != nil:
		return strings.Join(entries, "\n"), nil
	case topics != nil:
		return strings.Join(topics, "\n") + "\n", nil
	}
	return "", suggest.Name(fmt.Errorf("there is no help on %s", name), name, slices.Values(m.Subjects()))
}

// Methods lists an object's methods.
func (Manual) Methods(names []string) (string, error) {
	if names == nil {
		return "", errors.New("operand 1 to help must be a name, a procedure or an object with methods")
	}
	return wrap("Methods: "+strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", "), ""), nil
}

// example splits an example into its code and its value.
func example(b *interp.Builtin) (code, result string) {
	at := strings.LastIndex(b.Example, " => ")
	if at < 0 {
		return b.Example, ""
	}
	return b.Example[:at], b.Example[at+len(" => "):]
}

func entry(b *interp.Builtin) string {
	code, result := example(b)
	return fmt.Sprintf("%s\n%s\n    %s\n    => %s\n", b.Sig, wrap(b.Doc, "    "), code, result)
}

// wrap fills the lines of a terminal with text.
func wrap(text, indent string) string {
	const width = 79
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, indent+word)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

var markdown = strings.NewReplacer(`\`, `\\`, "`", "\\`", "*", `\*`, "<", `\<`, "[", `\[`, "_", `\_`)

// Page returns the reference, in Markdown.
func (m Manual) Page() string {
	var page strings.Builder
	page.WriteString("# Built-ins\n\n" +
		"`make docs` writes this page from the declarations that `help(name)` and `cqct help NAME` print.\n" +
		"In a signature, `?` marks an optional parameter and `...` any number of them. A `text` is a string or\n" +
		"a `char` pointer, and a `count` is an integer that is not negative. Each example runs as a test;\n" +
		"`=>` gives its value as `%a` prints it.\n\n")
	for _, lib := range m {
		anchor := strings.NewReplacer(" ", "-", ",", "", ":", "").Replace(strings.ToLower(lib.Topic))
		fmt.Fprintf(&page, "- [%s](#%s)\n", lib.Topic, anchor)
	}
	for _, lib := range m {
		fmt.Fprintf(&page, "\n## %s\n", lib.Topic)
		for _, b := range declarations(lib) {
			fmt.Fprintf(&page, "\n**`%s`** %s\n\n    %s\n", b.Sig, markdown.Replace(b.Doc), strings.ReplaceAll(b.Example, "\n", "\n    "))
		}
	}
	return page.String()
}
