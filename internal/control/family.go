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
}

// Follow says whether children become targets too, with copies of t's breakpoints and hooks. They run whenever t does.
func (t *Target) Follow(on bool) error {
	if _, ok := t.Process.(target.Reporter); !ok {
		return fmt.Errorf("%s cannot follow children: %w", t.Name(), errors.ErrUnsupported)
	}
	t.family.following = on
	return t.subscribe()
}

// adopt makes a child a target. It inherits no breakpoint at an address if it has become another program, or the library there has gone.
func (t *Target) adopt(p target.Runner, execed bool) (*Target, error) {
	opts := t.family.options
	opts.Exe = ""
	c, err := New(p, opts)
	if err != nil {
		return nil, err
	}
	t.addChild(c)
	for _, h := range t.hooks.all {
		clone, _ := c.On(h.kind, h.handler) // it is the same back end
		h.clones = append(h.clones, clone)
	}
	for _, b := range t.breaks.all {
		if b.inherit != nil && (b.spec.byName() || !execed && len(b.sites) > 0) {
			clone, err := b.inherit(c)
			if err != nil {
				return nil, err
			}
			b.helpers = append(b.helpers, clone)
		}
	}
	return c, c.subscribe()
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
