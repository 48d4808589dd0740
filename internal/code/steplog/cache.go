// Package steplog runs a copy of an x86-64 process through translated code that logs each instruction: its addresses, the
// integers that it computes with, and its results. The process comes to the same registers and memory as by its own code.
package steplog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math/bits"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// base is where our memory goes: far from all that a program is likely to map.
const base = 0x6b00_0000_0000

// A block has so many instructions at most, and so many blocks are translated at once.
const maxBlock, maxUnit = 48, 24

// A Cache is the translations of a program's code. They are made once, and put in one copy after another.
type Cache struct {
	// Marked says which instructions are. It must always give the same for the same code.
	Marked func(pc uint64) bool

	// Own says which code a recording has added. No list of mappings shows that, and it never changes.
	Own func(pc uint64) bool

	runtime
	host target.Shelter

	blocks   []*Block // by their numbers, which logs go on using whatever becomes of the code
	prefixes map[prefix]*Block

	translations
}

// translations is what is dropped when the code changes.
type translations struct {
	pages    map[uint64][]byte // the code that they were made from
	runnable []target.Range    // in the present host, as far as is known

	starts map[uint64]*Block
	within map[uint64][]*Block // by the address of each of their instructions
	posted map[uint64]bool
	spots  map[uint64]spot
	stubs  map[uint64][]uint64 // that lead to an address with no translation

	code, table []byte
}

type prefix struct {
	*Block
	length int
}

// Block returns the one whose number ends a record.
func (c *Cache) Block(number uint64) *Block { return c.blocks[number] }

func (c *Cache) number(b *Block) *Block {
	b.number, c.blocks = len(c.blocks), append(c.blocks, b)
	return b
}

// prefix returns the block that has the first instructions of another.
func (c *Cache) prefix(of *Block, length int) *Block {
	key := prefix{of, length}
	if c.prefixes[key] == nil {
		b := &Block{}
		for _, in := range of.Instructions[:length] {
			b.include(in)
		}
		c.prefixes[key] = c.number(b)
	}
	return c.prefixes[key]
}

func (c *Cache) reset() {
	c.translations = translations{pages: map[uint64][]byte{}, starts: map[uint64]*Block{}, within: map[uint64][]*Block{}, posted: map[uint64]bool{},
		spots: map[uint64]spot{}, stubs: map[uint64][]uint64{}, table: make([]byte, 16*(tableSlots+tableSlack))}
}

// install puts the translations in a copy of the process, unless its code is not what they were made from.
func (c *Cache) install(host target.Shelter) error {
	at, err := host.Shelter(base, size, target.Range{Addr: guardAt, Size: size - guardAt})
	if err != nil {
		return err
	}
	if at != base {
		return errors.New("the program uses the addresses that are needed to follow it")
	}
	c.host, c.runnable = host, nil
	if c.prefixes == nil {
		c.prefixes = map[prefix]*Block{}
	}
	if c.pages == nil || !c.current() {
		c.reset()
	}
	code, r, err := assemble(base)
	c.runtime = r
	return errors.Join(err, host.Write(base, code), c.upload())
}

func (c *Cache) upload() error {
	return errors.Join(c.host.Write(base+tableAt, c.table), c.host.Write(base+cacheAt, c.code))
}

// current reports whether the host has the code that was translated.
func (c *Cache) current() bool {
	now := make([]byte, target.PageSize)
	for start, page := range c.pages {
		if c.host.Read(start, now) != nil || !bytes.Equal(page, now) {
			return false
		}
	}
	return true
}

// Changed says that the process's memory has been mapped afresh or written in a range, by something other than its code.
func (c *Cache) Changed(r target.Range) error {
	if !slices.ContainsFunc(c.runnable, func(o target.Range) bool { return o.Overlaps(r.Addr, r.Size) }) && c.runnable != nil {
		return nil
	}
	c.runnable = nil
	for start := range c.pages {
		if r.Overlaps(start, target.PageSize) {
			posted := c.posted
			c.reset()
			c.posted = posted
			return c.upload()
		}
	}
	c.listRunnable()
	return nil
}

func (c *Cache) listRunnable() {
	mappings, _ := c.host.Mappings() // if it has been killed, running it fails
	c.runnable = []target.Range{}
	for _, m := range mappings {
		if m.Exec {
			c.runnable = append(c.runnable, m.Range())
		}
	}
}

// page returns one of code, or nil.
func (c *Cache) page(start uint64) []byte {
	if page := c.pages[start]; page != nil {
		return page
	}
	holds := func(r target.Range) bool { return r.Overlaps(start, 1) }
	if !slices.ContainsFunc(c.runnable, holds) {
		c.listRunnable()
	}
	page := make([]byte, target.PageSize)
	if !slices.ContainsFunc(c.runnable, holds) || c.host.Read(start, page) != nil {
		return nil
	}
	c.pages[start] = page
	return page
}

// decode returns the instruction at an address, or nil if there is no code. Its Effect is nil if it cannot be run here.
func (c *Cache) decode(pc uint64) *Instruction {
	start := pc &^ (target.PageSize - 1)
	code := make([]byte, x86.MaxLen)
	if c.Own == nil || !c.Own(pc) || c.host.Read(pc, code) != nil {
		if code = c.page(start); code == nil {
			return nil
		}
		if code = code[pc-start:]; len(code) < x86.MaxLen {
			code = slices.Concat(code, c.page(start+target.PageSize))
		}
	}
	in := &Instruction{PC: pc, Marked: c.Marked != nil && c.Marked(pc)}
	var err error
	if in.Inst, err = x86.Decode(code, pc, 64); err != nil {
		return in
	}
	in.code = code[:in.Len]
	if e, known := effect.Of(in.Inst, code); known && !x86.ReadsProcessor(code) && !in.Kernel && canTranslate(in.Inst, e) {
		in.Effect = e
	}
	return in
}

func canTranslate(in x86.Inst, e *effect.Effect) bool {
	if in.Flow == x86.Other {
		return e.Op == x86asm.JRCXZ || e.Op == x86asm.JECXZ || e.Op == x86asm.LOOP
	}
	return e.Jump.Kind == effect.General || e.Jump.Kind == effect.Memory || !in.Indirect && in.Flow != x86.CallIndirect && (!in.Ends || in.Flow == x86.Jump)
}

// blockAt returns the one that starts at an address, or nil if there is no code.
func (c *Cache) blockAt(pc uint64) *Block {
	if b := c.starts[pc]; b != nil {
		return b
	}
	b, free := &Block{}, uint16(0xff00) // no instruction uses these without naming them
	for at := pc; len(b.Instructions) < maxBlock; {
		in := c.decode(at)
		if at == pc && in != nil && in.Effect == nil {
			b.Instructions = []*Instruction{in}
		}
		if in == nil || in.Effect == nil || bits.OnesCount16(free&^uint16(in.Mentions)) < 2 {
			break
		}
		b.add(in)
		free, at = free&^uint16(in.Mentions), at+uint64(in.Len)
		if in.Ends || in.Flow != x86.Plain && in.Flow != x86.Nop {
			break
		}
	}
	if b.Instructions == nil {
		return nil
	}
	b.free = []int{bits.TrailingZeros16(free), bits.Len16(free) - 1}
	for _, in := range b.Instructions {
		c.within[in.PC] = append(c.within[in.PC], b)
	}
	c.starts[pc] = c.number(b)
	return b
}

// entry returns the translation of the code at an address, or 0 if there is no code.
func (c *Cache) entry(pc uint64) (uint64, error) {
	first := c.blockAt(pc)
	if first == nil {
		return 0, nil
	}
	if first.heads != nil {
		return first.heads[0], nil
	}
	blocks := []*Block{first}
	for i := 0; i < len(blocks); i++ {
		for _, next := range blocks[i].successors() {
			if len(blocks) == maxUnit {
				break
			}
			if b := c.blockAt(next); b != nil && b.heads == nil && !slices.Contains(blocks, b) {
				blocks = append(blocks, b)
			}
		}
	}
	if err := c.translate(blocks); err != nil {
		return 0, err
	}
	return first.heads[0], nil
}

func (b *Block) successors() (pcs []uint64) {
	last := b.Instructions[len(b.Instructions)-1]
	if !last.Ends && last.Len != 0 {
		pcs = append(pcs, last.PC+uint64(last.Len))
	}
	if last.Target != 0 {
		pcs = append(pcs, last.Target)
	}
	return pcs
}

var errCacheFull = errors.New("the program runs more code than can be translated")

// translate adds some blocks to the cache, in place of any translations that they had.
func (c *Cache) translate(blocks []*Block) error {
	start := base + cacheAt + uint64(len(c.code))
	u := &unit{emitter: emitter{x.New(start), base}, cache: c, heads: map[uint64]x.Label{}, exits: map[uint64]x.Label{}, spots: map[x.Label]spot{}}
	for _, b := range blocks {
		u.heads[b.Instructions[0].PC] = u.NewLabel()
	}
	for _, b := range blocks {
		u.emitBlock(b)
	}
	for _, pc := range slices.Sorted(maps.Keys(u.exits)) {
		u.emitStub(pc)
	}
	code, err := u.Assemble()
	if err != nil {
		return err
	}
	if cacheAt+len(c.code)+len(code) > bufferAt {
		return errCacheFull
	}
	c.code = append(c.code, code...)
	err = c.host.Write(start, code)
	for label, s := range u.spots {
		c.spots[u.Addr(label)] = s
	}
	for pc, label := range u.exits {
		c.stubs[pc] = append(c.stubs[pc], u.Addr(label))
	}
	for _, b := range blocks {
		err = errors.Join(err, c.link(b, u.Addr(u.heads[b.Instructions[0].PC])))
	}
	return err
}

// link sends all that leads to a block to its new translation.
func (c *Cache) link(b *Block, head uint64) (err error) {
	pc := b.Instructions[0].PC
	for _, from := range append(c.stubs[pc], b.heads...) {
		jump, _ := x86.AppendJump(nil, from, head, 64) // all of the cache is near
		copy(c.code[from-base-cacheAt:], jump)
		err = errors.Join(err, c.host.Write(from, jump))
	}
	delete(c.stubs, pc)
	if b.heads = append(b.heads, head); len(b.heads) > 1 {
		return err
	}
	at := 16 * (pc % tableSlots)
	for binary.LittleEndian.Uint64(c.table[at:]) != 0 {
		at += 16
	}
	if int(at)+32 > len(c.table) {
		return errCacheFull
	}
	binary.LittleEndian.PutUint64(c.table[at:], -pc)
	binary.LittleEndian.PutUint64(c.table[at+8:], head)
	return errors.Join(err, c.host.Write(base+tableAt+at, c.table[at:at+16]))
}

// setPosted says whether the translations of an instruction are to look at the posts.
func (c *Cache) setPosted(pc uint64, posted bool) error {
	if c.posted[pc] == posted {
		return nil
	}
	if c.posted[pc] = posted; !posted {
		delete(c.posted, pc)
	}
	blocks := slices.DeleteFunc(slices.Clone(c.within[pc]), func(b *Block) bool { return b.heads == nil })
	if len(blocks) == 0 {
		return nil
	}
	return c.translate(blocks)
}
