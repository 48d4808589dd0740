package check

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/why"
)

// A Verdict says whether an invariant holds.
type Verdict uint8

// The verdicts. It is Unknown if no break was found, but hits went unchecked or a process died of a fault.
const (
	Unknown Verdict = iota
	Held
	Broke
)

// MarshalJSON gives null, true or false.
func (v Verdict) MarshalJSON() ([]byte, error) {
	return []byte([]string{"null", "true", "false"}[v]), nil
}

// A Report is the outcome of a check.
type Report struct {
	Holds   Verdict `json:"holds"`
	Message string  `json:"message"`

	// Output is what the functions that the check called have printed at the bad hit.
	Output string `json:"output,omitempty"`

	// Remedy says, if the verdict is Unknown, what would settle it.
	Remedy string `json:"remedy,omitempty"`

	// Hit is the number, from 1, of the first hit at which the invariant is
	// broken, within its process. Hits is how many all processes reached, and Checked at how many it was evaluated.
	Hit      int `json:"hit,omitempty"`
	LastGood int `json:"last_good,omitempty"`
	Hits     int `json:"hits"`
	Checked  int `json:"checked"`

	// EarlierChecked says whether every hit before a bad one was checked.
	EarlierChecked *bool `json:"earlier_checked,omitempty"`

	// AtCrash says that it is broken where the process died, and Hit is one more than it had.
	AtCrash bool `json:"at_crash,omitempty"`

	Pid    int            `json:"pid"`
	Thread int            `json:"thread,omitempty"`
	Stack  []control.Call `json:"stack"`
	Before []control.Call `json:"last_good_stack,omitempty"`

	// Stores are the writes since the last good hit to what the check read: the likeliest to be to blame first.
	Stores []Store `json:"stores"`

	// Sure says that the first store is guilty, and that no other line could be.
	Sure bool `json:"sure"`

	Missing *Missing `json:"missing,omitempty"`
	Busy    *Busy    `json:"mid_update,omitempty"`

	// Window says why the stores are not known. Changes are then how what the check read differs from what it was at hit ChangedSince.
	Window       string   `json:"window,omitempty"`
	Changes      []Change `json:"changes,omitempty"`
	ChangedSince int      `json:"changed_since,omitempty"`

	Notes []string `json:"notes,omitempty"`

	// Why explains the first crash, if there was one.
	Why *why.Report `json:"why,omitempty"`

	// Picture is the neighbourhood of the damage, if it was asked for.
	Picture *graph.Graph `json:"-"`

	// Target is the process in which it is broken.
	Target *control.Target `json:"-"`

	// Stayed is the process that Options.Stay has left at the store, if another made that.
	Stayed *control.Target `json:"-"`

	// Raced says that the invariant holds under other schedules, so that it is not itself suspect.
	Raced bool `json:"-"`

	// How the program ended, if it did.
	Status *int   `json:"status,omitempty"`
	Signal string `json:"signal,omitempty"`

	where    string
	faults   []string
	ending   string
	cut      string // why Stack ends early
	unlisted int    // stores or changes
	untried  int    // candidates that there was no time to skip
	earlier  int    // how many hits before the bad one were checked
	first    bool   // that is the first of its program
	inChild  bool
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

	// Guilty says that the check passes if it is skipped, or changes its field by the amount that its line usually does.
	Guilty bool           `json:"guilty"`
	Stack  []control.Call `json:"stack"`
	Thread int            `json:"thread"`
	Pid    int            `json:"pid,omitempty"` // if it was made by another process

	novelty          novelty
	phase            phase
	carried, asUsual bool
	relays, merged   bool
	away             *awayStore
	n                int // among the writes
	depth            int // of that line's frame
	count            int // of the instructions that were skipped together
}

// unmapped is the new value of memory that a system call has taken away.
const unmapped = "unmapped"

// anotherProcess is the function of a store that is known only by its effect on shared memory.
const anotherProcess = "another process"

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

func (r *Report) fail(f *control.Frame, hit int, broken Broken, output string) {
	r.Output = output
	r.Holds, r.Message, r.Hit, r.Thread = Broke, string(broken), hit, f.Thread.ID()
	r.Stack, r.cut = stackOf(f)
}

func (r *Report) note(text string) {
	const enough = 5
	if !slices.Contains(r.Notes, text) && len(r.Notes) < enough {
		r.Notes = append(r.Notes, text)
	}
}

// list puts the accusations in the report. Each has the change to its first store's field, as its last leaves that.
func (r *Report) list(ranked []accusation) {
	r.unlisted += max(len(ranked)-maxListed, 0)
	for _, a := range ranked[:min(len(ranked), maxListed)] {
		first := a.head()
		last := first
		for _, s := range a.read() {
			if s.n >= first.n && s.addr-first.addr+8 < 16 { // its view of memory has the field too
				last = s
			}
		}
		store := storeAt(first.stack, first.depth, first.field.describe(change{first.before, last.after}), a.guilty)
		store.Thread, store.away, store.novelty, store.carried = first.thread, first.away, a.novelty(), first.carried
		if first.away != nil {
			store.Pid = first.away.report.Pid
		}
		store.phase, store.relays, store.merged = first.phase, first.relays, first.merged
		if first.freed {
			store.Old, store.New = "allocated", freed
		}
		store.n, store.count, store.asUsual = first.n, a.writes(), first.asUsual
		r.Stores = append(r.Stores, store)
	}
}

func storeAt(stack []control.Call, depth int, c Change, guilty bool) Store {
	at := stack[depth]
	return Store{Function: at.Function, File: at.File, Line: at.Line, Change: c, Guilty: guilty, Stack: stack, depth: depth}
}

func (r *Report) ended(e *control.Event) {
	if e == nil {
		return
	}
	r.ending = e.String()
	switch e.Kind {
	case control.Exited:
		r.Status = new(e.Status)
	case control.Killed:
		r.Signal = arch.SignalName(e.Signal)
	}
}
