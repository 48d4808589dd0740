package main

import (
	"fmt"
	"math"
	"path/filepath"
	"time"
)

// elapsed returns the least time that a command takes, of a few runs.
func elapsed(command, want string) time.Duration {
	least := time.Duration(math.MaxInt64)
	for range 3 {
		start := time.Now()
		once(command, want)
		least = min(least, time.Since(start))
	}
	return least
}

// threads compares programs whose threads are recorded, and so take turns, with the same running freely.
func threads() {
	const recorded = "cqct -e 'target.record(); target.cont();' -- "
	workers, err := filepath.Abs("workers")
	check(err)
	once("go build -C "+root+" -o "+workers+" ./internal/replay/testdata/workers", "")
	once("sh -c 'seq 2000000 > numbers'", "")
	for _, c := range []struct{ name, before, program, want string }{
		{"redis, 50 clients", "sh serve.sh redis ", "redis-server --port 0 --unixsocket socket --save ''", "served"},
		{"memcached, 8 clients", "sh serve.sh memcached ", "memcached -t 4 -u $(id -un) -s socket", "served"},
		{"python, 4 threads", "", "python3.11d squares.py", "total"},
		{"xz -T4", "", "xz -T4 -2 --block-size=1M -kf numbers", ""},
		{"Go, 7 goroutines", "", workers, "total"},
	} {
		ours, bare := elapsed(c.before+recorded+c.program, c.want), elapsed(c.before+c.program, c.want)
		fmt.Printf("%-22s %8.3f s %8s  %-6s %8.3f s %8s %8.2fx\n", c.name, ours.Seconds(), "elapsed", "bare", bare.Seconds(), "", float64(bare)/float64(ours))
	}
}
