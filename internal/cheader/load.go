package cheader

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// A graph is the types and symbols of all of a program's source files.
type graph struct {
	arch     *arch.Arch
	named    []*node // tags, typedefs and enums, in the order met
	own      int     // how many of those the place's file has
	untagged []*node // structs and unions
	symbols  []*symbol
	foreign  bool // some file is not in C

	void    *node
	nodes   map[position]*node
	pending []func() // members are read last, so that only damaged debug info leads a type back to itself
	loaded  map[*dwarf.Unit]bool
	labels  map[*debuginfo.Module]map[string]bool
	system  map[string]bool // for each path of a header, whether it is the system's
}

type position struct {
	unit   *dwarf.Unit
	offset int
}

func newGraph(p *debuginfo.Program) *graph {
	return &graph{arch: p.Arch, void: &node{name: "void"}, nodes: map[position]*node{}, loaded: map[*dwarf.Unit]bool{}, system: map[string]bool{},
		labels: map[*debuginfo.Module]map[string]bool{}}
}

func (g *graph) loadModule(m *debuginfo.Module) {
	for _, u := range m.DWARF().Units() {
		g.loadUnit(m, u)
	}
}

func (g *graph) loadUnit(m *debuginfo.Module, u *dwarf.Unit) {
	if g.loaded[u] {
		return
	}
	g.loaded[u] = true
	root := u.Root()
	if root.InAssembly() {
		return
	}
	stated := root.Has(dwarf.AttrLanguage)
	g.foreign = g.foreign || stated && (root.IsCXX() || !root.IsC())
	if !stated || root.IsC() {
		g.loadScope(m, root, 0)
	}
	for i := 0; i < len(g.pending); i++ {
		g.pending[i]()
	}
	g.pending = g.pending[:0]
}

func (g *graph) loadScope(m *debuginfo.Module, scope dwarf.Entry, depth int) {
	const deepest = 64
	for e := range scope.Children() {
		switch e.Tag() {
		case dwarf.TagImportedUnit:
			if root := e.Attr(dwarf.AttrImport).Entry(); root.Valid() {
				g.loadUnit(m, root.Unit)
			}
		case dwarf.TagNamespace:
			if depth < deepest && !isLibrarys(e.Name()+"::") {
				g.loadScope(m, e, depth+1)
			}
		case dwarf.TagTypedef, dwarf.TagStruct, dwarf.TagClass, dwarf.TagUnion, dwarf.TagEnum:
			g.load(e)
		case dwarf.TagVariable, dwarf.TagSubprogram:
			g.loadSymbol(m, e)
		}
	}
}

func isLibrarys(name string) bool {
	return strings.HasPrefix(name, "std::") || strings.HasPrefix(name, "__") && strings.Contains(name, "::")
}

func isIdentifier(name string) bool {
	for i, c := range name {
		letter := c == '_' || c == '$' || unicode.IsLetter(c)
		if !letter && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}

// nameOf returns the name of e in C, where ns::name is ns_name. It fails for a template, and for what is the C++ library's.
func nameOf(e dwarf.Entry) (string, bool) {
	name := e.Name()
	if name != "" && e.Declaration().IsCXX() {
		name = strings.ReplaceAll(e.Qualified(), "(anonymous namespace)::", "")
		if isLibrarys(name) {
			return name, false
		}
		if flat := strings.ReplaceAll(name, "::", "_"); isIdentifier(flat) {
			return flat, true
		}
	}
	return name, name == "" || isIdentifier(name)
}

// typeOf returns the type that e has, or is built on.
func (g *graph) typeOf(e dwarf.Entry) *node {
	v := e.Inherited(dwarf.AttrType)
	if !v.Present() {
		return g.void
	}
	return g.load(v.Entry())
}

func (g *graph) load(e dwarf.Entry) *node {
	at := position{e.Unit, e.Offset}
	n, known := g.nodes[at]
	if !known && e.Valid() {
		g.nodes[at] = nil
		n = g.decode(e)
		g.nodes[at] = n
	}
	if n == nil {
		return &node{kind: opaque, name: "damaged"}
	}
	return n
}

func (g *graph) decode(e dwarf.Entry) *node {
	if v := e.Attr(dwarf.AttrSignature); v.Present() {
		return g.load(v.Entry())
	}
	switch e.Tag() {
	case dwarf.TagBase:
		return g.base(e.AsType())
	case dwarf.TagPointer, dwarf.TagReference, dwarf.TagRvalueReference:
		return g.pointerTo(g.typeOf(e))
	case dwarf.TagUnspecified:
		return g.pointerTo(g.void)
	case dwarf.TagRestrict:
		return g.typeOf(e)
	case dwarf.TagConst:
		return &node{kind: qualified, qualifiers: isConst, sub: g.typeOf(e)}
	case dwarf.TagVolatile:
		return &node{kind: qualified, qualifiers: isVolatile, sub: g.typeOf(e)}
	case dwarf.TagAtomic:
		return g.atomic(g.typeOf(e))
	case dwarf.TagArray:
		return g.array(e)
	case dwarf.TagSubroutine:
		return g.signature(e)
	case dwarf.TagTypedef:
		return g.typedef(e)
	case dwarf.TagEnum:
		return g.enum(e)
	case dwarf.TagStruct, dwarf.TagClass, dwarf.TagUnion:
		return g.aggregate(e)
	}
	return opaqueType(e.AsType())
}

func opaqueType(t *ctype.Type) *node {
	size, _ := t.Sizeof() // with none it is only ever left out
	return &node{kind: opaque, name: t.String(), size: size}
}

func (g *graph) pointerTo(t *node) *node {
	size := int64(g.arch.ABI.Ptr)
	return &node{kind: pointer, sub: t, size: size, natural: size}
}

var integerNames = map[ctype.Base]string{ctype.Bool: "bool", ctype.Char: "char", ctype.UChar: "unsigned char",
	ctype.Short: "short", ctype.UShort: "unsigned short", ctype.Int: "int", ctype.UInt: "unsigned int",
	ctype.Long: "long", ctype.ULong: "unsigned long", ctype.LongLong: "long long", ctype.ULongLong: "unsigned long long"}

func (g *graph) base(t *ctype.Type) *node {
	size, err := t.Sizeof()
	if err != nil || t.Kind != ctype.Basic || size > 1 && t.BigEndian() != g.arch.ABI.Big {
		return opaqueType(t)
	}
	n := &node{kind: base, name: cmp.Or(t.Name, integerNames[t.Base], t.String()), size: size, natural: size}
	if t.Wide == ctype.WideComplex {
		n.natural /= 2
	}
	if g.arch == arch.I386 && n.natural < 16 {
		n.natural = min(n.natural, 4)
	}
	if strings.Contains(n.name, "_Float128") { // which clang and g++ lack
		if t.Wide == ctype.WideComplex {
			return opaqueType(t)
		}
		n.name = "long double"
		if g.arch == arch.AMD64 || g.arch == arch.I386 {
			n.name = "__float128"
		}
	}
	return n
}

// atomic keeps the qualifier only where it changes no layout, since C++ goes without it.
func (g *graph) atomic(t *node) *node {
	if bare := t.bare(); bare.natural == 0 || bare.natural != bare.size {
		return t
	}
	return &node{kind: qualified, qualifiers: isAtomic, sub: t}
}

func (g *graph) array(e dwarf.Entry) *node {
	t := e.AsType()
	var bounds []*ctype.Type
	for c := range e.Children() {
		if c.Tag() == dwarf.TagSubrange && t.Kind == ctype.Array {
			bounds = append(bounds, t)
			t = t.Sub
		}
	}
	if bounds == nil {
		return opaqueType(t)
	}
	n := g.typeOf(e)
	for _, b := range slices.Backward(bounds) {
		n = &node{kind: array, sub: n, length: b.Len}
		if b.Vector {
			n.kind = vector
		}
	}
	if size := int64(e.Attr(dwarf.AttrByteSize).N); n.kind == vector && n.sub.sizeof() > 0 { // clang's vectors of three have room for four
		n.length = max(n.length, size/n.sub.sizeof())
	}
	return n
}

func (g *graph) signature(e dwarf.Entry) *node {
	n := &node{kind: function, sub: g.typeOf(e), variadic: e.Variadic()}
	n.unprototyped = e.Inherited(dwarf.AttrPrototyped).N == 0 && !e.Declaration().IsCXX()
	for i := 0; i < 16 && e.Has(dwarf.AttrOrigin); i++ { // an instance may have dropped parameters
		e = e.Origin()
	}
	n.variadic = n.variadic || e.Variadic()
	for c := range e.Children() {
		if c.Tag() != dwarf.TagParameter {
			continue
		}
		t := g.typeOf(c)
		if n.unprototyped && t.bare().name == "float" { // its callers pass a double
			t = &node{kind: base, name: "double", size: 8, natural: 8}
		}
		n.members = append(n.members, member{name: c.Name(), t: t})
	}
	return n
}

// declared returns the node of a type that can have a name.
func (g *graph) declared(e dwarf.Entry, k kind, name string) *node {
	path := e.Attr(dwarf.AttrDeclFile).FileOf()
	system, known := g.system[path]
	if !known {
		system = isSystemPath(path)
		g.system[path] = system
	}
	n := &node{kind: k, name: name, aligned: e.Alignment(), size: int64(e.Attr(dwarf.AttrByteSize).N), fromSystem: system, unit: e.Unit}
	if name != "" || k == enum {
		g.named = append(g.named, n)
	} else {
		g.untagged = append(g.untagged, n)
	}
	return n
}

func (g *graph) typedef(e dwarf.Entry) *node {
	name, sayable := nameOf(e)
	sub := g.typeOf(e)
	if !sayable || name == "" || strings.HasPrefix(name, "__builtin_") || sub.element().kind == opaque {
		return sub
	}
	n := g.declared(e, typedef, name)
	n.sub = sub
	return n
}

func (g *graph) enum(e dwarf.Entry) *node {
	t := e.AsType()
	integer := g.base(t.Sub)
	name, sayable := nameOf(e)
	sayable = sayable && !slices.ContainsFunc(t.Consts, func(c ctype.Enumerator) bool { return !isIdentifier(c.Name) })
	if !sayable || len(t.Consts) == 0 || integer.kind != base || integer.size > 8 {
		return integer
	}
	prefix := ""
	if e.IsScopedEnum() {
		prefix = name + "_"
	} else if outer := e.Enclosing(); outer.Valid() && outer.Name() != "" {
		scope, sayable := nameOf(outer)
		if !sayable || isLibrarys(scope+"::") {
			return integer
		}
		prefix = scope + "_"
	}
	n := g.declared(e, enum, name)
	n.sub, n.size = integer, integer.size
	for _, c := range t.Consts {
		n.constants = append(n.constants, constant{name: prefix + c.Name, value: c.Bits, negative: t.Sub.Rep.Signed() && int64(c.Bits) < 0})
	}
	return n
}

func (g *graph) aggregate(e dwarf.Entry) *node {
	name, sayable := nameOf(e)
	if !sayable {
		return &node{kind: opaque, name: name, size: int64(e.Attr(dwarf.AttrByteSize).N)}
	}
	k := structure
	if e.Tag() == dwarf.TagUnion {
		k = union
	}
	n := g.declared(e, k, name)
	n.incomplete, n.class = e.Has(dwarf.AttrDeclaration), e.IsCXX()
	g.pending = append(g.pending, func() { g.loadMembers(n, e) })
	return n
}

func (g *graph) loadMembers(n *node, e dwarf.Entry) {
	for c := range e.Children() {
		inherited := c.Tag() == dwarf.TagInheritance
		if !inherited && (c.Tag() != dwarf.TagMember || c.Has(dwarf.AttrDeclaration)) {
			continue
		}
		m := member{name: c.Name(), t: g.typeOf(c), aligned: c.Alignment(), inherited: inherited}
		var fixed bool
		m.first, m.width, fixed = c.MemberBits()
		if !fixed {
			m.t = &node{kind: opaque, name: m.t.name}
		}
		n.members = append(n.members, m)
	}
}
