package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/testbed"
)

// unpack writes a file of the benchmark automata, which are kept outside the tree, some times over.
func unpack(name, to string, times int) bool {
	in, err := format.Open(filepath.Join(cmp.Or(os.Getenv("CQCT_AUTOMATA"), filepath.Join(testbed.Root(), "..", "shared", "data", "automata")), name+".gz"))
	if err != nil {
		fmt.Println("skipped:", err)
		return false
	}
	data, err := io.ReadAll(in)
	out, unmade := os.Create(to)
	check(cmp.Or(err, unmade, in.Close()))
	for range times {
		_, err := out.Write(data)
		check(err)
	}
	check(out.Close())
	return true
}

// speeds runs two commands in turn, and returns the best figure that each prints before a unit.
func speeds(rounds int, ours, theirs, unit string) (a, b float64) {
	speed := func(command string) float64 { return figure(`([0-9.]+) `+unit, once(command, "MB/s").out) }
	for range rounds {
		a, b = max(a, speed(ours)), max(b, speed(theirs))
	}
	return a, b
}

func speedRow(name, peer string, ours, theirs float64) {
	fmt.Printf("%-22s %8.2f MB/s      %-9s %8.2f MB/s   %8.2fx\n", name, ours, peer, theirs, ours/theirs)
}

func automata() {
	sparseRules()
	for _, z := range [][2]string{{"hamming", "frontier"}, {"levenshtein", "frontier"}, {"seqcount", "reference"}, {"poweren", "frontier"}, {"dotstar", "frontier"}} {
		name, peer := z[0], z[1]
		if !unpack(name+".anml", "net.anml", 1) || !unpack(name+".input", "input", 1) || !unpack(name+".input", "long", 100) {
			return
		}
		const run = "cqct automata run --count --stats net.anml "
		theirs := run + "input --engine " + peer
		a, b := speeds(2, run+"input", theirs, "MB/s of CPU time")
		speedRow(name, peer, a, b)
		if name == "hamming" || name == "levenshtein" {
			a, b = speeds(2, run+"long --threads 2", run+"long", "MB/s,")
			speedRow(name+", 2 threads", "1 thread", a, b)
		}
		stepBack(name)
	}
}

// stepBack times backward steps at random places in the long input, each with the threads that a front end would then show.
func stepBack(name string) {
	p, err := debugger.Load("net.anml", nil, func(string) {})
	check(err)
	s, err := debugger.Open(p, "long")
	check(err)
	defer func() { check(s.Close()) }()
	ctx, r := context.Background(), rand.New(rand.NewPCG(1, 1))
	check(s.Seek(ctx, s.Size-1))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	times := make([]time.Duration, 300)
	for i := range times {
		check(s.Seek(ctx, r.Int64N(s.Size)))
		start := threadTime()
		_, err := s.Step(ctx, -1)
		s.Threads()
		times[i] = threadTime() - start
		check(err)
	}
	slices.Sort(times)
	fmt.Printf("%-22s median %v, worst %v\n", name+", step back", times[len(times)/2].Round(10*time.Microsecond), slices.Max(times).Round(10*time.Microsecond))
}

func threadTime() time.Duration {
	var t unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t))
	return time.Duration(t.Nano())
}
