package main

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"time"
)

var ownCost = regexp.MustCompile(`cpu_ns=([\d.]+)`)

// perEvent prints what the workload itself measures: its CPU time for each call, the least of some rounds.
// The second ratio is of what tracing adds to the bare program.
func perEvent(name, bare, ours, peer, theirs, want string) {
	least := [3]float64{math.Inf(1), math.Inf(1), math.Inf(1)}
	for range 5 {
		for i, command := range []string{bare, ours, theirs} {
			ns, err := strconv.ParseFloat(ownCost.FindStringSubmatch(once(command, []string{"", want, want}[i]).out)[1], 64)
			check(err)
			least[i] = min(least[i], ns)
		}
	}
	fmt.Printf("%-22s %7.0f ns %8s  %-8s %5.0f ns %8s %8.2fx; bare %.0f ns, added %.2fx\n", name, least[1], "", peer, least[2], "",
		least[2]/least[1], least[0], (least[2]-least[0])/(least[1]-least[0]))
}

// trace needs root.
func trace() {
	for _, name := range []string{"calls", "syscalls"} {
		once("gcc -O2 -g -fomit-frame-pointer -fcf-protection=none "+name+".c -o "+name, "")
	}
	// bpftrace finds tracepoints through tracefs, which it gets in a mount name space of its own.
	check(os.WriteFile("tracefs.sh", []byte("mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing\nexec bpftrace \"$@\"\n"), 0o644))
	ours := func(script, command string) string {
		return "cqct trace --engine bpf -qn '" + script + "' -- " + command
	}
	theirs := func(script, command string) string { return "bpftrace -e '" + script + "' -c '" + command + "'" }
	counting := func(n int) (string, string) {
		command := fmt.Sprint("./syscalls ", n)
		return ours("syscall:::entry { @[probefunc] = count(); }", command),
			"unshare -m sh tracefs.sh -e 'tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[args->id] = count(); }' -c '" + command + "'"
	}
	a, b := best(10, "cqct trace -qn 'BEGIN { exit(0); }'", "bpftrace -e 'BEGIN { exit(); }'", "")
	row("start, BEGIN", "bpftrace", a, b)
	a, b = best(10, ours("pid$target:a.out:leaf:entry { @ = count(); }", "./calls leaf 1"), theirs("uprobe:./calls:leaf /pid == cpid/ { @ = count(); }", "./calls leaf 1"), "calls=1")
	row("start, one uprobe", "bpftrace", a, b)
	x, y := counting(1)
	a, b = best(10, x, y, "syscalls=4")
	row("start, system calls", "bpftrace", a, b)

	// Where each function starts with endbr64, as on Ubuntu and Fedora, the push after it is the better site.
	once("gcc -O2 -g -fomit-frame-pointer -fcf-protection=full calls.c -o guarded", "")
	const guarded = "./guarded framed 51200"
	perEvent("framed, endbr64", guarded, ours("pid$target:a.out:framed:entry { @n = count(); @size = quantize(arg0); }", guarded),
		"bpftrace", theirs("uprobe:./guarded:framed /pid == cpid/ { @n = count(); @size = hist(arg0); }", guarded), "25600")
	for _, f := range []string{"framed", "leaf"} {
		command := "./calls " + f + " 51200"
		perEvent(f+", count", command, ours("pid$target:a.out:"+f+":entry { @n = count(); @size = quantize(arg0); }", command),
			"bpftrace", theirs("uprobe:./calls:"+f+" /pid == cpid/ { @n = count(); @size = hist(arg0); }", command), "25600")
		perEvent(f+", latency", command, ours("pid$target:a.out:"+f+":entry { self->t = timestamp; } pid$target:a.out:"+f+":return /self->t/ { @ns = quantize(timestamp - self->t); self->t = 0; }", command),
			"bpftrace", theirs("uprobe:./calls:"+f+" /pid == cpid/ { @t[tid] = nsecs; } uretprobe:./calls:"+f+" /@t[tid]/ { @ns = hist(nsecs - @t[tid]); delete(@t[tid]); }", command), "@@@")
	}
	x, y = counting(250000)
	perEvent("system call, count", "./syscalls 250000", x, "bpftrace", y, "250000")
	x, _ = counting(100000)
	a, b = best(3, x, "strace -c ./syscalls 100000", "100000")
	row("400,000 system calls", "strace", a, b)
	bare, _ := best(3, "./syscalls 100000", "true", "")
	fmt.Printf("%-22s %8.3f s; added %.2fx\n", "the same, bare", bare.cpu.Seconds(), float64(b.cpu-bare.cpu)/float64(a.cpu-bare.cpu))

	const everything = "cqct trace --engine bpf -n 'pid$target:libc::entry { @ = count(); }' -- ./calls leaf 1"
	least, probes := time.Hour, ""
	for range 5 {
		start := time.Now()
		probes, least = regexp.MustCompile(`matched \d+ probes`).FindString(once(everything, "matched").out), min(least, time.Since(start))
	}
	fmt.Printf("%-22s %8.3f s of real time, from start to exit\n", probes, least.Seconds())
}
