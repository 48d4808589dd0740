//go:build linux && amd64

package ptrace

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Portray implements target.Sitter, as does ReadPages.
func (p *process) Portray() (*target.Portrait, error) {
	const statBreakStart, usualLimit = 47, 8 << 20
	regions, err := p.Regions()
	if err != nil {
		return nil, err
	}
	portrait := &target.Portrait{Break: pageUp(statField(p.pid, statBreakStart)), StackLimit: usualLimit}
	if portrait.Auxv, err = p.Auxv(); err != nil {
		return nil, err
	}
	var limit unix.Rlimit
	if unix.Prlimit(p.pid, unix.RLIMIT_STACK, nil, &limit) == nil {
		portrait.StackLimit = limit.Cur
	}
	if portrait.Regions, err = p.portrayRegions(regions); err != nil {
		return nil, err
	}
	for _, m := range regions {
		if m.Path == "[heap]" {
			portrait.Break = m.End
		}
	}
	for _, a := range p.arenas {
		portrait.Arenas = append(portrait.Arenas, target.Arena{Addr: a.addr, CodeUsed: a.used[0], DataUsed: a.used[1]})
	}
	for _, c := range p.journal.list(overlay) {
		portrait.Overlays = append(portrait.Overlays, target.Range{Addr: c.addr, Size: uint64(len(c.after))})
	}
	return portrait, nil
}

func pageUp(addr uint64) uint64 { return (addr + target.PageSize - 1) &^ (target.PageSize - 1) }

// kernelsOwn is the mappings that no replay reads: the vDSO's clocks have been overlaid.
var kernelsOwn = []string{"[vvar]", "[vvar_vclock]", "[vsyscall]", "[uprobes]"}

func (p *process) portrayRegions(mappings []target.Mapping) (all []target.Region, err error) {
	pagemap, err := p.pagemap()
	if err != nil {
		return nil, err
	}
	defer pagemap.Close() //nolint:errcheck // it was only read
	var objects []target.FileID
	sizes := map[int]uint64{}
	for _, m := range mappings {
		if slices.Contains(kernelsOwn, m.Path) {
			continue
		}
		r := target.Region{Mapping: m, Data: []target.Range{m.Range()}}
		r.Guards, _ = findPages(pagemap, areGuards, m.Range()) // a kernel that cannot say has none
		switch {
		case m.Path == ownFile:
			if !slices.Contains(objects, m.File) {
				objects = append(objects, m.File)
			}
			r.Object = 1 + slices.Index(objects, m.File)
			size := p.backedSize(m, r.Guards)
			if size > 0 {
				sizes[r.Object] = max(sizes[r.Object], m.Offset+size)
			}
			r.Data = (&copier{from: p, to: p}).extents(m, size)
		case !m.Backed() && m.Path != "[vdso]":
			if r.Data, err = findPages(pagemap, areTouched, m.Range()); err != nil {
				return nil, err
			}
		}
		all = append(all, r)
	}
	for i := range all {
		all[i].ObjectSize = sizes[all[i].Object]
	}
	return all, nil
}

func (p *process) ReadPages(addr uint64, data []byte) {
	for done := 0; done < len(data); done += target.PageSize {
		done += p.peekShared(addr+uint64(done), data[done:])
		clear(data[done:min(done+target.PageSize, len(data))])
	}
}

var _ target.Sitter = (*process)(nil)
