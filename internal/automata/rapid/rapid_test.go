package rapid_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
	"github.com/cqct/cqct/internal/automata/engine"
	"github.com/cqct/cqct/internal/automata/rapid"
)

func compile(text string) (*automata.Program, error) {
	return rapid.Compile("p.ap", strings.Split(text, "\n"), rapid.Options{Warn: func(string) {}})
}

func run(t *testing.T, p *automata.Program, in []byte) (all []report) {
	m, err := engine.New(p.Net, p.Net.Reporting(), engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	reporter := p.Reporter()
	m.Run(in, true, func(offset int64, element int32) {
		reporter.Each(offset, element, func(_ string, in *automata.Instance) { all = append(all, report{offset, in.Line}) })
	})
	return sorted(all)
}

func sorted(all []report) []report {
	slices.SortFunc(all, func(a, b report) int { return cmp.Or(cmp.Compare(a.offset, b.offset), a.line-b.line) })
	return all
}

func TestAgainstInterpreter(t *testing.T) {
	const programs = 1500
	reported := 0
	for seed := range uint64(programs) {
		r := rand.New(rand.NewPCG(seed, 2))
		text := automatatest.Program(r)
		p, err := compile(text)
		if err != nil && strings.Contains(err.Error(), "leads back to it") {
			continue
		} else if err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, text)
		}
		file, _ := rapid.Parse("p.ap", p.Source)
		in := automatatest.Input(r, 80)
		got, want := run(t, p, in), sorted(interpret(file, in))
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d on %q:\n%s\ncompiled    %v\ninterpreted %v", seed, in, text, got, want)
		}
		reported += min(len(want), 1)
	}
	if reported < programs/2 {
		t.Errorf("only %d programs reported anything", reported)
	}
}

func TestPrograms(t *testing.T) {
	for _, c := range []struct{ text, in, want string }{
		{`network() {{ Counter k; foreach (char x : "abc") if (x == input()) k.count(); if (k >= 2) report; }}`, "\xffabx\xfe\xffaxx\xfe", "[4]"},
		{`network() {{ '*' == input(); report; }}`, "\xffa\xff*", "[3]"},
		{`network() {{ while (input() != 'x'); report; }}`, "\xffabx\xffa\xffx", "[3 7]"},
		{`network() { String s = "abcd"; foreach (int i : Integer.range(1, s.length())) { s.charAt(i) == input(); report; } }`, "\xffbcx", "[1 2]"},
		{`network() { String w[] = {"ab", "\x63\n",}; some (String s : w) { foreach (char c : s.sub(0, 2)) c == input(); report; } }`, "\xffc\n\xffab", "[2 5]"},
		{`network() {{ int i = 5; String s = "a"; if (i < s.length() && s.charAt(i) == 'a') ; else '\o141' == input(); report; }}`, "\xffa", "[1]"},
		{`network() {{ int i = 0; either { i = 1; } orelse { i == 1; 'a' == input(); report; } }}`, "\xffa", "[1]"},
		{`network() { whenever (input() == 'a' & ALL_INPUT == input()) { break; report; } }`, "baa", "[1]"},
	} {
		p, err := compile(c.text)
		if err != nil {
			t.Fatal(c.text, err)
		}
		var offsets []int64
		for _, r := range run(t, p, []byte(c.in)) {
			offsets = append(offsets, r.offset)
		}
		if got := fmt.Sprint(offsets); got != c.want {
			t.Errorf("%s reports %s, want %s", c.text, got, c.want)
		}
	}
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"network() {\n  *input() == ' '\n}":                      "p.ap:2:3: there is no unary '*'",
		"network() { report }":                                   "1:20: expected ';', found '}'",
		"network() { int x; x == 1; }":                           "1:20: x has not been set",
		"network() { int x = 1 % 0; }":                           "1:23: the remainder",
		`network() { String s = "a"; s.charAt(1) == input(); }`:  "1:29: index 1 is out of range",
		"network() { false && input() == 'a'; }":                 "1:19: && cannot join a bool and a match",
		"network() { char c = input(); }":                        "expected char, found input()",
		"network() { whenever (true) report; }":                  "this condition is static",
		"network() { Counter c; while (c < 2); }":                "while cannot test a counter",
		"network() { Counter c; whenever (c >= 2) c.reset(); }":  "1:42: a whenever that tests c leads back",
		"macro m() { break; } network() { m(); }":                "1:13: break is not inside",
		"macro m() { m(); } network() { m(); }":                  "limit of 5000 deep",
		"macro a() { b(); } macro b() {} network() { a(); }":     "defined later",
		"network() { while (true); }":                            "1:13: this static loop never ends",
		"network() { int i; while (true) i = 1; }":               "limit of 4000000 steps",
		"network(int n) {}":                                      "1:13: the network needs the argument n",
		"network() { int a, a; }":                                "a is declared twice",
		"network() { /* ":                                        "1:13: this comment never ends",
		"network() { " + strings.Repeat("(", 20000) + "1; }":     "nested more than",
		`network() { String[] w = {"a"}; some (char c : w); }`:   "each item is a String",
		`network() { String[] w = {"a"}; w == w; }`:              "cannot compare an array with an array",
		"macro m(int n) { n == input(); } network() { m('a'); }": "expected int, found a char",
	} {
		if _, err := compile(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.70s: got %v, want %s", text, err, want)
		}
	}
}

// TestEndlessLoopKeepsNothing looks at the memory in use when a loop that makes states is about to reach the limit.
func TestEndlessLoopKeepsNothing(t *testing.T) {
	const text = `network() { int i = 0; while (true) { i = i + 1; 'a' == input(); report; if (i == 100000) debug(i); } }`
	var before, during runtime.MemStats
	measure := func(into *runtime.MemStats) { runtime.GC(); runtime.ReadMemStats(into) }
	measure(&before)
	_, err := rapid.Compile("p.ap", []string{text}, rapid.Options{Steps: 800_000, Warn: func(string) { measure(&during) }})
	if err == nil || during.NumGC == 0 || during.HeapAlloc > before.HeapAlloc+1<<20 {
		t.Errorf("%v; the heap went from %d to %d bytes", err, before.HeapAlloc, during.HeapAlloc)
	}
}
