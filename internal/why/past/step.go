package past

import (
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A Step is an instruction that ran, or else a Note.
type Step struct {
	steplog.Step
	Note *Note

	At     Moment
	Thread int
}

// A Note is what the kernel, or another process, did at one event.
type Note struct {
	Kind   log.Kind
	Thread int
	Before int // the thread that ran before

	Call    string // its name, if that is known
	Result  uint64
	Changes effect.Set

	Written []target.Range
	Saved   target.Range // what has been filled from the lower 16 bytes of each vector register

	// Mapped is memory that has been mapped afresh, or taken away. If Moved is not 0, it has what was there.
	Mapped target.Range
	Moved  uint64
}

// noteBit marks a word of a log as the number of a note.
const noteBit = 1 << 63

// describe fills the note in, given the general registers before an event that stands for an instruction.
func (n *Note) describe(e *log.Event, before [log.General]uint64) {
	n.Kind, n.Thread, n.Result = e.Kind, e.Task, e.Result
	if e.Call != nil {
		n.Call = e.Call.Name()
	}
	switch e.Kind {
	case log.Enter, log.Pause:
		return
	case log.Return:
		n.Changes = 1<<effect.RAX | 1<<effect.RCX | 1<<effect.R11
	case log.Birth:
		n.Changes = 1 << effect.RAX
	case log.Signal:
		n.Changes = 1<<effect.RAX | 1<<effect.RDI | 1<<effect.RSI | 1<<effect.RDX
	case log.Instruction:
		for i, number := range x86.Numbers {
			if e.Context != nil && e.Context.Values[number] != before[number] {
				n.Changes |= 1 << i
			}
		}
		if len(e.Writes) > 0 {
			const firstVector, vectors = 160, 256
			n.Saved = target.Range{Addr: e.Writes[0].Base + firstVector, Size: vectors}
			n.Written = append(n.Written, target.Range{Addr: e.Writes[0].Base, Size: firstVector + vectors})
			return
		}
	}
	for _, w := range e.Writes {
		n.Written = append(n.Written, target.Range{Addr: w.Base, Size: uint64(len(w.Data))})
	}
	switch m := e.Remap; {
	case m == nil:
	case n.Call == "mremap" && m.Result != m.Args[0]:
		n.Mapped, n.Moved = target.Range{Addr: m.Result, Size: min(m.Args[1], m.Args[2])}, m.Args[0]
	case n.Call == "mmap" || n.Call == "madvise" || n.Call == "munmap":
		n.Mapped = target.Range{Addr: m.Args[0], Size: m.Args[1]}
	}
}

// Writes reports whether the note has changed some bytes.
func (n *Note) Writes(r target.Range) bool {
	return n.Mapped.Overlaps(r.Addr, r.Size) || slices.ContainsFunc(n.Written, func(w target.Range) bool { return w.Overlaps(r.Addr, r.Size) })
}

// Foreign reports whether the note's writes are another process's.
func (n *Note) Foreign() bool {
	return n.Kind == log.Foreign || n.Kind == log.Enter || n.Kind == log.Pause
}

func (n *Note) endsHandler() bool { return n.Kind == log.Return && n.Call == "rt_sigreturn" }

// blockOf returns that of a moment whose segment has its log.
func (p *Past) blockOf(m Moment) *steplog.Block {
	return p.cache.Block(m.segment.words[m.start+m.size-1])
}

// A record is one of a log's: a run of some instructions of a block, or else a note.
type record struct {
	Moment
	block *steplog.Block
	words []uint64
	note  *Note
}

// step returns one of its instructions, or its note. The words are the log's own, until Keep.
func (r *record) step(index int) Step {
	if r.note != nil {
		return Step{Note: r.note, At: r.Moment, Thread: r.note.Thread}
	}
	at := r.Moment
	at.index = index
	return Step{Step: steplog.Step{Instruction: r.block.Instructions[index], Record: r.words}, At: at, Thread: r.thread}
}

// Keep returns a step that is good after the task has waited.
func (s Step) Keep() Step {
	s.Record = slices.Clone(s.Record)
	return s
}

// backwards calls see with each record of a segment that has its log, from the one that a moment is in, until that returns false.
// It passes over those that the filter for their thread does, and ends at a floor. The index of a record says how many of its instructions come before the moment.
func (p *Past) backwards(from, floor Moment, filter func(thread int) steplog.Filter, see func(*record) bool) {
	s := from.segment
	r := record{Moment: from}
	if from.index > 0 {
		r.block, r.words = p.blockOf(from), s.words[from.start:from.start+from.size]
		if !see(&r) {
			return
		}
	}
	low, f := 0, filter(r.thread)
	if floor.segment == s {
		low = floor.start
	}
	for end := from.start; end > low; end = r.start {
		if end = low + len(p.cache.Skip(s.words[low:end], f)); end == low {
			return
		}
		if number := s.words[end-1]; number&noteBit != 0 {
			r.note, r.block, r.words = s.notes[number&^noteBit], nil, nil
			r.start, r.size, r.index, r.thread = end-1, 1, 0, r.note.Before
		} else {
			r.note, r.block = nil, p.cache.Block(number)
			r.start, r.size, r.index = end-r.block.Words, r.block.Words, len(r.block.Instructions)
			r.words = s.words[r.start:end]
		}
		if !see(&r) {
			return
		}
		if r.note != nil {
			f = filter(r.thread)
		}
	}
}

// changing returns a filter for the records of a thread, or with 0 of any, that have some changes.
func changing(changes effect.Set, thread int) func(int) steplog.Filter {
	return func(running int) steplog.Filter {
		if thread != 0 && running != thread {
			return steplog.Filter{}
		}
		return steplog.Filter{Changes: changes}
	}
}
