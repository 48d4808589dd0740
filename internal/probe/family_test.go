package probe_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// TestFamily holds that no two processes map the same memory, and that their results add up all the same.
func TestFamily(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	program := filepath.Join(t.TempDir(), "family")
	testbed.Run(t, "testdata", "gcc", "-g", "-O0", "family.c", "-o", program)
	const reports = `pid$target:a.out:report:entry { printf("%d:%d%d ", arg0, arg1, arg2); }`
	const sums = `pid$target:a.out:step:entry { @s = sum(arg0); @u[ustack(1)] = count(); } END { trunc(@u); printa("%@d", @s); }`
	const globals = `long n; pid$target:a.out:step:entry { n++; a[arg0] = n; } END { printf("%d %d", n, a[3]); }`
	for _, c := range []struct {
		name, script, want string
		traps              bool
	}{
		{"aggregation", reports + sums, "0:01 1:01 2:01 3:01 220", false},
		{"globals", reports + globals, "0:01 1:01 2:01 3:01 40 33", true},
		{"trust", "#pragma D option trustchildren\n" + reports + globals, "0:01 1:11 2:11 3:01 40 33", false},
		{"exit in a child", sums + `pid$target:a.out:report:entry /arg0 == 1/ { exit(0); }`, "110", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			got, notes, _ := strings.Cut(trace(c.script, "patch", program), "|")
			if got != c.want || c.traps != strings.Contains(notes, "step have become traps") || !c.traps && notes != "" {
				t.Errorf("got %q with %q, want %q", got, notes, c.want)
			}
		})
	}
}

// TestVforkThenExec holds that a child which has fired a probe in its parent's memory is still traced in its new program.
func TestVforkThenExec(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	program := filepath.Join(t.TempDir(), "vfork")
	testbed.Run(t, "testdata", "gcc", "-g", "-O0", "vfork.c", "-o", program)
	for _, engine := range []string{"ptrace", "patch", "bpf"} {
		t.Run(engine, func(t *testing.T) {
			if engine == "bpf" {
				testbed.Need(t, "bpf")
			}
			const script = `pid$target:a.out:step:entry { printf("%d", arg0); } syscall::execve:entry { printf("x"); }`
			if got := trace(script, engine, program); got != "12x34" {
				t.Errorf("got %q", got)
			}
			const stacks = `pid$target:a.out:step:return /pid != $target/ { ustack(2); }`
			if got := trace(stacks, engine, program); strings.Count(got, "vfork`main+") != 2 {
				t.Errorf("got the stacks %q", got)
			}
		})
	}
}
