package debugger

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/rapid"
)

// A Breakpoint stops the session at some offsets, or when some elements are high.
type Breakpoint struct {
	ID      int
	Where   string
	Line    int     // or 0
	Offsets []int64 // sorted
	Hits    int
	Idle    string // why it does not fit the files since they were reloaded

	asked     []int64 // the offsets, with any that the input no longer has
	elements  automata.Bits
	instances map[*automata.Instance]bool // the chosen; true if counters have a say
	condition *rapid.Expr
}

// A Hit is a breakpoint that holds at the present stop, with the threads for which it does.
type Hit struct {
	*Breakpoint
	Threads []Thread
}

// Hits returns the breakpoints that made the present stop.
func (s *Session) Hits() []Hit { return s.hits }

// locate finds what a place means in a program:
//
//	FILE:LINE or LINE, with an optional " if CONDITION"
//	report          any report
//	ID, element ID  an element
func locate(p *automata.Program, where string) (*Breakpoint, error) {
	where = strings.TrimSpace(where)
	b := &Breakpoint{Where: where, elements: automata.NewBits(len(p.Net.Elements) + len(p.Tallies))}
	place, condition, conditional := strings.Cut(where, " if ")
	colon := strings.LastIndexByte(place, ':')
	line, err := strconv.Atoi(strings.TrimSpace(place[colon+1:]))
	switch id := strings.TrimPrefix(where, "element "); {
	case err == nil && p.Source != nil:
		if file := filepath.Clean(place[:max(colon, 0)]); colon > 0 && !strings.HasSuffix("/"+filepath.Clean(p.File), "/"+file) && !strings.HasSuffix(file, "/"+filepath.Clean(p.File)) {
			return nil, fmt.Errorf("the program is %s, not %s", p.File, file)
		}
		if conditional {
			if b.condition, err = rapid.ParseExpr(condition); err != nil {
				return nil, fmt.Errorf("in the condition: %w", err)
			}
		}
		b.Line, b.Where = line, p.Place(line)+where[len(place):]
		return b, b.choose(p)
	case where == "report":
		for _, i := range p.Net.Reporting() {
			b.elements.Add(i)
		}
	case p.Net.Find(id) >= 0:
		b.elements.Add(p.Net.Find(id))
	case conditional:
		return nil, errors.New("only a breakpoint on a source line takes a condition")
	case err == nil && colon > 0:
		return nil, fmt.Errorf("%s has no source lines; name an element or an offset", p.File)
	default:
		return nil, fmt.Errorf("%q is neither a line nor an element of %s", where, p.File)
	}
	return b, nil
}

// choose selects the instances of a line. A line that reads is hit when it has read a byte; any other, when a thread passes it.
func (b *Breakpoint) choose(p *automata.Program) error {
	all := slices.DeleteFunc(slices.Clone(p.Instances), func(in *automata.Instance) bool { return in.Line != b.Line })
	reads := func(in *automata.Instance) bool { return in.Role < automata.Armed }
	if p.Rules {
		reads = func(in *automata.Instance) bool { return in.Role == automata.Report }
	}
	if slices.ContainsFunc(all, reads) {
		all = slices.DeleteFunc(all, func(in *automata.Instance) bool { return !reads(in) })
	} else {
		all = slices.DeleteFunc(all, func(in *automata.Instance) bool { return in.Role == automata.Armed })
	}
	if len(all) == 0 {
		return fmt.Errorf("%s has no code, or none that was expanded", p.Place(b.Line))
	}
	if !slices.ContainsFunc(all, func(in *automata.Instance) bool { return in.Elements != nil }) {
		return fmt.Errorf("no byte leads to %s: it runs only before the first, or never", p.Place(b.Line))
	}
	b.instances = map[*automata.Instance]bool{}
	var failure error
	understood := false
	for _, in := range all {
		counted := false
		holds, err := b.holds(in, func(*automata.Tally) int64 { counted = true; return 1 })
		if understood, failure = understood || err == nil, cmp.Or(failure, err); holds || counted {
			b.instances[in] = counted
			for _, i := range in.Elements {
				b.elements.Add(i)
			}
		}
	}
	if !understood {
		return fmt.Errorf("in the condition: %w", failure)
	}
	return nil
}

func (b *Breakpoint) holds(in *automata.Instance, count func(*automata.Tally) int64) (bool, error) {
	if b.condition == nil {
		return true, nil
	}
	v, err := rapid.Eval(b.condition, cmp.Or(in.Scope, &automata.Scope{}), count)
	switch v := v.(type) {
	case bool:
		return v, nil
	case int64:
		return v != 0, nil
	}
	return false, cmp.Or(err, errors.New("it must be a bool or an int"))
}

// Break sets a breakpoint at @OFFSET, at "report", at an element, or at FILE:LINE with an optional " if CONDITION".
func (s *Session) Break(where string) (*Breakpoint, error) {
	if text, ok := strings.CutPrefix(strings.TrimSpace(where), "@"); ok {
		offset, err := ParseOffset(text)
		if err != nil {
			return nil, err
		}
		return s.BreakAt("@"+text, []int64{offset})
	}
	b, err := locate(s.Program, where)
	if err != nil {
		return nil, err
	}
	s.add(b)
	return b, nil
}

// ParseOffset reads a number in decimal, or in hex after 0x.
func ParseOffset(text string) (int64, error) {
	digits, base := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "@"), 10
	if hex, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = hex, 16
	}
	n, err := strconv.ParseInt(digits, base, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number", text)
	}
	return n, nil
}

// BreakAt sets one breakpoint, with a name, at any number of offsets.
func (s *Session) BreakAt(name string, offsets []int64) (*Breakpoint, error) {
	for _, offset := range offsets {
		if err := s.checkOffset(offset, 0); err != nil {
			return nil, err
		}
	}
	b := &Breakpoint{Where: name, Offsets: slices.Compact(slices.Sorted(slices.Values(offsets)))}
	b.asked = append([]int64{}, b.Offsets...)
	s.add(b)
	return b, nil
}

func (s *Session) add(b *Breakpoint) {
	s.made++
	b.ID, s.Breakpoints = s.made, append(s.Breakpoints, b)
	s.changed(b)
}

// Remove deletes the breakpoint with an id.
func (s *Session) Remove(id int) error {
	i := slices.IndexFunc(s.Breakpoints, func(b *Breakpoint) bool { return b.ID == id })
	if i < 0 {
		return fmt.Errorf("there is no breakpoint %d", id)
	}
	s.changed(s.Breakpoints[i])
	s.Breakpoints = slices.Delete(slices.Clone(s.Breakpoints), i, i+1)
	return nil
}

func (s *Session) changed(b *Breakpoint) {
	if b.elements != nil {
		s.scout = nil
	}
	s.found = stretch{}
}
