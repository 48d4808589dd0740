package check

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A span is a range of addresses.
type span struct{ low, high uint64 }

// reads is what a check looked at.
type reads struct {
	spans   []span // ascending and apart
	last    span
	led     span // the read before that, which may have led there
	objects map[target.Object]bool
	arrays  []array

	sorted  []target.Object // the objects by address, once one has been looked for
	largest uint64
}

// with returns what two checks have looked at between them.
func (r *reads) with(other *reads) *reads {
	both := &reads{spans: merge(slices.Concat(r.spans, other.spans)), objects: maps.Clone(r.objects), arrays: slices.Concat(r.arrays, other.arrays)}
	for o := range other.objects {
		if !r.covers(o.Addr) { // its memory may have another use by now
			both.objects[o] = true
		}
	}
	return both
}

func (r *reads) covers(addr uint64) bool {
	return slices.ContainsFunc(r.objectsNear(addr), func(o target.Object) bool { return addr-o.Addr < sizeOf(o.Type) })
}

// objectsNear returns the objects that start at or below an address, and near enough to hold it.
func (r *reads) objectsNear(addr uint64) []target.Object {
	const enough = 256
	if r.sorted == nil {
		r.sorted = slices.SortedFunc(maps.Keys(r.objects), func(a, b target.Object) int { return cmp.Compare(a.Addr, b.Addr) })
		for _, o := range r.sorted {
			r.largest = max(r.largest, sizeOf(o.Type))
		}
	}
	end := sort.Search(len(r.sorted), func(i int) bool { return r.sorted[i].Addr > addr })
	start := sort.Search(end, func(i int) bool { return addr-r.sorted[i].Addr < r.largest })
	return r.sorted[max(start, end-enough):end]
}

// sortSpans puts them in the order of their starts. A check reads millions, for which sorting by digits is several times as fast.
func sortSpans(spans []span) {
	const many, digit = 1 << 12, 11
	if len(spans) < many {
		slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.low, b.low) })
		return
	}
	varying := uint64(0)
	for _, s := range spans {
		varying |= s.low ^ spans[0].low
	}
	from, to := spans, make([]span, len(spans))
	for shift := 0; varying>>shift != 0; shift += digit {
		if varying>>shift%(1<<digit) == 0 {
			continue
		}
		var starts [1<<digit + 1]int
		for _, s := range from {
			starts[s.low>>shift%(1<<digit)+1]++
		}
		for i := range 1 << digit {
			starts[i+1] += starts[i]
		}
		for _, s := range from {
			at := &starts[s.low>>shift%(1<<digit)]
			to[*at] = s
			*at++
		}
		from, to = to, from
	}
	copy(spans, from)
}

func merge(spans []span) []span {
	sortSpans(spans)
	merged := spans[:0]
	for _, s := range spans {
		if n := len(merged); n > 0 && s.low <= merged[n-1].high {
			merged[n-1].high = max(merged[n-1].high, s.high)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// firstAbove returns the index of the first span that ends above addr.
func firstAbove(spans []span, addr uint64) int {
	return sort.Search(len(spans), func(i int) bool { return spans[i].high > addr })
}

// without returns the parts of some spans that are in none of the others.
func without(spans, others []span) (rest []span) {
	for _, s := range spans {
		for i := firstAbove(others, s.low); i < len(others) && others[i].low < s.high; i++ {
			if s.low < others[i].low {
				rest = append(rest, span{s.low, others[i].low})
			}
			s.low = others[i].high
		}
		if s.low < s.high {
			rest = append(rest, s)
		}
	}
	return rest
}

// changed returns the parts of some spans in which two sets of their contents differ.
func changed(spans []span, a, b [][]byte) (parts []span) {
	for i, s := range spans {
		differing(a[i], b[i], func(from, to int) { parts = append(parts, span{s.low + uint64(from), s.low + uint64(to)}) })
	}
	return parts
}

// observe checks the invariant at a hit that has been checked already, and returns what it read.
func (s *search) observe(f *control.Frame, hasty bool) (*reads, Broken, error) {
	r, cache, tidyAt := &reads{objects: map[target.Object]bool{}}, s.t.Cache, 1<<16
	// A call's parameters are put in their places just before the hit, which is no news.
	var parameters []span
	for _, p := range f.Arguments() {
		if size, err := p.Type.Sizeof(); err == nil && p.Missing == nil && p.Held == nil && s.clock.IsCall() {
			parameters = append(parameters, span{p.Addr, p.Addr + uint64(size)})
		}
	}
	cache.Drop()
	cache.Observe = func(addr uint64, n int) {
		if slices.ContainsFunc(parameters, func(p span) bool { return addr >= p.low && addr < p.high }) || addr+uint64(n) <= addr {
			return
		}
		r.led, r.last = r.last, span{addr, addr + uint64(n)}
		if r.spans = append(r.spans, r.last); len(r.spans) >= tidyAt {
			r.spans = merge(r.spans)
			tidyAt = max(tidyAt, 2*len(r.spans))
		}
	}
	var last target.Object
	cache.ObserveObject = func(t *ctype.Type, addr uint64) {
		if o := (target.Object{Type: t, Addr: addr}); o != last {
			r.objects[o], last = true, o
		}
	}
	defer func() { cache.Observe, cache.ObserveObject = nil, nil }()
	broken, err := s.try(f, hasty)
	r.spans = merge(r.spans)
	return r, broken, err
}

// contents returns what memory holds in each span. What is not mapped is given as zeros, which it will start as.
func contents(m target.Memory, spans []span) [][]byte {
	all := make([][]byte, len(spans))
	for i, s := range spans {
		if all[i] = make([]byte, s.high-s.low); m.Read(s.low, all[i]) != nil {
			clear(all[i])
		}
	}
	return all
}

// differing calls yield with each run of bytes in which a and b differ, as offsets.
func differing(a, b []byte, yield func(from, to int)) {
	for i := 0; i < len(a); i++ {
		if from := i; a[i] != b[i] {
			for i < len(a) && a[i] != b[i] {
				i++
			}
			yield(from, i)
		}
	}
}
