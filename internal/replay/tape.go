package replay

import (
	"github.com/cqct/cqct/internal/control"
)

// A tape is a Recording as its target sees it. The rest of control.Tape is the Recording's own methods.
type tape struct{ *Recording }

// Close ends the recording, whoever has borrowed it.
func (t tape) Close() error { return t.end() }

func (t tape) Saved() bool { return t.rerun != nil }

func (t tape) Waiting() bool { return t.rerun != nil && t.rerun.waiting() }

func (t tape) Born(child *control.Target, execed bool) error {
	switch {
	case t.rerun != nil:
		t.rerun.child = child
		return replayOn(child, t.rerun.newborn)
	case t.keeper != nil && t.t.Following():
		t.keeper.born(t.Recording, child, execed)
	}
	return nil
}
