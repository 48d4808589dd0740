package debuginfo

import (
	"slices"

	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// An optimiser copies a line when it threads a jump, peels or unrolls a loop, or duplicates a tail, and it scatters
// each copy among other lines. So that one execution is one hit, a breakpoint goes where each copy starts and nowhere else.
//
// That is found from marks on the function's flow graph. Some are the line's own, each with a key that its copies share. The others
// are boundaries, past which an execution of the line is over. The keys that can come first are the line's leading ones. A copy starts
// at each mark with such a key that can be reached from the entry or a boundary with no other mark of the line on the way.
//
// gcc's marks are its statement rows, keyed by column. LLVM has no such rows, so its marks are the stores, calls and branches.

// A mark is a boundary, or else a point in the code that is looked for.
type mark struct {
	boundary     bool
	line, column int32
	effect       effect
	statement    int32 // in an inlined call, the callee's own line
}

var boundary = mark{boundary: true}

// starts returns the instructions at which a copy starts, given the marks that each has, in order.
func (g *flowGraph) starts(marks map[int][]mark) (starts []int) {
	leading := map[mark]bool{}
	for _, roots := range [][]int{{g.entry}, g.pads} {
		if len(leading) > 0 {
			break
		}
		g.walk(roots, func(i int) bool {
			first := slices.IndexFunc(marks[i], func(m mark) bool { return !m.boundary })
			if first >= 0 {
				leading[marks[i][first]] = true
			}
			return first < 0
		})
	}
	roots := append([]int{g.entry}, g.pads...)
	for i, here := range marks {
		if here[len(here)-1].boundary {
			roots = append(roots, g.next[i]...)
		}
		for j := 1; j < len(here); j++ {
			if here[j-1].boundary && leading[here[j]] {
				starts = append(starts, i)
			}
		}
	}
	g.walk(roots, func(i int) bool {
		if marks[i] != nil && leading[marks[i][0]] {
			starts = append(starts, i)
		}
		return marks[i] == nil
	})
	slices.Sort(starts)
	return slices.Compact(starts)
}

// lineCopies returns the start of each copy of a line in a function. It returns nil if that is not optimised, or they cannot be told.
func (m *Module) lineCopies(function dwarf.Entry, file string, line int32) (sites []Site) {
	if !function.Optimised() {
		return nil
	}
	g := m.flowOf(function)
	if g == nil {
		return nil
	}
	if function.MarksStatements() {
		for _, i := range g.starts(statementMarks(g, function, file, line)) {
			sites = append(sites, m.lineSite(function.Unit, g.code[i].Addr, file, line))
		}
		return sites
	}
	var scopes []dwarf.Entry
	members := map[dwarf.Entry]map[int]mark{}
	for i, in := range g.code {
		for p, at := range m.positions(function, in.Addr) {
			if at.Line != line || function.Unit.Lines().File(at.File) != file {
				continue
			}
			if members[p.Scope()] == nil {
				scopes, members[p.Scope()] = append(scopes, p.Scope()), map[int]mark{}
			}
			members[p.Scope()][i] = g.markOf(function, i)
		}
	}
	for _, scope := range scopes {
		advances := func(from, to uint64) bool {
			return m.lineSite(function.Unit, to, file, line).Path.Advances(from, to, line)
		}
		for _, i := range g.effectStarts(members[scope], advances) {
			sites = append(sites, m.lineSite(function.Unit, g.code[i].Addr, file, line))
		}
	}
	return sites
}

// positions yields each place of an instruction, innermost first, and the position in the source that it has there.
func (m *Module) positions(function dwarf.Entry, addr uint64) func(func(*Place, dwarf.Row) bool) {
	return func(yield func(*Place, dwarf.Row) bool) {
		at, _ := function.Unit.Lines().Of(addr)
		for p := m.PlaceAt(addr + m.Bias); p != nil && len(p.Path) > 0 && yield(p, at); p = p.Outer {
			call := p.Scope()
			at = dwarf.Row{File: int32(call.Attr(dwarf.AttrCallFile).N), Line: int32(call.Attr(dwarf.AttrCallLine).N)}
		}
	}
}

// markOf returns the mark that an instruction would be.
func (g *flowGraph) markOf(function dwarf.Entry, i int) mark {
	own, _ := function.Unit.Lines().Of(g.code[i].Addr)
	return mark{line: own.Line, column: own.Column, effect: g.effect(i)}
}

// markIn is markOf for an instruction of an inlined call.
func (m *Module) markIn(g *flowGraph, call dwarf.Path, i int) mark {
	own := g.markOf(call[0], i)
	for p, at := range m.positions(call[0], g.code[i].Addr) {
		if p.Scope() == call[len(call)-1] {
			own.statement = at.Line
		}
	}
	return own
}

// A declaration is where the source of a function starts.
type declaration struct {
	file string
	line int32
}

func declarationOf(e dwarf.Entry) declaration {
	return declaration{e.Inherited(dwarf.AttrDeclFile).FileOf(), int32(e.Inherited(dwarf.AttrDeclLine).N)}
}

// statementMarks returns gcc's marks for a line. The statements of a call that is inlined in the line are no boundaries.
func statementMarks(g *flowGraph, function dwarf.Entry, file string, line int32) map[int][]mark {
	called := map[declaration]bool{declarationOf(function): false}
	for c := range function.InlinedCalls {
		inLine := int32(c.Attr(dwarf.AttrCallLine).N) == line && c.Attr(dwarf.AttrCallFile).FileOf() == file
		d := declarationOf(c)
		called[d] = called[d] || inLine
		if !inLine {
			continue
		}
		for inner := range c.InlinedCalls {
			called[declarationOf(inner)] = true
		}
	}
	owner := func(file string, line int32) (nearest declaration) {
		for d := range called {
			if d.file == file && d.line <= line && d.line > nearest.line {
				nearest = d
			}
		}
		return nearest
	}
	home, marks := owner(file, line), map[int][]mark{}
	for c := range function.InlinedCalls { // two calls of a function that is all on one line may have nothing between them
		pc, _ := c.EntryPC()
		if i, ok := g.index[pc]; ok && home.line == line && declarationOf(c) == home {
			marks[i] = []mark{boundary}
		}
	}
	for _, row := range function.Rows() {
		i, ok := g.index[row.Addr]
		if !ok || !row.Stmt {
			continue
		}
		in := function.Unit.Lines().File(row.File)
		if row.Line == line && in == file {
			marks[i] = append(marks[i], mark{column: row.Column})
		} else if d := owner(in, row.Line); d == home || !called[d] {
			marks[i] = append(marks[i], boundary)
		}
	}
	return marks
}

// effectStarts returns where each copy of some code starts, going by the effects of its instructions, the members.
// advances reports whether a loop around that code has gone on to another iteration between two addresses.
func (g *flowGraph) effectStarts(members map[int]mark, advances func(from, to uint64) bool) []int {
	acts := func(i int) bool { return members[i].effect != noEffect }
	inert := true
	for i := range members {
		inert = inert && !acts(i)
	}
	marks := map[int][]mark{}
	for i, in := range g.code {
		own, member := members[i]
		switch {
		case !member && g.effect(i) >= calls:
			marks[i] = []mark{boundary}
		case member && (acts(i) || inert && !in.Jumps() && !in.Pads() || g.repeatsWithout(i, acts)):
			marks[i] = []mark{own}
		}
	}
	g.splitIterations(marks, advances)
	g.splitUnrolled(marks)
	starts := g.starts(marks)
	if g.disownBranches(marks, starts) {
		starts = g.starts(marks)
	}
	for n, start := range starts { // back to the first instruction that prepares the effect
		for i, ok := g.before(start); ok && marks[i] == nil; i, ok = g.before(i) {
			if _, member := members[i]; member {
				starts[n] = i
			} else if g.effect(i) != noEffect {
				break
			}
		}
	}
	return starts
}

// splitIterations puts a boundary before each mark that repeats another in a later iteration of an unrolled loop.
func (g *flowGraph) splitIterations(marks map[int][]mark, advances func(from, to uint64) bool) {
	var repeats []int
	for from, here := range marks {
		if here[0].boundary {
			continue
		}
		g.walk(g.next[from], func(i int) bool {
			if marks[i] == nil {
				return true
			}
			if marks[i][0] == here[0] && advances(g.code[from].Addr, g.code[i].Addr) {
				repeats = append(repeats, i)
			}
			return marks[i][0] != here[0] && !marks[i][0].boundary
		})
	}
	for _, i := range repeats {
		marks[i] = []mark{boundary, marks[i][len(marks[i])-1]}
	}
}

// disownBranches makes a boundary of each start that is a branch and leads to an earlier statement, with which another
// copy starts. LLVM gives the tests that it adds to an unrolled loop the position of some branch in the loop's body.
func (g *flowGraph) disownBranches(marks map[int][]mark, starts []int) (some bool) {
	key := func(i int) mark { return marks[i][len(marks[i])-1] }
	leading := map[mark]bool{}
	for _, i := range starts {
		leading[key(i)] = true
	}
	for _, start := range starts {
		own := key(start)
		if own.effect != branches {
			continue
		}
		g.walk(g.next[start], func(i int) bool {
			if marks[i] != nil && leading[key(i)] && key(i).statement != 0 && key(i).statement < own.statement {
				marks[start], some = []mark{boundary}, true
			}
			return marks[i] == nil
		})
	}
	return some
}

// splitUnrolled puts boundaries in each basic block that has an effect some times as often as another block has it.
// That is the body of an unrolled loop, and the other runs the iterations that are left over.
func (g *flowGraph) splitUnrolled(marks map[int][]mark) {
	type group struct {
		block int
		key   mark
	}
	groups, block := map[group][]int{}, 0
	for i := range g.code {
		if _, continues := g.before(i); !continues {
			block = i
		}
		if here := marks[i]; here != nil && here[len(here)-1].effect != noEffect {
			at := group{block, here[len(here)-1]}
			groups[at] = append(groups[at], i)
		}
	}
	fewest := map[mark]int{}
	for at, all := range groups {
		if n, known := fewest[at.key]; !known || len(all) < n {
			fewest[at.key] = len(all)
		}
	}
	for at, all := range groups {
		unit := fewest[at.key]
		for n := unit; n < len(all) && len(all)%unit == 0; n += unit {
			marks[all[n]] = []mark{boundary, at.key}
		}
	}
}

// repeatsWithout reports whether an instruction is in a loop that has none of some others: a store has then been moved out of it.
func (g *flowGraph) repeatsWithout(start int, others func(int) bool) (repeats bool) {
	if g.code[start].Jumps() || g.code[start].Pads() {
		return false
	}
	g.walk(g.next[start], func(i int) bool {
		repeats = repeats || i == start
		return !repeats && !others(i)
	})
	return repeats
}

// instanceSites returns the start of each copy of some instances of a function. One that is inlined has a single entry in the debug info, however often it was copied since.
func (m *Module) instanceSites(instances []dwarf.Path) (sites []Site) {
	var callers []dwarf.Entry
	inlined := map[dwarf.Entry][]dwarf.Path{}
	for _, path := range instances {
		if len(path) == 1 {
			sites = append(sites, m.siteAt(path))
			continue
		}
		if inlined[path[0]] == nil {
			callers = append(callers, path[0])
		}
		inlined[path[0]] = append(inlined[path[0]], path)
	}
	for _, caller := range callers {
		if caller.MarksStatements() {
			sites = append(sites, m.markedEntries(caller, inlined[caller])...)
		} else {
			sites = append(sites, m.tracedEntries(caller, inlined[caller])...)
		}
	}
	return sites
}

// markedEntries returns the entries of some calls that gcc has inlined in a function. Each copy has a statement row at the callee's name.
func (m *Module) markedEntries(caller dwarf.Entry, calls []dwarf.Path) (sites []Site) {
	const declColumn = 0x39
	callee := calls[0][len(calls[0])-1]
	name, column := declarationOf(callee), int32(callee.Inherited(declColumn).N)
	taken := map[uint64]bool{}
	for c := range caller.InlinedCalls { // those that were not asked for too
		if pc, ok := c.EntryPC(); ok && declarationOf(c) == name {
			taken[pc] = true
		}
	}
	var entries []uint64
	for _, row := range caller.Rows() {
		if row.Stmt && row.Line == name.line && row.Column == column && caller.Unit.Lines().File(row.File) == name.file {
			entries = append(entries, row.Addr)
		}
	}
	for _, path := range calls {
		sites = append(sites, m.siteAt(path))
	}
	start, _ := caller.EntryPC()
	for _, pc := range slices.Compact(entries) {
		if taken[pc] || pc == start && declarationOf(caller) == name {
			continue
		}
		if path, asked := nearestCall(caller, calls, name, pc); asked {
			sites = append(sites, m.callSite(path, pc, pc))
		}
	}
	return sites
}

// nearestCall returns the inlined call of a function whose code comes soonest from an address on, if that is among some.
func nearestCall(caller dwarf.Entry, calls []dwarf.Path, callee declaration, pc uint64) (dwarf.Path, bool) {
	var nearest dwarf.Entry
	least := ^uint64(0)
	for c := range caller.InlinedCalls {
		if declarationOf(c) != callee {
			continue
		}
		for _, r := range c.Ranges() {
			distance := r.Low - pc
			if r.Contains(pc) {
				distance = 0
			}
			if distance < least {
				nearest, least = c, distance
			}
		}
	}
	i := slices.IndexFunc(calls, func(p dwarf.Path) bool { return p[len(p)-1] == nearest })
	return calls[max(i, 0)], i >= 0
}

// tracedEntries returns the entries of some calls that are inlined in a function, from its flow graph.
func (m *Module) tracedEntries(caller dwarf.Entry, calls []dwarf.Path) (sites []Site) {
	var g *flowGraph
	if caller.Optimised() {
		g = m.flowOf(caller)
	}
	for _, path := range calls {
		var starts []int
		if g != nil {
			ranges, members := path[len(path)-1].Ranges(), map[int]mark{}
			for i, in := range g.code {
				if slices.ContainsFunc(ranges, func(r dwarf.Range) bool { return r.Contains(in.Addr) }) {
					members[i] = m.markIn(g, path, i)
				}
			}
			starts = g.effectStarts(members, func(from, to uint64) bool { return path[:len(path)-1].Advances(from, to, -1) })
		}
		if starts == nil {
			sites = append(sites, m.siteAt(path))
		}
		for _, i := range starts {
			sites = append(sites, m.callSite(path, g.code[i].Addr, g.code[i].Addr))
		}
	}
	return sites
}
