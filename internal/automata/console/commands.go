package console

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/show"
)

type command struct {
	usage, short, text string
	run                func(c *console, arg string) error
}

func commands() []command {
	return []command{
		{"step [N]", "s", "read one byte, or N", func(c *console, arg string) error { return c.step(arg, 1) }},
		{"stepback [N]", "rs", "go back one byte, or N", func(c *console, arg string) error { return c.step(arg, -1) }},
		{"continue", "c", "run to the next breakpoint", func(c *console, _ string) error { return c.moved(c.Continue(c.ctx, 1)) }},
		{"back", "rc", "run backwards to the last one", func(c *console, _ string) error { return c.moved(c.Continue(c.ctx, -1)) }},
		{"next", "n", "run to the next report", func(c *console, _ string) error { return c.moved(c.NextReport(c.ctx, 1)) }},
		{"previous", "rn", "run backwards to the last one", func(c *console, _ string) error { return c.moved(c.NextReport(c.ctx, -1)) }},
		{"seek OFFSET|begin|end", "", "go there", (*console).seek},
		{"break [WHERE]", "b", "stop at LINE [if CONDITION], @OFFSET, report, or an element's id; or list the breakpoints", (*console).setBreak},
		{"delete N", "d", "remove a breakpoint", func(c *console, arg string) error {
			n, err := debugger.ParseOffset(arg)
			if err != nil {
				return err
			}
			return c.Remove(int(n))
		}},
		{"threads", "t", "show every thread, with its variables", func(c *console, _ string) error { c.threads(len(c.Threads())); return nil }},
		{"where [THREAD]", "bt", "show a thread's macro calls, with their variables", (*console).where},
		{"print EXPRESSION", "p", "evaluate it for each thread that can", (*console).print},
		{"counters", "", "show the counters", func(c *console, _ string) error {
			for _, count := range c.Counters(math.MaxInt) {
				c.printf("%s = %d\n", count.Name, count.Value)
			}
			return nil
		}},
		{"list", "l", "show the source; => marks lines that read the last byte, and -> those passed since", (*console).list},
		{"input [OFFSET]", "x", "show the input in hex; [] marks the last byte read, * a report", (*console).input},
		{"why [OFFSET [ID]]", "", "show the path that led to a report", (*console).why},
		{"whynot [OFFSET]", "", "show where the nearest threads died", (*console).whyNot},
		{"help", "h", "show this; quit ends the session", func(c *console, _ string) error {
			for _, command := range commands() {
				c.printf("%-22s %-3s %s\n", command.usage, command.short, command.text)
			}
			return nil
		}},
	}
}

// number reads an argument that may be left out.
func number(arg string, otherwise int64) (int64, error) {
	if arg == "" {
		return otherwise, nil
	}
	return debugger.ParseOffset(arg)
}

func (c *console) step(arg string, direction int64) error {
	n, err := number(arg, 1)
	if err != nil {
		return err
	}
	return c.moved(c.Step(c.ctx, n*direction))
}

func (c *console) seek(arg string) error {
	offset, err := debugger.ParseOffset(cmp.Or(map[string]string{"begin": "-1", "end": fmt.Sprint(c.Size - 1)}[arg], arg))
	if err != nil {
		return err
	}
	return c.moved(debugger.Stepped, c.Seek(c.ctx, offset))
}

// moved shows where a move has ended.
func (c *console) moved(stop debugger.Stop, err error) error {
	const around, most = 24, 12
	if err != nil {
		return err
	}
	for _, hit := range c.Hits() {
		c.printf("breakpoint %d, %s\n", hit.ID, show.Safe(hit.Where))
	}
	if stop == debugger.AtEnd {
		c.printf("the input ends\n")
	}
	at := c.Offset()
	if at < 0 {
		c.printf("before the first byte\n")
		return nil
	}
	from := max(0, at-around)
	text, err := c.Bytes(from, at-from+around/2)
	if err != nil {
		return err
	}
	i := at - from
	c.printf("offset %d: %s[%s]%s\n", at, automata.Escape(string(text[:i]), 0), automata.Escape(string(text[i:i+1]), 0), automata.Escape(string(text[i+1:]), 0))
	c.threads(most)
	return nil
}

func (c *console) variables(f debugger.Frame) string {
	var all []string
	for _, v := range f.Scope.Variables() {
		all = append(all, v.Name+" = "+c.Spell(v.Value))
	}
	if all == nil {
		return ""
	}
	return "  (" + strings.Join(all, ", ") + ")"
}

func (c *console) threads(most int) {
	all := c.Threads()
	for i, t := range all[:min(len(all), most)] {
		action := c.Action(t)
		if t.Instance == nil && c.Program.Net.Elements[t.Element].Report {
			action += ", and reports"
		}
		c.printf("  #%d %s %s%s\n", i+1, c.Place(t), action, c.variables(c.Frames(t)[0]))
	}
	if len(all) > most {
		c.printf("  and %d more; threads shows all\n", len(all)-most)
	} else if len(all) == 0 {
		c.printf("  no thread is alive\n")
	}
}

func (c *console) setBreak(arg string) error {
	if arg == "" {
		for _, b := range c.Breakpoints {
			c.printf("%d  %s  hit %d times\n", b.ID, show.Safe(b.Where), b.Hits)
		}
		return nil
	}
	b, err := c.Break(arg)
	if err == nil {
		c.printf("breakpoint %d at %s\n", b.ID, show.Safe(b.Where))
	}
	return err
}

func (c *console) where(arg string) error {
	n, err := number(strings.TrimPrefix(arg, "#"), 1)
	all := c.Threads()
	if err != nil || n < 1 || n > int64(len(all)) {
		return cmp.Or(err, fmt.Errorf("there is no thread %d; %d are alive", n, len(all)))
	}
	for _, f := range c.Frames(all[n-1]) {
		if c.printf("  %s", show.Safe(f.Name)); f.Line > 0 {
			c.printf(" at %s:%d", c.Program.Place(f.Line), f.Column)
		}
		c.printf("%s\n", c.variables(f))
	}
	return nil
}

func (c *console) print(arg string) error {
	failure := errors.New("no thread is alive")
	for i, t := range c.Threads() {
		if v, err := c.Eval(c.Frames(t)[0], arg); err == nil {
			c.printf("  #%d %s: %s\n", i+1, c.Place(t), c.Spell(v))
			failure = nil
		} else if failure != nil {
			failure = err
		}
	}
	return failure
}

func (c *console) list(string) error {
	const short, context = 60, 2
	if c.Program.Source == nil {
		return fmt.Errorf("%s has no source lines", c.Program.File)
	}
	marks, near := map[int]string{}, map[int]bool{}
	for _, t := range append(c.Passed(), c.Threads()...) {
		if t.Role().Reads() {
			marks[t.Line()] = "=>"
		} else if marks[t.Line()] == "" {
			marks[t.Line()] = "->"
		}
		for line := t.Line() - context; line <= t.Line()+context; line++ {
			near[line] = true
		}
	}
	for i, text := range c.Program.Source {
		if len(c.Program.Source) <= short || near[i+1] || len(marks) == 0 && i < short {
			c.printf("%2s %4d  %s\n", marks[i+1], i+1, show.Safe(strings.ReplaceAll(text, "\t", "    ")))
		}
	}
	return nil
}

func (c *console) input(arg string) error {
	const width, rows = 16, 6
	at, err := number(arg, c.Offset())
	if err != nil {
		return err
	}
	from := max(0, min(at, c.Size-1)/width-rows/2) * width
	text, err := c.Bytes(from, width*rows)
	reports, err2 := c.Reports(c.ctx, from, from+width*rows-1)
	if err := cmp.Or(err, err2); err != nil {
		return err
	}
	marks := map[int64]string{}
	for _, r := range reports {
		marks[r.Offset] = " %02x*"
	}
	marks[c.Offset()] = "[%02x]"
	for row := 0; row < len(text); row += width {
		hex, plain := "", ""
		for i, b := range text[row:min(row+width, len(text))] {
			if hex += fmt.Sprintf(cmp.Or(marks[from+int64(row+i)], " %02x "), b); b < ' ' || b > '~' {
				b = '.'
			}
			plain += string(rune(b))
		}
		c.printf("%10d %-*s %s\n", from+int64(row), 4*width, hex, plain)
	}
	return nil
}

func (c *console) tell(all []debugger.Sentence) {
	for _, s := range all {
		c.printf("  %s\n", s.Text)
	}
}

func (c *console) why(arg string) error {
	arg, id, _ := strings.Cut(arg, " ")
	offset, err := number(arg, c.Offset())
	if err != nil {
		return err
	}
	report, err := c.FindReport(c.ctx, offset, strings.TrimSpace(id))
	if err != nil {
		return err
	}
	path, err := c.Why(c.ctx, report)
	if err == nil {
		c.tell(c.TellPath(path))
	}
	return err
}

func (c *console) whyNot(arg string) error {
	offset, err := number(arg, c.Offset())
	if err != nil {
		return err
	}
	miss, err := c.WhyNot(c.ctx, offset)
	if err == nil {
		c.tell(c.TellMiss(miss))
	}
	return err
}
