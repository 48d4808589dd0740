package why

import (
	"errors"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/why/past"
)

// A cursor is where a value is at some moment. Each byte is followed by itself, so it may be copied in any pieces.
type cursor struct {
	at     past.Moment
	thread int
	lanes  []lane

	value uint64
	size  int

	// pc is in the function that uses the registers, or 0 if it is not known whose they are.
	pc    uint64
	saved bool // the value is a register that a function has saved for its caller

	floor past.Moment // before which it is not followed
	steps int
}

// A lane is one byte of a value.
type lane struct {
	kind effect.Kind
	n    int    // of a register
	at   uint64 // the address, or the byte of the register

	value byte
	known bool
	hop   *hop // by which it was read, if it is in memory
}

// Bit returns the set that has the lane's register, if it is in one.
func (l lane) Bit() effect.Set { return effect.Operand{Kind: l.kind, N: l.n}.Bit() }

// An access is an instruction's use of some memory, or the kernel's.
type access struct {
	past.Step
	via x86.Access

	start       uint64 // of the operand
	width       int
	addr        uint64 // of the first byte that is followed
	base, index uint64 // the registers' values

	// pointer, if it is set, is the one by which the user has named the memory. There is then no instruction.
	pointer *cursor
}

func accessOf(s past.Step, o effect.Operand, addr uint64) *access {
	a := &access{Step: s, via: s.Addresses[o.N], start: s.Address(o.N), width: o.Size, addr: addr}
	if a.via.Index != x86.None {
		a.index, _ = s.Input(effect.Operand{Kind: effect.General, N: a.via.Index, Size: 8})
	}
	a.base = a.start - uint64(a.via.Disp) - a.index*uint64(a.via.Scale)
	return a
}

// A hop is a value's stay in memory.
type hop struct {
	load  *access
	store *access // nil if none has been found
	value uint64
	size  int

	announced bool
	judgement
}

// cursorAt returns one for a register's bytes, or for memory if there is a hop, just before a step.
func cursorAt(s past.Step, o effect.Operand, load *access, value uint64) *cursor {
	size := min(o.Size, 8)
	c := &cursor{at: s.At, thread: s.Thread, value: value & mask(size), size: size}
	if s.Instruction != nil {
		c.pc = s.PC
	}
	first := lane{kind: o.Kind, n: o.N, at: uint64(o.Offset), known: o.Kind != effect.Flags}
	if load != nil {
		first.n, first.at, first.hop = 0, load.addr, &hop{load: load, value: c.value, size: size}
	}
	for i := range size {
		l := first
		l.at, l.value = l.at+uint64(i), byte(value>>(8*i))
		c.lanes = append(c.lanes, l)
	}
	return c
}

func register(n int) effect.Operand { return effect.Operand{Kind: effect.General, N: n, Size: 8} }

func mask(size int) uint64 { return 1<<(8*size) - 1 }

func signed(v uint64, size int) int64 { return int64(v<<(64-8*size)) >> (64 - 8*size) }

// clone returns a cursor that can be moved apart from c, with hops of its own.
func (c *cursor) clone() *cursor {
	other := *c
	other.lanes = slices.Clone(c.lanes)
	hops := map[*hop]*hop{nil: nil}
	for i, l := range other.lanes {
		if _, ok := hops[l.hop]; !ok {
			hops[l.hop] = &hop{load: l.hop.load, value: l.hop.value, size: l.hop.size}
		}
		other.lanes[i].hop = hops[l.hop]
	}
	return &other
}

// A source is where a value's copies lead back to.
type source struct {
	kind sourceKind
	past.Step

	write *effect.Write // of one that is computed, or a constant in the instruction
	byte  int           // the first of that which was followed
	addr  uint64        // of memory that nothing wrote, or the kernel
	err   error
}

type sourceKind uint8

const (
	lost      sourceKind = iota // err says why
	constant                    // in the instruction, or in read-only memory that it reads
	computed                    //
	onStack                     // it is the stack pointer, or the frame pointer
	external                    // the kernel or another process gave it
	fresh                       // memory has been zero since it was mapped
	unwritten                   // memory has been so since the recording began
)

// An observer hears of a cursor's way. It may end the walk by returning false.
type observer struct {
	loaded  func(*hop)
	stored  func(*hop)
	passing func(s past.Step, before *cursor) bool
	cut     func(past.Step) // the upper bytes of the value were made by extending the others
}

// maxSteps bounds the instructions through which one value is followed.
const maxSteps = 400_000

var (
	errStopped     = errors.New("the walk was ended")
	errUnexplained = errors.New("it was changed by something that cannot be followed")
)

// back follows a value through its copies.
func (w *inquiry) back(t *past.Task, c *cursor, see observer) source {
	var step past.Step
	var touches []touch
	var err error
	for ; c.steps < maxSteps; c.steps++ {
		for _, l := range c.lanes {
			if l.hop != nil && !l.hop.announced && see.loaded != nil {
				l.hop.announced = true
				see.loaded(l.hop)
			}
		}
		if first := c.lanes[0]; first.hop != nil && first.hop.load.Instruction != nil && w.readOnly(first.at) {
			return source{kind: constant, Step: first.hop.load.Step, addr: first.at}
		}
		if l := c.lanes[0]; l.kind == effect.General && step.Instruction != nil && (l.n == effect.RSP || l.n == effect.RBP && !c.saved && step.Op == x86asm.MOV && w.framed(step.PC)) {
			return source{kind: onStack, Step: step}
		}
		step, touches, err = w.lastWrite(t, c)
		if inMemory := slices.IndexFunc(c.lanes, func(l lane) bool { return l.hop != nil }); errors.Is(err, past.ErrStart) && inMemory >= 0 && c.floor == (past.Moment{}) {
			return c.unwritten(t, c.lanes[inMemory].at)
		}
		if err != nil {
			return source{err: err}
		}
		if see.passing != nil && !see.passing(step, c) {
			return source{Step: step, err: errStopped}
		}
		c.noteStore(step, touches, see)
		if made, ok := c.move(step, touches, see); ok {
			return made
		}
	}
	return source{err: past.ErrTooFar}
}

// unwritten returns the source of a value for which no write has been found, if the memory had it from the start.
func (c *cursor) unwritten(t *past.Task, addr uint64) source {
	for _, l := range c.lanes {
		if had, mapped := t.FirstByte(l.at); l.kind == effect.Memory && l.known && mapped && had != l.value {
			return source{err: errUnexplained}
		}
	}
	return source{kind: unwritten, addr: addr}
}

// A touch is a step's writing of a lane.
type touch struct {
	lane  int
	write *effect.Write // nil for a note
	byte  int           // of that write, which may be past its end if it clears the rest
}

// lastWrite finds the latest step that has written any lane. A function's own registers are first taken to be safe from what
// it calls, so that those calls need no logs. If the value then does not fit, every instruction is looked at.
func (w *inquiry) lastWrite(t *past.Task, c *cursor) (step past.Step, touches []touch, err error) {
	for trusting := true; ; trusting = false {
		q := c.search()
		if trusting && c.pc != 0 && q.Registers != 0 && q.Registers&^effect.Preserved == 0 {
			q.Owner = t.FunctionAt(c.at.Target(), c.pc)
		}
		q.Accept = func(s past.Step) bool {
			touches = c.touches(q, s, touches[:0])
			return len(touches) > 0
		}
		step, err = t.Find(q)
		if err == nil && !c.fits(step, touches) {
			err = errUnexplained
		}
		if q.Owner == nil || !errors.Is(err, errUnexplained) && !errors.Is(err, past.ErrStart) {
			c.thread = q.Thread
			return step, touches, err
		}
		c.pc = 0
	}
}

func (c *cursor) search() *past.Search {
	q := &past.Search{From: c.at, Floor: c.floor, Thread: c.thread}
	for _, l := range c.lanes {
		last := len(q.Memory) - 1
		switch {
		case l.kind != effect.Memory:
			q.Registers |= l.Bit()
		case last >= 0 && q.Memory[last].Addr+q.Memory[last].Size == l.at:
			q.Memory[last].Size++
		default:
			q.Memory = append(q.Memory, target.Range{Addr: l.at, Size: 1})
		}
	}
	if c.size == 8 && c.value%8 == 0 && c.value > 1<<16 && c.value < 1<<47 {
		q.Freed = c.value
	}
	return q
}

// touches appends the lanes that a step writes.
func (c *cursor) touches(q *past.Search, s past.Step, all []touch) []touch {
	own := q.InRegisters(s)
	if s.Note != nil {
		for i, l := range c.lanes {
			inRegister := own && s.Note.Changes&l.Bit() != 0
			if inRegister || l.kind == effect.Memory && s.Note.Writes(target.Range{Addr: l.at, Size: 1}) {
				all = append(all, touch{lane: i})
			}
		}
		return all
	}
	for j := range s.Writes {
		w := &s.Writes[j]
		if w.To.Kind != effect.Memory && (!own || w.To.Bit()&q.Registers == 0) || !s.Made(w) {
			continue
		}
		for i, l := range c.lanes {
			if at, ok := l.byteOf(s, w); ok {
				all = append(all, touch{i, w, at})
			}
		}
	}
	return all
}

// byteOf returns which of a write's bytes the lane is, if it is written.
func (l lane) byteOf(s past.Step, w *effect.Write) (int, bool) {
	if l.kind != w.To.Kind || l.kind != effect.Memory && l.n != w.To.N {
		return 0, false
	}
	at := int(l.at) - w.To.Offset
	if l.kind == effect.Memory {
		extent := s.Extent(w.To)
		if !extent.Overlaps(l.at, 1) {
			return 0, false
		}
		at = int(l.at-extent.Addr) % w.To.Size
	}
	switch {
	case at < 0 || at >= w.To.Size:
		return at, at > 0 && w.Clears
	case s.MaskedOut(at):
		return at, s.Zeroing
	case w.Op == effect.Copy:
		from, _ := w.Pick(at)
		return at, from != effect.Kept
	}
	return at, true
}

// fits reports whether a step has left in the general registers what the lanes are known to hold.
func (c *cursor) fits(s past.Step, touches []touch) bool {
	return s.Note != nil || !slices.ContainsFunc(touches, func(t touch) bool {
		l := c.lanes[t.lane]
		result, logged := s.Result(l.n)
		return l.kind == effect.General && l.known && logged && byte(result>>(8*l.at)) != l.value
	})
}

// noteStore ends the hops whose memory a step has written.
func (c *cursor) noteStore(s past.Step, touches []touch, see observer) {
	for _, t := range touches {
		l := c.lanes[t.lane]
		if l.hop == nil || l.hop.store != nil {
			continue
		}
		if l.hop.store = (&access{Step: s, addr: l.at}); s.Note == nil {
			l.hop.store = accessOf(s, t.write.To, l.at)
		}
		if see.stored != nil {
			see.stored(l.hop)
		}
	}
}

// move takes the cursor to just before a step. If that has made any of the lanes, it returns it as the source.
func (c *cursor) move(s past.Step, touches []touch, see observer) (_ source, made bool) {
	c.at = s.At
	if s.Note != nil {
		return c.moveByKernel(s, touches)
	}
	var dropped []touch
	moved, read := slices.Clone(c.lanes), (*hop)(nil)
	for _, t := range touches {
		from, at := effect.Zero, 0
		switch w := t.write; {
		case t.byte >= w.To.Size || s.MaskedOut(t.byte):
		case w.Op == effect.Constant:
			return source{kind: constant, Step: s, write: w, byte: t.byte}, true
		case w.Op == effect.Unknown, w.Op == effect.Copy && w.From[0].Kind == effect.Elsewhere:
			return source{Step: s, err: errUnfollowed(s)}, true
		case w.Op != effect.Copy:
			return source{kind: computed, Step: s, write: w, byte: t.byte}, true
		default:
			from, at = w.Pick(t.byte)
		}
		if from == effect.Sign && len(dropped) == len(c.lanes)-1 { // all that is left of the value is a sign
			from, moved[t.lane].known = 0, false
		}
		if from < 0 {
			dropped = append(dropped, t)
			continue
		}
		read = c.moveLane(&moved[t.lane], s, t.write, t.write.From[from], at, read)
	}
	if len(dropped) == len(c.lanes) {
		return source{kind: constant, Step: s, write: dropped[0].write}, true
	}
	if len(dropped) > 0 && see.cut != nil {
		see.cut(s)
	}
	c.lanes = c.lanes[:0]
	for i, l := range moved {
		if !slices.ContainsFunc(dropped, func(t touch) bool { return t.lane == i }) {
			c.lanes = append(c.lanes, l)
		}
	}
	c.changeHands(s, touches[0].write)
	return source{}, false
}

// moveLane puts a lane at a byte of the operand that it was copied from, and returns the hop by which the step has read memory, if it has.
func (c *cursor) moveLane(l *lane, s past.Step, w *effect.Write, from effect.Operand, at int, read *hop) *hop {
	if from.Kind != effect.Memory {
		l.kind, l.n, l.at, l.hop = from.Kind, from.N, uint64(from.Offset+at), nil
		return read
	}
	addr := s.Address(from.N) + uint64(at)
	if s.Inst.Repeats && l.kind == effect.Memory {
		shift, written := s.Address(w.To.N)-s.Address(from.N), s.Extent(w.To)
		if addr = l.at - shift; written.Overlaps(addr, 1) && shift < written.Size && shift != 0 && written.Addr == s.Address(w.To.N) {
			addr = written.Addr - shift + (l.at-written.Addr)%shift // it has copied its own output
		}
	}
	if read == nil {
		read = c.hopNear(s, addr)
	}
	if read == nil {
		read = &hop{load: accessOf(s, from, addr), value: c.value, size: c.size}
	}
	l.kind, l.n, l.at, l.hop = effect.Memory, 0, addr, read
	return read
}

// hopNear returns the hop by which the same instruction has read the value's other bytes, as a loop over bytes does, or nil.
func (c *cursor) hopNear(s past.Step, addr uint64) *hop {
	for _, l := range c.lanes {
		if h := l.hop; h != nil && h.load.Instruction == s.Instruction && h.store == nil && h.load.addr-addr+8 < 16 {
			return h
		}
	}
	return nil
}

// changeHands notes whose registers the value is in, now that a step has copied it.
func (c *cursor) changeHands(s past.Step, w *effect.Write) {
	if slices.ContainsFunc(c.lanes, func(l lane) bool { return l.kind != effect.Memory }) && s.Thread != c.thread {
		c.thread = s.Thread
	}
	switch {
	case (s.Op == x86asm.POP || s.Op == x86asm.LEAVE) && w.To.Bit()&effect.Preserved != 0:
		c.saved = true
	case s.Op == x86asm.PUSH && c.saved:
		c.saved = false
	default:
		c.pc, c.saved = s.PC, false
	}
}

func (c *cursor) moveByKernel(s past.Step, touches []touch) (_ source, made bool) {
	n := s.Note
	for _, t := range touches {
		l := &c.lanes[t.lane]
		written := slices.ContainsFunc(n.Written, func(r target.Range) bool { return r.Overlaps(l.at, 1) })
		switch {
		case l.kind != effect.Memory:
			return source{kind: external, Step: s}, true
		case n.Saved.Overlaps(l.at, 1):
			l.kind, l.n, l.at, l.hop = effect.Vector, int(l.at-n.Saved.Addr)/16, (l.at-n.Saved.Addr)%16, nil
			c.thread, c.pc = n.Thread, 0
			continue
		case written && n.Saved.Size != 0:
			return source{err: errors.New("it is what the dynamic linker had left on the stack")}, true
		case written:
			return source{kind: external, Step: s, addr: l.at}, true
		case n.Moved == 0 && l.known && l.value != 0:
			return source{err: errUnexplained}, true
		case n.Moved == 0:
			return source{kind: fresh, Step: s, addr: l.at}, true
		}
		l.at += n.Moved - n.Mapped.Addr
	}
	return source{}, false
}
