package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"text/template"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/cqct/cqct/internal/testbed"
)

var (
	originCount = flag.Int("origins", 28, "how many programs TestOrigins tries")
	originSeed  = flag.Uint64("originseed", 1, "the seed of those")
	originsKept = flag.String("keeporigins", "", "a `directory` in which to keep them")
)

// A faulty is a program with one mistake.
type faulty struct {
	bug, file, source string
	compiler, level   string
	line              int
	kind              string
}

// faultyInput is what the programs read: a byte, a line with a number, and at offset 12 four zeros.
const faultyInput = ">1999999999\n\x00\x00\x00\x00"

func makeFaulty(t *testing.T, parts *txtar.Archive, n int) faulty {
	r := rand.New(rand.NewPCG(*originSeed, uint64(n)))
	named := func(prefix string, cxx bool) (files []txtar.File) {
		return slices.DeleteFunc(slices.Clone(parts.Files), func(f txtar.File) bool {
			return !strings.HasPrefix(f.Name, prefix) || !cxx && strings.HasSuffix(f.Name, "++")
		})
	}
	bugs := named("bug/", true)
	bug := bugs[n%len(bugs)]
	p := faulty{bug: strings.TrimPrefix(bug.Name, "bug/"), file: "p.c", compiler: []string{"gcc", "clang"}[r.IntN(2)], level: []string{"-O0", "-O2"}[r.IntN(2)]}
	cxx := strings.HasSuffix(bug.Name, "++") || r.IntN(8) == 0
	if cxx {
		p.file, p.compiler = "p.cc", map[string]string{"gcc": "g++", "clang": "clang++"}[p.compiler]
	}
	var carriers []string
	var expand func([]byte) string
	expand = func(text []byte) string {
		var out strings.Builder
		err := template.Must(template.New("").Funcs(template.FuncMap{
			"pick":     func(choices ...any) any { return choices[r.IntN(len(choices))] },
			"between":  func(low, high int) int { return low + r.IntN(high-low) },
			"chance":   func() bool { return r.IntN(2) == 0 },
			"rarely":   func() bool { return r.IntN(5) == 0 },
			"inlining": func() string { return []string{"static", "APART"}[r.IntN(2)] },
			"bug":      func() string { return expand(bug.Data) },
			"carriers": func() []string { return carriers },
		}).Parse(string(text))).Execute(&out, nil)
		if err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	for i, all := 0, named("carrier/", cxx); i < 2+n%3; i++ {
		carriers = append(carriers, strings.ReplaceAll(expand(all[r.IntN(len(all))].Data), "@", fmt.Sprint(i)))
	}
	p.source = expand(named("frame", false)[0].Data)
	before, after, _ := strings.Cut(p.source, "// ORIGIN ")
	p.line, p.kind = strings.Count(before, "\n")+1, strings.Fields(after)[0]
	return p
}

// build compiles the program in a directory, and returns a command that runs it under any others.
func (p faulty) build(t *testing.T, dir string, flags []string, under ...string) *exec.Cmd {
	if strings.HasPrefix(p.compiler, "g") {
		flags = append(flags, "-fstack-protector-explicit")
	}
	testbed.Run(t, dir, append([]string{p.compiler, "-g", p.level, "-w", "-pthread", "-o", "p", p.file}, flags...)...)
	argv := slices.Concat(under, []string{"./p"})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(faultyInput)
	return cmd
}

type originStep struct {
	Kind string
	Line int
}

type originReport struct {
	Sure   bool
	Origin *originStep
	Chain  []originStep
}

// TestOrigins has why explain programs whose mistake is known. AddressSanitizer is a second judge of those on the heap.
func TestOrigins(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace", "gcc", "g++", "clang", "clang++")
	parts, err := txtar.ParseFile("testdata/origins.txtar")
	if err != nil {
		t.Fatal(err)
	}
	var failed, right, sure, judged atomic.Int32
	t.Cleanup(func() {
		t.Logf("%d programs failed: the origin was right in %d, and sure in %d; AddressSanitizer agreed on %d", failed.Load(), right.Load(), sure.Load(), judged.Load())
		if 100*right.Load() < 95*failed.Load() {
			t.Error("that is under 95%")
		}
	})
	for n := range *originCount {
		p := makeFaulty(t, parts, n)
		t.Run(fmt.Sprintf("%d-%s", n, p.bug), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			if *originsKept != "" {
				dir = filepath.Join(*originsKept, fmt.Sprint(n))
			}
			if err := errors.Join(os.MkdirAll(dir, 0o777), os.WriteFile(filepath.Join(dir, p.file), []byte(p.source), 0o666)); err != nil {
				t.Fatal(err)
			}
			cmd := p.build(t, dir, nil, "cqct", "why", "--json", "-o", "report.json", "--")
			output, _ := cmd.CombinedOutput() // the status is looked at
			text, _ := os.ReadFile(filepath.Join(dir, "report.json"))
			var report originReport
			if status := cmd.ProcessState.ExitCode(); status == 0 && p.build(t, dir, nil).Run() == nil {
				t.Skip("as this compiler has built it, the mistake does no harm")
			} else if err := json.Unmarshal(text, &report); err != nil || status != 1 {
				t.Fatalf("%s %s: status %d, %v\n%s", p.compiler, p.level, status, err, output)
			}
			failed.Add(1)
			if report.Origin == nil || *report.Origin != (originStep{p.kind, p.line}) {
				t.Logf("%s %s: the origin is %v, and not a %s at line %d", p.compiler, p.level, report.Origin, p.kind, p.line)
				if report.Sure {
					t.Error("a wrong origin is sure")
				}
				return
			}
			right.Add(1)
			if report.Sure {
				sure.Add(1)
			}
			if (p.kind == "free" || p.bug == "heap-overflow") && (*originCount > 100 || n%3 == 0) {
				judged.Add(compareWithSanitizer(t, p, report))
			}
		})
	}
}

// compareWithSanitizer holds the lines of the overflow, the free and the allocation to the innermost of the program's own in
// AddressSanitizer's stacks, but for destructors. It returns 1 if that reports a bug, and otherwise 0.
func compareWithSanitizer(t *testing.T, p faulty, report originReport) int32 {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, p.file), []byte(p.source), 0o666); err != nil {
		t.Fatal(err)
	}
	p.compiler, p.level = map[string]string{"p.c": "gcc", "p.cc": "g++"}[p.file], "-O0"
	output, _ := p.build(t, dir, []string{"-fsanitize=address"}).CombinedOutput() // it is to fail
	if !bytes.Contains(output, []byte("ERROR: AddressSanitizer")) {
		return 0
	}
	for kind, heading := range map[string]string{"overflow": "WRITE of size", "free": "freed by thread", "alloc": "allocated by thread"} {
		stack := regexp.MustCompile(heading + `.*\n(?: +#.*\n)+`).Find(output)
		i := slices.IndexFunc(report.Chain, func(s originStep) bool { return s.Kind == kind })
		switch theirs := regexp.MustCompile(`(?m)^ +#\d+ \S+ in [^~\n]*/p\.cc?:(\d+)`).FindSubmatch(stack); {
		case theirs == nil || kind == "overflow" && p.kind != kind:
		case i < 0:
			t.Errorf("the chain has no %s, which AddressSanitizer has at line %s", kind, theirs[1])
		case fmt.Sprint(report.Chain[i].Line) != string(theirs[1]):
			t.Errorf("the %s is at line %d, and for AddressSanitizer at line %s", kind, report.Chain[i].Line, theirs[1])
		}
	}
	return 1
}
