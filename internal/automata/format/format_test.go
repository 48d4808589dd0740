package format

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
)

// reports returns "OFFSET ID" for each, by the reference stepper.
func reports(n *automata.Network, in []byte, name func(*automata.Element) string) (all []string) {
	state, stepper := n.NewState(), automata.NewStepper(n)
	for at, c := range in {
		stepper.Step(state, c, at == 0, at == len(in)-1)
		for i := range state.High.All() {
			if e := &n.Elements[i]; e.Report && (!e.ReportLast || at == len(in)-1) {
				all = append(all, fmt.Sprintf("%03d %s", at, name(e)))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func TestRoundTrip(t *testing.T) {
	id := func(e *automata.Element) string { return e.ID }
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 5))
		n, in := automatatest.Network(r), automatatest.Input(r, 30)
		want := reports(n, in, id)
		for i := range 3 {
			write, read := func(w io.Writer) error { return WriteANML(w, n) }, ReadANML
			if (int(seed)+i)%2 == 0 {
				write, read = func(w io.Writer) error { return WriteMNRL(w, n) }, ReadMNRL
			}
			var text bytes.Buffer
			err := write(&text)
			if err == nil {
				n, err = read(bytes.ReplaceAll(text.Bytes(), []byte("\n"), []byte("\r\n")), func(text string) { t.Error(text) })
			}
			if err != nil || !slices.Equal(reports(n, in, id), want) {
				t.Fatalf("seed %d: %v; this no longer reports %v:\n%s", seed, err, want, &text)
			}
		}
	}
}

func TestSymbols(t *testing.T) {
	for text, want := range map[string]string{
		"*": "any byte", ".": `[^\n]`, "[.]": "'.'", "[*]": "'*'", "a": "'a'", "^": "'^'", "[": "'['", "[]": "[]", "[^]": "any byte", "A-Cx": "[A-Cx]",
		`[^\x0a\x0d]`: `[^\n\r]`, `[\d]`: "[0-9]", `\s`: `[\t-\r ]`, "[-a]": `[\-a]`, "[a-]": `[\-a]`, `[\]\\]`: `[\\-\]]`, `[\d-z]`: `[\-0-9z]`,
		"[z-a]": "must rise", "{0:3}": "bit patterns", `\xg0`: "two hex digits", `\q`: "unknown escape", "é": "beyond ASCII",
	} {
		set, err := parseSymbols(text)
		if err == nil && set.String() != want || err != nil && (len(want) < 9 || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: %v, %v; want %s", text, set, err, want)
		}
	}
}

func pattern(r *rand.Rand, depth int) string {
	pick := func(all ...string) string { return all[r.IntN(len(all))] }
	switch r.IntN(2 + 4*min(depth, 1)) {
	case 0, 1:
		return pick("a", "b", "a", "b", "(?i:A)", ".", "[^a]", `\s`, "[ab]", "^", "$", "(?m:^)", "(?m:$)", `\b`, `\B`)
	case 2:
		return "(" + pattern(r, depth-1) + ")" + pick("*", "+", "?", "{2}", "{1,3}")
	case 3:
		return "(" + pattern(r, depth-1) + "|" + pattern(r, depth-1) + ")"
	}
	return pattern(r, depth-1) + pattern(r, depth-1)
}

// TestRules asks Go's regexp, for each offset, whether a match ends there.
func TestRules(t *testing.T) {
	matched := 0
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 6))
		rule, in := pattern(r, 3)+pattern(r, 1), make([]byte, 12)
		for i := range in {
			in[i] = "aabb \n"[r.IntN(6)]
		}
		p, err := ReadRules("r", []byte(rule), nil)
		if err != nil && (strings.Contains(err.Error(), "empty string") || strings.Contains(err.Error(), "next byte")) {
			continue
		} else if err != nil {
			t.Fatal(rule, err)
		}
		var want []string
		for at := range in {
			if regexp.MustCompile(fmt.Sprintf(`(?:%s)(?s:.{%d})\z`, rule, len(in)-1-at)).Match(in) {
				want = append(want, fmt.Sprintf("%03d 1", at))
			}
		}
		if got := reports(p.Net, in, func(e *automata.Element) string { return e.Code }); !slices.Equal(got, want) {
			t.Fatalf("%s on %q: %v, want %v", rule, in, got, want)
		}
		matched += min(len(want), 1)
	}
	if matched < 300 {
		t.Errorf("only %d rules matched", matched)
	}
}

func TestRulesAreBytewise(t *testing.T) {
	p, err := ReadRules("r", []byte("é\n(?i)\\xc3\n\n[\\x70-\\xb0]\r\n[^\\x00-\\xc3]\nx.\\251\n(?i)\\303\n\\x{a9}\n\\Q\\xc3\\E\n"), nil)
	if err != nil {
		t.Fatal(err)
	}
	got := strings.Join(reports(p.Net, []byte("x\xc3\xa9\xe3"), func(e *automata.Element) string { return e.Code }), ",")
	if want := "000 4,001 2,001 7,002 1,002 4,002 6,002 8,003 5"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, err := ReadRules("r", []byte(`\x{20ac}`), nil); err == nil || !strings.Contains(err.Error(), `r:1: \x{20ac} is no byte`) {
		t.Errorf("a character of three bytes gave %v", err)
	}
}
