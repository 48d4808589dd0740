package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

// ranks compares the elapsed time to have every stack of a job with that of gdb attached to each rank in turn. It needs root.
func ranks() {
	out := once("unshare -n -p -f --kill-child --mount-proc sh ranks.sh "+filepath.Join(root, "cmd/cqct/testdata/job/hang.c"), "elapsed").out
	var ours, theirs time.Duration
	_, err := fmt.Sscanf(out[strings.LastIndex(out, "elapsed"):], "elapsed %d %d", &ours, &theirs)
	check(err)
	fmt.Printf("%-22s %8.3f s %8s  %-6s %8.3f s %8s %8.0fx\n", "stacks of 32 ranks", ours.Seconds(), "", "gdb", theirs.Seconds(), "", float64(theirs)/float64(ours))
}
