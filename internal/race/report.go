package race

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
)

// A Report explains why a try failed.
type Report struct {
	// Race is the accesses that conflict, in the order in which they happened.
	Race []Access `json:"race,omitempty"`
	// Confirmed says that the program fails with one switch, and passes in a run that is the same but for that.
	Confirmed bool `json:"race_confirmed,omitempty"`
	// Note says why there is no Race.
	Note string `json:"race_note,omitempty"`
}

// An Access is one side of a race.
type Access struct {
	Thread   int            `json:"thread"`
	Access   string         `json:"access"`
	What     string         `json:"what,omitempty"` // the variable, if it is a global
	Address  string         `json:"address"`
	Function string         `json:"function"`
	File     string         `json:"file"`
	Line     int            `json:"line"`
	Stack    []control.Call `json:"stack"`
	Locks    []string       `json:"locks"`

	// Pending says that the program failed before it was made. It comes first in the run that passes.
	Pending bool `json:"pending,omitempty"`

	number int // of its thread, by birth
	depth  int // of its line's frame
	call   callKind
	atomic bool
}

// The values of Access.
const reads, writes = "read", "write"

// describe returns an access that a thread is about to make.
func describe(a *access, thread target.Thread, in *instruction) *Access {
	const maxFrames = 64
	d := Access{Access: reads, Address: fmt.Sprintf("%#x", a.Addr), Locks: []string{}, number: a.thread}
	if a.writes {
		d.Access = writes
	}
	d.Thread, d.What = thread.ID(), variableAt(a.target, a.Addr)
	d.call, d.atomic = in.call, in.atomic
	d.Locks = append(d.Locks, triage.HeldLocks(a.target, thread)...)
	top, err := a.target.Top(thread)
	if err != nil {
		return nil
	}
	frames, _ := top.Exact().Stack(maxFrames) // as far as it can be unwound
	for _, f := range frames {
		d.Stack = append(d.Stack, f.Describe())
	}
	own := ownModules(a.target.Program.Modules())
	d.locate(max(slices.IndexFunc(frames, func(f *control.Frame) bool { return slices.Contains(own, f.Module) }), 0))
	return &d
}

// locate takes the line from the innermost frame, from one on, that is not in the system's headers.
func (a *Access) locate(from int) {
	users := func(c control.Call) bool { return c.Line != 0 && !strings.HasPrefix(filepath.Clean(c.Path), "/usr/") }
	a.depth = from + max(slices.IndexFunc(a.Stack[from:], users), 0)
	at := a.Stack[a.depth]
	a.Function, a.File, a.Line = at.Function, at.File, at.Line
}

func variableAt(t *control.Target, addr uint64) string {
	m := t.Program.ModuleAt(addr)
	if m == nil {
		return ""
	}
	s := m.SymbolAt(addr)
	switch {
	case s == nil:
		return ""
	case addr == s.Addr+m.Bias:
		return s.Name
	}
	return fmt.Sprintf("%s+%d", s.Name, addr-s.Addr-m.Bias)
}

// String returns the report for a person.
func (r *Report) String() string {
	const shownFrames = 6
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(show.Safe(fmt.Sprintf(format, args...)) + "\n") }
	if r.Race == nil {
		line("%s", r.Note)
		return text.String()
	}
	line("these accesses race, and came in this order:")
	for _, a := range r.Race {
		line("  thread %d %s %s at %s%s", a.Thread, a.verb(), cmp.Or(a.What, "the memory at "+a.Address), a.place(), a.holding())
		for i, call := range a.Stack[:min(len(a.Stack), a.depth+shownFrames)] {
			if i > a.depth && (call.Line == 0 || slices.Contains([]string{"start_thread", "__libc_start_call_main"}, call.Function)) {
				break
			}
			if i >= a.depth || a.call != waitsCall {
				line("    #%d %s", i, call)
			}
			if i == a.depth && call.Source() != "" {
				line("         %s", call.Source())
			}
		}
	}
	line("the program passes in a run that is the same but for that one switch of threads")
	return text.String()
}

func (a *Access) place() string {
	if a.Line == 0 {
		return fmt.Sprintf("%#x in %s", a.Stack[a.depth].PC, a.Function)
	}
	return fmt.Sprintf("%s:%d in %s", a.File, a.Line, a.Function)
}

func (a *Access) verb() string {
	switch {
	case a.Pending:
		return "had yet to " + a.Access
	case a.call == freesCall:
		return "freed"
	case a.call == waitsCall:
		return "began to wait for"
	case a.call == usesCall:
		return "called a library with"
	case a.Access == writes:
		return "wrote"
	}
	return "read"
}

func (a *Access) holding() string {
	if len(a.Locks) == 0 {
		return ", holding no mutex"
	}
	return ", holding mutex " + strings.Join(a.Locks, " and ")
}
