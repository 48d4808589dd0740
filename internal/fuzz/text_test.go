package fuzz

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/automatatest"
	"github.com/cqct/cqct/internal/automata/engine"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/automata/rapid"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/probe"
	probesyntax "github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/testbed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ignore(string) {}

// seedRules adds the code of each "code => result" in the files that match. Outside fuzzing a few will do.
func seedRules(f *testing.F, pattern string) {
	for _, file := range must(filepath.Glob(pattern)) {
		for i, line := range strings.Split(strings.ReplaceAll(string(must(os.ReadFile(file))), "\n\t", " "), "\n") {
			if code, _, ok := strings.Cut(line, " => "); ok && (testbed.Fuzzing() || i%20 == 1) {
				f.Add(code)
			}
		}
	}
}

// FuzzCinquecento has no built-ins, so that what it runs can do no harm. A program may ask for
// any amount of memory, as by doubling a string, so it runs under a cap and must be refused.
func FuzzCinquecento(f *testing.F) {
	seedRules(f, "../builtin/testdata/rules/*.txt")
	if testbed.Fuzzing() {
		must(0, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: 600 << 20, Max: 600 << 20}))
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := interp.New(interp.Config{Stdout: io.Discard, Stderr: io.Discard, Warnings: true})
		m.SetBudget(2000)
		if _, err := m.Run(&syntax.Source{Name: "f", Text: []byte(text)}, true); err != nil && strings.Contains(err.Error(), "runtime error") {
			t.Error(err)
		}
	})
}

func FuzzPlainC(f *testing.F) {
	program := programOf(must(openELF(build(f, "c", "gcc"))))
	for _, seed := range []string{"root->kid[1]->flag != RED && table[2][1] > 0.5", "*(struct node *)((char *)root + 8)", "sizeof(number) ? -'a' : LIMIT(3)", "(int (*)[3])&any.u"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		testbed.Frugal(t, 64)
		_, _ = cexpr.Compile(text, program)
		cxxname.Parse(text)
		cxxname.Canonical(text)
	})
}

// fuzzProbes compiles a script, and runs none of it.
func fuzzProbes(f *testing.F, stap bool) {
	f.Fuzz(func(t *testing.T, text string) {
		testbed.Frugal(t, 512)
		script, err := probe.Parse([]*probesyntax.Source{{Name: "f", Text: text, Stap: stap}}, []string{"f"}, []string{"engine=ptrace"})
		if err != nil {
			return
		}
		tr, err := probe.New(script, probe.Config{Out: io.Discard, Warn: ignore})
		if err == nil {
			_ = tr.Load()
			must(0, tr.Close())
		}
	})
}

func FuzzD(f *testing.F) {
	seedRules(f, "../probe/testdata/d.txt")
	fuzzProbes(f, false)
}

func FuzzSystemTap(f *testing.F) {
	seedRules(f, "../probe/testdata/stap.txt")
	fuzzProbes(f, true)
}

func compileRAPID(text string) (*automata.Program, error) {
	return rapid.Compile("f.ap", format.Lines([]byte(text)), rapid.Options{Warn: ignore, Steps: 50_000})
}

func rapidSeeds() []string {
	seeds := []string{string(must(os.ReadFile("../../examples/automata/hello.ap")))}
	for seed := range uint64(20) {
		seeds = append(seeds, automatatest.Program(rand.New(rand.NewPCG(seed, 3))))
	}
	return seeds
}

func simulate(n *automata.Network) {
	if m, err := engine.New(n, n.Reporting(), engine.Options{}); err == nil {
		m.Run([]byte("abcabc hello world aabbcc"), true, func(int64, int32) {})
	}
}

func FuzzRAPID(f *testing.F) {
	for _, seed := range rapidSeeds() {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		testbed.Frugal(t, 1024)
		if p, err := compileRAPID(text); err == nil {
			simulate(p.Net)
		}
	})
}

// fuzzNetworks also checks that what has been read can be written and read again.
func fuzzNetworks(f *testing.F, read func([]byte, func(string)) (*automata.Network, error), write func(io.Writer, *automata.Network) error) {
	for _, seed := range rapidSeeds() {
		var out bytes.Buffer
		if p, err := compileRAPID(seed); err == nil && write(&out, p.Net) == nil && out.Len() < 6000 {
			f.Add(out.Bytes())
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		testbed.Frugal(t, 256)
		n, err := read(text, ignore)
		if err != nil {
			return
		}
		simulate(n)
		var out bytes.Buffer
		if write(&out, n) == nil {
			if _, err := read(out.Bytes(), ignore); err != nil {
				t.Errorf("%v, in what was written:\n%s", err, &out)
			}
		}
	})
}

func FuzzANML(f *testing.F) { fuzzNetworks(f, format.ReadANML, format.WriteANML) }
func FuzzMNRL(f *testing.F) { fuzzNetworks(f, format.ReadMNRL, format.WriteMNRL) }
