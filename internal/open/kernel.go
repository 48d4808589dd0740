package open

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// KernelOf returns the Linux that a target is a dump of or a machine that runs, or nil.
func KernelOf(t *control.Target) *kernel.Kernel {
	k, _ := t.System().(*kernel.Kernel)
	return k
}

func kernelDump(file *core.File, layout *core.ELF, opts control.Options) (*control.Target, error) {
	k, err := kernel.Open(file, layout, coreOptions(opts))
	if err != nil {
		return nil, err
	}
	t := control.NewSystem(k, k, k.Program, opts)
	t.Select(k.Current())
	return t, nil
}

// guest returns a stub's target as a kernel if it is a PC that runs Linux, and otherwise nil.
func guest(p *gdbremote.Process, opts control.Options) (*control.Target, error) {
	if auxv, _ := p.Auxv(); len(auxv) > 0 || p.Arch() != arch.AMD64 {
		return nil, nil
	}
	if exe, err := objfile.Open(opts.Exe); err == nil && exe.Named("linux_banner") == nil {
		return nil, nil
	}
	size, ok := memorySize(p)
	if !ok || !inLongMode(p) {
		return nil, nil
	}
	k, err := kernel.OpenGuest(p, size, coreOptions(opts))
	if errors.Is(err, kernel.ErrNotLinux) {
		return nil, nil
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return control.NewSystem(p, k, k.Program, opts), nil
}

// memorySize asks how much memory a machine has. Only QEMU answers.
func memorySize(p *gdbremote.Process) (size uint64, ok bool) {
	summary, _ := p.Monitor("info memory_size_summary")
	_, rest, _ := strings.Cut(summary, "base memory: ")
	n, _ := fmt.Sscan(rest, &size)
	return size, n == 1
}

func inLongMode(p *gdbremote.Process) bool {
	const longMode = 1 << 10
	efer, _ := p.Threads()[0].(target.WideRegs).WideReg(arch.Register{Name: "efer", Size: 2})
	return len(efer) >= 2 && efer[1]&(longMode>>8) != 0
}
