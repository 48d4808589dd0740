// Package syntax reads Cinquecento, and plain C expressions, into trees. The
// shape of a tree is part of the language, since macros take it apart.
package syntax

import (
	"iter"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// A Node is a piece of a program: a kind and up to four children. A list is a
// chain of Elist(head, tail) nodes that ends in Null.
type Node struct {
	Kind Kind
	off  int32
	src  *Source
	Kid  [4]*Node

	// Val is the name of an ID or of an Other node's kind, as a string, or the
	// payload of a Val: a Number, String or Cid, or a value of the interpreter.
	Val any
}

// A Number is a numeric or character literal.
type Number struct {
	Base ctype.Base // as Cinquecento types it
	Bits uint64

	// Plain C picks the type from the spelling instead.
	Decimal, Unsigned, Single bool
	Longs                     uint8
}

// A String is a string literal.
type String string

// A Cid is a quoted identifier.
type Cid string

// A Kind says what a Node is.
type Kind uint8

// The kinds, in the order of kindNames. The binary operators are in the order
// of ctype.Op, as are the compound assignments.
const (
	Other Kind = iota
	ID
	Val
	Elist
	Null
	Nil
	Add
	Sub
	Mul
	Div
	Mod
	Band
	Bor
	Bxor
	Shl
	Shr
	Lt
	Le
	Gt
	Ge
	Eq
	Neq
	Gadd
	Gsub
	Gmul
	Gdiv
	Gmod
	Gband
	Gbor
	Gbxor
	Gshl
	Gshr
	G
	Preinc
	Predec
	Postinc
	Postdec
	Land
	Lor
	Comma
	Uminus
	Uplus
	Utwiddle
	Unot
	Ref
	Deref
	Cond
	Call
	Aref
	Dot
	Arrow
	Ticke
	List
	Tab
	Pair
	Cast
	Xcast
	Sizeofe
	Sizeoft
	Typeofe
	Typeoft
	Ambig
	Mkctype
	Container
	Lapply
	Typename
	Base
	Struct
	Union
	Enum
	Tickt
	Typedef
	Ptr
	Arr
	Fun
	WordVoid
	WordBool
	WordChar
	WordShort
	WordInt
	WordLong
	WordFloat
	WordDouble
	WordSigned
	WordUnsigned
	Scope
	Block
	Lambda
	Define
	Defloc
	Ellipsis
	If
	While
	Do
	For
	Switch
	Case
	Default
	Match
	Break
	Continue
	Ret
	Goto
	Global
	Label
	Mcall
	Defstx
	Stx
	Stxlist
	Stxquote
	Stxquasi
	Stxunquote
	Stxsplice
	Names

	// Inside @names: Decls(spec, [declarators], attr) declares symbols,
	// members or a parameter, and Typedefs(spec, [declarators]) typedefs,
	// where a lone declarator stands without a list;
	// Bitfield(spec, declarator, position, width) and Enumel(id, value) are
	// what they say. A definition is Struct(tag, [members], size) or
	// Enum(tag, [enumels]).
	Decls
	Typedefs
	Bitfield
	Enumel

	// Private is a node of the compiler's own, which no program can spell.
	Private
)

var kindNames = strings.Fields(`other id val elist null nil
	add sub mul div mod band bor bxor shl shr lt le gt ge eq neq
	gadd gsub gmul gdiv gmod gband gbor gbxor gshl gshr g preinc predec postinc postdec
	land lor comma uminus uplus utwiddle unot ref deref cond call aref dot arrow ticke
	list tab pair cast xcast sizeofe sizeoft typeofe typeoft ambig mkctype container lapply
	typename base struct union enum tickt typedef ptr arr fun
	void bool char short int long float double signed unsigned
	scope block lambda define defloc ellipsis if while do for switch case default match
	break continue ret goto global label mcall defstx stx stxlist stxquote stxquasi stxunquote stxsplice
	names decls typedefs bitfield enumel private`)

// OfKind returns a childless node of the kind with the given name, which may be any.
func OfKind(name string) *Node {
	for k := ID; k < Private; k++ {
		if kindNames[k] == name {
			return &Node{Kind: k}
		}
	}
	return &Node{Kind: Other, Val: name}
}

// KindName returns the name by which programs know the kind of n.
func (n *Node) KindName() string {
	if n.Kind == Other {
		return n.Val.(string)
	}
	return kindNames[n.Kind]
}

// Binary returns the operator of a binary node.
func (k Kind) Binary() (ctype.Op, bool) { return ctype.Op(k - Add), k >= Add && k <= Neq }

// Compound returns the operator of an op= node.
func (k Kind) Compound() (ctype.Op, bool) { return ctype.Op(k - Gadd), k >= Gadd && k <= Gshr }

// Assigns reports whether a node of this kind changes its first child.
func (k Kind) Assigns() bool { return k >= Gadd && k <= Postdec }

// New returns a node with the given children, at the position of like, which may be nil.
func New(like *Node, kind Kind, kids ...*Node) *Node {
	n := &Node{Kind: kind}
	copy(n.Kid[:], kids)
	if like != nil {
		n.SetPos(like.Pos())
	}
	return n
}

// NewID returns an identifier.
func NewID(like *Node, name string) *Node {
	n := New(like, ID)
	n.Val = name
	return n
}

// NewVal returns a literal.
func NewVal(like *Node, v any) *Node {
	n := New(like, Val)
	n.Val = v
	return n
}

// NewList returns a syntax list of the items.
func NewList(like *Node, items ...*Node) *Node {
	list := New(like, Null)
	for i := len(items) - 1; i >= 0; i-- {
		list = New(like, Elist, items[i], list)
	}
	return list
}

// Is reports whether n is present and of the given kind.
func (n *Node) Is(k Kind) bool { return n != nil && n.Kind == k }

// IsList reports whether n starts a syntax list.
func (n *Node) IsList() bool { return n.Is(Elist) || n.Is(Null) }

// Name returns the name of an identifier, and "" for anything else.
func (n *Node) Name() string {
	if !n.Is(ID) {
		return ""
	}
	return n.Val.(string)
}

// Items yields the elements of a syntax list.
func (n *Node) Items() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for l := n; l.Is(Elist) && yield(l.Kid[0]); l = l.Kid[1] {
		}
	}
}

// Declarators yields those of a Decls or Typedefs node.
func (n *Node) Declarators() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		if !n.Kid[1].IsList() {
			yield(n.Kid[1])
		}
		for l := n.Kid[1]; l.Is(Elist) && yield(l.Kid[0]); l = l.Kid[1] {
		}
	}
}

// Slice returns the elements of a syntax list.
func (n *Node) Slice() (items []*Node) {
	for l := n; l.Is(Elist); l = l.Kid[1] {
		items = append(items, l.Kid[0])
	}
	return items
}

// Pos returns where n was read, or the zero Pos if it was constructed.
func (n *Node) Pos() Pos { return Pos{n.src, n.off} }

// SetPos moves n.
func (n *Node) SetPos(p Pos) { n.src, n.off = p.src, p.off }
