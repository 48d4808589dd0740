package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/cqct/cqct/internal/testbed"
)

// TestTraceInGuest runs fbt on Debian's kernel, 6.1, which also lacks multi-uprobe links and sleepable tracepoints.
// It refuses fentry programs for a variadic function, which so gets kprobes.
func TestTraceInGuest(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace")
	program := filepath.Join(t.TempDir(), "fire")
	testbed.Run(t, filepath.Join(testbed.Root(), "internal", "probe", "testdata"), "gcc", "-g", "-O2", "-fno-ipa-cp", "-fno-ipa-sra", "fire.c", "-o", program)
	const script = `
trace() { cqct trace --engine bpf -q -n "$@"; }
trace 'fbt::vfs_read:entry /count == 7/ { self->in = 1; printf("%s %d ", stringof(args[0]->f_path.dentry->d_name.name), arg2); @[stack(8)] = count(); }
	fbt::vfs_read:return /self->in/ { printf("= %d", arg1); self->in = 0; }' -- dd if=/dev/zero of=/dev/null bs=7 count=1 status=none
trace 'probe kernel.function("do_unlinkat") { println(kernel_string($name->name)) } probe kernel.trace("sched_process_exit") { println($p->comm[0]) }' -- rm -f /dev/null
trace 'pid$target::fire:entry { printf("%d %s %s;", n, cleanpath(copyinstr(arg1)), p->name); @[ustack(2)] = max(n); } pid$target::fire:return { @r = sum(arg1); }
	pid$target::fire:entry { x = 1 / (n + 5); } ERROR { printf("fault %d;", arg4); } syscall::exit_group:entry { printf("%s %s", execname, cwd); }' -- fire 2
trace 'pid$target::fire:return { @ = sum(arg1); }' -- fire 2
cqct trace --engine patch -qn 'pid$target::fire:entry { printf("%s;", p->name); } pid$target::fire:return { @ = sum(arg1); }' -- fire 2
trace 'fbt::_printk:entry { printf("%d:%d ", fmt[0], strlen(stringof(fmt)) > 1); } fbt::_printk:return { printf("%d;", arg1 > 0); }' -- sh -c 'echo 1 > /proc/sys/vm/drop_caches'`
	want := regexp.MustCompile("(?s)^zero 7 = 7\n+ +vmlinux`vfs_read.*vmlinux`ksys_read.*/dev/null\n114\n.*" +
		"-5 hello, world first;.*fault 4;-4 odd/one second;fire /work\n.*fire`fire\n +fire`main\\+0x\\w+\n +-4\n +-27\n+ +-27\nfirst;second;\n+ +-27\n1:1 1;\n$")
	if out := (testbed.Guest{Programs: []string{testbed.Cqct(t), program}, Script: script, MB: 512}).Run(t); !want.MatchString(out) {
		t.Errorf("got:\n%s", out)
	}
}

// TestTraceUnprivileged has auto take patches for code, and ptrace for system calls, and say why.
func TestTraceUnprivileged(t *testing.T) {
	testbed.Need(t, "ptrace", "bpf")
	binary, err := os.Open(testbed.Cqct(t))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = binary.Close() }()
	const nobody = 65534
	const why = "by ptrace, which is slower: eBPF needs root, or CAP_BPF and CAP_PERFMON\n"
	for script, want := range map[string]string{
		`syscall::exit_group:entry { printf("%d %d", uid, arg0); }`: "cqct: tracing " + why + "65534 1\n",
		`pid$target:libc:exit:entry { printf("%d", arg0); }`:        "1\n",

		`pid$target:libc:exit:entry { self->n = 7; printf("a"); } syscall::exit_group:entry { printf("b%d", self->n); }`: "cqct: tracing system calls " + why + "ab7\n",
	} {
		cmd := exec.Command("/proc/self/fd/3", "trace", "-qn", script, "--", "/bin/false")
		cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{binary}, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		if out, err := cmd.CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("%s: %v: got %q, want %q", script, err, out, want)
		}
	}
}

// TestTraceOnTerminal checks that a traced program's control characters reach a terminal as text.
func TestTraceOnTerminal(t *testing.T) {
	testbed.Need(t, "ptrace")
	cmd := exec.Command("cqct", "trace", "--engine", "ptrace", "-qn", `syscall::chdir:entry { printf("%s\n", copyinstr(arg0)); @[copyinstr(arg0)] = count(); }`,
		"--", "sh", "-c", "cd -P '/\x1b[2J' 2>/dev/null")
	terminal, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = terminal.Close() }()
	out, _ := io.ReadAll(terminal) // its end is an error
	if err := cmd.Wait(); err != nil || strings.Contains(string(out), "\x1b") || strings.Count(string(out), `/\033[2J`) != 2 {
		t.Errorf("%v: %q", err, out)
	}
}
