package steplog

import (
	"math/bits"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/target"
)

// A log is records, one for each run of a block. A record has the words of each instruction, and ends in the block's number, so it is read backwards.

// A Block is instructions that run one after another. Which they are depends only on where it starts.
type Block struct {
	Instructions []*Instruction
	Words        int // in its record

	Changes effect.Set // with Calling and Running
	Marked  bool       // one of its instructions is

	number int
	stores []store
	free   []int // two general registers that it does not use

	heads []uint64 // of its translations, the latest last
}

// Calling is among the Changes of a block that ends in a call or a return, or that is Marked. Running is among those of all.
const Calling, Running effect.Set = 1 << 63, 1 << 62

// A store is where a record has an address that is written to. Its size is 0 if that is not fixed.
type store struct {
	word int
	size uint64
}

// An Instruction is one of a Block.
type Instruction struct {
	PC uint64
	x86.Inst
	*effect.Effect

	// Marked says that it is the first of a function whose arguments are logged.
	Marked bool

	code   []byte
	inputs []effect.Operand

	// Where its words are in the record.
	marksAt, addressesAt, inputsAt, choiceAt, resultsAt, end int
}

// markedRegisters are those that are logged before a Marked instruction.
var markedRegisters = []int{effect.RSP, effect.RDI, effect.RSI, effect.RDX}

// results returns the general registers that are logged afterwards.
func (in *Instruction) results() uint16 {
	if in.Op == x86asm.RET {
		return 1 << effect.RAX
	}
	return uint16(in.Changes) &^ (1 << effect.RSP)
}

// accesses returns the addresses that are logged.
func (in *Instruction) accesses() []x86.Access {
	if in.Op == x86asm.LEA {
		return nil
	}
	return in.Addresses
}

// findInputs lists the integers from which it computes one, and the indexes of its addresses.
func (in *Instruction) findInputs() {
	add := func(o effect.Operand) {
		if o.Kind == effect.General {
			o.Offset, o.Size = 0, 8
		}
		loadable := o.Kind == effect.Memory && !in.Inst.Repeats && o.Size <= 8 && bits.OnesCount(uint(o.Size)) == 1
		if (o.Kind == effect.General || loadable) && !slices.Contains(in.inputs, o) {
			in.inputs = append(in.inputs, o)
		}
	}
	for _, a := range in.accesses() {
		if a.Index != x86.None {
			add(effect.Operand{Kind: effect.General, N: a.Index})
		}
	}
	for _, w := range in.Writes {
		integer := w.To.Kind == effect.General && w.To.N != effect.RSP || w.To.Kind == effect.Memory
		if integer && w.Op != effect.Copy {
			for _, o := range w.From {
				add(o)
			}
		}
	}
}

// add appends an instruction, and gives it its words.
func (b *Block) add(in *Instruction) {
	in.findInputs()
	at := max(b.Words-1, 0)
	take := func(n int) int {
		at += n
		return at - n
	}
	if in.Marked {
		in.marksAt = take(len(markedRegisters))
	}
	in.addressesAt, in.inputsAt = take(len(in.accesses())), take(len(in.inputs))
	if in.Masked != 0 || in.Conditional() {
		in.choiceAt = take(1)
	}
	in.resultsAt = take(bits.OnesCount16(in.results()))
	in.end = at
	b.include(in)
}

func (b *Block) include(in *Instruction) {
	b.Instructions, b.Words = append(b.Instructions, in), in.end+1
	b.Changes, b.Marked = b.Changes|in.Changes|Running, b.Marked || in.Marked
	if in.Marked || in.Op == x86asm.CALL || in.Op == x86asm.RET {
		b.Changes |= Calling
	}
	for _, w := range in.Writes {
		if w.To.Kind != effect.Memory {
			continue
		}
		s := store{in.addressesAt + w.To.N, uint64(w.To.Size)}
		if in.Inst.Repeats {
			s.size = 0
		}
		b.stores = append(b.stores, s)
	}
}

// MayWrite reports whether a run of the block, which left a record, may have written to some bytes.
func (b *Block) MayWrite(record []uint64, r target.Range) bool {
	for _, s := range b.stores {
		if addr := record[s.word]; s.size == 0 || addr-r.Addr < r.Size || r.Addr-addr < s.size {
			return true
		}
	}
	return false
}

// A Filter says which records matter: those that have any of some Changes, or may write to some memory.
type Filter struct {
	Changes effect.Set
	Memory  []target.Range
}

// Skip returns a log without the records at its end that do not matter. It stops at any word that is not the number of a block.
func (c *Cache) Skip(log []uint64, f Filter) []uint64 {
	blocks, end := c.blocks, len(log)
	for end > 0 && log[end-1] < uint64(len(blocks)) {
		b := blocks[log[end-1]]
		if b.Changes&f.Changes != 0 {
			break
		}
		for i := 0; len(b.stores) > 0 && i < len(f.Memory); i++ {
			if b.MayWrite(log[end-b.Words:end], f.Memory[i]) {
				return log[:end]
			}
		}
		end -= b.Words
	}
	return log[:end]
}

// A Step is one run of an instruction.
type Step struct {
	*Instruction
	Record []uint64
}

// Address returns one of the instruction's Addresses.
func (s Step) Address(n int) uint64 { return s.Record[s.addressesAt+n] }

// Extent returns the bytes that an operand in memory stood for.
func (s Step) Extent(o effect.Operand) target.Range {
	r := target.Range{Addr: s.Address(o.N), Size: uint64(o.Size)}
	if !s.Inst.Repeats {
		return r
	}
	end, _ := s.Result(s.Addresses[o.N].Base)
	if end < r.Addr { // it has gone downwards
		return target.Range{Addr: end + r.Size, Size: r.Addr - end}
	}
	return target.Range{Addr: r.Addr, Size: end - r.Addr}
}

// Input returns the value that an operand had, if that was logged.
func (s Step) Input(o effect.Operand) (uint64, bool) {
	if o.Kind == effect.Immediate {
		return uint64(o.Value), true
	}
	i := slices.IndexFunc(s.inputs, func(in effect.Operand) bool { return in.Kind == o.Kind && in.N == o.N })
	if i < 0 {
		return 0, false
	}
	return s.Record[s.inputsAt+i] >> (8 * o.Offset) & (1<<(8*o.Size) - 1), true
}

// Result returns what a general register held afterwards, if the instruction may change it. A return gives rax.
func (s Step) Result(n int) (uint64, bool) {
	all := s.results()
	if all>>n&1 == 0 {
		return 0, false
	}
	return s.Record[s.resultsAt+bits.OnesCount16(all&(1<<n-1))], true
}

// Arguments returns the stack pointer and the first three arguments at a Marked instruction.
func (s Step) Arguments() (sp uint64, args [3]uint64) {
	return s.Record[s.marksAt], [3]uint64(s.Record[s.marksAt+1:])
}

// Made reports whether one of the instruction's writes was made.
func (s Step) Made(w *effect.Write) bool {
	return w.When == effect.Always || (s.Record[s.choiceAt]&1 != 0) == (w.When == effect.IfTrue)
}

// MaskedOut reports whether a mask has kept a byte of the result from being written.
func (s Step) MaskedOut(i int) bool {
	return s.Masked != 0 && s.Record[s.choiceAt]>>(i/s.Element)&1 == 0
}
