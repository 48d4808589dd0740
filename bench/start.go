package main

// first is the time to a breakpoint and a backtrace in a large program.
func first() {
	const python = "/usr/bin/python3.11d -S -c pass"
	ours, theirs := best(5, "cqct first.cqct -- "+python,
		gdb+"-iex 'set auto-load off' -ex 'break PyList_Append' -ex run -ex backtrace --args "+python, "Py_BytesMain")
	row("first breakpoint", "gdb", ours, theirs)
}
