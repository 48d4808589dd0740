package interp

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/declare"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// construct carries out the instructions that build a container, syntax, a type or a name space.
func (m *Interp) construct(i *instr, in *compile.Instr, r []Value) (Value, error) {
	switch in.Op {
	case compile.Names:
		ns, missing, err := declare.Names(m.World, r[in.B], in.Aux.(*compile.Operands), r[in.C].List().Items)
		if err != nil {
			return value.Nil, err
		}
		m.Warn(declare.Warning(missing))
		return ns.Value(), nil
	case compile.EnumRef:
		return declare.Enumerator(m.World, in.Aux.(*compile.Enumerator), r[in.B].List().Items)
	case compile.Match:
		p := in.Aux.(*compile.Pattern)
		match := matcher{m, p, make([]Value, len(p.Vars))}
		fits, err := match.fits(p.Node, r[in.B])
		copy(m.stack[m.base+in.C:], match.bound)
		return m.Bool(fits), err
	}
	args := r[in.B : in.B+in.C]
	switch in.Op {
	case compile.List:
		return value.ListOf(args...), nil
	case compile.Append:
		return r[in.A], r[in.A].List().Append(args[0])
	case compile.Table:
		t := value.NewTable()
		for ; len(args) > 0; args = args[2:] {
			t.Set(args[0], args[1])
		}
		return t.Value(), nil
	case compile.Pair:
		return value.NewPair(args[0], args[1]), nil
	case compile.Xcast:
		return m.Xcast(args[0], args[1])
	case compile.Sizeof:
		t, err := value.TypeOf(args[0], "sizeof")
		if err != nil {
			return value.Nil, err
		}
		size, err := t.Sizeof()
		if uint64(size) > 1<<32-1 {
			return m.ULong(uint64(size)), err
		}
		return m.Literal(ctype.UInt, uint64(size)), err
	case compile.Typeof:
		t, err := value.TypeOf(args[0], "@typeof")
		return value.Ctype(t), err
	case compile.Syntax:
		return m.MakeSyntax(in.Aux.(string), args)
	case compile.SyntaxList, compile.Quasi:
		return m.fill(in, args)
	}
	return m.withType(i, in, args)
}

// MakeSyntax returns a node of the named kind: a leaf with its payload, or any other with its children.
func (m *Interp) MakeSyntax(kind string, args []Value) (Value, error) {
	n := syntax.OfKind(kind)
	switch {
	case n.Kind == syntax.Val && len(args) == 1:
		n.Val = args[0]
	case n.Kind == syntax.ID && len(args) == 1 && args[0].Kind() == value.KCid:
		n.Val = args[0].Cid().Name
	case n.Kind == syntax.ID:
		return value.Nil, errors.New("operand 1 to mkstxid must be a cid")
	case n.Kind == syntax.Val || len(args) > len(n.Kid):
		return value.Nil, errors.New("wrong number of arguments to mkstx")
	default:
		for i, a := range args {
			if a.Kind() == value.KSyntax {
				n.Kid[i] = a.Syntax()
			} else if !a.IsNil() {
				return value.Nil, fmt.Errorf("operand %d to mkstx must be a stx", i+2)
			}
		}
	}
	return value.Syntax(n), nil
}

func (m *Interp) fill(in *compile.Instr, args []Value) (Value, error) {
	nodes := make([]*syntax.Node, len(args))
	for i, a := range args {
		nodes[i] = value.Lift(a)
	}
	if in.Op == compile.SyntaxList {
		return value.Syntax(syntax.NewList(nil, nodes...)), nil
	}
	n, err := syntax.Fill(in.Aux.(*syntax.Node), nodes)
	return value.Syntax(n), err
}

// withType carries out the instructions that name a type.
func (m *Interp) withType(i *instr, in *compile.Instr, args []Value) (v Value, err error) {
	o, names := in.Aux.(*compile.Operands), m.Lit.NS.Names
	if in.Op == compile.Cast || in.Op == compile.ContainerOf {
		if v, err = m.Castable(args[0]); err != nil {
			return value.Nil, err
		}
		args, names = args[1:], v.Shape().Dom.NS.Names
	}
	qualifier := value.Nil
	if o.Node.Qualifier() != nil {
		if qualifier = args[0]; qualifier.Names() == nil {
			return value.Nil, fmt.Errorf("a type's qualifier must be a domain or name space, not %s", qualifier.Describe())
		}
		names = qualifier.Names()
	}
	p := m.closure().proto
	cacheable := in.Op == compile.Cast && len(o.Index) == int(bit(!qualifier.IsNil())) && stable(names)
	if c := p.casts[p.pc(i)]; cacheable && c.from == v.Shape() && c.qualifier == qualifier.P {
		return value.Cast(c.to, v)
	}
	var name *ctype.Type
	if in.Op == compile.TypeKnown {
		name, err = declare.Innermost(m.World, o)
	} else {
		name, err = declare.TypeName(m.World, o, args)
	}
	if err != nil || in.Op == compile.TypeName {
		return value.Ctype(name), err
	}
	t, err := target.Define(names, name)
	switch {
	case err != nil:
		return value.Nil, err
	case in.Op == compile.TypeKnown:
		return m.Bool(t != nil), nil
	case t == nil:
		return value.Nil, target.NoType(names, name)
	case in.Op == compile.LookType:
		return value.Ctype(t), nil
	case in.Op == compile.ContainerOf:
		return value.ContainerOf(v, t, o.Field)
	}
	result, err := value.Cast(t, v)
	if err == nil && cacheable {
		if p.casts == nil {
			p.casts = map[int]castCache{}
		}
		if p.casts[p.pc(i)] = (castCache{v.Shape(), qualifier.P, t}); qualifier.IsNil() {
			i.cast(v, result)
		}
	}
	return result, err
}

// stable reports whether a name space, asked again for a type, gives the same answer and has no side effect.
func stable(names target.Names) bool {
	_, scripted := names.(value.Scripted)
	return !scripted
}
