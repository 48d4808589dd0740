package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/show/gdbstyle"
)

type displays struct {
	shown       []*display
	lastDisplay int
}

// A display is an expression that is shown at each stop.
type display struct {
	number int
	layout
	text     string
	function string // in which alone it means something, if it uses locals
}

func (d *display) isMemory() bool {
	return d.letter == 'i' || d.letter == 's' || d.unit != 0 || d.count != 0
}

// label returns the expression with its format.
func (d *display) label() string {
	format := strings.Trim(fmt.Sprintf("%d%c%c", d.count, d.letter, d.unit), "0\x00")
	switch {
	case d.isMemory():
		return "x/" + strings.ReplaceAll(format, "\x00", "") + " " + d.text
	case d.letter != 0:
		return "/" + format + " " + d.text
	}
	return d.text
}

func (s *Session) display(arg string) error {
	l, text, err := cutLayout(arg)
	if err != nil {
		return err
	}
	if text == "" {
		s.showDisplays()
		return nil
	}
	c := s.scope()
	if _, _, err := c.typeOf(text); err != nil {
		return err
	}
	s.lastDisplay++
	d := &display{number: s.lastDisplay, layout: l, text: text}
	if c.local && !strings.Contains(text, "$") {
		d.function = c.Name()
	}
	s.shown = append(s.shown, d)
	s.showDisplay(d)
	return nil
}

func (s *Session) showDisplays() {
	for _, d := range s.shown {
		s.showDisplay(d)
	}
}

func (s *Session) showDisplay(d *display) {
	c := s.scope()
	if _, _, err := c.typeOf(d.text); d.function != "" && (d.function != c.Name() || err != nil || !c.local) {
		return
	}
	if d.isMemory() {
		s.printf("%d: %s\n", d.number, d.label())
		addr, err := c.integer(d.text)
		if err == nil {
			_, err = s.dump(s.complete(d.layout), addr)
		}
		if err != nil {
			s.printf("%s\n", gdbstyle.Failure(err))
		}
		return
	}
	o, err := c.evaluate(d.text)
	if err != nil {
		s.printf("%d: %s = %s\n", d.number, d.label(), gdbstyle.Failure(err))
		return
	}
	s.printf("%d: %s = %s\n", d.number, d.label(), c.printer(d.letter).Typed(o))
}

func (s *Session) undisplay(arg string) error {
	if arg == "" {
		s.shown, s.asked = nil, true
		return nil
	}
	numbers, err := s.numbers(arg)
	for _, n := range numbers {
		i := slices.IndexFunc(s.shown, func(d *display) bool { return d.number == n })
		if i < 0 {
			return fmt.Errorf("there is no display %d", n)
		}
		s.shown = slices.Delete(s.shown, i, i+1)
	}
	return err
}

func (s *Session) infoDisplay(string) error {
	if len(s.shown) == 0 {
		s.printf("There are no auto-display expressions now.\n")
		return nil
	}
	s.printf("Auto-display expressions now in effect:\nNum Enb Expression\n")
	for _, d := range s.shown {
		s.printf("%d:   y  %s\n", d.number, strings.TrimPrefix(d.label(), map[bool]string{true: "x"}[d.isMemory()]))
	}
	return nil
}
