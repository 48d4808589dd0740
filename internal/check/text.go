package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/show"
)

// How many frames of a stack, and how many other stores, the text has.
const shownFrames, shownStores = 12, 8

// A page is text for a person. What is put in it is made safe for a terminal.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(show.Safe(fmt.Sprintf(format, args...)) + "\n")
}

// stack prints some frames, with the source of the one at depth.
func (p *page) stack(calls []control.Call, depth int) {
	shown := min(len(calls), depth+shownFrames)
	for i, call := range calls[:shown] {
		p.line("  #%d %s", i, call)
		if i == depth && call.Source() != "" {
			p.line("       %s", call.Source())
		}
	}
	if len(calls) > shown {
		p.line("  ... and %d more", len(calls)-shown)
	}
}

func (c Change) String() string {
	return fmt.Sprintf("%s at %s from %s to %s", cmp.Or(c.Field, "the memory"), c.Address, c.Old, c.New)
}

// place names the line of a store.
func (s *Store) place() string {
	if s.Function == anotherProcess {
		return anotherProcess
	}
	if s.Line == 0 && s.File != "" {
		return "an unknown line of " + s.Function
	}
	return fmt.Sprintf("%s:%d in %s", s.File, s.Line, s.Function)
}

// String returns the report for a person.
func (r *Report) String() string {
	var p page
	if r.Holds == Broke {
		r.explain(&p)
	} else {
		p.line("%s", r.Message)
	}
	if r.Remedy != "" {
		p.line("%s", r.Remedy)
	}
	for _, note := range r.Notes {
		p.line("note: %s", note)
	}
	if r.ending != "" {
		p.line("the program %s", r.ending)
	}
	if r.Why != nil {
		return p.String() + "\n" + r.Why.String()
	}
	return p.String()
}

func (r *Report) explain(p *page) {
	when := fmt.Sprintf("at hit %d of %s", r.Hit, r.where)
	if r.AtCrash {
		when = fmt.Sprintf("at the crash, after hit %d of %s", r.Hit-1, r.where)
	}
	if r.inChild {
		when += fmt.Sprintf(" in process %d (%s)", r.Pid, r.Target.Name())
	}
	p.line("the invariant is broken %s: %s", when, r.Message)
	p.stack(r.Stack, 0)
	if r.cut != "" {
		p.line("  ... %s", r.cut)
	}
	if r.Output != "" {
		p.line("")
		p.line("there the check printed:")
	}
	for line := range strings.Lines(r.Output) {
		p.line("  %s", strings.TrimSuffix(line, "\n"))
	}
	p.line("")
	switch {
	case r.first && r.Raced:
		p.line("that is the first hit")
	case r.first && r.Hit == 1 && !r.inChild:
		p.line("that is the first hit, so it has never held: suspect the invariant itself, or the program's start-up")
	case r.first:
		p.line("that is the first hit in that program, so it has never held there: suspect the invariant itself, or the program's start-up")
	case r.Window != "":
		r.explainWindow(p)
	case len(r.Stores) == 0:
		p.line("it held %s, and nothing that the check read has been written since: look at what led it there, such as the call's arguments", r.lastHeld())
	default:
		r.explainStores(p)
	}
	r.explainBusy(p)
	r.explainEarlier(p)
}

func (r *Report) lastHeld() string {
	if r.LastGood == 0 {
		return "in the parent process"
	}
	return fmt.Sprint("at hit ", r.LastGood)
}

func (r *Report) explainStores(p *page) {
	first := &r.Stores[0]
	switch m := r.Missing; {
	case m != nil && m.Function == first.Function:
		m.explain(p)
		p.line("it should have gone with %s, which changed %s", first.place(), first.Change)
	case m != nil:
		m.explain(p)
		p.line("of the stores that were made, the most suspect is %s, which changed %s", first.place(), first.Change)
	case first.Guilty && (r.Sure || first.novelty < routine || len(r.rivals()) == 0):
		p.line("%s broke it, changing %s", first.place(), first.Change)
	case first.Guilty:
		p.line("%s may have broken it, changing %s", first.place(), first.Change)
	case first.novelty < rare || first.phase == closing && r.untried == 0:
		p.line("%s is the likeliest to have broken it, changing %s", first.place(), first.Change)
	case r.untried > 0:
		p.line("the search gave up: skipping a store did not let the check pass, but there was no time to try %d others. The likeliest is", r.untried)
		p.line("%s, which changed %s", first.place(), first.Change)
	default:
		p.line("no store is guilty: the check still fails with any of them skipped. An update may be missing near")
		p.line("%s, which changed %s", first.place(), first.Change)
	}
	if first.Function != anotherProcess {
		p.stack(first.Stack, first.depth)
	}
	r.explainEvidence(p, first)
	r.listOthers(p)
}

// rivals returns the other lines whose stores, if skipped, let the check pass too.
func (r *Report) rivals() (places []string) {
	first := r.Stores[0]
	for _, s := range r.Stores[1:] {
		if place := s.place(); s.Guilty && !s.carried && place != first.place() && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places
}

func (r *Report) explainEvidence(p *page, first *Store) {
	switch {
	case first.Pid != 0:
		p.line("that was in process %d, which shares the memory", first.Pid)
	case first.Thread != r.Thread && first.Thread != 0:
		p.line("that was in thread %d; the hit is in thread %d", first.Thread, r.Thread)
	}
	switch {
	case first.New == unmapped || r.Missing != nil:
		return
	case first.asUsual:
		p.line("the check passes if that store changes the field by as much as it did before the good hits")
	case first.Guilty && first.Function == anotherProcess:
		p.line("the check passes with that change undone, but the line that made it is not known")
	case first.Guilty && first.count > 1:
		p.line("the check passes with that line's %d stores skipped", first.count)
	case first.Guilty:
		p.line("the check passes with that store skipped")
	case first.novelty < rare:
		p.line("the check still fails with that store skipped, but it is suspect because %s", reasons[first.novelty])
	case first.phase == closing:
		p.line("the check still fails with that store skipped, but it is suspect because its line used to make the invariant hold again, and this time did not")
	}
	if first.merged && (first.novelty < rare || first.Line == 0) {
		p.line("the optimiser may have merged this store with a like one of another line; a build with -O0 tells them apart")
	}
	if first.relays {
		p.line("if that line is right, look at where the value that it stored was made")
	}
	rivals := r.rivals()
	if len(rivals) == 0 {
		return
	}
	lead := "another line could be to blame"
	if len(rivals) > 1 {
		lead = fmt.Sprintf("%d other lines could be to blame", len(rivals))
	}
	p.line("%s, since skipping has the same effect there: %s", lead, strings.Join(rivals[:min(len(rivals), 3)], ", "))
	if first.novelty < rare && first.Guilty && first.Function != anotherProcess {
		p.line("this one comes first because %s", reasons[first.novelty])
	}
}

var reasons = map[novelty]string{
	newLine:   "its line had not run before",
	newField:  "its line had often run, and never changed that field",
	newCaller: "it had not been called from there before",
	newValue:  "its line had not changed that field in that way before",
}

func (m *Missing) explain(p *page) {
	p.line("an update seems to be missing: %s:%d in %s changed %s in each of %d good intervals like this one, and not this time", m.File, m.Line, m.Function, m.Field, m.Intervals)
	if m.From != 0 {
		p.line("this call went from line %d to line %d, where the good ones went to line %d", m.From, m.To, m.Usual)
		p.stack(m.Stack, 0)
	}
}

func (r *Report) listOthers(p *page) {
	others := r.Stores[1:]
	if len(others) == 0 {
		return
	}
	p.line("")
	if r.LastGood == 0 {
		p.line("other stores since the fork to what the check read:")
	} else {
		p.line("other stores since hit %d to what the check read:", r.LastGood)
	}
	for _, s := range others[:min(len(others), shownStores)] {
		remark := ""
		if s.carried {
			remark = " (copied the damage)"
		} else if s.Guilty {
			remark = " (passes if skipped)"
		}
		p.line("  %s: %s%s", s.place(), s.Change, remark)
	}
	if more := max(len(others)-shownStores, 0) + r.unlisted; more > 0 {
		p.line("  ... and %d more", more)
	}
}

func (r *Report) explainBusy(p *page) {
	b := r.Busy
	if b == nil {
		return
	}
	holding := ""
	if len(b.Locks) > 0 {
		holding = ", holding mutex " + strings.Join(b.Locks, " and ")
	}
	p.line("")
	p.line("thread %d was in the middle of an update at that hit%s:", b.Thread, holding)
	p.stack(b.Stack, 0)
	switch {
	case r.AtCrash:
	case !b.Heals:
		p.line("the damage did not heal when the program went on")
	case holding != "":
		p.line("the damage heals when that thread goes on, so the program may be right. To check inside the lock, use --at %s", b.Place)
	default:
		p.line("the damage heals when that thread goes on, so the program may be right. Check where no other thread can be updating, such as inside the lock that guards %s", b.Place)
	}
}

func (r *Report) explainEarlier(p *page) {
	switch {
	case r.first || r.Window != "" || r.Hit == 1:
	case r.earlier == r.Hit-1:
		p.line("every earlier hit was checked")
	default:
		p.line("only %d of the %d earlier hits were checked, so it may have broken and healed before; --every 1 checks them all", r.earlier, r.Hit-1)
	}
}

func (r *Report) explainWindow(p *page) {
	const shown = 2 * shownStores
	p.line("this is a window, and not the guilty line: %s", r.Window)
	switch {
	case r.LastGood == 0:
		p.line("no earlier hit was checked")
	case r.LastGood < r.Hit-1:
		p.line("it last held at hit %d, and the hits in between were not checked; --every 1 narrows that", r.LastGood)
	default:
		p.line("it held at the hit before")
	}
	if len(r.Changes) > 0 {
		p.line("of what the check read, this has changed since hit %d:", r.ChangedSince)
	}
	for _, c := range r.Changes[:min(len(r.Changes), shown)] {
		p.line("  %s", c)
	}
	if more := len(r.Changes) - shown + r.unlisted; more > 0 {
		p.line("  ... and %d more", more)
	}
}
