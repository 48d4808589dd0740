package profile

import (
	"debug/elf"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/accounting"
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/target"
)

// A process is the code that one program has mapped.
type process struct {
	pid     int
	name    string
	threads map[int]bool // those that have not exited
	regions []*region    // the latest last

	mem    *os.File // opened when it is first needed
	closed bool
	code   *generated.Code
	looked time.Time // at its generated code
}

type region struct {
	target.Mapping
	inode  uint64 // 0 if it is not known
	opened bool
	module *debuginfo.Module // at no bias, and shared by all processes
	bias   uint64
}

type fileKey struct {
	device, inode uint64
	changed       int64
}

// A source is the file of a module. Once no process runs it, it can be written over, and our mapping changes with it.
type source struct {
	file    *os.File
	changed time.Time
}

func (s source) overwritten() bool {
	info, err := s.file.Stat()
	return err == nil && !info.ModTime().Equal(s.changed)
}

func newProcess(pid int, name string) *process {
	return &process{pid: pid, name: name, threads: map[int]bool{pid: true}}
}

// dir returns where in /proc the process's memory is. Once its first thread has exited, that is under another.
func (p *process) dir() string {
	for _, tid := range slices.Concat([]int{p.pid}, slices.Collect(maps.Keys(p.threads))) {
		if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", tid)); err == nil {
			return fmt.Sprint("/proc/", tid)
		}
	}
	return fmt.Sprint("/proc/", p.pid)
}

// process returns a process by its id. One that was there before we were is read from /proc.
func (r *recorder) process(pid int) *process {
	if r.processes[pid] == nil {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		p := newProcess(pid, strings.TrimSpace(string(name)))
		for _, tid := range accounting.Tasks(pid) {
			p.threads[tid] = true
		}
		text, _ := os.ReadFile(p.dir() + "/maps")
		for _, m := range target.ParseMaps(string(text)) {
			if m.Exec {
				p.regions = append(p.regions, &region{Mapping: m})
			}
		}
		r.processes[pid] = p
	}
	return r.processes[pid]
}

func (r *recorder) replace(p *process) {
	if old := r.processes[p.pid]; old != nil {
		old.close()
	}
	r.processes[p.pid] = p
}

func (p *process) close() {
	_ = p.mem.Close() // it may never have been opened
	p.closed = true
}

func (p *process) add(m target.Mapping, inode uint64) {
	p.regions = append(slices.DeleteFunc(p.regions, func(o *region) bool { return o.Start >= m.Start && o.End <= m.End }), &region{Mapping: m, inode: inode})
}

func (p *process) regionAt(pc uint64) *region {
	for _, g := range slices.Backward(p.regions) {
		if pc >= g.Start && pc < g.End {
			return g
		}
	}
	return nil
}

// Read reads the memory of the running process.
func (p *process) Read(addr uint64, data []byte) error {
	if p.mem == nil && !p.closed {
		p.mem, _ = os.Open(p.dir() + "/mem")
	}
	if _, err := p.mem.ReadAt(data, int64(addr)); err != nil {
		return &target.Fault{Op: "read", Addr: addr, Size: len(data)}
	}
	return nil
}

func (r *recorder) program(a *arch.Arch) *debuginfo.Program {
	if r.programs[a] == nil {
		r.programs[a] = debuginfo.NewProgram(a, &r.Finder)
	}
	return r.programs[a]
}

// load finds the file of a region, if it has one.
func (r *recorder) load(p *process, g *region) {
	if g.opened {
		return
	}
	if g.opened = true; g.Path == "[vdso]" {
		g.module = r.vdso(p, g)
	} else if filepath.IsAbs(g.Path) && !strings.HasPrefix(g.Path, "//") {
		g.module = r.file(p, g)
	}
	if g.module == nil {
		return
	}
	var isCode bool
	if g.bias, isCode = g.CodeBias(g.module.File.Progs); !isCode {
		g.module = nil
	}
}

// vdso returns the kernel's library, of which there is one for each word size.
func (r *recorder) vdso(p *process, g *region) *debuginfo.Module {
	key := fileKey{inode: min(g.Start>>32, 1)}
	if image := make([]byte, g.End-g.Start); r.files[key] == nil && p.Read(g.Start, image) == nil {
		if f, err := objfile.New(image, g.Path); err == nil {
			r.files[key] = r.program(f.Arch).NewModule(f, 0)
		}
	}
	return r.files[key]
}

func (r *recorder) file(p *process, g *region) *debuginfo.Module {
	dir := p.dir()
	paths := []string{fmt.Sprintf("%s/map_files/%x-%x", dir, g.Start, g.End), dir + "/root" + g.Path, filepath.Join(r.Finder.Sysroot, g.Path)}
	if exe, _ := os.Readlink(dir + "/exe"); exe == g.Path {
		paths = slices.Insert(paths, 0, dir+"/exe")
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		stat := info.Sys().(*syscall.Stat_t)
		key := fileKey{stat.Dev, stat.Ino, info.ModTime().UnixNano()}
		if g.inode != 0 && g.inode != stat.Ino && strings.HasPrefix(path, dir+"/map_files") { // something else has been mapped there since
			continue
		} else if m, ok := r.files[key]; ok {
			return m
		}
		if opened, err := os.Open(path); err == nil {
			if r.files[key] = nil; info.Size() > 0 {
				if f, err := objfile.Map(opened, g.Path); err == nil { // a JIT's memory can be a file too
					r.files[key] = r.program(f.Arch).NewModule(f, 0)
					f.Root = objfile.RootOf(p.pid)
					if f.Root != "" {
						r.files[key].DebugFile() // the root goes with the process
					}
					held, _ := os.Open(path) // without it, the file is taken to stay as it is
					r.sources[r.files[key]] = source{held, info.ModTime()}
				}
			}
			return r.files[key]
		}
	}
	if !strings.HasPrefix(g.Path, "/memfd:") {
		r.note("%s could not be read, so its code has no names", g.Path)
	}
	return nil
}

// generated returns the process's generated code, as it was a moment ago at most.
func (r *recorder) generated(p *process, a *arch.Arch) *generated.Code {
	if p.code == nil {
		p.code = &generated.Code{Files: r.Generated, Program: r.program(a), Memory: p, Pid: p.pid, Executable: func(addr uint64) bool { return p.regionAt(addr) != nil }, Descriptors: func() (addrs []uint64) {
			for _, g := range p.regions {
				if r.load(p, g); g.module != nil {
					for _, s := range g.module.File.Named(generated.Descriptor) {
						addrs = append(addrs, s.Addr+g.bias)
					}
				}
			}
			return addrs
		}}
	}
	if time.Since(p.looked) > 20*time.Millisecond {
		p.code.Stale()
		p.looked = time.Now()
	}
	return p.code
}

// kernelSymbols returns the functions of the running kernel, or nil.
func kernelSymbols() *objfile.File {
	all, _ := new(kernel.Kernel).Symbols() // the caller says that there are none
	var symbols []objfile.Symbol
	for _, s := range all {
		if s.Addr != 0 && strings.IndexByte("tTwW", s.Kind) >= 0 {
			symbols = append(symbols, objfile.Symbol{Name: s.Name, Addr: s.Addr, Type: elf.STT_FUNC, Global: s.Kind == 'T'})
		}
	}
	if symbols == nil {
		return nil
	}
	_, a, _ := sampledRegisters(false)
	return objfile.FromSymbols(a, inKernel, 0, math.MaxUint64, math.MaxUint64, symbols, nil)
}
