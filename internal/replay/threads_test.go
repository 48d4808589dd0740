//go:build linux && amd64

package replay_test

import (
	"bufio"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/testbed"
)

var rounds = flag.Int("rounds", 1, "record and replay each program with threads this often")

func repeat(t *testing.T, name string, test func(t *testing.T, dir string)) {
	for range *rounds {
		t.Run(name, func(t *testing.T) { test(t, t.TempDir()) })
	}
}

func TestThreads(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	for _, level := range []string{"-O0", "-O2"} {
		program := filepath.Join(t.TempDir(), "threads")
		testbed.Run(t, ".", "gcc", "-g", level, "-fopenmp", "-pthread", "testdata/threads.c", "-o", program)
		for _, part := range strings.Fields("race relay spinlocks clocks hog crowd openmp") {
			repeat(t, part+level, func(t *testing.T, dir string) {
				t.Setenv("OMP_WAIT_POLICY", "active")
				if out := replaysToSameMemory(t, dir, program, part); out != "done\n" {
					t.Error(out)
				}
			})
			if part == "crowd" {
				continue
			}
			repeat(t, part+level+"/back", func(t *testing.T, dir string) {
				goBackAndForth(t, launch(t, dir, program, part), 10*time.Millisecond)
			})
		}
	}
}

func TestThreadedPrograms(t *testing.T) {
	const script = `import hashlib, queue, threading, time
jobs, results = queue.Queue(), []
def work():
    while (n := jobs.get()) is not None:
        results.append((sum(i * i for i in range(n)), hashlib.sha256(bytes(100 * n)).digest(), time.time()))
workers = [threading.Thread(target=work) for _ in range(4)]
for w in workers: w.start()
for n in [3000] * 40 + [None] * 4: jobs.put(n)
for w in workers: w.join()
print("total", len(results))`
	repeat(t, "python", func(t *testing.T, dir string) {
		if out := replaysToSameMemory(t, dir, "python3.11d", "-c", script); out != "total 40\n" {
			t.Error(out)
		}
	})
	var text strings.Builder
	random := rand.New(rand.NewPCG(3, 4))
	for text.Len() < 2<<20 {
		fmt.Fprintln(&text, random.IntN(100000))
	}
	repeat(t, "xz", func(t *testing.T, dir string) {
		must(0, os.WriteFile(filepath.Join(dir, "in"), []byte(text.String()), 0o600))
		replaysToSameMemory(t, dir, "xz", "-T4", "-2", "--block-size=256K", "in")
		if testbed.Run(t, dir, "xz", "-dc", "in.xz") != text.String() {
			t.Error("the file is damaged")
		}
	})
	workers := filepath.Join(t.TempDir(), "workers")
	testbed.Run(t, ".", "go", "build", "-o", workers, "./testdata/workers")
	repeat(t, "go", func(t *testing.T, dir string) {
		if out := replaysToSameMemory(t, dir, workers); out != "total 120000\n" {
			t.Error(out)
		}
	})
	repeat(t, "go/back", func(t *testing.T, dir string) { goBackAndForth(t, launch(t, dir, workers), 50*time.Millisecond) })
}

// A protocol says how to store a value in a server, and what it answers.
type protocol struct {
	set  func(key, value string) string
	done string
}

func TestServers(t *testing.T) {
	t.Run("agent", testServers)
	t.Setenv("CQCT_RECORD", "stops")
	t.Run("stops", testServers)
}

func testServers(t *testing.T) {
	repeat(t, "redis", func(t *testing.T, dir string) {
		serve(t, dir, protocol{func(key, value string) string { return fmt.Sprintf("SET %s %s PX 50\r\n", key, value) }, "+OK\r\n"},
			"redis-server", "--port", "0", "--unixsocket", "socket", "--save", "", "--hz", "100")
	})
	repeat(t, "memcached", func(t *testing.T, dir string) {
		set := func(key, value string) string { return fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", key, len(value), value) }
		serve(t, dir, protocol{set, "STORED\r\n"}, "memcached", "-t", "4", "-u", "root", "-s", "socket")
	})
}

// serve records a server under the load of some clients, until they have it end.
func serve(t *testing.T, dir string, p protocol, argv ...string) {
	const clients, requests = 8, 250
	server := launch(t, dir, argv...)
	pid := server.Process.Pid()
	var load, all sync.WaitGroup
	for client := range clients {
		load.Go(func() {
			conn := dial(t, filepath.Join(dir, "socket"))
			if conn == nil {
				return
			}
			defer conn.Close() //nolint:errcheck // all was answered
			answers := bufio.NewReader(conn)
			for i := range requests {
				_, _ = fmt.Fprint(conn, p.set(fmt.Sprint("key", client, "-", i), strings.Repeat("v", 1+i))) // if that fails, so will the answer
				if answer, err := answers.ReadString('\n'); answer != p.done {
					t.Errorf("the server answered %q (%v)", answer, err)
					return
				}
			}
		})
	}
	all.Go(func() {
		load.Wait()
		must(0, syscall.Kill(pid, syscall.SIGTERM))
	})
	defer all.Wait()
	if end := recordAndConfirm(t, server); end.Kind != control.Exited || end.Status != 0 {
		t.Errorf("the server %v: %s", end, must(os.ReadFile(filepath.Join(dir, "out"))))
	}
}

// dial connects to a socket as soon as the server has made it.
func dial(t *testing.T, path string) net.Conn {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("unix", path); err == nil {
			must(0, conn.SetDeadline(time.Now().Add(2*time.Minute)))
			return conn
		}
	}
	t.Error("the server did not start")
	return nil
}

// goBackAndForth records a target to its end, with checkpoints very often, and runs it back to the start and forwards again.
func goBackAndForth(t *testing.T, target *control.Target, every time.Duration) {
	t.Helper()
	within(t, target)
	r := must(replay.Start(target, replay.Options{Travel: true, Every: every}))
	forwards := func() (control.Event, error) { return control.Run(target) }
	for i, want := range []control.EventKind{control.Exited, control.Began, control.Exited} {
		move := forwards
		if want == control.Began {
			move = r.Back
		}
		if e, err := move(); err != nil || e.Kind != want || e.Status != 0 {
			t.Fatalf("move %d: the program %v (%v)", i, e, err)
		}
	}
}
