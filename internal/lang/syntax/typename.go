package syntax

import "github.com/cqct/cqct/internal/ctype"

// BaseOf returns the type that the words of a Base node spell, which is
// ctype.VoidBase for void and ctype.NoBase for a senseless combination.
func BaseOf(n *Node) ctype.Base {
	var count [WordUnsigned - WordVoid + 1]int
	total := 0
	for w := range n.Kid[0].Items() {
		if w == nil || w.Kind < WordVoid || w.Kind > WordUnsigned {
			return ctype.NoBase
		}
		count[w.Kind-WordVoid]++
		total++
	}
	has := func(w Kind) int { return count[w-WordVoid] }
	signs := has(WordSigned) + has(WordUnsigned)
	size := total - signs - has(WordInt)
	var b ctype.Base
	switch {
	case total == 0 || signs > 1 || has(WordInt) > 1:
	case total == 1 && has(WordVoid) == 1:
		b = ctype.VoidBase
	case total == 1 && has(WordBool) == 1:
		b = ctype.Bool
	case total == 1 && has(WordFloat) == 1:
		b = ctype.Float
	case has(WordDouble) == 1 && total == 1+has(WordLong) && total <= 2:
		b = ctype.Double + ctype.Base(has(WordLong))
	case size == 1 && has(WordChar) == 1 && has(WordInt) == 0:
		b = ctype.Char
	case size == 1 && has(WordShort) == 1:
		b = ctype.Short
	case size == has(WordLong) && size <= 2:
		b = ctype.Int + ctype.Base(size)
	}
	if has(WordUnsigned) == 1 {
		return b.Unsigned()
	}
	return b
}

// IsSignedChar reports whether the words of a Base node are those two.
func IsSignedChar(n *Node) bool {
	return n.Kid[0].Is(Elist) && n.Kid[0].Kid[1].Is(Elist) && BaseOf(n) == ctype.Char
}

// TypeKind returns the kind of type that a Struct, Union, Enum or Typedef node names.
func (k Kind) TypeKind() ctype.Kind {
	if k == Typedef {
		return ctype.Typedef
	}
	return ctype.Struct + ctype.Kind(k-Struct)
}

// Qualifier returns the domain that qualifies a Typename node, or nil.
func (n *Node) Qualifier() *Node {
	spec := n.Kid[0]
	if !spec.Is(Tickt) {
		return nil
	}
	if inner := spec.Kid[1]; spec.Kid[0] == nil && inner.Is(Typedef) && inner.Kid[0].Is(Typename) {
		return inner.Kid[0].Qualifier() // a macro inserted a whole type
	}
	return spec.Kid[0]
}
