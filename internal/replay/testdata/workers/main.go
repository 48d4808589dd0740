// Command workers keeps Go's runtime busy: goroutines that compute without a call, channels, timers and the collector.
package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	runtime.GOMAXPROCS(4)
	var stop atomic.Bool
	var all sync.WaitGroup
	sums := make(chan int)
	all.Go(func() {
		for !stop.Load() { // only a signal preempts this
		}
	})
	for range 6 {
		all.Go(func() {
			table, sum := map[int][]byte{}, 0
			for range 20000 {
				table[rand.IntN(500)] = make([]byte, 300)
				sum++
			}
			time.Sleep(time.Millisecond)
			sums <- sum
		})
	}
	total := 0
	for range 6 {
		total += <-sums
	}
	runtime.GC()
	stop.Store(true)
	all.Wait()
	fmt.Println("total", total)
}
