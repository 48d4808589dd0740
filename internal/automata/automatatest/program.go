package automatatest

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A writer makes up RAPID, one statement a line.
type writer struct {
	*rand.Rand
	text                  strings.Builder
	names                 int
	chars, ints, counters []string
	macros                int
	mayBreak              bool
}

// Program returns the text of a RAPID program. A few have a counter that feeds itself, and so do not compile.
func Program(r *rand.Rand) string {
	w := &writer{Rand: r}
	for range r.IntN(3) {
		w.chars, w.ints, w.counters = []string{"p"}, []string{"n"}, []string{"q"}
		w.line("macro m%d(char p, int n, Counter q) {", w.macros)
		if w.stmt(2); r.IntN(3) == 0 {
			w.line("if (n > 0) m%d('b', n - 1, q);", w.macros)
		}
		w.stmt(1)
		w.line("}")
		w.macros++
	}
	w.chars = nil
	w.line("network() {\nCounter k;")
	for range 1 + r.IntN(2) {
		w.ints, w.counters = nil, []string{"k"}
		w.line("%s", w.pick("{", "{", "whenever (ALL_INPUT == input()) {", "whenever (input() == START_OF_INPUT) {", `some (char top : "ab") {`))
		w.stmt(3)
		w.stmt(2)
		w.line("report;\n}")
	}
	w.line("}")
	return w.text.String()
}

func (w *writer) line(format string, args ...any) { fmt.Fprintf(&w.text, format+"\n", args...) }

func (w *writer) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w *writer) char() string {
	return w.pick(append([]string{"'a'", "'a'", "'b'", "'b'", "'c'", `'\xfe'`, "ALL_INPUT", "START_OF_INPUT"}, w.chars...)...)
}

func (w *writer) int() string {
	return w.pick(append([]string{"0", "1", "2", "7 % 4", "-1"}, w.ints...)...)
}

func (w *writer) combine(depth int, leaf func() string) string {
	switch w.IntN(3 + 3*depth) {
	case 0, 1, 2, 7, 8:
		return leaf()
	case 3:
		return "!(" + w.combine(depth-1, leaf) + ")"
	}
	return "(" + w.combine(depth-1, leaf) + w.pick(" && ", " && ", " || ", " || ", " & ") + w.combine(depth-1, leaf) + ")"
}

func (w *writer) either(a, op, b string) string { return w.pick(a+op+b, b+op+a) }

func (w *writer) match() string {
	return w.combine(2, func() string { return w.either("input()", w.pick(" == ", " != "), w.char()) })
}

func (w *writer) test() string {
	return w.combine(1, func() string {
		return w.either(w.pick(w.counters...), w.pick(" == ", " != ", " < ", " <= ", " > ", " >= "), w.int())
	})
}

func (w *writer) static() string {
	return w.combine(1, func() string { return w.int() + w.pick(" < ", " >= ", " != ") + w.int() })
}

func (w *writer) block(head string, depth int) {
	chars, ints, counters := w.chars, w.ints, w.counters
	w.line("%s {", head)
	for range 1 + w.IntN(2) {
		w.stmt(depth - 1)
	}
	w.line("}")
	w.chars, w.ints, w.counters = chars, ints, counters
}

func (w *writer) stmt(depth int) {
	w.names++
	name := fmt.Sprint("v", w.names)
	switch choice := w.IntN(10 + 11*min(depth, 1)); {
	case choice == 0 || choice == 1:
		w.line("report;")
	case choice == 2 || choice == 3:
		w.line("%s.%s();", w.pick(w.counters...), w.pick("count", "count", "count", "reset"))
	case choice == 4 && w.macros > 0:
		w.line("m%d(%s, %d, %s);", w.IntN(w.macros), w.char(), w.IntN(3), w.pick(w.counters...))
	case choice == 5 && w.mayBreak:
		w.line("break;")
	case choice == 6:
		w.line("Counter %s;", name)
		w.counters = append(w.counters, name)
	case choice == 7 && w.IntN(3) == 0:
		w.line("%s;", w.pick(w.test(), w.static()))
	case choice < 10:
		w.line("%s;", w.match())
	case choice < 13:
		if w.block("if ("+w.pick(w.match(), w.match(), w.test(), w.static())+")", depth); w.IntN(2) == 0 {
			w.block("else", depth)
		}
	case choice < 15:
		w.block("while ("+w.match()+")", depth)
	case choice == 15:
		w.block("either", depth)
		w.block("orelse", depth)
	case choice == 16:
		w.chars = append(w.chars, name)
		w.block(fmt.Sprintf("%s (char %s : %s)", w.pick("foreach", "some"), name, w.pick(`"ab"`, `"aa"`, `"cba"`, `"b"`, `""`)), depth)
		w.chars = w.chars[:len(w.chars)-1]
	case choice == 17:
		w.ints = append(w.ints, name)
		w.line("int %s = 0;\nwhile (%[1]s < 2) {", name)
		w.block("", depth)
		w.line("%s = %[1]s + 1;\n}", name)
	case choice == 18:
		w.block("whenever ("+w.test()+")", depth)
	default:
		outer := w.mayBreak
		w.mayBreak = true
		w.block("whenever ("+w.match()+")", depth)
		w.mayBreak = outer
	}
}
