// Package stacks merges the stacks of many threads, or of many ranks, into one tree.
package stacks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// A Frame is a call without what differs between members that are doing the same.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Module   string `json:"module,omitempty"`
	Offset   uint64 `json:"offset,omitempty"` // in the module, of code that has no name
	Guess    bool   `json:"guess,omitempty"`  // the name, of generated code, may be wrong
}

// A Group is the members that have one stack, innermost frame first.
type Group struct {
	Members []int   `json:"members"`
	Stack   []Frame `json:"stack"`
	Trouble string  `json:"trouble,omitempty"` // why the stack ends early
}

// A Report is groups, the largest first.
type Report struct {
	Groups []Group `json:"groups"`
}

// Of returns a group for each thread of a stopped target.
func Of(t *control.Target) (all []Group, _ error) {
	threads, err := t.Threads()
	for _, thread := range threads {
		all = append(all, OfThread(t, thread))
	}
	return all, err
}

// OfThread returns the group of one thread.
func OfThread(t *control.Target, thread target.Thread) Group {
	g := Group{Members: []int{thread.ID()}, Stack: []Frame{}}
	frames, err := t.Backtrace(thread)
	if err != nil {
		g.Trouble = err.Error()
	}
	for _, f := range frames {
		frame := Frame{Function: cmp.Or(f.Name(), "??"), File: f.File(), Guess: f.Guess}
		if _, frame.Line = f.Line(); f.Module != nil {
			if frame.Module = f.Module.Name(); f.Name() == "" {
				frame.Offset = f.PC() - f.Module.Bias
			}
		}
		g.Stack = append(g.Stack, frame)
	}
	return g
}

// Merge joins the groups that have the same stack. Reports can be merged again by their Groups.
func Merge(groups []Group) *Report {
	r, index := &Report{Groups: []Group{}}, map[string]int{}
	for _, g := range groups {
		key := fmt.Sprintf("%#v%s", g.Stack, g.Trouble)
		if _, ok := index[key]; !ok {
			index[key], r.Groups = len(r.Groups), append(r.Groups, Group{Stack: g.Stack, Trouble: g.Trouble})
		}
		r.Groups[index[key]].Members = append(r.Groups[index[key]].Members, g.Members...)
	}
	for i := range r.Groups {
		r.Groups[i].Members = slices.Compact(slices.Sorted(slices.Values(r.Groups[i].Members)))
	}
	slices.SortStableFunc(r.Groups, func(a, b Group) int {
		return cmp.Or(len(b.Members)-len(a.Members), slices.Compare(a.Members, b.Members))
	})
	return r
}

// Ranges writes a set of numbers as [0-6,8].
func Ranges(members []int) string {
	members = slices.Compact(slices.Sorted(slices.Values(members)))
	var parts []string
	for first, last := 0, 0; first < len(members); first = last + 1 {
		for last = first; last+1 < len(members) && members[last+1] == members[last]+1; {
			last++
		}
		if parts = append(parts, fmt.Sprint(members[first])); last > first {
			parts[len(parts)-1] += fmt.Sprint("-", members[last])
		}
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func (f Frame) String() string {
	switch {
	case f.Guess:
		return show.Safe(f.Function + " (a guess)")
	case f.File != "":
		return show.Safe(fmt.Sprintf("%s at %s:%d", f.Function, f.File, f.Line))
	case f.Offset != 0:
		return show.Safe(fmt.Sprintf("%s in %s+%#x", f.Function, f.Module, f.Offset))
	}
	return show.Safe(strings.TrimSuffix(f.Function+" in "+f.Module, " in "))
}

// String draws the tree, outermost calls first. A line lists members where they differ from those above it.
func (r *Report) String() string {
	var paths []path
	for _, g := range r.Groups {
		p := path{members: g.Members}
		if g.Trouble != "" {
			p.lines = []string{"(the stack ends early: " + show.Safe(g.Trouble) + ")"}
		}
		for _, f := range slices.Backward(g.Stack) {
			p.lines = append(p.lines, f.String())
		}
		paths = append(paths, p)
	}
	var b strings.Builder
	for _, branch := range split(paths) {
		draw(&b, branch, "", "")
	}
	return b.String()
}

// A path is what is left to draw of one group.
type path struct {
	members []int
	lines   []string
}

// split sorts paths by their next line.
func split(paths []path) (branches [][]path) {
	index := map[string]int{}
	for _, p := range paths {
		if len(p.lines) == 0 {
			continue
		}
		if _, ok := index[p.lines[0]]; !ok {
			index[p.lines[0]], branches = len(branches), append(branches, nil)
		}
		branches[index[p.lines[0]]] = append(branches[index[p.lines[0]]], p)
	}
	return branches
}

// draw writes what the paths share, and then each way in which they part.
func draw(b *strings.Builder, paths []path, first, indent string) {
	shared, members := paths[0].lines, []int(nil)
	for _, p := range paths {
		n := 0
		for n < len(shared) && n < len(p.lines) && shared[n] == p.lines[n] {
			n++
		}
		shared, members = shared[:n], append(members, p.members...)
	}
	for i, line := range Fold(shared, shared) {
		if i == 0 {
			fmt.Fprintf(b, "%s%s  %s\n", first, line, Ranges(members))
		} else {
			fmt.Fprintf(b, "%s%s\n", indent, line)
		}
	}
	for i := range paths {
		paths[i].lines = paths[i].lines[len(shared):]
	}
	branches := split(paths)
	for i, branch := range branches {
		if i < len(branches)-1 {
			draw(b, branch, indent+"├─ ", indent+"│  ")
		} else {
			draw(b, branch, indent+"└─ ", indent+"   ")
		}
	}
}

// Cycle returns how many keys at the start repeat, and how often in all; or 1 and 1.
func Cycle[K comparable](keys []K) (period, times int) {
	const longest, often = 16, 4
	for period = 1; period <= longest && often*period <= len(keys); period++ {
		n := period
		for n < len(keys) && keys[n] == keys[n-period] {
			n++
		}
		if n/period >= often {
			return period, n / period
		}
	}
	return 1, 1
}

// Fold returns the lines of a stack, with each recursion given once. Lines of equal keys count as the same.
func Fold[K comparable](lines []string, keys []K) (out []string) {
	for len(lines) > 0 {
		period, times := Cycle(keys)
		if out = append(out, lines[:period]...); times > 1 && period == 1 {
			out = append(out, fmt.Sprintf("... that call %d more times", times-1))
		} else if times > 1 {
			out = append(out, fmt.Sprintf("... those %d calls %d more times", period, times-1))
		}
		lines, keys = lines[period*times:], keys[period*times:]
	}
	return out
}

// OddFirst sorts the groups by the branches that they take from the outermost call, the rarest first.
// So the many stacks of those that spin in one barrier come after the one that never called it.
func (r *Report) OddFirst() {
	type branch struct {
		from *int
		to   Frame
	}
	sizes := map[branch]*int{}
	path := func(g Group, joining int) (counts []int) {
		var at *int
		for _, f := range slices.Backward(g.Stack) {
			if sizes[branch{at, f}] == nil {
				sizes[branch{at, f}] = new(int)
			}
			at = sizes[branch{at, f}]
			*at += joining
			counts = append(counts, *at)
		}
		return counts
	}
	for _, g := range r.Groups {
		path(g, len(g.Members))
	}
	slices.SortStableFunc(r.Groups, func(a, b Group) int { return slices.Compare(path(a, 0), path(b, 0)) })
}
