package why

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/why/past"
)

// A strand ends where its value was made or came in. What is found there is its origin, unless a hop on the way was wrong.

// ending returns the finding for a source that is not a computation.
func (s *strand) ending(source source, c *cursor) *finding {
	switch source.kind {
	case constant:
		return s.constant(source, c)
	case onStack:
		return s.address(source, c)
	case external:
		return s.external(source, c)
	case fresh:
		origin := &link{kind: Unset, at: source.Step, named: s.first.load, hop: s.first, says: "%s was mapped as zeros, and nothing was written to it"}
		return &finding{links: []*link{origin}, origin: origin, weight: made}
	case unwritten:
		return s.unwritten(source.addr, c)
	}
	if s.returned != nil {
		return &finding{links: []*link{s.returned}, origin: s.returned, weight: made}
	}
	if s.last != nil && s.last.times > 1 && errors.Is(source.err, past.ErrTooFar) {
		return s.byLoop()
	}
	return &finding{reason: source.err.Error()}
}

// byLoop blames the computation that a loop has made again and again.
func (s *strand) byLoop() *finding {
	return &finding{links: []*link{s.last}, origin: s.last, weight: looping, looped: s.last.counts, doubt: "a loop has changed it many times"}
}

// allocated returns the finding for a value that an allocator has made, if one has.
func (s *strand) allocated(step past.Step, c *cursor) *finding {
	call, _ := s.task.Allocator(step) // if that is not known, the step is taken as it is
	if call == nil || !call.Allocates || !call.Returned() || (call.Result-c.value)&mask(len(c.lanes)) != 0 && s.bad.kind != wild || s.bad.internal {
		return nil
	}
	origin := allocation(call, call.Result)
	if call.Result == 0 {
		origin.what, origin.value, origin.says = count(call.Size, "byte"), "NULL", call.Name+" failed to give %s"
	}
	f := &finding{links: []*link{origin}, origin: origin, weight: made}
	switch {
	case call.Result != 0 && s.bad.kind == wild:
		f.doubt = "the pointer was good when it was made"
	case call.Result == 0 && call.Size >= absurdSize:
		return s.bySize(call, f)
	}
	return s.unlessTruncated(f)
}

// absurdSize is more than a program means to ask an allocator for.
const absurdSize = 1 << 40

// bySize returns the finding for the size that an allocator could not give, or else that for its failure.
func (s *strand) bySize(call *past.Call, failed *finding) *finding {
	failed.doubt = "the size may be wrong"
	size := map[string]int{"malloc": effect.RDI, "realloc": effect.RSI}
	n, known := size[call.Name]
	if !known {
		return failed
	}
	cause := s.follow(s.task, cursorAt(callStep(call), register(n), nil, call.Size), badness{kind: outlier}, s.depth)
	if cause.origin == nil {
		return failed
	}
	cause.links = append(failed.links, cause.links...)
	return cause
}

// unlessTruncated returns the finding for a pointer that was good when it was made. If its upper half was lost on the way, that is to blame.
func (s *strand) unlessTruncated(f *finding) *finding {
	if s.truncation.Instruction == nil {
		return f
	}
	f.origin = &link{kind: Compute, at: s.truncation, what: "the pointer", says: "%s was made from its lower half alone"}
	f.links, f.doubt = append([]*link{f.origin}, f.links...), "it may have been cut short on an earlier line"
	return f
}

// earliestStore returns the earliest since the last computation that passes a test, or nil.
func (s *strand) earliestStore(test func(*access) bool) *access {
	for _, e := range slices.Backward(s.entries) {
		if e.hop == nil || s.first == nil {
			break
		}
		if e.store != nil && e.store.Note == nil && test(e.store) {
			return e.store
		}
	}
	return nil
}

// firstStore returns the value's first, but for those by which a library keeps it for a moment.
func (s *strand) firstStore() *access {
	return s.earliestStore(func(a *access) bool { return !s.isSlot(a) || !s.inLibrary(a.PC) })
}

// keptStore returns its first that is not to a function's own variable.
func (s *strand) keptStore() *access {
	return s.earliestStore(func(a *access) bool { return !s.isSlot(a) })
}

func (s *strand) constant(source source, c *cursor) *finding {
	if f := s.allocated(source.Step, c); f != nil {
		return f
	}
	value := s.bad.spell(c.value, c.size)
	if whole, store := s.cutDown(source, c); store != nil {
		origin := &link{kind: Compute, at: store.Step, addr: store.addr, value: value, says: whole + " was cut down to " + value + " for %s"}
		return &finding{links: []*link{origin}, origin: origin, weight: made, doubt: "it may have been too large from the start"}
	}
	origin := &link{kind: Store, at: source.Step, first: s.firstStore(), kept: s.keptStore(), used: s.user, value: value, says: value + " was stored in %s"}
	origin.literal = &literal{c.value, c.size, s.bad.kind == wild}
	f := &finding{links: []*link{origin}, origin: origin, weight: made}
	f.minor = origin.kept == nil && (!s.inLibrary(source.PC) || source.addr != 0)
	if s.last != nil && s.last.times > 1 && s.bad.kind != wild {
		f.doubt = "it has been changed many times since"
	}
	if len(c.lanes) < min(c.size, 4) && s.bad.kind != zero {
		f.doubt = "only a part of the value was made there"
	}
	return f
}

// cutDown returns a constant and the store that has kept only its lower bytes, if the others mattered.
func (s *strand) cutDown(source source, c *cursor) (string, *access) {
	if source.write == nil || source.byte != 0 || len(source.write.From) != 1 || source.write.From[0].Kind != effect.Immediate || s.bad.bits != 0 {
		return "", nil
	}
	size := source.write.To.Size
	whole, _ := source.Input(source.write.From[0])
	if whole&mask(size) == c.value || signed(whole, size) == signed(c.value, c.size) {
		return "", nil
	}
	for _, e := range slices.Backward(s.entries) {
		switch {
		case e.hop == nil || e.store == nil || e.store.Note != nil:
			return "", nil
		case e.store.width < size && e.store.width == len(c.lanes):
			return spell(whole, size), e.store
		case e.load.width < size: // it was several values side by side
			return "", nil
		}
	}
	return "", nil
}

// address returns the finding for a value that is that of a variable.
func (s *strand) address(source source, c *cursor) *finding {
	origin := &link{kind: Store, at: source.Step, first: s.firstStore(), value: hex(c.value), address: true, says: "the address " + hex(c.value) + " was stored in %s"}
	return s.unlessTruncated(&finding{links: []*link{origin}, origin: origin, weight: made})
}

func (s *strand) external(source source, c *cursor) *finding {
	if f := s.allocated(source.Step, c); f != nil {
		return f
	}
	if source.addr != 0 && !s.wasLeft(source, c) {
		return &finding{reason: errUnexplained.Error()}
	}
	origin := &link{kind: Input, at: source.Step, addr: source.addr, value: s.bad.spell(c.value, c.size), says: "%s was read in"}
	f := &finding{links: []*link{origin}, origin: origin, weight: input}
	switch n := source.Note; {
	case n.Foreign():
		origin.says = "%s was written by another process"
		f.doubt = "the other process's own steps are not followed"
	case source.addr == 0 && (n.Call == "mmap" || n.Call == "mremap" || n.Call == "shmat"):
		origin.kind, origin.what, origin.says, f.weight = Alloc, "the memory at "+hex(n.Result), "%s was mapped", made
		if !s.mapped(n.Result) || s.last != nil {
			f.doubt = "the pointer was good when it was made"
		}
	case source.addr == 0:
		origin.what, origin.first, origin.kept, origin.says = "", s.firstStore(), s.keptStore(), "%s was given "+origin.value+" by the system"
	default:
		origin.named, origin.hop, f.narrow = s.first.load, s.first, s.first.load.width <= 2 || len(c.lanes) == 1
		s.unbuffer(origin)
	}
	return f
}

// wasLeft reports whether the kernel has left in memory what was later read from there. A mapped file can change unseen.
func (s *strand) wasLeft(source source, c *cursor) bool {
	i := slices.IndexFunc(c.lanes, func(l lane) bool { return l.kind == effect.Memory && l.at == source.addr && l.known })
	if i < 0 || source.Note.Call != "mmap" {
		return true
	}
	var left [1]byte
	f, err := s.task.Visit(source.At, source.Thread)
	return err == nil && f.Read(source.addr, left[:]) == nil && left[0] == c.lanes[i].value
}

// unbuffer moves the origin of input that a library has read ahead to the call by which the program got it.
func (s *strand) unbuffer(origin *link) {
	load := s.first.load
	if load.Instruction == nil || !s.inLibrary(load.PC) {
		return
	}
	filled, err := s.sceneAt(s.task, origin.at, 0)
	if err != nil || !filled.buffers() {
		return
	}
	if taken, err := s.sceneAt(s.task, load.Step, 0); err == nil && taken.buffers() {
		origin.at, origin.addr, origin.named, origin.first = load.Step, 0, nil, nil
		for _, e := range slices.Backward(s.entries) {
			if e.hop != nil && e.hop != s.first && e.store != nil && origin.first == nil && !s.isSlot(e.store) {
				origin.first = e.store
			}
		}
	}
}

// unwritten returns the finding for memory that has not changed since the recording began.
func (s *strand) unwritten(addr uint64, c *cursor) *finding {
	h := s.first
	origin := &link{kind: Store, at: h.load.Step, addr: addr, hop: h, declared: true, says: "%s has the value with which it was defined"}
	f := &finding{links: []*link{origin}, origin: origin, weight: made}
	switch m := s.mapping(addr); {
	case !s.whole:
		return &finding{reason: "the value was in memory, at " + hex(addr) + ", before the start of the recording"}
	case c.value == 0 && c.size == 8 && h.load.Instruction != nil && s.inLibrary(h.load.PC): // as getenv returns the end of the environment
		origin.declared, origin.addr, origin.value, f.doubt = false, 0, s.bad.spell(0, 8), "a library has made it, for reasons of its own"
	case addr == s.firstSP:
		origin.kind, origin.declared, origin.what, origin.says = Input, false, "the number of arguments", "%s was "+spell(c.value, c.size)
	case m != nil && m.Range().Overlaps(s.firstSP, 1) && addr > s.firstSP:
		origin.kind, origin.declared, origin.what, origin.says = Input, false, "an argument or the environment", "it was read in from %s"
		f.weight, f.narrow = input, h.load.width <= 2 || len(c.lanes) == 1
	case s.program.ModuleAt(addr) == nil || isRuntimeModule(s.program.ModuleAt(addr)):
		return &finding{reason: "the value was in memory, at " + hex(addr) + ", before the program's own code ran"}
	case c.value == 0:
		origin.kind, origin.says = Unset, "%s was still the zero that it starts as"
	}
	return f
}
