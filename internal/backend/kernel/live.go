package kernel

import (
	"bytes"
	"errors"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A Machine is a stopped virtual machine, with a thread for each processor.
type Machine interface {
	Threads() []target.Thread
	ReadPhysical(addr uint64, p []byte) error
}

// ErrNotLinux is the error for a machine whose memory has no VMCOREINFO.
var ErrNotLinux = errors.New("its memory has no VMCOREINFO")

// guest is the ram of a Machine that has so many bytes.
type guest struct {
	Machine
	size uint64
}

func (g guest) page(frame uint64) ([]byte, string) {
	data := make([]byte, target.PageSize)
	if err := g.ReadPhysical(frame*target.PageSize, data); err != nil {
		return nil, err.Error()
	}
	return data, ""
}

// frames yields only those that start as VMCOREINFO does, since reading is slow. A PC has what does not fit below 2 or 3 GB above 4.
func (g guest) frames(yield func(uint64) bool) {
	const gigabyte = 1 << 30
	start := make([]byte, len("OSRELEASE="))
	for _, r := range [][2]uint64{{4 * gigabyte, g.size + 2*gigabyte}, {0, min(g.size, 4*gigabyte)}} {
		for at := r[0]; at < r[1] && g.ReadPhysical(at, start) == nil; at += target.PageSize {
			if bytes.Equal(start, []byte("OSRELEASE=")) && !yield(at/target.PageSize) {
				return
			}
		}
	}
}

// OpenGuest reads the kernel that runs in a machine with so many bytes of memory. Call Refresh whenever that has run.
func OpenGuest(m Machine, size uint64, opts core.Options) (*Kernel, error) {
	k := &Kernel{Program: debuginfo.NewProgram(arch.AMD64, opts.Finder), Info: map[string]string{}, warn: opts.Warn, machine: m}
	k.ram = guest{m, size}
	info := k.searchInfo()
	if info == nil {
		return nil, ErrNotLinux
	}
	return k, k.load(info, "the guest", opts)
}

// Refresh forgets what has been read of a guest, and takes its processors' registers anew.
func (k *Kernel) Refresh() {
	if k.machine == nil {
		return
	}
	k.cache.Drop()
	k.tables, k.mappings, k.tasks, k.current, k.tasksErr, k.cpus = nil, nil, nil, nil, nil, nil
	for _, cpu := range k.machine.Threads() {
		if regs, err := cpu.Regs(); err == nil {
			k.cpus = append(k.cpus, core.NewThread(cpu.ID(), arch.AMD64, regs))
		}
	}
}
