//go:build linux && amd64

package replay_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/testbed"
)

var savedEvery = flag.Int("saved", 24, "save and replay one in so many of the cases of testdata/calls")

// runFamily runs a target and its descendants to their ends, and returns how the first has ended.
func runFamily(t *testing.T, target *control.Target) control.Event {
	t.Helper()
	within(t, target)
	err := target.Follow(true)
	for err == nil && target.Busy() {
		_, err = control.Run(target)
	}
	if err != nil {
		t.Fatal(err)
	}
	return *target.Ended()
}

func reopen(t *testing.T, file []byte) *control.Target {
	run := must(saved.Read("run.cqr", bytes.NewReader(file), int64(len(file))))
	tracer := &ptrace.Tracer{}
	run.Restorer = tracer
	t.Cleanup(func() { must(0, run.Close()); must(0, tracer.Close()) })
	return must(replay.Open(run, 0, control.Options{Warn: func(text string) { t.Error(text) }}))
}

// replaysFromFile saves a command's run, and replays it. A replay is held to every system call, and to each process's last memory.
func replaysFromFile(t *testing.T, argv ...string) (output string) {
	t.Helper()
	dir := t.TempDir()
	var file bytes.Buffer
	live := launch(t, dir, argv...)
	keeper := must(replay.Keep(live, &file, nil))
	want := runFamily(t, live)
	if err := keeper.Close(""); err != nil {
		t.Fatal(err)
	}
	if got := runFamily(t, reopen(t, file.Bytes())); got.String() != want.String() {
		t.Errorf("the program %v, and its replay %v", want, got)
	}
	return string(must(os.ReadFile(filepath.Join(dir, "out"))))
}

func TestSavedCalls(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	for i, c := range callCases(t) {
		if i%*savedEvery != 0 || unreplayable[c.String()] != "" || slices.Contains(disturbed, c.String()) {
			continue
		}
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			way := []string{"cold", "hot"}[i / *savedEvery % 2]
			if slices.Contains(countsSleepers, c.String()) {
				way = "cold"
			}
			wantOK(t, replaysFromFile(t, c.program, c.name, way))
		})
	}
}

// The child has the same libraries as its parent, so nothing but their count tells that its parts for those are gone.
func TestSavedLacksPart(t *testing.T) {
	const fileHeader, partHeader, storedAt = 16, 40, 24
	testbed.Need(t, "ptrace")
	var file bytes.Buffer
	live := launch(t, t.TempDir(), "sh", "-c", "(:); :")
	keeper := must(replay.Keep(live, &file, nil))
	runFamily(t, live)
	must(0, keeper.Close(""))
	data := file.Bytes()
	for at, end := fileHeader, 0; ; at = end {
		end = at + partHeader + int(binary.LittleEndian.Uint32(data[at+storedAt:]))
		if end == len(data) {
			return
		}
		spliced := slices.Concat(data[:at], data[end:])
		_, err := saved.Read("run.cqr", bytes.NewReader(spliced), int64(len(spliced)))
		if _, damaged := errors.AsType[*saved.Damaged](err); !damaged {
			t.Errorf("without the part of kind %d at byte %d: %v", data[at], at, err)
		}
	}
}

func TestSavedPython(t *testing.T) {
	const script = `import hashlib, json, random, sqlite3, subprocess, threading, time
found = []
threads = [threading.Thread(target=lambda: found.append(len(json.dumps([random.random() for _ in range(3000)])))) for _ in range(3)]
[t.start() for t in threads]; [t.join() for t in threads]
print(len(found), time.time() > 0, subprocess.check_output(["echo", "child"]))`
	if out := replaysFromFile(t, "python3.11d", "-c", script); !strings.Contains(out, `3 True b'child\n'`) {
		t.Errorf("it printed %q", out)
	}
}
