package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// overhead prints what a run costs, over what the bare one does.
func overhead(name string, ours, bare cost, told string) {
	fmt.Printf("%-34s CPU %6.2f s %6.2fx   elapsed %6.2f s %6.2fx %6d MB  %s\n", name, ours.cpu.Seconds(), float64(ours.cpu)/float64(bare.cpu),
		ours.elapsed.Seconds(), float64(ours.elapsed)/float64(bare.elapsed), ours.mb, told)
}

// threads compares programs whose threads are recorded, and so take turns, with the same running freely.
func threads() {
	workers, err := filepath.Abs("workers")
	check(err)
	once("go build -C "+root+" -o "+workers+" ./internal/replay/testdata/workers", "")
	once("sh -c 'seq 2000000 > numbers'", "")
	for _, c := range []struct{ name, program, want string }{
		{"python, 4 threads", "python3.11d squares.py", "total"},
		{"xz -T4", "xz -T4 -2 --block-size=1M -kf numbers", ""},
		{"Go, 7 goroutines", workers, "total"},
	} {
		ours, bare := best(3, "cqct -e 'target.record(); target.cont();' -- "+c.program, c.program, c.want)
		overhead(c.name, ours, bare, "")
	}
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
	only := os.Getenv("JOB")
	for _, j := range append(serverJobs(), workJob("calls", 2_000_000), workJob("mutex", 40_000_000), workJob("malloc", 20_000_000), workJob("scatter", 100_000_000)) {
		if only == "" || only == j.name {
			j.compare()
		}
	}
}

func workJob(kind string, count int) job {
	const expression, script = "debits == credits", "assert(f`debits == f`credits);"
	program := func(bad int) string { return fmt.Sprint("./work ", kind, " ", count, " ", bad) }
	return job{kind, "operate", [2]string{program(-1), program(count / 100 * 99)}, [2]string{expression, expression}, [2]string{script, script}, nil}
}

func serverJobs() []job {
	const requests = 240_000
	cache, err := os.UserCacheDir()
	check(err)
	redis := filepath.Join(cache, "cqct/redis/bin/redis-server") + " --port 0 --unixsocket socket --save ''"
	below := func(format string) [2]string {
		return [2]string{fmt.Sprintf(format, 2*requests), fmt.Sprintf(format, requests/100*99)}
	}
	other := func(format string) [2]string { return [2]string{fmt.Sprintf(format, 4), fmt.Sprintf(format, 5)} }
	const memcached = "memcached -A -t 4 -u $(id -un) -s socket"
	return []job{
		{"redis", "processCommand", [2]string{redis, redis}, below("server.stat_numcommands < %d"), below("assert(f`server.stat_numcommands < %d);"), redisLoad(requests)},
		{"memcached", "sendmsg", [2]string{memcached, memcached}, other("msg->msg_iov[0].iov_len != %d"), other("assert(f`msg->msg_iov[0].iov_len != %d);"), memcachedLoad(requests)},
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

// compare runs the ways in turn, three times over.
func (j job) compare() {
	trials := []*trial{{name: "bare", command: j.program[0]}}
	for i, outcome := range [2]string{"holds", "broken"} {
		script, want := outcome+".cqct", [2]string{" hits of " + j.where, "the invariant is broken"}[i]
		check(os.WriteFile(script, []byte("@define check(f) { "+j.script[i]+" }"), 0o600))
		for _, how := range [][2]string{{"-e", "'" + j.expression[i] + "'"}, {"--quick", script}} {
			command := fmt.Sprint("cqct check --at ", j.where, " ", how[0], " ", how[1], " -- ", j.program[i])
			trials = append(trials, &trial{name: how[0] + ", " + outcome, command: command, want: want})
		}
	}
	for range 3 {
		for _, t := range trials {
			j.run(t)
		}
	}
	for _, t := range trials {
		overhead(j.name+", "+t.name, t.cost, trials[0].cost, t.told)
	}
}
