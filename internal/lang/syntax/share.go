package syntax

import "github.com/cqct/cqct/internal/ctype"

// A sharing holds the nodes that all of a unit's C declarations use in common:
// names, literal offsets and base types, which no later pass changes or reports.
// Loading generated declarations costs what their nodes take in memory, and
// this leaves a member two nodes of its own in place of ten.
type sharing struct {
	leaves []*Node          // by the index of the token's value
	bases  map[uint64]*Node // by their words, a byte each
}

func (p *parser) sharedLeaf(kind Kind) *Node {
	if p.shared.leaves == nil {
		p.shared.leaves = make([]*Node, len(p.values))
	}
	slot := &p.shared.leaves[p.toks[p.i].val]
	if *slot == nil {
		*slot = p.leaf(kind)
	} else {
		p.i++
	}
	return *slot
}

// declaredID is id for a name in a C declaration.
func (p *parser) declaredID() *Node {
	if p.kind() != tIdent {
		return p.id()
	}
	return p.sharedLeaf(ID)
}

func (p *parser) sharedBase() *Node {
	start, words := p.i, uint64(0)
	for ; p.kind().isBaseWord(); p.qualifiers() {
		words = words<<8 | uint64(p.kind())
		p.i++
	}
	if n := p.shared.bases[words]; n != nil {
		return n
	}
	p.i = start
	n := p.baseWords()
	if BaseOf(n) != ctype.NoBase {
		if p.shared.bases == nil {
			p.shared.bases = map[uint64]*Node{}
		}
		p.shared.bases[words] = n
	}
	return n
}
