package main

import (
	"fmt"
	"strings"
	"time"
)

// snap compares one snapshot of 100 MB with gdb's way of keeping a state, a core file. Start-up is subtracted from both.
func snap() {
	const rounds = 50
	build("snap")
	ours := func(n int) string {
		return fmt.Sprintf(`cqct -e 'target.at("ready"); target.cont(); for(i = 0; i < %d; i++) target.snap(); print(i)' -- ./snap`, n)
	}
	theirs := func(n int) string {
		return gdb + "-ex 'break ready' -ex run " + strings.Repeat("-ex 'gcore core' ", n) + "./snap"
	}
	a0, b0 := best(3, ours(0), theirs(0), "")
	a, b := best(3, ours(rounds), theirs(5), "")
	a.cpu, b.cpu = max(a.cpu-a0.cpu, time.Microsecond)/rounds, (b.cpu-b0.cpu)/5
	row("snap of 100 MB", "gdb", a, b)
}
