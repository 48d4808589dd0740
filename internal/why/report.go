package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/why/past"
)

// The kinds of Step.
const (
	Use      = "use"
	Copy     = "copy"
	Compute  = "compute"
	Store    = "store"
	Overflow = "overflow"
	Input    = "input"
	Alloc    = "alloc"
	Free     = "free"
	Unset    = "unset"
)

// A Report is an explanation. It stays good after the target has gone.
type Report struct {
	Cause   string `json:"cause"`
	Summary string `json:"summary"`

	// Sure says that no choice was made on the way to the origin, and that every pointer was checked. Otherwise Doubt says what is open.
	Sure  bool   `json:"sure"`
	Doubt string `json:"doubt,omitempty"`

	// Chain runs from the failure backwards. Omitted copies are left out of its middle.
	Chain   []*Step `json:"chain"`
	Omitted int     `json:"omitted,omitempty"`

	// Origin is the step to blame. If there is none, Reason says why the chain ends.
	Origin *Step  `json:"origin"`
	Reason string `json:"reason,omitempty"`

	Pid    int    `json:"pid,omitempty"`
	Signal string `json:"signal,omitempty"`
	Status *int   `json:"status,omitempty"` // of a program that has not failed

	// Found says that something has failed, or a value was explained.
	Found bool `json:"-"`

	// Stayed is the process that has been left at the origin, if one has.
	Stayed *control.Target `json:"-"`

	failure string // the summary without the origin
}

// A Step is one thing that happened to the value. Its place is the innermost of its stack that the user wrote.
type Step struct {
	Kind  string `json:"kind"`
	What  string `json:"what"`
	Value string `json:"value,omitempty"`
	Text  string `json:"text"`

	// Operands are those of a computation that were not followed, and Times how often the instruction has handled the value.
	Operands []string `json:"operands,omitempty"`
	Times    int      `json:"times,omitempty"`

	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Source   string `json:"source,omitempty"`
	PC       string `json:"pc,omitempty"`

	Thread int            `json:"thread"`
	Pid    int            `json:"pid"`
	Stack  []control.Call `json:"stack"`

	at   past.Step
	own  int
	call control.Call
}

// where completes a sentence with the step's place.
func (s *Step) where() string {
	switch {
	case s.Function == "":
		return fmt.Sprintf("at %s:%d", s.File, s.Line)
	case s.Line == 0:
		return fmt.Sprintf("in %s at %s in %s", s.Function, s.PC, s.call.Module)
	}
	return fmt.Sprintf("in %s at %s:%d", s.Function, s.File, s.Line)
}

// summarise completes the sentence about the failure with its origin.
func (r *Report) summarise() {
	if r.failure = r.Summary; r.Origin != nil && r.Origin != r.Chain[0] {
		r.Summary += ", because " + r.Origin.Text + ", " + r.Origin.where()
	}
}

// sentence returns a step's, with its thread or its process if that is not the failure's.
func (r *Report) sentence(s *Step) string {
	text := s.Text
	if len(s.Operands) > 0 && s == r.Origin {
		text += ", from " + strings.Join(s.Operands, " and ")
	} else if len(s.Operands) > 0 {
		text += ", with " + strings.Join(s.Operands, " and ")
	}
	text += ", " + s.where()
	switch last := r.Chain[0]; {
	case s.Pid != last.Pid:
		text += fmt.Sprint(", in process ", s.Pid)
	case slices.ContainsFunc(r.Chain, func(o *Step) bool { return o.Thread != last.Thread && o.Pid == last.Pid }) && len(s.Stack) > 0:
		text += fmt.Sprint(", in thread ", s.Thread)
	}
	return show.Safe(text)
}

func (r *Report) String() string {
	const screenCalls = 8
	var b strings.Builder
	if r.Cause != "none" {
		b.WriteString(r.Cause + ": ")
	}
	b.WriteString(show.Safe(cmp.Or(r.failure, r.Summary)) + "\n")
	at := slices.Index(r.Chain, r.Origin)
	if o := r.Origin; o != nil {
		fmt.Fprintf(&b, "\norigin: %s\n", r.sentence(o))
		if o.Source != "" {
			fmt.Fprintf(&b, "  %d:  %s\n", o.Line, o.Source)
		}
		stack := o.Stack[min(o.own, len(o.Stack)):]
		for i, call := range stack[:min(len(stack), screenCalls)] {
			if i == 0 {
				call.File, call.Line = o.File, o.Line
			}
			fmt.Fprintf(&b, "    %s\n", call)
		}
		if len(stack) > screenCalls {
			fmt.Fprintf(&b, "    ... %s\n", count(uint64(len(stack)-screenCalls), "more call"))
		}
		r.list(&b, "before that", r.Chain[at+1:])
	} else if at = len(r.Chain); r.Found {
		fmt.Fprintf(&b, "\nno origin was found: %s\n", show.Safe(r.Reason))
	}
	r.list(&b, map[bool]string{true: "then", false: "as far as it could be followed"}[r.Origin != nil], r.Chain[:at])
	if r.Omitted > 0 {
		fmt.Fprintf(&b, "  (and %s in between)\n", count(uint64(r.Omitted), "more step"))
	}
	if r.Doubt != "" {
		fmt.Fprintf(&b, "\nunsure: %s\n", show.Safe(r.Doubt))
	}
	return b.String()
}

// list writes some steps in the order in which they happened.
func (r *Report) list(b *strings.Builder, heading string, steps []*Step) {
	if len(steps) > 0 {
		fmt.Fprintf(b, "\n%s:\n", heading)
	}
	for _, s := range slices.Backward(steps) {
		fmt.Fprintf(b, "  %s\n", r.sentence(s))
		if s.Source != "" {
			fmt.Fprintf(b, "    %d:  %s\n", s.Line, s.Source)
		}
	}
}

// Picture returns the chain as one.
func (r *Report) Picture() graph.Chain {
	picture := graph.Chain{Title: cmp.Or(r.failure, r.Summary)}
	for _, s := range slices.Backward(r.Chain) {
		lines := slices.DeleteFunc([]string{s.where(), s.Source}, func(line string) bool { return line == "" })
		picture.Links = append(picture.Links, graph.Link{Heading: s.Kind + ": " + s.Text, Lines: lines, Guilty: s == r.Origin})
	}
	return picture
}
