package qemutest

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/suggest"
)

// Options say how cases are run.
type Options struct {
	// ISA is that of a case that names none.
	ISA string

	// System runs cases on a bare machine of qemu-system's, with all privileges. Otherwise
	// they run under qemu-user, where their system calls are real.
	System bool

	// Timeout is how long a case may run. The default is 5 s.
	Timeout time.Duration
}

// A Worker runs one case at a time, and keeps a QEMU up for each ISA. The zero Worker is ready to use.
type Worker struct {
	Options
	machines map[*isa]*machine
}

// Close ends its QEMUs.
func (w *Worker) Close() (err error) {
	for _, m := range w.machines {
		err = errors.Join(err, m.close())
	}
	w.machines = nil
	return err
}

// Unrun returns the Result of a case that could not be tried.
func Unrun(name string, err error) Result {
	r := Result{Name: name, Regs: map[string]string{}, Error: err.Error(), Unrun: true}
	if hint := suggest.Hint(err); hint != "" {
		r.Error += " (" + hint + ")"
	}
	return r
}

// Run runs a case. Nothing that it does is seen by a later one.
func (w *Worker) Run(c Case) Result {
	i, err := findISA(cmp.Or(c.ISA, w.ISA))
	switch {
	case err != nil:
		err = keyError("isa", err)
	case (len(c.Code) == 0) == (c.Asm == "") && c.program == nil:
		err = keyError("code", errors.New(`a case needs either it or "asm"`))
	case c.Asm != "":
		if c.Code, err = assemble(i, c.Asm); err != nil {
			err = keyError("asm", err)
		}
	}
	if err != nil {
		return Unrun(c.Name, err)
	}
	t, err := plan(&c, i, page) // to learn its size, and its mistakes before QEMU is started
	if err != nil {
		return Unrun(c.Name, err)
	}
	m, err := w.machine(i, c.program, t.top-page)
	if err != nil {
		return Unrun(c.Name, err)
	}
	slot, err := m.next(t.takesPrologue(m))
	if err == nil {
		t, err = plan(&c, i, slot+m.stack())
	}
	if err == nil {
		err = t.load(m)
	}
	if err != nil {
		return Unrun(c.Name, err)
	}
	r := Result{Name: c.Name, Regs: map[string]string{}}
	wrong, pc := t.judge(m, cmp.Or(w.Timeout, 5*time.Second), &r)
	if r.OK, r.Error = wrong == nil, strings.Join(wrong, "\n"); !r.OK {
		r.Listing = t.listing(pc)
	}
	m.spent = m.spent || m.isSpoiltBy(c.Code) || m.board == nil && c.program != nil && m.isSpoiltBy(c.program.text())
	return r
}

// machine returns one that has a slot with so much room.
func (w *Worker) machine(i *isa, p *program, room uint64) (m *machine, err error) {
	if m = w.machines[i]; m != nil {
		if m.Broken() == nil && !m.spent && m.room >= room && m.program == p {
			return m, nil
		}
		delete(w.machines, i)
		_ = m.close() // it is dead, whatever its socket says
	}
	if m, err = newMachine(i, w.System, p, (room+page-1)&^(page-1)); err != nil {
		return nil, err
	}
	if w.machines == nil {
		w.machines = map[*isa]*machine{}
	}
	w.machines[i] = m
	return m, nil
}

// isSpoiltBy reports whether code may have changed what a fresh slot and a reset do not restore.
func (m *machine) isSpoiltBy(code []byte) bool {
	if m.board == nil {
		return slices.ContainsFunc(m.kernelEntries, func(p pattern) bool { return p.in(code) })
	}
	const systemOpcode = 0x73 // most of RISC-V's control registers outlast a reset
	return m.Arch == arch.RISCV64 && slices.ContainsFunc(code, func(b byte) bool { return b&0x7f == systemOpcode })
}
