package compile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/syntax"
)

// A locator turns where the debug info says that a variable is into an expression.
type locator struct {
	*checker
	at       syntax.Pos
	module   *debuginfo.Module
	subject  *debuginfo.Variable
	nested   bool
	indirect bool // it follows an implicit pointer
}

// A piece is some bytes of a variable: in memory at e, or else e itself.
type piece struct {
	e    *ir.Expr
	mem  bool
	size int64
	err  error // why they cannot be read

	// pointee is set for a pointer that has no value, though what it points at is known. It is the address of a copy.
	pointee *ir.Expr
}

func constantPieces(data []byte) (pieces []piece) {
	for word := range slices.Chunk(data, 8) {
		pieces = append(pieces, piece{e: ir.Int(int64(ctype.Uint(word, false))), size: int64(len(word))})
	}
	return pieces
}

var (
	errUnreadable = errors.New("kept in a way that a probe cannot follow")
	errWithCaller = fmt.Errorf("%w: only the caller's frame has it", dwarf.ErrOptimisedOut)
)

func (l *locator) variable(v *debuginfo.Variable) (val, error) {
	s := l.site
	switch {
	case v.Missing != nil:
		return val{}, v.Missing
	case v.Fixed && v.Type.Kind == ctype.Const:
		return val{t: v.Type.Sub, e: ir.Int(int64(v.Addr))}, nil
	case v.Fixed:
		return val{t: v.Type, e: l.moved(l.at, v.Module, v.Addr), mem: true}, nil
	case v.Member != nil:
		out := l.located(l.at, v.Member.This)
		for _, f := range v.Member.Path {
			out = l.field(l.at, l.deref(l.at, out), f)
		}
		return out, nil
	case s.Module == nil:
		return val{}, errors.New("local to a thread, which a probe cannot follow")
	}
	location, constant := v.Entry.Attr(dwarf.AttrLocation), v.Entry.Inherited(dwarf.AttrConstValue)
	atEntry := s.Entry == s.PC && !s.Returns
	doubt := s.Place().Doubt(v.Entry)
	var pieces []piece
	var err error
	switch {
	case constant.IsConstant():
		pieces = []piece{{e: ir.Int(int64(constant.N))}}
	case s.Returns && !location.IsList():
		err = errors.New("gone when its function returns; keep it at entry in a thread's variable")
	case constant.Block != nil:
		pieces = constantPieces(constant.Block)
	case doubt != nil && !errors.Is(doubt, debuginfo.ErrUnstored):
		err = fmt.Errorf("unknown: %w", doubt)
	case doubt != nil:
		pieces, err = l.passed(v) // the prologue has yet to put it where the debug info says
	case s.Entry != 0 && v.Entry.Tag() == dwarf.TagVariable && location.InFrame():
		err = errors.New("not yet set when its function is entered")
	default:
		pieces, err = l.run(location.ExprAt(s.PC-s.Module.Bias, atEntry))
		// gcc leaves out members of a struct that came in registers.
		if atEntry && location.IsList() && (err != nil || slices.ContainsFunc(pieces, func(p piece) bool { return p.err != nil })) {
			if passed, unknown := l.passed(v); unknown == nil {
				pieces, err = passed, nil
			}
		}
	}
	if err != nil {
		return val{}, err
	}
	return l.assemble(v.Type, pieces)
}

// unreadable returns a t whose every use is a fault.
func (l *locator) unreadable(t *ctype.Type, why error) val {
	if l.subject.Missing == nil {
		why = fmt.Errorf("%s is %w", l.subject.Name, why)
	}
	return val{t: t, mem: true, e: l.fault(l.at, ir.Unknown, ir.Int(0), why.Error())}
}

// passed finds a parameter by the calling convention.
func (l *locator) passed(v *debuginfo.Variable) (pieces []piece, err error) {
	args, standard := l.site.Place().Passed()
	i := slices.IndexFunc(args, func(a debuginfo.Argument) bool { return a.Parameter == v.Entry })
	if !standard || i < 0 || l.site.PC != l.site.Entry {
		return nil, fmt.Errorf("unknown here: %w", cmp.Or(l.site.Place().Doubt(v.Entry), dwarf.ErrOptimisedOut))
	}
	a := l.module.File.Arch
	for _, slot := range args[i].Slots {
		p := piece{size: int64(slot.Size), mem: slot.Register == arch.Stack}
		if p.mem {
			p.e, p.err = l.register(uint64(a.SP))
			p.e = add(p.e, int64(a.ABI.Ptr+slot.Offset))
		} else {
			p.e, p.err = l.register(uint64(slot.Register))
		}
		pieces = append(pieces, p)
	}
	if args[i].Indirect {
		address := pieces[0].e
		if pieces[0].mem {
			address = l.op(l.at, ir.Peek, int64(a.ABI.Ptr), address)
		}
		pieces = []piece{{e: address, mem: true}}
	}
	return pieces, nil
}

// slice returns the pieces that hold some bytes of a value.
func slice(pieces []piece, offset, size int64) (part []piece) {
	for _, p := range pieces {
		if offset < p.size && size > 0 {
			q := piece{mem: p.mem, size: min(p.size-offset, size), err: p.err}
			if p.err == nil && p.mem {
				q.e = add(p.e, offset)
			} else if p.err == nil {
				q.e = ir.Calc(ctype.Shr, false, p.e, ir.Int(8*offset))
			}
			if q.size == p.size {
				q.pointee = p.pointee
			}
			part, size = append(part, q), size-q.size
		}
		offset = max(offset-p.size, 0)
	}
	if size > 0 {
		part = append(part, piece{size: size, err: dwarf.ErrOptimisedOut})
	}
	return part
}

// partial returns an aggregate of which only some pieces can be read.
func (l *locator) partial(t *ctype.Type, pieces []piece, why error) val {
	out := l.unreadable(t, why)
	out.members = func(f ctype.Field) val {
		stored := f.Type
		if f.Type.Kind == ctype.Bitfield {
			stored = ctype.ArrayOf(l.model.Bases[ctype.Char], int64(f.Type.Pos+f.Type.Width+7)/8)
		}
		size, _ := stored.Sizeof() // assemble reports it
		member, err := l.assemble(stored, slice(pieces, f.Off, size))
		if err != nil {
			return l.unreadable(f.Type, err)
		}
		member.t = f.Type
		return member
	}
	return out
}

func (l *locator) assemble(t *ctype.Type, pieces []piece) (val, error) {
	size, err := t.Sizeof()
	if err == nil && len(pieces) > 0 && pieces[0].size != 0 {
		pieces = slice(pieces, 0, size)
	}
	missing := slices.IndexFunc(pieces, func(p piece) bool { return p.err != nil })
	switch {
	case len(pieces) == 1 && pieces[0].pointee != nil && isPointer(t):
		out := l.unreadable(t, dwarf.ErrImplicitPointer)
		out.pointee = pieces[0].pointee
		return out, nil
	case missing >= 0 && t.Strip().IsAggregate() && pieces[0].size != 0:
		return l.partial(t, pieces, fmt.Errorf("partly %w", pieces[missing].err)), nil
	case missing >= 0:
		return val{}, pieces[missing].err
	case len(pieces) == 1 && pieces[0].mem && (pieces[0].size == 0 || pieces[0].size >= size):
		return val{t: t, e: pieces[0].e, mem: true}, nil
	case len(pieces) == 1 && isScalar(t) && (pieces[0].size == 0 || pieces[0].size >= size):
		return val{t: t, e: wrap(pieces[0].e, t)}, nil
	case err != nil || size > maxObject-8:
		return val{}, errUnreadable
	}
	room := l.temporary(l.at, ctype.ArrayOf(l.model.Bases[ctype.Char], size+8))
	var steps []*ir.Expr
	var offset int64
	for _, p := range pieces {
		if p.size == 0 {
			p.size = size
		}
		switch {
		case offset+p.size > size || !p.mem && p.size > 8:
			return val{}, errUnreadable
		case p.mem:
			steps = append(steps, l.op(l.at, ir.Copy, p.size, add(room.e, offset), p.e, ir.Int(p.size)))
		default:
			steps = append(steps, l.op(l.at, ir.Poke, 8, add(room.e, offset), p.e))
		}
		offset += p.size
	}
	return val{t: t, e: ir.Sequence(append(steps, room.e)...), mem: true}, nil
}

// pointee returns the address of a copy of what an implicit pointer points at, or nil.
func (l *locator) pointee(referent dwarf.Entry, offset int64) *ir.Expr {
	if l.indirect || !referent.Valid() {
		return nil
	}
	inner := *l
	inner.indirect = true
	pieces, err := inner.run(referent.Attr(dwarf.AttrLocation).ExprAt(l.site.PC-l.module.Bias, l.site.PC == l.site.Entry))
	if err != nil {
		return nil
	}
	var size int64
	for _, p := range pieces {
		size += p.size
	}
	if size == 0 {
		size, _ = referent.Type().Sizeof() // then nothing can be read
	}
	copied, err := inner.assemble(ctype.ArrayOf(l.model.Bases[ctype.Char], size), pieces)
	if err != nil || size == 0 {
		return nil
	}
	return add(copied.e, offset)
}

func (l *locator) register(n uint64) (*ir.Expr, error) {
	numbers := []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	if l.module.File.Arch == arch.I386 {
		numbers = []int64{0, 2, 1, 3, 7, 6, 4, 5, 16}
	}
	if n >= uint64(len(numbers)) {
		return nil, errors.New("in a vector register, which a probe cannot read")
	}
	return l.ask(l.at, ir.Register, ir.Int(numbers[n])), nil
}

func (l *locator) cfa() (*ir.Expr, error) {
	row, err := l.module.Frames().Row(l.site.PC - l.module.Bias)
	if err != nil || row.CFARule.Kind != unwind.FromRegister {
		return nil, errUnreadable
	}
	base, err := l.register(uint64(row.CFARule.Register))
	if err != nil {
		return nil, err
	}
	return add(base, row.CFARule.Offset), nil
}

func (l *locator) frameBase() (*ir.Expr, error) {
	if l.nested {
		return nil, errUnreadable
	}
	inner := *l
	inner.nested = true
	pieces, err := inner.run(l.site.Place().Function().Attr(dwarf.AttrFrameBase).ExprAt(l.site.PC-l.module.Bias, false))
	if err != nil {
		return nil, err
	}
	return pieces[0].e, pieces[0].err
}
