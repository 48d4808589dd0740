package builtin_test

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/cqct/cqct/internal/cli"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/testbed"
)

// A job's agent is the running binary, which here is the test's.
func init() {
	if cluster.SelfIsAgent = true; slices.Equal(os.Args[1:], []string{"agent"}) {
		os.Exit(cli.Main(os.Args[1:]))
	}
}

// startJob starts a launcher with two ranks, which last until their input ends.
func startJob(t *testing.T) {
	testbed.Need(t, "ptrace")
	cmd := exec.Command("sh", "-c", `exec 3<&0; for r in 0 1; do PMI_SIZE=2 PMI_RANK=$r sh -c 'echo; read line' <&3 & done; wait`)
	in, _ := cmd.StdinPipe() // Start fails too if these do
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	if _, err := bufio.NewReader(out).Discard(2); err != nil {
		t.Fatal(err)
	}
	t.Setenv("LAUNCHER", strconv.Itoa(cmd.Process.Pid))
}
