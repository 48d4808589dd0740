package inspect

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/graph"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

var drawing = interp.Def("graph(pointer, file: text, limit?: count) -> int",
	"Draws what is reachable from a pointer or an object, nearest first, in at most limit boxes (by default 100), and returns how many there are. "+
		"The file's name ends in .dot, or with Graphviz installed in .svg, .png or .pdf.",
	point+"graph(&d`b, \"b.dot\") => 1", draw).Effects()

func draw(c *interp.Call) (value.Value, error) {
	v, limit := c.Args[0].WholeArray(), uint64(graph.DefaultNodes)
	if c.Has(2) {
		limit = c.Args[2].N
	}
	var root target.Object
	switch {
	case limit < 1 || limit > graph.MaxNodes:
		return value.Nil, fmt.Errorf("a graph has from 1 to %d boxes", graph.MaxNodes)
	case v.Kind() == value.KAggregate:
		root = v.Object()
	case !v.IsPointer():
		return value.Nil, c.Wrong(0, "pointer or an object")
	case v.N == 0:
		return value.Nil, errors.New("cannot draw a null pointer")
	case v.Shape().Bare.Sub.Strip().Kind == ctype.Void:
		return value.Nil, errors.New("cannot draw a void pointer: cast it first")
	default:
		whole, err := dynamic(v)
		if err != nil {
			return value.Nil, err
		}
		root = target.Object{Type: whole.Shape().Bare.Sub, Addr: whole.N}
	}
	d := v.Shape().Dom
	if _, err := root.Type.Sizeof(); err != nil {
		return value.Nil, err
	}
	if err := root.In(d.Space.Mem).Read(root.Addr, make([]byte, 1)); err != nil {
		return value.Nil, err
	}
	var unwinding error // an interrupt, say, in a printer
	open := format.Opener(c.Interp, d)
	g := &graph.Graph{Mem: d.Space.Mem, Names: d.NS.Names, Open: func(o target.Object, limit int) (items []show.Item, more, ok bool, err error) {
		if unwinding == nil {
			if items, more, ok, err = open(o, limit); err != nil && interp.Unwinding(err) {
				unwinding = err
			}
		}
		return items, more, ok, err
	}}
	if g.Reach(int(limit), root); unwinding != nil {
		return value.Nil, unwinding
	}
	return c.Int(g.Len()), g.Save(c.String(1))
}
