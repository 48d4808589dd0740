// Command bench runs cqct beside its peers and prints the ratios of their CPU times.
//
//	go run ./bench [NAME...]
package main

import (
	"bufio"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A suite is the rows of one topic. It runs in a scratch copy of its directory.
type suite struct {
	name, dir string
	run       func()
}

var suites = []suite{{"walk", "debugger", walk}, {"hits", "debugger", hits}, {"condition", "debugger", condition}, {"search", "debugger", search},
	{"native", "debugger", everyHit}, {"why", "debugger", why}, {"threads", "threads", threads}, {"recording", "threads", recording},
	{"growth", "threads", growth}, {"soak", "threads", soak},
	{"first", "debugger", first}, {"prompt", "debugger", prompt}, {"cores", "debugger", cores}, {"snap", "debugger", snap}, {"trace", "trace", trace}, {"patch", "trace", patch},
	{"saving", "threads", saving}, {"seeking", "threads", seeking},
	{"automata", "automata", automata}, {"remote", "debugger", remote}, {"xtest", "xisa", xtest}, {"ranks", "debugger", ranks},
	{"profile", "trace", profile}, {"language", "language", language}, {"load", "language", load}, {"scale", "", scale}}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// root is the checkout.
var root string

func main() {
	var err error
	root, err = os.Getwd()
	check(err)
	check(os.Setenv("PATH", filepath.Join(root, "bin")+":"+os.Getenv("PATH")))
	check(os.Setenv("DEBUGINFOD_URLS", ""))
	fmt.Printf("%-22s %10s %8s  %-6s %10s %8s %9s\n", "", "cqct", "", "peer", "", "", "ratio")
	for _, s := range suites {
		if len(os.Args) == 1 || slices.Contains(os.Args[1:], s.name) {
			s.runInCopy()
		}
	}
}

func (s suite) runInCopy() {
	dir, err := os.MkdirTemp("", "cqct-bench")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	check(os.CopyFS(dir, os.DirFS(filepath.Join(root, "bench", "testdata", s.dir))))
	check(os.Chdir(dir))
	s.run()
}

// A cost is the CPU time, user and system, of a command and its children, and its peak memory.
type cost struct {
	cpu, elapsed time.Duration
	mb           int64
	out          string
}

// once runs a shell command, whose output must contain want.
func once(command, want string) cost {
	// A child inherits our peak of memory, so that is forgotten first.
	debug.FreeOSMemory()
	check(os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	cmd := exec.Command("sh", "-c", "exec env "+command)
	start := time.Now()
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), want) {
		log.Panicf("%s: %v; want %q in\n%s", command, err, want, out)
	}
	c := costOf(cmd, string(out))
	c.elapsed = time.Since(start)
	return c
}

func costOf(ended *exec.Cmd, out string) cost {
	state := ended.ProcessState
	return cost{cpu: state.UserTime() + state.SystemTime(), mb: state.SysUsage().(*syscall.Rusage).Maxrss >> 10, out: out}
}

// best runs two commands in turn, and returns the cheapest run of each.
func best(rounds int, ours, theirs, want string) (a, b cost) {
	a.cpu, b.cpu = math.MaxInt64, math.MaxInt64
	for range rounds {
		if c := once(ours, want); c.cpu < a.cpu {
			a = c
		}
		if c := once(theirs, want); c.cpu < b.cpu {
			b = c
		}
	}
	return a, b
}

// row prints a comparison, and returns how many times cheaper we are.
func row(name, peer string, ours, theirs cost) float64 {
	ratio := float64(theirs.cpu) / float64(ours.cpu)
	fmt.Printf("%-22s %8.3f s %5d MB  %-6s %8.3f s %5d MB %8.2fx\n", name, ours.cpu.Seconds(), ours.mb, peer, theirs.cpu.Seconds(), theirs.mb, ratio)
	return ratio
}

func build(name string) { once("gcc -O2 -g -pthread "+name+".c -o "+name, "") }

// startWalk returns the program to be walked, once it has built its structures.
func startWalk(args ...string) *os.Process {
	build("walk")
	cmd := exec.Command("./walk", append([]string{"wait"}, args...)...)
	out, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	if _, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		log.Panic(err, cmd.Process.Kill())
	}
	return cmd.Process
}

func walk() {
	walker := startWalk()
	defer func() { check(walker.Kill()) }()
	for _, part := range [][2]string{{"list", "5b54af49"}, {"tree", "fd9c3a81"}} {
		ours, theirs := best(3, fmt.Sprintf("PART=%s cqct walk.cqct -p %d", part[0], walker.Pid),
			fmt.Sprintf("PART=%s "+drgn+"-p %d walk_drgn.py", part[0], walker.Pid), "n=1000000 bad=0 sum="+part[1])
		row("walk "+part[0], "drgn", ours, theirs)
	}
}

const gdb = "gdb -nx -q -batch "

func hits() {
	build("hits")
	ours, theirs := best(3, "cqct hits.cqct -- ./hits 20000", gdb+"-x hits_gdb.py --args ./hits 20000", "handler n=20000 sum=209980000")
	row("hits", "gdb", ours, theirs)
	ours, theirs = best(1, "cqct hits.cqct -- ./hits 20000 32", gdb+"-x hits_gdb.py --args ./hits 20000 32", "handler n=20000 sum=209980000")
	row("hits, 32 idle threads", "gdb", ours, theirs)
}

func language() {
	names, product := []string{"fib", "loop", "table", "string", "sort", "walk"}, 1.0
	for _, name := range names {
		ours, theirs := best(5, "cqct "+name+".cqct", "lua5.4 "+name+".lua", once("lua5.4 "+name+".lua", "").out)
		product *= row("language "+name, "Lua", ours, theirs)
	}
	fmt.Printf("%-70s %8.2fx\n", "language, geometric mean", math.Pow(product, 1/float64(len(names))))
}
