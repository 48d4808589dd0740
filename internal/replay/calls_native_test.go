//go:build linux && amd64

package replay_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/testbed"
)

// A callCase exercises one system call, flag or rule of signals. testdata/calls/calls.h says how one is run.
type callCase struct{ program, name string }

// String names a case by its topic too, as in "files/readv".
func (c callCase) String() string { return filepath.Base(c.program) + "/" + c.name }

// callCases builds the programs of testdata/calls, which last as long as t, and lists their cases.
func callCases(t *testing.T) []callCase {
	t.Helper()
	sources, err := filepath.Glob(filepath.Join(testbed.Root(), "internal", "replay", "testdata", "calls", "*.c"))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	var all []callCase
	for _, source := range sources {
		program := filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".c"))
		testbed.Run(t, dir, "gcc", "-g", "-O0", "-pthread", "-o", program, source)
		for name := range strings.FieldsSeq(testbed.Run(t, dir, program)) {
			all = append(all, callCase{program, name})
		}
	}
	return all
}

// TestCallsNatively shows that what each case expects is what the kernel does when nothing traces it.
func TestCallsNatively(t *testing.T) {
	cases := callCases(t)
	if len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, c.program, c.name)
			cmd.Dir = t.TempDir()
			cmd.WaitDelay = time.Minute
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

			out, err := cmd.CombinedOutput()
			if err != nil {
				if cmd.Process != nil {
					_ = cmd.Cancel() // a case that fails may leave children waiting; usually there are none
				}
				t.Fatalf("%v\n%s", err, out)
			}
			if why, skipped := strings.CutPrefix(string(out), "skip: "); skipped {
				t.Skip(why)
			}
			if string(out) != "ok\n" {
				t.Fatalf("printed %q", out)
			}
		})
	}
}
