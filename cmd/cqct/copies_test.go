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

// TestCopiedLines holds the hits of lines and of inlined functions to a program's own count of their executions.
func TestCopiedLines(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "clang")
	source := filepath.Join(testbed.Root(), "cmd", "cqct", "testdata", "copies", "copies.c")
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	counters := map[string]string{}
	label := regexp.MustCompile(`/\* (\d+) (\w+ )?\*/`)
	for i, line := range strings.Split(string(text), "\n") {
		if m := label.FindStringSubmatch(line); m != nil {
			counters[fmt.Sprint("copies.c:", i+1)] = m[1]
			counters[strings.TrimSpace(m[2])] = m[1]
		}
	}
	delete(counters, "")
	set, report := "b = [:];", "target.cont();"
	for place := range counters {
		set += fmt.Sprintf("b[%q] = target.at(%[1]q, @lambda(f) { nil; });", place)
		report += fmt.Sprintf(`printf("%s hit %%d\n", b[%[1]q].hits());`, place)
	}
	for _, compiler := range []string{"gcc", "clang"} {
		for _, level := range []string{"-O1", "-O2", "-O3"} {
			t.Run(compiler+level, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				testbed.Run(t, dir, compiler, "-g", level, source, "-o", "copies")
				out := testbed.Run(t, dir, "cqct", "-e", set+report, "--", "./copies")
				number := func(after string) string {
					return regexp.MustCompile(`(?m)^` + after + ` (\d+)$`).FindStringSubmatch(out)[1]
				}
				for place, counter := range counters {
					if hits, ran := number(place+" hit"), number("ran "+counter); hits != ran {
						t.Errorf("%s has %s hits, but ran %s times", place, hits, ran)
					}
				}
				out = testbed.Run(t, dir, "cqct", "check", "--at", "copies.c:27", "-e", "ran[1] >= 0", "--", "./copies")
				if want := "holds at all " + number("ran 1") + " hits"; !strings.Contains(out, want) {
					t.Errorf("want %q in:\n%s", want, out)
				}
			})
		}
	}
}
