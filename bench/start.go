package main

import "fmt"

// first is the time to a breakpoint and a backtrace in a large program.
func first() {
	const python = "/usr/bin/python3.11d -S -c pass"
	ours, theirs := best(5, "cqct first.cqct -- "+python,
		gdb+"-iex 'set auto-load off' -ex 'break PyList_Append' -ex run -ex backtrace --args "+python, "Py_BytesMain")
	row("first breakpoint", "gdb", ours, theirs)
}

// dump runs a command that aborts, and names its core.
func dump(command, name string) {
	once(fmt.Sprintf("sh -c 'ulimit -c unlimited; %s; mv core %s'", command, name), "")
}

// cores is walks and a first answer on what a process left behind.
func cores() {
	build("walk")
	dump("./walk abort", "walk.core")
	for _, part := range [][2]string{{"list", "5b54af49"}, {"tree", "fd9c3a81"}} {
		ours, theirs := best(5, "PART="+part[0]+" cqct walk.cqct --core walk.core", "PART="+part[0]+" "+drgn+"-c walk.core walk_drgn.py", "n=1000000 bad=0 sum="+part[1])
		row("core: walk "+part[0], "drgn", ours, theirs)
	}
	dump("python3.11d abort.py", "python.core")
	ours, theirs := best(10, "cqct start.cqct --core python.core", drgn+"-c python.core start_drgn.py", "408\n2200\n24\n")
	row("core: start", "drgn", ours, theirs)

	build("large")
	dump("./large 1", "small.core")
	dump("./large 10240", "large.core")
	const look = "cqct -e 'target`last[0]' --core "
	ours, theirs = best(30, look+"large.core", look+"small.core", "42")
	row("core: 10 GB", "1 MB", ours, theirs)
}

const drgn = "/usr/bin/python3 -m drgn -q "
