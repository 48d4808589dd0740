package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

type checkReport struct {
	Holds  bool
	Hit    int
	Stores []struct {
		Function, Field string
		Line            int
		Guilty          bool
		Stack           []call
	}
}

// TestFindsPlantedBugs plants each kind of bug at a random operation of a program whose run cannot be repeated.
func TestFindsPlantedBugs(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	const operations, slots = 400, 300
	source, _ := filepath.Abs("testdata/search/planted.c")
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(5, 5))
	fields := map[string]string{"overflow": "struct record.key", "freed": "struct record.twice", "memcpy": "struct record.key", "read": "struct record.key"}
	for _, level := range []string{"-O0", "-O2"} {
		dir := t.TempDir()
		testbed.Run(t, dir, "gcc", "-g", level, source, "-o", "planted")
		for _, bug := range []string{"overflow", "freed", "missed", "memcpy", "read", "none"} {
			// The damaged slot is not used again: that would heal it, perhaps between two checks.
			when, damaged := random.IntN(operations-1), random.IntN(slots)
			var input strings.Builder
			for i := range operations {
				slot := damaged
				if i != when {
					slot += 1 + random.IntN(slots-1)
				}
				fmt.Fprintln(&input, slot)
			}
			try := func(t *testing.T, ending string) {
				r := checkPlanted(t, dir, input.String(), strings.TrimSuffix(source, ".c")+ending, bug, when)
				if bug == "none" {
					if !r.Holds {
						t.Fatalf("a sound program is reported as %+v", r)
					}
					return
				}
				if r.Holds || r.Hit != when+2 || len(r.Stores) == 0 {
					t.Fatalf("want hit %d, got %+v", when+2, r)
				}
				first, line := r.Stores[0], strings.Count(string(text[:max(strings.Index(string(text), "/* "+bug+" */"), 0)]), "\n")+1
				if bug == "missed" && !slices.ContainsFunc(first.Stack, func(c call) bool { return c.Function == "add" }) {
					t.Errorf("want a store in add, got %+v", first)
				}
				if bug != "missed" && (first.Line != line || !first.Guilty || first.Field != fields[bug]) {
					t.Errorf("want %s at line %d, got %+v", fields[bug], line, first)
				}
			}
			t.Run(bug+level, func(t *testing.T) { try(t, ".cqct") })
			t.Run(bug+level+" in C", func(t *testing.T) { try(t, "_check.c") })
		}
	}
}

// checkPlanted runs the check, and makes sure that each line of the program's output appears once.
func checkPlanted(t *testing.T, dir, input, script, bug string, when int) (r checkReport) {
	t.Helper()
	cmd := exec.Command("cqct", "check", "--json", "-o", "report", "--at", "operate", script, "--", "./planted", bug, strconv.Itoa(when))
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
	_ = os.Remove(filepath.Join(dir, "log"))
	out, _ := cmd.CombinedOutput()
	log, _ := os.ReadFile(filepath.Join(dir, "log"))
	for _, text := range []string{string(out), string(log)} {
		lines := strings.Fields(text)
		for i, line := range lines {
			if line != strconv.Itoa(i) {
				t.Fatalf("line %d of the output is %q", i, lines[i:min(i+30, len(lines))])
			}
		}
		if len(lines) <= when {
			t.Fatalf("the output has only %d lines", len(lines))
		}
	}
	report, _ := os.ReadFile(filepath.Join(dir, "report"))
	if err := json.Unmarshal(report, &r); err != nil {
		t.Fatal(err)
	}
	return r
}
