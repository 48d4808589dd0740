package interp

import (
	"errors"
	"unsafe"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

func (m *Interp) closure() *closure { return (*closure)(unsafe.Pointer(m.stack[m.base-1].P)) }

// slow carries out instruction i, which the inner loop left. m.ip is past it.
func (m *Interp) slow(i *instr) (err error) {
	switch i.op {
	case opCallGlobal:
		f, err := m.Global((*value.Cid)(unsafe.Pointer(i.tr)))
		if err != nil {
			return err
		}
		m.stack[m.slot()] = f
		return m.call(int(i.b))
	case opCall, opTailCall:
		return m.call(int(i.b))
	case opTableGet, opTableSet:
		if r := unsafe.Pointer(&m.stack[m.base]); reg(r, i.b).Kind() == value.KTable {
			if t := reg(r, i.b).Table(); t.View == nil && i.op == opTableSet && t.Room() == nil {
				t.Set(*reg(r, i.c), *reg(r, i.a))
				return nil
			} else if i.op == opTableGet && t.View == nil && t.Default.IsNil() && t.Private == nil {
				*reg(r, i.a), _ = t.Get(*reg(r, i.c))
				return nil
			}
		}
	case opString, opGuard:
		return m.stringLiteral(i)
	case opStep:
		return m.step()
	case opReturn:
		v := m.stack[m.base+int(i.a/valueSize)]
		m.pop()
		m.stack[m.slot()] = v
		return nil
	}
	p := m.closure().proto
	in := &p.Code[p.pc(i)]
	r := m.stack[m.base:] // good only until something calls back into the machine
	var v Value
	switch in.Op {
	case compile.JumpTrue:
		holds, err := r[in.A].Truth()
		m.branch(i, err == nil && holds == in.Flag)
		return err
	case compile.JumpCmp:
		v, err = m.binary(i, in, r[in.A], r[in.B])
		m.branch(i, err == nil && (v.N != 0) == in.Flag)
		return err
	case compile.JumpCmpK:
		v, err = m.binary(i, in, r[in.A], in.Aux.(Value))
		m.branch(i, err == nil && (v.N != 0) == in.Flag)
		return err
	case compile.Binary:
		v, err = m.binary(i, in, r[in.B], r[in.C])
	case compile.BinaryK:
		v, err = m.binary(i, in, r[in.B], in.Aux.(Value))
	case compile.Unary:
		v, err = m.unary(syntax.Kind(in.Sub), r[in.B])
	case compile.GetGlobal:
		v, err = m.Global(in.Aux.(*value.Cid))
	case compile.Box:
		v = (&box{value.Header{Kind: value.KInternal}, r[in.A]}).Value()
	case compile.Closure:
		v = m.makeClosure(p, in.Aux.(*compile.Func))
	case compile.Raise:
		return errors.New(in.Aux.(string))
	case compile.Dot, compile.Arrow, compile.Index, compile.Deref, compile.Tick:
		if v, err = m.access(i, in, r); err == nil && !in.Flag {
			v, err = value.Load(v)
		}
	case compile.Load:
		v, err = value.Load(r[in.B])
	case compile.Peek:
		v, err = value.Peek(r[in.B])
	case compile.Store:
		v, err = value.Store(r[in.B], r[in.A])
	case compile.SetDot:
		v, err = value.SetDot(r[in.B], in.Aux.(*value.Cid), r[in.A])
	case compile.SetIndex:
		m.element(i, in, r[in.B], r[in.C])
		v, err = m.SetIndex(r[in.B], r[in.C], r[in.A])
	case compile.Element:
		v, err = m.Get(r[in.B], m.Int(in.C))
	case compile.Address:
		v, err = value.Address(r[in.B], in.Flag)
	default:
		v, err = m.construct(i, in, r)
	}
	if err == nil {
		m.stack[m.base+in.A] = v
	}
	return err
}

// stringLiteral makes a fresh copy, unless it is only the format of a built-in that is called next.
func (m *Interp) stringLiteral(i *instr) error {
	r, next := &m.stack[m.base+int(i.a/valueSize)], m.ip
	if next.op == opCallGlobal {
		f := (*value.Cid)(unsafe.Pointer(next.tr)).Global
		if b := Declaration(f); b != nil && b.takesFormat(int((i.a-next.a)/valueSize)-1) {
			*r, m.ip = i.tr.Value(), next.plus(instrSize)
			if b.guard {
				i.op, i.ta = opGuard, f.P
			}
			m.stack[m.slot()] = f
			return m.call(int(next.b))
		}
	}
	*r = value.String(i.tr.Value().Str().Bytes)
	return nil
}

func (m *Interp) branch(i *instr, taken bool) {
	if taken {
		m.ip = i.plus(i.c)
		m.fuel--
	}
}

func (m *Interp) binary(i *instr, in *compile.Instr, x, y Value) (Value, error) {
	if x.Kind() != value.KCvalue || y.Kind() != value.KCvalue {
		return m.Binary(ctype.Op(in.Sub), x, y)
	}
	o, err := m.Operation(ctype.Op(in.Sub), x.Shape(), y.Shape())
	if err != nil {
		return value.Nil, err
	}
	i.binary(in, o, y.N)
	return o.Apply(x.N, y.N)
}

func (m *Interp) unary(op syntax.Kind, x Value) (Value, error) {
	switch op {
	case syntax.Uminus:
		return value.Negate(x)
	case syntax.Utwiddle:
		return value.Complement(x)
	}
	holds, err := x.Truth()
	return m.Bool(!holds), err
}

// access finds an element, a field or an lvalue.
func (m *Interp) access(i *instr, in *compile.Instr, r []Value) (place Value, err error) {
	x := r[in.B]
	switch in.Op {
	case compile.Tick:
		return value.Tick(x, in.Aux.(string), in.Sub != 0)
	case compile.Index:
		y := r[in.C]
		m.element(i, in, x, y)
		return m.Index(x, y)
	case compile.Dot:
		place, err = m.Dot(x, in.Aux.(*value.Cid))
	case compile.Arrow:
		place, err = m.Through(x, in.Aux.(*value.Cid))
	default:
		place, err = value.Deref(x)
	}
	if err == nil {
		i.member(in, x, place)
	}
	return place, err
}

func (m *Interp) makeClosure(outer *proto, f *compile.Func) Value {
	p := outer.inner[f]
	if p == nil {
		if p = m.load(f); outer.inner == nil {
			outer.inner = map[*compile.Func]*proto{}
		}
		outer.inner[f] = p
	}
	free := make([]*box, len(f.Captures))
	for n, c := range f.Captures {
		if c.Captured {
			free[n] = m.closure().free[c.Index]
		} else {
			free[n] = (*box)(unsafe.Pointer(m.stack[m.base+c.Index].P))
		}
	}
	return p.close(free).Value()
}
