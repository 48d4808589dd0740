//go:build linux && amd64

package ptrace

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// An arena is memory that we have mapped in the target: code, and then data.
type arena struct {
	addr uint64
	used [2]uint64 // of each
}

const arenaCode, arenaSize = target.ArenaCode, target.ArenaSize

// A block is part of an arena that has been given back.
type block struct {
	addr, size uint64
	code       bool
}

func blockSize(size int) uint64 { return uint64(size+63) &^ 63 }

// Reserve implements target.Detourer.
func (p *process) Reserve(near uint64, size int, code bool) (uint64, error) {
	return p.reserve(nil, near, blockSize(size), code)
}

// reserve is Reserve, in which t, unless it is nil, makes any system calls.
func (p *process) reserve(t *thread, near, size uint64, code bool) (_ uint64, err error) {
	addr := p.allot(near, size, code)
	if addr == 0 {
		if t == nil {
			t, err = p.helper()
		}
		if err == nil {
			err = t.addArena(near)
		}
		if addr = p.allot(near, size, code); addr == 0 {
			return 0, cmp.Or(err, errors.New("there is no free memory near enough"))
		}
	}
	if !code {
		err = p.writeRaw(addr, make([]byte, size))
	}
	return addr, err
}

func (p *process) allot(near, size uint64, code bool) uint64 {
	if i := slices.IndexFunc(p.spare, func(b block) bool { return b.size == size && b.code == code && p.reaches(b.addr, near) }); i >= 0 {
		addr := p.spare[i].addr
		p.spare = slices.Delete(p.spare, i, i+1)
		return addr
	}
	part, start, room := 0, uint64(0), uint64(arenaCode)
	if !code {
		part, start, room = 1, arenaCode, arenaSize-arenaCode
	}
	for _, a := range p.arenas {
		if used := a.used[part]; used+size <= room && p.reaches(a.addr, near) {
			a.used[part] += size
			return a.addr + start + used
		}
	}
	return 0
}

func (t *thread) addArena(near uint64) error {
	p := t.process
	addr, err := t.mapNear(near, arenaSize, unix.PROT_READ|unix.PROT_EXEC)
	if err != nil {
		return err
	}
	mapped := change{kind: arenaMap, place: place{addr: addr, size: arenaSize}}
	p.journal.enter(mapped)
	_, err = t.syscall(unix.SYS_MPROTECT, addr+arenaCode, arenaSize-arenaCode, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil || !p.reaches(addr, near) {
		return errors.Join(err, p.undo(&mapped))
	}
	p.arenas = append(p.arenas, &arena{addr: addr})
	return nil
}

// Release implements target.Detourer.
func (p *process) Release(addr uint64, size int, code bool) {
	p.spare = append(p.spare, block{addr, blockSize(size), code})
}

// ours reports whether an address is in an arena, in a recording's scratch memory, in the agent's, or in a shelter.
func (p *process) ours(addr uint64) bool {
	for at := range p.journal.of(agentMap) {
		if addr-at.addr < at.size {
			return true
		}
	}
	return p.scratch.Overlaps(addr, 1) || p.shelter.memory.Overlaps(addr, 1) || slices.ContainsFunc(p.arenas, func(a *arena) bool { return addr-a.addr < arenaSize })
}
