package main

import "fmt"

// condition compares the cost of a false condition at one hit: a run's time, less that of a run with no hits and of the program itself.
func condition() {
	const ours, theirs = 200_000_000, 20_000
	build("hits")
	each := func(command string, n int) float64 {
		full, empty := best(3, fmt.Sprint(command, n), command+"0", "target n=")
		return float64(full.cpu-empty.cpu) / float64(n)
	}
	bare := each("./hits ", ours)
	cqct, peer := each("cqct hits_cond.cqct -- ./hits ", ours)-bare, each(gdb+"-x hits_cond.gdb --args ./hits ", theirs)-bare
	fmt.Printf("%-22s %7.1f ns %8s  %-6s %7.0f ns %8s %8.0fx\n", "false condition", cqct, "", "gdb", peer, "", peer/cqct)
}

// search compares finding the guilty line with running the program, and with gdb's script.
func search() {
	build("corrupt")
	const check = "sh -c 'cqct check %s --at apply corrupt.cqct -- ./corrupt %d; true'"
	for _, seed := range []int{4, 2} {
		flags := map[int]string{2: "--quick"}[seed] // nothing breaks with that one
		ours, bare := best(3, fmt.Sprintf(check, flags, seed), fmt.Sprintf("sh -c './corrupt %d; true'", seed), "")
		row(fmt.Sprint("search, seed ", seed), "bare", ours, bare)
	}
	ours, bare := best(3, "sh -c 'cqct check --at apply corrupt_check.c -- ./corrupt; true'", "sh -c './corrupt; true'", "")
	row("search in C, seed 4", "bare", ours, bare)
	ours, theirs := best(1, fmt.Sprintf(check, "", 4), gdb+"-x corrupt_gdb.py ./corrupt", "corrupt.c:102")
	row("search, seed 4", "gdb", ours, theirs)
}

// everyHit compares checking each hit by an invariant in C with the same program that has it compiled in.
func everyHit() {
	build("shapes")
	for _, c := range [][2]string{{"list", "2000000 1"}, {"tree", "2000 100000"}} {
		invariant := "shapes_" + c[0] + ".c"
		once(fmt.Sprintf(`gcc -O2 -g '-DCHECK="%s"' shapes.c -o checked`, invariant), "")
		ours, theirs := best(3, "cqct check --at operate "+invariant+" -- ./shapes "+c[1], "./checked "+c[1], "")
		row("every hit, "+c[0], "in it", ours, theirs)
	}
}
