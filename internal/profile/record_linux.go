package profile

import (
	"cmp"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// A recorder turns records into stacks of locations. Names can wait for the end, and only the distinct locations need them.
type recorder struct {
	*Profile
	Options
	machine bool

	processes map[int]*process
	files     map[fileKey]*debuginfo.Module
	sources   map[*debuginfo.Module]source
	programs  map[*arch.Arch]*debuginfo.Program

	locations []*location
	located   map[locationKey]*location
	counted   []Stack // of locations
	countedAt map[string]int
	stack     []int // being found
}

// A locationKey is one of: an address in a file, an address in a process's generated code, an address in the kernel, or a label.
type locationKey struct {
	module  *debuginfo.Module
	process *process
	addr    uint64
	label   string
	root    bool // the label is a process's name, which stays above main
}

type location struct {
	locationKey
	id    int
	row   *unwind.Row
	place *debuginfo.Place // of generated code, which may not last
}

func newRecorder(p *Profile, o Options, machine bool) *recorder {
	return &recorder{Profile: p, Options: o, machine: machine, processes: map[int]*process{}, files: map[fileKey]*debuginfo.Module{},
		sources: map[*debuginfo.Module]source{}, programs: map[*arch.Arch]*debuginfo.Program{}, located: map[locationKey]*location{}, countedAt: map[string]int{}}
}

func (r *recorder) close() {
	for _, p := range r.processes {
		p.close()
	}
	for _, s := range r.sources {
		_ = s.file.Close() // it was not written
	}
}

// push adds a location to the stack being found.
func (r *recorder) push(key locationKey) *location {
	l := r.located[key]
	if l == nil {
		l = &location{locationKey: key, id: len(r.locations)}
		r.located[key], r.locations = l, append(r.locations, l)
	}
	r.stack = append(r.stack, l.id)
	return l
}

func (r *recorder) take(rec *record) {
	switch rec.kind {
	case unix.PERF_RECORD_SAMPLE:
		r.sample(rec)
	case unix.PERF_RECORD_LOST:
		rec.word()
		r.Lost += int64(rec.word())
	case unix.PERF_RECORD_THROTTLE:
		r.note("the kernel held sampling back, so times are too low; lower -F")
	case unix.PERF_RECORD_MMAP2:
		p, _ := r.process(rec.id()), rec.id()
		start, size, offset, _, inode, _, _ := rec.word(), rec.word(), rec.word(), rec.word(), rec.word(), rec.word(), rec.word()
		p.add(target.Mapping{Start: start, End: start + size, Offset: offset, Path: unix.ByteSliceToString(rec.body)}, inode)
	case unix.PERF_RECORD_COMM:
		if pid, tid := rec.id(), rec.id(); rec.misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0 {
			r.replace(newProcess(pid, unix.ByteSliceToString(rec.body)))
		} else if pid == tid {
			r.process(pid).name = unix.ByteSliceToString(rec.body)
		}
	case unix.PERF_RECORD_FORK:
		pid, parent, tid := rec.id(), rec.id(), rec.id()
		if p := r.process(parent); pid == parent {
			p.threads[tid] = true
		} else {
			child := newProcess(pid, p.name)
			child.regions = slices.Clone(p.regions)
			r.replace(child)
		}
	case unix.PERF_RECORD_EXIT:
		pid, _, tid := rec.id(), rec.id(), rec.id()
		if p := r.processes[pid]; p != nil {
			if delete(p.threads, tid); len(p.threads) == 0 {
				p.close()
				delete(r.processes, pid)
			}
		}
	}
}

// sampledRegisters returns perf's mask of registers, the ISA, and the DWARF number of each in a sample, or -1.
func sampledRegisters(narrow bool) (mask uint64, a *arch.Arch, numbers []int) {
	const x86 = 0xff01ff
	switch {
	case runtime.GOARCH == "arm64":
		for n := range 32 {
			numbers = append(numbers, n)
		}
		return 1<<33 - 1, arch.ARM64, append(numbers, arch.ARM64.PC)
	case narrow:
		return x86, arch.I386, []int{0, 3, 1, 2, 6, 7, 5, 4, 8, -1, -1, -1, -1, -1, -1, -1, -1}
	}
	return x86, arch.AMD64, []int{0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15}
}

func (r *recorder) sample(rec *record) {
	pid, _, _, weight := rec.id(), rec.id(), rec.word(), int64(rec.word())
	p := r.process(pid)
	r.stack = r.stack[:0]
	for range rec.word() {
		const contexts = 1<<64 - 4095 // from there on they are not addresses
		if pc := rec.word(); pc < contexts {
			r.push(locationKey{addr: pc - uint64(min(len(r.stack), 1))})
		}
	}
	if len(r.stack) == 0 && rec.misc&unix.PERF_RECORD_MISC_CPUMODE_MASK == unix.PERF_RECORD_MISC_KERNEL {
		r.push(locationKey{label: inKernel})
	}
	if abi := rec.word(); abi != unix.PERF_SAMPLE_REGS_ABI_NONE {
		_, a, numbers := sampledRegisters(abi == unix.PERF_SAMPLE_REGS_ABI_32)
		regs := &arch.Regs{}
		for _, n := range numbers {
			if v := rec.word(); n >= 0 {
				regs.Set(n, v)
			}
		}
		stack := rec.take(int(rec.word()))
		if len(stack) > 0 {
			stack = stack[:rec.word()]
		}
		if len(stack) > 0 || len(r.stack) == 0 { // a process that is starting or ending has none
			r.unwind(p, &copied{Bytes: target.Bytes{Base: regs.Values[a.SP], Data: stack}, arch: a, regs: regs})
		}
	}
	if r.machine || len(r.stack) == 0 {
		r.push(locationKey{label: cmp.Or(p.name, unknown), root: true})
	}
	key := stackKey(r.stack)
	i, ok := r.countedAt[key]
	if !ok {
		i = intern(r.countedAt, &r.counted, key, Stack{Frames: slices.Clone(r.stack)})
	}
	r.counted[i].Samples++
	r.counted[i].Weight += weight
}

// finish names the locations. As in a backtrace, what calls main is left out.
func (r *recorder) finish() *Profile {
	var kernel *objfile.File
	if r.machine {
		if kernel = kernelSymbols(); kernel == nil {
			r.note("/proc/kallsyms hides the kernel's addresses, so its functions have no names")
		}
	}
	named, refreshed := make([][]int, len(r.locations)), map[*process]bool{}
	for _, s := range r.counted {
		var frames []int
		pastMain := false
		for _, id := range s.Frames {
			l := r.locations[id]
			if pastMain && !l.root {
				continue
			}
			if p := l.process; p != nil && !refreshed[p] { // some write their maps as they exit
				refreshed[p] = true
				p.code.Stale()
			}
			if named[id] == nil {
				named[id] = r.name(l, kernel)
			}
			frames = append(frames, named[id]...)
			pastMain = l.module != nil && r.Frames[frames[len(frames)-1]].Function == "main"
		}
		r.add(frames, s.Samples, s.Weight)
	}
	return r.Profile
}

func (r *recorder) name(l *location, kernel *objfile.File) (frames []int) {
	place := l.place
	if s, ok := r.sources[l.module]; ok && s.overwritten() {
		r.note("%s was written over after it ran, so its code has no names", l.module.File.Path)
		return []int{r.frame(Frame{Function: "[" + l.module.Name() + "]", Module: l.module.Name()})}
	} else if l.module != nil {
		place = l.module.PlaceAt(l.addr)
	} else if l.process != nil && place == nil {
		place = l.process.code.PlaceAt(l.addr)
	}
	for ; place != nil; place = place.Outer {
		frames = append(frames, r.frame(frameAt(place)))
	}
	f := Frame{Function: cmp.Or(l.label, unknown)}
	if frames != nil {
		return frames
	} else if l.process == nil && l.label == "" {
		if f = (Frame{Function: inKernel, Module: inKernel}); kernel != nil && kernel.Below(l.addr) != nil {
			f.Function = kernel.Below(l.addr).Name
		}
	}
	return []int{r.frame(f)}
}
