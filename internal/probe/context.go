package probe

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/linux/clock"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

func wallOffset() int64 { return time.Now().UnixNano() - clock.Kernel() }

// own is the context of BEGIN, END and tick: the tracer itself, as one thread.
type own struct{ *Tracer }

var (
	errNoKernel    = errors.New("only the eBPF engine can look into the kernel")
	errNoRegisters = errors.New("this probe has no registers")
)

func (c own) Register(int) (int64, error) { return 0, errNoRegisters }
func (c own) Thread() int                 { return 0 }
func (c own) Stack(bool, int) []uint64    { return nil }

func (c own) Write(addr uint64, p []byte) error {
	return &target.Fault{Op: "write", Addr: addr, Size: len(p)}
}

func (c own) Read(addr uint64, p []byte) (err error) {
	if err = errNoKernel; int64(addr) < 0 && c.kernel != nil {
		_, err = c.kernel.Peek(addr, p)
	}
	return err
}

func (c own) Ask(q tracing.Question, text string, a, b int64) (int64, string, error) {
	return c.about(os.Getpid(), os.Getpid(), q, text, a, b)
}

// about answers for a thread what needs none of its registers.
func (c own) about(pid, tid int, q tracing.Question, text string, a, b int64) (n int64, s string, err error) {
	switch q {
	case tracing.Pid:
		n = int64(pid)
	case tracing.Tid:
		n = int64(tid)
	case tracing.UID, tracing.GID, tracing.CPU, tracing.ExecName:
		return fact(map[tracing.Question]string{tracing.UID: "pr_uid", tracing.GID: "pr_gid", tracing.CPU: "cpu", tracing.ExecName: "pr_fname"}[q], int64(tid), 0)
	case tracing.Proc:
		return fact(text, a, b)
	case tracing.Timestamp:
		n = clock.Kernel()
	case tracing.WallOffset:
		n = wallOffset()
	case tracing.Random:
		n = int64(rand.Uint32())
	case tracing.Chill:
		time.Sleep(time.Duration(a))
	case tracing.Signal:
		err = syscall.Kill(pid, syscall.Signal(a))
	case tracing.Stop:
		if pid != os.Getpid() && !c.Embedded {
			err = syscall.Kill(pid, syscall.SIGSTOP)
		}
	case tracing.Task:
		if c.kernel == nil {
			return 0, "", errNoKernel
		}
		task, err := c.kernel.Peek(0, nil)
		return int64(task), "", err
	default:
		err = errNoRegisters
	}
	return n, "", err
}

// fact returns what /proc says of a thread.
func fact(name string, tid, arg int64) (n int64, s string, err error) {
	read := func(file string) string {
		var data []byte
		data, err = os.ReadFile(fmt.Sprintf("/proc/%d/%s", tid, file))
		return string(bytes.TrimRight(data, "\n\x00"))
	}
	field := func(text, after string, i int) {
		fields := strings.Fields(text[max(strings.LastIndex(text, after), 0):])
		if err == nil && i < len(fields) {
			n, err = strconv.ParseInt(fields[i], 10, 64)
		}
	}
	switch name {
	case "pr_fname", "pr_name":
		s = read("comm")
	case "pr_psargs":
		s = strings.ReplaceAll(read("cmdline"), "\x00", " ")
	case "pr_lwpid":
		n = tid
	case "cwd":
		s, err = os.Readlink(fmt.Sprintf("/proc/%d/cwd", tid))
	case "fi_pathname":
		if s, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tid, arg)); s == "" { // it need not be open
			s = "<none>"
		} else if s[0] != '/' {
			s = "<unknown>"
		}
		s = strings.TrimSuffix(s, " (deleted)")
	case "fi_ino", "fi_dev", "fi_devname":
		n, s = fileFact(name, tid, arg)
	case "cpu":
		field(read(fmt.Sprintf("task/%d/stat", tid)), ")", 37)
	case "pr_pri":
		field(read("stat"), ")", 16)
		n += 100
	case "cputime":
		field(read("schedstat"), "\x00", 0)
	case "progeny":
		for n, _, err = fact("pr_pid", tid, 0); n != arg && n > 0 && err == nil; {
			n, _, err = fact("pr_ppid", n, 0)
		}
		n = ir.Truth(n == arg).N
	default:
		line := map[string]string{"pr_pid": "Tgid:", "pr_ppid": "PPid:", "pr_uid": "Uid:", "pr_euid": "Uid:", "pr_gid": "Gid:", "pr_egid": "Gid:", "pr_nlwp": "Threads:"}[name]
		field(read("status"), "\n"+line, 1+strings.Count(name, "_e"))
	}
	return n, s, err
}

// fileFact is fact for the inode of a descriptor, which need not be open. A device has the kernel's own numbering.
func fileFact(name string, tid, fd int64) (int64, string) {
	var st unix.Stat_t
	if unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", tid, fd), &st) != nil {
		return 0, "N/A"
	}
	if name == "fi_ino" {
		return int64(st.Ino), ""
	}
	major, minor := unix.Major(uint64(st.Dev)), unix.Minor(uint64(st.Dev)) //nolint:unconvert // it is narrower on other systems
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", major, minor))
	if err != nil {
		device = "N/A"
	} else {
		device = filepath.Base(device)
	}
	return int64(major<<20 | minor), device
}

// living is the context of a process that is starting or ending.
type living struct {
	own
	target *control.Target
}

func (c living) Read(addr uint64, p []byte) error { return c.target.Read(addr, p) }

func (c living) Ask(q tracing.Question, text string, a, b int64) (int64, string, error) {
	if c.target.Saved() && slices.Contains(ofLiveProcess, q) {
		return (&stopped{own: c.own, target: c.target}).askSaved(q)
	}
	pid := c.target.Process.Pid()
	return c.about(pid, pid, q, text, a, b)
}

// stopped is the context of a thread that ptrace has stopped.
type stopped struct {
	own
	target *control.Target
	thread target.Thread
	call   *control.Event // at a system call
}

func (c *stopped) Thread() int                       { return c.thread.ID() }
func (c *stopped) Read(addr uint64, p []byte) error  { return c.target.Read(addr, p) }
func (c *stopped) Write(addr uint64, p []byte) error { return c.target.Write(addr, p) }

// narrowRegisters numbers the registers of i386, by their numbers on x86-64.
var narrowRegisters = map[int]int{0: 0, 2: 1, 1: 2, 3: 3, 7: 4, 6: 5, 4: 6, 5: 7, 16: 8, 49: 9, 51: 41, 52: 42, 63: 63,
	17: 21, 18: 22, 19: 23, 20: 24, 21: 25, 22: 26, 23: 27, 24: 28, ir.ThreadPointer: 59}

func (c *stopped) Register(number int) (int64, error) {
	n, upper := number&^ir.Upper, number&ir.Upper != 0
	general := n < ir.Vector0 || n >= ir.Vector0+16 && n != ir.ThreadPointer
	if isNarrow(c.target) {
		var ok bool
		if n, ok = narrowRegisters[n]; !ok {
			return 0, errors.New("a 32-bit program has no such register")
		}
	}
	if general {
		regs, err := c.thread.Regs()
		if err != nil {
			return 0, err
		}
		return int64(regs.Values[n]), nil
	}
	f, err := c.target.Top(c.thread)
	if err != nil {
		return 0, err
	}
	data, err := f.Register(n)
	if err != nil {
		return 0, err
	}
	if upper {
		data = data[8:]
	}
	return int64(ctype.Uint(data[:min(len(data), 8)], false)), nil
}

func (c *stopped) Ask(q tracing.Question, text string, a, b int64) (int64, string, error) {
	switch {
	case q == tracing.UserRegister:
		n, err := c.Register(int(a))
		return n, "", err
	case q == tracing.CPU && c.options.Has("quiet") && !c.compiler.AsksCPU: // it is only for a heading that is not shown
		return 0, "", nil
	case c.target.Saved() && slices.Contains(ofLiveProcess, q):
		return c.askSaved(q)
	case c.call == nil:
	case q == tracing.SyscallArg:
		return int64(c.call.Args[a]), "", nil
	case q == tracing.SyscallNumber:
		return int64(syscallNumber(*c.call)), "", nil
	case q == tracing.Word:
		return c.call.Result, "", nil
	}
	pid := c.target.Process.Pid()
	if q == tracing.Pid && c.thread.ID() != pid && !slices.Contains(c.target.Process.Threads(), c.thread) { // a child of vfork
		pid = c.thread.ID()
	}
	return c.about(pid, c.thread.ID(), q, text, a, b)
}

// Stack gives the calls that were really made, as the kernel's walk does. The kernel's own stack is not to be had.
func (c *stopped) Stack(user bool, most int) (frames []uint64) {
	f, _ := c.target.Top(c.thread) // a stack that cannot be followed ends
	for ; user && f != nil && len(frames) < most; f, _ = f.Caller() {
		if !f.Inlined() {
			frames = append(frames, f.PC())
		}
	}
	return frames
}
