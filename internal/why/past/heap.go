package past

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/debuginfo"
)

// An allocator is known by its entry points. So the heap's history is read from the logs, and costs the recording nothing.

// An entry says which arguments of such a function are which, counting from 1. A block that is given back is always the first.
type entry struct {
	name        string
	size, count int
	releases    bool
	indirect    bool // its result is stored through a pointer
}

var entries = []entry{
	{name: "malloc", size: 1}, {name: "valloc", size: 1}, {name: "pvalloc", size: 1}, {name: "mallocx", size: 1},
	{name: "calloc", size: 2, count: 1}, {name: "memalign", size: 2}, {name: "aligned_alloc", size: 2},
	{name: "posix_memalign", size: 3, indirect: true},
	{name: "realloc", size: 2, releases: true}, {name: "rallocx", size: 2, releases: true}, {name: "reallocarray", size: 3, count: 2, releases: true},
	{name: "free", releases: true}, {name: "dallocx", releases: true}, {name: "sdallocx", releases: true},
}

// operators is those of C++. The standard libraries' own only call the functions above.
var operators = []entry{
	{name: "_Znwm", size: 1}, {name: "_Znam", size: 1}, {name: "_ZnwmRKSt9nothrow_t", size: 1}, {name: "_ZnamRKSt9nothrow_t", size: 1},
	{name: "_ZnwmSt11align_val_t", size: 1}, {name: "_ZnamSt11align_val_t", size: 1},
	{name: "_ZdlPv", releases: true}, {name: "_ZdaPv", releases: true}, {name: "_ZdlPvm", releases: true}, {name: "_ZdaPvm", releases: true},
	{name: "_ZdlPvSt11align_val_t", releases: true}, {name: "_ZdlPvmSt11align_val_t", releases: true},
}

type allocators struct {
	at        map[uint64]*entry
	releasing []uint64
	modules   []*debuginfo.Module
}

func findAllocators(program *debuginfo.Program) allocators {
	a := allocators{at: map[uint64]*entry{}}
	for _, m := range program.Modules() {
		if m.File == nil || strings.HasPrefix(m.Name(), "ld-linux") {
			continue
		}
		for _, prefix := range []string{"", "je_", "mi_", "tc_"} {
			a.add(m, prefix, entries)
		}
		if !strings.HasPrefix(m.Name(), "libstdc++") && !strings.HasPrefix(m.Name(), "libc++") {
			a.add(m, "", operators)
		}
	}
	return a
}

func (a *allocators) add(m *debuginfo.Module, prefix string, list []entry) {
	for i, e := range list {
		for _, s := range m.File.Named(prefix + e.name) {
			if addr := s.Addr + m.Bias; s.IsFunc() && s.Size != 0 && !a.has(addr) {
				if a.at[addr] = &list[i]; e.releases {
					a.releasing = append(a.releasing, addr)
				}
				if !slices.Contains(a.modules, m) {
					a.modules = append(a.modules, m)
				}
			}
		}
	}
}

func (a *allocators) has(pc uint64) bool { return a.at[pc] != nil }

// near reports whether an allocator may run the code at an address.
func (a *allocators) near(pc uint64) bool {
	return slices.ContainsFunc(a.modules, func(m *debuginfo.Module) bool { return pc >= m.Low && pc < m.High })
}

// A Call is one of an allocator, from outside it.
type Call struct {
	Name   string
	Thread int

	// Exit is the zero Moment if it never returned.
	Entry, Exit Moment

	Released uint64 // the block that it was given, or 0
	Size     uint64 // that it was asked for
	Result   uint64

	Allocates bool
	Indirect  bool // Result is not the block

	slot    uint64 // of its return address
	endless bool   // its return has been looked for in vain
}

// Returned reports whether it did.
func (c *Call) Returned() bool { return c.Exit.segment != nil }

// Frees reports whether the block that it was given is no longer the program's. If not, it may have another size.
func (c *Call) Frees() bool {
	return c.Released != 0 && (!c.Allocates || c.Returned() && c.Result != c.Released && (c.Result != 0 || c.Size == 0))
}

// calls is those that start in a segment, the latest first, and the returns from what had been called before it.
type calls struct {
	made    []*Call
	returns map[int][]exit // by thread, the earliest last
	highest map[int]uint64 // of the places where each has put a return address
	words   map[int]int    // how many of the log's are each one's
}

type exit struct {
	at           Moment
	slot, result uint64
}

// ReturnSlot returns where a call has put its return address, if the step is one.
func (s Step) ReturnSlot() (uint64, bool) {
	if s.Note != nil || s.Op != x86asm.CALL {
		return 0, false
	}
	return s.Address(len(s.Addresses) - 1), true
}

// callsOf returns those of a segment, whose log it may have to wait for.
func (t *Task) callsOf(s *segment) (*calls, error) {
	if s.calls != nil {
		return s.calls, nil
	}
	if err := t.load(s); err != nil {
		return nil, err
	}
	t.index(s)
	return s.calls, nil
}

// index finds the calls of a segment that has its log.
func (p *Past) index(s *segment) {
	if s.calls != nil {
		return
	}
	c := &calls{returns: map[int][]exit{}, highest: map[int]uint64{}, words: map[int]int{}}
	thread, pending, highest, end := s.lastThread, []exit(nil), uint64(0), s.length
	p.backwards(s.end(), Moment{}, changing(steplog.Calling, 0), func(r *record) bool {
		if r.thread != thread {
			c.returns[thread], c.highest[thread] = pending, highest
			c.words[thread], end = c.words[thread]+end-r.start, r.start
			thread, pending, highest = r.thread, c.returns[r.thread], c.highest[r.thread]
		}
		if r.note != nil {
			return true
		}
		switch r.block.Instructions[r.index-1].Op {
		case x86asm.RET:
			last := r.step(r.index - 1)
			result, _ := last.Result(effect.RAX)
			pending = append(pending, exit{last.At, last.Address(0), result})
		case x86asm.CALL:
			slot, _ := r.step(r.index - 1).ReturnSlot()
			highest = max(highest, slot)
			for len(pending) > 0 && pending[len(pending)-1].slot <= slot {
				pending = pending[:len(pending)-1]
			}
		}
		for i := r.index - 1; i >= 0 && r.block.Marked; i-- {
			if r.block.Instructions[i].Marked {
				c.enter(p.allocators.at[r.block.Instructions[i].PC], r.step(i), pending)
			}
		}
		return true
	})
	c.returns[thread], c.highest[thread], s.calls = pending, highest, c
	c.words[thread] += end
}

// enter adds a call, in place of those that it made itself.
func (c *calls) enter(e *entry, first Step, pending []exit) {
	slot, args := first.Arguments()
	call := &Call{Name: e.name, Thread: first.Thread, Entry: first.At, Allocates: e.size != 0, Indirect: e.indirect, slot: slot}
	if e.releases {
		call.Released = args[0]
	}
	if e.size != 0 {
		call.Size = args[e.size-1]
	}
	if e.count != 0 {
		call.Size *= args[e.count-1]
	}
	call.end(pending)
	for n := len(c.made); n > 0 && call.holds(c.made[n-1].Entry, c.made[n-1].Thread); n-- {
		c.made = c.made[:n-1]
	}
	c.made = append(c.made, call)
}

// end looks for the call's return among those of its thread.
func (c *Call) end(pending []exit) {
	for _, e := range slices.Backward(pending) {
		if e.slot == c.slot {
			c.Exit, c.Result = e.at, e.result
		}
		if e.slot >= c.slot {
			return
		}
	}
}

func (c *Call) holds(m Moment, thread int) bool {
	return c.Thread == thread && !m.Before(c.Entry) && (!c.Returned() || !c.Exit.Before(m))
}

// neighbour returns the nearest segment before or after one in which a thread may have run, with its calls; or nil.
func (t *Task) neighbour(s *segment, direction, thread int) (*segment, error) {
	for {
		from := s
		if i := from.index + direction; i < 0 || i == len(t.segments) || t.segments[i].tour != from.tour {
			return nil, nil
		}
		if s = t.segments[from.index+direction]; s.calls != nil {
			return s, nil
		}
		if s.to != nil && !s.tour.Ran(thread, s.from, s.to) {
			continue
		}
		s, _, err := t.settle(func() *segment { return t.segments[from.index+direction] }, nil, nil)
		if err == nil {
			t.index(s)
		}
		return s, err
	}
}

// longestCall is how many words of a thread's logs a call of an allocator is taken to have at most, beyond a segment.
const longestCall = 1 << 18

// complete finds the return of a call that was still running at the end of its segment.
func (t *Task) complete(c *Call) (err error) {
	for s, words := c.Entry.segment, 0; !c.Returned() && !c.endless && words < 64*longestCall; words += s.calls.words[c.Thread] {
		if s, err = t.neighbour(s, 1, c.Thread); s == nil || err != nil {
			break
		}
		c.end(s.calls.returns[c.Thread])
	}
	c.endless = !c.Returned() && err == nil
	return err
}

// Allocator returns the call of one that a step is part of, or nil.
func (t *Task) Allocator(step Step) (*Call, error) {
	if step.Note == nil && !t.allocators.near(step.PC) {
		return nil, nil
	}
	s := step.At.segment
	known, err := t.callsOf(s)
	if err != nil {
		return nil, err
	}
	for words := min(step.At.start, known.words[step.Thread]); ; words += known.words[step.Thread] {
		i, _ := slices.BinarySearchFunc(known.made, step.At, func(c *Call, m Moment) int { return m.Compare(c.Entry) })
		if j := slices.IndexFunc(known.made[i:], func(c *Call) bool { return c.Thread == step.Thread }); j >= 0 {
			call := known.made[i+j]
			if err := t.complete(call); err != nil || !call.holds(step.At, step.Thread) {
				return nil, err
			}
			return call, nil
		}
		if !t.mayBeInside(s, step) || words > longestCall && (s.index == 0 || !t.segments[s.index-1].logged) {
			return nil, nil
		}
		if s, err = t.neighbour(s, -1, step.Thread); s == nil || err != nil {
			return nil, err
		}
		known = s.calls
	}
}

// mayBeInside reports whether a step's thread may have been in an allocator at the start of a segment.
func (t *Task) mayBeInside(s *segment, step Step) bool {
	return t.allocators.near((&Search{Thread: step.Thread}).pcAt(s))
}

// FirstRelease returns the first call between two moments that is given a block, or nil.
func (t *Task) FirstRelease(block uint64, after, before Moment) (*Call, error) {
	questions := []question{{kind: freed, addr: block}}
	s := after.segment
	if s == nil {
		s = t.segments[0]
	}
	for {
		matters := s.calls != nil
		if !matters {
			var err error
			if _, matters, err = t.settle(func() *segment { return s }, questions, nil); err != nil {
				return nil, err
			}
		}
		if matters {
			known, err := t.callsOf(s)
			if err != nil {
				return nil, err
			}
			for _, c := range slices.Backward(known.made) {
				if c.Released == block && after.Before(c.Entry) && c.Entry.Before(before) {
					return c, t.complete(c)
				}
			}
		}
		if s == before.segment {
			return nil, nil
		}
		s = t.segments[s.index+1]
	}
}

// OpenCall returns the call of an allocator that a thread is in at a moment, or nil.
func (t *Task) OpenCall(m Moment, thread int) (*Call, error) {
	return t.Allocator(Step{Note: &Note{}, At: m, Thread: thread})
}
