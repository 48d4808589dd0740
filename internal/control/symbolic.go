package control

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/term"
)

// lower returns the term that gives an expression's value whenever a thread is at a place.
func (t *Target) lower(e *cexpr.Expr, place *debuginfo.Place) (*term.Term, error) {
	return e.Lower(func(name string) (l term.Location, err error) {
		v, err := place.Variable(name)
		switch r, named := place.NamedRegister(name); {
		case v == nil && named != nil && r.Number != place.Program.Arch.ThreadPointer: // a patch has only the word that the thread pointer points at
			return term.Location{Value: term.Reg(r.Number)}, err
		case err != nil || v == nil || v.InBlock || v.Member != nil:
			return l, errors.Join(err, fmt.Errorf("%s is not a plain variable", name))
		case v.Missing != nil:
			return l, v.Missing
		case v.Fixed:
			return term.Location{Address: term.Of(v.Addr)}, nil
		case place.Doubt(v.Entry) != nil:
			return l, fmt.Errorf("%s: %w", name, place.Doubt(v.Entry))
		case variablyModified(v.Type):
			return l, fmt.Errorf("%s has a variable length", name)
		}
		if l, err = v.Entry.SymbolicLocation(&anyFrame{t, place, v.Module}, place.PC-v.Module.Bias, place.AtEntry()); err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return l, err
	})
}

func variablyModified(t *ctype.Type) bool {
	if t = t.Strip(); t.Kind == ctype.Array {
		return t.Len == ctype.Unknown || variablyModified(t.Sub)
	}
	return t.Kind == ctype.Ptr && variablyModified(t.Sub)
}

// anyFrame stands for every innermost frame at a place, as one module's DWARF expressions see it.
type anyFrame struct {
	target *Target
	place  *debuginfo.Place
	home   *debuginfo.Module
}

func (f *anyFrame) Bias() uint64 { return f.home.Bias }

func (f *anyFrame) CFA() (*term.Term, error) {
	row, err := f.place.Module.Frames().Row(f.place.PC - f.place.Module.Bias)
	if err != nil {
		return nil, err
	}
	if rule := row.CFARule; rule.Kind == unwind.FromRegister {
		return term.Reg(rule.Register).Plus(uint64(rule.Offset)), nil
	}
	l, err := dwarf.Expr{Code: row.CFARule.Expr}.Symbolic(baseless{f})
	if err == nil && l.Address == nil {
		err = dwarf.ErrIntricate
	}
	return l.Address, err
}

func (f *anyFrame) FrameBase() (*term.Term, error) {
	base := f.place.Function().Attr(dwarf.AttrFrameBase).ExprAt(f.place.PC-f.Bias(), f.place.AtEntry())
	l, err := base.Symbolic(framed{f})
	if l.Address == nil {
		return l.Value, err
	}
	return l.Address, err
}

// framed and baseless keep a frame base or a frame address from being defined by itself.
type framed struct{ *anyFrame }

func (framed) FrameBase() (*term.Term, error) { return nil, dwarf.ErrIntricate }

type baseless struct{ *anyFrame }

func (baseless) FrameBase() (*term.Term, error) { return nil, dwarf.ErrIntricate }
func (baseless) CFA() (*term.Term, error)       { return nil, dwarf.ErrIntricate }

func (f *anyFrame) EntryValue(register int) (*term.Term, error) {
	if !f.place.AtEntry() {
		return nil, dwarf.ErrIntricate
	}
	return term.Reg(register), nil
}

// ThreadBlock knows the executable's block, which is as far from every thread's pointer.
func (f *anyFrame) ThreadBlock() (*term.Term, error) {
	t := f.target
	top, err := t.Top(nil)
	if err != nil || f.home != t.Program.Modules()[0] {
		return nil, errors.Join(err, errors.New("it is a library's thread-local"))
	}
	block, err := t.ThreadBlock(top.Thread, f.home)
	pointer := t.Program.Arch.ThreadPointer
	return term.Reg(pointer).Plus(block - top.regs.Values[pointer]), err
}
