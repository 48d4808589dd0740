package engine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/testbed"
)

type hit struct {
	offset  int64
	element int32
}

func collect(hits *[]hit) Watcher {
	return func(offset int64, element int32) { *hits = append(*hits, hit{offset, element}) }
}

func machine(t testing.TB, n *automata.Network, o Options) *Machine {
	m, err := New(n, n.Reporting(), o)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// TestEnginesAgree cuts the input at random, and holds every engine to the stepper's reports and states.
func TestEnginesAgree(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 1))
		n, in := automatatest.Network(r), automatatest.Input(r, 1+r.IntN([]int{40, 400, 13000}[seed%3]))
		cuts := []int{0, len(in), r.IntN(len(in)), r.IntN(len(in)), min(len(in), r.IntN(70))}
		slices.Sort(cuts)
		cuts = slices.Compact(cuts)
		var want []hit
		var states []*automata.State
		newlines := seed%10 == 0
		for _, engine := range append(Engines(), "") {
			var got []hit
			m := machine(t, n, Options{Engine: engine, Threads: 1 + r.IntN(3), Newlines: newlines})
			for i, end := range cuts[1:] {
				m.Run(in[cuts[i]:end], end == len(in), collect(&got))
				if engine == "reference" {
					want, states = got, append(states, m.State().Clone())
				} else if !m.State().Equal(states[i]) {
					t.Fatalf("seed %d, engine %q: state %v, want %v", seed, engine, m.State(), states[i])
				}
				if r.IntN(2) == 0 && !newlines {
					m.Restore(states[i])
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d, engine %q: %d reports differ from the stepper's %d", seed, engine, len(got), len(want))
			}
		}
		var got []hit
		err := machine(t, n, Options{Newlines: newlines}).Stream(iotest.HalfReader(bytes.NewReader(in)), collect(&got), func() error { return nil })
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("seed %d, streamed: %v; %d reports, want %d", seed, err, len(got), len(want))
		}
	}
}

// TestSlices holds threads that divide the input to one that reads all of it, on networks that forget.
func TestSlices(t *testing.T) {
	sliced := 0
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 3))
		n := automatatest.Network(r)
		many := machine(t, n, Options{Threads: 2 + r.IntN(2)})
		if _, ok := many.workers[0].parts[0].(*slicer); !ok {
			continue
		}
		sliced++
		one, in := machine(t, n, Options{}), automatatest.Input(r, 3*sliceBytes+r.IntN(sliceBytes))
		many.chunk = maxChunk
		var got, want []hit
		cut := sliceBytes + r.IntN(sliceBytes)
		for _, piece := range [][]byte{in[:cut], in[cut:]} {
			many.Run(piece, false, collect(&got))
			if one.Run(piece, false, collect(&want)); !many.State().Equal(one.State()) || !slices.Equal(got, want) {
				t.Fatalf("seed %d: state %v and %d reports, want %v and %d", seed, many.State(), len(got), one.State(), len(want))
			}
		}
	}
	if sliced < 10 {
		t.Errorf("only %d networks were sliced", sliced)
	}
}

func TestCounterModes(t *testing.T) {
	for mode, want := range [][]int64{automata.Pulse: {1, 7}, automata.Latch: {1, 2, 3, 4, 7}, automata.Roll: {1, 4, 7}} {
		n := &automata.Network{Elements: []automata.Element{
			{Set: automata.Byte('a'), Start: automata.EveryByte, Out: []automata.Edge{{To: 2}}},
			{Set: automata.Byte('z'), Start: automata.EveryByte, Out: []automata.Edge{{To: 2, Reset: true}}},
			{Kind: automata.Counter, Target: 2, Mode: automata.Mode(mode), Report: true}}}
		if err := n.Check(); err != nil {
			t.Fatal(err)
		}
		var got []int64
		machine(t, n, Options{Engine: "reference"}).Run([]byte("aaxaazaa"), true, func(offset int64, _ int32) { got = append(got, offset) })
		if !slices.Equal(got, want) {
			t.Errorf("mode %d reports %v, want %v", mode, got, want)
		}
	}
}

// TestExplosiveRules has more subsets than any DFA can hold, so the splitter must give way.
func TestExplosiveRules(t *testing.T) {
	p, err := format.ReadRules("r", []byte("(ab)+a[ab]{18}c\n(ba)+b[ab]{19}c\n(ab)+c"), nil)
	if err != nil {
		t.Fatal(err)
	}
	r, in := rand.New(rand.NewPCG(1, 1)), make([]byte, 300000)
	for i := range in {
		in[i] = "abc"[r.IntN(201)/100]
	}
	var got, want []hit
	m := machine(t, p.Net, Options{})
	m.Run(in, true, collect(&got))
	machine(t, p.Net, Options{Engine: "reference"}).Run(in, true, collect(&want))
	if len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("%d reports, want %d", len(got), len(want))
	}
	if m.workers[0].parts[0].(*splitter).dfa != nil {
		t.Error("the DFA was never split")
	}
}

var zoo = []struct {
	name, hash  string
	activations int
}{
	{"hamming", "7a072786c8e917036ff7d87aa80a67e047e596b8c54181cac0077155a91a5cf5", 2850514},
	{"levenshtein", "8cbb1ff96b447bc46c8578bc1567e9ebc9038f64445b7fcf83e47703454e4de6", 1142508},
	{"poweren", "f37c8f0231de58ad406d3f7ad700bcd0a760b3027488d3438f677bbcf6c5a956", 158550},
	{"dotstar", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", 445988},
	{"seqcount", "78a896c02d172c922a33f0df9491de82b148bc3f1cc68a9d4990ff11ffde808b", 614534},
}

func loadZoo(t testing.TB, name string) (*automata.Network, []byte) {
	base := filepath.Join(cmp.Or(os.Getenv("CQCT_AUTOMATA"), filepath.Join(testbed.Root(), "..", "shared", "data", "automata")), name)
	text, err := format.ReadText(base + ".anml.gz")
	if err != nil {
		t.Skip("needs the benchmark automata: ", err)
	}
	n, err := format.ReadANML(text, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	f, err := format.Open(base + ".input.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	in, err := io.ReadAll(f)
	if err != nil {
		t.Fatal(err)
	}
	return n, in
}

// TestZoo holds every engine to VASim's results on five automata that are kept outside the tree.
// The stepper's pass over the whole input takes minutes, so it runs only under CQCT_SLOW=1.
func TestZoo(t *testing.T) {
	for _, z := range zoo {
		t.Run(z.name, func(t *testing.T) {
			t.Parallel()
			n, in := loadZoo(t, z.name)
			for _, engine := range append(Engines(), "") {
				if engine != "" && testbed.Racing() { // one engine has no races, and the detector makes it twenty times slower
					continue
				}
				if engine == "literal" { // the default uses it wherever it can run
					continue
				}
				var hits []hit
				m, activations := machine(t, n, Options{Engine: engine}), 0
				for i := range 10000 {
					m.Run(in[i:i+1], false, collect(&hits))
					high := m.State().High
					activations += high.Len()
					for _, k := range n.Logic {
						if high.Has(k) {
							activations--
						}
					}
				}
				if activations != z.activations {
					t.Errorf("engine %q: %d activations, want %d", engine, activations, z.activations)
				}
				if engine == "reference" && os.Getenv("CQCT_SLOW") == "" {
					continue
				}
				m.Run(in[10000:], true, collect(&hits))
				slices.SortFunc(hits, func(a, b hit) int {
					return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(n.Elements[a.element].ID, n.Elements[b.element].ID))
				})
				var lines []byte
				for _, h := range hits {
					lines = fmt.Appendln(lines, h.offset, n.Elements[h.element].ID)
				}
				if hash := fmt.Sprintf("%x", sha256.Sum256(lines)); hash != z.hash {
					t.Errorf("engine %q: %d reports with hash %s", engine, len(hits), hash)
				}
			}
		})
	}
}

func BenchmarkZoo(b *testing.B) {
	for _, z := range zoo {
		b.Run(z.name, func(b *testing.B) {
			n, in := loadZoo(b, z.name)
			for _, engine := range Engines()[1:] {
				b.Run(engine, func(b *testing.B) {
					m := machine(b, n, Options{Engine: engine})
					b.SetBytes(int64(len(in)))
					for b.Loop() {
						m.Restore(n.NewState())
						m.Run(in, true, func(int64, int32) {})
					}
				})
			}
		})
	}
}
