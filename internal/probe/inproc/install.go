package inproc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/target"
)

// Share gives a target the shared memory, unless it has that, and returns the address.
func (e *Engine) Share(t *control.Target) (uint64, error) {
	if slices.ContainsFunc(t.Program.Modules(), locksMemory) {
		return 0, errors.New("the program may lock all of its memory")
	}
	if err := e.hostOf(t).furnish(); err != nil {
		return 0, err
	}
	return t.Process.(target.Splicer).Share()
}

// An installation is a plan on its way into one process.
type installation struct {
	*host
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
	in := &installation{e.hostOf(t), shared, map[*handler]uint64{}}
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
	in.noteCode(addr, uint64(size))
	return addr, nil
}

func (e *Engine) noteCode(addr, size uint64) {
	const alignment = 64
	if last := len(e.Code) - 1; last >= 0 && addr-e.Code[last].Addr < e.Code[last].Size+alignment {
		e.Code[last].Size = max(e.Code[last].Size, addr+size-e.Code[last].Addr)
	} else {
		e.Code = append(e.Code, target.Range{Addr: addr, Size: size})
	}
}

func (in *installation) assemble(f function) (*target.Splice, error) {
	common := slices.ContainsFunc(f.stations, func(s Station) bool { return in.handlerOf(s).common })
	if common && !in.hasVariables() {
		return nil, errCommon
	}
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
	s, err := f.layout.Assemble(at, f.bias, in.shared, calls)
	if err == nil && common {
		in.common = append(in.common, s)
	}
	return s, err
}
