package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

var workerRounds = flag.Int("workers", 1, "plant a bug this often for each manner of working together")

// A workersRun is one run of testdata/search/workers.c.
type workersRun struct {
	manner, wrapper           string
	threads, operations, when int
}

type workersReport struct {
	Stack           []struct{ Args map[string]string }
	Holds           *bool
	Hit, Hits, Pid  int
	Window, Message string
	Stores          []struct {
		Line, Thread, Pid int
		Guilty            bool
	}
}

// TestFindsBugsAmongThreads plants a bug at a random operation, up to the one before the last hit, of threads and processes that work together.
func TestFindsBugsAmongThreads(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "make")
	source, _ := filepath.Abs("testdata/search/workers.c")
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(text), "/* damage */")
	line, random := strings.Count(before, "\n")+1, rand.New(rand.NewPCG(17, 4))
	for _, level := range []string{"-O0", "-O2"} {
		program := filepath.Join(t.TempDir(), "workers")
		testbed.Run(t, ".", "gcc", "-g", level, "-fopenmp", "-pthread", source, "-o", program)
		for i, manner := range strings.Fields(strings.Repeat("mutex condition spinning openmp idle forked shared ", *workerRounds)) {
			run := workersRun{manner: manner, wrapper: []string{"", "sh", "make"}[random.IntN(3)], threads: 2 + random.IntN(7), operations: 200}
			run.when = random.IntN(run.operations - 1)
			switch random.IntN(6) {
			case 0:
				run.when = run.operations - 2
			case 1:
				run.when = -1
			}
			t.Run(fmt.Sprint(level, "/", i, run), func(t *testing.T) {
				t.Parallel()
				run.check(t, program, strings.TrimSuffix(source, "c")+"cqct", line)
				run.check(t, program, strings.TrimSuffix(source, ".c")+"_check.c", line)
			})
		}
	}
}

func (run workersRun) command(t *testing.T, dir, program string) []string {
	argv := []string{program, run.manner, strconv.Itoa(run.threads), strconv.Itoa(run.operations), strconv.Itoa(run.when)}
	switch run.wrapper {
	case "sh":
		return []string{"sh", "-c", strings.Join(argv, " ") + "; true"}
	case "make":
		if err := os.WriteFile(filepath.Join(dir, "Makefile"), []byte("test:\n\t@"+strings.Join(argv, " ")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		return []string{"make", "-s"}
	}
	return argv
}

func (run workersRun) check(t *testing.T, program, script string, line int) {
	dir := t.TempDir()
	cmd := exec.Command("cqct", append([]string{"check", "--json", "-o", "report", "--at", "operate", script, "--"}, run.command(t, dir, program)...)...)
	cmd.Dir = dir
	out, _ := cmd.CombinedOutput()
	printed := strings.Fields(string(out))
	for i, word := range printed {
		if word != strconv.Itoa(i) {
			t.Fatalf("line %d of the output is %q", i, printed[i:min(i+40, len(printed))])
		}
	}
	var r workersReport
	report, _ := os.ReadFile(filepath.Join(dir, "report"))
	if err := json.Unmarshal(report, &r); err != nil {
		t.Fatal(err)
	}
	if run.when < 0 {
		if cmd.ProcessState.ExitCode() != 0 || r.Hits != run.operations || len(printed) != run.operations {
			t.Fatalf("a sound program printed %d lines, and is reported as %s", len(printed), report)
		}
		return
	}
	var pid, thread int
	culprit, _ := os.ReadFile(filepath.Join(dir, "culprit"))
	if _, err := fmt.Sscan(string(culprit), &pid, &thread); err != nil || cmd.ProcessState.ExitCode() != 1 || len(r.Stores) == 0 {
		t.Fatalf("got %v and %s", cmd.ProcessState, report)
	}
	hit := run.when + 2
	if run.manner == "shared" { // the processes go in turn, and it is the first bad hit of whichever was checked first
		next, _ := strconv.Atoi(r.Stack[0].Args["n"])
		if hit = next/run.threads + 1; next <= run.when || next > run.when+run.threads {
			t.Errorf("operation %d is not its process's first after the damage", next)
		}
	}
	first := r.Stores[0]
	if first.Pid == 0 {
		first.Pid = r.Pid
	}
	if r.Hit != hit || first.Line != line || !first.Guilty || first.Thread != thread || first.Pid != pid {
		t.Errorf("want hit %d, and line %d in thread %d of process %d; got %s", hit, line, thread, pid, report)
	}
}

// TestFindsBugsWithoutXsave runs the search as a user with no rights, on an older kernel and a processor that has only fxsave.
func TestFindsBugsWithoutXsave(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace", "gcc")
	program := filepath.Join(t.TempDir(), "workers")
	testbed.Run(t, "testdata/search", "gcc", "-g", "-O2", "-fopenmp", "-pthread", "workers.c", "-o", program)
	const script = `
mkdir /etc; echo 'nobody:x:65534:65534::/work:/bin/sh' > /etc/passwd; chmod 755 /; chmod 777 /work
for manner in spinning shared; do su nobody -c "cqct check --at operate workers.cqct -- workers $manner 3 12 7" | grep 'broke it'; done
su nobody -c "cqct check --budget 10m --at operate -e 'balanced()' -- workers mutex 3 60 -1" | grep 'holds at'`
	guest := testbed.Guest{CPU: "Westmere", Programs: []string{testbed.Cqct(t), program}, Files: []string{"testdata/search/workers.cqct"}, Script: script, MB: 512}
	if out := guest.Run(t); strings.Count(out, " in skim broke it, changing struct ledger.balance[5] ") != 2 || !strings.Contains(out, "holds at all 60 hits") {
		t.Errorf("got:\n%s", out)
	}
}
