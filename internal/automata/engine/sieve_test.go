package engine

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/format"
)

var ruleSets = flag.Uint64("rulesets", 60, "how many random sets of rules TestSieve tries")

// sparseRules returns some rules that are mostly literal, and an input that is full of their pieces.
func sparseRules(r *rand.Rand, size int) (rules string, in []byte) {
	const letters = "abcdeABC01 \n\x00"
	word := func(most int) string {
		text := make([]byte, 1+r.IntN(most))
		for i := range text {
			text[i] = letters[r.IntN(len(letters)-2)]
		}
		return string(text)
	}
	joints := [][2]string{{".*", "xx"}, {"(?s:.*)", "\n"}, {"[^ ]*", ""}, {"[a-c]+", "ab"}, {"[0-9]", "1"}, {".", "\x00"}, {"(?i:ab)", "Ab"}, {"(ab|cde)", "cde"}, {"(de)?", ""}}
	var examples []string
	for range 1 + r.IntN(30) {
		example := "e" + word(14)
		rule := []string{"^", "", "", "", ""}[r.IntN(5)] + example
		for range r.IntN(4) {
			joint, next := joints[r.IntN(len(joints))], word(12)+"d"
			rule += joint[0] + next
			example += joint[1] + next
		}
		rules += rule + []string{"$", "(01)?", "", "", "", ""}[r.IntN(6)] + "\n"
		examples = append(examples, example)
	}
	for len(in) < size {
		example := examples[r.IntN(len(examples))]
		in = append(in, example[:min(len(example), r.IntN(2*len(example)))]...)
		for range r.IntN(2) * r.IntN(200) {
			in = append(in, letters[r.IntN(len(letters))])
		}
	}
	return rules, in
}

func sieveOf(m *Machine) *sieve {
	s, _ := m.workers[0].parts[0].(*sieve)
	return s
}

// TestSieve holds the sieve, with each kernel, to the stepper's reports and to its state at random offsets.
func TestSieve(t *testing.T) {
	searched, reports := uint64(0), 0
	for seed := range *ruleSets {
		r := rand.New(rand.NewPCG(seed, 5))
		rules, in := sparseRules(r, 1+r.IntN(20000))
		p, err := format.ReadRules("r", []byte(rules), func(string) {})
		if err != nil {
			t.Fatal(err)
		}
		var pieces [][]byte
		var states []*automata.State
		var want []hit
		reference := machine(t, p.Net, Options{Engine: "reference"})
		for rest := in; len(rest) > 0; {
			n := min(len(rest), 1+r.IntN([]int{3, 30, 300, 9000}[r.IntN(4)]))
			reference.Run(rest[:n], n == len(rest), collect(&want))
			pieces = append(pieces, rest[:n])
			states = append(states, reference.State().Clone())
			rest = rest[n:]
		}
		for _, k := range kernels() {
			m := machine(t, p.Net, Options{Engine: "literal"})
			s := sieveOf(m)
			if s == nil {
				break
			}
			s.kernel, m.chunk = k, maxChunk
			var got []hit
			for i, piece := range pieces {
				m.Run(piece, i == len(pieces)-1, collect(&got))
				if !m.State().Equal(states[i]) {
					t.Fatalf("seed %d, kernel %s: the state differs at offset %d", seed, k.name, m.Offset())
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d, kernel %s: %d reports differ from the stepper's %d", seed, k.name, len(got), len(want))
			}
			if s.stream == nil && k.name == "bits" {
				searched++
				reports += len(got)
			}
		}
	}
	if searched < *ruleSets*3/4 || reports < 1000 {
		t.Errorf("only %d sets of rules were searched, with %d reports", searched, reports)
	}
}

// TestSieveHandsOver gives the sieve a stretch in which every byte starts a key. A stream must take that, and give the rest back.
func TestSieveHandsOver(t *testing.T) {
	rules := "begin.*the end\n" + strings.Repeat("a", 40) + "\n"
	p, err := format.ReadRules("r", []byte(rules), nil)
	if err != nil {
		t.Fatal(err)
	}
	in := slices.Concat([]byte("-begin"), bytes.Repeat([]byte("a"), 3*blockBytes), make([]byte, 3*restBytes), []byte("the end-"))
	var got, want []hit
	m := machine(t, p.Net, Options{Engine: "literal"})
	for piece := range slices.Chunk(in, cachedBytes) {
		m.Run(piece, false, collect(&got))
	}
	machine(t, p.Net, Options{Engine: "frontier"}).Run(in, false, collect(&want))
	if !slices.Equal(got, want) || want[len(want)-1].offset != int64(len(in)-2) {
		t.Errorf("%d reports, want %d", len(got), len(want))
	}
	if s := sieveOf(m); s.stream == nil || s.rest > 0 {
		t.Errorf("handed over: %t; left for the stream: %d bytes", s.stream != nil, s.rest)
	}
}
