package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/show"
)

// A Report is the outcome of a check.
type Report struct {
	Holds   bool   `json:"holds"`
	Message string `json:"message"`

	// Hit is the number, from 1, of the first hit at which the invariant is
	// broken. Hits is how many were reached, and Checked at how many it was evaluated.
	Hit      int `json:"hit,omitempty"`
	LastGood int `json:"last_good,omitempty"`
	Hits     int `json:"hits"`
	Checked  int `json:"checked"`

	Thread int            `json:"thread,omitempty"`
	Stack  []control.Call `json:"stack"`
	Before []control.Call `json:"last_good_stack,omitempty"`

	// Stores are the writes since the last good hit to what the check read: the guilty ones and then the rest, each the latest first.
	Stores []Store `json:"stores"`

	// Window says why the stores are not known. Changes are then how what the check read differs from what it was at hit ChangedSince.
	Window       string   `json:"window,omitempty"`
	Changes      []Change `json:"changes,omitempty"`
	ChangedSince int      `json:"changed_since,omitempty"`

	Notes []string `json:"notes,omitempty"`

	// Picture is the neighbourhood of the damage, if it was asked for.
	Picture *graph.Graph `json:"-"`

	// How the program ended, if it did.
	Status *int   `json:"status,omitempty"`
	Signal string `json:"signal,omitempty"`

	where    string
	ending   string
	cut      string // why Stack ends early
	unlisted int    // stores or changes
}

// A Change is a field's getting another value.
type Change struct {
	Field   string `json:"field"`
	Address string `json:"address"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

// A Store is a Change with the line of the user's own that made it, or called what did.
type Store struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	Change

	// Guilty says that the check passes if it is skipped.
	Guilty bool           `json:"guilty"`
	Stack  []control.Call `json:"stack"`

	n     int // among the writes
	depth int // of that line's frame
	count int // of the instructions that were skipped together
}

// unmapped is the new value of memory that a system call has taken away.
const unmapped = "unmapped"

// How much of a stack, and how many stores or changes, a report has.
const maxFrames, maxListed = 200, 100

func stackOf(f *control.Frame) (calls []control.Call, cut string) {
	frames, err := f.Stack(maxFrames)
	for _, frame := range frames {
		if !frame.Interrupted() {
			frame = frame.Exact()
		}
		calls = append(calls, frame.Describe())
	}
	if err != nil {
		cut = err.Error()
	} else if len(frames) == maxFrames {
		cut = "outer frames are left out"
	}
	return calls, cut
}

func (r *Report) fail(f *control.Frame, hit int, broken Broken) {
	r.Holds, r.Message, r.Hit, r.Thread = false, string(broken), hit, f.Thread.ID()
	r.Stack, r.cut = stackOf(f)
}

func (r *Report) note(text string) {
	const enough = 5
	if !slices.Contains(r.Notes, text) && len(r.Notes) < enough {
		r.Notes = append(r.Notes, text)
	}
}

// accuse lists the stores. Describe gives the change to the first one's field, as the last leaves it.
func (r *Report) accuse(found finding, describe func(first, last *suspect) Change) {
	listed := map[*suspect]bool{}
	add := func(c culprit, guilty bool) {
		first := c.read()[0]
		last := first
		for _, s := range c.read() {
			if listed[s] = true; s.addr-first.addr+8 < 16 { // its view of memory has the field too
				last = s
			}
		}
		if len(r.Stores) == maxListed {
			r.unlisted++
			return
		}
		store := storeAt(first.stack, first.depth, describe(first, last), guilty)
		store.n, store.count = first.n, len(c)
		r.Stores = append(r.Stores, store)
	}
	for _, c := range found.guilty {
		add(c, true)
	}
	for _, s := range slices.Backward(found.suspects) {
		if s.read && !listed[s] {
			add(culprit{s}, false)
		}
	}
	for _, note := range found.notes {
		r.note(note)
	}
	r.unlisted += found.dropped
}

func storeAt(stack []control.Call, depth int, c Change, guilty bool) Store {
	at := stack[depth]
	return Store{Function: at.Function, File: at.File, Line: at.Line, Change: c, Guilty: guilty, Stack: stack, depth: depth}
}

// pass words the verdict, given the last hit known to be good and why it may not be the last.
func (r *Report) pass(good int, why error) {
	if r.Message = fmt.Sprintf("the invariant holds at all %d hits of %s", r.Hits, r.where); r.Checked >= r.Hits {
		r.Checked = r.Hits
		return
	}
	r.Message = fmt.Sprintf("the invariant holds at the %d of %d hits of %s that were checked", r.Checked, r.Hits, r.where)
	if good == r.Hits {
		r.Message += ", the last among them; damage that healed between checks was not looked for"
		return
	}
	if r.Message += fmt.Sprintf("; damage that healed between checks, or came after hit %d, was not looked for", good); why != nil {
		r.note("the last hit could not be replayed: " + why.Error())
	}
}

func (r *Report) ended(e *control.Event) {
	switch r.ending = e.String(); e.Kind {
	case control.Exited:
		r.Status = new(e.Status)
	case control.Killed:
		r.Signal = arch.SignalName(e.Signal)
	}
}

// A page is text for a person. What is put in it is made safe for a terminal.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(show.Safe(fmt.Sprintf(format, args...)) + "\n")
}

// stack prints up to limit frames, with the source of the one at depth.
func (p *page) stack(calls []control.Call, depth, limit int) {
	for i, call := range calls[:min(len(calls), depth+limit)] {
		if p.line("  #%d %s", i, call); i == depth && call.Source() != "" {
			p.line("       %s", call.Source())
		}
	}
	if len(calls) > depth+limit {
		p.line("  ... and %d more", len(calls)-depth-limit)
	}
}

func (c Change) String() string {
	return fmt.Sprintf("%s at %s from %s to %s", cmp.Or(c.Field, "the memory"), c.Address, c.Old, c.New)
}

// String returns the report for a person.
func (r *Report) String() string {
	const frames = 12
	var p page
	if r.Holds {
		p.line("%s", r.Message)
	} else {
		p.line("the invariant is broken at hit %d of %s: %s", r.Hit, r.where, r.Message)
		if p.stack(r.Stack, 0, frames); r.cut != "" {
			p.line("  ... %s", r.cut)
		}
		r.explain(&p, frames)
	}
	for _, note := range r.Notes {
		p.line("note: %s", note)
	}
	if r.ending != "" {
		p.line("the program %s", r.ending)
	}
	return p.String()
}

func (r *Report) explain(p *page, frames int) {
	const shown = 8
	p.line("")
	switch {
	case r.Hit == 1:
		p.line("that is the first hit, so it has never held: suspect the invariant itself, or the program's start-up")
		return
	case r.Window != "":
		r.explainWindow(p, 2*shown)
		return
	case len(r.Stores) == 0:
		p.line("it held at hit %d, and nothing that the check read has been written since: look at what led it there, such as the call's arguments", r.LastGood)
		return
	}
	first, others := r.Stores[0], r.Stores[1:]
	lines := map[string]bool{}
	for _, s := range r.Stores {
		if s.Guilty {
			lines[fmt.Sprint(s.File, ":", s.Line)] = true
		}
	}
	if first.Guilty {
		p.line("%s:%d in %s broke it, changing %s", first.File, first.Line, first.Function, first.Change)
	} else {
		p.line("no store is guilty: the check still fails with any of them skipped. An update may be missing near the latest,")
		p.line("%s:%d in %s, which changed %s", first.File, first.Line, first.Function, first.Change)
	}
	switch p.stack(first.Stack, first.depth, frames); {
	case first.New == unmapped:
	case len(lines) > 1:
		p.line("skipping the stores of any of %d lines lets the check pass; that is the latest", len(lines))
	case first.Guilty && first.count > 1:
		p.line("the check passes with that line's %d stores skipped", first.count)
	case first.Guilty:
		p.line("the check passes with that store skipped")
	}
	if len(others) > 0 {
		p.line("")
		p.line("other stores since hit %d to what the check read:", r.LastGood)
	}
	for _, s := range others[:min(len(others), shown)] {
		remark := ""
		if s.Guilty {
			remark = " (passes if skipped)"
		}
		p.line("  %s:%d in %s: %s%s", s.File, s.Line, s.Function, s.Change, remark)
	}
	if more := len(others) - shown + r.unlisted; len(others) >= shown && more > 0 {
		p.line("  ... and %d more", more)
	}
}

func (r *Report) explainWindow(p *page, shown int) {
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
