package report

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/probe/tracing"
)

// A Table is the rows of an aggregation.
type Table struct {
	*tracing.Agg
	Rows    map[string]*Row
	normal  int64
	printed bool
}

// A Row is what an aggregation has for one tuple of keys.
type Row struct {
	Keys    []Value
	Words   []int64
	Buckets map[int64]int64 // counts, by label
}

// Table returns the rows of an aggregation, as of the last Sync.
func (c *Consumer) Table(a *tracing.Agg) *Table {
	if c.tables[a] == nil {
		c.tables[a] = &Table{Agg: a, Rows: map[string]*Row{}, normal: 1}
	}
	return c.tables[a]
}

// Identity returns a text that tuples have in common only if they are equal.
func Identity(keys []Value) string {
	var id []byte
	for _, k := range keys {
		id = append(append(append(binary.LittleEndian.AppendUint64(id, uint64(k.N)), k.Bytes...), k.S...), 0)
	}
	return string(id)
}

// IsHistogram reports whether the table's rows have buckets.
func (t *Table) IsHistogram() bool { return strings.HasSuffix(t.Func, "quantize") || t.Hist != "" }

// Merge takes in the words of a cell.
func (t *Table) Merge(keys []Value, bucket int64, words []int64) {
	id := Identity(keys)
	r := t.Rows[id]
	if r == nil {
		r = &Row{Keys: slices.Clone(keys), Words: make([]int64, len(words))}
		t.Rows[id] = r
	}
	for i, w := range words {
		if t.Words[i] == tracing.Sum {
			r.Words[i] += w
		} else {
			r.Words[i] = int64(max(uint64(r.Words[i]), uint64(w)))
		}
	}
	if t.IsHistogram() {
		if r.Buckets == nil {
			r.Buckets = map[int64]int64{}
		}
		r.Buckets[bucket] += words[0]
	}
}

// Value returns a function of a row, which may be nil: that of the aggregation, or for a statistic any.
// That of a histogram is the sum of its labels times their counts.
func (t *Table) Value(r *Row, function string) int64 {
	if r == nil {
		return 0
	}
	w := r.Words
	switch function {
	case "count":
		return w[0]
	case "sum":
		return w[min(1, len(w)-1)]
	case "quantize", "lquantize", "llquantize":
		var sum int64
		for label, count := range r.Buckets {
			sum += label * count
		}
		return sum
	}
	switch {
	case w[0] == 0:
		return 0
	case function == "avg" && t.Func == "stat":
		return w[1] / w[0]
	case function == "min":
		return ^(w[len(w)/2] ^ tracing.SignBit)
	case function == "max":
		return w[len(w)-1] ^ tracing.SignBit
	}
	n, sum := big.NewInt(w[0]), joined(w[1:3])
	if function == "avg" {
		return sum.Quo(sum, n).Int64()
	}
	// Nothing is rounded before the end: the square of a truncated mean can be off by more than the variance.
	squares := joined(w[3:])
	squares.Mul(squares, n).Sub(squares, sum.Mul(sum, sum))
	if squares.Sign() < 0 { // the kernel was between two words of the cell
		return 0
	}
	return squares.Sqrt(squares).Quo(squares, n).Int64()
}

// joined adds up the sums of a number's 32-bit parts, of which the first is the lowest and only the last has a sign.
func joined(parts []int64) *big.Int {
	total := big.NewInt(parts[len(parts)-1])
	for _, part := range slices.Backward(parts[:len(parts)-1]) {
		total.Lsh(total, 32).Add(total, new(big.Int).SetUint64(uint64(part)))
	}
	return total
}

// Normalized returns a number as it is to be shown.
func (t *Table) Normalized(n int64) int64 { return n / t.normal }

// CompareKeys orders tuples, starting at one of their keys.
func CompareKeys(a, b []Value, first int) int {
	if first >= len(a) {
		first = 0
	}
	for n := range a {
		i := (first + n) % len(a)
		if order := cmp.Or(cmp.Compare(a[i].N, b[i].N), strings.Compare(a[i].S, b[i].S), bytes.Compare(a[i].Bytes, b[i].Bytes)); order != 0 {
			return order
		}
	}
	return 0
}

// A line is one tuple of keys, with its row in each of some tables.
type line struct {
	keys   []Value
	rows   []*Row
	values []int64 // what it is sorted by
}

// lines joins tables, in the order of their values or, if that is wanted, of their keys.
func (c *Consumer) lines(tables []*Table, byKey bool) []*line {
	options, all := c.Program.Options, map[string]*line{}
	for _, t := range tables {
		for id, r := range t.Rows {
			if all[id] != nil {
				continue
			}
			l := &line{keys: r.Keys}
			for i := range tables {
				by := tables[(i+int(options.Number("aggsortpos")))%len(tables)]
				l.rows, l.values = append(l.rows, tables[i].Rows[id]), append(l.values, by.Value(by.Rows[id], by.Func))
				if row := by.Rows[id]; by.IsHistogram() {
					l.values = append(l.values, cmp.Or(row, &Row{}).Buckets[0])
				}
			}
			all[id] = l
		}
	}
	first := int(options.Number("aggsortkeypos"))
	return slices.SortedFunc(maps.Values(all), func(a, b *line) int {
		if order := slices.Compare(a.values, b.values); order != 0 && !byKey {
			return order
		}
		return CompareKeys(a.keys, b.keys, first)
	})
}

func (c *Consumer) onAggregations(a *tracing.Action, values []Value) {
	t := c.Table(a.Aggs[0])
	switch a.Name {
	case "printa":
		c.Sync()
		var tables []*Table
		for _, agg := range a.Aggs {
			tables = append(tables, c.Table(agg))
			c.Table(agg).printed = true
		}
		if a.Format == nil {
			c.write("\n")
		}
		c.rows(a.Format, tables)
	case "normalize", "denormalize":
		if a.Name == "normalize" && values[0].N == 0 {
			c.warn("%s: %s cannot be normalized by 0, and is shown as it is", a.Pos, t.Name)
		}
		t.normal = cmp.Or(values[0].N, 1)
	case "clear":
		c.Sync()
		for _, r := range t.Rows {
			clear(r.Words)
			clear(r.Buckets)
		}
		c.Cleared()
	case "trunc":
		c.Sync()
		lines, keep := c.lines([]*Table{t}, false), values[0].N
		if keep < 0 {
			slices.Reverse(lines)
			keep = -keep
		}
		for _, l := range lines[:uint64(len(lines))-min(uint64(keep), uint64(len(lines)))] {
			delete(t.Rows, Identity(l.keys))
		}
		c.Cleared()
	}
}

func (c *Consumer) rows(format []tracing.Conversion, tables []*Table) {
	lines := c.lines(tables, c.Program.Options.Has("aggsortkey"))
	if c.Program.Options.Has("aggsortrev") {
		slices.Reverse(lines)
	}
	for _, l := range lines {
		value := func(i int, f tracing.Conversion) string {
			t := tables[i]
			if t.IsHistogram() {
				return t.distribution(cmp.Or(l.rows[i], &Row{}))
			}
			return c.convert(f, Value{N: t.Normalized(t.Value(l.rows[i], t.Func))}, c.safe)
		}
		keys := slices.Clone(l.keys)
		for i := range keys {
			keys[i].Slot = tables[0].Keys[i]
		}
		if format == nil {
			c.defaultKeys(keys)
			for i, t := range tables {
				if !t.IsHistogram() {
					c.write(" ")
				}
				c.write(value(i, tracing.Conversion{Verb: 'd', Width: 16, Precision: tracing.Absent}))
			}
			c.write("\n")
		}
		next := 0
		for _, f := range format {
			c.write(f.Text)
			switch keys = starred(&f, keys); {
			case f.Has('@'):
				c.write(value(min(next, len(tables)-1), f))
				next++
			case f.Verb != 0:
				c.write(c.convert(f, keys[0], c.safe))
				keys = keys[1:]
			}
		}
	}
}

func (c *Consumer) defaultKeys(keys []Value) {
	for _, k := range keys {
		switch {
		case k.Kind == tracing.Integer:
			size, _ := k.width() // one of 8 bytes is shown signed, as it is sorted
			c.print(" %*d", map[int]int{1: 3, 2: 5, 4: 8, 8: 16}[size], k.N)
		case k.isStack(), k.Kind == tracing.Blob:
			c.trace(k)
		default:
			c.write("  " + pad(c.safe(k.S), -50))
		}
	}
}
