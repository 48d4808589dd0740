//go:build linux && amd64

package ptrace

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A guise is what a restored process says of itself in place of what the kernel would, which knows it as a copy of cqct with anonymous memory.
type guise struct {
	target.Identity
	auxv     map[uint64]uint64
	overlays []target.Range

	heapEnd uint64
	labels  []target.Mapping // ascending; replaced, and never changed in place

	signalled target.Task
	signal    *target.Siginfo
}

func newGuise(portrait *target.Portrait, as target.Identity) *guise {
	g := &guise{Identity: as, auxv: portrait.Auxv, overlays: portrait.Overlays, heapEnd: portrait.Break}
	for _, r := range portrait.Regions {
		if r.Path != "" && r.Object == 0 {
			g.labels = append(g.labels, r.Mapping)
		}
	}
	return g
}

// inherited returns that of a copy. It may be nil.
func (g *guise) inherited() *guise {
	if g == nil {
		return nil
	}
	own := *g
	own.signalled, own.signal = nil, nil
	return &own
}

// Overlays implements target.Restored, as does Pose.
func (p *process) Overlays() []target.Range { return p.guise.overlays }

func (p *process) Pose(t target.Task, signal *target.Siginfo) {
	p.guise.signalled, p.guise.signal = t, signal
}

// label gives mappings the names that they had. The kernel has joined those that it cannot tell apart.
func (g *guise) label(mappings []target.Mapping) (all []target.Mapping) {
	labels := g.labels
	for _, m := range mappings {
		if m.Backed() || m.Path == "[vsyscall]" {
			all = append(all, m)
			continue
		}
		for at := m.Start; at < m.End; at = all[len(all)-1].End {
			for len(labels) > 0 && labels[0].End <= at {
				labels = labels[1:]
			}
			part := m
			part.Start, part.Path = at, ""
			switch {
			case len(labels) == 0 || labels[0].Start >= m.End:
			case labels[0].Start <= at || labels[0].Path == "[stack]": // which may have grown
				part.End, part.Path = min(m.End, labels[0].End), labels[0].Path
				if labels[0].Path[0] == '/' {
					part.Offset = labels[0].Offset + at - labels[0].Start
				}
			default:
				part.End = labels[0].Start
			}
			all = append(all, part)
		}
	}
	return all
}

// relabel gives a range another name, or with "" none.
func (g *guise) relabel(start, end uint64, path string) {
	var below, above []target.Mapping
	for _, l := range g.labels {
		if low := l; l.Start < start {
			low.End = min(l.End, start)
			below = append(below, low)
		}
		if high := l; l.End > end {
			high.Start = max(l.Start, end)
			high.Offset += high.Start - l.Start
			above = append(above, high)
		}
	}
	switch last := len(below) - 1; {
	case path == "":
	case last >= 0 && below[last].Path == path && below[last].End == start:
		below[last].End = end
	default:
		below = append(below, target.Mapping{Start: start, End: end, Path: path})
	}
	g.labels = slices.Concat(below, above)
}

// syscall makes one for a restored process, whose heap the kernel does not know for one.
func (g *guise) syscall(t *thread, number uint64, args []uint64) (uint64, error) {
	if number == unix.SYS_BRK {
		return args[0], g.moveBreak(t, pageUp(args[0]))
	}
	result, err := t.syscall(number, args...)
	switch {
	case err != nil:
	case number == unix.SYS_MMAP:
		g.relabel(result, pageUp(result+args[1]), "")
	case number == unix.SYS_MUNMAP, number == unix.SYS_MREMAP && result != args[0]:
		g.relabel(args[0], pageUp(args[0]+args[1]), "")
	}
	return result, err
}

func (g *guise) moveBreak(t *thread, end uint64) error {
	old := g.heapEnd
	g.heapEnd = end
	switch {
	case end > old:
		g.relabel(old, end, "[heap]")
		return t.mapExactly(old, end-old, unix.PROT_READ|unix.PROT_WRITE, anonymous, math.MaxUint64, 0)
	case end < old:
		g.relabel(end, old, "")
		return t.unmap(end, old-end)
	}
	return nil
}
