package inproc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/target"
)

// A Plan says how some points are to be reached.
type Plan struct {
	Points []*provider.Point
	// Slow has the points that must be traps, with the reasons.
	Slow map[*provider.Point]error
	// Stopping has those that are patched, but stop their thread to ask the tracer for something.
	Stopping map[*provider.Point]string

	functions []function
}

// A function is the stations that one splice serves.
type function struct {
	name     string
	addr     uint64 // in the process
	bias     uint64
	layout   *patch.Layout
	stations []Station // at each of the layout's probes
}

// Plan compiles some points of a target, and finds room for their jumps. Fresh says that none of their code has run yet.
func (e *Engine) Plan(t *control.Target, points []*provider.Point, fresh bool) *Plan {
	p := &Plan{Points: points, Slow: map[*provider.Point]error{}, Stopping: map[*provider.Point]string{}}
	at, trapped := map[uint64]Station{}, map[uint64]bool{}
	for _, point := range points {
		if point.Kind == provider.Return {
			p.Slow[point], trapped[point.Addr] = errors.New("it ends in a tail call, whose return only a trap can see"), true
		} else {
			at[point.Addr] = append(at[point.Addr], point)
		}
	}
	for addr, s := range at {
		if err := cmp.Or(e.moduleOf(s[0].Module).err, e.handlerOf(s).err); err != nil {
			p.slow(s, err)
			trapped[addr] = true
			delete(at, addr)
		}
	}
	for rest := slices.Sorted(maps.Keys(at)); len(rest) > 0; {
		first := at[rest[0]][0]
		m, bias := e.moduleOf(first.Module), first.Module.Bias
		extent, known := m.extent(first.Addr - bias)
		n := max(1, sortedBelow(rest, extent.High+bias))
		f := function{name: first.Probe.Function, addr: first.Addr, bias: bias}
		for _, addr := range rest[:n] {
			f.stations = append(f.stations, at[addr])
		}
		rest = rest[n:]
		if !known {
			p.slow(f.stations[0], errors.New("the extent of its function is unknown"))
			continue
		}
		// A goroutine may have been put aside at any instruction, where we cannot see it.
		p.place(e, f, m, extent, !fresh && first.InGo(), func(addr uint64) bool { return trapped[addr+bias] || t.Breaks(addr+bias) })
	}
	return p
}

func sortedBelow(sorted []uint64, limit uint64) int {
	n, _ := slices.BinarySearch(sorted, limit)
	return n
}

func (p *Plan) slow(s Station, why error) {
	for _, point := range s {
		p.Slow[point] = why
	}
}

func (p *Plan) place(e *Engine, f function, m *module, extent dwarf.Range, single bool, taken func(uint64) bool) {
	body, err := m.body(extent, single)
	if err != nil {
		p.slow(slices.Concat(f.stations...), err)
		return
	}
	var probes []uint64
	for _, s := range f.stations {
		probes = append(probes, s[0].Addr-f.bias)
	}
	body.Taken = taken
	layout, refused := patch.Place(body, probes)
	f.layout, f.stations = layout, slices.DeleteFunc(f.stations, func(s Station) bool {
		why := refused[s[0].Addr-f.bias]
		switch what := e.handlerOf(s).stops; {
		case why != nil:
			p.slow(s, why)
		case what != "":
			p.Stopping[s[0]] = what
		}
		return why != nil
	})
	if len(f.stations) > 0 {
		p.functions = append(p.functions, f)
	}
}

// Patched returns the points that are not slow.
func (p *Plan) Patched() (all []*provider.Point) {
	for _, f := range p.functions {
		all = append(all, slices.Concat(f.stations...)...)
	}
	return all
}

// Without returns the plan for the functions that are still loaded, given a test for an address that is not.
func (p *Plan) Without(unloaded func(addr uint64) bool) *Plan {
	return &Plan{functions: slices.DeleteFunc(slices.Clone(p.functions), func(f function) bool { return unloaded(f.addr) })}
}

// Adopt has the engine hear of the ends of a target's threads.
func (e *Engine) Adopt(t *control.Target) { t.Process.(target.Splicer).SetHost(e) }

// Share gives a target the shared memory, unless it has that, and returns the address.
func (e *Engine) Share(t *control.Target) (uint64, error) {
	if slices.ContainsFunc(t.Program.Modules(), locksMemory) {
		return 0, errors.New("the program may lock all of its memory")
	}
	e.Adopt(t)
	return t.Process.(target.Splicer).Share()
}

// An installation is a plan on its way into one process.
type installation struct {
	*Engine
	target *control.Target
	shared uint64
	placed map[*handler]uint64
}

// Install carries out a plan. Wherever that turns out to be impossible, now or later, a trap calls fire
// instead. It returns the breakpoint that stands for the probes, and the points that are traps from the start.
func (e *Engine) Install(t *control.Target, p *Plan, fire func(*control.Frame, Station) error) (*control.Breakpoint, map[*provider.Point]error, error) {
	if len(p.functions) == 0 {
		return nil, nil, nil
	}
	shared, unshared := e.Share(t)
	in := &installation{e, t, shared, map[*handler]uint64{}}
	splices, failed, at := make([]*target.Splice, len(p.functions)), map[*target.Splice]error{}, map[uint64]Station{}
	for i, f := range p.functions {
		s, err := (*target.Splice)(nil), unshared
		if err == nil {
			s, err = in.assemble(f)
		}
		if err != nil {
			s = &target.Splice{}
			failed[s] = err
		}
		s.Name, s.Probes, splices[i] = f.name, nil, s
		for _, station := range f.stations {
			s.Probes, at[station[0].Addr] = append(s.Probes, station[0].Addr), station
		}
	}
	b, err := t.Splice(splices, failed, func(f *control.Frame) error { return fire(f, at[f.PC()]) })
	slow := &Plan{Slow: map[*provider.Point]error{}}
	for i, s := range splices {
		if failed[s] != nil {
			slow.slow(slices.Concat(p.functions[i].stations...), failed[s])
		}
	}
	return b, slow.Slow, err
}

func (in *installation) reserve(near uint64, size int) (uint64, error) {
	addr, err := in.target.Process.(target.Detourer).Reserve(near, size, true)
	if err != nil {
		return 0, fmt.Errorf("its code has no room: %w", err)
	}
	return addr, nil
}

func (in *installation) assemble(f function) (*target.Splice, error) {
	var calls []patch.Call
	for _, s := range f.stations {
		h := in.handlerOf(s)
		if in.placed[h] == 0 {
			placed := *h.Handler
			var err error
			if placed.At, err = in.reserve(f.addr, h.Size); err != nil {
				return nil, err
			}
			if err := in.target.Process.(target.Splicer).AddHandler(&placed); err != nil {
				return nil, err
			}
			in.placed[h] = placed.At
		}
		calls = append(calls, patch.Call{Handler: in.placed[h], Data: in.data(s, h, s[0].Addr)})
	}
	at, err := in.reserve(f.addr, f.layout.Room(calls))
	if err != nil {
		return nil, err
	}
	return f.layout.Assemble(at, f.bias, in.shared, calls)
}
