package interp

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

type unpacker struct {
	*Interp
	parcel
	made   []any
	protos map[*compile.Func]*proto
}

// Unpack returns the value that Pack was given. With define set, it also defines the top-level variables that came with it.
func (m *Interp) Unpack(data []byte, define bool) (Value, error) {
	u := &unpacker{Interp: m, protos: map[*compile.Func]*proto{}}
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&u.parcel); err != nil {
		return value.Nil, err
	}
	u.made = make([]any, len(u.Items))
	for name, n := range u.parcel.Globals {
		if define {
			m.Define(name, u.value(n), false)
		}
	}
	for name, what := range u.Unsent {
		if define && !m.Exists(name) {
			m.DefineLazily(name, false, func() (Value, error) {
				return value.Nil, fmt.Errorf("%s is %s, which cannot be sent to a rank", name, what)
			})
		}
	}
	return u.value(u.Root), nil
}

func part[T any](u *unpacker, n int) T {
	thing, _ := u.get(n).(T) // item 0 is nothing
	return thing
}

func (u *unpacker) value(n int) Value { return part[Value](u, n) }

// get makes an item, once. One that can be part of a cycle is noted before its parts are made.
func (u *unpacker) get(n int) any {
	if u.made[n] != nil {
		return u.made[n]
	}
	it := &u.Items[n]
	var pos syntax.Pos
	if it.Line != 0 {
		pos = syntax.At(it.File, it.Line)
	}
	switch it.Is {
	case aValue, aRecord:
		u.makeValue(n)
	case aRecordType:
		var fields []string
		for _, field := range it.Parts {
			fields = append(fields, u.Items[field].Text)
		}
		u.made[n] = u.sharedRecordType(it.Text, fields, nil)
	case aRecordProc:
		u.made[n] = RecordProc(RecordRole(it.Kind), part[*value.RecordType](u, it.Parts[0]))
	case aBox:
		b := &box{Header: value.Header{Kind: value.KInternal}}
		u.made[n] = b
		b.v = u.value(it.Parts[0])
	case aName:
		return it.Text
	case aNumber:
		return *cmp.Or(it.Number, new(syntax.Number))
	case aString:
		return syntax.String(it.Text)
	case aCid:
		return syntax.Cid(it.Text)
	case aFunc:
		f := &compile.Func{Name: it.Text, Params: it.Ints[0], Regs: it.Ints[1], Variadic: it.Ints[2] != 0, Shared: it.Ints[3:], Captures: it.Captures}
		u.made[n] = f
		for _, i := range it.Parts {
			f.Code = append(f.Code, part[compile.Instr](u, i))
		}
	case anInstr:
		return compile.Instr{Op: compile.Op(it.Kind), Sub: uint8(it.Ints[0]), Flag: it.Ints[1] != 0, A: it.Ints[2], B: it.Ints[3], C: it.Ints[4], Aux: u.get(it.Parts[0]), Pos: pos}
	case aNode:
		node := &syntax.Node{Kind: syntax.Kind(it.Kind)}
		u.made[n] = node
		node.SetPos(pos)
		node.Val = u.get(it.Parts[0])
		for i := range node.Kid {
			node.Kid[i] = part[*syntax.Node](u, it.Parts[1+i])
		}
	case someOperands:
		o := &compile.Operands{Field: it.Text, Index: map[*syntax.Node]int{}}
		u.made[n] = o
		o.Node = part[*syntax.Node](u, it.Parts[0])
		for i, position := range it.Ints {
			o.Index[part[*syntax.Node](u, it.Parts[1+i])] = position
		}
	case anEnumerator:
		e := &compile.Enumerator{Steps: int(it.N)}
		u.made[n] = e
		e.Init, e.In = part[*syntax.Node](u, it.Parts[0]), part[*compile.Operands](u, it.Parts[1])
	case aPattern:
		u.made[n] = &compile.Pattern{Node: part[*syntax.Node](u, it.Parts[0]), Vars: it.Names}
	}
	return u.made[n]
}

func (u *unpacker) makeValue(n int) {
	it := &u.Items[n]
	switch kind := value.Kind(it.Kind); kind {
	case value.KCvalue:
		u.made[n] = u.Literal(ctype.Base(it.Ints[0]), it.N)
	case value.KString:
		u.made[n] = value.String(it.Text)
	case value.KCid:
		u.made[n] = u.Cid(it.Text)
	case value.KList, value.KVector:
		items := make([]Value, len(it.Parts))
		if u.made[n] = value.NewList(items).Value(); kind == value.KVector {
			u.made[n] = value.NewVector(items).Value()
		}
		for i, element := range it.Parts {
			items[i] = u.value(element)
		}
	case value.KPair, value.KRange:
		v := value.NewPair(value.Nil, value.Nil)
		u.made[n], v.Pair().Kind = v, kind
		v.Pair().Car, v.Pair().Cdr = u.value(it.Parts[0]), u.value(it.Parts[1])
	case value.KTable:
		t := value.NewTable()
		if it.Is == aRecord {
			t = value.NewRecord(part[*value.RecordType](u, it.Ints[0]).Instance.Record)
		}
		u.made[n], t.Rule = t.Value(), value.Rule(it.N)
		t.Default = u.value(it.Parts[0])
		for i := 1; i < len(it.Parts); i += 2 {
			t.Set(u.value(it.Parts[i]), u.value(it.Parts[i+1]))
		}
	case value.KClosure:
		f := part[*compile.Func](u, it.Parts[0])
		if u.protos[f] == nil {
			u.protos[f] = u.load(f)
		}
		c := u.protos[f].close(make([]*box, len(it.Parts)-1))
		u.made[n] = c.Value()
		for i := range c.free {
			c.free[i] = part[*box](u, it.Parts[1+i])
		}
	case value.KSyntax:
		u.made[n] = value.Syntax(part[*syntax.Node](u, it.Parts[0]))
	case value.KNative:
		u.made[n], _ = u.Global(u.Intern(it.Text)) // it is a built-in of this build
	}
}
