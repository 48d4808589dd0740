package gdbremote

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

type watch struct {
	addr, size uint64
	removal    string
}

// kind returns what a stub needs to know of the instruction at a breakpoint.
func (p *Process) kind(addr uint64) int {
	a, code := p.Arch(), make([]byte, 4)
	thumb := a == arch.ARM && p.Thumb != nil && p.Thumb(addr)
	if a.Link == 0 {
		return 1
	}
	if (thumb || a == arch.RISCV64) && p.Read(addr, code[:2]) == nil && a.Decode(code, thumb).Len == 2 {
		return 2
	}
	if thumb {
		return 3
	}
	return 4
}

// Break implements target.Runner, as does Unbreak.
func (p *Process) Break(addr uint64) error { return p.insert(0, addr) }

// BreakHard implements target.Watcher, as do Watch and Unwatch.
func (p *Process) BreakHard(addr uint64) error { return p.insert(1, addr) }

func (p *Process) insert(how int, addr uint64) error {
	if p.breaks[addr] != "" {
		return nil
	}
	removal := fmt.Sprintf("z%d,%x,%d", how, addr, p.kind(addr))
	if err := cmp.Or(p.gone, p.Do("Z%s", removal[1:])); err != nil {
		return fmt.Errorf("cannot set a breakpoint at %#x: %w", addr, err)
	}
	p.breaks[addr] = removal
	return nil
}

// Unbreak takes a breakpoint away.
func (p *Process) Unbreak(addr uint64) error {
	removal := p.breaks[addr]
	if delete(p.breaks, addr); removal != "" && !p.isGone() {
		_ = p.Do("%s", removal) // its library may have been unloaded
	}
	p.stops = slices.DeleteFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Trap && s.Addr == addr })
	return p.Broken()
}

// Watch sets a watchpoint of the stub's.
func (p *Process) Watch(addr, size uint64, reads bool) (int, error) {
	kind := 2
	if reads {
		kind = 4
	}
	w := &watch{addr, size, fmt.Sprintf("z%d,%x,%x", kind, addr, size)}
	if err := cmp.Or(p.gone, p.Do("Z%s", w.removal[1:])); err != nil {
		if p.isUserMode() {
			err = fmt.Errorf("qemu-user has no watchpoints: %w", errors.ErrUnsupported)
		}
		return 0, fmt.Errorf("cannot watch %d bytes at %#x: %w", size, addr, err)
	}
	p.lastID++
	p.watches[p.lastID] = w
	return p.lastID, nil
}

// Unwatch takes one away.
func (p *Process) Unwatch(id int) error {
	w := p.watches[id]
	if delete(p.watches, id); w == nil || p.isGone() {
		return nil
	}
	return p.Do("%s", w.removal)
}

// watched reports an access. Only x86 stops after it; the others are stepped over it.
func (p *Process) watched(t *thread, addr uint64) error {
	const widest = 64
	nearest, distance := 0, uint64(math.MaxUint64)
	for _, id := range slices.Sorted(maps.Keys(p.watches)) {
		d := p.watches[id].addr - addr
		if addr-p.watches[id].addr < p.watches[id].size {
			d = 0
		}
		if d < distance {
			nearest, distance = id, d
		}
	}
	if distance > widest {
		return nil
	}
	if p.Arch().Link != 0 && !p.backward {
		r, err := p.stepAlone(t, p.watches[nearest].removal)
		if err != nil {
			return err
		}
		if r.kind != 'T' {
			return p.digest(r)
		}
	}
	p.queue(target.Stop{Kind: target.Watched, Thread: t, ID: nearest})
	pc, err := t.pc()
	if t == p.stepping && err == nil {
		p.arrived(t, pc)
	}
	return err
}

// removals returns the packets that take out all that we have set.
func (p *Process) removals() []string {
	all := slices.Sorted(maps.Values(p.breaks))
	for _, w := range p.watches {
		all = append(all, w.removal)
	}
	return all
}

// lift takes all of that out of the process that is chosen, and replant puts it back.
func (p *Process) lift() error {
	for _, removal := range p.removals() {
		_ = p.Do("%s", removal) // it may be out already
	}
	return p.Broken()
}

func (p *Process) replant() (err error) {
	for _, removal := range p.removals() {
		err = cmp.Or(err, p.Do("Z%s", removal[1:]))
	}
	return err
}

// forked lets a child go, without the breakpoints that it has inherited or, after vfork, shares.
func (p *Process) forked(r report) error {
	child := r.fields["fork"] + r.fields["vfork"]
	process, _, _ := strings.Cut(strings.TrimPrefix(child, "p"), ".")
	owner := child
	if r.fields["vfork"] != "" {
		owner = r.thread.name
	}
	p.selected = nil
	if err := p.Do("Hg%s", owner); err != nil { // or the parent would lose its breakpoints, and the child die of them
		return err
	}
	if err := p.lift(); err != nil {
		return err
	}
	if err := p.Do("D;%s", process); err != nil {
		return err
	}
	return p.choose(r.thread)
}
