package doctor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/target"
)

var trials = []trial{
	{"ptrace", "launching a program: scripts, check, triage", native(launch)},
	{"attach", "-p PID, for your own processes", native(attach)},
	{"recording", "check and record, with no stop at each system call", native(recording)},
	{"perf-events", "profile, without stopping the program", native(perfEvents)},
	{"perf-counters", "profile -e cycles, and the other hardware events", native(perfCounters)},
	{"ebpf", "trace, with the kernel's probes and system calls at full speed", native(ebpf)},
	{"cores", "--core, on what a crash leaves", cores},
	{"qemu-user", "programs of other ISAs, and xtest", qemuUser},
	{"qemu-system", "whole machines, and xtest --system", qemuSystem},
	{"graphviz", "pictures other than .dot", graphviz},
}

// native replaces the remedy of a trial on a machine where no setting would help.
func native(try func(*exam) (string, error)) func(*exam) (string, error) {
	return func(e *exam) (string, error) {
		remedy, err := try(e)
		if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
			remedy = "use cqct on Linux on x86-64, and reach it from here by --remote '| ssh HOST cqct serve --stdio'"
		}
		return remedy, err
	}
}

// setting returns one of the kernel's, or "" if it has no such thing.
func setting(name string) string {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	return strings.TrimSpace(string(text))
}

func ptraceRemedy(allowed int) string {
	switch scope, _ := strconv.Atoi(setting("yama/ptrace_scope")); {
	case scope == 3:
		return "kernel.yama.ptrace_scope is 3, which holds until a restart: lower it in /etc/sysctl.d, and restart"
	case scope > allowed:
		return fmt.Sprintf("run cqct as root, or: sudo sysctl kernel.yama.ptrace_scope=%d", allowed)
	}
	return "run cqct outside any debugger or sandbox; start a container with --cap-add SYS_PTRACE"
}

func launch(e *exam) (string, error) {
	_, err := e.onChild("-e", "target.stepi(); assert(target.cont().status == 0)")
	return ptraceRemedy(1), err
}

// recording makes as many system calls as it takes for cqct to say that each is a stop.
func recording(e *exam) (string, error) {
	if _, err := exec.LookPath("dd"); err != nil {
		return "install dd", untried{err}
	}
	if os.Getenv("CQCT_RECORD") == "stops" {
		return "unset CQCT_RECORD", errors.New("CQCT_RECORD is set to stops")
	}
	argv := []string{e.self, "-e", "target.record(); target.cont();", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=10100"}
	said, err := e.command(argv...).CombinedOutput()
	if err != nil {
		return ptraceRemedy(1), untried{errors.New(strings.TrimSpace(string(said)))}
	}
	if _, why, slow := strings.Cut(string(said), "at every system call: "); slow {
		why, _, _ = strings.Cut(why, "\n")
		return agentRemedy(why) + "; recording works as it is, but is many times slower where a program makes many calls", errors.New(why)
	}
	return "", nil
}

// agentRemedy goes by the reason that cqct gave for having no agent.
func agentRemedy(why string) string {
	status, _ := os.ReadFile("/proc/self/status") // without it, no filter is blamed
	switch {
	case why == target.ErrOldKernel.Error():
		return "use Linux 6.4 or later"
	case target.StatusField(string(status), "Seccomp") == "2":
		return "run cqct outside its seccomp filter: start a container with --security-opt seccomp=unconfined"
	}
	return "run cqct outside any sandbox or emulator"
}

// attach has one child attach to another, since Yama always lets a process trace its own descendants.
func attach(e *exam) (string, error) {
	patient := e.command(e.self, "-") // it waits for its script
	script, err := patient.StdinPipe()
	if err == nil {
		err = patient.Start()
	}
	if err == nil {
		_, err = e.cqct("", "-e", "target.threads()", "-p", strconv.Itoa(patient.Process.Pid))
		err = cmp.Or(err, script.Close(), patient.Wait())
	}
	return ptraceRemedy(0), err
}

// perfEvents samples page faults, because for CPU time profile would fall back on ptrace.
func perfEvents(e *exam) (string, error) {
	_, err := e.onChild("profile", "-e", "page-faults")
	remedy := "start a container with --cap-add PERFMON"
	if level, _ := strconv.Atoi(setting("perf_event_paranoid")); level > 2 {
		remedy = "sudo sysctl kernel.perf_event_paranoid=2"
	}
	return remedy + "; until then profile samples by ptrace", err
}

func perfCounters(e *exam) (string, error) {
	_, err := e.onChild("profile", "-e", "cycles")
	return "it takes perf events, and in a virtual machine a hypervisor that passes the counters on; CPU time needs none", err
}

func ebpf(e *exam) (string, error) {
	const mark = "a probe fired"
	out, err := e.onChild("trace", "--engine", "bpf", "-q", "-n", `syscall::write:entry { printf("`+mark+`\n"); }`)
	if err == nil && !strings.Contains(out, mark) {
		err = errors.New("a program was loaded, but its probe never fired")
	}
	remedy := "use Linux 6.1 or later, built with CONFIG_DEBUG_INFO_BTF; start a container with --privileged"
	if _, unlaunched := launch(e); err != nil && unlaunched != nil {
		return "get ptrace first: a trace of one program starts it by that", untried{unlaunched}
	} else if os.Geteuid() != 0 {
		remedy = "run cqct trace as root, or with CAP_BPF and CAP_PERFMON, on Linux 6.1 or later"
	}
	return remedy + "; until then trace uses ptrace", err
}

// cores crashes a shell in a directory of our own, and opens what it leaves.
func cores(e *exam) (string, error) {
	const savecore = "; target.savecore(FILE) needs no setting"
	const repattern = "sudo sysctl kernel.core_pattern=core" + savecore
	var limit syscall.Rlimit
	pattern := setting("core_pattern")
	switch err := syscall.Getrlimit(syscall.RLIMIT_CORE, &limit); {
	case err != nil:
		return "run cqct outside any sandbox", err
	case runtime.GOOS != "linux":
		return "bring a core from Linux, which --core reads here too", errors.New("this system's cores are not ELF files")
	case strings.Contains(pattern, "systemd-coredump"):
		return "after a crash: coredumpctl dump -o core", untried{errors.New("cores go to systemd-coredump, which would keep ours")}
	case strings.ContainsAny(pattern, "|@/"):
		return "fetch a core from there, after ulimit -c unlimited; or " + repattern, untried{fmt.Errorf("cores go to %s, which would keep ours", pattern)}
	case limit.Max == 0:
		return "raise core in /etc/security/limits.conf, or start a container with --ulimit core=-1" + savecore, errors.New("the hard limit on a core's size is 0")
	}
	crash := e.command("/bin/sh", "-c", `ulimit -S -c "$(ulimit -H -c)"; kill -ABRT $$`)
	crash.Dir = filepath.Join(e.dir, "cores")
	if err := os.Mkdir(crash.Dir, 0o700); err != nil {
		return "set TMPDIR to a directory with room", err
	}
	ending := crash.Run()
	files, err := os.ReadDir(crash.Dir)
	if err != nil || len(files) == 0 {
		return repattern, fmt.Errorf("a crash left no core (%w)", cmp.Or(err, ending, errors.New("the shell ignores SIGABRT")))
	}
	if _, err := e.cqct("", "-e", "target.unwind()", "--core", filepath.Join(crash.Dir, files[0].Name())); err != nil {
		return "ulimit -c unlimited" + savecore, err
	}
	if limit.Cur == 0 {
		return "ulimit -c unlimited", errors.New("they can be written and read, but this shell limits their size to 0")
	}
	return "", nil
}

// nops is an instruction that does nothing, for each ISA.
var nops = [][2]string{{"x86-64", "90"}, {"i386", "90"}, {"arm", "0000a0e1"}, {"aarch64", "1f2003d5"}, {"riscv64", "13000000"}, {"mips64", "00000000"}}

func qemuUser(e *exam) (string, error) {
	return "sudo apt install qemu-user, or your system's equivalent; it exists only on Linux", e.xtest()
}

func qemuSystem(e *exam) (string, error) {
	return "sudo apt install qemu-system-arm qemu-system-mips qemu-system-misc qemu-system-x86, or your system's equivalent", e.xtest("--system")
}

// xtest runs an instruction of each ISA, and names those that fail.
func (e *exam) xtest(flags ...string) error {
	var cases strings.Builder
	for _, nop := range nops {
		fmt.Fprintf(&cases, "{\"name\": %q, \"isa\": %[1]q, \"code\": %q}\n", nop[0], nop[1])
	}
	out, err := e.cqct(cases.String(), slices.Concat([]string{"xtest", "--json", "--timeout", "1m", "-j", "1"}, flags, []string{"-"})...)
	var failed []string
	why := ""
	for line := range strings.Lines(out) {
		var result struct{ Name, Error string }
		if json.Unmarshal([]byte(line), &result) == nil && result.Error != "" {
			failed, why = append(failed, result.Name), cmp.Or(why, strings.TrimLeft(result.Error, "-:0123456789 "))
		}
	}
	if failed != nil {
		why, _, _ = strings.Cut(why, "\n")
		return fmt.Errorf("it fails for %s: %s", strings.Join(failed, ", "), why)
	}
	return err
}

func graphviz(e *exam) (string, error) {
	dot := e.command("dot", "-Tsvg")
	dot.Stdin = strings.NewReader("digraph { a -> b }")
	err := dot.Run()
	if errors.Is(err, exec.ErrNotFound) {
		err = errors.New("dot is not installed")
	}
	return "sudo apt install graphviz, or your system's equivalent", err
}
