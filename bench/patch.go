package main

import (
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"time"
)

// unprivileged runs a command as a user with no rights.
const unprivileged = "setpriv --reuid=65534 --regid=65534 --clear-groups "

// callCost returns what a workload measures of itself: its CPU time for each call, the least of some rounds.
func callCost(command, want string) float64 {
	least := math.Inf(1)
	for range 5 {
		ns, err := strconv.ParseFloat(ownCost.FindStringSubmatch(once(command, want).out)[1], 64)
		check(err)
		least = min(least, ns)
	}
	return least
}

func added(name, peer string, bare, ours, theirs float64) {
	fmt.Printf("%-22s %7.1f ns %8s  %-8s %5.0f ns %8s %8.2fx; added to %.1f ns\n", name, ours-bare, "", peer, theirs-bare, "", (theirs-bare)/(ours-bare), bare)
}

// patch runs cqct with no rights, and needs root for bpftrace.
func patch() {
	once("gcc -O2 -g -fomit-frame-pointer -fcf-protection=none calls.c -o calls", "")
	once("gcc -O2 -g -pg calls.c -o pg", "")
	build("busy")
	once(`sh -c 'cp "$(command -v cqct)" . && chmod 777 .'`, "")
	ours := func(script, command string) string {
		return unprivileged + "./cqct trace -qn '" + script + "' -- " + command
	}
	counting := func(f string) string {
		return "pid$target:a.out:" + f + ":entry { @n = count(); @size = quantize(arg0); }"
	}
	timing := func(f string) string {
		return "pid$target:a.out:" + f + ":entry { self->t = timestamp; } pid$target:a.out:" + f + ":return /self->t/ { @ns = quantize(timestamp - self->t); self->t = 0; }"
	}
	for _, f := range []string{"framed", "leaf"} {
		many, few := "./calls "+f+" 10240000", " -c './calls "+f+" 51200'"
		bare := callCost(many, "")
		added(f+", count", "bpftrace", bare, callCost(ours(counting(f), many), "5120000"),
			callCost("bpftrace -e 'uprobe:./calls:"+f+" /pid == cpid/ { @n = count(); @size = hist(arg0); }'"+few, "25600"))
		added(f+", latency", "bpftrace", bare, callCost(ours(timing(f), many), "@@@"),
			callCost("bpftrace -e 'uprobe:./calls:"+f+" /pid == cpid/ { @t[tid] = nsecs; } uretprobe:./calls:"+f+" /@t[tid]/ { @ns = hist(nsecs - @t[tid]); delete(@t[tid]); }'"+few, "@@@"))
	}
	const timeline, record = unprivileged + "./cqct trace --calls leaf -o calls.json -- ./calls leaf 1000000", "uftrace record --no-libcall ./pg leaf 1000000"
	added("entries and returns", "uftrace", callCost("./calls leaf 1000000", ""), callCost(timeline, ""), callCost(record, ""))
	a, b := best(3, timeline, record, "calls=")
	row("  all, to its own file", "uftrace", a, b)
	a, b = best(1, timeline, "sh -c '"+record+" && uftrace dump --chrome > theirs.json'", "calls=")
	row("  all, to JSON", "uftrace", a, b)

	recording := `pid$target:a.out:work:entry, pid$target:a.out:work:return { trace(timestamp); }`
	for _, s := range [][3]string{{"count", counting("work"), "10240000"}, {"latency", timing("work"), "10240000"}, {"records", recording, "500000"}} {
		cost := func(threads string) float64 {
			return callCost(unprivileged+"./cqct trace -o /dev/null -qn '"+s[1]+"' -- ./busy "+threads+" "+s[2], "calls=")
		}
		one, two := cost("1"), cost("2")
		fmt.Printf("%-22s %7.1f ns with one thread, %.1f with two: %.2fx\n", s[0], one, two, two/one)
	}
	attachToPython()
}

// attachToPython times a whole run that attaches, patches every function, sees that it is tracing, and leaves.
func attachToPython() {
	python := exec.Command("sh", "-c", "exec "+unprivileged+"python3.11d -c 'print(flush=True)\nimport time\nwhile 1: time.sleep(0.001)'")
	out, err := python.StdoutPipe()
	check(err)
	check(python.Start())
	defer func() { check(python.Process.Kill()) }()
	_, err = out.Read(make([]byte, 1))
	check(err)
	const script = `pid$target:a.out::entry { @[probefunc] = count(); } pid$target:a.out::entry /probefunc == "time_sleep"/ { exit(0); }`
	elapsed, cpu := time.Hour, time.Hour
	for range 5 {
		c := once(fmt.Sprintf("%s./cqct trace -qn '%s' -p %d", unprivileged, script, python.Process.Pid), "time_sleep")
		elapsed, cpu = min(elapsed, c.elapsed), min(cpu, c.cpu)
	}
	fmt.Printf("%-22s %8.3f s of real time, from start to exit; %.3f s of CPU time\n", "all of python3.11d", elapsed.Seconds(), cpu.Seconds())
}
