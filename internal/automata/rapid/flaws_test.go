package rapid_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
	"github.com/cqct/cqct/internal/automata/rapid"
)

func TestFlaws(t *testing.T) {
	const never = "warning: this program can never report: "
	for text, want := range map[string][]string{
		"network() {{ 'a' == input(); report; }}":                                            nil,
		"network() { some (int i : Integer.range(0, 3)) { i > 1; 'a' == input(); report; }}": nil,
		"network() {{ 'a' == input(); if (1 > 2) report; report; false; }}":                  nil,
		"network() {{ 'a' == input(); report;\n\"ab\".length() > 2; }}":                      {"2:1: warning: this line is always false"},
		"network() {{\n'a' == input() & 'b' == input();\nreport; }}":                         {"2:1: warning: this line is always false", "3:1: " + never + "no byte leads"},
		"network() {{ Counter k;\nk < 0;\nreport; }}":                                        {"2:1: warning: this line is always false", "3:1: " + never + "no byte leads"},
		"network() {{ 'a' == input();\nif (1 > 2) report; }}":                                {"2:1: warning: this condition is always false", never + "the network leads to none"},
		"macro m() { report; }\nnetwork() {}":                                                {"2:1: " + never + "the network leads to none"},
		"network() { 'a' == input(); }":                                                      {never + "it has no report statement"},
	} {
		var got []string
		_, err := rapid.Compile("p.ap", strings.Split(text, "\n"), rapid.Options{Warn: func(line string) { got = append(got, line) }})
		if err != nil || !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("%s\ngives %q, %v; want %q", text, got, err, want)
		}
	}
}

// TestNeverIsTrue runs the random programs that are said never to report.
func TestNeverIsTrue(t *testing.T) {
	silent := 0
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 7))
		p, err := compile(automatatest.Program(r))
		if err != nil || !slices.ContainsFunc(p.Flaws, func(f automata.Flaw) bool { return f.Fatal }) {
			continue
		}
		silent++
		if got := run(t, p, automatatest.Input(r, 500)); got != nil {
			t.Fatalf("seed %d reports %v", seed, got)
		}
	}
	if silent < 10 {
		t.Errorf("only %d programs were silent", silent)
	}
}
