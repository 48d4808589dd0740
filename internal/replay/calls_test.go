//go:build linux && amd64

package replay_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/testbed"
)

// TestCalls records each case twice. From the program's start, it is replayed to the same registers and memory.
// From the case's start, with checkpoints at all moments, it is run back from its end and forwards again.
func TestCalls(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	for _, c := range callCases(t) {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			t.Run("whole", func(t *testing.T) {
				wantOK(t, replaysToSameMemory(t, t.TempDir(), c.program, c.name))
			})
			t.Run("back", func(t *testing.T) {
				dir := t.TempDir()
				travelThrough(t, launch(t, dir, c.program, c.name))
				wantOK(t, string(must(os.ReadFile(filepath.Join(dir, "out")))))
			})
		})
	}
}

func wantOK(t *testing.T, out string) {
	t.Helper()
	if out != "ok\n" && !strings.HasPrefix(out, "skip: ") {
		t.Errorf("the program printed %q", out)
	}
}

func travelThrough(t *testing.T, target *control.Target) {
	t.Helper()
	within(t, target)
	begins := must(target.At("case_begins", nil))
	if must(control.Run(target)).Kind != control.Stopped { // it was skipped
		return
	}
	must(0, begins.Remove())
	goBackAndForth(t, target, 2*time.Millisecond)
}
