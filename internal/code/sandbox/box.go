// Package sandbox calls an x86-64 program's functions inside a copy of it, on a stack and in memory that the program does not know of.
//
// The code can run as it is. Or it is translated, an instruction at a time, into code that logs what it reads, or that
// logs what it writes and takes all of that back. The last lets a replay call a function at each hit with no stop.
package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/target"
)

// A Mode says how a sandbox runs code.
type Mode uint8

// The modes.
const (
	Native   Mode = iota
	Observed      // its reads are logged
	Undone        // its writes are taken back, and it makes no system calls
)

// Options say what a Box is to do with some functions, by their addresses.
type Options struct {
	// Stops end a call, with their names.
	Stops map[uint64]string

	// Unobserved run as they are, with all that they call.
	Unobserved map[uint64]bool

	// Read hears of each read that is observed.
	Read func(addr uint64, size int)
}

// A Box is a sandbox in a process.
type Box struct {
	Options
	runtime

	host target.Shelter
	base uint64
	mode Mode

	scratchUsed  uint64
	cacheUsed    uint64
	translations map[uint64]uint64
	slots        map[uint64]bool     // of the table, that are taken
	exits        map[uint64][]uint64 // that lead to an address with no translation
	stops        map[uint64]uint64   // the program's addresses for the traps in the cache, by the address after each
	hasVectors   bool
	literals     map[string]uint64
}

// Base is where a sandbox is put if there is room: far from all that a program is likely to map.
const Base = 0x6a00_0000_0000

// New makes a sandbox in a copy of a process.
func New(host target.Shelter, mode Mode) (*Box, error) {
	base, err := host.Shelter(Base, Size, target.Range{Addr: guardAt, Size: stackAt - guardAt})
	if err != nil {
		return nil, fmt.Errorf("there is no room to run the check: %w", err)
	}
	b := &Box{host: host, base: base, mode: mode, translations: map[uint64]uint64{}, slots: map[uint64]bool{},
		exits: map[uint64][]uint64{}, stops: map[uint64]uint64{}, literals: map[string]uint64{}}
	code, r, err := assemble(base, mode)
	if err != nil {
		return nil, err
	}
	b.runtime = r
	return b, host.Write(base, code)
}

// Extent returns all of its addresses.
func (b *Box) Extent() target.Range { return target.Range{Addr: b.base, Size: Size} }

// Images returns the part that is the caller's, for code and data.
func (b *Box) Images() target.Range {
	return target.Range{Addr: b.base + imagesAt, Size: Size - imagesAt}
}

func (b *Box) cache() target.Range {
	return target.Range{Addr: b.base + cacheAt, Size: logAt - cacheAt}
}

// Stub returns the address of one of a few functions that do nothing.
func (b *Box) Stub(n int) uint64 { return b.base + stubSize*uint64(n) }

// Literal returns the address of some constant data.
func (b *Box) Literal(data string) (addr uint64, err error) {
	if b.literals[data] == 0 {
		b.literals[data], err = b.Scratch([]byte(data))
	}
	return b.literals[data], err
}

// Scratch returns the address of a copy of some data, which a call may change. That depends only on the sizes so far.
func (b *Box) Scratch(data []byte) (uint64, error) {
	const alignment = 64
	at := scratchAt + b.scratchUsed
	if at+uint64(len(data)) > cacheAt {
		return 0, fmt.Errorf("the calls of one check can be given %d MB of strings at most", (cacheAt-scratchAt)>>20)
	}
	b.scratchUsed += uint64(len(data)+alignment) &^ (alignment - 1)
	return b.base + at, b.host.Write(b.base+at, data)
}

func (b *Box) wordAt(n int) uint64 { return b.base + wordsAt + 8*uint64(n) }

func (b *Box) set(n int, values ...uint64) error {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // words have a fixed size
	return b.host.Write(b.wordAt(n), data)
}

func (b *Box) get(n int) (uint64, error) {
	var word [8]byte
	err := b.host.Read(b.wordAt(n), word[:])
	return binary.LittleEndian.Uint64(word[:]), err
}

// A Call is that of a function, but for the values of its arguments.
type Call struct {
	Function uint64
	StartUp  uint64 // the address of a list of functions to call first, which ends in 0; or 0
}

// Filter returns code for a gate that makes a call in a sandbox whose mode is Undone, and gives the result's first word. The
// gate traps if the call stops, faults or needs the kernel, and with pure set if it writes anything. A word that is not used is nil.
func (b *Box) Filter(c Call, words []*ir.Expr, floats, pure bool) (*ir.Expr, error) {
	stores := []ir.Stored{
		{Addr: b.wordAt(function), Value: ir.Bits(c.Function)},
		{Addr: b.wordAt(startUp), Value: ir.Bits(c.StartUp)},
		{Addr: b.wordAt(stackWords), Value: ir.Int(int64(max(len(words)-target.StackWords, 0)))},
		{Addr: b.wordAt(mustBePure), Value: ir.Truth(pure)},
	}
	for i, word := range words {
		if word != nil {
			stores = append(stores, ir.Stored{Addr: b.wordAt(arguments + i), Value: word})
			b.hasVectors = b.hasVectors || i >= target.VectorWords && i < target.StackWords
		}
	}
	result := b.wordAt(results)
	if floats {
		result = b.wordAt(results + 2)
	}
	b.host.Supervise(target.Range{Addr: b.base, Size: logAt}, b.attend)
	return ir.Sequence(ir.Excursion(b.entry, b.wordAt(back), stores), ir.Bits(result).At(8)), b.noteVectors()
}

func (b *Box) noteVectors() error {
	if !b.hasVectors {
		return nil
	}
	return b.set(usesVectors, 1)
}

// attend sees to a task that has stopped in a call of a filter's. Unless it only lacks some code, the call is given up.
func (b *Box) attend(t target.Task, m target.Mishap) error {
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	pc := regs.Values[arch.AMD64.PC]
	if m.Kind == target.Trapped && pc == b.missed {
		had := b.hasVectors
		if err := b.translateWanted(); err == nil && had == b.hasVectors && !m.Interrupted {
			return nil
		}
		if err := b.noteVectors(); err != nil {
			return err
		}
	}
	if pc >= b.body && (pc < b.bail || pc >= b.leaveEnd) {
		return t.(target.RegWriter).SetReg(arch.AMD64.PC, b.bail)
	}
	if m.Kind != target.Paused {
		return errors.New("the check's writes could not be taken back")
	}
	trap, err := b.get(doubt)
	if err != nil {
		return err
	}
	return b.set(back, trap)
}

func (b *Box) translateWanted() error {
	pc, err := b.get(wanted)
	if err != nil {
		return err
	}
	return b.translate(pc)
}
