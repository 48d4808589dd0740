package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/testbed"
)

// causeAndStack returns triage's cause, and the functions of the stack at fault.
func causeAndStack(t *testing.T, dir string, target ...string) (cause string, stack []string) {
	t.Helper()
	report := diagnose(t, dir, append([]string{"cqct", "triage", "--json"}, target...)...)
	for _, call := range report.Threads[0].Stack {
		stack = append(stack, call.Function)
	}
	return report.Cause, stack
}

func TestEveryISA(t *testing.T) {
	data, _ := filepath.Abs("testdata/isa")
	want, err := os.ReadFile(filepath.Join(data, "look.want"))
	if err != nil {
		t.Fatal(err)
	}
	for _, a := range arch.All {
		for _, linking := range []string{"-pie", "-static"} {
			t.Run(a.Name+linking, func(t *testing.T) {
				t.Parallel()
				testbed.Need(t, "ptrace", "qemu-"+a.QEMU)
				dir := t.TempDir()
				testbed.Cross(t, dir, a.Triple, linking, filepath.Join(data, "prog.c"), "-o", "prog")
				if got := testbed.Run(t, dir, "cqct", filepath.Join(data, "look.cqct"), "--", "./prog"); got != string(want) {
					t.Errorf("the script printed\n%s", got)
				}
				for how, wantCause := range map[string]string{"crash": "null-dereference", "assert": "assertion", "jump": "bad-jump", "signal": "null-dereference"} {
					if cause, stack := causeAndStack(t, dir, "--", "./prog", how); cause != wantCause || !slices.Contains(stack, "compare") || stack[len(stack)-1] != "main" {
						t.Errorf("%s: the cause is %s, and the stack %s", how, cause, stack)
					}
				}
				checkCores(t, dir, a, linking == "-static")
			})
		}
	}
}

// checkCores causeAndStacks a core of ours and QEMU's own, and has gdb judge the stack.
func checkCores(t *testing.T, dir string, a *arch.Arch, static bool) {
	_, live := causeAndStack(t, dir, "--", "./prog", "crash")
	testbed.Run(t, dir, "cqct", "-e", `target.cont(); target.savecore("saved");`, "--", "./prog", "crash")
	cores := []string{"saved"}
	if a.Link != 0 && a != arch.RISCV64 {
		qemu := exec.Command("sh", "-c", `ulimit -c 40000; exec "$@"`, "sh", "qemu-"+a.QEMU, "-L", "/usr/"+a.Triple, "./prog", "crash")
		qemu.Dir = dir
		_ = qemu.Run() // it crashes
		made, _ := filepath.Glob(filepath.Join(dir, "qemu_prog_*.core"))
		if cores = append(cores, made...); made == nil {
			t.Error("QEMU wrote no core")
		}
	}
	for _, core := range cores {
		if cause, stack := causeAndStack(t, dir, "--core", core); cause != "null-dereference" || !slices.Equal(stack, live) {
			t.Errorf("%s: the cause is %s, and the stack %s and not %s", core, cause, stack, live)
		}
	}
	if static && a.Link != 0 {
		judged := testbed.Run(t, dir, "gdb-multiarch", "-nx", "-batch", "-ex", "echo stack:\\n", "-ex", "bt", "prog", "saved")
		var names []string
		_, judged, _ = strings.Cut(judged, "stack:")
		for _, match := range regexp.MustCompile(`(?m)^#\d+ +(?:0x\w+ in )?(\S+)`).FindAllStringSubmatch(judged, -1) {
			names = append(names, match[1])
		}
		if !slices.EqualFunc(names, live, func(theirs, ours string) bool { return strings.HasPrefix(ours, strings.TrimSuffix(theirs, ".part")) }) {
			t.Errorf("gdb's stack is %s, and ours %s", names, live)
		}
	}
}
