package open

import (
	"errors"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/control"
)

// Remote takes charge of a stub's target. A program that has not started is run to its entry point.
func Remote(p *gdbremote.Process, opts control.Options) (*control.Target, error) {
	t, err := guest(p, opts)
	if t != nil || err != nil {
		return t, err
	}
	t, err = control.New(p, opts)
	if err != nil {
		return nil, err
	}
	p.Thumb = func(addr uint64) bool {
		m := t.Program.ModuleAt(addr)
		return m != nil && m.SymbolAt(addr) != nil && m.SymbolAt(addr).Thumb
	}
	unlinked, err := t.Unlinked()
	if unlinked {
		err = t.RunToEntry()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return t, nil
}
