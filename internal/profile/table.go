package profile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/show"
)

// A Row is the totals of a function, or of a line. Total counts a sample once, however deep the recursion.
type Row struct {
	Frame
	Self  int64 `json:"self"`
	Total int64 `json:"total"`
	Calls int64 `json:"calls,omitempty"`
}

// row returns what a frame has in common with the others of its row.
func (f Frame) row(byLine bool) Frame {
	if f.Inlined = false; !byLine {
		f.Line = 0
	}
	return f
}

// Rows returns the functions or the lines, the hottest first.
func (p *Profile) Rows(byLine bool) []Row {
	rows, index, of := []Row{}, map[Frame]int{}, make([]int, len(p.Frames))
	for i, f := range p.Frames {
		of[i] = intern(index, &rows, f.row(byLine), Row{Frame: f.row(byLine)})
	}
	seenIn := make([]int, len(rows))
	for n, s := range p.Stacks {
		rows[of[s.Frames[0]]].Self += s.Weight
		for _, f := range s.Frames {
			if i := of[f]; seenIn[i] != n+1 {
				seenIn[i] = n + 1
				rows[i].Total += s.Weight
			}
		}
	}
	for _, a := range p.Arcs {
		rows[of[a.Callee]].Calls += a.Calls
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Self, a.Self), cmp.Compare(b.Total, a.Total), cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.Function, b.Function), a.Line-b.Line)
	})
	return slices.DeleteFunc(rows, func(r Row) bool { return r.Total == 0 && r.Calls == 0 })
}

// amount spells a weight.
func (p *Profile) amount(weight int64) string {
	if p.Unit == nanoseconds {
		return fmt.Sprintf("%.3f s", float64(weight)/1e9)
	}
	return fmt.Sprint(weight)
}

// Title says in a line what the profile is.
func (p *Profile) Title() string {
	samples, weight := p.Total()
	what := p.Event
	if p.Unit == nanoseconds {
		what = "of " + strings.Replace(what, "cpu", "CPU", 1) + " time"
	}
	title := fmt.Sprintf("%s: %d samples, %s %s", p.Command, samples, p.amount(weight), what)
	if p.Lost > 0 {
		title += fmt.Sprintf(", %d lost", p.Lost)
	}
	return title
}

// Table returns the hottest rows, or with a limit of 0 all of them, and then the calls between functions.
func (p *Profile) Table(byLine bool, limit int) string {
	var b strings.Builder
	calls := func(v any) string {
		if len(p.Arcs) == 0 {
			return ""
		} else if v == int64(0) {
			v = ""
		}
		return fmt.Sprintf(" %12v", v)
	}
	fmt.Fprintf(&b, "%s\n\n%6s %6s %11s%s  function\n", show.Safe(p.Title()), "self", "total", "self", calls("calls"))
	_, weight := p.Total()
	rows, percent := p.Rows(byLine), 100/float64(max(weight, 1))
	for i, r := range rows {
		if i == limit && limit > 0 {
			fmt.Fprintf(&b, "and %d more, which --top 0 shows\n", len(rows)-i)
			break
		}
		where := cmp.Or(r.File, r.Module)
		if r.Line != 0 {
			where += fmt.Sprint(":", r.Line)
		}
		fmt.Fprintf(&b, "%5.1f%% %5.1f%% %11s%s  %s\n", float64(r.Self)*percent, float64(r.Total)*percent, p.amount(r.Self), calls(r.Calls),
			show.Safe(strings.TrimSpace(r.Function+"  "+where)))
	}
	if len(p.Arcs) > 0 {
		fmt.Fprintf(&b, "\n%12s  caller -> callee\n", "calls")
	}
	for _, c := range p.Calls(byLine) {
		if c.Line != 0 {
			c.Caller += fmt.Sprint(":", c.Line)
		}
		fmt.Fprintf(&b, "%12d  %s\n", c.Calls, show.Safe(c.Caller+" -> "+c.Callee))
	}
	return b.String()
}

// A Call is an arc between functions, by their names.
type Call struct {
	Caller string `json:"caller"`
	Line   int    `json:"line,omitempty"`
	Callee string `json:"callee"`
	Calls  int64  `json:"calls"`
}

// Calls sums the arcs by function, or by the caller's line, the most frequent first.
func (p *Profile) Calls(byLine bool) (all []Call) {
	index := map[[2]Frame]int{}
	for _, a := range p.Arcs {
		from, to := p.Frames[a.Caller].row(byLine), p.Frames[a.Callee].row(false)
		i := intern(index, &all, [2]Frame{from, to}, Call{from.Function, from.Line, to.Function, 0})
		all[i].Calls += a.Calls
	}
	slices.SortFunc(all, func(a, b Call) int {
		return cmp.Or(cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Callee, b.Callee), a.Line-b.Line)
	})
	return all
}

// Folded returns a line for each stack: its functions from the outermost, and its share of the samples.
func (p *Profile) Folded() string {
	weights, plain := map[string]int64{}, strings.NewReplacer(";", ":", "\n", `\n`)
	for _, s := range p.Stacks {
		var names []string
		for _, f := range slices.Backward(s.Frames) {
			names = append(names, plain.Replace(show.Safe(p.Frames[f].Function)))
		}
		weights[strings.Join(names, ";")] += s.Weight
	}
	var b strings.Builder
	samples, weight := p.Total()
	for _, line := range slices.Sorted(maps.Keys(weights)) { // samples may differ in weight
		fmt.Fprintf(&b, "%s %.0f\n", line, max(1, float64(weights[line])*float64(samples)/float64(max(weight, 1))))
	}
	return b.String()
}
