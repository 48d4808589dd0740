package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// soak checks redis under ten minutes of load, and prints each minute how much memory cqct, redis and the checkpoints hold together.
func soak() {
	const minutes, endless = 10, 1 << 30
	redis := serverJobs(endless / 2)[0]
	quick := redis.trials()[quickClean]
	serve(quick.command, quick.want, func() string {
		ctx, cancel := context.WithCancel(context.Background())
		load := exec.CommandContext(ctx, "redis-benchmark", "-s", socket, "-q", "-l", "-r", "10000", "-t", "set")
		check(load.Start())
		for minute := 1; minute <= minutes; minute++ {
			least, most := 1<<62, 0
			for range 60 {
				time.Sleep(time.Second)
				kb := heldBelow(os.Getpid()) - held(load.Process.Pid)
				least, most = min(least, kb), max(most, kb)
			}
			fmt.Printf("redis under --quick, minute %2d: %d to %d MB\n", minute, least>>10, most>>10)
		}
		cancel()
		_ = load.Wait() // it has been killed
		fmt.Print(once("sh -c 'redis-cli -s "+socket+" info stats | grep total_commands'", "").out)
		_ = exec.Command("redis-cli", "-s", socket, "shutdown", "nosave").Run()
		return ""
	})
}

// held returns a process's proportional set size in kilobytes, or 0 if it has ended.
func held(pid int) (kb int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	_, rest, _ := strings.Cut(string(text), "\nPss:")
	_, _ = fmt.Sscan(rest, &kb)
	return kb
}

// heldBelow adds that up for the descendants of a process.
func heldBelow(pid int) (kb int) {
	children, _ := exec.Command("pgrep", "-P", fmt.Sprint(pid)).Output() // it fails if there are none
	for id := range strings.FieldsSeq(string(children)) {
		child, err := strconv.Atoi(id)
		check(err)
		kb += held(child) + heldBelow(child)
	}
	return kb
}
