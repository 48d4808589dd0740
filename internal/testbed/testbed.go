// Package testbed gives tests the real tools that they need.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// Missing returns the first of the needs that this machine lacks, or "". A
// need is a program, an absolute path, "ptrace", "namespaces" (which takes root), "bpf", or "cores": the kernel writes them to the working directory.
func Missing(needs ...string) string {
	for _, need := range needs {
		var err error
		switch {
		case need == "ptrace":
			if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
				return need
			}
		case need == "namespaces":
			err = exec.Command("unshare", "-n", "-u", "-p", "-f", "--mount-proc", "ip", "link", "add", "hub", "type", "bridge").Run()
		case need == "cores":
			if pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern"); string(pattern) != "core\n" {
				return "kernel.core_pattern to be core"
			}
		case need == "bpf": // root, on a kernel that describes itself
			if _, err = os.Stat("/sys/kernel/btf/vmlinux"); os.Geteuid() != 0 {
				return need
			}
		case filepath.IsAbs(need):
			_, err = os.Stat(need)
		default:
			_, err = exec.LookPath(need)
		}
		if err != nil {
			return need
		}
	}
	return ""
}

// Need skips the test, naming what is missing. Under CI=true it fails it.
func Need(t interface {
	Skip(...any)
	Fatal(...any)
}, needs ...string) {
	if missing := Missing(needs...); missing != "" && os.Getenv("CI") == "true" {
		t.Fatal("needs " + missing)
	} else if missing != "" {
		t.Skip("needs " + missing)
	}
}

// Run runs a command in dir and returns its standard output. It fails the test if the command does.
func Run(t testing.TB, dir string, argv ...string) string {
	t.Helper()
	Need(t, argv[0])
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out[max(0, len(out)-2000):], &stderr)
	}
	return string(out)
}

// Racing reports whether the race detector is on.
func Racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Dispatches reports whether the kernel lets a tracer use syscall user dispatch, as the agent needs. That came with Linux 6.4.
func Dispatches() bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // other systems have no such file
	var major, minor int
	_, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	return err == nil && (major > 6 || major == 6 && minor >= 4)
}

// StepsWatched reports whether the processor can single-step an instruction that sets off a hardware watch.
// QEMU's emulation cannot: the kernel then never leaves its handler of debug exceptions.
func StepsWatched() bool {
	info, _ := os.ReadFile("/proc/cpuinfo") // other systems have no such file
	return !strings.Contains(string(info), "QEMU TCG CPU")
}

// Root returns the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Cross runs clang with debug info for a machine that is named by its GNU triple.
func Cross(t testing.TB, dir, triple string, args ...string) {
	t.Helper()
	if !strings.HasPrefix(triple, "x86_64") && !strings.HasPrefix(triple, "i386") {
		Need(t, "/usr/"+triple+"/lib/libc.a")
	}
	if !strings.HasPrefix(triple, "riscv") { // lld 14 cannot relax its start files
		args = append(args, "-fuse-ld=lld")
	}
	Run(t, dir, append([]string{"clang", "-w", "-g", "--target=" + triple}, args...)...)
}
