package debugger

import (
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// window is how many cycles are replayed at a time, and how far WhyNot looks back.
const window = 256

// A history is the states at consecutive offsets.
type history []*automata.State

// replay returns the states of the window that ends at an offset, and of the cycle before it.
func (s *Session) replay(ctx context.Context, offset int64) (history, error) {
	from := max(offset-window, -1)
	if err := s.position(ctx, s.machine, from); err != nil {
		return nil, err
	}
	in, err := s.Bytes(from+1, offset-from)
	h := history{s.machine.State().Clone()}
	for _, c := range in {
		state := h[len(h)-1].Clone()
		s.stepper.Step(state, c, state.Offset < 0, state.Offset == s.Size-2)
		h = append(h, state)
	}
	return h, err
}

func (h history) at(offset int64) *automata.State { return h[offset-h[0].Offset] }

// A Link is part of the path to a report: a thread that was active from one offset to another.
type Link struct {
	Thread
	From, To int64
	Text     []byte // the first few bytes that it read
}

// A Path leads to a report. Cut says that it began further back than was searched.
type Path struct {
	Report
	Links    []Link
	Cut      bool
	Accounts []Account
}

// MaxPath is how many bytes Why goes back.
const MaxPath = 1 << 16

// Why finds one path of threads that led to a report.
func (s *Session) Why(ctx context.Context, r Report) (path Path, err error) {
	path.Report = r
	inputs := s.net.Inputs()
	var h history
	for i, offset := r.Element, r.Offset; i >= 0; {
		if path.Cut = r.Offset-offset >= MaxPath; path.Cut {
			break
		}
		if h == nil || offset <= h[0].Offset {
			if h, err = s.replay(ctx, offset); err != nil {
				return path, err
			}
		}
		t := s.threadOf(i)
		if n := len(path.Links) - 1; n >= 0 && path.Links[n].Element == i {
			path.Links[n].From = offset
		} else if t.Role() == automata.Armed && s.net.Elements[i].Set.Len() > 1 {
			break // an attempt begins at its guard
		} else {
			path.Links = append(path.Links, Link{Thread: t, From: offset, To: offset})
		}
		i, offset = s.cause(h, inputs[i], i, offset)
	}
	if path.Accounts, err = s.accounts(ctx, inputs, path.Links); err != nil {
		return path, err
	}
	// The gates of a compiled program mean nothing in its source.
	path.Links = slices.DeleteFunc(path.Links, func(l Link) bool {
		return s.Program.Source != nil && s.net.Elements[l.Element].Kind > automata.Counter
	})
	slices.Reverse(path.Links)
	for k, l := range path.Links {
		if s.net.Elements[l.Element].Kind == automata.STE && err == nil {
			path.Links[k].Text, err = s.Bytes(l.From, min(l.To-l.From+1, 24))
		}
	}
	return path, err
}

// cause returns an element that made another high, and when it was high itself; or -1.
func (s *Session) cause(h history, inputs []automata.Edge, i int32, offset int64) (int32, int64) {
	e, when := &s.net.Elements[i], offset
	stayed := h.at(offset - 1).High.Has(i)
	switch {
	case e.Start == automata.EveryByte || e.Start == automata.FirstByte && offset == 0:
		return -1, 0
	case stayed && (e.Latch || e.Kind == automata.Counter && e.Mode == automata.Latch):
		return i, offset - 1
	case e.Kind == automata.STE:
		when--
	}
	cause := int32(-1)
	for _, from := range inputs {
		if !from.Reset && h.at(when).High.Has(from.To) && (cause < 0 || cause == i || s.net.Elements[cause].Kind >= automata.Nand) {
			cause = from.To
		}
	}
	return cause, when
}

// A Sentence is one line of an explanation, with the offset and the source line that it is about; -1 and 0 for none.
type Sentence struct {
	Offset int64  `json:"offset"`
	Line   int    `json:"line"`
	Text   string `json:"text"`
}

func (s *Session) sentence(offset int64, t Thread, text string) Sentence {
	if bindings := s.Bindings(t); bindings != "" {
		text += "  (" + bindings + ")"
	}
	return Sentence{offset, t.Line(), text}
}

// TellPath puts a path into words.
func (s *Session) TellPath(p Path) (all []Sentence) {
	if p.Cut {
		all = append(all, Sentence{-1, 0, fmt.Sprintf("the path began more than %d bytes earlier", MaxPath)})
	}
	for _, l := range p.Links {
		all = append(all, s.tellLink(l))
	}
	t := Thread{p.Element, p.Instance}
	all = append(all, s.sentence(p.Offset, t, fmt.Sprintf("%d: %s reports", p.Offset, s.Place(t))))
	for _, a := range p.Accounts {
		all = append(all, s.tellAccount(a)...)
	}
	return all
}

func (s *Session) tellLink(l Link) Sentence {
	span, text := fmt.Sprint(l.From), automata.Spell(string(l.Text))+" "
	if l.To > l.From {
		span += fmt.Sprint("-", l.To)
	}
	if l.Text == nil {
		text = ""
	} else if l.To-l.From >= int64(len(l.Text)) {
		text += "... "
	}
	return s.sentence(l.From, l.Thread, fmt.Sprintf("%s: %s%s %s", span, text, s.Place(l.Thread), s.Action(l.Thread)))
}
