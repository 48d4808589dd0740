//go:build linux && amd64

package ptrace

import (
	"errors"

	"github.com/cqct/cqct/internal/target"
)

// A recording has some system calls read into its scratch memory, and copies that out in the thread's turn.
// If the process is let go before then, we do it.

// Lend implements target.LiveTask.
func (t *thread) Lend(loans []target.Loan) func() {
	j := &t.process.journal
	at := func(i int) place { return place{tid: t.tid, addr: uint64(i)} }
	for i, loan := range loans {
		j.enter(change{kind: lentBuffer, place: at(i), before: loan.Before, words: []uint64{t.pc(), loan.Own, loan.Lent, loan.Size, loan.Unit}})
	}
	return func() {
		for i := range loans {
			j.strike(lentBuffer, at(i))
		}
	}
}

// repayLoans copies what the thread's call has written to a recording's memory to where the program wanted it.
func (t *thread) repayLoans() (err error) {
	p, left := t.process, uint64(max(t.result(), 0))
	if t.rest != nil {
		left = t.rest.done
	}
	for _, c := range p.journal.list(lentBuffer) {
		if c.tid != t.tid {
			continue
		}
		p.journal.strike(c.kind, c.place)
		end, own, lent, size, unit := c.words[0], c.words[1], c.words[2], c.words[3], c.words[4]
		if t.pc() != end && t.rest == nil { // the call was not made
			continue
		}
		if unit != 0 {
			size = min(size, left*unit)
			left -= size / unit
		}
		if lent != 0 && size != 0 {
			err = errors.Join(err, p.copyChanged(own, lent, size, c.before))
		}
	}
	return err
}

// copyChanged copies memory. If it is known what that started as, only the bytes that differ are copied.
func (p *process) copyChanged(to, from, size uint64, before []byte) error {
	now, own := make([]byte, size), make([]byte, size)
	if err := errors.Join(p.readRaw(from, now), p.readRaw(to, own)); err != nil {
		return err
	}
	for i := range now {
		if i >= len(before) || before[i] != now[i] {
			own[i] = now[i]
		}
	}
	return p.writeRaw(to, own)
}
