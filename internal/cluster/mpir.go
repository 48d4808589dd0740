package cluster

import (
	"cmp"
	"errors"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// readMPIR reads the table of ranks that a launcher keeps for debuggers.
func readMPIR(pid int) (plan Plan, err error) {
	var tracer ptrace.Tracer
	defer func() { err = errors.Join(err, tracer.Close()) }()
	p, err := tracer.Attach(pid)
	if err != nil {
		return plan, err
	}
	t, err := control.New(p, control.Options{})
	if err != nil {
		return plan, err
	}
	word := uint64(p.Arch().ABI.Ptr)
	load := func(base ctype.Base, addr uint64) uint64 {
		v, failed := target.Load(t, t.Program.Model().Bases[base], addr)
		err = cmp.Or(err, failed)
		return v
	}
	variable := func(base ctype.Base, name string) uint64 {
		for _, m := range t.Program.Modules() { // by their symbols alone: they are stripped
			if m.File != nil && m.File.Named(name) != nil {
				return load(base, m.File.Named(name)[0].Addr+m.Bias)
			}
		}
		return 0
	}
	text := func(addr uint64) string {
		s, _ := target.CString(t, addr, 255) // a null pointer gives none
		return string(s)
	}
	table := variable(ctype.PtrInt, "MPIR_proctable")
	plan = Plan{Sites: map[string]Site{}, Slurm: text(variable(ctype.PtrInt, "totalview_jobid")), Size: int(min(variable(ctype.UInt, "MPIR_proctable_size"), MaxRanks))}
	for rank := 0; rank < plan.Size && err == nil; rank++ {
		entry := table + uint64(rank)*3*word
		host := local(text(load(ctype.PtrInt, entry)))
		if plan.Sites[host].Pids == nil {
			plan.Sites[host] = Site{Pids: map[int]int{}}
		}
		plan.Sites[host].Pids[rank] = int(load(ctype.UInt, entry+2*word))
	}
	return plan, err
}
