package control

import (
	"slices"
	"testing"
)

func TestFamilyOutlivesItsMiddle(t *testing.T) {
	shell, starter, daemon, brief, late := &Target{}, &Target{}, &Target{}, &Target{}, &Target{}
	shell.addChild(starter)
	starter.addChild(daemon)
	shell.addChild(brief)
	starter.ended = &Event{Kind: Exited}
	brief.ended = &Event{Kind: Exited}
	shell.addChild(late)

	if !slices.Equal(shell.family.children, []*Target{starter, late}) {
		t.Error("an ended child must be kept just as long as it has a live descendant")
	}
	live := shell.appendLive(nil)
	if !slices.Equal(live, []*Target{shell, daemon, late}) {
		t.Errorf("%d are live, want the shell, the daemon and the late child", len(live))
	}
	if len(daemon.appendLive(live)) != len(live) {
		t.Error("a target is listed twice")
	}
}
