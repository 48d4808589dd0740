//go:build linux && amd64

package replay_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/hot"
	"github.com/cqct/cqct/internal/testbed"
)

func buildAgent(t *testing.T, flags ...string) string {
	testbed.Need(t, "ptrace", "gcc")
	program := filepath.Join(t.TempDir(), "agent")
	testbed.Run(t, ".", append([]string{"gcc", "-g", "-O1", "-pthread", "testdata/agent.c", "-o", program}, flags...)...)
	return program
}

func TestAgent(t *testing.T) {
	for _, linking := range []string{"-pie", "-static"} {
		program := buildAgent(t, linking)
		for _, part := range strings.Fields("alone bulk ring crowd signals faults children confined masked mapped connections messages through_proc ignoring workers") {
			if part == "confined" && os.Geteuid() != 0 {
				continue
			}
			repeat(t, part+linking, func(t *testing.T, dir string) {
				if out := replaysToSameMemory(t, dir, program, part); out != "done\n" {
					t.Error(out)
				}
			})
			repeat(t, part+linking+"/back", func(t *testing.T, dir string) {
				goBackAndForth(t, launch(t, dir, program, part), 3*time.Millisecond)
			})
		}
	}
}

// Saved runs of version 1 have records whose one piece has no size. Both the player and the copy's agent take those.
func TestRecordsOfVersion1(t *testing.T) {
	if !testbed.Dispatches() || hot.Off() {
		t.Skip("there is no agent")
	}
	target := launch(t, t.TempDir(), buildAgent(t), "alone")
	r := must(replay.Start(target, replay.Options{Ending: target.Stop}))
	must(control.Run(target))
	pieces := 0
	for pos := r.Log().First(); pos < r.Log().End(); pos++ {
		e := r.Log().At(pos)
		var old []byte
		for rest := e.Packed; len(rest) > 0; {
			record := must(agent.Decode(rest))
			fields := slices.Clone(rest[4:24])
			for _, w := range record.Writes() {
				fields = append(binary.LittleEndian.AppendUint64(fields, w.Base), w.Data...)
				pieces++
			}
			old = append(binary.LittleEndian.AppendUint32(old, uint32(4+len(fields))), fields...)
			rest = rest[record.Size:]
		}
		e.Packed = old
	}
	if pieces < 9000 {
		t.Fatalf("the agent has recorded only %d reads", pieces)
	}
	confirm(t, r)
}

// waits returns how often the thread that traces has had to wait, which it does for each stop.
func waits() int64 {
	var used unix.Rusage
	must(0, unix.Getrusage(unix.RUSAGE_THREAD, &used))
	return used.Nvcsw + used.Nivcsw
}

// Neither the recording nor the replay stops for most of 10,000 calls, of one thread, of several that wake each other, or of a server and its client.
func TestAgentMakesNoStops(t *testing.T) {
	if !testbed.Dispatches() {
		t.Skip("the kernel does not let a tracer use syscall user dispatch")
	}
	program := buildAgent(t)
	for _, part := range []string{"alone", "ring", "connections", "messages", "ignoring", "workers"} {
		t.Run(part, func(t *testing.T) {
			stops := map[string]int64{}
			for _, way := range []string{"stops", ""} {
				t.Setenv("CQCT_RECORD", way)
				target := launch(t, t.TempDir(), program, part)
				before := waits()
				recordAndConfirm(t, target)
				stops[way] = waits() - before
			}
			if stops[""] > stops["stops"]/5 {
				t.Errorf("there were %d waits with the agent, and %d without", stops[""], stops["stops"])
			}
		})
	}
}

// A recording that ends leaves neither a jump nor memory of the agent's.
func TestAgentLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	target := launch(t, dir, buildAgent(t, "-static", "-no-pie"), "alone")
	pid := target.Process.Pid()
	const textStart, textSize = 0x401000, 0x70000
	state := func() string {
		text := make([]byte, textSize)
		mem := must(os.Open(fmt.Sprintf("/proc/%d/mem", pid)))
		must(mem.ReadAt(text, textStart))
		must(0, mem.Close())
		return fmt.Sprint(string(text), strings.Contains(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)))), "memfd"))
	}
	start := must(target.At("main", nil))
	must(control.Run(target))
	must(0, start.Remove())
	before := state()
	r := must(replay.Start(target, replay.Options{}))
	b := must(target.At("take if taken == 5000", nil))
	must(control.Run(target))
	must(0, b.Remove())
	must(0, r.Close())
	if state() != before {
		t.Error("its code or its mappings have changed")
	}
	if end := must(control.Run(target)); end.Kind != control.Exited || end.Status != 0 {
		t.Errorf("the program %v", end)
	}
}
