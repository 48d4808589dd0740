package main

import "path/filepath"

// threads compares programs whose threads are recorded, and so take turns, with the same running freely.
func threads() {
	workers, err := filepath.Abs("workers")
	check(err)
	once("go build -C "+root+" -o "+workers+" ./internal/replay/testdata/workers", "")
	build("work")
	once("sh -c 'seq 2000000 > numbers'", "")
	for _, c := range []struct{ name, program, want string }{
		{"python, 4 threads", "python3.11d squares.py", "total"},
		{"xz -T4", "xz -T4 -2 --block-size=1M -kf numbers", ""},
		{"two threads, turn about", "./work handoff 200000 -1", "finished"},
		{"Go, 7 goroutines", workers, "total"},
	} {
		ours, bare := best(3, "cqct -e 'target.record(); target.cont();' -- "+c.program, c.program, c.want)
		overhead(c.name, ours, bare, "")
	}
}
