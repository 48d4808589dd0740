package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// panicScript lists what the guest has, for comparison, and panics it.
const panicScript = `
sleep 1001 &
sleep 1002 &
echo "a line from the guest's own script" > /dev/kmsg
sleep 1
for task in /proc/[0-9]*; do read -r name < $task/comm && echo "task ${task#/proc/} $name"; done 2>/dev/null
while read -r name size rest; do echo "module $name $size"; done < /proc/modules
while read -r line; do echo "stack $line"; done < /proc/$!/stack
echo "sleeper $!"
echo "panicker $$"
echo c > /proc/sysrq-trigger
`

// panicked returns a directory that has the console, the output and the dumps of a guest that has panicked. It is made once.
func panicked(t *testing.T, kernel string, formats ...string) string {
	testbed.Need(t, testbed.Cache("kernels", kernel))
	guest := testbed.Guest{Kernel: kernel, Script: panicScript, Modules: []string{"qemu_fw_cfg", "loop"}, CPUs: 2, MB: 160}
	key := sha256.Sum256(fmt.Append(nil, guest, formats, testbed.KernelFile(kernel, "vmlinuz-*")))
	dir := testbed.Cache(fmt.Sprintf("panic-%s-%x", kernel, key[:4]))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	work, err := os.MkdirTemp(testbed.Cache(), "new")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(work) }()
	m := guest.Boot(t)
	m.Await("end Kernel panic.*\n")
	for _, format := range formats {
		m.Dump(filepath.Join(work, format), format)
	}
	if err := errors.Join(os.WriteFile(work+"/console", []byte(m.Console()), 0o644), os.WriteFile(work+"/output", []byte(m.Output()), 0o644), os.Rename(work, dir)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestKernel(t *testing.T) {
	t.Log(panicked(t, "stable", "elf", "kdump-zlib", "kdump-lzo"))
	t.Log(panicked(t, "newer", "elf"))
}
