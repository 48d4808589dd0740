package record

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// While a task is in a call such as read, others run, and the kernel writes at a time that no replay could
// repeat. So the call is given scratch memory, and what it read is copied out when the task has the baton again.

// scratch is the memory that calls are given in place of the program's.
type scratch struct {
	area   target.Range
	failed bool           // there is none to be had
	used   []target.Range // ascending
}

// A redirection is a call's share of that.
type redirection struct {
	block  target.Range
	loans  []target.Loan
	agents bool // the memory is the agent's, and has something only if the call succeeds
}

// covers reports whether the kernel has been given scratch memory for a buffer. The redirection may be nil.
func (d *redirection) covers(buffer target.Range) bool {
	return d != nil && slices.ContainsFunc(d.loans, func(l target.Loan) bool { return l.Lent != 0 && buffer.Overlaps(l.Own, l.Size) })
}

func (s *scratch) allot(size uint64) (target.Range, bool) {
	block, i := target.Range{Addr: s.area.Addr, Size: size}, 0
	for ; i < len(s.used) && s.used[i].Addr-block.Addr < size; i++ {
		block.Addr = s.used[i].Addr + s.used[i].Size
	}
	if size > s.area.Addr+s.area.Size-block.Addr {
		return block, false
	}
	s.used = slices.Insert(s.used, i, block)
	return block, true
}

// free gives back any share of a call, which may be nil.
func (s *scratch) free(c *call) {
	if c != nil && c.redirected != nil {
		s.used = slices.DeleteFunc(s.used, func(r target.Range) bool { return r == c.redirected.block })
		c.redirected = nil
	}
}

// layOut places buffers from offset 0, and returns the room that they take. Those that the kernel fills keep
// their place in a page, as O_DIRECT needs.
func layOut(buffers []syscalls.Buffer) (offsets []uint64, size uint64) {
	for _, b := range buffers {
		alignment := uint64(16)
		if b.Unit != 0 && b.Size%512 == 0 {
			alignment = target.PageSize
		}
		size += (b.Addr - size) % alignment
		offsets = append(offsets, size)
		if !b.Fixed {
			size += b.Size
		}
	}
	return offsets, (size + target.PageSize) &^ (target.PageSize - 1)
}

// redirect points the call that a task is starting at scratch memory, if it reads data and there is room.
// If not, a program that looks at the buffer too early has a replay that is found to differ.
// A call that waits for all of its data is left alone, since another task may be waiting to see the first of it.
func (r *Recorder) redirect(t *task) {
	c := t.call
	buffers := c.effects.Buffers
	fills := func(b syscalls.Buffer) bool { return b.Unit != 0 && b.Size != 0 && !b.Fixed }
	refused := func(b syscalls.Buffer) bool { return !r.accessible(target.Range(b.Range), b.Out) } // the program must get its EFAULT
	if c.waitsForAll() || !slices.ContainsFunc(buffers, fills) || slices.ContainsFunc(buffers, refused) || !r.haveScratch() {
		return
	}
	offsets, size := layOut(buffers)
	block, ok := r.scratch.allot(size)
	if !ok {
		return
	}
	c.redirected = &redirection{block: block}
	args, places, before := c.Args, make([]uint64, len(buffers)), make([][]byte, len(buffers))
	for i, b := range buffers {
		if b.Fixed || b.Arg < 0 && before[b.Parent] == nil {
			continue
		}
		places[i] = block.Addr + offsets[i]
		if b.Unit == 0 {
			before[i] = make([]byte, b.Size)
			r.live.Peek(b.Addr, before[i])
		}
		if b.Arg >= 0 {
			args[b.Arg] = places[i]
		} else {
			binary.LittleEndian.PutUint64(before[b.Parent][b.Offset:], places[i])
		}
	}
	for i, data := range before {
		if len(data) > 0 && r.live.Write(places[i], data) != nil {
			r.scratch.free(c)
			return
		}
	}
	c.redirected.loans = loansOf(buffers, places, before)
	t.Lend(c.redirected.loans)
	t.Redirect(args)
}

func (c *call) waitsForAll() bool {
	const waitAll = 0x100
	return c.name == "recvfrom" && c.Args[3]&waitAll != 0 || c.name == "recvmsg" && c.Args[2]&waitAll != 0
}

// loansOf is given the place of each buffer, or 0 if it is left where it is, and what that has to start with.
func loansOf(buffers []syscalls.Buffer, places []uint64, before [][]byte) []target.Loan {
	loans := make([]target.Loan, len(buffers))
	for i, b := range buffers {
		loans[i] = target.Loan{Own: b.Addr, Size: b.Size, Unit: b.Unit}
		if b.Out {
			loans[i].Lent, loans[i].Before = places[i], before[i]
		}
	}
	return loans
}

func (r *Recorder) haveScratch() bool {
	s := &r.scratch
	if s.area.Size == 0 && !s.failed {
		area, err := r.live.Scratch()
		s.area, s.failed = area, err != nil
	}
	return !s.failed
}

// endLoan gives back any scratch memory of a task's call.
func (r *Recorder) endLoan(t *task) {
	r.scratch.free(t.call)
	t.Repaid()
}

// copyOut gives the program what a task's call has written, if that was redirected, and returns the result that the program is to see.
func (r *Recorder) copyOut(t *task, result uint64) (uint64, error) {
	const badAddress = 1<<64 - 14
	d := t.call.redirected
	if d == nil {
		return result, nil
	}
	defer r.endLoan(t)
	left := result
	if log.Failed(result) && d.agents {
		return result, nil
	}
	if log.Failed(result) {
		left = 0
	}
	for _, loan := range target.Filled(d.loans, left) {
		if !r.accessible(target.Range{Addr: loan.Own, Size: loan.Size}, true) { // another task has taken it away meanwhile
			failed := &target.Context{}
			failed.Set(log.RAX, badAddress)
			return badAddress, t.SetContext(failed)
		}
		now := make([]byte, loan.Size)
		if err := r.live.Read(loan.Lent, now); err != nil {
			return result, err
		}
		for _, w := range differences(loan.Own, loan.Before, now) {
			if err := r.live.Write(w.Base, w.Data); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

// differences returns the runs of bytes in which now differs from before, or all of now if before is nil.
func differences(addr uint64, before, now []byte) (runs []target.Bytes) {
	const stride = 256
	if before == nil {
		return []target.Bytes{{Base: addr, Data: now}}
	}
	for i := 0; i < len(now); {
		if end := min(i+stride, len(now)); bytes.Equal(before[i:end], now[i:end]) {
			i = end
			continue
		}
		for before[i] == now[i] {
			i++
		}
		start := i
		for i < len(now) && before[i] != now[i] {
			i++
		}
		runs = append(runs, target.Bytes{Base: addr + uint64(start), Data: slices.Clone(now[start:i])})
	}
	return runs
}
