package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/template"

	"github.com/cqct/cqct/internal/testbed"
)

var (
	blamePrograms = flag.Int("blame", len(plantedBugs), "how many programs TestBlame writes")
	blameSeed     = flag.Uint64("blameseed", 1, "the seed of TestBlame's programs")
	blameDir      = flag.String("blamedir", "", "a directory in which TestBlame keeps its programs, and builds only those that have changed")
)

// plantedBugs are the variants of testdata/blame/program.tmpl.
var plantedBugs = []string{
	"stray count", "stray weight", "stray link", "index", "memset", "loop", "wrong count", "wrong total", "freed while linked",
	"write after free", "count helper", "weight helper", "missing count", "early return", "moved", "bad copy", "none",
}

// A specimen is a program with one bug, or none, amid honest work on the same fields.
type specimen struct {
	Bug, Lasts           string
	Structure, Container string
	Compiler, Level      string

	Operations    int
	Before, After int    // honest updates in each operation
	Seldom        string // where honest code runs for the first time, in the bad operation
	Amount        int
	Inline        string
	Realloc       bool
	Where         string // a function that is running when the stores are made, or one that has returned

	random *rand.Rand
}

func (s *specimen) STL() bool { return s.Container != "" }

func newSpecimen(number int) *specimen {
	random := rand.New(rand.NewPCG(*blameSeed, uint64(number)))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	s := &specimen{
		Bug: plantedBugs[number%len(plantedBugs)], Lasts: pick("for good", "one hit", "teardown", "crash"),
		Structure: pick("list", "tree", "hash", "STL"), Compiler: pick("gcc", "clang"), Level: pick("-O0", "-O2"),
		Operations: 200 + random.IntN(1000), Before: 1 + random.IntN(3), After: 1 + random.IntN(3), Seldom: pick("", "", "", "", "before", "after"),
		Amount: 1 + random.IntN(3), Inline: pick("static", "APART"), Realloc: random.IntN(2) == 0, random: random,
		Where: pick("operate", "operate", "operate", "inspect"),
	}
	if s.Lasts == "crash" { // inspect's argument is not to be had there
		s.Where = "operate"
	}
	if s.Structure == "STL" && s.Bug == "freed while linked" { // a container's elements are not the program's to free
		s.Structure = "list"
	}
	if s.Structure == "STL" {
		s.Container, s.Structure = pick("vector", "list", "deque", "map", "unordered_map"), "sequence"
		s.Compiler = map[string]string{"gcc": "g++", "clang": "clang++"}[s.Compiler]
	}
	if strings.HasSuffix(s.Container, "map") {
		s.Structure = "map"
	}
	return s
}

// text fills in one of the templates.
func (s *specimen) text(t *testing.T, name string) string {
	all := template.New("").Funcs(template.FuncMap{
		"is":        func(bug string) bool { return s.Bug == bug },
		"structure": func() string { return s.text(t, s.Structure) },
		"walk":      func() string { return s.text(t, s.Structure+" walk") },
		"tally": func() string {
			_, rest, _ := strings.Cut(s.text(t, s.Structure), "static void forget")
			_, rest, _ = strings.Cut(rest, "\n")
			return rest
		},
	})
	var text strings.Builder
	if err := template.Must(all.ParseGlob("testdata/blame/*.tmpl")).ExecuteTemplate(&text, name, s); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

// invariants returns the files that have the same one: in Cinquecento, and in the program's own language.
func (s *specimen) invariants() [2]string {
	if s.STL() {
		return [2]string{"p.cqct", "check.cc"}
	}
	return [2]string{"p.cqct", "check.c"}
}

// build writes the program and its invariant in dir, and returns the source.
func (s *specimen) build(t *testing.T, dir string) string {
	source := fmt.Sprintf("/* %s %s */\n%s", s.Compiler, s.Level, s.text(t, "program.tmpl"))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	built, _ := os.ReadFile(filepath.Join(dir, "built"))
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	write("p.c", source)
	write("p.cqct", s.text(t, "invariant"))
	write(s.invariants()[1], s.text(t, "invariant in C"))
	if string(built) != source {
		testbed.Run(t, dir, s.Compiler, "-g", "-w", s.Level, "p.c", "-o", "p")
		write("built", source)
	}
	return source
}

// arguments returns a seed and an operation with which, by the program's own judgement, the bug does damage.
func (s *specimen) arguments(t *testing.T, dir string) (args []string, when int) {
	const damaged = 7
	for range 200 {
		when = 20 + s.random.IntN(s.Operations-22)
		args = []string{strconv.Itoa(s.random.IntN(1 << 30)), strconv.Itoa(when)}
		judge := exec.Command(filepath.Join(dir, "p"), append(args, "judge")...)
		_ = judge.Run() // damage may also crash it
		tornDown := s.Lasts == "teardown" && when%100 == 99
		if s.Bug == "none" || judge.ProcessState.ExitCode() == damaged && !tornDown {
			return args, when
		}
	}
	t.Fatal("the bug never does damage")
	return nil, 0
}

type blameReport struct {
	Hit     int
	Sure    bool
	Missing *struct{ Line int }
	Stores  []struct {
		Line  int
		Stack []call
	}
}

// blames reports whether the report leads with the marked line. If that calls an honest helper, the first store must be within the call.
func (r *blameReport) blames(source string) bool {
	before, after, _ := strings.Cut(source, "/* bug")
	line := strings.Count(before, "\n") + 1
	switch {
	case r.Missing != nil:
		return r.Missing.Line == line
	case len(r.Stores) == 0:
		return false
	case strings.HasPrefix(after, ": call"):
		return slices.ContainsFunc(r.Stores[0].Stack, func(c call) bool { return c.Line == line && filepath.Base(c.File) == "p.c" })
	}
	return r.Stores[0].Line == line
}

// try checks the program. It fails the test on a wrong verdict, and returns whether the right line is first, and is sure.
func (s *specimen) try(t *testing.T, dir, source, invariant string, args []string, when int) (first, sure bool) {
	cmd := exec.Command("cqct", append([]string{"check", "--json", "--budget", "5m", "--at", s.Where, invariant, "--", "./p"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, _ := cmd.Output()
	what := fmt.Sprintf("%s: %s, %s, %s %s, %s %s, at %s, %s, ./p %s", filepath.Base(dir), s.Bug, s.Lasts, s.Structure, s.Container, s.Compiler, s.Level, s.Where, invariant, strings.Join(args, " "))
	want := 1
	if s.Bug == "none" {
		want = 0
	}
	var r blameReport
	if status := cmd.ProcessState.ExitCode(); status != want || json.Unmarshal(out, &r) != nil {
		t.Fatalf("%s: status %d, want %d\n%s%s", what, status, want, out, &stderr)
	}
	if s.Bug == "none" {
		return false, false
	}
	if r.Hit != when+2 {
		t.Errorf("%s: hit %d, want %d", what, r.Hit, when+2)
	}
	first = r.blames(source)
	if !first && r.Sure {
		t.Errorf("%s: sure of the wrong line, %d", what, r.Stores[0].Line)
	} else if !first {
		t.Logf("%s: another line is first", what)
	}
	return first, r.Sure
}

// TestBlame checks generated programs. Every verdict must be right, a wrong line must never be sure, and the bug's line must be first in 95%.
func TestBlame(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "g++", "clang", "clang++")
	root := *blameDir
	if root == "" {
		root = t.TempDir()
	}
	var mu sync.Mutex
	var damaged, agreed int
	var firsts, sures [2]int
	t.Run("program", func(t *testing.T) {
		for number := range *blamePrograms {
			t.Run(strconv.Itoa(number), func(t *testing.T) {
				t.Parallel()
				s, dir := newSpecimen(number), filepath.Join(root, strconv.Itoa(number))
				source := s.build(t, dir)
				args, when := s.arguments(t, dir)
				var first, sure [2]bool
				for i, invariant := range s.invariants() {
					first[i], sure[i] = s.try(t, dir, source, invariant, args, when)
				}
				mu.Lock()
				defer mu.Unlock()
				count := map[bool]int{true: 1}
				damaged += count[s.Bug != "none"]
				agreed += count[s.Bug != "none" && first[0] == first[1]]
				for i := range first {
					firsts[i] += count[first[i]]
					sures[i] += count[sure[i]]
				}
			})
		}
	})
	for i, language := range []string{"Cinquecento", "C"} {
		t.Logf("in %s: of %d damaged programs, the bug's line is first in %d, and sure in %d", language, damaged, firsts[i], sures[i])
		if misses, allowed := damaged-firsts[i], max(damaged/20, 1); misses > allowed {
			t.Errorf("in %s: another line is first in %d, and may be in %d", language, misses, allowed)
		}
	}
	t.Logf("the two agree in %d", agreed)
}
