package cexpr

import "github.com/cqct/cqct/internal/ctype"

// referent sees through a C++ reference.
func (c checker) referent(e *Expr) *Expr {
	if t := e.Type.Strip(); t.Reference {
		return &Expr{Op: Deref, Type: t.Sub, A: &Expr{Op: Load, Type: t, A: e}}
	}
	return e
}

func (c checker) member(e *Expr, f ctype.Field) *Expr {
	if f.Static != "" {
		return c.name(f.Static)
	}
	return c.referent(&Expr{Op: Member, Type: f.Type, A: e, Field: f})
}

// base finds, for two pointer types, where the class of the second is in that of the first.
func base(derived, base *ctype.Type) (ctype.Field, bool) {
	if derived, base = derived.Strip(), base.Strip(); derived.Kind != ctype.Ptr || base.Kind != ctype.Ptr {
		return ctype.Field{}, false
	}
	return derived.Sub.BaseClass(base.Sub)
}

// moved returns the pointer to member f of *e as a t, or null if e is.
func (c checker) moved(e *Expr, f ctype.Field, t *ctype.Type) *Expr {
	if f.Off == 0 && !f.NoOff {
		return e
	}
	inner := &Expr{Op: Member, Type: t.Strip().Sub, A: c.deref(e), Field: f}
	return &Expr{Op: Cond, Type: t, A: e, B: &Expr{Op: Address, Type: t, A: inner}, C: &Expr{Op: Const, Type: t}}
}

// upcast moves pointer e to the base class that type t points at, if that is one.
func (c checker) upcast(e *Expr, t *ctype.Type) *Expr {
	if f, ok := base(e.Type, t); ok {
		return c.moved(e, f, t)
	}
	return e
}

// downcast moves pointer e to the derived class that type t points at, if that is one.
func (c checker) downcast(e *Expr, t *ctype.Type) *Expr {
	f, ok := base(t, e.Type)
	if !ok {
		return e
	}
	return c.moved(e, must(f.Reversed(t.Strip().Sub)), t)
}
