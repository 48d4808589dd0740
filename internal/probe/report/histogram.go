package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// labels returns those of all of a histogram's buckets, in order.
func (t *Table) labels() (all []int64) {
	switch p := t.Parms; len(p) {
	case 3:
		all = append(all, p[0]-1)
		for i := range (p[1]-p[0])/p[2] + 1 {
			all = append(all, p[0]+i*p[2])
		}
		return all
	case 4:
		order := int64(1)
		for magnitude := range p[2] + 1 {
			width := max(order*p[0]/p[3], 1)
			for at := order; magnitude >= p[1] && at < order*p[0]; at += width - at%width {
				all = append(all, at)
			}
			order *= p[0]
		}
		all = append(all, order)
	default:
		for i := range 63 {
			all = append(all, 1<<i)
		}
	}
	mirrored := []int64{0}
	for _, label := range all {
		mirrored = append(mirrored, label, -label)
	}
	slices.Sort(mirrored)
	return mirrored
}

// label spells the label of the bucket at a place among labels.
func (t *Table) label(labels []int64, i int) string {
	switch last := len(labels) - 1; {
	case t.Parms == nil:
	case i == last:
		return fmt.Sprint(">= ", labels[i])
	case i == 0 && len(t.Parms) == 3:
		return fmt.Sprint("< ", labels[1])
	case i == 0:
		return fmt.Sprint("<= ", labels[0])
	case len(t.Parms) == 4 && labels[i] == 0:
		return fmt.Sprint("abs() < ", labels[i+1])
	}
	return strconv.FormatInt(labels[i], 10)
}

// used returns the places of the first and the last bucket that count something, or -1.
func used(labels []int64, r *Row) (first, last int) {
	first, last = -1, -1
	for i, label := range labels {
		if r.Buckets[label] != 0 {
			if last = i; first < 0 {
				first = i
			}
		}
	}
	return first, last
}

// distribution draws a row as DTrace does.
func (t *Table) distribution(r *Row) string {
	labels := t.labels()
	first, last := used(labels, r)
	if first < 0 {
		if first = len(labels) / 2; len(t.Parms) == 3 {
			first = 1
		}
		last = first
	}
	var total float64
	var positive, negative bool
	for _, count := range r.Buckets {
		total, positive, negative = total+math.Abs(float64(count)), positive || count > 0, negative || count < 0
	}
	var b strings.Builder
	fmt.Fprintf(&b, "\n%16s %41s %-9s\n", "value", "------------- Distribution -------------", "count")
	for i := max(first-1, 0); i <= min(last+1, len(labels)-1); i++ {
		count := r.Buckets[labels[i]]
		bar := func(scale float64, shown bool) string {
			if !shown {
				return ""
			}
			return strings.Repeat("@", int(scale*math.Abs(float64(count))/total+0.5))
		}
		picture := fmt.Sprintf("|%-40s", bar(40, count > 0))
		if negative && positive {
			picture = fmt.Sprintf("%20s|%-20s", bar(20, count < 0), bar(20, count > 0))
		} else if negative {
			picture = fmt.Sprintf("%40s|", bar(40, true))
		}
		fmt.Fprintf(&b, "%16s %s %-9d\n", t.label(labels, i), picture, t.Normalized(count))
	}
	return b.String()
}

// Histogram draws a row as SystemTap does: two empty buckets beside those that count, and a tilde for more.
func (t *Table) Histogram(r *Row) string {
	const width, margin = 50, 2
	labels := t.labels()
	first, last := used(labels, r)
	floor := slices.Index(labels, 0)
	if t.Parms != nil {
		floor = 1
	}
	from, to := max(first-margin, min(first, floor)), min(last+margin, len(labels)-1)
	if t.Parms != nil && last < to && to == len(labels)-1 {
		to--
	}
	text := func(i int) string {
		if t.Parms != nil && i == len(labels)-1 {
			return fmt.Sprint(">", labels[i-1])
		}
		return strings.ReplaceAll(t.label(labels, i), " ", "")
	}
	var most int64
	for _, count := range r.Buckets {
		most = max(most, count)
	}
	scale, valueWidth := max((most+width-1)/width, 1), max(len("value"), len(text(from)), len(text(to)))
	var b strings.Builder
	fmt.Fprintf(&b, "%*s |%s count\n", valueWidth, "value", strings.Repeat("-", width))
	for i, elided := from, false; i <= to; i++ {
		near := slices.ContainsFunc(labels[max(i-margin, 0):min(i+margin+1, len(labels))], func(label int64) bool { return r.Buckets[label] != 0 })
		if count := r.Buckets[labels[i]]; near {
			fmt.Fprintf(&b, "%*s |%-*s %*d\n", valueWidth, text(i), width, strings.Repeat("@", int(count/scale)), len(fmt.Sprint(most)), count)
		} else if !elided {
			fmt.Fprintf(&b, "%*s\n", valueWidth+2, "~")
		}
		elided = !near
	}
	return b.String() + "\n"
}
