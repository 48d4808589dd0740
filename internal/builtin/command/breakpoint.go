package command

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// breakpoints is those that commands have set, and the watchpoints. They outlast a run of the program.
type breakpoints struct {
	all        []*breakpoint
	lastNumber int

	// Of the move in progress:
	hits         []hit
	reported     bool   // the user has been told of those
	passed       bool   // a handler has let the program go on
	mover        int    // the number of the thread that it started with
	passedAt     uint64 // where a breakpoint was last passed
	backwards    bool
	steppingBack bool
	deaf         bool // hits are passed, and not counted
}

// A breakpoint is of a place, or with a watch of an expression.
type breakpoint struct {
	number              int
	where, condition    string
	temporary, hardware bool
	disabled            bool
	thread              int // the only one that it stops, or 0
	count, ignore       int

	planted *control.Breakpoint
	watch   *watch
}

// A hit is why the program has stopped, with what there is to say of it.
type hit struct {
	*breakpoint
	text string
}

func breakCommands() []*command {
	setting := func(kind breakpoint) func(*Session, string) error {
		return func(s *Session, arg string) error { return s.setBreakpoint(kind, arg) }
	}
	watching := func(kind access) func(*Session, string) error {
		return func(s *Session, arg string) error { return s.setWatch(kind, arg) }
	}
	return []*command{
		{usage: "break [WHERE] [thread N] [if EXPR]", aliases: "b,br,bre,brea", takes: Location, run: setting(breakpoint{}),
			doc: "Sets a breakpoint. WHERE is a function, LINE, FILE:LINE, +N or *ADDRESS, and by default here."},
		{usage: "tbreak [WHERE] [thread N] [if EXPR]", aliases: "tb", takes: Location, doc: "Sets a breakpoint for one stop.", run: setting(breakpoint{temporary: true})},
		{usage: "hbreak [WHERE] [thread N] [if EXPR]", takes: Location, doc: "Sets a breakpoint in a debug register.", run: setting(breakpoint{hardware: true})},
		{usage: "watch [-l] EXPR [if EXPR]", aliases: "wa", takes: Expression, run: watching(writes),
			doc: "Stops when the value of an expression changes. With -l it keeps to the memory that the expression means now."},
		{usage: "rwatch [-l] EXPR [if EXPR]", takes: Expression, doc: "Stops when an object is read.", run: watching(reads)},
		{usage: "awatch [-l] EXPR [if EXPR]", takes: Expression, doc: "Stops when an object is read or written.", run: watching(accesses)},
		{usage: "condition N [EXPR]", aliases: "cond", takes: Expression, doc: "Gives a breakpoint a condition, or takes that away.", run: (*Session).setCondition},
		{usage: "ignore N COUNT", doc: "Passes a breakpoint's next hits.", run: (*Session).setIgnore},
		{usage: "delete [N...]", aliases: "d,del", doc: "Removes some breakpoints, or all. 2-4 is a range.", run: (*Session).delete},
		{usage: "clear [WHERE]", aliases: "cl", takes: Location, doc: "Removes the breakpoints at a place.", run: (*Session).clear},
		{usage: "enable [N...]", aliases: "en", doc: "Turns some breakpoints on again, or all.", run: func(s *Session, arg string) error { return s.enable(arg, true) }},
		{usage: "disable [N...]", aliases: "dis,disa", doc: "Turns some breakpoints off, or all.", run: func(s *Session, arg string) error { return s.enable(arg, false) }},
		{usage: "info breakpoints [N...]", aliases: "info b,info br,info break", doc: "Lists the breakpoints and watchpoints.", run: (*Session).infoBreakpoints},
		{usage: "info watchpoints", doc: "Lists the watchpoints.", run: (*Session).infoWatchpoints},
	}
}

var (
	ifPattern       = lazily(`(^|\s+)if\b\s*`)
	threadPattern   = lazily(`(^|\s+)thread\s+(\d+)$`)
	fileAndFunction = lazily(`^([^:]+\.\w+):([A-Za-z_].*)$`)
)

// cutClauses takes the condition and the thread off the argument of break or watch.
func (s *Session) cutClauses(b *breakpoint, arg string) (rest string, err error) {
	parts := ifPattern().Split(arg, 2)
	if len(parts) == 2 {
		b.condition = parts[1]
		if b.condition == "" {
			return "", errors.New("no condition follows the if")
		}
	}
	rest = parts[0]
	if match := threadPattern().FindStringSubmatch(rest); match != nil {
		b.thread, _ = strconv.Atoi(match[2]) // one that is too large is not found
		rest = strings.TrimSuffix(rest, match[0])
		_, err = s.threadNumbered(b.thread)
	}
	return rest, err
}

// locate turns a place as gdb takes it into one that means the same at any time.
func (s *Session) locate(where string) (string, error) {
	where = strings.Trim(where, `'"`)
	n, notNumber := strconv.Atoi(where)
	switch {
	case where == "" || where[0] == '*':
		addr, err := s.scope().integer(strings.TrimPrefix(cmp.Or(where, "$pc"), "*"))
		return fmt.Sprintf("*%#x", addr), err
	case notNumber == nil && (where[0] == '+' || where[0] == '-'):
		if f, err := s.frame(); err == nil && f.Function().Valid() {
			path, line := f.Line()
			return fmt.Sprint(path, ":", line+n), nil
		}
		err := s.currentFile()
		return fmt.Sprint(s.path, ":", cmp.Or(s.around, s.next)+n), err
	case notNumber == nil:
		err := s.currentFile()
		return fmt.Sprint(s.path, ":", n), err
	}
	match := fileAndFunction().FindStringSubmatch(where)
	if match == nil {
		return where, nil
	}
	all, err := s.places(match[2])
	inFile := slices.DeleteFunc(slices.Clone(all), func(p *debuginfo.Place) bool {
		path, _ := p.Line()
		return !debuginfo.PathMatches(path, match[1])
	})
	switch {
	case len(inFile) == 0:
		return "", cmp.Or(err, fmt.Errorf("%s has no function %s", show.Safe(match[1]), show.Safe(match[2])))
	case len(inFile) < len(all):
		path, line := inFile[0].Line()
		return fmt.Sprint(path, ":", line), nil
	}
	return match[2], nil
}

func (s *Session) setBreakpoint(b breakpoint, arg string) error {
	where, err := s.cutClauses(&b, arg)
	if err != nil {
		return err
	}
	b.where, err = s.locate(where)
	if err != nil {
		return err
	}
	if err := s.plant(&b); err != nil {
		return err
	}
	places, err := s.placesOf(&b)
	if err != nil {
		return err
	}
	s.add(&b)
	if len(places) == 0 {
		s.printf("%s %d (%s) pending.\n", b.kind(), b.number, show.Safe(where))
		return nil
	}
	s.printf("%s %d at %s", b.kind(), b.number, s.paint(addressColour, fmt.Sprintf("%#x", places[0].PC)))
	switch _, line := places[0].Line(); {
	case len(places) > 1:
		s.printf(": %s. (%d locations)\n", show.Safe(strings.TrimPrefix(b.where, filepath.Dir(s.path)+"/")), len(places))
	case line > 0:
		s.printf(": file %s, line %d.\n", s.paint(fileColour, places[0].File()), line)
	default:
		s.printf("\n")
	}
	return nil
}

func (s *Session) add(b *breakpoint) {
	s.lastNumber++
	b.number, s.all = s.lastNumber, append(s.all, b)
	s.variables["$bpnum"] = target.Holding(s.t.Program.Model().Bases[ctype.Int], uint64(b.number))
}

// placesOf returns where a breakpoint is, or would be if it were planted.
func (s *Session) placesOf(b *breakpoint) ([]*debuginfo.Place, error) {
	if b.planted != nil {
		return b.planted.Places(), nil
	}
	return s.places(b.where)
}

func (b *breakpoint) kind() string {
	switch {
	case b.watch != nil:
		return b.watch.kind()
	case b.temporary:
		return "Temporary breakpoint"
	case b.hardware:
		return "Hardware assisted breakpoint"
	}
	return "Breakpoint"
}

// canPlant reports whether the target is one that can still run, if only backwards.
func (s *Session) canPlant() bool {
	_, err := s.t.Runner()
	return err == nil && (s.t.Ended() == nil || replay.Of(s.t) != nil)
}

// plant sets a breakpoint in the target. Its condition is decided there, unless it needs what only the commands have.
func (s *Session) plant(b *breakpoint) (err error) {
	switch {
	case b.disabled || !s.canPlant():
		return nil
	case b.watch != nil:
		return s.plantWatch(b)
	}
	at := s.t.At
	if b.hardware {
		at = s.t.AtHardware
	}
	handler := func(condition string) control.Handler {
		return func(f *control.Frame) error { return s.reached(b, f, condition, "") }
	}
	if b.condition == "" {
		b.planted, err = at(b.where, handler(""))
		return err
	}
	b.planted, err = at(b.where+" if "+b.condition, handler(""))
	if err == nil {
		return nil
	}
	places, missing := s.places(b.where)
	if missing != nil {
		return err
	}
	for _, p := range places {
		if _, err := cexpr.CompileTest(b.condition, &scope{Place: p, s: s}); err != nil {
			return err
		}
	}
	b.planted, err = at(b.where, handler(b.condition))
	return err
}

// reached decides at a hit whether to stop.
func (s *Session) reached(b *breakpoint, f *control.Frame, condition, text string) error {
	s.passed, s.passedAt = true, f.PC()
	if s.deaf {
		return nil
	}
	if holds, err := s.applies(b, f, condition); !holds {
		return err
	}
	b.count++
	if b.ignore > 0 {
		b.ignore--
		return nil
	}
	s.stopFor(hit{b, text}, f)
	return nil
}

// applies reports whether a hit is in a breakpoint's thread, and meets a condition.
func (s *Session) applies(b *breakpoint, f *control.Frame, condition string) (bool, error) {
	if b.thread != 0 && b.thread != s.numberOf(f.Thread) {
		return false, nil
	}
	if condition == "" {
		return true, nil
	}
	c := s.scopeOf(f)
	test, err := cexpr.CompileTest(condition, c)
	var holds uint64
	if err == nil {
		holds, err = test.Value(c)
	}
	if err != nil {
		return false, &control.ConditionError{Where: b.where, Condition: condition, Err: err}
	}
	return holds != 0, nil
}

// stopFor ends the run at a hit.
func (s *Session) stopFor(h hit, f *control.Frame) {
	if s.reported {
		s.hits, s.reported = nil, false
	}
	s.hits = append(s.hits, h)
	f.Target.Stop()
}

// lift takes a breakpoint out of the target.
func (b *breakpoint) lift() (err error) {
	if b.planted != nil {
		err = b.planted.Remove()
		b.planted = nil
	}
	if b.watch != nil {
		err = errors.Join(err, b.watch.lift())
	}
	return err
}

// liftAll takes all out of a target that is being left. The watches of locals end with it.
func (s *Session) liftAll() {
	for _, b := range s.all {
		_ = b.lift() // the process may be gone
	}
	s.all = slices.DeleteFunc(s.all, func(b *breakpoint) bool { return b.watch != nil && b.watch.local })
}

// plantAll sets all in a new target. One that cannot be set there is disabled.
func (s *Session) plantAll() {
	for _, b := range s.all {
		b.count = 0
		if err := s.plant(b); err != nil {
			b.disabled = true
			debug.SessionOf(s.m).Options.Warn(fmt.Sprintf("breakpoint %d is disabled: %v", b.number, err))
		}
	}
}

func (s *Session) remove(b *breakpoint) error {
	s.all = slices.DeleteFunc(s.all, func(other *breakpoint) bool { return other == b })
	return b.lift()
}
