package cheader

import "github.com/cqct/cqct/internal/debuginfo/dwarf"

// A node is a type as it was declared. Unlike a ctype.Type it has its qualifiers, its alignment and its ellipsis.
type node struct {
	kind kind
	name string // a tag, a typedef's name, or how a base type is spelt
	sub  *node  // what it is built on; a function's result; an enum's integer type

	size    int64 // of a base type, a pointer, an enum, an aggregate or an opaque type
	length  int64 // of an array or a vector; -1 if it is not stated
	aligned int64 // what the declaration asked for, or 0
	natural int64 // the alignment of a base type or a pointer

	qualifiers qualifiers
	members    []member // of an aggregate; a function's parameters
	constants  []constant

	incomplete   bool // a tag that is only declared
	variadic     bool
	unprototyped bool
	class        bool // an aggregate of C++, which may be passed in a way that C has not
	fromSystem   bool // declared in a header that is installed on the system
	unit         *dwarf.Unit

	same   *node // what it has been merged into
	copies int   // how many have been
	own    bool  // the place's source file has it

	system  *node  // the system's own declaration, which serves in place of ours
	spelt   string // its name in the header
	layout  *layout
	printed bool
}

type kind uint8

const (
	void kind = iota
	base
	pointer
	qualified
	array
	vector
	function
	typedef
	enum
	structure
	union
	opaque // what C cannot say
)

type qualifiers uint8

const (
	isConst qualifiers = 1 << iota
	isVolatile
	isAtomic
)

type member struct {
	name         string
	t            *node
	first, width int64 // in bits; only a bit-field has a width
	aligned      int64
	inherited    bool
}

type constant struct {
	name, spelt string
	value       uint64
	negative    bool
}

// A symbol is a variable, or a function that has code.
type symbol struct {
	name  string
	label string // in the symbol table
	t     *node
	unit  *dwarf.Unit

	external, threadLocal, cxx, own bool

	rivals  []*dwarf.Unit // the files that have a static of the same name
	spelt   string
	omitted string // why it is not declared
}

// A claim is how strong a right something has to its name. The least is the strongest.
type claim int

const (
	ownClaim claim = iota // of what the place's source file has
	globalClaim
	staticClaim
)

func (s *symbol) claim() claim {
	switch {
	case s.own:
		return ownClaim
	case s.external:
		return globalClaim
	}
	return staticClaim
}

// find returns the node that stands for n and all its copies.
func (n *node) find() *node {
	for n.same != nil {
		n = n.same
	}
	return n
}

// bare returns n without its typedefs and qualifiers.
func (n *node) bare() *node {
	n = n.find()
	for n.kind == typedef || n.kind == qualified {
		n = n.sub.find()
	}
	return n
}

// unqualified returns n without its outermost qualifiers.
func (n *node) unqualified() *node {
	n = n.find()
	for n.kind == qualified {
		n = n.sub.find()
	}
	return n
}

func (n *node) isAggregate() bool { return n.kind == structure || n.kind == union }

func (n *node) isTagged() bool { return n.isAggregate() || n.kind == enum }

func (n *node) keyword() string {
	switch n.kind {
	case structure:
		return "struct"
	case union:
		return "union"
	case enum:
		return "enum"
	}
	return "typedef"
}

// sizeof returns the size of n in bytes. That of a flexible array is 0.
func (n *node) sizeof() int64 {
	n = n.bare()
	if n.kind == array || n.kind == vector {
		return max(n.length, 0) * n.sub.sizeof()
	}
	return n.size
}

// element returns what is left of n without its typedefs, qualifiers and bounds.
func (n *node) element() *node {
	n = n.bare()
	for n.kind == array {
		n = n.sub.bare()
	}
	return n
}

// storable reports whether the header can declare a member of type n.
func (n *node) storable() bool {
	n = n.element()
	return n.kind != opaque && n.kind != void && n.kind != function && !n.incomplete
}
