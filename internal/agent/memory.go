// Package agent is the code that records a process's plain system calls from inside it, and replays them, with no stop.
//
// It is only a short cut. It leaves the program's registers and memory exactly as the call would have, so a call that
// it has recorded can be replayed by the tracer, and wherever a thread stops in it, the tracer can take that thread
// out and go on by itself. Whatever is out of the ordinary it leaves to the tracer.
//
// While recording, a thread gives up the baton before its call, and takes it again afterwards. It then appends a
// record: which call the last holder went into, and what its own has brought. In a replay one kernel thread reads the
// records, and swaps registers where they name another thread.
package agent

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/cqct/cqct/internal/target"
)

// The agent's data, which the tracer maps too, starts with these fields.
const (
	openAt         = 0 // 0 sends every call to the tracer
	replayingAt    = 4
	ringAt         = 5 // a replay is to stop after the record that it is applying
	changesFilesAt = 6 // 0 sends to the tracer the calls that may change a file
	waitsAt        = 7 // and those that are meant to wait
	batonAt        = 8
	slotsUsedAt    = 12 // how many slots a replay is to search for a thread
	currentAt      = 16 // the address of the holder's slot
	enteredAt      = 24 // that of the thread whose entry into a call is in no record yet, or 0
	usedAt         = 32 // bytes of records
	limitAt        = 40 // a replay leaves to the tracer the record that ends here or later
	patienceAt     = 48 // a timespec: how long to wait for the baton

	parkedAt   = 64 // by slot, the id of a thread whose registers a replay has there, or 0
	handlersAt = parkedAt + 4*Slots
	numbers    = 448 // of system calls, which have the address of their code there, or 0
	recordsAt  = 4096
	slotsAt    = recordsAt + Room + pageSize
)

// Sizes.
const (
	Slots     = 64        // how many threads can be in the agent at once
	Room      = 1 << 20   // for records, between two events of the log
	maxOutput = 256 << 10 // of one call
	maxPieces = 16        // of a vector that a call reads into
	maxLoans  = maxPieces + 4
	slotSize  = scratchAt + maxOutput + pageSize
	pageSize  = 4096

	Size = slotsAt + Slots*slotSize
)

// A slot has the state of one thread.
const (
	registersAt = 0   // as after its syscall instruction, but with the call's number, in the processor's order
	lentAt      = 128 // the arguments with which the call is made
	resultAt    = 176
	stubAt      = 184 // the syscall instruction of the stub that it came from
	loansEndAt  = 192 // the address after the last loan
	fsBaseAt    = 200
	sumAt       = 208
	idAt        = 212
	ownerAt     = 216 // what the baton's word is while it holds that
	freshAt     = 220 // a replay has put registers here since the tracer last looked
	wholeAt     = 224 // a count that is less than this is for the tracer to look into
	loansAt     = 256
	messageAt   = loansAt + maxLoans*loanSize // the msghdr that the kernel is given
	vectorAt    = messageAt + messageSize     // and the array of iovec
	vectorsAt   = 2048
	scratchAt   = 2 * pageSize
)

// A loan has the first four fields of a target.Loan. One that is left in place has the same address twice.
const loanOwn, loanLent, loanBytes, loanUnit, loanSize = 0, 8, 16, 24, 32

// The baton's word is 0 if nobody holds it, and otherwise a slot's number plus 1, or tracer.
const tracer, awaited = 0xffff, 1 << 16

// A Memory is the agent's data, as the tracer sees it.
type Memory struct {
	Addr uint64 // in the process
	Data []byte // Size bytes, which the two share
}

// ReadSlots returns a copy of what the agent at an address knows of its threads.
func ReadSlots(from target.Memory, addr uint64) (Memory, error) {
	m := Memory{Addr: addr, Data: make([]byte, Size)}
	for n := range Slots {
		at := m.Slot(n).at(0)
		if err := from.Read(addr+uint64(at), m.Data[at:at+vectorsAt]); err != nil {
			return m, err
		}
	}
	return m, nil
}

func (m *Memory) word(at int) uint64       { return binary.LittleEndian.Uint64(m.Data[at:]) }
func (m *Memory) setWord(at int, v uint64) { binary.LittleEndian.PutUint64(m.Data[at:], v) }

func (m *Memory) long(at int) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&m.Data[at])) }

func (m *Memory) setFlag(at int, on bool) {
	if on {
		m.Data[at] = 1
	} else {
		m.Data[at] = 0
	}
}

// Start prepares memory of zeros. The tracer has the baton.
func (m *Memory) Start(c *Code, replaying bool) {
	const patience = 400_000
	m.setFlag(replayingAt, replaying)
	m.SetChangesFiles(true)
	m.SetWaits(true)
	m.long(batonAt).Store(tracer)
	m.setWord(patienceAt+8, patience)
	for number, handler := range c.handlers {
		m.setWord(handlersAt+8*number, handler)
	}
}

// SetChangesFiles says whether the agent is to make the calls that may change a file.
func (m *Memory) SetChangesFiles(changes bool) { m.setFlag(changesFilesAt, changes) }

// SetWaits says whether it is to make those that are meant to wait.
func (m *Memory) SetWaits(waits bool) { m.setFlag(waitsAt, waits) }

// SetOpen lets threads into the agent, or keeps them out. One that is inside calls the tracer rather than wait for the baton.
func (m *Memory) SetOpen(open bool) { m.setFlag(openAt, open) }

// Baton returns the word on which threads wait for that, as on a shared futex.
func (m *Memory) Baton() *byte { return &m.Data[batonAt] }

// Lend frees the tracer's baton, and reports whether any thread has to be woken.
func (m *Memory) Lend() bool {
	m.setWord(enteredAt, 0)
	return m.long(batonAt).Swap(0)&awaited != 0
}

// TryReclaim takes the baton if it is free. Otherwise it returns the holder's slot.
func (m *Memory) TryReclaim() (holder Slot, ok bool) {
	baton := m.long(batonAt)
	for !baton.CompareAndSwap(0, tracer|awaited) {
		if owner := baton.Load() &^ awaited; owner != 0 {
			return m.Slot(int(owner-1) % Slots), false
		}
	}
	return Slot{}, true
}

// Reclaim takes the baton from a holder that is stopped.
func (m *Memory) Reclaim() { m.long(batonAt).Store(tracer | awaited) }

// Entered returns the slot of the thread that has gone into a call since the last record, if any has.
func (m *Memory) Entered() (Slot, bool) { return m.slotAt(m.word(enteredAt)), m.word(enteredAt) != 0 }

// Current returns the slot of the thread that last held the baton.
func (m *Memory) Current() Slot { return m.slotAt(m.word(currentAt)) }

func (m *Memory) slotAt(addr uint64) Slot {
	return m.Slot(int((addr - m.Addr - slotsAt) / slotSize % Slots))
}

// Records returns those that have been made, and Clear forgets them.
func (m *Memory) Records() []byte { return m.Data[recordsAt:][:min(m.word(usedAt), Room)] }

// Clear makes room for more.
func (m *Memory) Clear() { m.setWord(usedAt, 0) }

// Load gives a replay its records.
func (m *Memory) Load(records []byte) {
	n := copy(m.Data[recordsAt:][:Room], records)
	m.setWord(recordsAt+n+recordSize, Room+1) // no limit lets one of that size be applied
}

// Seek says how many bytes of those have been replayed, and that the one which ends at or after limit is left to the tracer.
func (m *Memory) Seek(taken, limit int) {
	m.setWord(usedAt, uint64(taken))
	m.setWord(limitAt, uint64(limit))
}

// Taken returns how many bytes have been replayed.
func (m *Memory) Taken() int { return int(m.word(usedAt)) }

// SetRing has a replay call the tracer once it has applied the present record.
func (m *Memory) SetRing(ring bool) { m.setFlag(ringAt, ring) }

// A Slot is the part of a Memory that one thread uses.
type Slot struct {
	Number int
	m      *Memory
}

// Slot returns one by its number.
func (m *Memory) Slot(n int) Slot { return Slot{n, m} }

func (s Slot) at(field int) int      { return slotsAt + s.Number*slotSize + field }
func (s Slot) word(field int) uint64 { return s.m.word(s.at(field)) }

// SlotOf returns that of a thread which has been admitted.
func (m *Memory) SlotOf(id int) Slot {
	n := 0
	for n < Slots-1 && m.long(m.Slot(n).at(idAt)).Load() != uint32(id) {
		n++
	}
	return m.Slot(n)
}

// Admit makes it that of the thread which is about to run. If switches is set, a replay may leave that thread here for another.
func (s Slot) Admit(id int, switches bool) {
	s.m.long(s.at(idAt)).Store(uint32(id))
	s.m.long(s.at(ownerAt)).Store(uint32(s.Number + 1))
	s.m.setWord(currentAt, s.m.Addr+uint64(s.at(0)))
	s.Vacate()
	if used := s.m.long(slotsUsedAt); switches {
		used.Store(max(used.Load(), uint32(s.Number+1)))
	}
}

// Park leaves its thread here, at the end of a syscall instruction, for a replay to go on with. The registers are as Registers and Saved give them.
func (s Slot) Park(registers [16]uint64, fsBase uint64, vectors []byte) {
	for i, v := range registers {
		s.m.setWord(s.at(registersAt+8*i), v)
	}
	s.m.setWord(s.at(fsBaseAt), fsBase)
	copy(s.m.Data[s.at(vectorsAt):s.at(scratchAt)], vectors)
	s.m.long(parkedAt + 4*s.Number).Store(s.m.long(s.at(idAt)).Load())
}

// Vacate keeps a replay from going on with the registers that are here.
func (s Slot) Vacate() { s.m.long(parkedAt + 4*s.Number).Store(0) }

// Holds reports whether its thread has the baton.
func (s Slot) Holds() bool { return s.m.long(batonAt).Load()&^awaited == uint32(s.Number+1) }

// TakeFresh reports whether a replay has left its thread here since it was last asked.
func (s Slot) TakeFresh() bool { return s.m.long(s.at(freshAt)).Swap(0) != 0 }

// Registers returns the general ones in the processor's order, as a syscall instruction leaves them: rcx has the pc, and r11 the flags.
func (s Slot) Registers() (all [16]uint64) {
	for i := range all {
		all[i] = s.word(registersAt + 8*i)
	}
	return all
}

// Lent returns the arguments with which the call is made.
func (s Slot) Lent() (args [6]uint64) {
	for i := range args {
		args[i] = s.word(lentAt + 8*i)
	}
	return args
}

// Loans returns the buffers for which the call is given scratch memory.
func (s Slot) Loans() (all []target.Loan) {
	size := min(s.word(loansEndAt)-s.m.Addr-uint64(s.at(loansAt)), maxLoans*loanSize)
	for at := loansAt; at < loansAt+int(size); at += loanSize {
		loan := target.Loan{Own: s.word(at + loanOwn), Lent: s.word(at + loanLent), Size: s.word(at + loanBytes), Unit: s.word(at + loanUnit)}
		if loan.Own != loan.Lent {
			all = append(all, loan)
		}
	}
	return all
}

// Filled returns what the call has left in scratch memory, given its result.
func (s Slot) Filled(result int64) []target.Loan {
	if result < 0 {
		return nil
	}
	return target.Filled(s.Loans(), uint64(result))
}

// Result returns that of the call.
func (s Slot) Result() uint64 { return s.word(resultAt) }

// Stub returns the address of the syscall instruction in the stub by which its thread came.
func (s Slot) Stub() uint64 { return s.word(stubAt) }

// Saved returns the thread pointer and the xsave area of a thread that a replay has left here.
func (s Slot) Saved() (fsBase uint64, vectors []byte) {
	return s.word(fsBaseAt), s.m.Data[s.at(vectorsAt):s.at(scratchAt)]
}
