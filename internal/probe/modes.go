package probe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/show"
)

const syscallsScript = `
probe syscall.exit, syscall.exit_group, syscall.execve { printf("%s%s(%s) = ?\n", who(), name, argstr) }
probe syscall.*.return { if (name != "execve") printf("%s%s(%s) = %s\n", who(), name, argstr, retstr) }
function who() { return tid() == target() ? "" : sprintf("[pid %5d] ", tid()) }`

// stackScript keeps each thread's open calls, by where their return addresses are. An exception or a longjmp leaves calls with no return.
// Such a call is over once the stack has shrunk past it, or its return address has been overwritten.
// Only the latest call is looked at, except when a call site is first seen below it.
// A call that is far away is on another stack, as that of a signal's handler may be.
const stackScript = `
global depth[100000], slots[1000000], backs[1000000], chains[1000000], seen[100000]
function back(slot) { try { return user_uint32(slot) } catch { return -1 } }
function pop(n) { delete slots[tid(), n]; delete backs[tid(), n]; delete chains[tid(), n]; if (n) depth[tid()] = n else delete depth[tid()] }
function settle(slot, entered) {
	for (n = depth[tid()]; n > 0 && slot; n--) {
		open = slots[tid(), n - 1]
		passed = open < slot && slot - open < 1 << 23
		reused = open == slot && entered && (!chains[tid(), n - 1] || chains[tid(), n - 1] == entered)
		overwritten = open > slot && backs[tid(), n - 1] && backs[tid(), n - 1] != back(open)
		if (!open || !passed && !reused && !overwritten) break
		pop(n - 1)
	}
	return n
}
function sweep(n) {
	for (i = 0; i < n; i++)
		if (backs[tid(), i] && backs[tid(), i] != back(slots[tid(), i])) break
	while (n > i) pop(--n)
	return n
}
function push(slot, replaced, chain) {
	n = settle(slot, uaddr())
	if (slot && n > 1 && !([backs[tid(), n - 1], back(slot)] in seen)) {
		before = n
		n = sweep(n)
		if (n == before && n) try { seen[backs[tid(), n - 1], back(slot)] = 1 } catch {}
	}
	slots[tid(), n] = slot
	if (slot && !replaced) backs[tid(), n] = back(slot)
	if (chain) chains[tid(), n] = uaddr()
	depth[tid()] = n + 1
	return n
}
function leave(slot) {
	n = settle(slot, 0) - 1
	if (n >= 0 && slot && slots[tid(), n] > slot) return -1
	if (n >= 0) pop(n)
	return n
}`

const callsScript = stackScript + `
function indent(n) {
	if (tid() != target()) printf("[pid %5d] ", tid())
	printf("%*s", n > 0 ? 2 * n : 0, "")
}
ANY
probe POINT.call? { indent(push($$slot, $$replaced, $$chains)); printf("-> %s(%s)\n", ppfunc(), $$args) }
probe POINT.inline? { indent(settle($$slot, 0)); printf("-- %s(%s), inlined\n", ppfunc(), $$args) }
probe POINT.return? { n = leave($$slot); indent(n < 0 ? depth[tid()] : n); printf("<- %s%s\n", ppfunc(), $$result) }`

const syscallSummaryScript = `
syscall:::entry { self->start = timestamp; }
syscall:::return /self->start/ { @calls[probefunc] = count(); @time[probefunc] = sum(timestamp - self->start); self->start = 0; }
syscall:::return /errno/ { @errors[probefunc] = count(); }`

const callSummaryScript = stackScript + `
global calls, time, start[1000000]
probe never { print(@sum(calls[""]), @sum(time[""])) }
ANY
probe POINT? { calls[ppfunc()] <<< 1 }
probe POINT.call? { start[tid(), push($$slot, $$replaced, $$chains)] = local_clock_ns() }
probe POINT.return? {
	n = leave($$slot)
	if (n >= 0) time[ppfunc()] <<< local_clock_ns() - start[tid(), n]
}`

// BuiltIn returns the script that lists or sums up system calls or, given patterns, the calls of the functions that match them.
// A pattern may start with a library's name and a colon.
func BuiltIn(patterns []string, summary bool) *syntax.Source {
	s := &syntax.Source{Name: "<built in>", Stap: !summary || patterns != nil, Once: true}
	switch {
	case patterns == nil && summary:
		s.Text = syscallSummaryScript
	case patterns == nil:
		s.Text = syscallsScript
	case summary:
		s.Text = atFunctions(callSummaryScript, patterns)
	default:
		s.Text = atFunctions(callsScript, patterns)
	}
	return s
}

// KeepTo narrows a script of BuiltIn's for system calls to some of them.
func KeepTo(s *syntax.Source, calls map[string]bool) {
	var entries, returns, ends []string
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		switch {
		case !s.Stap:
			entries, returns = append(entries, "syscall::"+name+":entry"), append(returns, "syscall::"+name+":return")
		case name == "exit" || name == "exit_group" || name == "execve":
			ends = append(ends, "syscall."+name)
		default:
			returns = append(returns, "syscall."+name+".return")
		}
	}
	list := func(points []string, none string) string { return cmp.Or(strings.Join(points, ", "), none) }
	s.Text = strings.NewReplacer("syscall:::entry", list(entries, "ERROR"), "syscall:::return", list(returns, "ERROR"),
		"syscall.exit, syscall.exit_group, syscall.execve", list(ends, "never"), "syscall.*.return", list(returns, "never")).Replace(s.Text)
	if s.Stap && len(calls) == 0 {
		s.Text = "probe begin {}"
	}
}

// atFunctions fills in a script's probe points. ANY becomes an empty probe for each pattern, so that one that matches nothing is an error.
func atFunctions(script string, patterns []string) string {
	points := func(suffix, between string) string {
		var all []string
		for _, pattern := range patterns {
			all = append(all, functionPoint(pattern)+suffix)
		}
		return strings.Join(all, between)
	}
	replacements := []string{"ANY", "probe " + points(" {}", " probe ")}
	for _, suffix := range []string{"?", ".call?", ".inline?", ".return?"} {
		replacements = append(replacements, "POINT"+suffix, points(suffix, ", "))
	}
	return strings.NewReplacer(replacements...).Replace(script)
}

func functionPoint(pattern string) string {
	library, function, inLibrary := strings.Cut(pattern, ":")
	if !inLibrary || strings.HasPrefix(function, ":") {
		return fmt.Sprintf("process.function(%q)", pattern)
	}
	return fmt.Sprintf("process.library(%q).function(%q)", library, function)
}

// A Summary is how often each call was made, and how long that took.
type Summary struct {
	Calls []CallCount `json:"calls"`
}

// A CallCount is a line of a Summary.
type CallCount struct {
	Name        string `json:"name"`
	Calls       int64  `json:"calls"`
	Errors      int64  `json:"errors"`
	Nanoseconds int64  `json:"nanoseconds"`
}

// Summary returns the result of a built-in script that sums up. Only is the system calls that it was kept to, or nil.
func (tr *Tracer) Summary(only map[string]bool) *Summary {
	counts := map[string]CallCount{}
	tr.Aggregations(func(t *report.Table) {
		for _, r := range t.Rows {
			c := counts[r.Keys[0].S]
			switch c.Name = r.Keys[0].S; strings.TrimPrefix(t.Name, "@") {
			case "calls":
				c.Calls = t.Value(r, "sum")
			case "errors":
				c.Errors = t.Value(r, "sum")
			case "time":
				c.Nanoseconds = t.Value(r, "sum")
			}
			counts[c.Name] = c
		}
	})
	if launch := counts["execve"]; tr.Fresh && !tr.inCode() && (only == nil || only["execve"]) { // the call that started the program
		launch.Name, launch.Calls = "execve", launch.Calls+1
		counts["execve"] = launch
	}
	all := slices.AppendSeq([]CallCount{}, maps.Values(counts))
	slices.SortFunc(all, func(a, b CallCount) int {
		return cmp.Or(cmp.Compare(b.Nanoseconds, a.Nanoseconds), strings.Compare(a.Name, b.Name))
	})
	return &Summary{all}
}

func (s *Summary) String() string {
	const rule = "------ ----------- ----------- --------- --------- ----------------\n"
	total := CallCount{Name: "total"}
	for _, c := range s.Calls {
		total.Calls, total.Errors, total.Nanoseconds = total.Calls+c.Calls, total.Errors+c.Errors, total.Nanoseconds+c.Nanoseconds
	}
	line := func(c CallCount) string {
		return fmt.Sprintf("%6.2f %11.6f %11d %9d %9s %s\n", 100*float64(c.Nanoseconds)/float64(max(total.Nanoseconds, 1)), float64(c.Nanoseconds)/1e9,
			c.Nanoseconds/1000/max(c.Calls, 1), c.Calls, strings.TrimPrefix(fmt.Sprint(c.Errors), "0"), show.Safe(c.Name))
	}
	var b strings.Builder
	b.WriteString("% time     seconds  usecs/call     calls    errors name\n" + rule)
	for _, c := range s.Calls {
		b.WriteString(line(c))
	}
	return b.String() + rule + line(total)
}

// A Row is one of an aggregation's, for JSON and for the debugger's scripts.
type Row struct {
	Keys    []any           `json:"keys"` // numbers and strings
	Value   int64           `json:"value"`
	Buckets map[int64]int64 `json:"buckets,omitempty"`
}

// Rows returns every aggregation by its name, with its rows in the order of their keys. The value of a histogram or a statistic is its count.
func (tr *Tracer) Rows() map[string][]Row {
	all := map[string][]Row{}
	tr.Aggregations(func(t *report.Table) {
		name := cmp.Or(strings.TrimPrefix(t.Name, "@"), "@")
		all[name] = []Row{}
		for _, r := range slices.SortedFunc(maps.Values(t.Rows), func(a, b *report.Row) int { return report.CompareKeys(a.Keys, b.Keys, 0) }) {
			row := Row{Keys: []any{}, Value: t.Normalized(t.Value(r, t.Func)), Buckets: maps.Clone(r.Buckets)}
			if t.IsHistogram() || t.Func == "stat" {
				row.Value = t.Value(r, "count")
			}
			for _, k := range r.Keys {
				row.Keys = append(row.Keys, k.Plain())
			}
			all[name] = append(all[name], row)
		}
	})
	return all
}
