package debugger

import (
	"context"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// An Account is how a Counter that a path has tested came by its value.
type Account struct {
	Tally         *automata.Tally
	Offset, Value int64
	Counts        []Link // the last few threads that counted, within MaxPath bytes
}

const maxCounts = 8

// tested returns the Counters whose hardware leads to an element through gates alone.
func (s *Session) tested(inputs [][]automata.Edge, element int32) (all []*automata.Tally) {
	seen := map[int32]bool{element: true}
	for queue := []int32{element}; len(queue) > 0; queue = queue[1:] {
		for _, from := range inputs[queue[0]] {
			if i := from.To; !seen[i] && s.net.Elements[queue[0]].Kind > automata.Counter {
				seen[i], queue = true, append(queue, i)
			}
		}
	}
	for _, t := range s.Program.Tallies {
		if slices.ContainsFunc(t.Hardware, func(i int32) bool { return seen[i] }) {
			all = append(all, t)
		}
	}
	return all
}

// accounts explains each Counter that the counters and gates of a path depend on, at the last offset at which they do.
func (s *Session) accounts(ctx context.Context, inputs [][]automata.Edge, newestFirst []Link) (all []Account, err error) {
	done := map[int32]bool{}
	for _, l := range newestFirst {
		if s.net.Elements[l.Element].Kind == automata.STE || done[l.Element] {
			continue
		}
		done[l.Element] = true
		for _, t := range s.tested(inputs, l.Element) {
			if !slices.ContainsFunc(all, func(a Account) bool { return a.Tally == t }) {
				a, err := s.account(ctx, t, l.To)
				if err != nil {
					return nil, err
				}
				all = append(all, a)
			}
		}
	}
	return all, nil
}

func (s *Session) account(ctx context.Context, t *automata.Tally, offset int64) (Account, error) {
	h, err := s.replay(ctx, offset)
	if err != nil {
		return Account{}, err
	}
	a := Account{Tally: t, Offset: offset, Value: s.countIn(h.at(offset), t)}
	for ; len(a.Counts) < int(min(a.Value, maxCounts)) && offset >= 0 && a.Offset-offset < MaxPath; offset-- {
		if offset < h[0].Offset {
			if h, err = s.replay(ctx, offset); err != nil {
				return a, err
			}
		}
		if k := slices.IndexFunc(t.Counts, h.at(offset).High.Has); k >= 0 {
			l := Link{Thread: s.threadOf(t.Counts[k]), From: offset, To: offset}
			if l.Text, err = s.Bytes(offset, 1); err != nil {
				return a, err
			}
			a.Counts = append(a.Counts, l)
		}
	}
	slices.Reverse(a.Counts)
	return a, nil
}

func (s *Session) tellAccount(a Account) []Sentence {
	text := fmt.Sprintf("%s is %d at offset %d", s.counterName(a.Tally), a.Value, a.Offset)
	if n := int64(len(a.Counts)); n > 0 && n < a.Value {
		text += fmt.Sprintf("; the last %d counts were at", n)
	} else if n > 0 {
		text += "; it was counted at"
	}
	all := []Sentence{{a.Offset, a.Tally.Line, text}}
	for _, l := range a.Counts {
		count := s.tellLink(l)
		count.Text = "  " + count.Text
		all = append(all, count)
	}
	return all
}

// counterName tells a Counter from the others of its name, by where it was declared.
func (s *Session) counterName(t *automata.Tally) string {
	if s.namesakes[t.Name] == 1 {
		return t.Name
	}
	place := fmt.Sprint("line ", t.Line)
	if bindings := bindings(t.Scope); bindings != "" {
		place += ", " + bindings
	}
	return t.Name + " (" + place + ")"
}

// counterNotes tells of the tests that have failed, at a byte, on the way to a report; or if none has, of the first few Counters that are tested.
func (s *Session) counterNotes(before, now *automata.State, c byte, left []int) []Sentence {
	notes := s.failedTests(before, now, c, left)
	isTrigger := func(e automata.Element) bool { return e.Set == automata.Byte(trigger) }
	if notes != nil || !slices.ContainsFunc(s.net.Elements, isTrigger) {
		return notes
	}
	for _, t := range s.Program.Tallies {
		if t.Hardware != nil && len(notes) < maxDeaths {
			text := fmt.Sprintf("counter %s is %d; an if tests it only at a 0xFE byte", s.counterName(t), s.countIn(now, t))
			notes = append(notes, Sentence{-1, 0, text})
		}
	}
	return notes
}

// trigger is the byte at which an if tests a Counter.
const trigger = 0xfe

// failedTests tells of the tests of Counters that have just gone the other way.
func (s *Session) failedTests(before, now *automata.State, c byte, left []int) (notes []Sentence) {
	inputs := s.net.Inputs()
	for i := range int32(len(s.net.Elements)) {
		if c != trigger || s.net.Elements[i].Set != automata.Byte(trigger) || left[i] < 0 || now.High.Has(i) {
			continue
		}
		for _, from := range inputs[i] {
			for _, t := range s.tested(inputs, from.To) {
				if len(notes) < maxDeaths {
					test := s.threadOf(i)
					text := fmt.Sprintf("the test at %s went the other way: %s is %d", s.Place(test), s.counterName(t), s.countIn(before, t))
					notes = append(notes, Sentence{-1, test.Line(), text})
				}
			}
		}
	}
	return notes
}

// lastFailedTests is failedTests for the latest byte of a history that has any, but for its last.
func (s *Session) lastFailedTests(h history, left []int) ([]Sentence, error) {
	in, err := s.Bytes(h[0].Offset+1, int64(len(h)-1))
	for k := len(in) - 2; err == nil && k >= 0; k-- {
		if in[k] != trigger {
			continue
		}
		notes := s.failedTests(h[k], h[k+1], in[k], left)
		for i := range notes {
			notes[i].Offset, notes[i].Text = h[k+1].Offset, fmt.Sprintf("%d: %s", h[k+1].Offset, notes[i].Text)
		}
		if notes != nil {
			return notes, nil
		}
	}
	return nil, err
}
