package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// overhead prints what a run costs, over what the bare one does.
func overhead(name string, ours, bare cost, told string) {
	fmt.Printf("%-34s CPU %6.2f s %6.2fx   elapsed %6.2f s %6.2fx %6d MB  %s\n", name, ours.cpu.Seconds(), float64(ours.cpu)/float64(bare.cpu),
		ours.elapsed.Seconds(), float64(ours.elapsed)/float64(bare.elapsed), ours.mb, told)
}

// A job is a program to be checked, cleanly and with a late break.
type job struct {
	name, where string

	// Each of these is first for the clean run, and then for the other.
	program    [2]string
	expression [2]string
	script     [2]string // the body of a check, for the same

	clients workload // nil unless it is a server
}

// recording compares checking a program with running it bare.
func recording() {
	build("work")
	for _, j := range jobs(1) {
		j.compare()
	}
}

// growth gives by how much the cost of each job grows, bare and checked, when it is ten times as long; and when the heap is ten times as large too.
func growth() {
	build("work")
	small, large := jobs(1), jobs(10)
	for i := range small {
		small[i].growTo(large[i])
	}
	if wanted("heap") {
		heap := workJob("scatter", 10_000_000, 102)
		heap.name = "heap"
		heap.growTo(workJob("scatter", 100_000_000, 1024))
	}
}

// wanted reports whether a job is to be run. $JOB names the only one that is.
func wanted(name string) bool { return os.Getenv("JOB") == "" || os.Getenv("JOB") == name }

// jobs returns them at a multiple of their usual lengths.
func jobs(times int) []job {
	all := append(serverJobs(times*240_000), workJob("calls", times*2_000_000, 0), workJob("mutex", times*40_000_000, 0),
		workJob("malloc", times*20_000_000, 0), workJob("scatter", times*100_000_000, 1024))
	return slices.DeleteFunc(all, func(j job) bool { return !wanted(j.name) })
}

func workJob(kind string, count, heapMB int) job {
	const expression, script = "debits == credits", "assert(f`debits == f`credits);"
	program := func(bad int) string { return fmt.Sprint("./work ", kind, " ", count, " ", bad, " ", heapMB) }
	return job{kind, "operate", [2]string{program(-1), program(count / 100 * 99)}, [2]string{expression, expression}, [2]string{script, script}, nil}
}

func serverJobs(requests int) []job {
	cache, err := os.UserCacheDir()
	check(err)
	redis := filepath.Join(cache, "cqct/redis/bin/redis-server") + " --port 0 --unixsocket socket --save ''"
	below := func(format string) [2]string {
		return [2]string{fmt.Sprintf(format, 2*requests), fmt.Sprintf(format, requests/100*99)}
	}
	other := func(format string) [2]string { return [2]string{fmt.Sprintf(format, 4), fmt.Sprintf(format, 5)} }
	fewer := func(format string) [2]string { return [2]string{fmt.Sprintf(format, 100), fmt.Sprintf(format, 2)} }
	const memcached = "memcached -A -t 4 -u $(id -un) -s socket"
	return []job{
		{"redis", "processCommand", [2]string{redis, redis}, below("server.stat_numcommands < %d"), below("assert(f`server.stat_numcommands < %d);"), redisLoad(requests)},
		{"memcached", "sendmsg", [2]string{memcached, memcached}, other("msg->msg_iov[0].iov_len != %d"), other("assert(f`msg->msg_iov[0].iov_len != %d);"), memcachedLoad(requests)},
		{"nginx", "writev", [2]string{nginx, nginx}, fewer("iovcnt < %d"), fewer("assert(f`iovcnt < %d);"), nginxLoad(requests / 4)},
	}
}

// A trial is one way of running a job, with its cheapest run so far.
type trial struct {
	name, command, want string

	cost
	told string
}

func (j job) run(t *trial) {
	var now cost
	told := ""
	if j.clients != nil {
		now, told = serve(t.command, t.want, j.clients)
	} else {
		now = once("sh -c '\"$@\"; true' - "+t.command, t.want)
	}
	if t.cpu == 0 || now.cpu < t.cpu {
		t.cost, t.told = now, told
	}
}

// The ways of running a job: bare; clean under -e and --quick; and the same two with a late break.
const (
	bare = iota
	expressionClean
	quickClean
	_
	quickLate
)

// trials returns them in that order.
func (j job) trials() []*trial {
	trials := []*trial{{name: "bare", command: j.program[0]}}
	for i, outcome := range [2]string{"holds", "broken"} {
		script, want := outcome+".cqct", [2]string{" hits of " + j.where, "the invariant is broken"}[i]
		check(os.WriteFile(script, []byte("@define check(f) { "+j.script[i]+" }"), 0o600))
		for _, how := range [][2]string{{"-e", "'" + j.expression[i] + "'"}, {"--quick", script}} {
			command := fmt.Sprint("cqct check --at ", j.where, " ", how[0], " ", how[1], " -- ", j.program[i])
			trials = append(trials, &trial{name: how[0] + ", " + outcome, command: command, want: want})
		}
	}
	return trials
}

// compare runs the ways in turn, three times over.
func (j job) compare() {
	trials := j.trials()
	for range 3 {
		for _, t := range trials {
			j.run(t)
		}
	}
	for _, t := range trials {
		overhead(j.name+", "+t.name, t.cost, trials[bare].cost, t.told)
	}
}

// growTo runs a job and a larger one, once each: bare, and in the simplest and the hardest of the other ways.
func (j job) growTo(large job) {
	for _, way := range []int{bare, expressionClean, quickLate} {
		grow(j.name+", "+j.trials()[way].name, 1, func(times int) cost {
			sized := j
			if times > 1 {
				sized = large
			}
			t := sized.trials()[way]
			sized.run(t)
			return t.cost
		})
	}
}
