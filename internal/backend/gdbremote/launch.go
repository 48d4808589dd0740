package gdbremote

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// Foreign returns the instruction set of a program if it is one for qemu-user, and otherwise nil.
func Foreign(program string) *arch.Arch {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil
	}
	f, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	if a := arch.ForELF(&f.FileHeader); a.QEMU != "" && (a.Link != 0 || runtime.GOARCH != "amd64") {
		return a
	}
	return nil
}

// Launch starts a program under qemu-user, and returns it stopped before its first instruction.
func Launch(a *arch.Arch, c target.Command, opts Options) (*Process, error) {
	path, err := exec.LookPath(c.Argv[0])
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, err
	}
	opts.Exe = path
	root := cmp.Or(Sysroot(a, opts.Sysroot), "/")
	if err := findLinker(path, root, a); err != nil {
		return nil, err
	}
	cmd := exec.Command("qemu-"+a.QEMU, append([]string{"-L", root, "-0", c.Argv[0], path}, c.Argv[1:]...)...)
	cmd.Dir, cmd.Env = c.Dir, c.Env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = cmp.Or(c.Files[0], os.Stdin), cmp.Or(c.Files[1], os.Stdout), cmp.Or(c.Files[2], os.Stderr)
	stub, err := rsp.UserMode(cmd)
	if err != nil {
		return nil, fmt.Errorf("cannot launch %s, which is for %s: %w", c.Argv[0], a.Name, err)
	}
	return open(stub, opts, stub.Process.Pid)
}

// findLinker fails if a program's dynamic linker is nowhere that QEMU will look.
func findLinker(path, root string, a *arch.Arch) error {
	f, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for _, s := range f.Progs {
		if name := make([]byte, min(s.Filesz, 4096)); s.Type == elf.PT_INTERP && len(name) > 1 {
			_, _ = s.ReadAt(name, 0) // a name that is cut short is not found
			linker := string(name[:len(name)-1])
			if _, err := os.Stat(filepath.Join(root, linker)); err != nil {
				if _, err := os.Stat(linker); err != nil {
					debian := cmp.Or(map[string]string{"arm": "armhf", "aarch64": "arm64", "x86_64": "amd64"}[a.QEMU], a.QEMU)
					return suggest.Text(fmt.Errorf("cannot launch %s: there is no %s under %s", path, linker, root), "install libc6-"+debian+"-cross, or give --sysroot")
				}
			}
		}
	}
	return nil
}
