package bpf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A Set is programs that have been loaded, and wait to be attached: those of one module's code, or the kernel's.
type Set struct {
	Module    *debuginfo.Module // nil for the kernel
	Addresses []uint64          // of the instructions that get probes

	attachers []func(pid int) ([]io.Closer, error)
}

// An attachment is a set in a process. Those of the kernel and of all processes have no pid.
type attachment struct {
	set *Set
	pid int
}

// grouped collects items by a key, in the order in which the keys first come.
func grouped[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	places := map[K]int{}
	for _, item := range items {
		k := key(item)
		if places[k] == 0 {
			groups = append(groups, nil)
			places[k] = len(groups)
		}
		groups[places[k]-1] = append(groups[places[k]-1], item)
	}
	return groups
}

// Prepare compiles and loads the programs of some points.
func (e *Engine) Prepare(points []*provider.Point) (sets []*Set, err error) {
	defer catch(&err)
	for _, inModule := range grouped(points, func(p *provider.Point) *debuginfo.Module { return p.Module }) {
		s := &Set{Module: inModule[0].Module}
		for _, kind := range grouped(inModule, func(p *provider.Point) provider.Kind { return p.Kind }) {
			switch kind[0].Kind {
			case provider.Code, provider.Return:
				e.prepareCode(s, kind)
			case provider.SyscallEntry, provider.SyscallReturn:
				e.prepareSyscalls(s, kind)
			default:
				for _, at := range grouped(kind, func(p *provider.Point) string { return fmt.Sprint(p.Event, p.Period) }) {
					e.prepareKernel(s, at)
				}
			}
		}
		sets = append(sets, s)
	}
	return sets, nil
}

// Attach attaches a module's set to a process, or with 0 to all; or the kernel's set.
func (e *Engine) Attach(s *Set, pid int) (err error) {
	defer catch(&err)
	if e.followTasks(); s.Module == nil {
		pid = 0
	}
	for _, attach := range s.attachers {
		links, err := attach(pid)
		e.links[attachment{s, pid}] = append(e.links[attachment{s, pid}], links...)
		e.must(err)
	}
	return nil
}

// followTasks attaches, once, the programs that add the target's descendants to its family and free what a task has left.
func (e *Engine) followTasks() {
	attach := func(event string, body func(*generator, label)) {
		links, err := raw(event, e.helper(body))
		e.must(err)
		e.links[attachment{}] = append(e.links[attachment{}], links...)
	}
	if e.family != nil && !e.seesBirths {
		e.seesBirths = true
		attach("sched_process_fork", func(g *generator, done label) {
			g.filter(done)
			g.do(asm.LoadMem(asm.R0, context, 8, asm.DWord))
			g.onTask(e.family, asm.FnMapUpdateElem)
			g.when(asm.R0, asm.JNE, 0, func() { g.lose(tracing.DynamicDrop) })
		})
	}
	if (e.family != nil || e.threads != nil || e.Growing) && !e.seesDeaths {
		if e.seesDeaths = true; e.Growing {
			e.selves()
		}
		attach("sched_process_free", func(g *generator, _ label) {
			for _, m := range []*ebpf.Map{e.family, e.threads} {
				if m != nil {
					g.do(asm.LoadMem(asm.R0, context, 0, asm.DWord))
					g.onTask(m, asm.FnMapDeleteElem)
				}
			}
		})
	}
}

func one(l link.Link, err error) ([]io.Closer, error) {
	if err != nil {
		return nil, err
	}
	return []io.Closer{l}, nil
}

func raw(event string, p *ebpf.Program) ([]io.Closer, error) {
	return one(link.AttachRawTracepoint(link.RawTracepointOptions{Name: event, Program: p}))
}

// compile loads a program. One that reads a process's memory is made sleepable where the kernel allows it, so that it can wait for a page.
func (e *Engine) compile(stations []station, spec ebpf.ProgramSpec, maySleep bool) (p *ebpf.Program, err error) {
	const sleepable = 1 << 4
	first := stations[slices.IndexFunc(stations, func(s station) bool { return len(s) > 0 })][0]
	attempt := func(sleeps bool) (g *generator) {
		g = e.generator(first.Kind)
		g.sleepable, g.kprobe = sleeps, spec.Type == ebpf.Kprobe && first.Kind >= provider.KernelEntry
		spec.Instructions, err = g.program(stations)
		e.must(err)
		if spec.Flags = 0; sleeps {
			spec.Flags = sleepable
		}
		return g
	}
	if attempt(false).readsUser && maySleep {
		attempt(true)
		if p, err = e.load(&spec); err == nil {
			return p, nil
		}
		attempt(false)
	}
	p, err = e.load(&spec)
	if r, ok := errors.AsType[*Rejection](err); ok {
		if r.Where = first.Bodies[0].Pos.String(); strings.Contains(r.Error(), "probe_write_user") {
			err = refusal("this kernel does not let eBPF write to a process, as copyout must")
		}
	}
	return p, err
}

func (e *Engine) prepareSyscalls(s *Set, points []*provider.Point) {
	byName, stations := map[string]station{}, make([]station, 2*syscalls.Numbers)
	for _, p := range points {
		byName[p.Event] = append(byName[p.Event], p)
	}
	for n, name := range syscalls.ByNumber() {
		stations[n] = byName[name]
	}
	p, err := e.compile(stations, ebpf.ProgramSpec{Type: ebpf.RawTracepoint}, true)
	e.must(err)
	event := map[provider.Kind]string{provider.SyscallEntry: "sys_enter", provider.SyscallReturn: "sys_exit"}[points[0].Kind]
	s.attachers = append(s.attachers, func(int) ([]io.Closer, error) { return raw(event, p) })
}

func (e *Engine) prepareKernel(s *Set, at station) {
	site := at[0].Site
	spec := map[provider.Kind]ebpf.ProgramSpec{provider.Profile: {Type: ebpf.PerfEvent}, provider.Tracepoint: {Type: ebpf.RawTracepoint},
		provider.KernelEntry:  {Type: ebpf.Tracing, AttachType: ebpf.AttachTraceFEntry, AttachTo: site.Event},
		provider.KernelReturn: {Type: ebpf.Tracing, AttachType: ebpf.AttachTraceFExit, AttachTo: site.Event}}[site.Kind]
	p, err := e.compile([]station{at}, spec, false)
	attach := func() ([]io.Closer, error) { return one(link.AttachTracing(link.TracingOptions{Program: p})) }
	switch {
	case site.Kind == provider.Profile:
		attach = func() ([]io.Closer, error) { return sample(site.Period, p) }
	case site.Kind == provider.Tracepoint:
		attach = func() ([]io.Closer, error) { return raw(site.Event, p) }
	case err != nil:
		if _, missing := os.Stat("/sys/bus/event_source/devices/kprobe"); missing != nil {
			var errno syscall.Errno
			if errors.As(err, &errno) {
				err = errno
			}
			panic(refusal(fmt.Sprintf("cannot trace %s: this kernel refuses fentry programs (%v), and was built without kprobes", site.Probe, err)))
		}
		p, err = e.compile([]station{at}, ebpf.ProgramSpec{Type: ebpf.Kprobe}, false)
		kprobe := link.Kprobe
		if site.Kind == provider.KernelReturn {
			kprobe = link.Kretprobe
		}
		attach = func() ([]io.Closer, error) { return one(kprobe(site.Event, p, nil)) }
	}
	e.must(err)
	s.attachers = append(s.attachers, func(int) ([]io.Closer, error) {
		links, err := attach()
		if err != nil {
			err = refusal(fmt.Sprintf("cannot attach to %s: %v", site.Probe, err))
		}
		return links, err
	})
}
