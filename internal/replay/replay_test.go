//go:build linux && amd64

package replay_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// launch starts a command whose output goes to the file "out". A warning fails the test, but for the true one that the kernel is too old for the agent.
func launch(t *testing.T, dir string, argv ...string) *control.Target {
	testbed.Need(t, "ptrace", argv[0])
	var tracer ptrace.Tracer
	out := must(os.Create(filepath.Join(dir, "out")))
	t.Cleanup(func() { must(0, tracer.Close()); must(0, out.Close()) })
	p := must(tracer.Launch(ptrace.Command{Argv: argv, Dir: dir, Files: [3]*os.File{nil, out, out}}))
	return must(control.Launched(p, control.Options{Warn: func(text string) {
		if testbed.Dispatches() || !strings.HasSuffix(text, target.ErrOldKernel.Error()) {
			t.Error(text)
		}
	}}))
}

// within fails the test, and ends the run, if a target is still being run after a long time.
func within(t *testing.T, target *control.Target) {
	timer := time.AfterFunc(2*time.Minute, target.Wake)
	t.Cleanup(func() { timer.Stop() })
}

// confirm replays all of a recording, and fails the test unless that comes to the real process's registers and memory.
func confirm(t *testing.T, r *replay.Recording) {
	t.Helper()
	if err := r.Restore(r.First()); err != nil {
		t.Fatal(err)
	}
	if err := r.Confirm(func() bool { return false }); err != nil {
		t.Fatal(err)
	}
	if err := r.Present(); err != nil {
		t.Fatal(err)
	}
}

// recordAndConfirm runs a target to its end, and replays it when it is about to exit or to exec. It returns how it ended.
func recordAndConfirm(t *testing.T, target *control.Target) control.Event {
	t.Helper()
	within(t, target)
	ending, confirmed := false, false
	r, err := replay.Start(target, replay.Options{Ending: func() {
		ending = true
		target.Stop()
	}})
	for err == nil && target.Ended() == nil {
		_, err = control.Run(target)
		if err == nil && ending {
			confirm(t, r)
			ending, confirmed = false, true
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	if !confirmed {
		t.Fatalf("the program %v, and was not replayed", target.Ended())
	}
	return *target.Ended()
}

// replaysToSameMemory is recordAndConfirm for a command, whose output it returns.
func replaysToSameMemory(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	end := recordAndConfirm(t, launch(t, dir, argv...))
	out := string(must(os.ReadFile(filepath.Join(dir, "out"))))
	if end.Kind != control.Exited || end.Status != 0 {
		t.Fatalf("the program %v: %.2000s", end, out)
	}
	return out
}

func TestRealPrograms(t *testing.T) {
	const script = `import hashlib, json, os, random, sqlite3, subprocess, time
d = {str(random.random()): time.time() for _ in range(2000)}
time.sleep(0.01)
print(len(json.dumps(d)) > 0, hashlib.sha1(os.urandom(9)).digest_size, subprocess.check_output(["echo", "child"]))`
	const sql = "pragma journal_mode=wal; create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n limit 20000) " +
		"insert into t select random(), datetime('now') from n; create index i on t(a); select count(*) from t;"
	var lines strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for range 50000 {
		fmt.Fprintln(&lines, random.Uint64()|1<<63)
	}
	for want, argv := range map[string][]string{
		"\n184":              {"sort", "--parallel=1", "-S", "200K", "-T", ".", "in"},
		"\x1f\x8b":           {"gzip", "-c", "in"},
		`True 20 b'child\n'`: {"python3.11d", "-c", script},
		"20000":              {"sqlite3", "db", sql},
	} {
		t.Run(argv[0], func(t *testing.T) {
			dir := t.TempDir()
			must(0, os.WriteFile(filepath.Join(dir, "in"), []byte(lines.String()), 0o600))
			if out := replaysToSameMemory(t, dir, argv...); !strings.Contains(out, want) {
				t.Errorf("the output lacks %q: %.200q", want, out)
			}
		})
	}
}

// TestCheckpointsAnywhere takes them so often that they meet signals, calls, the exit and each other. Each must be found again.
func TestCheckpointsAnywhere(t *testing.T) {
	testbed.Need(t, "ptrace")
	dir := t.TempDir()
	testbed.Run(t, dir, "gcc", "-g", "-w", must(filepath.Abs("testdata/outside.c")), "-o", "outside")
	for _, part := range strings.Fields("spin sleep nested fault children shared sockets") {
		t.Run(part, func(t *testing.T) {
			target := launch(t, dir, filepath.Join(dir, "outside"), part)
			r := must(replay.Start(target, replay.Options{Travel: true, Every: 3 * time.Millisecond}))
			for _, want := range []control.EventKind{control.Began, control.Exited, control.Began, control.Exited} {
				move := r.Back
				if want == control.Exited {
					move = func() (control.Event, error) { return control.Run(target) }
				}
				if e, err := move(); err != nil || e.Kind != want || e.Status != 0 {
					t.Fatalf("got %v, %v; want %v", e, err, want)
				}
			}
		})
	}
}

func TestOutsideInfluences(t *testing.T) {
	testbed.Need(t, "ptrace")
	for _, flags := range []string{"-O0", "-O2", "-O2 -static"} {
		dir := t.TempDir()
		testbed.Run(t, dir, slices.Concat([]string{"gcc", "-g", "-w", must(filepath.Abs("testdata/outside.c")), "-o", "outside"}, strings.Fields(flags))...)
		for _, part := range strings.Fields("clocks spin busy sleep nested fault children shared memory sockets") {
			t.Run(part+flags, func(t *testing.T) {
				if out := replaysToSameMemory(t, dir, filepath.Join(dir, "outside"), part); !strings.HasSuffix(out, "done\n") {
					t.Error(out)
				}
			})
		}
	}
}
