package triage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/stacks"
)

// The causes.
const (
	NullDereference    = "null-dereference"
	StackOverflow      = "stack-overflow"
	PoisonedPointer    = "poisoned-pointer"
	WildPointer        = "wild-pointer"
	WriteToReadOnly    = "write-to-read-only"
	BadJump            = "bad-jump"
	DivideByZero       = "divide-by-zero"
	IllegalInstruction = "illegal-instruction"
	Assertion          = "assertion"
	HeapCorruption     = "heap-corruption"
	Abort              = "abort"
	Deadlock           = "deadlock"
	None               = "none"
)

// A Report is a diagnosis. It stays good after the target has gone.
type Report struct {
	Signal  *string `json:"signal"`
	Address *string `json:"address"`
	Cause   string  `json:"cause"`
	Summary string  `json:"summary"`

	// Where is the innermost call in the program's own code, and Source its line.
	Where       *control.Call `json:"where,omitempty"`
	Source      string        `json:"source,omitempty"`
	Instruction string        `json:"instruction,omitempty"`

	Threads  []Thread  `json:"threads"`
	Findings []Finding `json:"findings"`

	// Traceable says that it is a failure of a kind that cqct why can follow back.
	Traceable bool `json:"-"`

	shown int // how many of the threads matter
}

// A Thread is a stack, innermost call first. Of a very deep one, the middle is Omitted.
type Thread struct {
	ID      int            `json:"id"`
	Name    string         `json:"name,omitempty"`
	Stack   []control.Call `json:"stack"`
	Omitted int            `json:"omitted,omitempty"`
	Trouble string         `json:"trouble,omitempty"` // why the stack ends early

	own int // the index of its innermost call in the program's own code, or -1
}

// A Finding is one thing that was noticed, and what shows it.
type Finding struct {
	Kind     string `json:"kind"`
	Text     string `json:"text"`
	Evidence string `json:"evidence"`
	Certain  bool   `json:"certain"`
}

// How much of a deep stack is kept, at its two ends, and how much fits on a screen.
const innerCalls, outerCalls, screenCalls, screenFindings, screenThreads = 200, 4, 12, 12, 4

func describe(id int, frames []*control.Frame, trouble error) Thread {
	t := Thread{ID: id, Stack: []control.Call{}, own: slices.Index(frames, own(frames)), Omitted: max(0, len(frames)-innerCalls-outerCalls)}
	if trouble != nil {
		t.Trouble = trouble.Error()
	}
	for i, f := range frames {
		if i < innerCalls || i >= innerCalls+t.Omitted {
			t.Stack = append(t.Stack, f.Describe())
		}
	}
	return t
}

func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n", show.Safe(r.Cause), show.Safe(r.Summary))
	if r.Source != "" || r.Instruction != "" {
		b.WriteString("\n")
	}
	if r.Source != "" {
		fmt.Fprintf(&b, "  %s:%d:  %s\n", show.Safe(r.Where.File), r.Where.Line, r.Source)
	}
	if r.Instruction != "" {
		fmt.Fprintf(&b, "  %s\n", show.Safe(r.Instruction))
	}
	for i, f := range r.Findings {
		if i == screenFindings {
			fmt.Fprintf(&b, "- and %d more findings, which --json lists\n", len(r.Findings)-i)
			break
		} else if i == 0 {
			b.WriteString("\n")
		}
		if !f.Certain {
			f.Text = "unsure: " + f.Text
		}
		fmt.Fprintf(&b, "- %s\n    %s\n", show.Safe(f.Text), show.Safe(f.Evidence))
	}
	shown := min(max(r.shown, 1), screenThreads, len(r.Threads))
	for _, t := range r.Threads[:shown] {
		fmt.Fprintf(&b, "\n%s:\n", show.Safe(strings.TrimSpace(fmt.Sprintf("thread %d %s", t.ID, t.Name))))
		for _, line := range t.lines(screenCalls / min(shown, 2)) {
			fmt.Fprintf(&b, "  %s\n", line)
		}
	}
	if rest := len(r.Threads) - shown; rest > 0 {
		fmt.Fprintf(&b, "\n%s; cqct stacks shows them all\n", count(rest, "other thread"))
	}
	if r.Traceable {
		b.WriteString("\ncqct why -- PROGRAM runs it again, and follows the bad value back to its cause\n")
	}
	return b.String()
}

// lines fits a stack on a screen. It keeps the innermost call, the program's own innermost calls, and the outermost.
func (t Thread) lines(room int) []string {
	lines, keys := make([]string, len(t.Stack)), make([]string, len(t.Stack))
	for i, c := range t.Stack {
		lines[i], keys[i] = c.String(), fmt.Sprint(c.Function, c.PC)
	}
	if t.Omitted > 0 {
		head := stacks.Fold(lines[:innerCalls], keys[:innerCalls])
		if fold := slices.IndexFunc(head, func(s string) bool { return strings.HasPrefix(s, "... ") }); fold >= 0 {
			head = lines[:max(fold, 4)]
		}
		head = head[:min(len(head), room)]
		lines = slices.Concat(head, []string{fmt.Sprintf("... %d more calls", innerCalls+t.Omitted-len(head))}, lines[innerCalls:])
	} else if lines = stacks.Fold(lines, keys); len(lines) > room+1 {
		if at := t.own; at > 4 && at < len(lines) && lines[at] == t.Stack[at].String() {
			lines = slices.Replace(lines, 1, at-2, fmt.Sprintf("... %d more calls", at-3))
		}
		if len(lines) > room+1 {
			lines = slices.Replace(lines, room-1, len(lines)-1, fmt.Sprintf("... %d more calls", len(lines)-room))
		}
	}
	if t.Trouble != "" {
		lines = append(lines, "(the stack ends early: "+show.Safe(t.Trouble)+")")
	}
	return lines
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// at spells where a frame is, for a sentence.
func at(f *control.Frame) string {
	name := cmp.Or(f.Name(), fmt.Sprintf("the code at %#x", f.PC()))
	if _, line := f.Line(); line != 0 {
		return fmt.Sprintf("%s at %s:%d", name, f.File(), line)
	} else if f.Guess && f.Outer != nil {
		return fmt.Sprintf("%s (a guess), inlined in %s", name, f.Outer.Name())
	} else if f.Guess {
		return name + " (a guess)"
	}
	return name
}
