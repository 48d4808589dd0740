package inproc

import (
	"encoding/binary"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// Each thread has its own cells for the aggregations, so it needs no atomic instruction and shares no line of the cache. It only adds
// cells and adds to them, and the tracer takes what is new. When they are full it traps, and the tracer takes all and empties them.
//
// A cell is a packed key and then its words. The key starts with the number of its layout and its own length, and a bucket.

// A layout says what the rest of a cell's key is.
type layout struct {
	agg *tracing.Agg
	// fields has, for each of the script's keys, the field of the probe's name that it is, from 1. The cell then has the probe's ID. It is 0 for any other.
	fields []int64
	// A greatest value cannot be taken back, so clearing starts a new epoch, which is the first word.
	epoch bool
}

var wordSlot = tracing.Slot{Size: 8}

func (e *Engine) layoutNumber(wanted layout) int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	i := slices.IndexFunc(e.layouts, func(o layout) bool { return o.agg == wanted.agg && slices.Equal(o.fields, wanted.fields) })
	if i < 0 {
		i, e.layouts = len(e.layouts), append(e.layouts, wanted)
	}
	return int64(i + 1)
}

func (l *lowering) accumulate(e expr) expr {
	a := tracing.AggOf(e)
	shape := layout{agg: a, fields: make([]int64, len(a.Keys)), epoch: slices.Contains(a.Words, tracing.Greatest)}
	var code []expr
	var keys []operand
	if shape.epoch {
		keys = append(keys, operand{Slot: wordSlot, value: l.kept(&ir.Expr{Op: tracing.Load, Ref: epochVar}, &code)})
	}
	for i, arg := range e.Args[:len(a.Keys)] {
		if tracing.Asks(arg, tracing.ProbeField) {
			shape.fields[i] = 1 + arg.Args[0].N
			keys = append(keys, operand{Slot: wordSlot, value: l.kept(&ir.Expr{Op: tracing.Ask, N: int64(tracing.ProbeID)}, &code)})
		} else {
			keys = append(keys, l.operands(a.Keys[i:i+1], e.Args[i:], &code)...)
		}
	}
	bucket := l.kept(e.Args[len(a.Keys)], &code)
	var words []expr
	for _, arg := range e.Args[len(a.Keys)+1:] {
		words = append(words, l.kept(arg, &code))
	}
	key := l.cellKey(e, l.layoutNumber(shape), append([]operand{{Slot: wordSlot, value: bucket}}, keys...), &code)
	return do(append(code, trusted(l.update(key, a.Words, words)))...)
}

var epochVar = &tracing.Var{Scope: tracing.Global, Offset: tracing.Epoch, Slot: wordSlot}

// A cellKey is the code that works with one.
type cellKey struct {
	length, hash expr
	matches      func(cell expr) expr
	write        func(cell expr) expr
}

func (l *lowering) cellKey(e expr, number int64, parts []operand, code *[]expr) cellKey {
	if slices.ContainsFunc(parts, func(o operand) bool { return o.Kind != tracing.Integer }) {
		key, length := l.key(e, append([]operand{{Slot: wordSlot, value: zero}}, parts...), code)
		*code = append(*code, poke(key, 8, length.By(ctype.Shl, 32).By(ctype.Or, number)))
		return cellKey{length, hashWords(key, length),
			func(cell expr) expr { return sameWords(cell, key, length) },
			func(cell expr) expr { return copyWords(cell, key, length) }}
	}
	// A key of numbers need not be put together.
	length := 8 * int64(1+len(parts))
	words, hash := []expr{num(length<<32 | number)}, mix(zero, num(number))
	for _, o := range parts {
		words, hash = append(words, o.value), mix(hash, o.value)
	}
	matches := func(cell expr) expr {
		all := num(1)
		for i, w := range slices.Backward(words) {
			all = equal(w, cell.Plus(8*int64(i)).At(8)).And(all)
		}
		return all
	}
	write := func(cell expr) expr {
		var code []expr
		for i, w := range words {
			code = append(code, poke(cell.Plus(8*int64(i)), 8, w))
		}
		return do(code...)
	}
	return cellKey{num(length), hash, matches, write}
}

// update merges words into the cell of a key, which it makes if need be.
func (l *lowering) update(key cellKey, merges []tracing.Merge, words []expr) expr {
	each := func(cell expr, step func(at, value expr, merge tracing.Merge) expr) expr {
		var code []expr
		for i, w := range words {
			code = append(code, step(offsetBy(cell, key.length).Plus(8*int64(i)), w, merges[i]))
		}
		return do(code...)
	}
	merge := func(at, value expr, merge tracing.Merge) expr {
		if merge == tracing.Sum {
			return poke(at, 8, plus(at.At(8), value))
		}
		return when(calc(value, ctype.Gt, at.At(8)), poke(at, 8, value))
	}
	start := func(at, value expr, _ tracing.Merge) expr { return poke(at, 8, value) }
	end := plus(word(atUsed), key.length.Plus(8*int64(len(words))))
	// Where the user has said how much room there is, it is made afresh only once an aggregation has been cleared.
	room, drop := int64(cellRoom), func(expr) expr { return nil }
	if l.Program.Options.Has("aggsize") && l.Program.Options.Number("aggsize") < cellRoom {
		room = l.Program.Options.Number("aggsize")
		drop = func(done expr) expr {
			epoch := shared(atGlobals + tracing.Epoch).At(8)
			return do(when(equal(epoch, word(atFlushed)), do(fetchAdd(shared(atCellDrops), num(1)), done)), set(atFlushed, epoch))
		}
	}
	return loop(func(done expr) expr {
		return variable(key.hash.By(ctype.Shr, 64-indexBits).By(ctype.Shl, 2), func(i *ir.Local) expr {
			entry := plus(frame, i.Get()).Plus(atIndex)
			return variable(zero, func(cell *ir.Local) expr {
				search := loop(func(absent expr) expr {
					return do(cell.Set(entry.At(4)), not(cell.Get()).And(absent), cell.Set(plus(cell.Get(), frame)),
						when(key.matches(cell.Get()), do(each(cell.Get(), merge), done)),
						i.Set(i.Get().Plus(4).By(ctype.And, 4<<indexBits-1)))
				})
				create := do(cell.Set(plus(word(atUsed), slot(atCells))), key.write(cell.Get()), each(cell.Get(), start),
					set(atUsed, end), poke(entry, 4, calc(cell.Get(), ctype.Sub, frame)), done)
				return do(search, when(end.By(ctype.Le, room), create), drop(done), callTracer(requestFlush))
			})
		})
	})
}

// A change is what is new in a cell.
type change struct {
	layout
	key   []byte // from the bucket on
	words []int64
}

// harvest takes what is new in a seat's cells. The engine is locked.
func (e *Engine) harvest(s *seat) {
	cells, used := s.frame[atCells:], s.frame.within(atUsed, 0, cellRoom)
	known := int64(8 * len(s.seen))
	if used > known {
		s.seen = append(s.seen, make([]int64, (used-known)/8)...)
	}
	for at := int64(0); at < used; {
		header := cells.word(at).Load()
		number, length := int(uint32(header)), int64(header>>32)
		if number < 1 || number > len(e.layouts) || length < 16 || length%8 != 0 {
			e.damaged.Add(1)
			return
		}
		shape := e.layouts[number-1]
		end := at + length + 8*int64(len(shape.agg.Words))
		if end > used {
			e.damaged.Add(1)
			return
		}
		if words := s.news(shape.agg.Words, at+length, at >= known); words != nil {
			e.changes = append(e.changes, change{shape, slices.Clone(cells[at+8 : at+length]), words})
		}
		at = end
	}
}

// news returns what is to be merged for the words at an offset among the cells, or nil if they are old and as they were.
func (s *seat) news(merges []tracing.Merge, at int64, fresh bool) []int64 {
	var room [8]int64
	words, seen := room[:len(merges)], s.seen[at/8:]
	for i, merge := range merges {
		now := int64(s.frame.word(atCells + at + 8*int64(i)).Load())
		words[i], fresh = now, fresh || now != seen[i]
		if merge == tracing.Sum {
			words[i] -= seen[i]
		}
		seen[i] = now
	}
	if !fresh {
		return nil
	}
	return slices.Clone(words)
}

// flush empties the cells of a thread that has stopped.
func (e *Engine) flush(s *seat) {
	e.harvest(s)
	if len(s.seen) > 0 || s.frame.word(atUsed).Load() != 0 {
		clear(s.frame[atIndex:atCells])
	}
	s.frame.word(atUsed).Store(0)
	s.seen = nil
}

// Sync brings the consumer's aggregations up to date.
func (e *Engine) Sync() {
	e.mu.Lock()
	for _, s := range e.seats {
		e.harvest(s)
	}
	e.mu.Unlock()
	e.mergeChanges()
}

// Cleared starts a new epoch.
func (e *Engine) Cleared() { e.advance(atGlobals + tracing.Epoch) }

func (e *Engine) mergeChanges() {
	e.mu.Lock()
	changes := e.changes
	e.changes = nil
	e.mu.Unlock()
	for _, c := range changes {
		if keys, ok := e.keysOf(c); ok {
			e.Report.Table(c.agg).Merge(keys, int64(binary.LittleEndian.Uint64(c.key)), c.words)
		} else {
			e.damaged.Add(1)
		}
	}
}

func (e *Engine) keysOf(c change) (keys []report.Value, ok bool) {
	rest := c.key[8:]
	if c.epoch {
		rest = rest[min(8, len(rest)):]
	}
	for i, s := range c.agg.Keys {
		if c.fields[i] != 0 {
			s = wordSlot
		}
		size := packedSize(s, rest)
		if size == 0 {
			return nil, false
		}
		key := e.Report.Decode(s, rest[:size])
		if c.fields[i] != 0 {
			if key.N < 1 || key.N > int64(len(e.Program.Probes)) {
				return nil, false
			}
			key = report.Value{Slot: c.agg.Keys[i], S: e.cut(e.Program.Probes[key.N-1].Field(c.fields[i] - 1))}
		}
		keys, rest = append(keys, key), rest[size:]
	}
	return keys, len(rest) == 0
}
