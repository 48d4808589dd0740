package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

func profile() {
	once("gcc -O2 -g -fomit-frame-pointer -fcf-protection=none stacks.c -o stacks", "")
	ours, theirs := best(3, "cqct profile -o p.folded -- ./stacks 4000",
		"sh -c 'perf record -q -N -e cpu-clock -F 999 --call-graph dwarf -o perf.data ./stacks 4000 && perf script --no-inline -i perf.data -F comm,ip,sym > perf.txt'", "cpu_ms")
	row("profile", "perf", ours, theirs)
	folded, err := os.ReadFile("p.folded")
	check(err)
	data, err := os.Stat("perf.data")
	check(err)
	fmt.Printf("  %d bytes, perf's %d;", len(folded), data.Size())
	samples := func(prefix string) (sum float64) {
		for line := range strings.Lines(string(folded)) {
			if n, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])); strings.HasPrefix(line, prefix) {
				sum += float64(n)
			}
		}
		return sum
	}
	for _, prefix := range []string{"main", "main;shallow", "main;sorted", "main;deep"} {
		fmt.Printf(" %s %.1f%%", prefix, 100*samples(prefix)/samples(""))
	}
	fmt.Printf("\n  %d MB for a run five times as long\n", once("cqct profile -o p.folded -- ./stacks 20000", "").mb)

	build("calls")
	perCall := func(c cost) float64 {
		ns, _ := strconv.ParseFloat(regexp.MustCompile(`cpu_ns=(\S+)`).FindStringSubmatch(c.out)[1], 64)
		return ns
	}
	once("gcc -O2 -pg calls.c -o pg", "")
	ours, theirs = best(3, "cqct profile --exact -- ./calls leaf 50000000", "./pg leaf 50000000", "calls=50000000")
	row("profile --exact", "-pg", ours, theirs)
	fmt.Printf("  %.1f ns a call, -pg %.1f, bare %.1f\n", perCall(ours), perCall(theirs), perCall(once("./calls leaf 50000000", "")))
}
