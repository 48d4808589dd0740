package control

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// openGuest returns a stub's target as a kernel if it is a PC that runs Linux, and otherwise nil.
func openGuest(p *gdbremote.Process, opts Options) (*Target, error) {
	const longMode = 1 << 10
	if auxv, _ := p.Auxv(); len(auxv) > 0 || p.Arch() != arch.AMD64 {
		return nil, nil
	}
	if exe, err := objfile.Open(opts.Exe); err == nil && exe.Named("linux_banner") == nil {
		return nil, nil
	}
	var size uint64
	summary, _ := p.Monitor("info memory_size_summary") // only QEMU has that
	_, rest, _ := strings.Cut(summary, "base memory: ")
	efer, _ := p.Threads()[0].(target.WideRegs).WideReg(arch.Register{Name: "efer", Size: 2})
	if n, _ := fmt.Sscan(rest, &size); n == 0 || len(efer) < 2 || efer[1]&(longMode>>8) == 0 {
		return nil, nil
	}
	k, err := kernel.OpenGuest(p, size, core.Options{Exe: opts.Exe, Finder: &opts.Finder, Warn: opts.Warn})
	if errors.Is(err, kernel.ErrNotLinux) {
		return nil, nil
	} else if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	t := &Target{Process: p, Program: k.Program, Warn: opts.Warn, sites: map[uint64][]*site{}, guest: k, guestEpoch: -1}
	t.Cache, t.Program.Locate = target.NewCache(stillMemory{t}), t.locateGlobal
	return t, nil
}

// Kernel returns the Linux that the target is a dump of or a machine that runs, or nil.
func (t *Target) Kernel() *kernel.Kernel {
	if k, ok := t.Process.(*kernel.Kernel); ok {
		return k
	}
	if t.guest != nil && t.guestEpoch != t.epoch && t.still() == nil {
		t.guestEpoch = t.epoch
		t.guest.Refresh()
	}
	return t.guest
}
