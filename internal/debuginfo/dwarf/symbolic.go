package dwarf

import (
	"errors"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/term"
)

// A Symbolic is a Frame that does not exist yet: it answers with terms.
type Symbolic interface {
	Bias() uint64
	CFA() (*term.Term, error)
	FrameBase() (*term.Term, error)
	ThreadBlock() (*term.Term, error)
	EntryValue(register int) (*term.Term, error)
}

// ErrIntricate is the error for a location that has no term.
var ErrIntricate = errors.New("its location is too intricate")

// SymbolicLocation is Location for every time that a little-endian 64-bit program is at pc.
func (e Entry) SymbolicLocation(f Symbolic, pc uint64, atEntry bool) (term.Location, error) {
	v := e.Attr(AttrLocation)
	if !v.Present() {
		if constant := e.Inherited(AttrConstValue); constant.IsConstant() {
			return term.Location{Value: term.Of(constant.N)}, nil
		}
		v = e.Inherited(AttrLocation)
	}
	return v.ExprAt(pc, atEntry).Symbolic(f)
}

// Symbolic is Locate for an expression with no branches, pieces or typed operations.
func (x Expr) Symbolic(f Symbolic) (term.Location, error) {
	if len(x.Code) == 0 {
		return term.Location{}, ErrOptimisedOut
	}
	if n, ok := x.Register(); ok && x.Code[0] != opRegvalType && x.Code[0] != opGNURegvalType {
		return term.Location{Value: term.Reg(n)}, nil
	}
	s := symbolic{r: Reader{Data: x.Code}, unit: x.unit, f: f}
	for s.r.More() && s.err == nil {
		op := s.r.Byte()
		if op == opStackValue && !s.r.More() {
			v := s.pop()
			return term.Location{Value: v}, s.err
		}
		v := s.step(op)
		s.stack = append(s.stack, v)
	}
	v := s.pop()
	return term.Location{Address: v}, s.err
}

type symbolic struct {
	r     Reader
	unit  *Unit
	f     Symbolic
	stack []*term.Term
	err   error
}

func (s *symbolic) check(t *term.Term, err error) *term.Term {
	if err != nil {
		s.err, t = err, term.Of(0)
	}
	return t
}

func (s *symbolic) pop() (t *term.Term) {
	if len(s.stack) == 0 || s.r.Bad {
		return s.check(nil, errExpr)
	}
	t, s.stack = s.stack[len(s.stack)-1], s.stack[:len(s.stack)-1]
	return t
}

// step returns what one operation leaves on the stack.
func (s *symbolic) step(op byte) *term.Term {
	r := &s.r
	switch c, binary := binaryOps[op]; {
	case op >= opLit0 && op < opReg0:
		return term.Of(uint64(op - opLit0))
	case op >= opBreg0 && op < opRegx:
		return term.Reg(int(op - opBreg0)).Plus(uint64(r.SLEB()))
	case op >= opConst1u && op <= opConst8s:
		size := 1 << ((op - opConst1u) / 2)
		return term.Of(ctype.IntRep(size, op&1 != 0, false).Wrap(r.Uint(size)))
	case binary:
		y, x := s.pop(), s.pop()
		if c.Shifts() && (y.Kind != term.Const || y.N > 63) {
			return s.check(nil, ErrIntricate)
		}
		if op == opMod || op == opShr {
			return x.Unsigned(c, y)
		}
		return x.Signed(c, y)
	}
	return s.other(op)
}

func (s *symbolic) other(op byte) *term.Term {
	switch r := &s.r; op {
	case opConstu:
		return term.Of(r.ULEB())
	case opConsts:
		return term.Of(uint64(r.SLEB()))
	case opAddr:
		return term.Of(r.Uint(8) + s.f.Bias())
	case opPlusUconst:
		return s.pop().Plus(r.ULEB())
	case opNeg:
		return term.Of(0).Signed(ctype.Sub, s.pop())
	case opNot:
		return term.Of(1<<64-1).Signed(ctype.Xor, s.pop())
	case opDeref:
		return s.pop().At(ctype.U64LE)
	case opDerefSize:
		if rep := ctype.IntRep(int(r.Byte()), false, false); rep != ctype.NoRep {
			return s.pop().At(rep)
		}
	case opFbreg:
		return s.check(s.f.FrameBase()).Plus(uint64(r.SLEB()))
	case opCFA:
		return s.check(s.f.CFA())
	case opTLSAddress, opGNUTLSAddress:
		if v := s.pop(); v.Kind == term.Const {
			offset, err := s.unit.threadOffset(v.N)
			return s.check(s.check(s.f.ThreadBlock()).Plus(offset), err)
		}
	case opEntryValue, opGNUEntryValue:
		if inner := (Expr{r.Bytes(r.ULEB()), s.unit}); len(inner.Code) == 1 {
			if n, ok := inner.Register(); ok {
				return s.check(s.f.EntryValue(n))
			}
		}
	}
	return s.check(nil, ErrIntricate)
}
