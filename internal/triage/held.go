package triage

import (
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whatis"
)

// HeldLocks names the mutexes that a thread holds: among the executable's globals, and in what its frames' variables point to.
func HeldLocks(t *control.Target, thread target.Thread) (names []string) {
	const largest = 1 << 16
	c := &Case{Target: t, Atlas: whatis.New(t)}
	id, frames := t.OwnID(thread), c.Atlas.Stack(thread)
	var locks []uint64
	c.globalLocks(func(addr uint64, owner int) {
		if owner == id {
			locks = append(locks, addr)
		}
	})
	for _, f := range frames {
		for _, s := range pointees(f) {
			size, _ := s.Type.Sizeof() // one that has none holds no lock
			for offset := int64(0); offset < min(size, largest); offset += 4 {
				addr := s.Addr + uint64(offset)
				if c.integer(addr+mutexOwner) != id || c.integer(addr) == 0 || slices.Contains(locks, addr) {
					continue
				}
				if _, member, rest := whatis.Member(s.Type, offset, isLock); isLock(member) && rest == 0 {
					locks = append(locks, addr)
				}
			}
		}
	}
	for _, addr := range locks {
		names = append(names, c.lockName(addr, frames))
	}
	return names
}
