package syntax

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A macro is SystemTap's @define.
type macro struct {
	params []string
	body   string
}

var (
	definition = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^@define\s+(\w+)\s*(?:\(([\w\s,]*)\))?\s*%\(`) })
	use        = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^@(\w+)`) })
)

// preprocess expands SystemTap's macros and conditionals in place. Lines keep their numbers.
func (p *parser) preprocess() {
	macros := map[string]macro{}
	replace := func(start, end int, with string) {
		text := p.src.Text
		p.src.Text, p.at = text[:start]+with+text[end:], start
	}
	for steps := 0; p.inert(); {
		start, rest := p.at, p.rest()
		if rest[0] != '@' && !strings.HasPrefix(rest, "%(") {
			p.at++
			continue
		}
		if steps++; steps > 10000 || len(p.src.Text) > MaxSource {
			p.failAt(start, "macros expand without end")
		}
		if d := definition().FindStringSubmatch(rest); d != nil {
			p.at += len(d[0])
			marks := p.marks(start, "%(", "%)")
			macros[d[1]] = macro{strings.Fields(strings.ReplaceAll(d[2], ",", " ")), p.oneLine(start+len(d[0]), marks[0])}
			replace(start, marks[0]+2, blank(p.src.Text[start:marks[0]+2]))
		} else if u := use().FindStringSubmatch(rest); u != nil && macros[u[1]].body != "" {
			p.at += len(u[0])
			body := p.applied(macros[u[1]], start)
			replace(start, p.at, body+strings.Repeat("\n", strings.Count(p.src.Text[start:p.at], "\n")))
		} else if rest[0] == '%' {
			p.at += 2
			marks := p.marks(start, "%(", "%)", "%?", "%:")
			if len(marks) < 2 {
				p.failAt(start, "a conditional is %%( test %%? yes %%: no %%)")
			}
			end := marks[len(marks)-1] + 2
			from, to := end, end
			if p.holds(start+2, marks[0]) {
				from, to = marks[0]+2, marks[1]
			} else if len(marks) > 2 {
				from, to = marks[1]+2, marks[2]
			}
			replace(start, end, blank(p.src.Text[start:from])+p.src.Text[from:to]+blank(p.src.Text[to:end]))
		} else {
			p.at++
		}
	}
	p.at = 0
}

// inert passes over comments and strings, and reports whether any text is left.
func (p *parser) inert() bool {
	for p.skip(); p.rest() != ""; p.skip() {
		switch rest := p.rest(); {
		case rest[0] == '"':
			p.quoted()
		case strings.HasPrefix(rest, "$#"), strings.HasPrefix(rest, "@#"):
			p.at += 2
		default:
			return true
		}
	}
	return false
}

// marks returns the places of the separators in the brackets that were just opened, and last that of their end.
func (p *parser) marks(start int, open, end string, separators ...string) (found []int) {
	for depth := 0; p.inert(); p.at++ {
		starts := func(s string) bool { return strings.HasPrefix(p.rest(), s) }
		switch {
		case starts(open), open == "(" && starts("["):
			depth++
		case starts(end) && depth == 0:
			return append(found, p.at)
		case starts(end), open == "(" && starts("]"):
			depth--
		case depth == 0 && slices.ContainsFunc(separators, starts):
			found = append(found, p.at)
		}
	}
	p.failAt(start, "%s has no matching %s", open, end)
	return nil
}

// oneLine returns part of the text without its comments and line ends.
func (p *parser) oneLine(from, to int) string {
	b := []byte{' '}
	for p.at = from; p.at < to; {
		before := p.at
		if p.skip(); p.at > before {
			b = append(b, ' ')
			continue
		}
		if p.rest()[0] == '"' {
			p.quoted()
		} else {
			p.at++
		}
		b = append(b, p.src.Text[before:p.at]...)
	}
	return string(b)
}

// applied reads a macro's arguments, and returns its body with them in place.
func (p *parser) applied(m macro, start int) string {
	if len(m.params) == 0 {
		return m.body
	}
	if p.skip(); !strings.HasPrefix(p.rest(), "(") {
		p.failAt(start, "the macro takes %d arguments", len(m.params))
	}
	p.at++
	from := p.at
	marks := p.marks(start, "(", ")", ",")
	if len(marks) != len(m.params) {
		p.failAt(start, "the macro takes %d arguments", len(m.params))
	}
	args := map[string]string{}
	for i, to := range marks {
		args["@"+m.params[i]], from = p.oneLine(from, to), to+1
	}
	p.at = from
	return regexp.MustCompile(`"(\\.|[^"])*"|@\w+`).ReplaceAllStringFunc(m.body, func(name string) string { return cmp.Or(args[name], name) })
}

// holds evaluates the test of a conditional: comparisons joined by && and ||.
func (p *parser) holds(from, to int) bool {
	test := newParser(&Source{Name: p.src.Name, Text: blank(p.src.Text[:from]) + p.src.Text[from:to], Stap: true}, p.operands)
	test.file = p.file
	test.next()
	return decide(test.expr())
}

func decide(n *Node) bool {
	if n.Kind != Binary {
		Fail(n.Pos, "the test of a conditional must compare two things")
	}
	switch n.Text {
	case "&&":
		return decide(n.Kids[0]) && decide(n.Kids[1])
	case "||":
		return decide(n.Kids[0]) || decide(n.Kids[1])
	}
	a, b := n.Kids[0], n.Kids[1]
	order := cmp.Or(cmp.Compare(int64(a.N), int64(b.N)), strings.Compare(a.Text, b.Text))
	if a.Kind == Int {
		order = cmp.Compare(int64(a.N), int64(b.N))
	}
	if a.Kind == Name {
		fact := fact(a)
		order = slices.Compare(numbers(fact), numbers(b.Text))
		if same, _ := path.Match(b.Text, fact); n.Text == "==" || n.Text == "!=" {
			return same == (n.Text == "==")
		}
	}
	return strings.Contains([]string{"< <= !=", "<= == >=", "> >= !="}[order+1]+" ", n.Text+" ")
}

func fact(n *Node) string {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	whole := strings.TrimSpace(string(release))
	version, _, _ := strings.Cut(whole, "-")
	value, ok := map[string]string{"kernel_v": version, "kernel_vr": whole, "arch": "x86_64", "systemtap_v": "4.8", "runtime": "kernel", "systemtap_privilege": "stapdev"}[n.Text]
	if !ok {
		Fail(n.Pos, "a conditional cannot test %s", n.Text)
	}
	return value
}

func numbers(version string) (parts []int) {
	for _, digits := range strings.FieldsFunc(version, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		parts = append(parts, n)
	}
	return parts
}
