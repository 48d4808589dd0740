package check

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// An interval is the run from the last good hit to the first bad one, which is replayed with some memory watched.
type interval struct {
	*search
	trail    *trail
	from     waypoint
	maps     []target.Mapping // at the bad hit, and those that have gone by then
	failing  []span           // what the failing check read
	read     []span           // that, and from where it may have been copied
	goodRead []span           // by the check at the good hit
	further  []span           // what it has read with some writes undone

	names *reads          // by which fields are named
	near  []target.Object // what the variables at the bad hit point to

	spans    []span   // whose writes are wanted
	start    [][]byte // what they hold at the good hit
	zones    []span   // what is watched, to cover them
	narrowed bool     // they are only what ends up changed

	habits habits
	absent *example          // of the update that is missing
	starts map[uint64]uint64 // of instructions, by their ends
	traced int               // stores whose origins have been looked for

	goodPages target.Kept // what the check read at the last good hit, if there is to be a picture
}

// A write is an instruction or a system call that has changed some of that memory.
type write struct {
	n      int // from 0
	pieces []piece
	source source
	frame  *control.Frame // good until the replay goes on

	library bool // it was made there, for the user's line
	foreign bool // another process has made it, in one of some turns
	turns   []log.Turn

	block span // that it has freed, if it is a call of free; it then has no pieces

	only []piece // if set, all that is to be undone
}

func (w *write) isFree() bool { return w.block != span{} }

func (w *write) touches(spans []span) bool {
	changes := func(p piece) bool { return span{p.addr, p.addr + uint64(len(p.old))}.firstIn(spans) != 0 }
	return w.block.firstIn(spans) != 0 || slices.ContainsFunc(w.pieces, changes)
}

type piece struct {
	addr     uint64
	old, now []byte
}

// A source is one call's being at a line of the program's own.
type source struct {
	file string
	line int
	cfa  uint64
}

func (a source) key() lineKey { return lineKey{a.file, a.line} }

func (a source) sameLine(b source) bool { return a.file == b.file && a.line == b.line }

// isSystem reports whether a frame is in code that the user did not write.
func isSystem(f *control.Frame) bool {
	file, line := f.Line()
	if line == 0 { // LLVM gives no line to an instruction that it has made of several
		file = f.Scope().Inherited(dwarf.AttrDeclFile).FileOf()
	}
	return file == "" || strings.HasPrefix(file, "/usr/include/") || strings.HasPrefix(file, "/usr/lib/") ||
		f.Module != f.Program.Modules()[0] && (strings.HasPrefix(f.Module.Path, "/usr/lib") || strings.HasPrefix(f.Module.Path, "/lib"))
}

// ownFrame returns the innermost frame of the user's own, or else f, and how far out that is.
func ownFrame(f *control.Frame) (*control.Frame, int) {
	for at, depth := f, 0; at != nil && depth < maxFrames; depth++ {
		if at = at.Exact(); !isSystem(at) {
			return at, depth
		} else if at.IsMain() { // where the report's stack ends
			break
		}
		at, _ = at.Caller() // as far as it can be unwound
	}
	return f, 0
}

func sourceOf(f *control.Frame, foreign bool) (s source, library bool) {
	if foreign {
		return source{file: anotherProcess}, false
	}
	own, _ := ownFrame(f)
	s.file, s.line = own.Line()
	s.cfa, _ = own.CFA() // without one, calls are not told apart
	return s, own.Module != f.Module
}

// cover sets the zones. A few words go in the debug registers, those on the
// stack first. Otherwise pages are protected, which costs for each run of them.
func (v *interval) cover() {
	const registers = 4
	maps := v.maps
	var words []span
	for _, s := range slices.Backward(v.spans) {
		for at := s.low &^ 7; at < s.high && len(words) <= registers; at += 8 {
			if !slices.Contains(words, span{at, at + 8}) {
				words = append(words, span{at, at + 8})
			}
		}
	}
	mapping := func(addr uint64) int {
		return slices.IndexFunc(maps, func(m target.Mapping) bool { return addr >= m.Start && addr < m.End })
	}
	if v.zones = nil; len(words) <= registers {
		v.zones = slices.DeleteFunc(words, func(w span) bool { return mapping(w.low) < 0 })
		return
	}
	at := -1
	for _, s := range v.spans {
		if at >= 0 && s.high <= maps[at].End {
			v.zones[len(v.zones)-1].high = s.high
		} else if at = mapping(s.low); at >= 0 && (maps[at].Write || v.sharing != nil) {
			v.zones = append(v.zones, s)
		} else {
			at = -1
		}
	}
	slices.Reverse(v.zones)
}

// A verdict says what to do about a write.
type verdict uint8

const (
	undo   verdict = 1 << iota // put back what it changed
	enough                     // and watch no more
	stay                       // and stop there
)

// replay runs the interval, and asks judge about each write. It returns the frame at the bad hit, or at the write to stay at.
func (v *interval) replay(limit time.Duration, judge func(*write) verdict) (*control.Frame, error) {
	if err := v.tape.Restore(v.from.Checkpoint); err != nil {
		return nil, err
	}
	return v.follow(v.report.Hit, limit, judge)
}

// follow is replay from where the replay is, to any hit.
func (v *interval) follow(hit int, limit time.Duration, judge func(*write) verdict) (*control.Frame, error) {
	return v.watching(judge, func(expired *bool) (*control.Frame, error) {
		defer v.expireAfter(limit, expired)()
		return v.runTo(hit, expired)
	})
}

// watching asks judge about each write that is made while run runs. That is to end once its flag is set.
func (v *interval) watching(judge func(*write) verdict, run func(stop *bool) (*control.Frame, error)) (_ *control.Frame, err error) {
	shadow, count, expired := map[int][]byte{}, 0, false
	var frees *control.Breakpoint
	var watches []*control.Watch
	var stayed *control.Frame
	unwatch := func() (err error) {
		for _, w := range watches {
			err = errors.Join(err, w.Remove())
		}
		if frees != nil {
			err = errors.Join(err, frees.Remove())
		}
		watches, frees = nil, nil
		return err
	}
	defer func() { err = cmp.Or(err, unwatch()) }()
	saw := func(w *write) (err error) {
		w.n = count
		count++
		w.turns, w.foreign = v.tape.Foreign()
		w.source, w.library = sourceOf(w.frame, w.foreign)
		verdict := judge(w)
		if verdict&undo != 0 {
			err = v.undo(w, shadow)
		}
		if verdict&stay != 0 {
			stayed, expired = w.frame, true
			v.t.Stop()
		}
		if verdict&(enough|stay) != 0 {
			err = cmp.Or(err, unwatch())
		}
		return err
	}
	frees = v.trapFrees(func(f *control.Frame, block span) error { return saw(&write{frame: f, block: block}) })
	for _, zone := range v.zones {
		w, err := v.t.WatchRange(zone.low, zone.high-zone.low, func(f *control.Frame, near uint64) error {
			pieces := v.changes(shadow, near)
			if pieces == nil {
				return nil
			}
			return saw(&write{frame: f, pieces: pieces})
		})
		if err != nil {
			return nil, err
		}
		watches = append(watches, w)
	}
	f, err := run(&expired)
	if stayed != nil {
		return stayed, nil
	}
	return f, err
}

// changes returns how the spans near an address, or with 0 all of them, differ from the shadow, and brings that up to date.
func (v *interval) changes(shadow map[int][]byte, near uint64) (pieces []piece) {
	const reach = 64
	window := span{0, 1<<64 - 1}
	if near != 0 {
		window = span{near - reach, near + 2*reach}
	}
	var buffer []byte
	for i := firstAbove(v.spans, window.low); i < len(v.spans) && v.spans[i].low < window.high; i++ {
		s, last := v.spans[i], shadow[i]
		low, high := max(s.low, window.low), min(s.high, window.high)
		if buffer = slices.Grow(buffer[:0], int(high-low))[:high-low]; v.t.Read(low, buffer) != nil {
			continue
		}
		if last == nil {
			last = v.start[i]
		}
		differing(last[low-s.low:high-s.low], buffer, func(from, to int) {
			if shadow[i] == nil {
				shadow[i] = slices.Clone(last)
			}
			at := shadow[i][low-s.low+uint64(from):][:to-from]
			pieces = append(pieces, piece{low + uint64(from), slices.Clone(at), slices.Clone(buffer[from:to])})
			copy(at, buffer[from:to])
		})
	}
	return pieces
}

func (v *interval) undo(w *write, shadow map[int][]byte) error {
	v.tape.Alter()
	if w.isFree() {
		return skipFree(w.frame)
	}
	pieces := w.pieces
	if w.only != nil {
		pieces = w.only
	}
	for _, p := range pieces {
		i := firstAbove(v.spans, p.addr)
		copy(shadow[i][p.addr-v.spans[i].low:], p.old)
		if err := v.t.Amend(p.addr, p.old); err != nil {
			return err
		}
	}
	return nil
}
