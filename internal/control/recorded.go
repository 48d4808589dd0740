package control

import (
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A saved run has no real process. Its tape tells the target of what a back end would have reported.

// Saved reports whether the target is a saved run. Its process ids then mean nothing on this machine.
func (t *Target) Saved() bool { return t.playback.tape != nil && t.playback.tape.Saved() }

// Following reports whether children become targets too.
func (t *Target) Following() bool { return t.family.following }

// HearsSyscalls reports whether a hook is to hear of system calls.
func (t *Target) HearsSyscalls() bool {
	return !t.playback.audience.Away && slices.ContainsFunc(t.hooks.all, func(h *Hook) bool { return h.kind == SyscallEntered || h.kind == SyscallReturned })
}

// Announce has the hooks hear of a stop, from inside a run. The child of a Forked becomes a target.
func (t *Target) Announce(stop target.Stop) error {
	event := Event{Target: t, Thread: stop.Thread, Status: stop.Status, Signal: stop.Signal}
	if stop.Kind == target.Execed {
		event.Kind, event.Path = Execed, t.Program.Modules()[0].Path
		return t.notify(event, true)
	}
	event, err := t.hookEvent(stop, event)
	if err != nil {
		return err
	}
	return t.notify(event, true)
}

// Busy reports whether the target, or any descendant that is followed, has yet to end.
func (t *Target) Busy() bool { return t.appendLive(nil) != nil }
