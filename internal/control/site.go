package control

import (
	"slices"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A site is one address of a breakpoint.
type site struct {
	debuginfo.Site
	breakpoint *Breakpoint
	condition  *cexpr.Expr
	holds      *cexpr.Expr // of a counter
	test       *ir.Expr    // of When

	// A function that starts with a loop comes back to its start without being
	// called again. Each jump that does so has a site of its own, which tells
	// the real one, loop, to let that thread pass once.
	loop    *site
	jump    jump
	looping map[int]bool
}

// counts reports whether a thread's arrival at the site is a hit of its breakpoint.
func (s *site) counts(thread target.Thread) (bool, error) {
	if s.loop == nil {
		looping := s.looping[thread.ID()]
		delete(s.looping, thread.ID())
		return !looping, nil
	}
	regs, err := thread.Regs()
	if err != nil {
		return false, err
	}
	s.loop.looping[thread.ID()] = s.jump(regs)
	return false, nil
}

// A siteTable has the sites at each address, in the order in which they see a hit.
// No list is changed in place, since a hit in progress may be going through it.
type siteTable map[uint64][]*site

func (table siteTable) add(s *site) {
	table[s.PC] = append(table[s.PC], s)
}

// promote puts a site before the others at its address.
func (table siteTable) promote(s *site) {
	table[s.PC] = slices.Insert(without(table[s.PC], s), 0, s)
}

// remove takes a site out, and reports whether that leaves none at its address.
func (table siteTable) remove(s *site) bool {
	rest := without(table[s.PC], s)
	if len(rest) == 0 {
		delete(table, s.PC)
		return true
	}
	table[s.PC] = rest
	return false
}

// without returns a copy of a list that lacks one element.
func without[T comparable](list []T, gone T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(o T) bool { return o == gone })
}
