package testbed

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A Guest describes a virtual machine that runs one of Debian's kernels under QEMU, with no network and no disk.
type Guest struct {
	// Kernel is "stable", the default, or "newer". .ci/kernels fetches them.
	Kernel string
	// Programs are copied to /bin with their libraries. Files are copied to /work, where Script runs.
	Programs, Files []string
	// Modules are loaded in order, by names such as "qemu_fw_cfg".
	Modules []string
	// Script is for busybox's shell, run as root with /proc, /sys, /dev and tracefs mounted.
	Script string

	CPUs, MB   int    // 1 and 256 by default
	FiveLevels bool   // of page tables
	CPU        string // one of QEMU's models; by default, all that it can emulate
}

// A Machine is a running Guest. It ends with its test.
type Machine struct {
	t      testing.TB
	dir    string
	exited chan struct{}
}

// Cache returns a path among the files that tests keep from one run to the next.
func Cache(elem ...string) string {
	dir, _ := os.UserCacheDir() // without a home it is relative, and Need finds nothing there
	return filepath.Join(append([]string{dir, "cqct"}, elem...)...)
}

// KernelFile returns the first file of a fetched kernel whose name matches a pattern, such as "vmlinuz-*", or "".
func KernelFile(kernel, pattern string) (found string) {
	_ = filepath.WalkDir(Cache("kernels", kernel), func(path string, d fs.DirEntry, err error) error {
		if match, _ := filepath.Match(pattern, filepath.Base(path)); match && err == nil && d.Type().IsRegular() {
			found = path
			return fs.SkipAll
		}
		return err
	})
	return found
}

// Cqct builds the command, static as a Guest needs it, and returns its path.
func Cqct(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "cqct")
	Run(t, Root(), "env", "CGO_ENABLED=0", "go", "build", "-o", path, "./cmd/cqct")
	return path
}

// The script's output goes to a serial port of its own, apart from the kernel's.
const initScript = `#!/bin/busybox sh
export PATH=/bin NO_COLOR=1
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tracefs tracefs /sys/kernel/tracing
for m in /modules/*.ko; do [ ! -e $m ] || insmod $m; done
stty -F /dev/ttyS1 raw
cd /work
sh /script > /dev/ttyS1 2>&1
echo "guest script ended with status $?" > /dev/ttyS1
poweroff -f
`

func (g Guest) initramfs(t testing.TB, dir string) string {
	root := filepath.Join(dir, "root")
	for _, sub := range strings.Fields("bin dev proc sys tmp work modules") {
		must(t, os.MkdirAll(filepath.Join(root, sub), 0o755))
	}
	must(t, errors.Join(os.WriteFile(root+"/init", []byte(initScript), 0o755), os.WriteFile(root+"/script", []byte(g.Script), 0o644)))
	busybox, _ := exec.LookPath("busybox")
	for _, program := range append([]string{busybox}, g.Programs...) {
		Run(t, "", "cp", "-L", program, root+"/bin")
		needed, _ := exec.Command("ldd", program).Output() // it fails for a static program
		for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(needed), -1) {
			Run(t, "", "cp", "-L", "--parents", library[1], root)
		}
	}
	for _, file := range g.Files {
		Run(t, "", "cp", "-rL", file, root+"/work")
	}
	for i, name := range g.Modules {
		module := KernelFile(g.Kernel, name+".ko*")
		Run(t, "", "sh", "-c", `xz -dcf "$0" > "$1"`, module, fmt.Sprintf("%s/modules/%02d.ko", root, i))
	}
	Run(t, root, "sh", "-c", "find . | busybox cpio -o -H newc > ../initramfs")
	return filepath.Join(dir, "initramfs")
}

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// Boot starts the guest. A panic leaves it hanging, to be dumped.
func (g Guest) Boot(t testing.TB) *Machine {
	g.Kernel = cmp.Or(g.Kernel, "stable")
	Need(t, "qemu-system-x86_64", "busybox", "xz", Cache("kernels", g.Kernel))
	m := &Machine{t, t.TempDir(), make(chan struct{})}
	cpu := cmp.Or(g.CPU, "max,la57="+map[bool]string{true: "on", false: "off"}[g.FiveLevels])
	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-cpu", cpu, "-m", fmt.Sprint(cmp.Or(g.MB, 256)), "-smp", fmt.Sprint(cmp.Or(g.CPUs, 1)),
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-device", "vmcoreinfo",
		"-serial", "file:console", "-serial", "file:output", "-qmp", "unix:qmp,server=on,wait=off", "-gdb", "unix:gdb,server=on,wait=off",
		"-kernel", KernelFile(g.Kernel, "vmlinuz-*"), "-initrd", g.initramfs(t, m.dir), "-append", "console=ttyS0 panic=0 cryptomgr.notests no_timer_check")
	qemu.Dir, qemu.Stderr = m.dir, os.Stderr
	must(t, qemu.Start())
	go func() {
		_ = qemu.Wait() // Await reports an early end
		close(m.exited)
	}()
	t.Cleanup(func() {
		_ = qemu.Process.Kill() // it may have powered off
		<-m.exited
	})
	return m
}

// Run boots the guest and returns what its script printed. It fails the test if the script does.
func (g Guest) Run(t testing.TB) string {
	m := g.Boot(t)
	m.Await(`guest script ended with status \d+\n|end Kernel panic`)
	out, ok := strings.CutSuffix(m.Output(), "guest script ended with status 0\n")
	if !ok {
		console := m.Console()
		t.Fatalf("%s\nThe console ends:\n%s", out, console[max(0, len(console)-2000):])
	}
	return out
}

func (m *Machine) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.dir, name)) // QEMU may not have made it yet
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// Stub returns the path of the socket of QEMU's GDB stub.
func (m *Machine) Stub() string { return filepath.Join(m.dir, "gdb") }

// Console returns what the kernel has printed so far.
func (m *Machine) Console() string { return m.read("console") }

// Output returns what the script has printed so far.
func (m *Machine) Output() string { return m.read("output") }

// Await waits until the console or the script's output matches a pattern.
func (m *Machine) Await(pattern string) {
	wanted, deadline := regexp.MustCompile(pattern), time.After(8*time.Minute)
	for over := false; !wanted.MatchString(m.Console() + m.Output()); {
		if over {
			m.t.Fatalf("the guest never printed %s:\n%s%s", pattern, m.Console(), m.Output())
		}
		select {
		case <-m.exited:
			over = true
		case <-deadline:
			over = true
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Dump stops the guest and writes its memory in one of QEMU's formats: "elf" or "kdump-zlib".
// The kernel says where its VMCOREINFO is only if the module qemu_fw_cfg is loaded.
func (m *Machine) Dump(path, format string) {
	conn, err := net.Dial("unix", filepath.Join(m.dir, "qmp"))
	must(m.t, err)
	defer func() { must(m.t, conn.Close()) }()
	replies := bufio.NewScanner(conn)
	execute := func(command string, arguments map[string]any) {
		must(m.t, json.NewEncoder(conn).Encode(map[string]any{"execute": command, "arguments": arguments}))
		for replies.Scan() && !strings.HasPrefix(replies.Text(), `{"error"`) {
			if strings.HasPrefix(replies.Text(), `{"return"`) {
				return
			}
		}
		m.t.Fatalf("QEMU refused %s: %s", command, replies.Text())
	}
	execute("qmp_capabilities", map[string]any{})
	execute("stop", map[string]any{})
	execute("dump-guest-memory", map[string]any{"paging": false, "protocol": "file:" + path, "format": format})
}
