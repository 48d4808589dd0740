package engine

import (
	"math"
	"math/bits"
	"slices"
)

// A shape is how a table of keys samples the input: it looks at width bytes at every stride'th offset.
// So a segment needs a key at each of stride consecutive places, and a longer literal is cheaper to search for.
type shape struct{ width, stride int }

// Each shape that is in use costs a pass over the input, and a segment takes the first that it can.
// The few shapes cost fewer passes, and the many fewer false alarms. Both end in the least that a segment must have.
var (
	leastShape = shape{3, 2}
	manyShapes = []shape{{8, 4}, {5, 2}, leastShape}
	fewShapes  = []shape{{6, 4}, leastShape}
)

// maxSpellings bounds the keys that one place of a segment has, because of its classes.
const maxSpellings = 40

// A spelling has the distinct bytes of each set of an alphabet.
type spelling [][]byte

// spellings returns how many keys some sets make, up to a million.
func (sp spelling) spellings(sets []uint32) int {
	n := 1
	for _, set := range sets {
		n = min(n*len(sp[set]), 1<<20)
	}
	return n
}

// spell calls f with each key that some sets make.
func (sp spelling) spell(sets []uint32, key uint64, f func(uint64)) {
	for len(sets) > 0 && len(sp[sets[len(sets)-1]]) == 1 {
		key = key<<8 | uint64(sp[sets[len(sets)-1]][0])
		sets = sets[:len(sets)-1]
	}
	if len(sets) == 0 {
		f(key)
		return
	}
	for _, c := range sp[sets[len(sets)-1]] {
		sp.spell(sets[:len(sets)-1], key<<8|uint64(c), f)
	}
}

// hasKeys reports whether a segment has keys of a shape.
func (a *alphabet) hasKeys(sets []uint32, s shape) bool {
	run := 0
	for at := 0; at+s.width <= len(sets) && run < s.stride; at++ {
		run++
		if a.folded.spellings(sets[at:at+s.width]) > maxSpellings {
			run = 0
		}
	}
	return run == s.stride
}

// A keyTable finds the places in the input at which some segments may lie.
type keyTable struct {
	shape
	filter
	buckets     []int32 // by hash: where its entries start
	bucketShift uint
	entries     []keyEntry
}

// A keyEntry says that a segment has a key some bytes from its start.
type keyEntry struct {
	key     uint64
	segment int32
	offset  int32
}

// keyFactor is odd and has well-mixed bits, for multiplicative hashing.
const keyFactor = 0x9e3779b97f4a7c15

// newKeyTables divides the segments that have keys among tables, by the shapes that are likely to cost less.
func newKeyTables(a *alphabet, segments []segment) []*keyTable {
	many, manyCost := tablesOf(manyShapes, a, segments)
	if len(many) < len(manyShapes) {
		return many
	}
	if few, fewCost := tablesOf(fewShapes, a, segments); fewCost < manyCost {
		return few
	}
	return many
}

// tablesOf makes a table for each shape that is needed. It estimates their cost for a byte of input, in samples.
func tablesOf(shapes []shape, a *alphabet, segments []segment) (tables []*keyTable, cost float64) {
	const hitCost = 20
	members := make([][]int32, len(shapes))
	for i, seg := range segments {
		if s := slices.IndexFunc(shapes, func(s shape) bool { return a.hasKeys(seg.sets, s) }); s >= 0 {
			members[s] = append(members[s], int32(i))
		}
	}
	for i, s := range shapes {
		if members[i] == nil {
			continue
		}
		t := &keyTable{shape: s}
		places, hitRate := t.choose(a, segments, members[i])
		t.index(t.spellKeys(a, segments, places))
		tables = append(tables, t)
		cost += 1 / float64(s.stride)
		if s == leastShape { // longer keys are seldom hit by chance
			cost += hitCost * hitRate / float64(s.stride)
		}
	}
	return tables, cost
}

// choose picks the places of some segments' keys. What is rare among the rules is taken to be rare in the input, and so
// it also estimates how many keys a sample hits.
// Among equals the last wins, since text that nearly matches a rule tends to have its start.
func (t *keyTable) choose(a *alphabet, segments []segment, members []int32) (entries []keyEntry, hitRate float64) {
	const countBits = 18
	counts := make([]uint8, 1<<countBits)
	counter := func(key uint64) *uint8 { return &counts[key*keyFactor>>(64-countBits)] }
	samples, hits := 1, 0
	for _, seg := range segments {
		samples += len(seg.sets)
		for at := 0; at+t.width <= len(seg.sets); at++ {
			if sets := seg.sets[at : at+t.width]; a.folded.spellings(sets) == 1 {
				a.folded.spell(sets, 0, func(key uint64) { *counter(key) = min(*counter(key), math.MaxUint8-1) + 1 })
			}
		}
	}
	const unusable = 1 << 20
	var costs []int
	for _, i := range members {
		sets := segments[i].sets
		costs = costs[:0]
		best, least := 0, unusable
		for at := 0; at+t.width <= len(sets); at++ {
			cost := unusable
			if a.folded.spellings(sets[at:at+t.width]) <= maxSpellings {
				cost = 0
				a.folded.spell(sets[at:at+t.width], 0, func(key uint64) { cost += max(1, int(*counter(key))) })
			}
			costs = append(costs, cost)
			if len(costs) < t.stride {
				continue
			}
			sum := 0
			for _, cost := range costs[len(costs)-t.stride:] {
				sum += cost
			}
			if sum <= least {
				best, least = len(costs)-t.stride, sum
			}
		}
		for at := best; at < best+t.stride; at++ {
			entries = append(entries, keyEntry{segment: i, offset: int32(at)})
			// A key is in its own segment, which shows nothing.
			a.folded.spell(sets[at:at+t.width], 0, func(key uint64) { hits += max(0, int(*counter(key))-1) })
		}
	}
	return entries, float64(hits) / float64(samples)
}

// spellKeys returns the keys at some places, and the mask of their bits. They ignore letter case if heeding it would make too many.
func (t *keyTable) spellKeys(a *alphabet, segments []segment, places []keyEntry) (entries []keyEntry, mask uint64) {
	setsAt := func(e keyEntry) []uint32 { return segments[e.segment].sets[e.offset:][:t.width] }
	sp, mask := a.exact, ^uint64(0)
	const mostExact = 4 * maxSpellings
	if slices.ContainsFunc(places, func(e keyEntry) bool { return sp.spellings(setsAt(e)) > mostExact }) {
		sp, mask = a.folded, ^uint64(caseBit*0x0101010101010101)
	}
	for _, e := range places {
		sp.spell(setsAt(e), 0, func(key uint64) { entries = append(entries, keyEntry{key, e.segment, e.offset}) })
	}
	return entries, mask >> (64 - 8*t.width)
}

// index builds the filter, and sorts the entries into buckets.
func (t *keyTable) index(entries []keyEntry, mask uint64) {
	bucketBits := bits.Len(uint(len(entries)))
	t.filter = newFilter(len(entries), mask)
	t.buckets, t.bucketShift = make([]int32, 1<<bucketBits+1), uint(64-bucketBits)
	for _, e := range entries {
		t.add(e.key)
		t.buckets[t.bucket(e.key)]++
	}
	for i := 1; i < len(t.buckets); i++ {
		t.buckets[i] += t.buckets[i-1]
	}
	t.entries = make([]keyEntry, len(entries))
	for _, e := range entries {
		end := &t.buckets[t.bucket(e.key)]
		*end--
		t.entries[*end] = e
	}
}

func (t *keyTable) bucket(key uint64) uint64 { return key * keyFactor >> (t.bucketShift & 63) }

// lookUp returns the entries that may have a key.
func (t *keyTable) lookUp(key uint64) []keyEntry {
	b := t.bucket(key)
	return t.entries[t.buckets[b]:t.buckets[b+1]]
}
