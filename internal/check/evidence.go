package check

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// Skipping any of several stores may let the check pass, and the latest is as a rule honest work on what was
// damaged. So the good intervals before the bad one are replayed too. A line that made the same kind of change
// in those, with no harm, is less suspect than one that has just done something new.

// A novelty says how unlike the good intervals a store is, the most suspect first.
type novelty uint8

const (
	newLine   novelty = iota // its line had never run
	newField                 // it had often run, and never changed that field
	newCaller                // it had never been called from there
	newValue                 // it had always changed the field by another amount, or another process has changed it
	rare                     // too little is known
	routine
)

const (
	habitWindow = 128                    // good intervals, at most
	habitTime   = 400 * time.Millisecond // for each replay of them
	often       = 8
)

// habits is what the good intervals did to the memory that the check reads.
type habits struct {
	intervals []map[changeKey]int // how often each line changed each field, in those that were watched whole
	changes   map[changeKey]*habit
	lines     map[lineKey]bool // that made any
	paths     map[string]bool  // by which stores were made

	runs map[uint64]int // how often an instruction ran in those intervals, up to often
	ran  map[uint64]bool
}

type lineKey struct {
	file string
	line int
}

type changeKey struct {
	lineKey
	field string
}

// A habit is a line's changes to a field.
type habit struct {
	count        int
	amounts      map[int64]bool // up to a few
	zeroed, wild bool           // it has made the field 0, or a pointer to nothing

	example *example // nil if a library made the stores for it
}

// An example is one of a line's stores.
type example struct {
	call        control.Call
	field       field
	fixed       bool // all the others were to the same address
	instruction uint64
	statements  []uint64 // of its function
}

var subscripts = regexp.MustCompile(`\[\d+\]|\+(0x)?[0-9a-f]+$`)

// kind returns the name of a field, the same for each element of an array.
func (f field) kind() string { return subscripts.ReplaceAllString(f.name, "[]") }

// amount returns by how much a field has changed, and whether to 0.
func (f field) amount(c change) (by int64, zeroed bool) {
	before, after := make([]byte, min(f.size, 8)), make([]byte, min(f.size, 8))
	if c.before.Read(f.Addr, before) != nil || c.after.Read(f.Addr, after) != nil {
		return 0, false
	}
	shift := 64 - 8*len(after)
	now := ctype.Uint(after, false)
	return int64(now-ctype.Uint(before, false)) << shift >> shift, now == 0
}

// isWild reports whether a part has made a pointer point to no memory.
func (v *interval) isWild(p part) bool {
	t := p.field.Type.Strip()
	if t.Kind != ctype.Ptr {
		return false
	}
	addr, err := target.Load(p.after, t, p.field.Addr)
	return err == nil && addr != 0 && v.t.Read(addr, make([]byte, 1)) != nil
}

// callers returns the lines of the user's own calls that led to a frame, innermost first, and the instructions at which they are.
func (v *interval) callers(f *control.Frame) (path string, instructions []uint64) {
	const depth = 6
	var text strings.Builder
	for at, n := f, 0; at != nil && len(instructions) < depth && n < maxFrames; n++ {
		at = at.Exact()
		if !isSystem(at) {
			file, line := at.Line()
			step := fmt.Sprintf("%s:%d ", file, line)
			if !strings.Contains(text.String(), step) { // how deep a recursion went is no news
				text.WriteString(step)
				instructions = append(instructions, v.instructionBefore(at))
			}
		}
		if at.IsMain() {
			break
		}
		at, _ = at.Caller() // as far as it can be unwound
	}
	return text.String(), instructions
}

// instructionBefore returns the address of the store or the call that a frame has just made, or 0.
func (v *interval) instructionBefore(f *control.Frame) uint64 {
	end, m := f.PC(), f.Module
	if start, known := v.starts[end]; known {
		return start
	}
	v.starts[end] = 0
	function, ok := m.Frames().Function(end - 1 - m.Bias)
	for pc := function.Low + m.Bias; ok && pc < end; {
		in, err := x86.Decode(m.File.At(pc-m.Bias), pc, 64)
		if pc+uint64(in.Len) == end {
			v.starts[end] = pc
		}
		pc, ok = pc+uint64(in.Len), err == nil
	}
	return v.starts[end]
}

// weigh gives each suspect its novelty. The bad interval took so long to watch.
func (v *interval) weigh(suspects []*suspect, took time.Duration) error {
	const maxTraps = 96
	var instructions []uint64
	for _, s := range suspects {
		for _, pc := range s.instructions {
			if s.read && pc != 0 && len(instructions) < maxTraps && !slices.Contains(instructions, pc) {
				instructions = append(instructions, pc)
			}
		}
	}
	if len(instructions) > 0 {
		v.progress("hit %d is the first bad one; comparing with the good ones", v.report.Hit)
		if err := v.learn(instructions, took); err != nil {
			return err
		}
	}
	rewritten := map[uint64]bool{}
	for _, s := range slices.Backward(suspects) {
		if !s.read {
			continue
		}
		s.novelty = v.habits.judge(s)
		s.ifGuilty = s.novelty
		if rewritten[s.field.Addr] && s.depth > 0 && v.from.place != nil && without([]span{{s.addr, s.addr + 1}}, v.goodRead) != nil {
			s.novelty = routine // the allocator's, or an earlier owner's, before the block became part of the structure
		}
		rewritten[s.field.Addr] = true
	}
	return nil
}

func (h *habits) judge(s *suspect) novelty {
	if s.foreign {
		return newValue
	}
	if len(s.instructions) == 0 || h.ran == nil {
		return rare
	}
	neverRan := func(pc uint64) bool {
		ran, known := h.ran[pc]
		return known && !ran
	}
	line := s.source.key()
	habit := h.changes[changeKey{line, s.field.kind()}]
	amount, zeroed := s.field.amount(s.change)
	switch {
	case !h.lines[line] && neverRan(s.instructions[0]):
		return newLine
	case habit == nil && h.runs[s.instructions[0]] >= often:
		return newField
	case !h.paths[s.path] && slices.ContainsFunc(s.instructions[1:], neverRan):
		return newCaller
	case habit == nil && s.wild && s.depth == 0:
		return newValue
	case habit == nil:
		return rare
	case habit.count >= often && len(habit.amounts) <= 2 && !habit.amounts[amount], habit.count >= 4*often && zeroed && !habit.zeroed:
		return newValue
	case s.wild && !habit.wild:
		return newValue
	}
	return routine
}

// usualAmounts returns those by which a suspect's line has changed its field, if they are few.
func (h *habits) usualAmounts(s *suspect) []int64 {
	habit := h.changes[changeKey{s.source.key(), s.field.kind()}]
	if habit == nil || len(habit.amounts) > 2 {
		return nil
	}
	return slices.Sorted(maps.Keys(habit.amounts))
}

// learn replays the latest good intervals with the same memory watched, and more of them to see which instructions ever ran.
func (v *interval) learn(instructions []uint64, took time.Duration) error {
	h, oldest := &v.habits, v.trail.waypoints[0]
	*h = habits{changes: map[changeKey]*habit{}, lines: map[lineKey]bool{}, paths: map[string]bool{}, runs: map[uint64]int{}, ran: map[uint64]bool{}}
	first := max(v.from.Hits-min(max(int(2*habitTime/took), 4*often), habitWindow), oldest.Hits)
	if first >= v.from.Hits { // the bad interval is the first
		h.ran = nil
		return nil
	}
	if err := v.watchGood(first, instructions); err != nil {
		return err
	}
	for _, pc := range instructions {
		h.ran[pc] = h.runs[pc] > 0
	}
	unseen := slices.DeleteFunc(slices.Clone(instructions), func(pc uint64) bool { return h.ran[pc] })
	if len(unseen) == 0 {
		return nil
	}
	if v.tape.Has(v.origin.Checkpoint) && v.left.Sub(v.origin.made) < habitTime {
		oldest = v.origin
	}
	if err := v.tape.Restore(oldest.Checkpoint); err != nil {
		return err
	}
	runs := map[uint64]int{}
	err := v.counting(unseen, 1, runs, func() error {
		expired := false
		defer v.expireAfter(habitTime, &expired)()
		_, err := v.runTo(v.from.Hits, &expired)
		return err
	})
	for pc := range runs {
		h.ran[pc] = true
	}
	return ignoreExpiry(err)
}

func ignoreExpiry(err error) error {
	if errors.Is(err, errExpired) {
		return nil
	}
	return err
}

// counting calls run with traps that count the arrivals at some instructions, up to a limit.
func (v *interval) counting(instructions []uint64, limit int, counts map[uint64]int, run func() error) (err error) {
	for _, pc := range instructions {
		var trap *control.Breakpoint
		trap, err = v.t.When(pc, nil, func(*control.Frame) error {
			counts[pc]++
			if counts[pc] < limit {
				return nil
			}
			return trap.Remove()
		})
		if err != nil { // its library was not loaded yet
			continue
		}
		defer func() { err = errors.Join(err, trap.Remove()) }()
	}
	return run()
}

// goTo replays to a good hit, from the latest waypoint that is not past it.
func (v *interval) goTo(hit int) error {
	from := v.trail.waypoints[0]
	for _, w := range v.trail.waypoints {
		if w.Hits <= hit {
			from = w
		}
	}
	_, err := v.revisit(from, hit)
	return err
}

// widely returns the interval with all that the good check read watched too, from where the replay is now.
func (v *interval) widely() *interval {
	wide := &interval{search: v.search, maps: v.maps, names: v.names, starts: v.starts}
	wide.spans = merge(slices.Concat(v.spans, v.goodRead))
	wide.start = contents(v.t, wide.spans)
	wide.cover()
	return wide
}

// watchGood learns the habits of the intervals from a hit to the last good one.
func (v *interval) watchGood(first int, instructions []uint64) error {
	h := &v.habits
	if err := v.goTo(first); err != nil {
		return err
	}
	good, counts := v.widely(), make([]map[changeKey]int, v.from.Hits-first)
	for i := range counts {
		counts[i] = map[changeKey]int{}
	}
	err := v.counting(instructions, often, h.runs, func() error {
		_, err := good.follow(v.from.Hits, habitTime, func(w *write) verdict {
			if i := v.clock.Hits - first; i < len(counts) && !w.foreign {
				good.noteHabits(h, w, counts[i])
			}
			return 0
		})
		return err
	})
	h.intervals = counts[:min(v.clock.Hits-first, len(counts))]
	return ignoreExpiry(err)
}

func (v *interval) noteHabits(h *habits, w *write, counts map[changeKey]int) {
	const fewAmounts = 4
	path, instructions := v.callers(w.frame)
	h.paths[path], h.lines[w.source.key()] = true, true
	for _, part := range v.fieldsOf(w, v.spans, nil) {
		key := changeKey{w.source.key(), part.field.kind()}
		if !w.library {
			counts[key]++
		}
		usual := h.changes[key]
		if usual == nil {
			usual = &habit{amounts: map[int64]bool{}}
			h.changes[key] = usual
		}
		if usual.example == nil && !w.library && len(instructions) > 0 {
			own, _ := ownFrame(w.frame)
			usual.example = &example{own.Describe(), part.field, true, instructions[0], own.Statements()}
		}
		amount, zeroed := part.field.amount(part.change)
		usual.count++
		usual.zeroed, usual.wild = usual.zeroed || zeroed, usual.wild || v.isWild(part)
		if len(usual.amounts) < fewAmounts {
			usual.amounts[amount] = true
		}
		if e := usual.example; e != nil && e.field.Addr != part.field.Addr {
			e.fixed = false
		}
	}
}
