package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A family is the targets that are related to one by fork.
type family struct {
	parent    *Target
	children  []*Target // those that are followed
	following bool
	options   Options // with which a child is opened

	hidden  bool // it is traced only because it shares memory with one that is recorded
	execed  bool // it was another program from the first that was seen of it
	onChild func(*Target) error
}

// Follow says whether children become targets too, with copies of t's breakpoints and hooks. They run whenever t does.
func (t *Target) Follow(on bool) error {
	if _, ok := t.Process.(target.Reporter); !ok {
		return fmt.Errorf("%s cannot follow children: %w", t.Name(), errors.ErrUnsupported)
	}
	t.family.following = on
	return t.subscribe()
}

// FollowExisting follows the descendants that a stopped target had before it was attached to. Follow must be on.
// Refused hears of those that cannot be traced.
func (t *Target) FollowExisting(refused func(error)) error {
	parent, ok := t.Process.(target.Parent)
	if !ok {
		return nil
	}
	children, err := parent.AttachChildren()
	if errors.Is(err, target.ErrWoken) {
		return err
	}
	if err != nil {
		refused(err)
	}
	for _, p := range children {
		child, err := t.adopt(p, true)
		if err != nil {
			return err
		}
		if err := child.FollowExisting(refused); err != nil {
			return err
		}
	}
	return nil
}

// OnChild has handler called for each descendant that becomes a followed target, before it runs.
func (t *Target) OnChild(handler func(child *Target) error) { t.family.onChild = handler }

// ForkedFrom returns the target of which this one began as a copy, or nil.
func (t *Target) ForkedFrom() *Target {
	if t.family.execed {
		return nil
	}
	return t.family.parent
}

// Followed reports whether a child is a target at the user's wish.
func (t *Target) Followed() bool { return !t.family.hidden }

// adopt makes a child a target, and returns that if it is followed.
func (t *Target) adopt(p target.Runner, execed bool) (*Target, error) {
	opts := t.family.options
	opts.Exe = ""
	c, err := New(p, opts)
	if err != nil {
		return nil, err
	}
	t.addChild(c)
	if t.playback.tape != nil {
		if err := t.playback.tape.Born(c, execed); err != nil {
			return nil, err
		}
	}
	if t.family.following {
		err = t.bequeath(c, execed)
	} else {
		c.family.following, c.family.hidden = false, true
	}
	if err == nil && t.playback.tape != nil {
		err = t.playback.tape.Adopted(c)
	}
	if err != nil || c.family.hidden {
		return nil, err
	}
	return c, nil
}

// bequeath gives a child copies of the user's hooks and breakpoints.
// It gets no breakpoint at an address if it has become another program, or the library there has gone.
func (t *Target) bequeath(c *Target, execed bool) error {
	for _, h := range t.hooks.all {
		clone, _ := c.On(h.kind, h.handler) // it is the same back end
		h.clones = append(h.clones, clone)
	}
	for _, b := range t.breaks.all {
		if b.inherit != nil && !b.Own && (b.spec.byName() || !execed && len(b.sites) > 0) {
			clone, err := b.inherit(c)
			if err != nil {
				return err
			}
			b.helpers = append(b.helpers, clone)
		}
	}
	c.family.onChild, c.family.execed = t.family.onChild, execed
	if err := c.subscribe(); err != nil || c.family.onChild == nil {
		return err
	}
	return c.family.onChild(c)
}

// addChild makes c one of the family, and forgets the children that have no live descendant.
func (t *Target) addChild(c *Target) {
	c.family.parent = t
	c.family.following = true
	extinct := func(o *Target) bool { return o.appendLive(nil) == nil }
	t.family.children = append(slices.DeleteFunc(t.family.children, extinct), c)
}

// appendLive appends t and its followed descendants, leaving out those that have ended.
func (t *Target) appendLive(all []*Target) []*Target {
	if t.ended == nil && !slices.Contains(all, t) {
		all = append(all, t)
	}
	for _, c := range t.family.children {
		all = c.appendLive(all)
	}
	return all
}

// appendRunning is appendLive for a run. While a replay has a process's place, its children wait.
func (t *Target) appendRunning(all []*Target) []*Target {
	if tape := t.playback.tape; tape != nil && tape.InPast() {
		return append(all, t)
	}
	waits := t.playback.tape != nil && t.playback.tape.Waiting()
	if t.ended == nil && !waits && !slices.Contains(all, t) {
		all = append(all, t)
	}
	for _, c := range t.family.children {
		all = c.appendRunning(all)
	}
	return all
}
