package main

import (
	"fmt"
	"os"
	"strings"
)

// prompt is what each of three commands costs in a large program. The time to the first stop is measured apart, and taken off.
func prompt() {
	const python, start = "/usr/bin/python3.11d -S -c pass", "break PyList_Append\nrun\ndelete 1\n"
	session := func(commands, want string) (ours, theirs cost) {
		check(os.WriteFile("commands", []byte(start+commands), 0o644))
		return best(3, "cqct -- "+python+" <commands", gdb+"-iex 'set auto-load off' -x commands --args "+python, want)
	}
	ourStart, theirStart := session("", "Breakpoint 1, PyList_Append")
	for _, c := range []struct {
		name, command, want string
		times               int
	}{{"next", "next", "\t", 150}, {"print", "print *op->ob_type", "$2000 = {ob_base", 2000}, {"backtrace", "backtrace", "Py_BytesMain", 500}} {
		ours, theirs := session(strings.Repeat(c.command+"\n", c.times), c.want)
		ours.cpu, theirs.cpu = ours.cpu-ourStart.cpu, theirs.cpu-theirStart.cpu
		row(fmt.Sprint(c.name, " x", c.times), "gdb", ours, theirs)
	}
}
