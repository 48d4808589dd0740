package replay

import (
	"bytes"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// Generated code can read the processor's clock too. It is searched for such instructions when it becomes executable,
// and after each store if it is writable as well. Its instructions' bounds are not known and it may be
// rewritten, so the breakpoints are in debug registers. That suits a stub, and not a compiler's output:
// past these limits the search is given up, and a replay that depends on such an instruction is found to differ.
const maxGenerated, maxGeneratedStops = 1 << 20, 1000

// generated is the real process's generated code.
type generated struct {
	t    *control.Target
	live target.Recorder

	code    []target.Mapping
	watches []*control.Watch
	traps   map[uint64]*control.Breakpoint
	stops   int // that it has cost

	remapping bool // a system call that may change it is under way
	stale     bool
}

func (g *generated) has(pc uint64) bool { return g.traps[pc] != nil }

// entering is called when a system call starts. One that changes mappings must find them with their own protection.
func (g *generated) entering(stop target.Stop) error {
	const executable = 4
	name := syscalls.Name(stop.ID)
	if stop.Compat || !slices.Contains([]string{"mmap", "mprotect", "munmap", "mremap"}, name) || g.stops > maxGeneratedStops {
		return nil
	}
	regs, err := stop.Thread.Regs()
	if err != nil {
		return nil //nolint:nilerr // it has been killed
	}
	protects := name == "mmap" || name == "mprotect"
	g.remapping = g.code != nil || protects && regs.Values[arch.AMD64.SyscallArgs[2]]&executable != 0
	return g.unwatch()
}

func (g *generated) returned() { g.stale, g.remapping = g.stale || g.remapping, false }

// survey finds the code again, if it may have changed, and watches the mappings through which it can be written.
func (g *generated) survey() error {
	if g.stops > maxGeneratedStops {
		return g.release()
	}
	if !g.stale || g.remapping {
		return nil
	}
	g.stale = false
	regions, _ := g.live.Regions() // a process that has been killed has none
	g.code = nil
	for _, m := range regions {
		named := m.Path != "" && m.Path[0] == '[' && !m.Shared
		if m.Exec && (m.Shared || !m.Backed()) && !named && m.End-m.Start <= maxGenerated && g.t.Program.ModuleAt(m.Start) == nil {
			g.code = append(g.code, m)
			g.stops += 10
		}
	}
	for _, m := range regions {
		writes := func(code target.Mapping) bool { return code == m || code.Aliases(m) }
		if !m.Write || !slices.ContainsFunc(g.code, writes) {
			continue
		}
		w, err := g.t.WatchRange(m.Start, m.End-m.Start, func(*control.Frame, uint64) error {
			g.stops++
			return g.search()
		})
		if err == nil { // a program that is confined cannot be watched
			g.watches = append(g.watches, w)
		}
	}
	return g.search()
}

// search brings the breakpoints into line with the code.
func (g *generated) search() (err error) {
	var found []uint64
	for _, m := range g.code {
		code := make([]byte, m.End-m.Start)
		found = append(found, mayReadProcessor(m.Start, code[:g.live.Peek(m.Start, code)])...)
	}
	for pc, b := range g.traps {
		if !slices.Contains(found, pc) {
			delete(g.traps, pc)
			err = errors.Join(err, b.Remove())
		}
	}
	if g.traps == nil {
		g.traps = map[uint64]*control.Breakpoint{}
	}
	for _, pc := range found {
		if g.traps[pc] != nil {
			continue
		}
		b, full := g.t.WhenHard(pc, func(*control.Frame) error { return nil })
		if full != nil {
			break
		}
		g.traps[pc] = b
	}
	return err
}

// mayReadProcessor returns each address in some code at which such an instruction could start.
func mayReadProcessor(addr uint64, code []byte) (starts []uint64) {
	for at := 0; ; at++ {
		i := bytes.IndexByte(code[at:], 0x0f)
		if i < 0 {
			return starts
		}
		at += i
		for start := at; start >= 0 && x86.ReadsProcessor(code[start:]) && (start == at || x86.IsSizePrefix(code[start])); start-- {
			starts = append(starts, addr+uint64(start))
		}
	}
}

func (g *generated) unwatch() (err error) {
	for _, w := range g.watches {
		err = errors.Join(err, w.Remove())
	}
	g.stale, g.watches = g.stale || g.watches != nil, nil
	return err
}

// release takes all that is ours away, until the next survey.
func (g *generated) release() error {
	g.stale, g.code = g.stale || g.code != nil, nil
	return errors.Join(g.unwatch(), g.search())
}
