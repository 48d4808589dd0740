package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/testbed"
	"github.com/cqct/cqct/internal/triage"
)

// A diagnosis is what the tests read of triage --json.
type diagnosis struct {
	Signal, Address, Cause, Summary string
	Where                           call
	Threads                         []struct {
		ID    int
		Stack []call
	}
	Findings []triage.Finding
}

type call struct {
	Function, File string
	Line           int
}

func diagnose(t *testing.T, dir string, argv ...string) (d diagnosis) {
	t.Helper()
	if out := testbed.Run(t, dir, argv...); json.Unmarshal([]byte(out), &d) != nil {
		t.Fatalf("not JSON: %s", out)
	}
	if log, _ := os.ReadFile(filepath.Join(dir, "log")); strings.Contains(string(log), "cqct:") {
		t.Errorf("%s: %s", argv, log)
	}
	return d
}

func (d diagnosis) String() string {
	lines := []string{d.Cause, d.Summary}
	for _, f := range d.Findings {
		lines = append(lines, f.Text, f.Evidence)
	}
	return strings.Join(lines, "\n\t")
}

// A crash is a function of crash.c, with the comment on its guilty line.
type crash struct {
	args         []string
	line         int
	causes, says string
}

func crashes(t *testing.T, source string) (all []crash) {
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	var name string
	for i, line := range strings.Split(string(text), "\n") {
		if m := regexp.MustCompile(`^CASE (\w+)`).FindStringSubmatch(line); m != nil {
			name = m[1]
		}
		if m := regexp.MustCompile(`// ([a-z|-]+): (.*)`).FindStringSubmatch(line); m != nil {
			if all = append(all, crash{[]string{name}, i + 1, m[1], m[2]}); name == "null" || name == "recurse" {
				all = append(all, crash{[]string{name, "in a thread"}, i + 1, m[1], m[2]})
			}
		}
	}
	return all
}

// TestTriage has every kind of failure diagnosed as it happens, and from the kernel's core.
func TestTriage(t *testing.T) {
	testbed.Need(t, "ptrace", "cores")
	source, _ := filepath.Abs("testdata/triage/crash.c")
	for _, compiler := range []string{"gcc -O0", "gcc -O2", "clang -O2", "gcc -O2 -m32"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			testbed.Run(t, dir, append(strings.Fields(compiler), "-g", "-w", "-pthread", source, "-o", "crash")...)
			for _, c := range crashes(t, source) {
				if strings.Contains(compiler, "-m32") && slices.Contains([]string{"handled", "ascii", "freed"}, c.args[0]) {
					continue // these depend on the layouts of x86-64
				}
				run := append([]string{"env", "TEXT=abcdefghijklmnop", "sh", "-c", `ulimit -s 1024; exec cqct triage --json -- ./crash "$@" 2>log`, "sh"}, c.args...)
				c.judge(t, diagnose(t, dir, run...))
				if c.causes != triage.Deadlock && compiler != "clang -O2" {
					run[4] = `ulimit -s 1024; ulimit -c unlimited; ./crash "$@"; exec cqct triage --json --core core 2>log`
					c.judge(t, diagnose(t, dir, run...))
				}
			}
		})
	}
}

// TestTriageUnderQEMU has those that need to know the machine's system calls, or how it divides.
func TestTriageUnderQEMU(t *testing.T) {
	source, _ := filepath.Abs("testdata/triage/crash.c")
	for _, a := range []*arch.Arch{arch.ARM, arch.ARM64, arch.RISCV64, arch.MIPS64} {
		t.Run(a.Name, func(t *testing.T) {
			t.Parallel()
			testbed.Need(t, "qemu-"+a.QEMU)
			dir, names := t.TempDir(), []string{"raised", "cycle", "self", "orphan", "joined", "twice"}
			if a == arch.MIPS64 { // the others do not trap
				names = append(names, "divide")
			}
			testbed.Cross(t, dir, a.Triple, "-pie", source, "-o", "crash")
			for _, c := range crashes(t, source) {
				if slices.Contains(names, c.args[0]) {
					c.judge(t, diagnose(t, dir, "cqct", "triage", "--json", "--timeout", "1m", "--", "./crash", c.args[0]))
				}
			}
		})
	}
}

func (c crash) judge(t *testing.T, d diagnosis) {
	t.Helper()
	if !slices.Contains(strings.Split(c.causes, "|"), d.Cause) || !regexp.MustCompile("(?s)"+c.says).MatchString(d.String()) {
		t.Errorf("%s: want %s and %q in\n\t%s", c.args, c.causes, c.says, d)
	}
	inFirst := slices.ContainsFunc(d.Threads[0].Stack, func(f call) bool { return f == d.Where })
	if (d.Where.Line != c.line || !inFirst) && c.args[0] != "smash" {
		t.Errorf("%s: want line %d, got %v and the first stack %v", c.args, c.line, d.Where, d.Threads[0].Stack)
	}
}
