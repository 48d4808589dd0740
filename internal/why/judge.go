package why

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// A judgement is whether a hop was as the program meant it: whether what was read is what had been written for it.
type judgement struct {
	judge, aiming *past.Task
	write         *aim

	closed  bool // no store is to be found any more
	virgin  bool // there is none in the recording
	verdict *finding
	doubt   string // why it is not sure that there is none
}

// decided reports whether nothing more is to be learnt of the hop.
func (h *hop) decided() bool {
	if h.judge != nil {
		return h.judge.Done()
	}
	return h.closed
}

// sideStamina is that of a task which only checks the chain.
const sideStamina = 8

// judge looks for the ways in which memory can give a value that was never meant for the reader.
func (w *inquiry) judge(t *past.Task, h *hop) *finding {
	read, copier := w.readerAim(t, h)
	if f := w.stale(t, h, read, h.load); f != nil {
		return f
	}
	if t.Await(func() bool { return h.closed && (h.aiming == nil || h.aiming.Done()) }) != nil {
		return nil
	}
	if copier != nil && read.call != nil && h.load.addr-read.block.Addr >= read.block.Size {
		return w.unsetBlock(copier, h)
	}
	// A program may use the slack at the end of a block, and what it puts past an array it may read back from there.
	agree := h.write != nil && h.write.kind == read.kind && read.kind != anywhere &&
		(read.kind == inBlock && h.write.block.Addr == read.block.Addr && !read.block.Overlaps(h.load.addr, 1) || read.varied && h.write.varied && h.write.addr == read.addr)
	if !agree && copier == nil {
		if breach := w.outside(t, h, read, h.load); breach != nil {
			return w.overread(t, h, read, breach)
		}
	}
	if f := w.unset(t, h, read); f != nil || h.write == nil {
		return f
	}
	if f := w.stale(t, h, h.write, h.store); f != nil || agree {
		return f
	}
	return w.stray(t, h, read)
}

// readerAim returns that of a hop's load. An allocator reads as it likes, but where realloc copies a block it returns that call too.
func (w *inquiry) readerAim(t *past.Task, h *hop) (_ *aim, copier *past.Call) {
	if m, ok := w.direct(h.load); ok || h.load.Instruction == nil {
		if !ok {
			m = w.aimOf(t, h.load)
		}
		return m, nil
	}
	call, err := t.Allocator(h.load.Step)
	switch {
	case err != nil:
		return &aim{err: err}, nil
	case call == nil:
		return w.aimOf(t, h.load), nil
	case call.Allocates && call.Released != 0 && call.Returned() && h.load.addr-call.Released < call.Size:
		return w.aimOfArgument(t, call), call
	}
	return &aim{}, nil
}

// aimOfArgument returns that of the pointer which was given to an allocator.
func (w *inquiry) aimOfArgument(t *past.Task, call *past.Call) *aim {
	return w.trace(t, &aim{addr: call.Released}, argumentOf(call))
}

func argumentOf(call *past.Call) *cursor {
	return cursorAt(past.Step{At: call.Entry, Thread: call.Thread}, register(effect.RDI), nil, call.Released)
}

// writerAim returns that of a store, or nil if that is an allocator's or the kernel's.
func (w *inquiry) writerAim(t *past.Task, store *access) *aim {
	call, err := t.Allocator(store.Step)
	switch {
	case err != nil:
		return &aim{err: err}
	case call != nil:
		return nil
	case store.Note != nil:
		return w.bufferAim(t, store)
	}
	return w.aimOf(t, store)
}

// bufferAim returns that of the buffer which a system call has filled, if one of its arguments is that.
func (w *inquiry) bufferAim(t *past.Task, store *access) *aim {
	i := slices.IndexFunc(store.Note.Written, func(r target.Range) bool { return r.Overlaps(store.addr, 1) })
	if i < 0 {
		return nil
	}
	start := store.Note.Written[i].Addr
	f, err := t.Visit(store.At, store.Thread)
	if err != nil {
		return &aim{err: err}
	}
	for _, n := range []int{effect.RSI, effect.RDI, effect.RDX} {
		if v, err := valueIn(f, register(n), nil); err == nil && v == start {
			return w.trace(t, &aim{addr: start, varied: true}, cursorAt(store.Step, register(n), nil, start))
		}
	}
	return nil
}

func (h *hop) doubtOn(err error) {
	if err != nil && h.doubt == "" {
		h.doubt = "a pointer on the way could not be checked, since " + err.Error()
	}
}

// stale returns the finding that an access came after the end of its object, if it did.
func (w *inquiry) stale(t *past.Task, h *hop, m *aim, a *access) *finding {
	h.doubtOn(m.err)
	if m.kind == inFrame && m.root.At != a.At && m.root.Instruction != nil {
		return w.dangling(t, h, m, a)
	}
	if m.kind != inBlock {
		return nil
	}
	release, err := w.releaseOf(t, m, a.At)
	if h.doubtOn(err); release == nil {
		return nil
	}
	verb := "read"
	if a == h.store {
		verb = "written"
	}
	return freedFinding(m, release, &link{kind: Use, at: a.Step, addr: a.addr, hop: h, says: "%s was " + verb + " after its block had been freed"})
}

// releaseOf returns the call that freed an aim's block before a moment, or nil. It keeps the block's size up to date.
func (w *inquiry) releaseOf(t *past.Task, m *aim, before past.Moment) (*past.Call, error) {
	var after past.Moment
	if m.call != nil {
		after = m.call.Exit
	}
	for {
		call, err := t.FirstRelease(m.block.Addr, after, before)
		switch {
		case call == nil || !call.Returned() || !call.Exit.Before(before):
			return nil, err
		case call.Frees():
			return call, nil
		case call.Result != 0:
			m.block.Size = call.Size
		}
		after = call.Exit
	}
}

func callStep(c *past.Call) past.Step { return past.Step{At: c.Entry, Thread: c.Thread} }

// freedFinding blames the call that freed a block. The use may be nil.
func freedFinding(m *aim, release *past.Call, use *link) *finding {
	block := fmt.Sprintf("the block at %#x", m.block.Addr)
	if m.call != nil {
		block = fmt.Sprintf("the block of %d bytes at %#x", m.block.Size, m.block.Addr)
	}
	origin := &link{kind: Free, at: callStep(release), what: block, value: hex(m.block.Addr), says: "%s was freed"}
	if release.Allocates {
		origin.says = "%s was moved by " + release.Name
	}
	f := &finding{origin: origin, weight: fault}
	if use != nil {
		f.links = append(f.links, use)
	}
	f.links = append(f.links, origin)
	if m.call != nil {
		f.links = append(f.links, allocation(m.call, m.block.Addr))
	}
	return f
}

func allocation(call *past.Call, addr uint64) *link {
	return &link{kind: Alloc, at: callStep(call), what: fmt.Sprintf("the block of %d bytes at %#x", call.Size, addr), value: hex(addr), says: "%s was allocated"}
}

// dangling returns the finding that an access went through a pointer into a frame that had returned, if it did.
func (w *inquiry) dangling(t *past.Task, h *hop, m *aim, a *access) *finding {
	if w.inMain(m.root.PC) || m.root.Thread == a.Thread && !t.MayHaveCalled(m.root.At, a.At, a.Thread, m.addr) {
		return nil
	}
	made, err := w.sceneAt(t, m.root, m.addr)
	if h.doubtOn(err); err != nil || made.owner == nil {
		return nil
	}
	now, err := w.sceneAt(t, a.Step, m.addr)
	if h.doubtOn(err); err != nil {
		return nil
	}
	if now.owner != nil && *now.owner == *made.owner {
		if again, err := w.calledSince(t, now, a, m.root.At); !again {
			h.doubtOn(err)
			return nil
		}
	} else if now.owner == nil && now.cutShort {
		h.doubtOn(errors.New("the stack cannot be unwound"))
		return nil
	}
	what := made.name(m.addr)
	origin := &link{kind: Store, at: m.root, first: m.first, what: what, value: hex(m.addr), address: true,
		says: "the address of %s was taken, and outlived the call of " + cmp.Or(made.owner.function, "its function")}
	use := &link{kind: Use, at: a.Step, what: what, hop: h, says: "%s was used after its function had returned"}
	return &finding{links: []*link{use, origin}, origin: origin, weight: fault}
}

// calledSince reports whether the frame that a scene has found was made after a moment.
func (w *inquiry) calledSince(t *past.Task, s *scene, a *access, floor past.Moment) (bool, error) {
	slot := s.owner.cfa - 8
	_, err := t.Find(&past.Search{From: a.At, Floor: floor, Memory: []target.Range{{Addr: slot, Size: 8}}, Accept: func(s past.Step) bool {
		at, calls := s.ReturnSlot()
		return calls && at == slot
	}})
	if errors.Is(err, past.ErrStart) {
		return false, nil
	}
	return err == nil, err
}

// unset returns the finding that nothing had been written to what was read since its object began, if that is so.
func (w *inquiry) unset(t *past.Task, h *hop, read *aim) *finding {
	switch {
	case h.store == nil && !h.virgin:
		return nil
	case read.kind == inFrame:
		return w.unsetLocal(t, h)
	case read.kind != inBlock || read.call == nil:
		return nil
	}
	for call := read.call; ; call = read.call {
		switch {
		case h.store != nil && call.Exit.Before(h.store.At):
			return nil
		case h.store != nil && call.Entry.Before(h.store.At) && call.Released != 0: // it is realloc's copy
			return nil
		case call.Released != call.Result:
			return w.unsetBlock(call, h)
		}
		read = w.aimOfArgument(t, call)
		if h.doubtOn(read.err); read.call == nil {
			return nil
		}
		if h.load.addr-read.block.Addr >= read.block.Size {
			return w.unsetBlock(call, h)
		}
	}
}

func (w *inquiry) unsetBlock(call *past.Call, h *hop) *finding {
	origin := &link{kind: Unset, at: callStep(call), named: h.load, hop: h, says: "%s was allocated, and nothing was written to it"}
	if call.Name == "calloc" {
		origin.says = "%s was allocated as zeros, and nothing else was written to it"
	}
	return &finding{links: []*link{origin}, origin: origin, weight: fault, unset: true}
}

func (w *inquiry) unsetLocal(t *past.Task, h *hop) *finding {
	var since past.Moment
	if h.store != nil {
		since = h.store.At
		if h.write != nil && h.write.kind == inFrame && h.write.root.Instruction != nil && w.inMain(h.write.root.PC) {
			return nil
		}
		if h.load.Thread == h.store.Thread && !t.MayHaveCalled(since, h.load.At, h.load.Thread, h.load.addr) {
			return nil
		}
	}
	s, err := w.sceneAt(t, h.load.Step, h.load.addr)
	if h.doubtOn(err); err != nil || s.owner == nil {
		return nil
	}
	younger, err := w.calledSince(t, s, h.load, since)
	if h.doubtOn(err); !younger {
		return nil
	}
	origin := &link{kind: Unset, at: h.load.Step, addr: h.load.addr, hop: h, declared: true, says: "%s was declared, and nothing was written to it"}
	return &finding{links: []*link{origin}, origin: origin, weight: fault, unset: true}
}

// stray returns the finding that a hop's store was not meant for the memory that it hit, if it was not.
func (w *inquiry) stray(t *past.Task, h *hop, read *aim) *finding {
	origin := &link{kind: Overflow, at: h.store.Step, addr: h.store.addr, named: h.load, hop: h}
	f := &finding{links: []*link{origin}, origin: origin, weight: fault}
	if h.write.kind == forged && read.kind != forged {
		origin.kind, origin.says = Store, "%s was written through a pointer that was made from a number"
		f.doubt = "the program may keep its pointers as numbers on purpose"
		return f
	}
	b := w.outside(t, h, h.write, h.store)
	if b == nil && h.write.kind == inFrame && h.write.varied && w.readsLinkage(h) {
		b = &breach{object: "a buffer on the stack"}
	}
	if b == nil {
		return nil
	}
	origin.says, f.doubt = "%s was overwritten by a write "+b.String(), b.doubt
	if b.addr < b.extent.Addr && h.store.Note == nil && w.inLibrary(h.store.PC) {
		f.doubtOn("a library's function that writes before its buffer may have been given a negative length")
	}
	if h.write.call != nil {
		f.links = append(f.links, allocation(h.write.call, h.write.block.Addr))
	}
	return f
}

// readsLinkage reports whether a hop's load is of something that only a function's prologue writes.
func (w *inquiry) readsLinkage(h *hop) bool {
	if m, ok := w.direct(h.load); !ok || m.kind != inFrame || h.load.Instruction == nil {
		return false
	}
	return w.guardBroken || h.load.Op == x86asm.RET || h.load.Op == x86asm.POP || h.load.Op == x86asm.LEAVE
}

// overread blames the index of a load that was outside its object, if something is wrong with that, and otherwise the load.
func (w *inquiry) overread(t *past.Task, h *hop, read *aim, b *breach) *finding {
	load := &link{kind: Overflow, at: h.load.Step, addr: h.load.addr, hop: h, says: "%s was read, " + b.String()}
	f := &finding{links: []*link{load}, origin: load, weight: fault, doubt: "the mistake may be in how the index came about"}
	if read.call != nil {
		f.links = append(f.links, allocation(read.call, read.block.Addr))
	}
	if write := w.earlierOverflow(t, h, read); write != nil {
		f.origin = &link{kind: Overflow, at: write.Step, addr: write.addr, named: h.load, says: "%s was written, " + b.String()}
		load.kind, f.links = Use, slices.Insert(f.links, 1, f.origin)
		f.doubt = "the mistake may be in the size of the block"
		return f
	}
	if len(read.offsets) == 0 {
		return f
	}
	index := slices.MaxFunc(read.offsets, func(a, b operand) int {
		return int(min(a.magnitude()*a.scale, 1<<62) - min(b.magnitude()*b.scale, 1<<62))
	})
	cause := w.follow(t, index.clone(), badness{kind: outlier}, 0)
	if cause.origin == nil || cause.looped {
		return f
	}
	load.kind = Use
	cause.links, cause.weight = append([]*link{load}, cause.links...), fault
	cause.doubtOn(b.doubt)
	return cause
}

// earlierOverflow returns the write by which the program had put something where it has now read past a block, if that is among the last few there.
func (w *inquiry) earlierOverflow(t *past.Task, h *hop, read *aim) *access {
	const few = 4
	if read.call == nil {
		return nil
	}
	from := h.load.Step
	for range few {
		c := cursorAt(from, effect.Operand{Kind: effect.Memory, Size: 1}, h.load, 0)
		c.floor = read.call.Exit
		step, touches, err := w.lastWrite(t, c)
		if err != nil || step.Note != nil {
			return nil
		}
		store := accessOf(step, touches[0].write.To, h.load.addr)
		if m := w.writerAim(t, store); m != nil && m.call == read.call {
			return store
		}
		from = step
	}
	return nil
}
