package why

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/why/past"
)

// A strand is the following of one value.
type strand struct {
	*inquiry
	task  *past.Task
	bad   badness
	depth int // how many computations that had made a value lie between it and the failure

	entries []entry
	end     *finding
	parsed  bool // a library has computed it on the way
	doubt   string

	loads, pairs map[[2]uint64]int // how often each instruction has loaded it, and stored it for another
	computes     map[uint64]*link
	last         *link     // the earliest computation so far
	first        *hop      // the earliest hop since then
	user, maker  past.Step // the last two steps that it has come to
	truncation   past.Step // that has extended the lower half of a pointer
	returned     *link     // where a function may have returned a null pointer of its own
}

// An entry is a hop or a computation on the way.
type entry struct {
	*hop
	computation *link
}

// The stamina of the task that follows the bad value, and of one that only looks into an operand.
const mainStamina, branchStamina = 48, 3

// follow returns the history of a value. The first hop that is judged wrong ends it.
func (w *inquiry) follow(t *past.Task, c *cursor, bad badness, depth int) *finding {
	s := &strand{inquiry: w, bad: bad, depth: depth, loads: map[[2]uint64]int{}, pairs: map[[2]uint64]int{}, computes: map[uint64]*link{}}
	stamina := mainStamina
	if depth > 0 {
		stamina = branchStamina
	}
	walker := t.Go(stamina, func(t *past.Task) {
		s.task = t
		s.end = s.walk(c)
	})
	defer walker.Cancel()
	var links []*link
	for i := 0; ; i++ {
		if t.Await(func() bool {
			return i < len(s.entries) && (s.entries[i].hop == nil || s.entries[i].decided()) || i == len(s.entries) && walker.Done()
		}) != nil {
			return &finding{reason: past.ErrCancelled.Error()}
		}
		if i == len(s.entries) {
			return s.after(links, s.end)
		}
		switch e := s.entries[i]; {
		case e.hop == nil:
			links = append(links, e.computation)
		case e.verdict != nil:
			return s.after(links, e.verdict)
		default:
			s.doubtOn(e.doubt)
			if s.worthTelling(e.hop) {
				links = append(links, &link{kind: Copy, at: e.store.Step, addr: e.store.addr, named: e.load, hop: e.hop, says: "it was copied to %s"})
			}
		}
	}
}

func (s *strand) doubtOn(why string) {
	if s.doubt == "" {
		s.doubt = why
	}
}

// after returns the strand's finding, given its links up to another's.
func (s *strand) after(links []*link, end *finding) *finding {
	links = slices.DeleteFunc(links, func(l *link) bool { return slices.Contains(end.links, l) })
	end.links, end.parsed = append(links, end.links...), end.parsed || s.parsed
	if end.unset && s.bad.masked { // the other bits of a word need not have been set
		return &finding{}
	}
	end.doubtOn(s.doubt)
	if s.bad.kind == wild && end.weight == made && s.endsList(end) {
		end.doubtOn("NULL also marks the end of a list, so the mistake may be in one of the copies")
	}
	return end
}

// endsList reports whether a null pointer has been kept as a link: some line has copied it from one member to another, through pointers.
func (s *strand) endsList(f *finding) bool {
	return slices.ContainsFunc(f.links, func(l *link) bool {
		return l.kind == Copy && l.hop.value == 0 && l.at.Instruction != nil && slices.ContainsFunc(s.linesAt(l.at.PC), relinks.MatchString)
	})
}

// worthTelling reports whether a hop is more than a function's keeping of its own variables.
func (s *strand) worthTelling(h *hop) bool {
	if h.store == nil || h.store.Note != nil {
		return false
	}
	return !s.isSlot(h.store) || !s.isSlot(h.load)
}

// isSlot reports whether an access is to a fixed place in its function's frame.
func (w *inquiry) isSlot(a *access) bool {
	m, ok := w.direct(a)
	return ok && m.kind == inFrame && !m.varied
}

// walk follows the value until nothing that it came from was wrong in the same way.
func (s *strand) walk(c *cursor) *finding {
	see := observer{loaded: s.loaded, stored: s.stored, passing: s.passing, cut: func(step past.Step) {
		if s.bad.kind == wild && s.truncation.Instruction == nil {
			s.truncation = step
		}
	}}
	for {
		source := s.back(s.task, c, see)
		s.close(c, source.kind == unwritten || source.kind == fresh)
		if source.kind != computed {
			return s.ending(source, c)
		}
		next, end := s.computation(source, c)
		if end != nil {
			return end
		}
		next.steps, c, s.first = c.steps+1, next, nil
	}
}

// How often the hops of one instruction, or of one pair, are judged.
const judgedOften = 6

func (s *strand) loaded(h *hop) {
	s.entries, s.first = append(s.entries, entry{hop: h}), h
	if m, ok := s.direct(h.load); ok && !m.varied {
		return
	}
	key := [2]uint64{pcOf(h.load)}
	if s.loads[key]++; s.loads[key] <= judgedOften {
		s.startJudge(h)
	}
}

func pcOf(a *access) uint64 {
	if a.Instruction == nil {
		return 0
	}
	return a.PC
}

func (s *strand) stored(h *hop) {
	h.closed = true
	key := [2]uint64{pcOf(h.load), pcOf(h.store)}
	switch s.pairs[key]++; {
	case h.judge != nil:
	case s.isPlain(h):
		return
	case s.pairs[key] > judgedOften:
		h.doubt = "it was copied too often for every copy to be checked"
		return
	default:
		s.startJudge(h)
	}
	if h.judge != nil {
		h.aiming = s.task.Go(sideStamina, func(t *past.Task) { h.write = s.writerAim(t, h.store) })
	}
}

// isPlain reports whether a hop is seen at once to be in order: a variable was written by its name, and read by it.
func (s *strand) isPlain(h *hop) bool {
	read, directRead := s.direct(h.load)
	write, directWrite := s.direct(h.store)
	if !directRead || !directWrite || read.varied || write.varied || h.store.Note != nil || h.store.Op != x86asm.PUSH && s.mayOverflow(h.store.PC) {
		return false
	}
	return read.kind != inFrame || h.load.Thread == h.store.Thread && !s.task.MayHaveCalled(h.store.At, h.load.At, h.load.Thread, h.load.addr)
}

func (s *strand) startJudge(h *hop) {
	if s.judges == 0 {
		h.doubt = "it was copied too often for every copy to be checked"
		return
	}
	s.judges--
	h.judge = s.task.Go(sideStamina, func(t *past.Task) { h.verdict = s.judge(t, h) })
}

// close ends the hops for which no store has been found.
func (s *strand) close(c *cursor, virgin bool) {
	for i := len(s.entries) - 1; i >= 0 && s.entries[i].hop != nil; i-- {
		h := s.entries[i].hop
		if h.closed {
			continue
		}
		h.closed, h.virgin = true, virgin && slices.ContainsFunc(c.lanes, func(l lane) bool { return l.hop == h })
		if h.virgin && h.judge == nil && s.isSlot(h.load) {
			s.startJudge(h)
		}
	}
}

// passing looks at a load of zero. Code that has just found a register to be zero may use it for a constant, so the
// pointer that a search returns can seem to be the one that ended its list.
func (s *strand) passing(step past.Step, c *cursor) bool {
	l := c.lanes[0]
	s.user, s.maker = s.maker, step
	if c.value != 0 || l.kind != effect.General || step.Note != nil || len(step.Addresses) == 0 || step.Op == x86asm.POP || s.inLibrary(step.PC) {
		return true
	}
	place, user := s.program.PlaceAt(step.PC).Exact(), s.program.PlaceAt(c.pc)
	switch {
	case s.wasTested(step, c):
		s.doubtOn("the compiler may have used a register that it knew to be zero in place of a constant")
		if user.Scope() == place.Scope() && !s.returnsSoon(c) {
			return true
		}
	case place.Outer == nil || user.Scope() != place.Scope() || !s.loops(step):
		return true
	default:
		s.doubtOn("the compiler may have dropped a search's test for the end of its list, since the caller has none")
	}
	call := s.lineBefore(s.task, step, control.Call{Function: place.Name()})
	if path, line := place.Line(); line != 0 {
		call.Path, call.Line = path, line
	}
	line := s.nullReturn(call.Path, call.Line)
	if line == 0 || s.bad.kind != wild || isRuntime(place) {
		return true
	}
	s.returned = returnedNull(step, place.Name(), line)
	return false
}

// nearby is how many instructions are looked through for what goes with a load.
const nearby = 64

// wasTested reports whether a cursor's register has been compared with a constant since a step loaded it a moment before.
func (s *strand) wasTested(load past.Step, c *cursor) (tested bool) {
	left := nearby
	_ = s.task.Steps(c.at, c.thread, func(between past.Step) bool { // the log is at hand
		left--
		for _, w := range between.Writes {
			tested = tested || w.Op == effect.Compare && w.From[0].Bit() == 1<<c.lanes[0].n && (w.From[1] == w.From[0] || w.From[1].Kind == effect.Immediate)
		}
		return left > 0 && load.At.Before(between.At)
	})
	return tested && left > 0
}

// loops reports whether a step's instruction had also run a moment before.
func (s *strand) loops(step past.Step) (again bool) {
	left := nearby
	_ = s.task.Steps(step.At, step.Thread, func(before past.Step) bool { // at the start of the past it had not
		left, again = left-1, before.PC == step.PC
		return left > 0 && !again
	})
	return again
}

func returnedNull(at past.Step, function string, line int) *link {
	return &link{kind: Store, at: at, what: "the result of " + function, value: "NULL", line: line, says: "%s was NULL"}
}

// returnsSoon reports whether a cursor's register is copied to that of a function's result.
func (s *strand) returnsSoon(c *cursor) bool {
	in := s.task.InstructionAt(c.pc)
	return in != nil && in.Changes == 1<<effect.RAX && len(in.Addresses) == 0
}
