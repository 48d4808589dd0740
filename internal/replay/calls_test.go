//go:build linux && amd64

package replay_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/testbed"
)

// unreplayable is the cases whose replay must be found to differ, with the reason.
var unreplayable = map[string]string{
	"processor/vsyscall_page":          "the kernel emulates that page with no stop",
	"sandboxes/seccomp_feigns_success": "its munmap is said to have been made",
}

// disturbed is those that notice a checkpoint, since it interrupts a call that was not expected to block.
var disturbed = []string{"sandboxes/seccomp_asks_a_supervisor"}

// countsSleepers is those that count the threads which a futex wakes. A checkpoint has a wait in the agent start again, as a stop
// of the process would, so they are run backwards only without the agent.
var countsSleepers = []string{"threads/futex_wake", "threads/futex_bitset", "threads/futex_requeue", "threads/futex_wake_op_wakes"}

// TestCalls records each case twice. From the program's start, it is replayed to the same registers and memory.
// From the case's start, with checkpoints at all moments, it is run back from its end and forwards again.
// In one of the two, by turns, its calls are left to the agent.
func TestCalls(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	ways := [2]string{"cold", "hot"}
	for i, c := range callCases(t) {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			if why := unreplayable[c.String()]; why != "" {
				wantDivergence(t, c, why)
				return
			}
			for turn := i; turn < i+*rounds; turn++ {
				whole, back := ways[turn%2], ways[1-turn%2]
				t.Run("whole/"+whole, func(t *testing.T) {
					wantOK(t, replaysToSameMemory(t, t.TempDir(), c.program, c.name, whole))
				})
				if slices.Contains(disturbed, c.String()) {
					continue
				}
				if slices.Contains(countsSleepers, c.String()) {
					back = "cold"
				}
				t.Run("back/"+back, func(t *testing.T) {
					dir := t.TempDir()
					defer func() { wantOK(t, string(must(os.ReadFile(filepath.Join(dir, "out"))))) }()
					travelThrough(t, launch(t, dir, c.program, c.name, back))
				})
			}
		})
	}
}

func wantDivergence(t *testing.T, c callCase, why string) {
	dir := t.TempDir()
	target := launch(t, dir, c.program, c.name)
	r := must(replay.Start(target, replay.Options{Travel: true}))
	must(control.Run(target))
	if strings.HasPrefix(string(must(os.ReadFile(filepath.Join(dir, "out")))), "skip: ") {
		t.Skip("the kernel lacks it")
	}
	_, err := r.Back()
	if _, diverged := errors.AsType[*replay.Divergence](err); !diverged {
		t.Errorf("got %v, though %s", err, why)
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
