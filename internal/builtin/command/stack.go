package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/show/gdbstyle"
	"github.com/cqct/cqct/internal/target"
)

// A selection is the frame that expressions see, and the numbers of the threads.
type selection struct {
	selected *control.Frame
	level    int
	seen     *control.Frame // the last that list has taken note of

	threadNumbers map[int]int // by id
	heard         bool        // we hear of each new thread
}

func stackCommands() []*command {
	return []*command{
		{usage: "backtrace [full] [N | -N]", aliases: "bt,where,info stack,info s", repeats: true, run: (*Session).backtrace,
			doc: "Lists the frames: all, the innermost N or the outermost. With full it adds their locals."},
		{usage: "frame [N | function NAME]", aliases: "f", repeats: true, doc: "Selects a frame, and shows it. In Cinquecento it is then the variable frame.", run: (*Session).selectFrame},
		{usage: "info locals", doc: "Shows the selected frame's variables.", run: func(s *Session, _ string) error { return s.variablesOf((*control.Frame).Locals, "No locals.") }},
		{usage: "info args", doc: "Shows the selected frame's arguments.", run: func(s *Session, _ string) error { return s.variablesOf((*control.Frame).Arguments, "No arguments.") }},
		{usage: "thread [N] | thread apply (all | N...) COMMAND", aliases: "t", doc: "Selects a thread, or runs a command in several.", run: (*Session).thread},
		{usage: "info threads", aliases: "info th", doc: "Lists the threads.", run: (*Session).infoThreads},
	}
}

// frame returns the selected frame. Once the target has run, that is the innermost.
func (s *Session) frame() (*control.Frame, error) {
	if end := s.t.Ended(); end != nil {
		return nil, fmt.Errorf("the program has no frames: it %s", end)
	}
	if f := s.selected; f != nil && f.Valid() == nil {
		if current, _ := s.t.Thread(); current == f.Thread && (s.level > 0 || f.Place.PC == f.PC()) {
			return f, nil
		}
	}
	f, err := s.t.Top(nil)
	s.selected, s.level = f, 0
	return f, err
}

// Select makes a frame the selected one, with its thread.
func (s *Session) Select(f *control.Frame, level int) {
	if s.HasTarget() && f.Target == s.t {
		s.t.Select(f.Thread)
		s.selected, s.level = f, level
	}
}

func (s *Session) frameValue() (value.Value, error) {
	if !s.HasTarget() {
		return value.Nil, errors.New("there is no frame, since there is no target")
	}
	f, err := s.frame()
	if err != nil {
		return value.Nil, err
	}
	return debug.SessionOf(s.m).FrameValue(f), nil
}

// midLine reports whether a frame is somewhere else than at the start of a line, so that its address is worth showing.
func midLine(f *control.Frame, level int) bool {
	if level > 0 {
		return f.Program.PlaceAt(f.Place.PC).Scope() == f.Scope()
	}
	return !f.StartsRow()
}

// describe returns a frame on one line, without its number.
func (s *Session) describe(f *control.Frame, level int) string {
	if name := f.Name(); strings.HasPrefix(name, "<signal") {
		return name
	}
	text := s.paint(functionColour, cmp.Or(f.Name(), "??"))
	if midLine(f, level) {
		text = s.address(f.PC()) + " in " + text
	}
	p := s.scopeOf(f).printer(0)
	p.Summary, p.Pretty = true, false
	var args []string
	for _, arg := range f.Arguments() {
		args = append(args, s.paint(variableColour, arg.Name)+"="+valueOf(p, arg))
	}
	text += " (" + strings.Join(args, ", ") + ")"
	if _, line := f.Line(); line > 0 {
		return fmt.Sprintf("%s at %s:%d", text, s.paint(fileColour, f.File()), line)
	}
	if f.Module != nil && f.Module != f.Program.Modules()[0] {
		return text + " from " + s.paint(fileColour, cmp.Or(f.Module.LoadedAs, f.Module.Path))
	}
	return text
}

func valueOf(p *gdbstyle.Printer, v *target.Symbol) string {
	if v.Missing != nil {
		return gdbstyle.Failure(v.Missing)
	}
	return p.Value(v.Object)
}

func (s *Session) numbered(f *control.Frame, level int) string {
	return fmt.Sprintf("#%-2d %s", level, s.describe(f, level))
}

// showSource prints a frame's line, which list then starts from.
func (s *Session) showSource(f *control.Frame, before string) {
	if path, line := f.Line(); line > 0 {
		s.printf("%s%s\n", before, s.sourceLine(path, f.File(), line))
	}
	s.seen = f
	s.centre(f.Place)
}

func (s *Session) showSelected() error {
	f, err := s.frame()
	if err == nil {
		s.printf("%s\n", s.numbered(f, s.level))
		s.showSource(f, "")
	}
	return err
}

// stack returns the current thread's frames: at most limit, if that is positive. If there are some, the error says why they end early.
func (s *Session) stack(limit int) ([]*control.Frame, error) {
	if _, err := s.frame(); err != nil {
		return nil, err
	}
	top, err := s.t.Top(nil)
	if err != nil {
		return nil, err
	}
	return top.Stack(limit)
}

func (s *Session) backtrace(arg string) error {
	words := strings.Fields(arg)
	counts := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "full" || word == "-full" })
	n, err := s.number(strings.Join(counts, " "), 0)
	if err != nil {
		return err
	}
	limit := 0
	if n > 0 {
		limit = n + 1
	}
	frames, early := s.stack(limit)
	if frames == nil {
		return early
	}
	for level, f := range frames {
		switch err := s.m.Poll(); {
		case err != nil:
			return err
		case n > 0 && level == n:
			s.printf("(More stack frames follow...)\n")
			return nil
		case n < 0 && level < len(frames)+n:
			continue
		}
		s.printf("%s\n", s.numbered(f, level))
		if len(counts) < len(words) {
			s.showVariables(f, f.Locals(), "No locals.", "        ")
		}
	}
	if early != nil {
		s.printf("Backtrace stopped: %s\n", show.Safe(early.Error()))
	}
	return nil
}

func (s *Session) selectFrame(arg string) error {
	if arg == "" {
		return s.showSelected()
	}
	name, byName := strings.CutPrefix(arg, "function ")
	level := -1
	if !byName {
		var err error
		if level, err = s.number(strings.TrimPrefix(arg, "level "), 0); err != nil {
			return err
		}
	}
	frames, err := s.stack(level + 1)
	if byName {
		level = slices.IndexFunc(frames, func(f *control.Frame) bool { return f.Name() == strings.TrimSpace(name) })
	}
	if frames == nil {
		return err
	}
	if level < 0 || level >= len(frames) {
		return fmt.Errorf("there is no frame %s: the stack has %d", show.Safe(name), len(frames))
	}
	s.selected, s.level = frames[level], level
	return s.showSelected()
}

func (s *Session) variablesOf(list func(*control.Frame) []*target.Symbol, none string) error {
	f, err := s.frame()
	if err == nil {
		s.showVariables(f, list(f), none, "")
	}
	return err
}

func (s *Session) showVariables(f *control.Frame, all []*target.Symbol, none, indent string) {
	switch {
	case !f.Function().Valid():
		s.printf("No symbol table info available.\n")
	case len(all) == 0:
		s.printf("%s\n", none)
	}
	p := s.scopeOf(f).printer(0)
	for _, v := range all {
		s.printf("%s%s = %s\n", indent, s.paint(variableColour, v.Name), strings.ReplaceAll(valueOf(p, v), "\n", "\n"+indent))
	}
}
