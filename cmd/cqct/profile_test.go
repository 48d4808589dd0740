package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/accounting"
	"github.com/cqct/cqct/internal/profile"
	"github.com/cqct/cqct/internal/testbed"
)

func buildStacks(t *testing.T) (dir string) {
	testbed.Need(t, "ptrace")
	dir = t.TempDir()
	testbed.Run(t, dir, "gcc", "-O2", "-g", "-fomit-frame-pointer", "-o", "stacks", filepath.Join(testbed.Root(), "bench/testdata/trace/stacks.c"))
	return dir
}

func decodeInto(t *testing.T, text string, v any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
}

// TestProfileShares samples a program that has no frame pointers, and whose shares are known.
func TestProfileShares(t *testing.T) {
	t.Parallel()
	dir := buildStacks(t)
	var p profile.Profile
	decodeInto(t, testbed.Run(t, dir, "cqct", "profile", "--json", "-F", "1999", "--", "./stacks", "20000"), &p)
	_, weight := p.Total()
	shares := map[string]float64{}
	for _, row := range p.Rows(false) {
		shares[row.Function] = 100 * float64(row.Total) / float64(weight)
	}
	for name, want := range map[string][2]float64{"main": {100, 1}, "shallow": {50, 3}, "compare": {30, 3}, "deep": {20, 3}} {
		if math.Abs(shares[name]-want[0]) > want[1] {
			t.Errorf("%s has %.1f%%, want %.0f%%", name, shares[name], want[0])
		}
	}

	// What has been encoded can be merged.
	frames, stacks, other := len(p.Frames), len(p.Stacks), p
	other.Stacks = append([]profile.Stack{}, p.Stacks...)
	if err := p.Merge(&other); err != nil {
		t.Fatal(err)
	}
	if _, twice := p.Total(); twice != 2*weight || len(p.Frames) != frames || len(p.Stacks) != stacks {
		t.Errorf("merged with itself: weight %d of %d, %d frames of %d", twice, weight, len(p.Frames), frames)
	}
}

// TestExactAgainstGprof compares every arc, from our counters and from our reading of gmon.out, with gprof's.
func TestExactAgainstGprof(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace")
	source := filepath.Join(testbed.Root(), "cmd/cqct/testdata/profile/arcs.c")
	for _, level := range []string{"-O0", "-O2"} {
		dir := t.TempDir()
		testbed.Run(t, dir, "gcc", level, "-g", "-fno-optimize-sibling-calls", "-o", "plain", source)
		testbed.Run(t, dir, "gcc", level, "-g", "-fno-optimize-sibling-calls", "-pg", "-o", "pg", source)
		testbed.Run(t, dir, filepath.Join(dir, "pg"))
		want := map[string]int64{}
		for entry := range strings.SplitSeq(testbed.Run(t, dir, "gprof", "-b", "-q", "pg"), "-----\n") {
			if own := regexp.MustCompile(`(?m)^\[\d+\].*? (\w+)( <cycle \d+>)? \[\d+\]$`).FindStringSubmatchIndex(entry); own != nil && !strings.Contains(entry, "as a whole") {
				for _, m := range regexp.MustCompile(`(?m) (\d+)(?:/\d+)? +(\w+)(?: <cycle \d+>)? \[\d+\]$`).FindAllStringSubmatch(entry[:own[0]], -1) {
					want[m[2]+">"+entry[own[2]:own[3]]], _ = strconv.ParseInt(m[1], 10, 64)
				}
			}
		}
		for _, args := range [][]string{{"--exact", "--", "./plain"}, {"--gmon", "gmon.out", "--exe", "pg"}} {
			var p profile.Profile
			decodeInto(t, testbed.Run(t, dir, append([]string{"cqct", "profile", "--json"}, args...)...), &p)
			got := map[string]int64{}
			for _, c := range p.Calls(false) {
				if c.Callee != "main" { // gprof sees no caller outside the executable
					got[c.Caller+">"+c.Callee] = c.Calls
				}
			}
			p.Notes = slices.DeleteFunc(p.Notes, func(note string) bool { return strings.Contains(note, "perf_event_paranoid") }) // without root
			if len(want) < 10 || !maps.Equal(got, want) || len(p.Notes) > 0 {
				t.Errorf("%s %s: %v %q\ngprof: %v", level, args[0], got, p.Notes, want)
			}
		}
	}
}

// TestStatAgainstTime has GNU time and stat account for the same work.
func TestStatAgainstTime(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace", "/usr/bin/time")
	dir := t.TempDir()
	testbed.Run(t, dir, "gcc", "-O1", "-pthread", "-o", "use", filepath.Join(testbed.Root(), "cmd/cqct/testdata/profile/use.c"))
	near := func(what string, got, want, slack float64) {
		if math.Abs(got-want) > slack {
			t.Errorf("%s is %g, want %g", what, got, want)
		}
	}
	for _, mb := range []string{"1", "80"} { // less than cqct itself, and more
		var r accounting.Report
		decodeInto(t, testbed.Run(t, dir, "cqct", "stat", "--json", "--", "./use", mb), &r)
		testbed.Run(t, dir, "/usr/bin/time", "-o", "time", "-f", "%U %S %M %R %w", "./use", mb)
		text, _ := os.ReadFile(filepath.Join(dir, "time"))
		var user, system, kb, faults, switches float64
		if _, err := fmt.Sscan(string(text), &user, &system, &kb, &faults, &switches); err != nil || len(r.Threads) != 2 {
			t.Fatal(err, r.Threads)
		}
		near("CPU time", r.User+r.System, user+system, 0.05)
		near("peak memory", float64(*r.PeakResident>>10), kb, 700)
		near("faults", float64(r.MinorFaults), faults, 50)
		near("voluntary switches", float64(r.Voluntary), switches, 10)
		near("bytes written", float64(r.IO.Written), 12345, 0)
		if napper := r.Threads[1]; napper.Name != "napper" || *napper.Sleeping < 0.09 || napper.Running > 0.05 || r.Threads[0].Running < 0.29 {
			t.Errorf("the threads: %s", &r)
		}
		near("the sum's faults", float64(accounting.Sum(&r, &r).MinorFaults), 2*float64(r.MinorFaults), 0)
	}
}

// TestProfileMachine samples all of a guest, kernel included; and then falls back on ptrace there, as a user who may have no perf events.
// Half of the samples of stacks are under shallow, so it must run for dozens: 1,500 rounds give about 50.
func TestProfileMachine(t *testing.T) {
	t.Parallel()
	m := testbed.Guest{Programs: []string{testbed.Cqct(t), filepath.Join(buildStacks(t), "stacks")}, MB: 512, Script: `
		dd if=/dev/zero of=/dev/null bs=1M &
		cqct profile -a -F 99 -o all.folded -- stacks 1500
		kill $!
		cat all.folded
		echo user:x:1000:1000::/:/bin/sh > /passwd; mkdir -p /etc; mv /passwd /etc; chmod 755 / /bin /etc
		su user -c 'cqct profile -- stacks 200; cqct profile -a -d 1s'`}.Boot(t)
	m.Await("guest script ended")
	for _, want := range []string{`(?m)^stacks;main;shallow;burn \d+`, `(?m)^dd;.*;vfs_read;read_zero`, `paranoid is \d\); sampling by ptrace`, `% .* s  burn`,
		`(?m)perf events are not available: permission denied \(kernel.perf_event_paranoid is \d\)$`} {
		if !regexp.MustCompile(want).MatchString(m.Output()) {
			t.Errorf("the output lacks %s: %.4000s", want, m.Output())
		}
	}
}

// TestMarkers has the example JIT crash on each ISA that has markers.
func TestMarkers(t *testing.T) {
	t.Parallel()
	for _, build := range []string{"x86_64-linux-gnu", "arm-linux-gnueabihf", "arm-linux-gnueabihf -DPUBLISHED", "aarch64-linux-gnu", "riscv64-linux-gnu"} {
		t.Run(build, func(t *testing.T) {
			dir, words := t.TempDir(), strings.Fields(build)
			testbed.Need(t, "ptrace", "qemu-arm")
			testbed.Cross(t, dir, words[0], append(words[1:], "-o", "jit", filepath.Join(testbed.Root(), "examples/jit.c"))...)
			out := testbed.Run(t, dir, "cqct", "triage", "--methods", "method_id.txt", "--", "./jit")
			if !regexp.MustCompile(`(?s)^null-dereference: .* in Node.next \(a guess\), inlined in Queue.second\n.*Node.next.*a guess.*Queue.second.*marker 0x20000001.*Queue.run.*main\(\)`).MatchString(out) {
				t.Error(out)
			}
		})
	}
}
