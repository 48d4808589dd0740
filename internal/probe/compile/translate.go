package compile

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A translator makes one type's members out of a value of another.
type translator struct {
	to, from *ctype.Type
	node     *syntax.Node
}

func (k *checker) declareTranslator(n *syntax.Node) {
	t := translator{k.resolve(n.Type), k.resolve(n.Kids[0].Type), n}
	if !t.to.Strip().IsAggregate() || !t.to.Strip().Defined() {
		k.fail(n.Pos, "a translator must give a struct or a union that is defined")
	}
	if slices.ContainsFunc(k.translators, func(o translator) bool { return ctype.Equal(o.to, t.to) && ctype.Equal(o.from, t.from) }) {
		k.fail(n.Pos, "there is already a translator from %s to %s", t.from, t.to)
	}
	for _, m := range n.Kids[1:] {
		if _, ok := t.to.Field(m.Kids[0].Text); !ok {
			k.fail(m.Pos, "%s has no member %s", t.to, m.Kids[0].Text)
		}
	}
	k.translators = append(k.translators, t)
}

func (k *checker) xlate(n *syntax.Node) val {
	t, input := k.resolve(n.Type), k.rvalue(n.Kids[0])
	to := t.Strip()
	if to.Kind == ctype.Ptr {
		to = to.Sub.Strip()
	}
	for _, exactly := range []bool{true, false} {
		for _, x := range k.translators {
			if x.to.Strip() == to && (ctype.Equal(x.from, input.t) || !exactly && k.assignable(x.from, input)) {
				input = k.convert(n.Pos, input, x.from)
				return val{t: t, translated: func(at syntax.Pos, member string) (val, bool) {
					for _, m := range x.node.Kids[1:] {
						if f, _ := to.Field(member); m.Kids[0].Text == member {
							defer k.enter(at, frame{locals: map[string]val{x.node.Kids[0].Text: input}}, false)()
							return k.convert(m.Pos, k.rvalue(m.Kids[1]), f.Type), true
						}
					}
					return val{}, false
				}}
			}
		}
	}
	if name := to.Name; (name == "psinfo_t" || name == "lwpsinfo_t") && isPointer(input.t) {
		if !k.kernel && !k.isInfo(input.t) { // the tracer knows a thread by its id
			defer k.enter(n.Pos, frame{locals: map[string]val{"T": input}}, true)()
			input = k.rvalue(syntax.Expression("__thread_id(T)"))
		}
		return val{t: k.model.PointerTo(k.types[name]), e: input.e}
	}
	k.fail(n.Pos, "there is no translator from %s to %s", input.t, t)
	return val{}
}

// whole makes the struct that a translation stands for. A member that it does not give is zero.
func (k *checker) whole(at syntax.Pos, v val) val {
	if isPointer(v.t) {
		k.fail(at, "a translation to a pointer can only be followed by ->")
	}
	object := k.temporary(at, v.t)
	steps := []*ir.Expr{k.op(at, tracing.Copy, k.sizeof(at, v.t), object.e, ir.Int(k.zeros(v.t)), ir.Int(k.sizeof(at, v.t)))}
	for _, f := range v.t.Strip().Fields() {
		if member, ok := v.translated(at, f.Name); ok {
			steps = append(steps, k.store(at, k.field(at, object, f), member).e)
		}
	}
	object.e = ir.Sequence(append(steps, object.e)...)
	return object
}

// zeros returns the address of an object that nothing writes.
func (k *checker) zeros(t *ctype.Type) int64 {
	name := fmt.Sprint("zeros ", k.slot(syntax.Pos{}, t).Size)
	if k.vars[name] == nil {
		k.variable(name, tracing.Global, t)
		k.Program.Zeros = append(k.Program.Zeros, k.vars[name].Address())
	}
	return k.vars[name].Address()
}

// unused checks an inline or a translator by itself, as far as that can be done without a site.
func (c *Compiler) unused(n *syntax.Node) {
	defer func(needs []string, stacks bool) { c.Needs, c.Stacks = needs, stacks }(c.Needs, c.Stacks)
	k := c.newChecker(&Clause{source: n.Pos.Source, node: n}, &provider.Site{Probe: &tracing.Probe{}, Kind: provider.Code, Args: []string{}})
	defer putOff()
	k.locals = map[string]val{}
	for _, p := range n.Kids {
		if p.Type != nil && (p.Kind == syntax.Name || p.Kind == syntax.Declare) {
			k.locals[p.Text] = k.temporary(p.Pos, k.resolve(p.Type))
		}
	}
	t := k.resolve(n.Type)
	if n.Kind == syntax.Inline {
		if v := k.expr(n.Kids[0]); v.translated == nil {
			k.convert(n.Pos, v, t)
		}
		return
	}
	for _, m := range n.Kids[1:] {
		k.convert(m.Pos, k.expr(m.Kids[1]), k.fieldOf(m.Pos, t, m.Kids[0].Text).Type)
	}
}
