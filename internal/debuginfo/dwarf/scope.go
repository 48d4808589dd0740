package dwarf

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/cxxname"
)

type unitSpan struct {
	Range
	unit *Unit
}

type functionSpan struct {
	Range
	function Entry
}

// UnitAt returns the unit that has code at pc, or nil. It can do without .debug_aranges, which clang omits.
func (d *Data) UnitAt(pc uint64) *Unit {
	const quickLookups = 256 // each reads all of .debug_aranges
	if d.lookups++; d.spans == nil && d.lookups < quickLookups {
		if u := d.listedAt(pc); u != nil {
			return u
		}
	}
	if d.spans == nil {
		d.spans = []unitSpan{}
		for _, u := range d.Units() {
			for _, r := range u.code() {
				if r.Low < r.High && d.File.IsCode(r.Low) {
					d.spans = append(d.spans, unitSpan{r, u})
				}
			}
		}
		slices.SortStableFunc(d.spans, func(a, b unitSpan) int { return cmp.Compare(a.Low, b.Low) })
	}
	i := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].Low > pc })
	for _, s := range slices.Backward(d.spans[max(0, i-8):i]) { // ranges can overlap
		if s.Contains(pc) {
			return s.unit
		}
	}
	return nil
}

// code returns the addresses of a unit. Before DWARF 3, only its functions can say, if they are scattered.
func (u *Unit) code() []Range {
	root := u.stub()
	ranges := root.Ranges()
	if u.version == 2 && !root.Has(AttrRanges) && !root.Has(AttrHighPC) {
		for _, f := range u.functionSpans() {
			ranges = append(ranges, f.Range)
		}
	}
	return ranges
}

func (u *Unit) functionSpans() []functionSpan {
	if u.functions != nil {
		return u.functions
	}
	u.functions = []functionSpan{}
	for at := u.Root().Offset; at < len(u.info); {
		e := u.entry(at)
		if at = e.attrs; !e.Valid() {
			continue
		}
		if at = e.end(); e.Tag() == TagSubprogram {
			for _, r := range e.Ranges() {
				if r.Low < r.High && u.data.File.IsCode(r.Low) {
					u.functions = append(u.functions, functionSpan{r, e})
				}
			}
		}
	}
	slices.SortStableFunc(u.functions, func(a, b functionSpan) int { return cmp.Compare(a.Low, b.Low) })
	return u.functions
}

// FunctionAt returns the function that has code at pc, if any.
func (u *Unit) FunctionAt(pc uint64) Entry {
	all := u.functionSpans()
	if i := sort.Search(len(all), func(i int) bool { return all[i].Low > pc }); i > 0 && all[i-1].Contains(pc) {
		return all[i-1].function
	}
	return Entry{}
}

// A Path is a function, and then the blocks and inlined calls inside it, outermost first.
type Path []Entry

// Extend returns p with the scopes inside its last that hold pc. Unless
// inlined is set, it stops short of inlined calls.
func (p Path) Extend(pc uint64, inlined bool) Path {
	if len(p) > maxDepth {
		return p
	}
	for c := range p[len(p)-1].Children() {
		switch tag := c.Tag(); {
		case tag != TagBlock && (tag != TagInlined || !inlined):
		case c.Contains(pc):
			return append(slices.Clip(p), c).Extend(pc, inlined)
		case tag == TagBlock && !c.Has(AttrRanges) && !c.Has(AttrLowPC):
			if inner := append(slices.Clip(p), c).Extend(pc, inlined); len(inner) > len(p)+1 {
				return inner
			}
		}
	}
	return p
}

// Instances returns every copy of the functions of a name: those that are
// called, with their clones, and those that were inlined.
func (d *Data) Instances(name string) (paths []Path) {
	homes := map[*Unit]bool{}
	asked := cxxname.Parse(name)
	functions := slices.DeleteFunc(slices.Collect(d.find(asked.Key())), func(n Named) bool { return n.Tag() != TagSubprogram })
	fit, spelt := cxxname.Short, map[string]bool{}
	for _, n := range cxxname.Best(functions, false, func(n Named) cxxname.Fit { return n.Fit(asked) }) {
		fit, spelt[n.Name()] = min(fit, n.Fit(asked)), true
		if _, ok := n.EntryPC(); ok {
			paths = append(paths, Path{n.Entry})
		} else {
			homes[n.Unit] = true
		}
	}
	if len(homes) == 0 {
		return paths
	}
	apart := d.searchable() // no unit refers to another's functions
	var search func(p Path)
	search = func(p Path) {
		for c := range p[len(p)-1].Children() {
			if c.Tag() != TagBlock && c.Tag() != TagInlined || len(p) > maxDepth {
				continue
			}
			inner := append(p, c) //nolint:gocritic // the room is reused on purpose; what is kept is cloned
			if c.Tag() == TagInlined && spelt[c.Name()] && c.Fit(asked) >= fit {
				if _, ok := c.EntryPC(); ok {
					paths = append(paths, slices.Clone(inner))
				}
			}
			search(inner)
		}
	}
	for _, u := range d.Units() {
		if !homes[u] && (apart || u.Root().Valid() && !u.abbrevs.crossUnit) {
			continue
		}
		for _, f := range u.functionSpans() {
			if pc, _ := f.function.EntryPC(); f.Contains(pc) {
				search(append(make(Path, 0, 16), f.function))
			}
		}
	}
	return paths
}

// Declared yields what a scope declares. An instance of a function has an
// entry only for what survived optimisation, so the rest comes from its origin.
func (e Entry) Declared() iter.Seq[Named] {
	return func(yield func(Named) bool) {
		own := map[Entry]Entry{}
		var order []Entry
		for c := range e.Attr(AttrOrigin).Entry().contents {
			own[c], order = c, append(order, c)
		}
		for c := range e.contents {
			if origin := c.Attr(AttrOrigin).Entry(); own[origin].Valid() {
				own[origin] = c
			} else {
				own[c], order = c, append(order, c)
			}
		}
		for _, key := range order {
			c := own[key]
			if _, isType := c.TypeKind(); !isType && c.Tag() != TagVariable && c.Tag() != TagParameter {
				continue
			}
			if !c.Has(AttrDeclaration) && !yield(Named{Entry: c}) {
				return
			}
			for constant := range c.Children() {
				if constant.Tag() == TagEnumerator && !yield(Named{constant, c}) {
					return
				}
			}
		}
	}
}

// contents yields e's children, and in place of a C++ parameter pack its parameters.
func (e Entry) contents(yield func(Entry) bool) {
	for c := range e.Children() {
		if c.Tag() != tagParameterPack && !yield(c) {
			return
		}
		for p := range c.Children() {
			if c.Tag() != tagParameterPack {
				break
			}
			if !yield(p) {
				return
			}
		}
	}
}

// CallSite returns the entry in function e that describes the call returning to pc, if any.
func (e Entry) CallSite(pc uint64) Entry {
	for c := range e.descendants {
		attr := AttrCallReturnPC
		if c.Tag() == TagGNUCallSite {
			attr = AttrLowPC
		}
		if ret, ok := c.Attr(attr).Address(); ok && ret == pc {
			return c
		}
	}
	return Entry{}
}

// MayCall reports whether function e says that it calls one of a name, or was not optimised and so says nothing.
func (e Entry) MayCall(name string) bool {
	for c := range e.descendants {
		if (c.Tag() == TagCallSite || c.Tag() == TagGNUCallSite) && cmp.Or(c.Attr(AttrCallOrigin).Entry(), c.Origin()).Name() == name {
			return true
		}
	}
	return !e.Unit.abbrevs.lists
}

// TailCalls returns the call sites by which function e can end.
func (e Entry) TailCalls() (sites []Entry) {
	if !e.Valid() {
		return nil
	}
	for c := range e.descendants {
		if c.Has(AttrCallTailCall) || c.Has(AttrGNUTailCall) {
			sites = append(sites, c)
		}
	}
	return sites
}

// TailCallsItself reports whether function e says that it ends by calling itself.
func (e Entry) TailCallsItself() bool {
	return slices.ContainsFunc(e.TailCalls(), func(c Entry) bool {
		return cmp.Or(c.Attr(AttrCallOrigin).Entry(), c.Attr(AttrOrigin).Entry()).Name() == e.Name()
	})
}

// descendants yields all that e contains, at any depth.
func (e Entry) descendants(yield func(Entry) bool) {
	for at, end := e.end(), e.next(); at < end; {
		c := e.Unit.entry(at)
		if at = c.attrs; c.Valid() {
			if at = c.end(); !yield(c) {
				return
			}
		}
	}
}

// Variadic reports whether function e takes more arguments than it names.
func (e Entry) Variadic() bool {
	for c := range e.Children() {
		if c.Tag() == tagUnspecifiedParameters {
			return true
		}
	}
	return e.Has(AttrOrigin) && e.Origin() != e && !e.Origin().Has(AttrOrigin) && e.Origin().Variadic()
}

// InAssembly reports whether e was written in assembly, so that its type is not described.
func (e Entry) InAssembly() bool {
	const assembler = 0x8001
	return e.Valid() && e.Unit.Root().Attr(AttrLanguage).N == assembler
}
