package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// saving compares saving a run with only recording it.
func saving() {
	const record, save = "cqct -e 'target.record(); target.cont();' -- ", "cqct record -o run.cqr -- "
	build("work")
	for _, j := range jobs(1) {
		recorded, saved := &trial{command: record + j.program[0]}, &trial{command: save + j.program[0]}
		for range 3 {
			j.run(recorded)
			j.run(saved)
		}
		overhead(j.name+", saved over recorded", saved.cost, recorded.cost, fmt.Sprintf("a file of %d MB", fileMB("run.cqr")))
	}
}

func fileMB(path string) int64 {
	info, err := os.Stat(path)
	check(err)
	return info.Size() >> 20
}

// seeking saves a minute of a busy redis, and times opening that and going to moments all through it.
func seeking() {
	const length = time.Minute
	cache, err := os.UserCacheDir()
	check(err)
	redis := filepath.Join(cache, "cqct/redis/bin/redis-server") + " --port 0 --unixsocket socket --save ''"
	_, told := serve("cqct record -o run.cqr -- "+redis, "", func() string {
		_ = exec.Command("timeout", fmt.Sprint(length.Seconds()), "redis-benchmark", "-s", socket, "-l", "-q", "-r", "10000", "-t", "set").Run() // it is ended
		stats, _ := exec.Command("sh", "-c", "redis-cli -s socket info stats | grep total_commands; redis-cli -s socket shutdown nosave").Output()
		return string(stats)
	})
	fmt.Printf("a minute of redis: %d MB, %s", fileMB("run.cqr"), told)
	var worst cost
	for when := time.Duration(0); when <= length; when += length / 23 {
		c := once(fmt.Sprintf("cqct --replay run.cqr -e 'target.seek(%d); target`server.stat_numcommands'", when.Milliseconds()), "")
		worst.cpu, worst.elapsed = max(worst.cpu, c.cpu), max(worst.elapsed, c.elapsed)
	}
	fmt.Printf("opening it and going to one of 24 moments, at worst: CPU %.2f s, elapsed %.2f s\n", worst.cpu.Seconds(), worst.elapsed.Seconds())
	back := once("cqct --replay run.cqr -e 'target.seek(); target.at(\"setCommand\"); target.back().kind'", "stop")
	fmt.Printf("going to its end, and back to the last SET: CPU %.2f s, elapsed %.2f s\n", back.cpu.Seconds(), back.elapsed.Seconds())
}
