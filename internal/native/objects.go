package native

import (
	"cmp"
	"slices"
	"sort"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// Machine code says what it reads, and not what it takes that for. So the types are worked out afterwards: from
// the call's arguments and the globals that it read, along each pointer that it read.

// noteRead adds to what the calls have read.
func (s *session) noteRead(r target.Range) {
	if s.read = append(s.read, r); len(s.read) == cap(s.read) && len(s.read) >= 1<<20 {
		s.read = slices.Grow(merged(s.read), 1<<20)
	}
}

func merged(ranges []target.Range) []target.Range {
	slices.SortFunc(ranges, func(a, b target.Range) int { return cmp.Compare(a.Addr, b.Addr) })
	all := ranges[:0]
	for _, r := range ranges {
		if n := len(all) - 1; n >= 0 && r.Addr <= all[n].Addr+all[n].Size {
			all[n].Size = max(all[n].Size, r.Addr+r.Size-all[n].Addr)
		} else {
			all = append(all, r)
		}
	}
	return all
}

// noteRoots keeps what a call's arguments point at.
func (s *session) noteRoots(f *cexpr.Function, words []uint64) {
	if s.Target.Cache.Observe == nil {
		return
	}
	var types []*ctype.Type
	for _, p := range f.Params {
		if t := p.Type.Strip(); t.IsPinned() {
			types = append(types, s.Model().PointerTo(t))
		} else {
			types = append(types, t)
		}
	}
	layout, err := arch.AMD64.Layout(f.Result, types)
	if err != nil {
		return
	}
	for i, t := range types {
		if t.Kind == ctype.Ptr {
			word, _ := cexpr.WordsOf(layout.Args[i][0])
			s.roots = append(s.roots, target.Object{Type: s.programsType(t.Sub), Addr: words[word]})
		}
	}
}

// programsType returns the program's own definition of a type, if it has one.
func (s *session) programsType(t *ctype.Type) *ctype.Type {
	if bare := t.Strip(); bare.IsTagged() {
		if own, _ := s.LookType(bare.Kind, bare.Name); own != nil { // an ambiguous one is as well the invariant's
			return own
		}
	}
	return t
}

// A walk is the naming of what has been read.
type walk struct {
	memory   target.Memory
	read     []target.Range
	seen     map[target.Object]bool
	pending  []target.Object
	pointees []target.Object // that may be the first of several
	found    func(*ctype.Type, uint64)
}

// passOnReads leaves the target's cache as though the calls had gone through it: it has their pages, and has heard of their objects.
func (s *session) passOnReads() {
	cache := s.Target.Cache
	if s.read == nil || cache.ObserveObject == nil {
		return
	}
	defer func(observe func(uint64, int)) { cache.Observe = observe }(cache.Observe)
	cache.Observe = nil
	w := &walk{memory: cache, read: merged(s.read), seen: map[target.Object]bool{}, found: cache.ObserveObject}
	for _, r := range w.read {
		for page := r.Addr &^ (target.PageSize - 1); page < r.Addr+r.Size; page += target.PageSize {
			_ = cache.Read(page, make([]byte, 1)) // the check may have failed there
		}
	}
	w.pending = slices.Concat(s.roots, s.globals(w.read))
	w.pointees = slices.Clone(s.roots)
	for len(w.pending)+len(w.pointees) > 0 {
		for len(w.pending) > 0 {
			o := w.pending[len(w.pending)-1]
			w.pending = w.pending[:len(w.pending)-1]
			w.visit(o)
		}
		arrays := w.pointees
		w.pointees = nil
		for _, first := range arrays {
			w.extend(first)
		}
	}
}

// globals returns the variables that some ranges are in.
func (s *session) globals(read []target.Range) (all []target.Object) {
	past := uint64(0)
	for _, r := range read {
		for at := max(r.Addr, past); at < r.Addr+r.Size; at = past {
			m := s.Program.ModuleAt(at)
			if m == nil || m.SymbolAt(at) == nil {
				break
			}
			symbol := m.SymbolAt(at)
			past = m.Bias + symbol.Addr + max(symbol.Size, 1)
			if v, _ := s.Program.LookAddr(at); v != nil && v.Missing == nil { // one with no type is left unnamed
				all = append(all, v.Object)
			}
		}
	}
	return all
}

// firstRead returns the lowest address that has been read from one on, or 0.
func (w *walk) firstRead(from uint64) uint64 {
	i := sort.Search(len(w.read), func(i int) bool { return w.read[i].Addr+w.read[i].Size > from })
	if i == len(w.read) {
		return 0
	}
	return max(w.read[i].Addr, from)
}

func (w *walk) wasRead(o target.Object) bool {
	size, err := o.Type.Sizeof()
	first := w.firstRead(o.Addr)
	return err == nil && first != 0 && first-o.Addr < uint64(size)
}

func (w *walk) visit(o target.Object) {
	if o.Type = o.Type.Strip(); w.seen[o] || !w.wasRead(o) {
		return
	}
	w.seen[o] = true
	if o.Type.IsAggregate() {
		w.found(o.Type, o.Addr)
	}
	w.follow(o)
}

// follow queues what the pointers in an object point at, if they were read.
func (w *walk) follow(o target.Object) {
	switch t := o.Type.Strip(); {
	case !holdsPointers(t) || !w.wasRead(o):
	case t.Kind == ctype.Ptr:
		if addr, err := target.Load(w.memory, t, o.Addr); err == nil && addr != 0 && holdsPointers(t.Sub) {
			pointee := target.Object{Type: t.Sub, Addr: addr}
			w.pending, w.pointees = append(w.pending, pointee), append(w.pointees, pointee)
		}
	case t.IsAggregate():
		for _, f := range t.Fields() {
			if !f.NoOff {
				w.follow(target.Object{Type: f.Type, Addr: o.Addr + uint64(f.Off)})
			}
		}
	case t.Kind == ctype.Array && holdsPointers(t.Sub):
		size, _ := t.Sub.Sizeof() // the array has one
		for at := w.firstRead(o.Addr); at != 0 && size > 0 && at-o.Addr < uint64(size*t.Len); {
			element := at - (at-o.Addr)%uint64(size)
			w.pending = append(w.pending, target.Object{Type: t.Sub, Addr: element})
			at = w.firstRead(element + uint64(size))
		}
	}
}

// holdsPointers reports whether an object of some type is worth a name, or may lead to one.
func holdsPointers(t *ctype.Type) bool {
	t = t.Strip()
	return t.Kind == ctype.Ptr || t.IsAggregate() || t.Kind == ctype.Array && holdsPointers(t.Sub)
}

// extend takes an object for the first of an array, for as long as the next was first read at the same offset and is new.
func (w *walk) extend(first target.Object) {
	size, err := first.Type.Sizeof()
	if err != nil || size == 0 || !w.wasRead(first) {
		return
	}
	offset := w.firstRead(first.Addr) - first.Addr
	next := target.Object{Type: first.Type.Strip(), Addr: first.Addr + uint64(size)}
	for ; !w.seen[next] && w.firstRead(next.Addr) == next.Addr+offset; next.Addr += uint64(size) {
		w.visit(next)
	}
}
