package why

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/why/past"
)

// An optimiser may put a constant or an address in a register far from the statement that stores it, store it from the statement
// of a function that it was passed to, or keep one copy of it for several. So the line that spells it is looked for.

// A sighting is a call on the stack at some step.
type sighting struct {
	*scene
	at    past.Step
	depth int
}

func (s sighting) call() control.Call { return s.stack[s.depth] }

// whereMade returns the line of a link's constant or address, and gives its step the stack that goes with that.
func (w *inquiry) whereMade(t *past.Task, l *link, s *scene, step *Step, f *finding) control.Call {
	doubt := func(why string) {
		if l == f.origin {
			f.doubtOn(why)
		}
	}
	all := w.sightings(t, l, s)
	best, how := all[0], absent
	for _, one := range all {
		line, now := w.line(one.call().Path, one.call().Line), absent
		if l.literal != nil {
			now = l.literal.in(line)
		} else if strings.Contains(line, "&") {
			now = exact
		}
		if now > how {
			best, how = one, now
		}
	}
	step.Stack, step.own, step.at = best.stack, best.depth, best.at
	call := best.call()
	if best.at.Instruction == nil {
		return call
	}
	place := w.program.PlaceAt(best.at.PC)
	optimised, stored := place.Function().Valid() && place.Function().Optimised(), l.first != nil && l.first.At == best.at.At
	switch {
	case w.inLibrary(best.at.PC):
		doubt("a library has made it, for reasons of its own")
	case !optimised && (how != absent || l.address):
	case l.literal != nil && (!stored || how != exact) && s.own == 0 && len(l.at.Addresses) == 0:
		if line, alone := w.returnTaken(t, l); line != 0 {
			step.Stack, step.own, step.at, call = s.stack, 0, l.at, w.lineBefore(t, l.at, s.stack[0])
			if !alone || call.Line != line {
				doubt("the compiler has moved its code, or shares that among the function's returns")
			}
			call.Line = line
		} else if how != exact || !l.literal.pointer {
			doubt("the compiler may have brought the constant there from another line")
		}
	case stored && l.literal != nil && l.first.width > l.literal.size && !filling.MatchString(strings.Join(w.linesAt(best.at.PC), "")):
		call.Line = w.assigning(call, step.What[strings.LastIndexAny(step.What, ".>")+1:], *l.literal)
		if l.first.width > 4 || call.Line != best.call().Line || how != exact || place.MayBeShared() {
			doubt("the compiler has joined its store with those of other lines")
		}
	case how == absent && call.Path != "" && (!l.address || len(all) > 1), how == possible && len(all) > 1:
		doubt("its line does not spell the value")
	case best.own == 0 && place.MayBeShared():
		doubt(sharedCode)
	}
	return call
}

// sightings returns the calls that may have a link's line, the likeliest first: at its first store, if that is in the same function, and at its making.
func (w *inquiry) sightings(t *past.Task, l *link, s *scene) (all []sighting) {
	add := func(s *scene, at past.Step) {
		for depth := s.own; depth < len(s.stack) && s.stack[depth].PC == s.stack[s.own].PC; depth++ {
			all = append(all, sighting{s, at, depth})
		}
	}
	if l.first != nil && l.first.At != l.at.At && w.sameFunction(l.at, l.first.Step) {
		if stored, err := w.sceneAt(t, l.first.Step, l.first.addr); err == nil {
			add(stored, l.first.Step)
		}
	}
	add(s, l.at)
	return all
}

// returnTaken returns the line by which the function that has made a link's constant has returned it, or 0; and whether no other does.
// It is the first such line from the last test that the function made.
func (w *inquiry) returnTaken(t *past.Task, l *link) (line int, alone bool) {
	place := w.program.PlaceAt(l.at.PC).Exact()
	lines := w.returnsOf(place, *l.literal)
	if lines == nil || l.used.Instruction != nil && w.program.PlaceAt(l.used.PC).Scope() == place.Scope() && len(l.used.Addresses) > 0 {
		return 0, false
	}
	tested, left, from := 0, 1<<12, l.at
	if l.used.Instruction != nil {
		from = l.used
	}
	_ = t.Steps(from.At, from.Thread, func(s past.Step) bool { // with no test, the first will do
		for p := w.program.PlaceAt(s.PC).Exact(); s.Flow == x86.Branch && p != nil && tested == 0; p = p.Outer {
			if p.Scope() == place.Scope() {
				_, tested = p.Line()
			}
		}
		left--
		return tested == 0 && left > 0
	})
	i, _ := slices.BinarySearch(lines, tested)
	return lines[min(i, len(lines)-1)], len(lines) == 1
}
