package syntax

import "errors"

// Holes returns the unquotes and splices of a quasi-quotation, in source order.
func Holes(template *Node) (holes []*Node) {
	var walk func(n *Node)
	walk = func(n *Node) {
		for ; n.Is(Elist); n = n.Kid[1] {
			walk(n.Kid[0])
		}
		switch {
		case n == nil:
		case n.Kind == Stxunquote || n.Kind == Stxsplice:
			holes = append(holes, n)
		default:
			for _, kid := range n.Kid {
				walk(kid)
			}
		}
	}
	walk(template)
	return holes
}

// Fill returns a copy of template with the values in place of its Holes.
func Fill(template *Node, values []*Node) (*Node, error) {
	f := filler{values: values}
	n := f.fill(template)
	return n, f.err
}

type filler struct {
	values []*Node
	err    error
}

func (f *filler) next() *Node {
	v := f.values[0]
	f.values = f.values[1:]
	return v
}

func (f *filler) fill(n *Node) *Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == Stxunquote || n.Kind == Stxsplice:
		return f.next()
	case n.Kind == Elist:
		var items []*Node
		for item := range n.Items() {
			if !item.Is(Stxsplice) {
				items = append(items, f.fill(item))
			} else if list := f.next(); list.IsList() {
				items = append(items, list.Slice()...)
			} else {
				f.err = errors.New("attempt to splice something other than a syntax list")
			}
		}
		return NewList(n, items...)
	}
	c := *n
	for i, kid := range n.Kid {
		c.Kid[i] = f.fill(kid)
	}
	return &c
}
