package inproc

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/provider"
)

// A Plan says how some points are to be reached.
type Plan struct {
	Points []*provider.Point
	// Slow has those that must be traps, with the reasons.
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

// A unit is the stations of a function, or of several adjacent ones that have room for their jumps only together.
type unit struct {
	*module
	extents  []dwarf.Range
	stations []Station

	layout  *patch.Layout // or nil
	refused map[uint64]error
}

// A planner finds layouts in one process.
type planner struct {
	target  *control.Target
	fresh   bool
	trapped map[uint64]bool
}

// Plan compiles some points of a target, and finds room for their jumps. Fresh says that none of their code has run yet.
func (e *Engine) Plan(t *control.Target, points []*provider.Point, fresh bool) *Plan {
	p := &Plan{Points: points, Slow: map[*provider.Point]error{}, Stopping: map[*provider.Point]string{}}
	pl, at := &planner{t, fresh, map[uint64]bool{}}, map[uint64]Station{}
	for _, point := range points {
		if point.Kind == provider.Return {
			p.Slow[point], pl.trapped[point.Addr] = errors.New("only a trap can see the return from its tail call"), true
		} else {
			at[point.Addr] = append(at[point.Addr], point)
		}
	}
	var units []*unit
	for _, addr := range slices.Sorted(maps.Keys(at)) {
		s := at[addr]
		m := e.moduleOf(s[0].Module)
		extent, known := m.extent(addr - s[0].Module.Bias)
		err := cmp.Or(m.err, e.handlerOf(s).err)
		if err == nil && !known {
			err = errors.New("the extent of its function is unknown")
		}
		switch last := len(units) - 1; {
		case err != nil:
			p.slow(s, err)
			pl.trapped[addr] = true
		case last >= 0 && units[last].bias() == s[0].Module.Bias && units[last].high() > extent.Low: // one symbol may lie within another
			u := units[last]
			u.extents[0], u.stations = dwarf.Range{Low: min(u.low(), extent.Low), High: max(u.high(), extent.High)}, append(u.stations, s)
		default:
			units = append(units, &unit{module: m, extents: []dwarf.Range{extent}, stations: []Station{s}})
		}
	}
	for _, u := range pl.layOut(units) {
		p.add(e, u)
	}
	return p
}

func (u *unit) bias() uint64 { return u.stations[0][0].Module.Bias }
func (u *unit) low() uint64  { return u.extents[0].Low }
func (u *unit) high() uint64 { return u.extents[len(u.extents)-1].High }

// flaws measures how far the unit's layout is from the best.
func (u *unit) flaws() int {
	if u.layout == nil {
		return 2 * len(u.stations)
	}
	return 2*len(u.refused) + u.layout.Calls()
}

// layOut places each unit. Where that goes badly it tries again with the function before, and with the one after.
func (pl *planner) layOut(units []*unit) (done []*unit) {
	const mostFunctions = 16
	for i := 0; i < len(units); i++ {
		u := units[i]
		pl.place(u)
		if u.flaws() == 0 {
			done = append(done, u)
			continue
		}
		if r, ok := u.before(u.low()); ok {
			first, kept := &unit{extents: []dwarf.Range{r}, layout: &patch.Layout{}}, len(done)
			if kept > 0 && done[kept-1].bias() == u.bias() && done[kept-1].high() > r.Low {
				first, kept = done[kept-1], kept-1
			}
			if both := pl.joined(u.module, first, u); len(both.extents) <= mostFunctions && both.flaws() < first.flaws()+u.flaws() {
				u, done = both, done[:kept]
			}
		}
		if r, ok := u.after(u.high()); ok && u.flaws() > 0 {
			second, taken := &unit{extents: []dwarf.Range{r}, layout: &patch.Layout{}}, 0
			if i+1 < len(units) && units[i+1].bias() == u.bias() && units[i+1].low() < r.High {
				second, taken = units[i+1], 1
				pl.place(second)
			}
			if both := pl.joined(u.module, u, second); both.flaws() < u.flaws()+second.flaws() {
				u, i = both, i+taken
			}
		}
		done = append(done, u)
	}
	return done
}

func (pl *planner) joined(m *module, a, b *unit) *unit {
	u := &unit{module: m, extents: slices.Concat(a.extents, b.extents), stations: slices.Concat(a.stations, b.stations)}
	pl.place(u)
	return u
}

func (pl *planner) place(u *unit) {
	bias := u.bias()
	var probes []uint64
	for _, s := range u.stations {
		probes = append(probes, s[0].Addr-bias)
	}
	taken := func(addr uint64) bool { return pl.trapped[addr+bias] || pl.target.Breaks(addr+bias) }
	single := !pl.fresh && u.stations[0][0].InGo() // a goroutine may have been put aside at any instruction, where we cannot see it
	if len(u.extents) == 1 && len(probes) == 1 && probes[0] == u.low() && !single {
		if body, ok := u.opening(u.extents[0]); ok {
			body.Taken = taken
			if u.layout, u.refused = patch.Place(body, probes); u.flaws() == 0 {
				return
			}
		}
	}
	body, err := u.whole(single)
	if err != nil {
		u.layout, u.refused = nil, map[uint64]error{}
		for _, addr := range probes {
			u.refused[addr] = err
		}
		return
	}
	body.Taken = taken
	u.layout, u.refused = patch.Place(body, probes)
}

// whole returns the bodies of the unit's functions as one.
func (u *unit) whole(single bool) (patch.Body, error) {
	var all patch.Body
	var bodies []patch.Body
	for i, r := range u.extents {
		b, err := u.body(r, single)
		if err != nil {
			return all, err
		}
		if i > 0 && all.Instructions[len(all.Instructions)-1].End() != r.Low || len(b.Instructions) == 0 {
			return all, errors.New("what lies between two functions is not known")
		}
		if len(u.extents) == 1 {
			return b, nil
		}
		all.Instructions, bodies = append(all.Instructions, b.Instructions...), append(bodies, b)
	}
	all.Entered = func(addr uint64) bool {
		i := len(bodies) - 1
		for u.extents[i].Low > addr {
			i--
		}
		return addr == u.extents[i].Low || bodies[i].Entered(addr)
	}
	return all, nil
}

func (p *Plan) slow(s Station, why error) {
	for _, point := range s {
		p.Slow[point] = why
	}
}

func (p *Plan) add(e *Engine, u *unit) {
	first := u.stations[0][0]
	f := function{name: first.Probe.Function, addr: first.Addr, bias: u.bias(), layout: u.layout}
	for _, s := range u.stations {
		if why := u.refused[s[0].Addr-f.bias]; why != nil {
			p.slow(s, why)
			continue
		}
		f.stations = append(f.stations, s)
		if what := e.handlerOf(s).stops; what != "" {
			p.Stopping[s[0]] = what
		}
	}
	if f.stations != nil {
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
