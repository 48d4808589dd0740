package record

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// What other processes write to shared memory is found by comparing it with a shadow. Processes that take turns
// are compared when the baton comes back from another, which is exact. One that is alone is compared around each
// system call, which is exact if those are how it waits for others.

// How much shared memory is compared: in any case, and if another process is known to share it.
const maxLoneShared, maxShared = 256 << 10, 256 << 20

// sharing is a process's shared memory as a replay has it.
type sharing struct {
	shadows []target.Bytes
	joined  bool
	turns   []log.Turn // of other processes, since the shadows were brought up to date
	grown   bool       // a mapping has been added since NewlyShared was asked
	buffer  []byte
	large   map[string]largeFile // by path

	outsiders outsiders
}

// needsStops reports whether what others have written must be looked for at the end of a system call.
// Among processes that take turns, that is only when another may have had one.
func (r *Recorder) needsStops() bool {
	s := &r.shared
	if s.joined {
		return s.turns != nil || !r.mayBorrow()
	}
	return len(s.shadows) > 0 || s.outsiders.reachable()
}

// noteTurn adds another process's turn to any that it has had already.
func (s *sharing) noteTurn(turn log.Turn) {
	if i := slices.IndexFunc(s.turns, func(t log.Turn) bool { return t.Pid == turn.Pid }); i >= 0 {
		s.turns[i].To = turn.To
	} else {
		s.turns = append(s.turns, turn)
	}
}

// noteOwn puts in the shadows what the process's own system call has written.
func (s *sharing) noteOwn(writes []target.Bytes) {
	for _, shadow := range s.shadows {
		for _, w := range writes {
			low, high := max(w.Base, shadow.Base), min(w.Base+uint64(len(w.Data)), shadow.Base+uint64(len(shadow.Data)))
			if low < high {
				copy(shadow.Data[low-shadow.Base:], w.Data[low-w.Base:high-w.Base])
			}
		}
	}
}

// watchShared chooses the mappings to compare, after those or the company have changed.
func (r *Recorder) watchShared() error {
	s := &r.shared
	s.joined = s.joined || len(r.baton.members) > 1
	old, large, objects := s.shadows, s.large, s.outsiders.objects
	s.shadows, s.large, s.outsiders.objects = nil, map[string]largeFile{}, map[target.FileID]*sharedObject{}
	defer s.outsiders.forget(objects)
	room, spare := uint64(maxShared), uint64(maxLoneShared)
	for _, m := range r.backed() {
		size := m.End - m.Start
		switch {
		case m.Installed() || !m.Shared && (r.t.Program.ModuleAt(m.Start) != nil || r.isLibrary(m)):
			continue
		case size <= spare && !s.joined:
			spare -= size
		case s.joined && (m.Shared || size <= maxLoneShared):
		case !m.Shared || !r.noteObject(m, objects):
			s.noteLarge(m, large)
			continue
		}
		if size > room {
			return fmt.Errorf("it shares more than %d MB of memory with other processes", maxShared>>20)
		}
		room -= size
		if i := slices.IndexFunc(old, func(b target.Bytes) bool { return b.Base == m.Start && uint64(len(b.Data)) == size }); i >= 0 {
			s.shadows = append(s.shadows, old[i])
			continue
		}
		shadow := target.Bytes{Base: m.Start, Data: make([]byte, size)}
		r.live.Peek(m.Start, shadow.Data)
		s.shadows = append(s.shadows, shadow)
	}
	return nil
}

// sharedChanges brings the shadows up to date, and returns how they differed.
func (r *Recorder) sharedChanges() (writes []target.Bytes) {
	const batch = 1 << 18
	s := &r.shared
	defer s.outsiders.charge(time.Now())
	for _, shadow := range s.shadows {
		for at := 0; at < len(shadow.Data); at += batch {
			before := shadow.Data[at:min(at+batch, len(shadow.Data))]
			s.buffer = slices.Grow(s.buffer[:0], len(before))[:len(before)]
			now := s.buffer[:r.live.Peek(shadow.Base+uint64(at), s.buffer)]
			writes = append(writes, differences(shadow.Base+uint64(at), before, now)...)
			copy(before, now)
		}
	}
	return writes
}

// ownSharedWrites returns, for a process that is alone, what has changed while it ran: by its own doing, or perhaps another's.
func (r *Recorder) ownSharedWrites() []target.Bytes {
	if r.shared.joined {
		return nil
	}
	return r.sharedChanges()
}

// foreignOnly returns the memory that is compared, and that a process which is alone cannot write to.
func (r *Recorder) foreignOnly() (all []target.Range) {
	if r.shared.joined {
		return nil
	}
	for _, shadow := range r.shared.shadows {
		whole := target.Range{Addr: shadow.Base, Size: uint64(len(shadow.Data))}
		if slices.ContainsFunc(r.backed(), func(m target.Mapping) bool { return m.Range() == whole && !m.Write }) {
			all = append(all, whole)
		}
	}
	return all
}

// rememberShared is called when the baton goes to another process.
func (r *Recorder) rememberShared() {
	for _, shadow := range r.shared.shadows {
		r.live.Peek(shadow.Base, shadow.Data)
	}
}

// importShared logs what other processes have written since this one last ran, if anything.
func (r *Recorder) importShared() {
	s, b := &r.shared, r.baton
	if b.last != nil && b.last != r { // the process is being looked at out of its turn
		s.noteTurn(b.lastTurn())
	}
	if s.joined && s.turns == nil {
		return
	}
	s.joined = len(b.members) > 1
	e := &log.Event{Kind: log.Foreign, Turns: s.turns, Writes: r.sharedChanges()}
	s.turns = nil
	if e.Writes != nil {
		r.append(e)
	}
}

// importLarge logs by a checkpoint what another process may have written, by the end of a call, to memory that is not compared.
func (r *Recorder) importLarge(c *call) error {
	if err := r.shared.outsiders.tooSlow(); err != nil {
		return err
	}
	moved := r.shared.largeChanged(c)
	if !r.outsidersChanged(c, moved) && !moved {
		return nil
	}
	if err := r.appendBridged(&log.Event{Kind: log.Foreign}); err != nil {
		return fmt.Errorf("another process can write to memory that it maps: %w", err)
	}
	return nil
}

// isLibrary reports whether a mapping may be of one that is being loaded.
func (r *Recorder) isLibrary(m target.Mapping) bool {
	runs := func(o target.Mapping) bool { return o.File == m.File && o.Exec }
	return strings.Contains(path.Base(m.Path), ".so") || slices.ContainsFunc(r.backed(), runs)
}

// Shares reports whether the process has mapped memory that another has too, and that either can write to.
func (r *Recorder) Shares(other []target.Mapping) bool {
	for _, m := range r.backed() {
		if m.Shared && slices.ContainsFunc(other, func(o target.Mapping) bool { return o.Shared && (m.Write || o.Write) && m.Aliases(o) }) {
			return true
		}
	}
	return false
}

// NewlyShared reports whether a system call has mapped such memory since it was last asked.
func (r *Recorder) NewlyShared() bool {
	grown := r.shared.grown
	r.shared.grown = false
	return grown
}

// HasShared reports whether it has any memory that could be shared so.
func (r *Recorder) HasShared() bool {
	return slices.ContainsFunc(r.backed(), func(m target.Mapping) bool { return m.Shared && !m.Installed() })
}

// Backed returns its mappings of files and of shared memory.
func (r *Recorder) Backed() []target.Mapping { return r.backed() }
