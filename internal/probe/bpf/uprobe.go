package bpf

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// fileOffset returns where in its file a module has an address.
func fileOffset(m *debuginfo.Module, addr uint64) uint64 {
	for _, p := range m.File.Progs {
		if at := addr - m.Bias - p.Vaddr; p.Type == elf.PT_LOAD && at < p.Filesz {
			return p.Off + at
		}
	}
	return 0
}

// address returns the instruction at which a point is best probed.
func (e *Engine) address(p *provider.Point, shared bool) uint64 {
	needsPlace := func(x *ir.Expr) bool {
		return x.Op == ir.Register && x.N == ir.PC || tracing.Asks(x, tracing.UserRegister) || tracing.Asks(x, tracing.Stop)
	}
	if shared || p.Has(needsPlace) {
		return p.Addr
	}
	readsRegisters := p.Has(func(x *ir.Expr) bool { return x.Op == ir.Register })
	return p.Cheapest(readsRegisters && p.Kind == provider.Code)
}

const shapesAtOnce = 16

// The kernel refuses an instruction with this prefix, which libc's pthread_spin_lock starts with. To learn that by halving takes a second.
const lockPrefix = 0xf0

func (e *Engine) tryCompile(stations []station, spec ebpf.ProgramSpec) (_ *ebpf.Program, err error) {
	defer catch(&err)
	return e.compile(stations, spec, true)
}

func (e *Engine) prepareCode(s *Set, points []*provider.Point) {
	multi := features.HaveBPFLinkUprobeMulti() == nil
	spec, returns := ebpf.ProgramSpec{Type: ebpf.Kprobe}, points[0].Kind == provider.Return
	if multi {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	m, addresses := s.Module, map[*provider.Point]uint64{}
	for _, same := range grouped(points, func(p *provider.Point) uint64 { return p.Addr }) {
		for _, p := range same {
			addresses[p] = e.address(p, len(same) > 1)
		}
	}
	var stations []station
	for _, at := range grouped(points, func(p *provider.Point) uint64 { return addresses[p] }) {
		stations, s.Addresses = append(stations, at), append(s.Addresses, addresses[at[0]])
	}
	// A link takes the kernel tens of milliseconds, so one program serves as many shapes as fit in it.
	for pending := slices.Collect(slices.Chunk(grouped(stations, station.shape), shapesAtOnce)); len(pending) > 0; pending = pending[1:] {
		alike := slices.Concat(pending[0]...)
		p, err := e.tryCompile(alike, spec)
		if n := len(pending[0]); err != nil && n > 1 {
			pending = append(pending, pending[0][:n/2], pending[0][n/2:])
			continue
		}
		e.must(err)
		var sites link.UprobeMultiOptions
		var locked []uint64
		for i, at := range alike {
			if bytes.HasPrefix(m.File.At(addresses[at[0]]-m.Bias), []byte{lockPrefix}) {
				locked = append(locked, uint64(i))
				continue
			}
			var semaphore uint64
			for _, point := range at {
				if point.Semaphore != 0 {
					semaphore = fileOffset(m, point.Semaphore)
				}
			}
			sites.Addresses, sites.RefCtrOffsets, sites.Cookies = append(sites.Addresses, fileOffset(m, addresses[at[0]])), append(sites.RefCtrOffsets, semaphore), append(sites.Cookies, uint64(i))
		}
		s.attachers = append(s.attachers, func(pid int) ([]io.Closer, error) {
			u := uprobes{module: m, pid: pid, program: p, returns: returns, multi: multi, refused: slices.Clone(locked)}
			links, err := u.attach(sites)
			for _, cookie := range u.refused {
				e.Report.Warn(fmt.Sprintf("%s is not traced: the kernel cannot probe its instruction", alike[cookie][0].Probe))
			}
			return links, err
		})
	}
}

// uprobes is one program's sites in one process.
type uprobes struct {
	module         *debuginfo.Module
	pid            int
	program        *ebpf.Program
	returns, multi bool
	refused        []uint64 // cookies
}

// path returns a name for the very file that the process has mapped, even if that has been replaced or lies in another root.
func (u *uprobes) path() string {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/map_files", u.pid)) // it takes a privilege that may be lacking
	for _, entry := range entries {
		var low, high uint64
		if _, err := fmt.Sscanf(entry.Name(), "%x-%x", &low, &high); err == nil && low <= u.module.Low && u.module.Low < high {
			path := fmt.Sprintf("/proc/%d/map_files/%s", u.pid, entry.Name())
			if _, err := os.Stat(path); err == nil {
				return path
			}
		}
	}
	return u.module.Path
}

// notSupported is the kernel's own ENOTSUPP, with which it refuses an instruction.
const notSupported = syscall.Errno(524)

// attach halves a set that the kernel refuses, until it has found the sites to blame.
func (u *uprobes) attach(sites link.UprobeMultiOptions) (links []io.Closer, err error) {
	n := len(sites.Addresses)
	if n == 0 {
		return nil, nil
	} else if n == 1 || u.multi {
		if links, err = u.link(sites); !errors.Is(err, notSupported) && !errors.Is(err, syscall.EOPNOTSUPP) && !errors.Is(err, syscall.ENOEXEC) {
			return links, err
		} else if n == 1 {
			u.refused = append(u.refused, sites.Cookies[0])
			return nil, nil
		}
	}
	for _, half := range [][2]int{{0, n / 2}, {n / 2, n}} {
		more, err := u.attach(link.UprobeMultiOptions{Addresses: sites.Addresses[half[0]:half[1]], RefCtrOffsets: sites.RefCtrOffsets[half[0]:half[1]], Cookies: sites.Cookies[half[0]:half[1]]})
		if links = append(links, more...); err != nil {
			return links, err
		}
	}
	return links, nil
}

func (u *uprobes) link(sites link.UprobeMultiOptions) ([]io.Closer, error) {
	file, err := link.OpenExecutable(u.path())
	if err != nil {
		return nil, err
	}
	sites.PID, sites.Cookies = uint32(u.pid), slices.Clone(sites.Cookies)
	for i := range sites.Cookies {
		sites.Cookies[i] |= uint64(u.pid) << 32
	}
	switch alone := (&link.UprobeOptions{Address: sites.Addresses[0], PID: u.pid, RefCtrOffset: sites.RefCtrOffsets[0], Cookie: sites.Cookies[0]}); {
	case u.multi && u.returns:
		return one(file.UretprobeMulti(nil, u.program, &sites))
	case u.multi:
		return one(file.UprobeMulti(nil, u.program, &sites))
	case u.returns:
		return one(file.Uretprobe("", u.program, alone))
	default:
		return one(file.Uprobe("", u.program, alone))
	}
}
