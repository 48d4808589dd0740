package sandbox

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// Code is translated when it is first jumped to, with all that its direct jumps lead to. Most instructions are copied
// as they are. Calls and returns are the processor's own, so the stack holds addresses in the cache.

// maxUnit is how many instructions are translated at once.
const maxUnit = 1500

var errCacheFull = errors.New("the check runs more code than can be translated")

// A spot is an instruction, with what is known on the way to it.
type spot struct {
	pc     uint64
	framed bool // rbp points into the stack
}

type instruction struct {
	x86.Inst
	code  []byte // nil if it cannot be read or decoded, or is a stop
	label x.Label
}

// A unit is some code that is being translated.
type unit struct {
	emitter
	box   *Box
	spots map[spot]*instruction
	exits map[uint64]x.Label // to addresses that have no translation yet
	stops map[x.Label]uint64 // traps, by the label after them
	pages map[uint64][]byte
}

// translate puts the code at an address in the cache.
func (b *Box) translate(pc uint64) error {
	if pc == 0 { // which the table has no key for
		return errors.New("the check has called a null pointer")
	}
	if b.cache().Overlaps(pc, 1) || b.mode == Observed && b.Unobserved[pc] { // longjmp goes to the former
		return b.enter(pc, pc)
	}
	start := b.base + cacheAt + b.cacheUsed
	u := &unit{emitter: emitter{x.New(start), b.base}, box: b,
		spots: map[spot]*instruction{}, exits: map[uint64]x.Label{}, stops: map[x.Label]uint64{}, pages: map[uint64][]byte{}}
	u.gather(spot{pc: pc})
	u.emit()
	code, err := u.Assemble()
	if err != nil {
		return err
	}
	if _, err := b.store(code); err != nil {
		return err
	}
	for to, label := range u.exits {
		b.exits[to] = append(b.exits[to], u.Addr(label))
	}
	for label, at := range u.stops {
		b.stops[u.Addr(label)] = at
	}
	return b.enter(pc, u.Addr(u.spots[spot{pc: pc}].label))
}

// store adds to the cache.
func (b *Box) store(data []byte) (uint64, error) {
	const line = 64
	addr := b.base + cacheAt + b.cacheUsed
	if cacheAt+b.cacheUsed+uint64(len(data)) > logAt {
		return 0, errCacheFull
	}
	b.cacheUsed += uint64(len(data)+line) &^ (line - 1)
	return addr, b.host.Write(addr, data)
}

// enter puts a translation in the table, and sends to it the exits that have been waiting.
func (b *Box) enter(pc, translation uint64) error {
	slot := pc % tableSlots
	for b.slots[slot] {
		slot++
	}
	if slot >= tableSlots+tableSlack {
		return errCacheFull
	}
	b.slots[slot], b.translations[pc] = true, translation
	entry := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, -pc), translation)
	err := b.host.Write(b.base+tableAt+16*slot, entry)
	for _, exit := range b.exits[pc] {
		if jump, near := x86.AppendJump(nil, exit, translation, 64); near {
			err = errors.Join(err, b.host.Write(exit, jump))
		}
	}
	delete(b.exits, pc)
	return err
}

// fetch returns the program's code at an address, as much as an instruction may need.
func (u *unit) fetch(pc uint64) (code []byte) {
	for len(code) < x86.MaxLen {
		at := pc + uint64(len(code))
		start := at &^ (target.PageSize - 1)
		page, known := u.pages[start]
		if !known {
			page = make([]byte, target.PageSize)
			if u.box.host.Read(start, page) != nil {
				page = nil
			}
			u.pages[start] = page
		}
		if page == nil {
			break
		}
		code = append(code, page[at-start:min(at-start+x86.MaxLen, target.PageSize)]...)
	}
	return code
}

// gather finds the instructions that direct jumps lead to from one.
func (u *unit) gather(first spot) {
	for work := []spot{first}; len(work) > 0 && len(u.spots) < maxUnit; {
		s := work[len(work)-1]
		work = work[:len(work)-1]
		if u.spots[s] != nil || s != first && u.box.mode == Observed && u.box.Unobserved[s.pc] {
			continue
		}
		in := &instruction{label: u.NewLabel()}
		u.spots[s] = in
		code := u.fetch(s.pc)
		decoded, err := x86.Decode(code, s.pc, 64)
		if _, stops := u.box.Stops[s.pc]; stops || err != nil || len(code) == 0 {
			continue
		}
		in.Inst, in.code = decoded, code[:decoded.Len]
		if in.Flow == x86.Jump || in.Flow == x86.Branch || in.Flow == x86.Other {
			work = append(work, spot{in.Target, s.framed})
		}
		if !in.Ends {
			work = append(work, in.after(s))
		}
	}
}

// after returns the spot that follows the instruction at another.
func (in *instruction) after(s spot) spot {
	const framePointer, leave = 6, 0xc9
	next := spot{s.pc + uint64(in.Len), s.framed}
	if bytes.Equal(in.code, []byte{0x48, 0x89, 0xe5}) { // mov %rsp,%rbp
		next.framed = true
	} else if s.framed && in.Flow == x86.Plain {
		_, writes, known := x86.Uses(in.code, 64)
		swaps := bytes.ContainsAny(in.code[:min(len(in.code), 2)], "\x87\x95")
		next.framed = known && !writes.Has(framePointer) && in.code[0] != leave && !swaps
	}
	return next
}

// emit writes the instructions in the order of their addresses, and then the exits.
func (u *unit) emit() {
	order := slices.SortedFunc(maps.Keys(u.spots), func(a, b spot) int {
		if a.pc == b.pc && b.framed {
			return -1
		}
		return cmp.Or(cmp.Compare(a.pc, b.pc), 1)
	})
	for i, s := range order {
		in := u.spots[s]
		u.Bind(in.label)
		if goesOn := u.instruction(s, in); goesOn && (i+1 == len(order) || order[i+1] != in.after(s)) {
			u.Jmp(u.place(in.after(s)))
		}
	}
	for _, to := range slices.Sorted(maps.Keys(u.exits)) {
		u.Bind(u.exits[to])
		u.Mov(u.word(spareA), x.RAX)
		u.Movabs(x.RAX, to)
		u.Jmp(x.Abs(u.box.dispatch))
	}
}

// place returns where to jump for a spot.
func (u *unit) place(s spot) x.Place {
	if in := u.spots[s]; in != nil {
		return in.label
	}
	if to, known := u.box.translations[s.pc]; known && u.box.cache().Overlaps(to, 1) {
		return x.Abs(to)
	}
	if u.exits[s.pc] == 0 {
		u.exits[s.pc] = u.NewLabel()
	}
	return u.exits[s.pc]
}

// stop emits a trap that stands for an address.
func (u *unit) stop(pc uint64) {
	u.Int3()
	u.stops[u.Here()] = pc
	u.Nop()
}

// instruction emits one, and reports whether the next may follow it.
func (u *unit) instruction(s spot, in *instruction) bool {
	if in.code == nil || !u.noteAccesses(s, in) {
		u.stop(s.pc)
		return false
	}
	if !in.OnlyIntegers(in.code) {
		u.box.hasVectors = true
	}
	switch end := s.pc + uint64(in.Len); {
	case in.Flow == x86.Nop:
	case in.Flow == x86.Jump:
		u.Jmp(u.place(spot{in.Target, s.framed}))
	case in.Flow == x86.Branch:
		u.Jcc(x.Cond(in.Cond), u.place(spot{in.Target, s.framed}))
	case in.Flow == x86.Call:
		u.Call(u.place(spot{pc: in.Target}))
	case in.Flow == x86.Other && in.Len == 2: // loop or jrcxz, which reach only a little way
		u.Bytes(in.code[0], 2, 0xeb, 5) // over a short jump, which goes over a long one
		u.Relocated([]byte{0xe9, 0, 0, 0, 0}, 1, u.place(spot{in.Target, s.framed}))
	case in.Flow == x86.Other:
		u.stop(s.pc)
		return false
	case in.Flow == x86.CallIndirect || in.Indirect:
		return u.indirect(s, in)
	case in.Kernel && u.box.mode == Undone:
		u.systemCall(s, in)
	default:
		u.copy(in, end)
	}
	return !in.Ends
}

// copy emits an instruction that ended at an address.
func (u *unit) copy(in *instruction, end uint64) {
	if in.Disp == 0 {
		u.Bytes(in.code...)
		return
	}
	addr := end + uint64(int32(binary.LittleEndian.Uint32(in.code[in.Disp:])))
	if addr-u.base < Size {
		u.Relocated(in.code, in.Disp, x.Abs(addr))
		return
	}
	code, number := in.ThroughRegister(in.code)
	r := x.RAX + x.Reg(number)
	u.Mov(u.word(spareD), r)
	u.Movabs(r, addr)
	u.Bytes(code...)
	u.Mov(r, u.word(spareD))
}

// indirect emits a jump or a call through a register or memory.
func (u *unit) indirect(s spot, in *instruction) bool {
	const near, farCall, farJump = 0xff, 3, 5
	at := bytes.IndexByte(in.code, near)
	modrm := in.code[at+1]
	if kind := modrm >> 3 & 7; kind == farCall || kind == farJump {
		u.stop(s.pc)
		return false
	}
	u.Mov(u.word(spareA), x.RAX)
	if accesses, _ := in.Accesses(in.code); accesses != nil { // they have been noted
		u.address(accesses[0], s.pc+uint64(in.Len))
		u.Mov(x.RAX, x.At(x.RAX, 0))
	} else {
		r := x.RAX + x.Reg(modrm&7)
		if at > 0 && in.code[at-1]&0xf1 == 0x41 {
			r += 8
		}
		u.Mov(x.RAX, r)
	}
	if in.Flow == x86.CallIndirect {
		u.Call(x.Abs(u.box.dispatch))
		return true
	}
	u.Jmp(x.Abs(u.box.dispatch))
	return false
}

// systemCall has the sandbox answer one. Any other way into the kernel is a stop.
func (u *unit) systemCall(s spot, in *instruction) {
	if bytes.Equal(in.code, []byte{0x0f, 0x05}) {
		u.callRuntime(u.box.kernel)
	} else {
		u.stop(s.pc)
	}
}

// callRuntime emits a call that leaves the red zone alone.
func (u *unit) callRuntime(routine uint64) {
	u.Lea(x.RSP, x.At(x.RSP, -redZone))
	u.Call(x.Abs(routine))
	u.Lea(x.RSP, x.At(x.RSP, redZone))
}

// noteAccesses emits the logging of those that the mode is about. It reports whether that is enough for the instruction to be run.
func (u *unit) noteAccesses(s spot, in *instruction) bool {
	undone := u.box.mode == Undone
	accesses, err := in.Accesses(in.code)
	if err != nil {
		return !undone && !in.Indirect && in.Flow != x86.CallIndirect
	}
	for _, a := range accesses {
		onStack := !a.InFS && (a.Base == x86.StackPointer || a.Base == x86.FramePointer && s.framed)
		switch {
		case onStack || undone && !a.Writes || !undone && !a.Reads:
		case a.Size != 0:
			u.note(a, s.pc+uint64(in.Len))
		case undone:
			return false
		}
	}
	return true
}

// note emits the logging of an access by an instruction that ends at an address.
func (u *unit) note(a x86.Access, end uint64) {
	u.Mov(u.word(spareA), x.RAX)
	u.Mov(u.word(spareC), x.RCX)
	u.address(a, end)
	switch {
	case !a.Counted:
		u.Mov(x.ECX, x.Imm(a.Size))
	case a.Size > 1:
		u.Lea(x.RCX, x.Indexed(0, x.RCX, a.Size, 0))
	}
	u.callRuntime(u.box.note)
	u.Mov(x.RAX, u.word(spareA))
	u.Mov(x.RCX, u.word(spareC))
}

// address puts that of an access in rax.
func (u *unit) address(a x86.Access, end uint64) {
	register := func(n int) x.Reg {
		if n == x86.None {
			return 0
		}
		return x.RAX + x.Reg(n)
	}
	if a.Relative {
		u.Movabs(x.RAX, end+uint64(a.Disp))
	} else {
		u.Lea(x.RAX, x.Indexed(register(a.Base), register(a.Index), a.Scale, int(a.Disp)))
	}
	if a.InFS { // the ABI has the word at the thread pointer point at itself
		u.Mov(u.word(spareD), x.RDX)
		u.Mov(x.RDX, x.FS(0))
		u.Lea(x.RAX, x.Indexed(x.RAX, x.RDX, 1, 0))
		u.Mov(x.RDX, u.word(spareD))
	}
}
