package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/show/gdbstyle"
)

// This file has the commands that change and list the breakpoints that there are.

// numbers reads a list such as "1 3-5 $bpnum".
func (s *Session) numbers(arg string) (all []int, err error) {
	const longest = 1 << 16
	for word := range strings.FieldsSeq(arg) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		first, badFirst := s.number(from, -1)
		last, badLast := s.number(to, -1)
		if badFirst != nil || badLast != nil || first < 0 || last < first || last-first > longest {
			return nil, fmt.Errorf("%s is not a number, or a range such as 2-4", show.Safe(word))
		}
		for n := first; n <= last; n++ {
			all = append(all, n)
		}
	}
	return all, nil
}

// chosen returns the breakpoints that an argument lists, or all.
func (s *Session) chosen(arg string) (found []*breakpoint, err error) {
	if word, rest, _ := strings.Cut(arg, " "); abbreviates(word, "breakpoints") {
		arg = rest
	}
	if arg == "" {
		return slices.Clone(s.all), nil
	}
	numbers, err := s.numbers(arg)
	for _, n := range numbers {
		i := slices.IndexFunc(s.all, func(b *breakpoint) bool { return b.number == n })
		if i < 0 {
			return nil, fmt.Errorf("there is no breakpoint %d", n)
		}
		found = append(found, s.all[i])
	}
	return found, err
}

// firstChosen returns the breakpoint whose number starts an argument, and the rest of that.
func (s *Session) firstChosen(arg string) (*breakpoint, string, error) {
	number, rest, _ := strings.Cut(arg, " ")
	found, err := s.chosen(number)
	if err != nil || number == "" || len(found) != 1 {
		return nil, "", cmp.Or(err, errors.New("the number of one breakpoint must come first"))
	}
	return found[0], strings.TrimSpace(rest), nil
}

func (s *Session) delete(arg string) error {
	if rest, ok := strings.CutPrefix(arg, "display"); ok {
		return s.undisplay(strings.TrimSpace(rest))
	}
	s.asked = arg == ""
	found, err := s.chosen(arg)
	for _, b := range found {
		err = errors.Join(err, s.remove(b))
	}
	return err
}

func (s *Session) clear(arg string) error {
	where, err := s.locate(cmp.Or(arg, "+0"))
	if err != nil {
		return err
	}
	wanted, err := s.places(where)
	if err != nil {
		return err
	}
	var numbers []string
	for _, b := range slices.Clone(s.all) {
		if b.watch != nil {
			continue
		}
		places, _ := s.placesOf(b) // one that is nowhere is not here
		if slices.ContainsFunc(places, func(p *debuginfo.Place) bool { return p.PC == wanted[0].PC }) {
			numbers, err = append(numbers, strconv.Itoa(b.number)), errors.Join(err, s.remove(b))
		}
	}
	switch len(numbers) {
	case 0:
		return fmt.Errorf("there is no breakpoint at %s", show.Safe(cmp.Or(arg, "this line")))
	case 1:
		s.printf("Deleted breakpoint %s\n", numbers[0])
	default:
		s.printf("Deleted breakpoints %s\n", strings.Join(numbers, " "))
	}
	return err
}

func (s *Session) enable(arg string, on bool) error {
	found, err := s.chosen(arg)
	for _, b := range found {
		if b.disabled != on {
			continue
		}
		b.disabled = !on
		if !on {
			err = errors.Join(err, b.lift())
		} else if failed := s.plant(b); failed != nil {
			b.disabled, err = true, errors.Join(err, failed)
		}
	}
	return err
}

func (s *Session) setCondition(arg string) error {
	b, condition, err := s.firstChosen(arg)
	if err != nil {
		return err
	}
	if condition == "" {
		s.printf("Breakpoint %d now unconditional.\n", b.number)
	}
	if b.watch != nil {
		return s.conditionWatch(b, condition)
	}
	old, planted := b.condition, b.planted
	b.condition = condition
	if err := s.plant(b); err != nil {
		b.condition, b.planted = old, planted
		return err
	}
	if planted != nil && planted != b.planted {
		return planted.Remove()
	}
	return nil
}

func (s *Session) setIgnore(arg string) error {
	b, count, err := s.firstChosen(arg)
	if err != nil || count == "" {
		return cmp.Or(err, errors.New("ignore needs a count"))
	}
	n, err := s.number(count, 0)
	if err == nil {
		s.printf("%s\n", b.pass(n))
	}
	return err
}

// pass has the next hits ignored, and says so.
func (b *breakpoint) pass(n int) string {
	b.ignore = max(n, 0)
	switch b.ignore {
	case 0:
		return fmt.Sprintf("Will stop next time breakpoint %d is reached.", b.number)
	case 1:
		return fmt.Sprintf("Will ignore next crossing of breakpoint %d.", b.number)
	}
	return fmt.Sprintf("Will ignore next %d crossings of breakpoint %d.", n, b.number)
}

func (s *Session) infoBreakpoints(arg string) error {
	found, err := s.chosen(arg)
	if err == nil {
		s.table(found, "No breakpoints or watchpoints.")
	}
	return err
}

func (s *Session) infoWatchpoints(string) error {
	s.table(slices.DeleteFunc(slices.Clone(s.all), func(b *breakpoint) bool { return b.watch == nil }), "No watchpoints.")
	return nil
}

func (s *Session) table(all []*breakpoint, none string) {
	if len(all) == 0 {
		s.printf("%s\n", none)
		return
	}
	width := 2*s.t.Program.Arch.ABI.Ptr + 3
	typeWidth := 14
	for _, b := range all {
		typeWidth = max(typeWidth, len(b.typeName()))
	}
	s.printf("Num     %-*s Disp Enb %-*sWhat\n", typeWidth, "Type", width, "Address")
	for _, b := range all {
		var places []*debuginfo.Place
		if b.watch == nil {
			places, _ = s.placesOf(b) // then it is pending
		}
		s.printf("%-7d %-*s %s ", b.number, typeWidth, b.typeName(), b.state())
		switch {
		case b.watch != nil:
			s.printf("%*s%s\n", width, "", b.where)
		case len(places) == 0:
			s.printf("%-*s%s\n", width, "<PENDING>", show.Safe(b.where))
		case len(places) == 1:
			s.printf("%s\n", s.describePlace(places[0]))
		default:
			s.printf("<MULTIPLE>\n")
		}
		s.details(b)
		for i, p := range places {
			if len(places) > 1 {
				s.printf("%-*s y   %s\n", typeWidth+13, fmt.Sprint(b.number, ".", i+1), s.describePlace(p))
			}
		}
	}
}

func (b *breakpoint) typeName() string {
	switch {
	case b.watch != nil:
		return [...]string{"hw watchpoint", "read watchpoint", "acc watchpoint"}[b.watch.access]
	case b.hardware:
		return "hw breakpoint"
	}
	return "breakpoint"
}

// state says whether a breakpoint is kept after a hit, and whether it is enabled.
func (b *breakpoint) state() string {
	kept, enabled := "keep", "y"
	if b.temporary {
		kept = "del"
	}
	if b.disabled {
		enabled = "n"
	}
	return fmt.Sprintf("%-4s %-3s", kept, enabled)
}

func (s *Session) describePlace(p *debuginfo.Place) string {
	_, line := p.Line()
	if line == 0 {
		return s.address(p.PC) + " <" + s.paint(functionColour, s.t.Program.Symbolize(p.PC)) + ">"
	}
	name := p.Name()
	if p.Scope().Valid() && p.Scope().IsCXX() && p.Scope().LinkageName() != "" {
		name = gdbstyle.Signature(p.Scope().LinkageName(), name)
	}
	return fmt.Sprintf("%s in %s at %s:%d", s.address(p.PC), s.paint(functionColour, name), s.paint(fileColour, p.File()), line)
}

func (s *Session) details(b *breakpoint) {
	if b.condition != "" {
		s.printf("\tstop only if %s\n", b.condition)
	}
	if b.thread != 0 {
		s.printf("\tstop only in thread %d\n", b.thread)
	}
	if b.count == 1 {
		s.printf("\tbreakpoint already hit 1 time\n")
	} else if b.count > 1 {
		s.printf("\tbreakpoint already hit %d times\n", b.count)
	}
	if b.ignore > 0 {
		s.printf("\tignore next %d hits\n", b.ignore)
	}
}
