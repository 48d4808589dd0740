//go:build linux && amd64

package ptrace

import (
	"errors"

	"github.com/cqct/cqct/internal/target"
)

// A recording has the kernel write to memory of ours, and gives the program that data when the thread has its turn.
// Until then the loan is in the journal, so that the data is not lost however the recording ends.

// Lend implements target.LiveTask, as does Repaid.
func (t *thread) Lend(loans []target.Loan) {
	for i, loan := range loans {
		words := []uint64{t.pc(), loan.Own, loan.Lent, loan.Size, loan.Unit}
		t.process.journal.enter(change{kind: lentBuffer, place: place{tid: t.tid, addr: uint64(i)}, before: loan.Before, words: words})
	}
}

func (t *thread) Repaid() {
	j := &t.process.journal
	for at := (place{tid: t.tid}); j.of(lentBuffer)[at] != nil; at.addr++ {
		j.strike(lentBuffer, at)
	}
}

// settleLoans brings all threads out of their system calls, which they will make again, and gives the program what those have read.
func (p *process) settleLoans() (err error) {
	if err := p.Halt(); err != nil {
		return err
	}
	if err := p.stopWhere(func(t *thread) bool { return !t.vforking }); err != nil {
		return err
	}
	for _, t := range p.all() {
		if r := t.rest; r != nil && t.calling && t.ready() == nil { // the rest goes straight to the program
			t.endTransfer()
			t.rest, t.sleeping = r, true
		}
		if t.state == stopped && t.fetch() == nil {
			err = errors.Join(err, t.repayLoans())
		}
	}
	return err
}

// repayLoans copies what the thread's call has written to a recording's memory to where the program wanted it.
func (t *thread) repayLoans() error {
	p, count := t.process, uint64(max(t.result(), 0))
	if t.rest != nil {
		count = t.rest.done
	}
	var loans []target.Loan
	for _, c := range p.journal.list(lentBuffer) {
		if c.tid != t.tid {
			continue
		}
		p.journal.strike(c.kind, c.place)
		if made := t.pc() == c.words[0] || t.rest != nil; made {
			loans = append(loans, target.Loan{Own: c.words[1], Lent: c.words[2], Size: c.words[3], Unit: c.words[4], Before: c.before})
		}
	}
	return p.repay(target.Filled(loans, count))
}

func (p *process) repay(filled []target.Loan) (err error) {
	for _, loan := range filled {
		err = errors.Join(err, p.copyChanged(loan.Own, loan.Lent, loan.Size, loan.Before))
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
