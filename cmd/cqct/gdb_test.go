package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// askGDB returns the lines that dump.py prints.
func askGDB(t *testing.T, judge, files string, sample int, argv []string) (lines []string) {
	out := testbed.Run(t, judge, append([]string{"env", "FILES=" + files, fmt.Sprint("SAMPLE=", sample), "DEBUGINFOD_URLS=",
		"gdb", "-nx", "-q", "-batch", "-iex", "set auto-load off", "-x", "dump.py", "--args"}, argv...)...)
	for line := range strings.Lines(out) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), "@ "); ok {
			lines = append(lines, rest)
		}
	}
	return lines
}

var templateArgs = regexp.MustCompile(`<[^<>]*>`)

// excused reports whether we are right to differ from gdb.
func excused(ours, theirs string, innermost bool) bool {
	for templateArgs.MatchString(ours) || templateArgs.MatchString(theirs) { // gdb respells them
		ours, theirs = templateArgs.ReplaceAllString(ours, ""), templateArgs.ReplaceAllString(theirs, "")
	}
	a, b := strings.Fields(ours), strings.Fields(theirs)
	if b[0] != "#frame" {
		// gdb takes a register that a call may change to be unchanged, and prints whatever the callee left there.
		return strings.Contains(ours, "was not saved by the function")
	}
	// gdb names a function by its linkage name, and C++ ones with their parameters. At the
	// first instruction of an inlined call it gives the line of the call, as though that had not begun.
	return len(a) > 3 && a[1] == b[1] && (a[2] == b[2] || innermost) &&
		(strings.Contains(strings.Join(b[3:], " "), strings.TrimLeft(a[3], "_")) || strings.HasPrefix(b[3], "__GI_") ||
			strings.HasSuffix(ours, "::operator()") && strings.Contains(theirs, "operator()"))
}

// agree compares frames and variables at a sample of the addresses in some source files.
func agree(t *testing.T, files string, sample, atLeast int, argv ...string) {
	testbed.Need(t, "ptrace", "gdb")
	judge, list := filepath.Join(testbed.Root(), "cmd", "cqct", "testdata", "judge"), filepath.Join(t.TempDir(), "gdb.txt")
	// What differs between two runs, such as a process id, says nothing.
	theirs, again := askGDB(t, judge, files, sample, argv), askGDB(t, judge, files, sample, argv)
	if err := os.WriteFile(list, []byte(strings.Join(theirs, "\n")), 0o644); err != nil {
		t.Fatal(err)
	}
	ours := strings.Split(testbed.Run(t, judge, append([]string{"cqct", "dump.cqct", list}, argv...)...), "\n")
	var stops, compared, wrong int
	var frame string
	for i, line := range theirs {
		if strings.HasPrefix(line, "#stop") {
			stops++
		} else if strings.HasPrefix(line, "#frame") {
			frame = line
		}
		if i >= len(again) || line != again[i] {
			continue
		}
		if compared++; ours[i] != line && !excused(ours[i], line, strings.HasPrefix(theirs[max(i-1, 0)], "#stop")) {
			if wrong++; wrong <= 10 {
				t.Errorf("in %s:\n  cqct %s\n   gdb %s", frame, ours[i], line)
			}
		}
	}
	if t.Logf("%d stops, %d of %d answers compared, %d wrong", stops, compared, len(theirs), wrong); stops < atLeast || compared < len(theirs)*9/10 {
		t.Error("that is too few")
	}
}

// TestAgreesWithGDB has gdb judge backtraces and variables.
func TestAgreesWithGDB(t *testing.T) {
	for _, compiler := range []string{"gcc -O2", "clang -O2", "gcc -O2 -gdwarf-4 -flto"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			program := filepath.Join(t.TempDir(), "fixture")
			testbed.Run(t, "testdata/judge", append(strings.Fields(compiler), "-g", "fixture.c", "-o", program)...)
			agree(t, "fixture.c", 1000, 50, program)
		})
	}
	for _, compiler := range []string{"g++ -O2", "clang++ -O2", "g++ -O0"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			program := filepath.Join(t.TempDir(), "classes")
			testbed.Run(t, "testdata/judge", append(strings.Fields(compiler), "-g", "-std=c++17", "classes.cc", "-o", program)...)
			agree(t, "classes.cc stl_vector.h", 400, 40, program)
		})
	}
	t.Run("python", func(t *testing.T) {
		t.Parallel()
		testbed.Need(t, "/usr/bin/python3.11d", "/usr/lib/debug/.build-id")
		agree(t, "listobject.c dictobject.c longobject.c marshal.c malloc.c", 900, 200, "/usr/bin/python3.11d", "-S", "work.py")
	})
}
