package cexpr

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An Env is where an expression is evaluated: a frame.
type Env interface {
	target.Memory
	LookSym(name string) (*target.Symbol, error)
}

// An Observer is an Env that wants to know whose members are used.
type Observer interface {
	ObserveObject(t *ctype.Type, addr uint64)
}

// Object evaluates an expression that IsObject.
func (e *Expr) Object(env Env) (o target.Object, err error) {
	switch e.Op {
	case Var:
		s, err := env.LookSym(e.Name)
		if err != nil || s == nil {
			return o, cmp.Or(err, errors.New("undefined symbol: "+e.Name))
		}
		return s.Object, s.Missing
	case String:
		return target.Object{Type: e.Type, Held: &target.Bytes{Data: append([]byte(e.Name), 0)}}, nil
	case Library:
		o, err = e.library(env)
	case Execute:
		o, err = e.execute(env)
	case Deref:
		if o.Addr, err = e.A.Value(env); err != nil {
			o, err = e.A.implied(env, err)
		}
	case Member:
		if o, err = e.A.Object(env); err == nil {
			if observer, ok := env.(Observer); ok && o.Held == nil {
				observer.ObserveObject(o.Type, o.Addr)
			}
			o.Addr, err = e.Field.Address(o.Addr, o.In(env).Read)
		}
	default:
		var i uint64
		if o, err = e.A.Object(env); err == nil {
			i, err = e.B.Value(env)
		}
		o.Addr += i * e.Bits
	}
	o.Type = e.Type
	return o, err
}

// implied returns what pointer e would point at, had it not been optimised away with the given error.
func (e *Expr) implied(env Env, failure error) (target.Object, error) {
	base, index := e, uint64(0)
	if e.Op == Binary && e.Plan.Op == ctype.Add {
		var err error
		if index, err = e.B.Value(env); err != nil {
			return target.Object{}, err
		}
		base = e.A
	}
	o, ok := target.Implied(failure, base.Type.Strip())
	if !ok || base.Op != Load {
		return o, failure
	} else if _, err := base.A.Object(env); err != nil { // the failure was that of another pointer
		return o, err
	}
	size, err := base.Type.Stride()
	o.Addr += index * uint64(size)
	return o, err
}

func (e *Expr) rep() ctype.Rep { return e.Type.Strip().Rep }

func (e *Expr) holds(env Env) (bool, error) {
	v, err := e.Value(env)
	return !ctype.IsZero(v, e.rep()), err
}

func truth(b bool, err error) (uint64, error) {
	if b {
		return 1, err
	}
	return 0, err
}

// Value evaluates an expression that gives a scalar.
func (e *Expr) Value(env Env) (uint64, error) {
	switch e.Op {
	case Const:
		return e.Bits, nil
	case Not, And, Or, Cond:
		return e.logic(env)
	case Call, Order:
		return e.call(env)
	case Invoke:
		return e.invoke(env)
	}
	if e.A.IsObject() {
		o, err := e.A.Object(env)
		if err != nil {
			return 0, err
		}
		return e.onObject(env, o)
	}
	x, err := e.A.Value(env)
	switch {
	case err != nil:
		return 0, err
	case e.Op == Convert:
		return ctype.Convert(x, e.A.rep(), e.Type.Strip()), nil
	case e.Op == Negate:
		return ctype.Negate(x, e.rep()), nil
	case e.Op == Complement:
		return ctype.Complement(x, e.rep())
	}
	y, err := e.B.Value(env)
	if err != nil || e.Op == Comma {
		return y, err
	}
	if e.Op == Checked {
		return e.checked(x, y)
	}
	return e.Plan.Apply(x, y)
}

func (e *Expr) logic(env Env) (uint64, error) {
	first, err := e.A.holds(env)
	switch {
	case err != nil || e.Op == Not:
		return truth(!first, err)
	case e.Op == Cond && first:
		return e.B.Value(env)
	case e.Op == Cond:
		return e.C.Value(env)
	case first == (e.Op == Or):
		return truth(first, nil)
	}
	return truth(e.B.holds(env))
}

// onObject carries out the operations whose first operand is the object o.
func (e *Expr) onObject(env Env, o target.Object) (uint64, error) {
	mem, t := o.In(env), o.Type.Strip()
	switch e.Op {
	case Load:
		v, err := target.Load(mem, t, o.Addr)
		if err != nil && o.Held != nil && e.A.Op == Var {
			err = fmt.Errorf("cannot read %s: %w", e.A.Name, err)
		}
		return v, err
	case Address:
		if o.Held != nil {
			return 0, errors.New("the value has no address: the compiler keeps it in registers or computes it")
		}
		return e.rep().Wrap(o.Addr), nil
	case Convert:
		p := make([]byte, t.Size)
		if err := mem.Read(o.Addr, p); err != nil {
			return 0, err
		}
		return t.Narrow(p, e.Type.Strip())
	}
	v, err := e.B.Value(env)
	var old uint64
	if e.Op == Update && err == nil {
		if old, err = target.Load(mem, t, o.Addr); err == nil {
			v, err = e.Plan.Apply(old, v)
			v = ctype.Convert(v, e.Plan.Rep, target.StoredAs(t))
		}
	}
	if err != nil {
		return 0, err
	}
	if v, err = target.Store(mem, t, o.Addr, v); e.Bits != 0 {
		v = old
	}
	return v, err
}

// maxString bounds what strlen and strcmp read.
const maxString = 1 << 30

func (e *Expr) text(env Env, limit uint64) ([]byte, error) {
	if e.Op == String {
		s, _, _ := bytes.Cut([]byte(e.Name), []byte{0})
		return s[:min(uint64(len(s)), limit)], nil
	}
	if e.Op == Text {
		o, err := e.A.Object(env)
		if err != nil {
			return nil, err
		}
		return e.Layout.Text(env, o, limit)
	}
	addr, err := e.Value(env)
	if err != nil {
		return nil, err
	}
	return target.CString(env, addr, int(min(limit, maxString)))
}

func (e *Expr) call(env Env) (_ uint64, err error) {
	limit := uint64(maxString)
	if e.C != nil {
		if limit, err = e.C.Value(env); err != nil {
			return 0, err
		}
	}
	a, err := e.A.text(env, limit)
	if err != nil || e.B == nil {
		return uint64(len(a)), err
	}
	b, err := e.B.text(env, limit)
	return uint64(bytes.Compare(a, b)), err
}

// Eval evaluates any expression. It gives an object, unread, if the
// expression IsObject, and otherwise a scalar with its bits in Addr.
func (e *Expr) Eval(env Env) (o target.Object, scalar bool, err error) {
	if !e.IsObject() {
		o.Addr, err = e.Value(env)
		o.Type = e.Type
		return o, true, err
	}
	o, err = e.Object(env)
	return o, false, err
}
