package debugger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
	"github.com/cqct/cqct/internal/automata/engine"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/automata/rapid"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, p *automata.Program, in []byte) *Session {
	path := filepath.Join(t.TempDir(), "input")
	check(t, os.WriteFile(path, in, 0o644))
	s, err := Open(p, path)
	check(t, err)
	s.stride = minStride
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// programs calls f with seeded random programs that compile.
func programs(n uint64, f func(r *rand.Rand, seed uint64, p *automata.Program)) {
	for seed := range n {
		r := rand.New(rand.NewPCG(seed, 3))
		if p, err := rapid.Compile("p.ap", strings.Split(automatatest.Program(r), "\n"), rapid.Options{Warn: func(string) {}}); err == nil {
			f(r, seed, p)
		}
	}
}

func stops(t *testing.T, s *Session, direction int64) (all []int64) {
	for {
		stop, err := s.Continue(t.Context(), direction)
		if check(t, err); stop != AtBreakpoint {
			return all
		}
		all = append(all, s.Offset())
	}
}

// TestMachineB goes the way that hardware would: B is written out, read back and run, and its reports are given to a session.
func TestMachineB(t *testing.T) {
	stopped := 0
	programs(120, func(r *rand.Rand, seed uint64, p *automata.Program) {
		in := automatatest.Input(r, 600)
		s, where := open(t, p, in), fmt.Sprint(1+r.IntN(len(p.Source)), []string{"", "", " if p == 'b'"}[r.IntN(3)])
		b, err := s.Break(where)
		for ; err != nil; b, err = s.Break(where) {
			if where = fmt.Sprint(1 + r.IntN(len(p.Source))); r.IntN(100) == 0 {
				return
			}
		}
		want, backwards := stops(t, s, 1), []int64(nil)
		if n := len(want); n > 0 && want[n-1] == s.Size-1 {
			backwards = []int64{want[n-1]}
		}
		backwards = append(backwards, stops(t, s, -1)...)
		if slices.Reverse(backwards); !slices.Equal(backwards, want) {
			t.Fatalf("seed %d: stops backwards at %v, forwards at %v", seed, backwards, want)
		}
		check(t, s.Remove(b.ID))

		net, err := MachineB(p, []string{where})
		check(t, err)
		var anml, reports bytes.Buffer
		check(t, format.WriteANML(&anml, net))
		net, err = format.ReadANML(anml.Bytes(), func(text string) { t.Error(text) })
		check(t, err)
		m, err := engine.New(net, net.Reporting(), engine.Options{})
		check(t, err)
		m.Run(in, true, func(offset int64, i int32) { fmt.Fprintln(&reports, offset, net.Elements[i].ID) })
		check(t, os.WriteFile(s.Input+".reports", reports.Bytes(), 0o644))
		_, _, err = s.BreakAtReports(s.Input + ".reports")
		if check(t, err); !slices.Equal(stops(t, s, 1), want) {
			t.Fatalf("seed %d: machine B does not stop at %v for %s", seed, want, where)
		}
		stopped += min(len(want), 1)
	})
	if stopped < 40 {
		t.Errorf("only %d programs stopped", stopped)
	}
}

func TestTimeTravel(t *testing.T) {
	travel := func(r *rand.Rand, seed uint64, p *automata.Program) {
		in := automatatest.Input(r, 1+r.IntN(3000))
		s := open(t, p, in)
		states, stepper := []*automata.State{s.net.NewState()}, automata.NewStepper(s.net)
		for i, c := range in {
			states = append(states, states[i].Clone())
			stepper.Step(states[i+1], c, i == 0, i == len(in)-1)
		}
		for range 10 {
			offset := min(r.Int64N(s.Size*9/8+1), s.Size-1)
			check(t, s.Seek(t.Context(), offset))
			for _, n := range []int64{0, -1, 1} {
				_, err := s.Step(t.Context(), n)
				if offset += n; err != nil || !s.state.Equal(states[offset+1]) {
					t.Fatalf("seed %d: %v; a step of %d gives %v, want %v", seed, err, n, s.state, states[offset+1])
				}
			}
			reports, err := s.Reports(t.Context(), offset, offset)
			check(t, err)
			for _, report := range reports[:min(1, len(reports))] {
				checkPath(t, s, report, states)
			}
			_, err = s.WhyNot(t.Context(), offset)
			check(t, err)
		}
	}
	programs(40, travel)
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 4))
		travel(r, seed, &automata.Program{Net: automatatest.Network(r)})
	}
}

// checkPath holds a report's path to the stepper's states: every link was high, and follows the one before without a gap.
func checkPath(t *testing.T, s *Session, r Report, states []*automata.State) {
	path, err := s.Why(t.Context(), r)
	check(t, err)
	for k, l := range path.Links {
		for offset := l.From; offset <= l.To; offset++ {
			if !states[offset+1].High.Has(l.Element) {
				t.Fatalf("link %d of %v was not high at %d", k, path, offset)
			}
		}
		if k > 0 && l.From-path.Links[k-1].To > 1 || k == len(path.Links)-1 && l.To != r.Offset {
			t.Fatalf("there is a gap at link %d of %v", k, path)
		}
	}
}

func TestInterrupt(t *testing.T) {
	p, err := format.ReadRules("r", []byte("ab"), nil)
	check(t, err)
	s := open(t, p, []byte("xxabxx"))
	check(t, s.Seek(t.Context(), 1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Continue(ctx, 1); !errors.Is(err, context.Canceled) || s.Offset() != 1 {
		t.Errorf("%v at offset %d", err, s.Offset())
	}
}
