package compile

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// targetVariable returns $name, or with dollars after it the text of its value.
func (k *checker) targetVariable(n *syntax.Node) val {
	name := strings.TrimRight(n.Text, "$")
	depth := len(n.Text) - len(name)
	if v, ok := k.callFact(n.Pos, name); ok {
		return v
	}
	if strings.HasPrefix(name, "$") {
		return k.listed(n.Pos, name[1:], depth)
	}
	v, ok := k.namedVariable(n.Pos, name)
	if !ok {
		k.fail(n.Pos, "there is no $%s at %s", name, k.site.Probe)
	}
	if depth > 0 {
		return k.pretty(n, func(p *prettier) { p.value(v, depth, true) })
	}
	return v
}

// callFact returns what the list of calls needs in order to follow the stack.
func (k *checker) callFact(at syntax.Pos, name string) (val, bool) {
	switch name {
	case "$slot":
		return k.number(k.returnSlot(at)), true
	case "$replaced":
		k.specific = true
		return k.number(ir.Truth(k.site.Replaced)), true
	case "$chains":
		k.specific = true
		return k.number(ir.Truth(k.site.Chains)), true
	}
	return val{}, false
}

func (k *checker) namedVariable(at syntax.Pos, name string) (val, bool) {
	switch s := k.site; {
	case name == "return" && s.Result != nil:
		k.specific = true
		return k.param(at, *s.Result), true
	case name == "return" && s.Returns:
		return k.returned(at), true
	case name == "return":
		return k.syscallVariable(at, "retval")
	case s.Kind == provider.SyscallEntry || s.Kind == provider.SyscallReturn:
		if v, ok := k.syscallVariable(at, name+"_uaddr"); ok {
			return v, true
		}
	}
	return k.programVariable(at, name)
}

// listed returns the text of $$parms, $$locals, $$vars or $$return. The list of calls has $$args and $$result, which are plainer.
func (k *checker) listed(at syntax.Pos, kind string, depth int) val {
	var names []string
	between, plain := " ", kind == "args" || kind == "result"
	if plain {
		kind, between, depth = map[string]string{"args": "parms", "result": "return"}[kind], ", ", 1
	}
	if kind == "parms" || kind == "vars" {
		for _, p := range k.site.Params {
			names = append(names, p.Name)
		}
	}
	for _, tag := range map[string][]dwarf.Tag{"parms": {dwarf.TagParameter}, "locals": {dwarf.TagVariable}, "vars": {dwarf.TagParameter, dwarf.TagVariable}}[kind] {
		for _, v := range k.declared(tag) {
			names = append(names, v.Name)
		}
	}
	if k.specific = true; kind == "return" && (k.site.Module == nil || !k.site.Place().Function().Valid() || canReturn(k.site.Place().Function().Type())) {
		names = []string{"return"}
	} else if !slices.Contains([]string{"parms", "locals", "vars", "return"}, kind) {
		k.fail(at, "there is no $$%s", kind)
	}
	return k.pretty(&syntax.Node{Pos: at}, func(p *prettier) {
		p.plain = plain
		for i, name := range names {
			if v, ok := k.namedVariable(at, name); ok {
				switch {
				case plain && kind == "return":
					p.text(" = ")
				case i > 0:
					p.text(between + name + "=")
				default:
					p.text(name + "=")
				}
				p.value(v, depth, !plain)
			}
		}
	})
}

// A prettier collects the format of a value's text.
type prettier struct {
	*checker
	at     syntax.Pos
	format []tracing.Conversion
	args   []val
	plain  bool // it is for the list of calls, and not in the style of SystemTap
}

func (k *checker) pretty(n *syntax.Node, write func(*prettier)) val {
	p := &prettier{checker: k, at: n.Pos}
	write(p)
	return k.sprintf(n, p.format, p.args)
}

func (p *prettier) text(s string) { p.format = append(p.format, tracing.Conversion{Text: s}) }

// conversion adds a value, or a question mark if it cannot be read.
func (p *prettier) conversion(verb byte, v val) {
	text := p.sprintf(&syntax.Node{Pos: p.at}, []tracing.Conversion{{Verb: verb, Width: tracing.Absent, Precision: tracing.Absent}}, []val{v})
	text.e = &ir.Expr{Op: ir.Try, String: true, Args: []*ir.Expr{text.e, ir.Text("?")}}
	p.format, p.args = append(p.format, tracing.Conversion{Verb: 's', Width: tracing.Absent, Precision: tracing.Absent}), append(p.args, text)
}

// value adds v: as a number at depth 0, with its members at depth 1, and with theirs at depth 2.
func (p *prettier) value(v val, depth int, outermost bool) {
	t := v.t.Strip()
	followed := depth > 0 && t.Kind == ctype.Ptr && (isText(t) || outermost && t.Sub.Strip().IsAggregate())
	if v.pointee != nil || !followed && (!p.plain || t.Kind != ctype.Ptr) {
		p.nonNull(v, depth, outermost)
		return
	}
	text := p.pretty(&syntax.Node{Pos: p.at}, func(inner *prettier) {
		inner.plain = p.plain
		inner.nonNull(v, depth, outermost)
	})
	p.conversion('s', p.string(ir.If(compare(ctype.Eq, p.load(p.at, v).e, 0), ir.Text("NULL"), text.e)))
}

func (p *prettier) quoted(text *ir.Expr) {
	quote := ir.Text(`"`)
	p.conversion('s', p.string(p.op(p.at, tracing.Join, 0, p.op(p.at, tracing.Join, 0, quote, text), quote)))
}

func (p *prettier) nonNull(v val, depth int, outermost bool) {
	switch t := v.t.Strip(); {
	case isFloating(t):
		p.conversion('s', p.floatText(p.at, v))
	case depth > 0 && isCounted(t):
		p.quoted(p.counted(p.at, v, false).e)
	case t.IsAggregate() && slices.ContainsFunc(t.Fields(), func(f ctype.Field) bool { return f.NoOff && !f.Inherited }):
		p.text("{...}")
	case depth > 0 && isText(t):
		p.quoted(p.stringOf(p.at, v))
	case depth > 0 && outermost && t.Kind == ctype.Ptr && t.Sub.Strip().IsAggregate() && t.Sub.Strip().Defined():
		p.value(p.deref(p.at, v), depth, true)
	case t.IsAggregate() && (depth > 1 || depth > 0 && outermost) && len(p.format) < 200:
		p.text("{")
		between := ""
		for _, f := range t.Fields() {
			if !f.NoOff {
				p.text(between + "." + f.Name + "=")
				p.value(p.field(p.at, v, f), depth, false)
				between = ", "
			}
		}
		p.text("}")
	case t.IsAggregate():
		p.text("{...}")
	case t.Kind == ctype.Array:
		p.text("[...]")
	case !isScalar(t) && t.Kind != ctype.Bitfield:
		p.text("?")
	default:
		v = p.load(p.at, v)
		verb := byte('u')
		if depth == 0 || isPointer(v.t) {
			verb = 'p'
		} else if v.t.Strip().Rep.Signed() {
			verb = 'd'
		}
		p.conversion(verb, p.number(v.e))
	}
}
