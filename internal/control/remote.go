package control

import (
	"errors"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/target"
)

// Remote takes charge of a stub's target. A program that has not started is run to its entry point.
func Remote(p *gdbremote.Process, opts Options) (t *Target, err error) {
	if t, err = openGuest(p, opts); t != nil || err != nil {
		return t, err
	}
	if t, err = New(p, opts); err != nil {
		return nil, err
	}
	p.Thumb = func(addr uint64) bool {
		m := t.Program.ModuleAt(addr)
		return m != nil && m.SymbolAt(addr) != nil && m.SymbolAt(addr).Thumb
	}
	f, err := t.Top(nil)
	if all := t.linker.fixed; err == nil && len(all) > 1 && all[1].File != nil && f.PC() == t.Program.Arch.CodeAddress(all[1].File.Entry+all[1].Bias) {
		err = t.RunToEntry()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return t, nil
}

// Unstarted reports whether the target is a live program at its entry point.
func (t *Target) Unstarted() bool {
	_, live := t.Process.(target.Runner)
	f, err := t.Top(nil)
	return live && err == nil && f.PC() == t.linker.entry
}
