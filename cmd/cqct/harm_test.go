//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

var harmRounds = flag.Int("harm", 42, "how many rounds TestNoHarm runs")

// An activity is a command that goes on until it is ended.
type activity struct {
	name string
	args []string
}

const chatter = `printf("%4096s\n", "")`

var activities = []activity{
	{"hits", []string{"-e", `target.at("work", @lambda(f){ ` + chatter + `; }); target.atreturn("work", list); target.cont();`}},
	{"patch", []string{"-e", `for(;;){ h = target.at("work if n % 200 == 0"); target.cont(); h.remove(); ` + chatter + `; }`}},
	{"step", []string{"-e", `for(;;){ target.next(); target.stepi(); target.step(); ` + chatter + `; }`}},
	{"watch", []string{"-e", "target.watch(&target`mine.sum, list); target.watch(&target`large, @lambda(x...){ " + chatter + "; }); target.cont();"}},
	{"call", []string{"-e", `target.at("work if n % 50 == 0"); for(;;){ target.cont(); target.call("getpid"); s = target.snap(); ` + chatter + `; }`}},
	{"record", []string{"-e", `target.record(); target.at("work if n % 500 == 0"); for(;;){ target.cont(); target.cont(); target.back(); ` + chatter + `; }`}},
	{"recording", []string{"-e", `target.record(); target.at("work", @lambda(f){ if(f` + "`" + `n % 50 == 0) ` + chatter + `; }); target.cont();`}},
	{"check", []string{"check", "--json", "-o", "report", "--at", "work", "-e", "a->calls == n"}},
	{"search", []string{"check", "--json", "-o", "report", "--at", "work", "../check.cqct"}},
	{"ptrace", []string{"trace", "--engine", "ptrace", "-n", "pid$target::work:entry,pid$target::work:return,syscall:::entry { trace(arg0); }"}},
	{"trace", []string{"trace", "-n", "pid$target::work:entry,pid$target::work:return { @[probename] = count(); } syscall:::entry { trace(arg0); }"}},
	{"patches", []string{"trace", "--engine", "patch", "-n", `pid$target::work:entry { self->t = timestamp; last[tid] = arg1; @[ustack(3)] = count(); trace(arg1); }
		pid$target::work:return /self->t/ { @took = quantize(timestamp - self->t); } pid$target::work:entry /arg1 % 64 == 0/ { trace(*(int *)8); }`}},
	{"exact", []string{"profile", "--exact", "--json", "-o", "report"}},
	{"wall", []string{"profile", "--wall", "--json", "-o", "report"}},
}

// outlastExec names the activities that go on in a new program.
var outlastExec = []string{"hits", "check", "search", "ptrace", "patches", "wall"}

var gentleMishaps = []string{"SIGINT", "SIGTERM", "SIGHUP", "stdout", "disk", "target"}

// The others leave cqct no say: SIGKILL of it, of its group, or of its guardian and then of it, and a fatal error of Go's.
var mishaps = slices.Concat(gentleMishaps, []string{"SIGKILL", "SIGKILL", "SIGKILL", "group", "guardian", "SIGABRT"})

// TestNoHarm ends an activity on an attached process at a random moment, by one mishap or another.
func TestNoHarm(t *testing.T) {
	dir := prepareHarm(t)
	for round := range *harmRounds {
		r := rand.New(rand.NewPCG(uint64(round), 13))
		a, mishap := activities[round%len(activities)], mishaps[r.IntN(len(mishaps))]
		traits := chooseTraits(r, a)
		if slices.Contains(traits, "spawning") && slices.Contains(gentleMishaps, mishap) { // nothing can keep a child of vfork from a trap that it has run into
			traits = append(traits, "guests")
		}
		t.Run(fmt.Sprint(round, "-", a.name, "-", mishap, "-", strings.Join(traits, "+")), func(t *testing.T) {
			harm(t, filepath.Join(dir, strconv.Itoa(round)), a, traits, mishap, time.Duration(r.Float64()*r.Float64()*float64(400*time.Millisecond)))
		})
	}
}

// chooseTraits returns some of those that victim.c describes. Only root can do everything to a confined program.
func chooseTraits(r *rand.Rand, a activity) (traits []string) {
	if slices.Contains(outlastExec, a.name) && r.IntN(4) == 0 {
		return []string{"exec"}
	}
	for _, trait := range []string{"threads", "waiting", "masked", "ignoring", "confined", "fibers", "relaying", "talking"} {
		if r.IntN(2) == 0 && (trait != "confined" || suspendsSeccomp()) {
			traits = append(traits, trait)
		}
	}
	if !slices.Contains(traits, "confined") && r.IntN(2) == 0 {
		traits = append(traits, "spawning")
	}
	return traits
}

func suspendsSeccomp() bool {
	status, _ := os.ReadFile("/proc/self/status")
	able, _ := strconv.ParseUint(target.StatusField(string(status), "CapEff"), 16, 64)
	return able>>unix.CAP_SYS_ADMIN&1 != 0 && target.StatusField(string(status), "Seccomp") == "0"
}

// A program in which one thread of several keeps calling exec can be attached to, and let go.
func TestAttachDuringExec(t *testing.T) {
	dir := filepath.Join(prepareHarm(t), "work")
	orFail(t, os.Mkdir(dir, 0o700))
	v := startVictim(t, dir, []string{"exec"})
	for round := range *harmRounds {
		script := []string{"1", `target.at("work", @lambda(f) { target.stop(); }); target.cont();`, "target.resume();"}[round%3]
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		said, err := exec.CommandContext(ctx, "cqct", "-e", script, "-p", strconv.Itoa(v.Process.Pid)).CombinedOutput()
		cancel()
		if err != nil {
			t.Fatalf("round %d: %v: %s", round, err, said)
		}
	}
	v.mustEndWell(t)
}

// A main thread that is killed while it runs code for us says nothing until the other threads have been reaped.
func TestKilledWhileWorkingForUs(t *testing.T) {
	dir := prepareHarm(t)
	for round := range 10 {
		harm(t, filepath.Join(dir, strconv.Itoa(round)), activity{args: []string{"-e", "for(;;) target.snap();"}}, []string{"threads"}, "target", time.Duration(100+10*round)*time.Millisecond)
	}
}

func prepareHarm(t *testing.T) (dir string) {
	testbed.Need(t, "ptrace")
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) { // as in a background job; cqct would inherit that
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	dir = t.TempDir()
	testbed.Run(t, "testdata", "gcc", "-g", "-O2", "-pthread", "victim.c", "-o", filepath.Join(dir, "victim"))
	orFail(t, os.WriteFile(filepath.Join(dir, "check.cqct"), []byte("@define check(f) { assert(f`a->calls == f`n); }"), 0o600))
	return dir
}

// harm plays one round, in a new directory beside the victim.
func harm(t *testing.T, work string, a activity, traits []string, mishap string, delay time.Duration) {
	orFail(t, os.MkdirAll(filepath.Join(work, "tmp"), 0o700))
	v := startVictim(t, work, traits)
	var before []string
	if !slices.Contains(traits, "exec") { // its mappings come and go
		before = v.code(t)
	}
	said := befall(t, work, a, v, mishap, delay)
	if strings.Contains(said, "internal error") || strings.Contains(said, "goroutine ") && mishap != "SIGABRT" || strings.Contains(said, "DATA RACE") {
		t.Error("it crashed")
	}
	if report, _ := os.ReadFile(filepath.Join(work, "report")); len(report) > 0 && !json.Valid(report) {
		t.Errorf("the report is half written: %s", report)
	}
	if left, _ := os.ReadDir(filepath.Join(work, "tmp")); len(left) > 0 {
		t.Errorf("temporary files are left: %v", left)
	}
	if mishap != "target" {
		v.mustBeWell(t, before)
	}
	_ = v.Wait() // it has said how it ended
	if !eventually(func() bool { return len(processesIn(work)) == 0 }) {
		t.Errorf("processes are left: %v", processesIn(work))
	}
	if t.Failed() {
		t.Fatal(said)
	}
}

func orFail(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func processesIn(dir string) (found []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	return slices.DeleteFunc(links, func(link string) bool { to, _ := os.Readlink(link); return to != dir })
}

// befall runs cqct until a mishap has ended it, and returns its messages.
func befall(t *testing.T, dir string, a activity, v *victim, mishap string, delay time.Duration) string {
	var said bytes.Buffer
	cmd := exec.Command("cqct", append(slices.Clone(a.args), "-p", strconv.Itoa(v.Process.Pid))...)
	cmd.Dir, cmd.Stderr, cmd.Env, cmd.WaitDelay = dir, &said, append(os.Environ(), "TMPDIR="+filepath.Join(dir, "tmp")), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	orFail(t, err)
	orFail(t, cmd.Start())
	go func() { _, _ = io.Copy(io.Discard, out) }()
	time.Sleep(delay)
	var ended unix.Siginfo
	if unix.Waitid(unix.P_PID, cmd.Process.Pid, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || ended.Signo != 0 {
		t.Error("it ended before the mishap")
	}
	objects := bpfObjects(cmd.Process.Pid)
	switch mishap {
	case "stdout":
		if _ = out.Close(); slices.Contains(a.args, "report") {
			_ = cmd.Process.Signal(syscall.SIGINT)
		}
	case "disk":
		_ = unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 20, Max: 20}, nil)
		_ = cmd.Process.Signal(syscall.SIGINT)
	case "target":
		_ = v.Process.Kill()
	case "group":
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
	case "guardian":
		killGuardian(t, cmd.Process.Pid)
		_ = cmd.Process.Kill()
	default:
		_ = cmd.Process.Signal(unix.SignalNum(mishap))
	}
	hung := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Signal(syscall.SIGABRT) })
	if _ = cmd.Wait(); !hung.Stop() {
		t.Error("it did not end")
	}
	if !eventually(func() bool { return !slices.ContainsFunc(objects, bpfObject.exists) }) {
		t.Errorf("some of the eBPF objects %v are left", objects)
	}
	return said.String()
}

// guardianOf returns the process that traces a thread of cqct's, or 0.
func guardianOf(pid int) int {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if id, _ := strconv.Atoi(target.StatusField(string(text), "TracerPid")); id != 0 {
			return id
		}
	}
	return 0
}

// killGuardian waits for there to be one, and then for the next.
func killGuardian(t *testing.T, pid int) {
	first := 0
	if !eventually(func() bool { first = guardianOf(pid); return first != 0 }) {
		t.Error("it has no guardian")
		return
	}
	_ = unix.Kill(first, unix.SIGKILL)
	if !eventually(func() bool { return !slices.Contains([]int{0, first}, guardianOf(pid)) }) {
		t.Error("it has no second guardian")
	}
}

// A bpfObject is the command that opens its kind, and its id.
type bpfObject struct{ open, id uintptr }

func bpfObjects(pid int) (all []bpfObject) {
	kinds := map[string]uintptr{"prog_id": unix.BPF_PROG_GET_FD_BY_ID, "map_id": unix.BPF_MAP_GET_FD_BY_ID, "link_id": unix.BPF_LINK_GET_FD_BY_ID}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, file := range files {
		info, _ := os.ReadFile(file)
		for key, open := range kinds {
			if id, err := strconv.Atoi(target.StatusField(string(info), key)); err == nil {
				all = append(all, bpfObject{open, uintptr(id)})
			}
		}
	}
	return all
}

func (o bpfObject) exists() bool {
	attr := [3]uint32{uint32(o.id)}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, o.open, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	return errno == 0 && unix.Close(int(fd)) == nil
}

type victim struct {
	*exec.Cmd
	in  io.Closer
	out *bufio.Reader
}

func startVictim(t *testing.T, dir string, traits []string) *victim {
	cmd := exec.Command("../victim", traits...)
	cmd.Dir = dir
	in, err := cmd.StdinPipe()
	orFail(t, err)
	out, err := cmd.StdoutPipe()
	orFail(t, err)
	orFail(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	v := &victim{cmd, in, bufio.NewReader(out)}
	_, err = v.out.ReadString('\n')
	orFail(t, err)
	return v
}

// code describes each mapping that has no write permission, with a digest of those that hold instructions.
func (v *victim) code(t *testing.T) (all []string) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", v.Process.Pid))
	orFail(t, err)
	mem, err := os.Open(fmt.Sprintf("/proc/%d/mem", v.Process.Pid))
	if err != nil {
		t.Fatalf("%v: it has ended with %v", err, v.Wait())
	}
	defer mem.Close() //nolint:errcheck // it is only read
	for _, m := range target.ParseMaps(string(maps)) {
		var text []byte
		if m.Exec {
			text = make([]byte, m.End-m.Start)
			_, _ = mem.ReadAt(text, int64(m.Start))
		}
		// The kernel keeps its page of uprobes, and a thread that is in the middle of a write keeps ours.
		if (m.Exec || !m.Write) && !strings.HasPrefix(m.Path, "[uprobes") && !bytes.HasPrefix(text, []byte("cqctrest")) {
			all = append(all, fmt.Sprintf("%x-%x %s %.4x\n", m.Start, m.End, m.Path, sha256.Sum256(text)))
		}
	}
	return all
}

func (v *victim) mustBeWell(t *testing.T, before []string) {
	if before != nil && !eventually(func() bool { return slices.Equal(v.code(t), before) }) { // the kernel takes its probes out in its own time
		now := v.code(t)
		without := func(these, those []string) []string {
			return slices.DeleteFunc(slices.Clone(these), func(s string) bool { return slices.Contains(those, s) })
		}
		t.Errorf("process %d has lost\n%v\nand gained\n%v", v.Process.Pid, without(before, now), without(now, before))
	}
	v.mustEndWell(t)
}

func (v *victim) mustEndWell(t *testing.T) {
	orFail(t, v.in.Close())
	stuck := time.AfterFunc(30*time.Second, func() { _ = v.Process.Kill() })
	defer stuck.Stop()
	if rest, _ := io.ReadAll(v.out); string(rest) != "right\n" {
		t.Errorf("process %d said %q, and ended with %v", v.Process.Pid, rest, v.Wait())
	}
}
