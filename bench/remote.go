package main

import (
	"fmt"
	"math/bits"
	"os"
	"strings"
	"time"
)

// remote walks 100,000 nodes through gdbserver, whose time counts too.
func remote() {
	walker := startWalk("100000")
	defer func() { check(walker.Kill()) }()
	stub := fmt.Sprint("| exec gdbserver --attach - ", walker.Pid)
	for _, part := range []string{"list", "tree"} {
		ours, theirs := best(2, fmt.Sprintf("PART=%s cqct walk.cqct --remote '%s'", part, stub),
			fmt.Sprintf("PART=%s %s -ex 'set sysroot /' -ex 'target remote %s' -x walk_gdb.py ./walk", part, gdb, stub), "n=100000 bad=0")
		row("gdbserver "+part, "gdb", ours, theirs)
	}
}

// writeCases writes cases.jsonl.
func writeCases(n int) {
	var cases strings.Builder
	for i := range uint32(n) { // movw r0, #i; add r0, r0, r0
		fmt.Fprintf(&cases, `{"isa": "arm", "code": "%08x000080e0", "expect": {"r0": %d}}`+"\n", bits.ReverseBytes32(0xe3000000|i>>12<<16|i&0xfff), 2*i)
	}
	check(os.WriteFile("cases.jsonl", []byte(cases.String()), 0o600))
}

// xtest compares cases per second of elapsed time, start-up included, with a toolchain and a QEMU for each case.
func xtest() {
	const ours, theirs = 5000, 10
	writeCases(ours)
	rate := func(n float64, command, want string) float64 {
		start := time.Now()
		once(command, want)
		return n / time.Since(start).Seconds()
	}
	peer := rate(theirs, fmt.Sprint("bash baseline.sh ", theirs), "failed=0")
	for _, flags := range []string{"", "-j 1", "--system"} {
		cqct := rate(ours, "cqct xtest cases.jsonl "+flags, "5000 passed")
		fmt.Printf("%-22s %8.0f/s %8s  %-6s %8.2f/s %8s %8.0fx\n", "xtest "+flags, cqct, "", "script", peer, "", cqct/peer)
	}
}
