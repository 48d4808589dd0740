package main

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/testbed"
	"github.com/cqct/cqct/internal/triage"
)

// listScript prints what the guest has, for comparison.
const listScript = `
sleep 1001 &
sleep 1002 &
echo "a line from the guest's own script" > /dev/kmsg
sleep 1
for task in /proc/[0-9]*; do read -r name < $task/comm && echo "task ${task#/proc/} $name"; done 2>/dev/null
while read -r name size rest; do echo "module $name $size"; done < /proc/modules
while read -r line; do echo "stack $line"; done < /proc/$!/stack
echo "sleeper $!"
echo "panicker $$"
stty -F /dev/ttyS1 raw # which waits for the output to go
`

// A dump is a directory with the console, the output and the memory of a guest that has panicked.
type dump string

// panicked boots a guest, unless its dump is in the cache. Prepare may add files to it.
func panicked(t *testing.T, guest testbed.Guest, prepare func(*testbed.Guest), formats ...string) dump {
	testbed.Need(t, testbed.Cache("kernels", guest.Kernel))
	guest.CPUs, guest.MB = 2, 160
	key := sha256.Sum256(fmt.Append(nil, guest, formats, testbed.KernelFile(guest.Kernel, "vmlinuz-*")))
	dir := testbed.Cache(fmt.Sprintf("panic-%s-%x", guest.Kernel, key[:4]))
	if _, err := os.Stat(dir); err == nil {
		return dump(dir)
	}
	work, err := os.MkdirTemp(testbed.Cache(), "new")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(work) }()
	prepare(&guest)
	m := guest.Boot(t)
	m.Await("end Kernel panic.*\n")
	for _, format := range formats {
		m.Dump(filepath.Join(work, format), format)
	}
	if err := errors.Join(os.WriteFile(work+"/console", []byte(m.Console()), 0o644), os.WriteFile(work+"/output", []byte(m.Output()), 0o644), os.Rename(work, dir)); err != nil {
		t.Fatal(err)
	}
	return dump(dir)
}

func (d dump) path(name string) string { return filepath.Join(string(d), name) }

// all returns the first group of each match of a pattern in text.
func all(text, pattern string) (found []string) {
	for _, m := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// judge holds what we read in a form of the dump to what the guest itself printed.
func (d dump) judge(t *testing.T, cause, function string, flags ...string) diagnosis {
	output, console := testbed.Run(t, "", "cat", d.path("output")), testbed.Run(t, "", "cat", d.path("console"))
	ours := testbed.Run(t, "testdata/kernel", append([]string{"cqct", "list.cqct", all(output, `^sleeper (\d+)`)[0]}, flags...)...)
	same := func(what string, ours, theirs []string) {
		if t.Helper(); !slices.Equal(ours, theirs) || len(theirs) == 0 {
			t.Errorf("%s in %s:\n  cqct %q\nkernel %q", what, flags, ours, theirs)
		}
	}
	// /proc gives workers longer names than they have in the task, and they may come and go. The last task has run one more command.
	const task = `^task (\d+ [^\n]{1,15})`
	tasks := func(text string) []string {
		return slices.DeleteFunc(slices.Sorted(slices.Values(all(text, task))), func(s string) bool {
			return strings.Contains(s, " kworker/") || strings.HasPrefix(s, all(output, `^panicker (\d+)`)[0]+" ")
		})
	}
	same("tasks", tasks(ours), tasks(output))
	same("modules", all(ours, `^module (.*)`), all(output, `^module (.*)`))
	// The console leaves out debugging messages, and /proc the scheduler's own frames.
	same("log", all(ours, `^(\[.*)`), all(console, `^(\[.*)`))
	theirs, frames := all(output, `^stack \S+ (\w+\+0x\w+)`), all(ours, `^stack (.*)`)
	same("a sleeper's stack", frames[max(0, len(frames)-len(theirs)):], theirs)
	same("the rest", all(ours, `^rest (.*)`), []string{"2 R S 1 0 1 1"})

	report := diagnose(t, "", append([]string{"cqct", "triage", "--json"}, flags...)...)
	if id := fmt.Sprint(report.Threads[0].ID); report.Cause != cause || report.Where.Function != function || id != all(output, `^panicker (\d+)`)[0] ||
		!strings.Contains(report.Summary, all(console, `\] (Kernel panic.*)`)[0]) {
		t.Errorf("want %s in %s, got task %s in %v: %s", cause, function, id, report.Where, report)
	}
	return report
}

// sameTrace compares a stack with the frames that the kernel's own unwinder was sure of, from a function outwards.
func (d dump) sameTrace(t *testing.T, report diagnosis, from string) {
	var ours []string
	for _, c := range report.Threads[0].Stack {
		ours = append(ours, c.Function)
	}
	theirs := all(testbed.Run(t, "", "cat", d.path("console")), `^\[.{12}\]  ([\w.]+)\+0x`)
	if ours, theirs = ours[slices.Index(ours, from)+1:], theirs[slices.Index(theirs, from)+1:]; !slices.Equal(ours, theirs) {
		t.Errorf("the stack is\n%s, and the kernel printed\n%s", ours, theirs)
	}
}

var sysrqLock sync.Mutex

func sysrq(t *testing.T) dump {
	sysrqLock.Lock()
	defer sysrqLock.Unlock()
	return panicked(t, testbed.Guest{Kernel: "stable", Modules: []string{"qemu_fw_cfg", "loop"}, Script: listScript + "echo c > /proc/sysrq-trigger"},
		func(*testbed.Guest) {}, "elf", "kdump-zlib")
}

// TestKernelPanic reads one panic in each of the forms that a dump can have.
func TestKernelPanic(t *testing.T) {
	t.Parallel()
	d, dir := sysrq(t), t.TempDir()
	testbed.Need(t, "makedumpfile", "zstd")
	testbed.Run(t, dir, "sh", "-ec", `makedumpfile -R whole < "$0"/kdump-zlib; zstd -q -1 "$0"/elf -o packed; head -c 10000000 "$0"/elf > cut`, string(d))
	d.likeKdump(t, dir+"/vmcore")
	testbed.Run(t, dir, "sh", "-ec", "makedumpfile -l -d 31 vmcore lzo; makedumpfile -E -d 31 vmcore filtered")
	for _, path := range []string{d.path("elf"), d.path("kdump-zlib"), dir + "/whole", dir + "/lzo", dir + "/filtered", dir + "/packed"} {
		d.sameTrace(t, d.judge(t, triage.Abort, "sysrq_handle_crash", "--core", path), "panic")
	}
	out, _ := exec.Command("cqct", "--core", dir+"/cut", "-e", "print(42); kernellog(target)").CombinedOutput()
	if !regexp.MustCompile(`(?s)cut is truncated.*42.*the dump is truncated`).Match(out) {
		t.Errorf("a truncated dump gives %s", out)
	}
}

// likeKdump copies QEMU's ELF dump into the layout of /proc/vmcore, which is all that makedumpfile reads:
// the notes and the RAM right after the header, and the RAM with its virtual address.
func (d dump) likeKdump(t *testing.T, path string) {
	base, _ := strconv.ParseUint(testbed.Run(t, "", "cqct", "--core", d.path("elf"), "-e", "printf(\"%u\", target`page_offset_base)"), 10, 64)
	data := []byte(testbed.Run(t, "", "cat", d.path("elf")))
	var h elf.Header64
	var segments [2]elf.Prog64
	_, err := binary.Decode(data, binary.LittleEndian, &h)
	_, err2 := binary.Decode(data[h.Phoff:], binary.LittleEndian, &segments)
	h.Ehsize, h.Phoff, h.Phnum, h.Shoff, h.Shnum, h.Shstrndx, segments[1].Vaddr = 64, 64, 2, 0, 0, 0, base
	_, err3 := binary.Encode(data, binary.LittleEndian, struct {
		elf.Header64
		Segments [2]elf.Prog64
	}{h, segments})
	if err := errors.Join(err, err2, err3, os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
}

// TestKernelDWARF adds the debug vmlinux, which ".ci/kernels debug" fetches.
func TestKernelDWARF(t *testing.T) {
	t.Parallel()
	d := sysrq(t)
	vmlinux := testbed.KernelFile("debug", strings.Replace(filepath.Base(testbed.KernelFile("stable", "vmlinuz-*")), "z", "x", 1))
	if vmlinux == "" {
		t.Skip("needs the debug vmlinux of the cached kernel")
	}
	stack := d.judge(t, triage.Abort, "sysrq_handle_crash", "--core", d.path("elf"), "--exe", vmlinux).Threads[0].Stack
	if last := stack[len(stack)-1]; !strings.HasPrefix(last.Function, "entry_SYSCALL_64") || last.Line == 0 {
		t.Errorf("the stack ends in %v", last)
	}
	got := testbed.Run(t, "", "cqct", "--core", d.path("elf"), "--exe", vmlinux, "-e",
		"foreach(@lambda(f) { if(f.name() == \"__handle_sysrq\") printf(\"%s %c %d\", f.file(), f`key, target`panic_timeout); }, target.unwind())")
	if !strings.HasSuffix(got, "drivers/tty/sysrq.c c 0") {
		t.Errorf("got %q", got)
	}
}

// TestKernelOops has a newer kernel, with five levels of page tables and no help for QEMU, follow a null pointer in a module.
func TestKernelOops(t *testing.T) {
	t.Parallel()
	guest := testbed.Guest{Kernel: "newer", FiveLevels: true,
		Script: "insmod loop.ko" + listScript + "echo 1 > /proc/sys/kernel/panic_on_oops; exec losetup /dev/loop0"}
	d := panicked(t, guest, func(g *testbed.Guest) { g.Files = []string{faultyModule(t, g.Kernel)} }, "elf")
	report := d.judge(t, triage.NullDereference, "lo_ioctl", "--core", d.path("elf"))
	if d.sameTrace(t, report, "lo_ioctl"); report.Address != "0x8" {
		t.Errorf("the address is %s", report.Address)
	}
}

// faultyModule returns a copy of loop.ko, without its signature, in which lo_ioctl starts by reading address 8.
func faultyModule(t *testing.T, kernel string) string {
	data := []byte(testbed.Run(t, "", "xz", "-dcf", testbed.KernelFile(kernel, "loop.ko*")))
	f, err := objfile.New(data, "loop.ko")
	if err != nil {
		t.Fatal(err)
	}
	const hook = "\xe8\x00\x00\x00\x00" // the call that ftrace patches
	code := data[f.Section(".text").Offset+f.Named("lo_ioctl")[0].Addr:]
	copy(code[bytes.Index(code, []byte(hook))+len(hook):], "\x8b\x04\x25\x08\x00\x00\x00")
	path := filepath.Join(t.TempDir(), "loop.ko")
	if err := os.WriteFile(path, bytes.TrimSuffix(data, []byte("~Module signature appended~\n")), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
