package replay

import (
	"hash/crc32"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// Registers, by their DWARF numbers.
const rax, rcx, rsp, r11, rip, flags = 0, 2, 7, 11, 16, 49

// An event is something that came from outside the process, and what it did to it.
type event struct {
	kind   kind
	pc, sp uint64 // where it happened

	// A system call has its number and arguments, and a checksum of what it sent.
	number int
	args   [6]uint64
	sent   uint32
	hit    int // of the clock

	result, rcx, r11 uint64
	after            *target.Context // if more registers than those changed
	writes           []target.Bytes
	readings         []byte // of the clocks, since the last event that had some

	// copy is the process at a signalAtMoment, or after a bridged call.
	copy *Checkpoint
}

type kind uint8

const (
	call        kind = iota
	cutShort         // a call in whose place the next event, a signal, came
	bridged          // a call whose effects are unknown. A replay goes on from a checkpoint made after it
	instruction      // such as rdtsc

	// A signal is logged as the state in which its handler starts, at a point that can be found again.
	signalAtOnce // before any instruction has followed the last event
	signalAtFault
	signalAtHit
	signalAtMoment
)

func (e *event) size() int {
	const overhead = 200
	n := overhead + len(e.readings)
	for _, w := range e.writes {
		n += len(w.Data) + overhead/4
	}
	if e.after != nil {
		n += len(e.after.Vectors) + 3*overhead
	}
	return n
}

// readSome returns as much of a range as can be read, from its start.
func readSome(m target.Memory, addr, size uint64) []byte {
	data := make([]byte, size)
	if m.Read(addr, data) == nil {
		return data
	}
	for done := uint64(0); done < size; {
		n := min(size-done, target.PageSize-(addr+done)%target.PageSize)
		if m.Read(addr+done, data[done:done+n]) != nil {
			return data[:done]
		}
		done += n
	}
	return data
}

// keep logs what a range holds now. More than was written does no harm, since a replay has the same there.
func (e *event) keep(m target.Memory, addr, size uint64) {
	if addr != 0 && size != 0 {
		if data := readSome(m, addr, min(size, MaxLog)); len(data) > 0 {
			e.writes = append(e.writes, target.Bytes{Base: addr, Data: data})
		}
	}
}

func (e *event) failed() bool { return e.result > 1<<64-4096 }

// checksum returns that of the start of what a call that has returned took from the process.
func (e *event) checksum(m target.Memory) uint32 {
	if !signatures()[e.number].sends || e.failed() {
		return 0
	}
	return crc32.ChecksumIEEE(readSome(m, e.args[1], min(e.result, target.PageSize)))
}

func (e *event) exits() bool { return e.name() == "exit" || e.name() == "exit_group" }

// forks reports whether a call makes a process. A thread in one cannot be taken back to before it.
func (e *event) forks() bool {
	return slices.Contains([]string{"fork", "vfork", "clone", "clone3"}, e.name())
}
