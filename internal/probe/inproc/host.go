package inproc

import (
	"errors"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// Whoever can write to a frame can take over its thread, and a process can give up rights with no stop to tell us.
// So no two processes map the same memory. Each has an arena, in which the tracer keeps the common words in step.

// An arena is the memory that one process shares with us. All are laid out alike.
type arena struct {
	file   *os.File
	memory memory

	vacant   []int64 // the offsets of seats that have been given up
	seatsEnd int64
	users    int // its hosts and its seats
}

// A host is the target.FrameHost of one process.
type host struct {
	*Engine
	target  *control.Target
	arena   *arena           // or nil, until it has a patch
	common  []*target.Splice // those that work on the script's variables
	exposed bool             // a child has kept its memory
}

// newArena makes one. The engine is locked.
func (e *Engine) newArena() (*arena, error) {
	const share = 4 // of the allowance, for all of them
	if int64(len(e.arenas)+1)*e.arenaSize/share > allowance() {
		return nil, errors.New("the limit on the tracer's address space leaves no room for more shared memory")
	}
	file, m, err := newMemory(e.arenaSize)
	if err != nil {
		return nil, err
	}
	a := &arena{file: file, memory: m, seatsEnd: e.seatsAt}
	e.arenas[a] = true
	e.clock.publish(m)
	if e.variables != nil {
		for _, word := range []int64{atCrowded, atGeneration, atGlobals + tracing.Epoch, atGlobals + tracing.Ended} {
			m.word(word).Store(e.variables.word(word).Load())
		}
	}
	return a, nil
}

func (a *arena) free() error { return errors.Join(unix.Munmap(a.memory), a.file.Close()) }

// leaveArena frees one that has lost its last user, unless it is the first. The engine is locked.
func (e *Engine) leaveArena(a *arena) {
	a.users--
	if a.users > 0 || a == e.first {
		return
	}
	e.gather(a)
	delete(e.arenas, a)
	_ = a.free() // neither step can fail
}

// announce sets a word for all processes. The engine is locked.
func (e *Engine) announce(offset int64, value uint64) {
	e.variables.word(offset).Store(value)
	for a := range e.arenas {
		a.memory.word(offset).Store(value)
	}
}

// advance adds one to a word for all processes.
func (e *Engine) advance(offset int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.announce(offset, e.variables.word(offset).Load()+1)
}

// gather takes in what a process has lost, and whether it has ended the script. The engine is locked.
func (e *Engine) gather(a *arena) {
	const ended, status = atGlobals + tracing.Ended, atGlobals + tracing.Status
	all := e.variables
	if &a.memory[0] == &all[0] {
		return
	}
	move := func(counter int64) {
		if a.memory.word(counter).Load() != 0 {
			all.word(counter).Add(a.memory.word(counter).Swap(0))
		}
	}
	move(atCellDrops)
	for loss := range tracing.Losses {
		move(atGlobals + loss.Counter())
	}
	if a.memory.word(ended).Load() != 0 && all.word(ended).Load() == 0 {
		all.word(status).Store(a.memory.word(status).Load())
		all.word(ended).Store(1)
	}
}

// Reconcile brings the words at the start of Globals up to date, and stops the clauses of all processes if the script has ended.
func (e *Engine) Reconcile() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for a := range e.arenas {
		e.gather(a)
	}
	if e.variables != nil && e.variables.word(atGlobals+tracing.Ended).Load() != 0 {
		e.announce(atGlobals+tracing.Ended, 1)
	}
}

// hostOf returns that of a target, which it gives one if need be.
func (e *Engine) hostOf(t *control.Target) *host {
	if e.hosts[t] == nil {
		e.hosts[t] = &host{Engine: e, target: t}
		t.Process.(target.Splicer).SetHost(e.hosts[t])
	}
	return e.hosts[t]
}

// Adopt has the engine hear of the ends of a target's threads.
func (e *Engine) Adopt(t *control.Target) { e.hostOf(t) }

// Execed says that a target has become another program. That keeps the memory, unless it has gained rights or someone else still has it.
func (e *Engine) Execed(t *control.Target) {
	const atSecure = 23
	h := e.hostOf(t)
	h.common = nil
	auxv, err := t.Process.Auxv()
	e.mu.Lock()
	accompanied := h.exposed
	for _, s := range e.seats {
		accompanied = accompanied || s.host == h && s.tid != t.Process.Pid()
	}
	e.mu.Unlock()
	if err != nil || auxv[atSecure] != 0 || accompanied {
		e.Exited(t)
		e.Adopt(t)
	}
}

// Exited says that a target has ended.
func (e *Engine) Exited(t *control.Target) {
	h := e.hosts[t]
	if h == nil {
		return
	}
	delete(e.hosts, t)
	e.mu.Lock()
	defer e.mu.Unlock()
	if h.arena != nil {
		e.leaveArena(h.arena)
	}
	h.arena, h.common = nil, nil
}

// furnish gives the process an arena, if it has none. It gets the one with the variables if no other has used them.
func (h *host) furnish() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.arena != nil:
		return nil
	case h.Trusting || !h.withdrawn && (h.holder == nil || h.holder == h):
		h.holder, h.arena = h, h.first
	default:
		if h.arena, err = h.newArena(); err != nil {
			return err
		}
	}
	h.arena.users++
	return nil
}

// Memory implements target.FrameHost, as do Seat, Leave, Serve, Abandoned, Dissolved and Exposed.
func (h *host) Memory() (*os.File, uint64) {
	return h.arena.file, uint64(h.seatsAt + seatStep*seatSize)
}

// Exposed notes that the process is not alone in its arena.
func (h *host) Exposed() { h.exposed = true }

// seatOf returns the seat of a thread, which it gives one if it can, or nil. The engine is locked.
func (h *host) seatOf(tid int) *seat {
	a, old := h.arena, h.seats[tid]
	if a == nil || h.variables == nil {
		return nil
	}
	if old != nil && old.arena == a {
		return old
	}
	if old != nil {
		h.unseated[tid] = append([]byte(nil), old.self()...)
		h.vacate(old)
	}
	s := &seat{tid: tid, host: h, arena: a, offset: a.seatsEnd, taken: atRecords}
	switch last := len(a.vacant) - 1; {
	case last >= 0:
		s.offset, a.vacant = a.vacant[last], a.vacant[:last]
	case a.seatsEnd == int64(len(a.memory)):
		return nil
	default:
		a.seatsEnd += seatSize
	}
	a.users++
	s.frame = a.memory[s.offset+signalGap : s.offset+seatSize]
	s.frame.word(atCommitted).Store(atRecords)
	s.frame.word(atCursor).Store(atRecords)
	s.frame.word(atRandom).Store(rand.Uint64())
	copy(s.self()[:min(h.Program.SelfSize, selfRoom)], h.unseated[tid])
	delete(h.unseated, tid)
	if len(h.seats) > 0 {
		h.announce(atCrowded, 1)
	}
	h.seats[tid] = s
	return s
}

// Seat gives a thread a frame.
func (h *host) Seat(pid, tid int, base uint64) (frame, size uint64) {
	const step = seatStep * seatSize
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.seatOf(tid)
	if s == nil {
		return 0, 0
	}
	s.pid, frame = pid, uint64(s.offset+signalGap)
	s.frame.word(target.FrameSelf).Store(base + frame)
	s.frame.word(target.FrameHurry).Store(0)
	s.frame.word(atCursor).Store(s.frame.word(atCommitted).Load()) // an exec may have ended the thread of this id in a clause
	s.frame.word(atShared).Store(base)
	s.frame.word(atPid).Store(uint64(pid))
	s.frame.word(atTid).Store(uint64(tid))
	return frame, uint64(h.seatsAt + (s.offset-h.seatsAt)/step*step + step)
}
