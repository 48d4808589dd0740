package main

import (
	"fmt"
	"time"
)

// why compares explaining a crash with the bare run, with valgrind's memcheck, and with building and running under AddressSanitizer.
func why() {
	build("crash")
	ended := func(command, want string) cost { return once("sh -c '"+command+"; true'", want) }
	for _, kind := range []string{"null", "overflow", "freed"} {
		program := " " + kind + " 100000000"
		var bare, ours cost
		for round := range 3 {
			alone, explained := ended("./crash"+program, ""), ended("cqct why -- ./crash"+program, ", in mistake at crash.c")
			if round == 0 || alone.elapsed < bare.elapsed {
				bare = alone
			}
			if round == 0 || explained.elapsed < ours.elapsed {
				ours = explained
			}
		}
		overhead(kind+", bare", bare, bare, "")
		overhead(kind+", why", ours, bare, fmt.Sprint("the aim is ", (2*bare.elapsed+time.Second).Round(time.Millisecond)))
		valgrind := ended("valgrind -q ./crash"+program, "Invalid")
		overhead(kind+", valgrind", valgrind, bare, fmt.Sprintf("%.1f times why's", float64(valgrind.elapsed)/float64(ours.elapsed)))
		overhead(kind+", AddressSanitizer", ended("gcc -O2 -g -fsanitize=address crash.c -o sanitized && ./sanitized"+program, "AddressSanitizer"), bare, "with its build")
	}
}
