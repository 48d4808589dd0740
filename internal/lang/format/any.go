package format

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
)

// listLimit is how many elements of a list %a shows.
const listLimit = 20

// maxOutput bounds what one %a makes, since shared structure can double at every level.
const maxOutput = 1 << 28

// A printer is %a. It keeps the first error and then prints no more.
type printer struct {
	m    *interp.Interp
	b    []byte
	open map[*value.Header]bool // the containers being printed
	err  error
}

// Any appends v to b as %a prints it.
func Any(m *interp.Interp, b []byte, v value.Value) ([]byte, error) {
	p := printer{m: m, b: b}
	p.any(v)
	return p.b, p.err
}

func (p *printer) text(s string) { p.b = append(p.b, s...) }

func (p *printer) named(kind, name string) {
	if p.text("<" + kind); name != "" {
		p.text(" " + name)
	}
	p.text(">")
}

func (p *printer) any(v value.Value) {
	switch v.Kind() {
	case value.KNil:
		p.text("<nil>")
	case value.KCvalue:
		p.cvalue(v)
	case value.KAggregate:
		s := show.Printer{Mem: v.Shape().Dom.Space.Mem, OneLine: true, Fatal: interp.Unwinding}
		p.text(s.Object(v.Object()))
		p.err = errors.Join(p.err, s.Err)
	case value.KString:
		p.b = append(Escape(append(p.b, '"'), v.Str().Bytes), '"')
	case value.KCid:
		p.text(v.Cid().Name)
	case value.KCtype:
		p.text(v.Type().String())
	case value.KRange:
		p.b = fmt.Appendf(p.b, "<range 0x%x 0x%x>", v.Pair().Car.N, v.Pair().Cdr.N)
	case value.KClosure, value.KNative:
		if v.Proc().Captures {
			p.named("closure", v.Proc().Name)
		} else {
			p.named("procedure", v.Proc().Name)
		}
	case value.KDomain:
		p.named("domain", v.Domain().Name)
	case value.KNamespace:
		p.named("ns", v.Namespace().Name)
	case value.KSpace:
		p.named("as", v.Space().Name)
	case value.KSyntax:
		p.syntax(v.Syntax(), 0)
	default:
		p.container(v)
	}
}

func (p *printer) cvalue(v value.Value) {
	switch s := v.Shape(); {
	case s.Rep.IsFloat():
		p.b = (&Spec{Precision: -1, Verb: 'f'}).Float(p.b, v.Float())
	case v.IsPointer():
		p.b = strconv.AppendUint(p.b, v.N, 16)
	default:
		p.text(s.Bare.ScalarText(v.N))
	}
}

// within reports whether printing can go on at the given depth.
func (p *printer) within(depth int) bool {
	if p.err == nil && depth > value.MaxNesting {
		p.err = fmt.Errorf("data nests deeper than %d levels", value.MaxNesting)
	}
	if p.err == nil && len(p.b) > maxOutput {
		p.err = fmt.Errorf("the printed form is longer than %d bytes", maxOutput)
	}
	if p.err == nil && cap(p.b)-len(p.b) < len(p.b)/8 { // it grows here, where running out of memory is an error
		if p.err = value.CheckBytes(2 * uint64(len(p.b))); p.err == nil {
			p.b = slices.Grow(p.b, len(p.b))
		}
	}
	return p.err == nil
}

func (p *printer) container(v value.Value) {
	if p.open[v.P] {
		p.text("<recursive data>")
		return
	}
	if !p.within(len(p.open)) {
		return
	}
	if p.open == nil {
		p.open = map[*value.Header]bool{}
	}
	p.open[v.P] = true
	defer delete(p.open, v.P)
	switch v.Kind() {
	case value.KList:
		items := v.List().Items
		if p.items("[", items[:min(len(items), listLimit)]); len(items) > listLimit {
			p.b = fmt.Appendf(p.b, ", ... (%d more)", len(items)-listLimit)
		}
		p.text(" ]")
	case value.KVector:
		p.items("vector(", v.List().Items)
		p.text(" )")
	case value.KPair:
		if v.Pair().Weak {
			p.text("weak")
		}
		p.text("cons(")
		p.any(v.Pair().Car)
		p.text(", ")
		p.any(v.Pair().Cdr)
		p.text(")")
	case value.KTable:
		p.table(v)
	}
}

func (p *printer) items(open string, items []value.Value) {
	p.text(open)
	for i, item := range items {
		if i > 0 {
			p.text(",")
		}
		p.text(" ")
		p.any(item)
	}
}

func (p *printer) table(v value.Value) {
	private := v.Table().Private
	switch {
	case private == nil:
		p.text("table([")
		separator := " "
		for key, val := range v.Table().All() {
			p.text(separator)
			p.any(key)
			p.text(" : ")
			p.any(val)
			separator = ", "
		}
		p.text(" ])")
	case private.Format.IsProc():
		var s value.Value
		if s, p.err = p.m.Call(private.Format, v); p.err == nil && s.Kind() != value.KString {
			p.err = errors.New("formatter must return a string")
		} else if p.err == nil {
			p.b = append(p.b, s.Str().Bytes...)
		}
	default:
		p.named(private.Name, "")
	}
}

func (p *printer) syntax(n *syntax.Node, depth int) {
	switch {
	case !p.within(depth + len(p.open)):
	case n == nil:
		p.text("<nil>")
	case n.Kind == syntax.ID:
		p.text("#id('" + n.Name() + ")")
	case n.Kind == syntax.Val:
		p.text("#val(")
		switch v := p.m.FromLiteral(n.Val); v.Kind() {
		case value.KCid:
			p.text("'" + v.Cid().Name)
		case value.KCtype:
			p.text("@typename(" + v.Type().String() + ")")
		default:
			p.any(v)
		}
		p.text(")")
	case n.Kind == syntax.Null:
		p.text("#[]")
	case n.Kind == syntax.Elist:
		separator := "#[ "
		for item := range n.Items() {
			p.text(separator)
			p.syntax(item, depth+1)
			separator = ", "
		}
		p.text(" ]")
	default:
		p.text("#" + n.KindName() + "(")
		for i := 0; i < len(n.Kid) && n.Kid[i] != nil; i++ {
			if i > 0 {
				p.text(", ")
			}
			p.syntax(n.Kid[i], depth+1)
		}
		p.text(")")
	}
}
