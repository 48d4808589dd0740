package steplog

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
)

// A Run is the making of one log.
type Run struct {
	*Cache

	// Words is the log, unless Discard is set. Length is how many words it has had, and Limit how many it may have.
	Words         []uint64
	Discard       bool
	Length, Limit int

	task  target.Task
	posts []Post
	start uint64 // of what is in the buffer

	// held is the post at which the task has stopped, if it has, and resume where it goes on from there.
	held   *spot
	resume uint64
}

// A Post is a reason to stop before an instruction: a counter that each arrival lowers has come to 0, or else the state is as given.
type Post struct {
	PC      uint64
	Counter int

	// State, if it is set, takes the counter's place. The registers in Ignored may differ.
	State   *target.Context
	Ignored effect.Set
	Memory  map[uint64]uint64
}

// A Stop is why the task is no longer running. Its registers are the program's own.
type Stop struct {
	Kind StopKind
	PC   uint64 // of the instruction

	Needs int // the words of the record for which it is Full
}

// A StopKind says what has happened.
type StopKind uint8

// The kinds of Stop.
const (
	Full    StopKind = iota // the next record would pass the limit
	Posted                  // the record that was being made is in the log only after Leave
	Called                  // it has started a system call, which has not been made
	Faulted                 // or it has trapped
	NoCode                  // it has jumped to where there is none
	Refused                 // the instruction reads the processor's clock or state, or is not known
)

// Start prepares for a log of a copy.
func (c *Cache) Start(host target.Shelter) (*Run, error) {
	r := &Run{Cache: c, Limit: math.MaxInt}
	return r, r.Move(host)
}

// Move goes on in another copy.
func (r *Run) Move(host target.Shelter) error {
	if err := r.install(host); err != nil {
		return err
	}
	r.posts = nil
	for _, pc := range slices.Sorted(maps.Keys(r.posted)) {
		if err := r.setPosted(pc, false); err != nil {
			return err
		}
	}
	return nil
}

// Note adds a word of the caller's to the log.
func (r *Run) Note(word uint64) {
	if r.Length++; !r.Discard {
		r.Words = append(r.Words, word)
	}
}

func (r *Run) set(n int, values ...uint64) error {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // words have a fixed size
	return r.host.Write(base+wordsAt+8*uint64(n), data)
}

// words returns the first of them, up to the registers.
func (r *Run) words() (words [registers]uint64, err error) {
	return words, r.host.Read(base+wordsAt, bytesOf(words[:]))
}

func bytesOf(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}

// SetCounters says at which arrival from now on each is to stop the task.
func (r *Run) SetCounters(arrivals [Counters]int) error {
	var words [Counters]uint64
	for i, n := range arrivals {
		words[i] = uint64(n)
	}
	return r.set(counters, words[:]...)
}

// Counted returns what the counters have come down to.
func (r *Run) Counted() (left [Counters]int, err error) {
	words, err := r.words()
	for i := range left {
		left[i] = int(words[counters+i])
	}
	return left, err
}

// SetPosts replaces them.
func (r *Run) SetPosts(posts []Post) error {
	if len(posts)+len(r.posts) == 0 {
		return nil
	}
	r.posts = posts
	table, pairs := []uint64{}, []uint64{}
	pairsAt := base + postsAt + postSize*uint64(len(posts)+1)
	for _, p := range posts {
		counter, first := base+wordsAt+8*uint64(counters+p.Counter), pairsAt+8*uint64(len(pairs))
		if p.State != nil {
			counter, pairs = 0, p.appendPairs(pairs)
		}
		table = append(table, p.PC, counter, first, pairsAt+8*uint64(len(pairs)))
		if err := r.setPosted(p.PC, true); err != nil {
			return err
		}
	}
	data := bytesOf(slices.Concat(table, make([]uint64, postSize/8), pairs))
	if len(data) > tableAt-postsAt {
		return errors.New("there are too many places to look out for")
	}
	return r.host.Write(base+postsAt, data)
}

func (p *Post) appendPairs(pairs []uint64) []uint64 {
	const firstVector = 160 // as xsave has them
	at := func(n int) uint64 { return base + wordsAt + 8*uint64(registers+n) }
	for n, number := range x86.Numbers {
		if p.Ignored>>n&1 == 0 {
			pairs = append(pairs, at(n), p.State.Values[number])
		}
	}
	for n := range 16 {
		pairs = append(pairs, at(16+n), binary.LittleEndian.Uint64(p.State.Vectors[firstVector+16*n:]))
	}
	for addr, v := range p.Memory {
		pairs = append(pairs, addr, v)
	}
	return pairs
}

// Go runs the holder of the copy from its pc, or on from a post.
func (r *Run) Go(task target.Task) (Stop, error) {
	const threadPointer = 58
	r.task = task
	regs, err := task.Regs()
	if err != nil {
		return Stop{}, err
	}
	if r.held != nil {
		r.held = nil
		return r.runFrom(r.resume)
	}
	pc := regs.Values[arch.AMD64.PC]
	entry, err := r.entry(pc)
	if entry == 0 {
		return Stop{Kind: NoCode, PC: pc}, err
	}
	r.start = r.room()
	if err := r.set(filled, r.start, regs.Values[threadPointer]); err != nil {
		return Stop{}, err
	}
	return r.runFrom(entry)
}

// room returns from where to fill the buffer, so that a record which would pass the limit meets the guard.
func (r *Run) room() uint64 {
	return base + guardAt - 8*uint64(min(r.Limit-r.Length, (guardAt-bufferAt)/8))
}

// setRegisters sets the pc, and some others by their encoding.
func (r *Run) setRegisters(pc uint64, others map[int]uint64) error {
	var c target.Context
	c.Set(arch.AMD64.PC, pc)
	for n, v := range others {
		c.Set(x86.Numbers[n], v)
	}
	return r.task.SetContext(&c)
}

func (r *Run) runFrom(addr uint64) (Stop, error) {
	if err := r.setRegisters(addr, nil); err != nil {
		return Stop{}, err
	}
	for {
		mishap, err := r.host.RunAlone(time.Second)
		if err != nil {
			return Stop{}, err
		}
		if mishap.Kind == target.Paused {
			continue
		}
		stop, stopped, err := r.attend(mishap)
		if stopped || err != nil {
			return stop, err
		}
	}
}

// attend sees to whatever has stopped the translated code, and reports whether the caller is to hear of it.
func (r *Run) attend(mishap target.Mishap) (_ Stop, stopped bool, err error) {
	regs, err := r.task.Regs()
	if err != nil {
		return Stop{}, false, err
	}
	words, err := r.words()
	if err != nil {
		return Stop{}, false, err
	}
	at := regs.Values[arch.AMD64.PC]
	switch at {
	case r.missed:
		entry, err := r.entry(words[wanted])
		if entry != 0 || err != nil {
			return Stop{}, false, errors.Join(err, r.setRegisters(entry, nil))
		}
		return Stop{Kind: NoCode, PC: words[wanted]}, true, errors.Join(r.drain(words[filled]), r.setRegisters(words[wanted], nil))
	case r.arrived:
		r.held, r.resume = new(r.spots[words[onward]]), at
		return Stop{Kind: Posted, PC: words[wanted]}, true, r.setRegisters(words[wanted], nil)
	}
	s, known := r.spots[at]
	if !known {
		return Stop{}, false, fmt.Errorf("the code that follows the program has stopped at %#x, with signal %d", at, mishap.Signal)
	}
	if s.kind == atKernel {
		stop, err := r.leaveKernel(s, mishap)
		return stop, true, errors.Join(err, r.drain(words[filled]))
	}
	own := map[int]uint64{s.block.free[0]: words[savedFirst], s.block.free[1]: words[savedSecond]}
	if s.lent != 0 {
		own[s.lent] = words[borrowed]
	}
	pc := s.block.Instructions[s.index].PC
	if err := r.cut(s, words[filled]); err != nil {
		return Stop{}, false, err
	}
	switch {
	case s.kind == inBlock:
		return Stop{Kind: Faulted, PC: pc}, true, r.setRegisters(pc, own)
	case r.Length+s.block.Words > r.Limit:
		return Stop{Full, pc, s.block.Words}, true, r.setRegisters(pc, own)
	}
	r.start = r.room()
	return Stop{}, false, errors.Join(r.set(filled, r.start), r.setRegisters(s.block.heads[0], own))
}

// leaveKernel gives the task the registers that it would have after an instruction that has a block to itself.
func (r *Run) leaveKernel(s spot, mishap target.Mishap) (Stop, error) {
	in := s.block.Instructions[0]
	after := in.PC + uint64(in.Len*s.index)
	switch {
	case !in.Kernel:
		return Stop{Kind: Refused, PC: in.PC}, r.setRegisters(in.PC, nil)
	case mishap.Kind != target.Called:
		return Stop{Kind: Faulted, PC: after}, r.setRegisters(after, nil)
	}
	own := map[int]uint64{effect.RAX: mishap.Number}
	if in.code[0] == 0x0f {
		own[effect.RCX] = after
	}
	return Stop{Kind: Called, PC: in.PC}, r.setRegisters(after, own)
}

// drain takes the buffer's words into the log.
func (r *Run) drain(end uint64) error {
	n := int(end-r.start) / 8
	from := r.start
	r.Length, r.start = r.Length+n, end
	if r.Discard || n == 0 {
		return nil
	}
	r.Words = slices.Grow(r.Words, n)[:len(r.Words)+n]
	return r.host.Read(from, bytesOf(r.Words[len(r.Words)-n:]))
}

// cut is drain, with a record of the instructions that have run in a block that is left half way.
func (r *Run) cut(s spot, end uint64) error {
	if s.index == 0 {
		return r.drain(end)
	}
	ran := r.prefix(s.block, s.index)
	err := r.drain(end + 8*uint64(ran.Words-1))
	r.Note(uint64(ran.number))
	return err
}

// Leave ends the record that was being made at a post, so that the task can be changed. That arrival is not counted.
func (r *Run) Leave() error {
	s := r.held
	r.held = nil
	words, err := r.words()
	if err != nil {
		return err
	}
	for _, p := range r.posts {
		if p.State == nil && p.PC == words[wanted] {
			words[counters+p.Counter]++
		}
	}
	return errors.Join(r.set(counters, words[counters:]...), r.cut(*s, words[filled]))
}

// Repeat runs some rounds of the string instruction that the task is at, and leaves it there. It uses the posts and a counter.
func (r *Run) Repeat(in *Instruction, rounds uint64, counter int) error {
	regs, err := r.task.Regs()
	if err != nil {
		return err
	}
	left, limit := regs.Values[x86.Numbers[effect.RCX]]-rounds, r.Limit
	r.Limit = math.MaxInt
	defer func() { r.Limit = limit }()
	err = errors.Join(r.setRegisters(in.PC, map[int]uint64{effect.RCX: rounds}), r.set(counters+counter, 1),
		r.SetPosts([]Post{{PC: in.PC + uint64(in.Len), Counter: counter}}))
	if err != nil {
		return err
	}
	if stop, err := r.Go(r.task); err != nil || stop.Kind != Posted {
		return cmp.Or(err, fmt.Errorf("the instruction at %#x cannot be run half way", in.PC))
	}
	return errors.Join(r.Leave(), r.setRegisters(in.PC, map[int]uint64{effect.RCX: left}))
}

// InstructionAt returns the one at an address, or nil if it cannot be translated.
func (c *Cache) InstructionAt(pc uint64) *Instruction {
	if in := c.decode(pc); in != nil && in.Effect != nil {
		return in
	}
	return nil
}
