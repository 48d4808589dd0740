// Package kernel is the back end for a dump of Linux on x86-64. It needs nothing but the dump:
// VMCOREINFO leads to the page tables and to kallsyms, and those to the kernel's own types and unwind tables.
package kernel

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/btf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A Kernel is a dump. It implements target.Process, with a thread for each task.
type Kernel struct {
	Program *debuginfo.Program
	// Info is VMCOREINFO.
	Info map[string]string

	pager
	cache   *target.Cache
	warn    func(string)
	cpus    []*core.Thread
	machine Machine // if it is not a dump

	image *debuginfo.Module
	types *btf.Types // nil if it has none

	tasks    []target.Thread
	current  *Task
	tasksErr error
}

// Is reports whether a file is the dump of a machine, and not the core of a process. Layout is nil unless it is an ELF file.
func Is(f *core.File, layout *core.ELF) bool {
	return bytes.HasPrefix(f.Data, []byte(kdumpMagic)) ||
		layout != nil && slices.ContainsFunc(layout.Notes, func(n objfile.Note) bool { return n.Name == "VMCOREINFO" || n.Name == "QEMU" })
}

// Open reads a dump. Exe, if it is set, is a vmlinux with debug info.
func Open(f *core.File, layout *core.ELF, opts core.Options) (_ *Kernel, err error) {
	k := &Kernel{Program: debuginfo.NewProgram(arch.AMD64, opts.Finder), Info: map[string]string{}, warn: opts.Warn}
	var info []byte
	if layout != nil {
		k.ram = segments{layout}
	} else if k.ram, layout, info, err = openKdump(f); err != nil {
		return nil, err
	}
	if layout.Arch != arch.AMD64 {
		return nil, fmt.Errorf("%s is the dump of a machine of type %s, and only x86-64 is read", f.Path, layout.Arch.Name)
	}
	if warning := layout.Truncation(); warning != "" {
		k.warn(warning)
	}
	for _, n := range layout.Notes {
		if n.Name == "VMCOREINFO" {
			info = n.Desc
		} else if n.Name == "CORE" && n.Type == 1 {
			k.cpus = append(k.cpus, layout.Status(n.Desc))
		}
	}
	if len(info) == 0 {
		info = k.searchInfo()
	}
	if err := k.load(info, f.Path, opts); err != nil {
		return nil, err
	}
	return k, nil
}

// load finds the kernel by its VMCOREINFO.
func (k *Kernel) load(info []byte, where string, opts core.Options) error {
	for line := range strings.Lines(objfile.CString(info, 0)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		k.Info[key] = value
	}
	k.cache = target.NewCache(&k.pager)
	err := attempt(func() {
		k.base, k.levels, k.encrypted = k.number("NUMBER(phys_base)"), 4, 0
		if k.Info["NUMBER(pgtable_l5_enabled)"] == "1" {
			k.levels = 5
		}
		if k.Info["NUMBER(sme_mask)"] != "" {
			k.encrypted = k.number("NUMBER(sme_mask)")
		}
		k.top = k.number("SYMBOL(init_top_pgt)") - imageMap + k.base
		k.loadImage(opts.Exe)
	})
	if err != nil {
		return fmt.Errorf("cannot read the kernel in %s: %w", where, err)
	}
	if err := attempt(k.loadModules); err != nil && !errors.Is(err, errNoTypes) {
		k.warn("cannot read all of the kernel's modules: " + err.Error())
	}
	return nil
}

// searchInfo finds VMCOREINFO in memory, where it has a page of its own, for a dump that was not told where that is.
func (k *Kernel) searchInfo() []byte {
	for frame := range k.ram.frames {
		if page, _ := k.ram.page(frame); bytes.HasPrefix(page, []byte("OSRELEASE=")) && bytes.Contains(page, []byte("\nPAGESIZE=4096\n")) {
			return slices.Clone(page)
		}
	}
	return nil
}

// A failure is the panic by which a reading of the kernel's structures gives up.
type failure struct{ error }

func must[T any](v T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return v
}

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func attempt(read func()) (err error) {
	defer func() {
		switch f := recover().(type) {
		case nil:
		case failure:
			err = f.error
		default:
			panic(f)
		}
	}()
	read()
	return nil
}

// number returns an entry of VMCOREINFO.
func (k *Kernel) number(key string) uint64 {
	text, ok := k.Info[key]
	if len(k.Info) == 0 {
		fail("it has no VMCOREINFO, so it is not Linux, or was built without CONFIG_CRASH_CORE")
	} else if !ok {
		fail("its VMCOREINFO lacks %s", key)
	}
	if strings.HasPrefix(key, "SYMBOL") || key == "KERNELOFFSET" {
		return must(strconv.ParseUint(text, 16, 64))
	}
	return uint64(must(strconv.ParseInt(text, 10, 64)))
}

// Arch implements target.Process, as do the methods below.
func (k *Kernel) Arch() *arch.Arch { return arch.AMD64 }

// Pid returns 0.
func (k *Kernel) Pid() int { return 0 }

// Auxv fails, since a kernel has none.
func (k *Kernel) Auxv() (map[uint64]uint64, error) {
	return nil, errors.New("a kernel's dump is not a process")
}

// Open fails likewise.
func (k *Kernel) Open(path string, _ uint64) (*os.File, string, error) {
	_, err := k.Auxv()
	return nil, path, err
}

// Close does nothing.
func (k *Kernel) Close() error { return nil }
