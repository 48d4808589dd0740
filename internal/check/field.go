package check

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// A field is a scalar in memory, with its name.
type field struct {
	name string
	target.Object
	size uint64
}

// A change is a view of memory just before something and just after.
type change struct{ before, after target.Memory }

// fieldAt names the byte at addr, which has changed. It looks among the objects
// whose members the check used, the program's globals, and what the given objects point to.
func (r *reads) fieldAt(t *control.Target, addr uint64, c change, pointees []target.Object) field {
	var best target.Object
	bestSize := int64(0)
	consider := func(o target.Object) {
		size, err := o.Type.Sizeof()
		if err == nil && addr-o.Addr < uint64(size) && (best.Type == nil || size < bestSize || size == bestSize && o.Type.String() < best.Type.String()) {
			best, bestSize = o, size
		}
	}
	for _, o := range r.objectsNear(addr) {
		consider(o)
	}
	if best.Type != nil && !strings.Contains(typeName(best.Type), "$anon_") {
		return descend(typeName(best.Type), best, addr, c)
	}
	if global := globalAt(t, addr); global != nil && addr-global.Addr < sizeOf(global.Type) {
		return descend(global.Name, global.Object, addr, c)
	}
	for _, o := range pointees {
		consider(o)
	}
	if best.Type != nil {
		return descend(typeName(best.Type), best, addr, c)
	}
	if element, ok := r.elementAt(addr); ok {
		return element
	}
	// The bytes as the check read them, if they make an integer, or else the word.
	f := field{t.Program.Symbolize(addr), target.Object{Type: t.Program.Model().Bases[ctype.UChar], Addr: addr}, 1}
	if i := firstAbove(r.spans, addr); i < len(r.spans) {
		s := r.spans[i]
		if integer := t.Program.Model().FixedWidth(fmt.Sprint("uint", 8*(s.high-s.low))); addr >= s.low && integer != nil {
			f.Object, f.size = target.Object{Type: integer, Addr: s.low}, s.high-s.low
		} else if word := addr &^ 7; r.has(span{word, word + 8}) {
			f = field{t.Program.Symbolize(word), target.Object{Type: t.Program.Model().FixedWidth("uint64"), Addr: word}, 8}
		}
	}
	return f
}

// An array is what a pointer to scalars points at.
type array struct {
	name  string
	first target.Object
}

// noteArrays finds such pointers among the frame's variables, and the globals and members that the check has just read.
func (r *reads) noteArrays(f *control.Frame) {
	isArray := func(t *ctype.Type) bool {
		t = t.Strip()
		return t.Kind == ctype.Ptr && !t.Sub.Strip().IsAggregate() && sizeOf(t.Sub) > 0
	}
	add := func(name string, m target.Memory, o target.Object) {
		if addr, err := target.Load(m, o.Type.Strip(), o.Addr); err == nil && addr != 0 {
			r.arrays = append(r.arrays, array{name, target.Object{Type: o.Type.Strip().Sub, Addr: addr}})
		}
	}
	for _, v := range append(f.Arguments(), f.Locals()...) {
		if v.Missing == nil && isArray(v.Type) {
			add(v.Name, v.In(f), v.Object)
		}
	}
	for o := range r.objects {
		for _, m := range o.Type.Strip().Fields() {
			if at := o.Addr + uint64(m.Off); !m.NoOff && isArray(m.Type) && r.has(span{at, at + 1}) {
				add(objectName(f.Target, o)+"."+m.Name, f, target.Object{Type: m.Type, Addr: at})
			}
		}
	}
	for _, s := range r.spans[:min(len(r.spans), maxStores)] { // the program's own globals are at the lowest addresses
		for at := s.low; at < min(s.high, s.low+target.PageSize); at += 4 {
			global := globalAt(f.Target, at)
			if global == nil {
				break
			}
			if global.Addr == at && isArray(global.Type) {
				add(global.Name, f, global.Object)
			}
			if t := global.Type.Strip(); global.Addr == at && t.Kind == ctype.Ptr && t.Sub.Strip().IsAggregate() {
				if addr, err := target.Load(f, t, at); err == nil { // the check may have used only its arrays, which leave no trace
					r.objects[target.Object{Type: t.Sub, Addr: addr}] = true
				}
			}
			at = max(at, (global.Addr+sizeOf(global.Type)-1)&^3) // its last word
		}
	}
}

func (r *reads) has(s span) bool {
	i := firstAbove(r.spans, s.low)
	return i < len(r.spans) && r.spans[i].low <= s.low && s.high <= r.spans[i].high
}

// elementAt names a byte by the nearest array below it, if the check read that whole element and used no other object between the two.
func (r *reads) elementAt(addr uint64) (_ field, ok bool) {
	var nearest array
	for _, a := range r.arrays {
		if at := a.first.Addr; at <= addr && (at > nearest.first.Addr || at == nearest.first.Addr && a.name < nearest.name) {
			nearest = a
		}
	}
	start := nearest.first.Addr
	if i := sort.Search(len(r.sorted), func(i int) bool { return r.sorted[i].Addr > start }); i < len(r.sorted) && r.sorted[i].Addr <= addr {
		return field{}, false
	}
	if start == 0 {
		return field{}, false
	}
	size := sizeOf(nearest.first.Type)
	i := (addr - start) / size
	at := start + i*size
	return field{fmt.Sprintf("%s[%d]", nearest.name, i), target.Object{Type: nearest.first.Type, Addr: at}, size}, i < 1<<32 && r.has(span{at, at + size})
}

// objectName returns the name of an object's type, or if that has none, of the variable that it is.
func objectName(t *control.Target, o target.Object) string {
	name := typeName(o.Type)
	if !strings.Contains(name, "$anon_") {
		return name
	}
	if global := globalAt(t, o.Addr); global != nil && global.Addr == o.Addr {
		return global.Name
	}
	return name
}

// globalAt returns the variable that holds addr, or nil.
func globalAt(t *control.Target, addr uint64) *target.Symbol {
	if symbol, _ := t.Program.LookAddr(addr); symbol != nil {
		if global, _ := t.Program.LookSym(symbol.Name); global != nil && global.Addr == symbol.Addr {
			return global
		}
	}
	return nil
}

// typeName prefers a tag, which is the same however the object was reached.
func typeName(t *ctype.Type) string {
	if bare := t.Strip(); bare.IsAggregate() && bare.Name != "" && !strings.HasPrefix(bare.Name, "$anon_") {
		t = bare
	}
	return abridge(t.String())
}

// abridge leaves out the arguments of the templates in a name that is too long to read.
func abridge(name string) string {
	const longest = 60
	if len(name) <= longest {
		return name
	}
	var short strings.Builder
	depth := 0
	for _, c := range name {
		switch {
		case c == '<' && depth == 0:
			short.WriteString("<...>")
			depth++
		case c == '<':
			depth++
		case c == '>' && depth > 0:
			depth--
		case depth == 0:
			short.WriteRune(c)
		}
	}
	return short.String()
}

func sizeOf(t *ctype.Type) uint64 {
	if bits := t.Strip(); bits.Kind == ctype.Bitfield {
		return uint64(bits.Pos+bits.Width+7) / 8
	}
	size, _ := t.Sizeof() // one that has none holds no byte
	return uint64(max(size, 0))
}

// descend finds the scalar inside o that holds addr.
func descend(name string, o target.Object, addr uint64, c change) field {
	t := o.Type.Strip()
	if t.Kind == ctype.Array && sizeOf(t.Sub) > 0 {
		i := (addr - o.Addr) / sizeOf(t.Sub)
		return descend(fmt.Sprintf("%s[%d]", name, i), target.Object{Type: t.Sub, Addr: o.Addr + i*sizeOf(t.Sub)}, addr, c)
	}
	if !t.IsAggregate() {
		return field{name, o, sizeOf(t)}
	}
	for _, m := range t.Fields() {
		member := target.Object{Type: m.Type, Addr: o.Addr + uint64(m.Off)}
		if m.NoOff || addr-member.Addr >= sizeOf(m.Type) || isEmpty(m.Type) {
			continue
		}
		if bits := m.Type.Strip(); bits.Kind == ctype.Bitfield {
			if before, after := (field{Object: member}).values(c); before == after {
				continue
			}
		}
		if m.Name != "" {
			name += "." + m.Name
		}
		return descend(name, member, addr, c)
	}
	return field{name + " (padding)", target.Object{Type: &ctype.Type{Kind: ctype.Basic, Base: ctype.UChar, Rep: ctype.U8LE}, Addr: addr}, 1}
}

// isEmpty reports whether a type is a class with no data, which shares its byte with a member.
func isEmpty(t *ctype.Type) bool {
	t = t.Strip()
	return t.IsAggregate() && !slices.ContainsFunc(t.Fields(), func(m ctype.Field) bool { return !m.NoOff && !isEmpty(m.Type) })
}

// values returns what the field held before and after.
func (f field) values(c change) (before, after string) {
	text := func(m target.Memory) string {
		if t := f.Type.Strip(); t.Kind == ctype.Ptr { // what it pointed at may be gone
			if v, err := target.Load(m, t, f.Addr); err == nil {
				return fmt.Sprintf("%#x", v)
			}
		}
		return (&show.Printer{Mem: m, OneLine: true}).Object(f.Object)
	}
	return text(c.before), text(c.after)
}

// pointees returns the structures that some frames' variables are, or point to.
func pointees(frames []*control.Frame) (all []target.Object) {
	for _, f := range frames {
		for _, v := range append(f.Arguments(), f.Locals()...) {
			if t := v.Type.Strip(); v.Missing == nil && t.Kind == ctype.Ptr && t.Sub.Strip().IsAggregate() {
				if addr, err := target.Load(v.In(f), t, v.Addr); err == nil {
					all = append(all, target.Object{Type: t.Sub, Addr: addr})
				}
			} else if v.Missing == nil && v.Held == nil && t.IsAggregate() {
				all = append(all, v.Object)
			}
		}
	}
	return all
}

func (f field) describe(c change) Change {
	d := Change{Field: f.name, Address: fmt.Sprintf("%#x", f.Addr)}
	d.Old, d.New = f.values(c)
	return d
}
