package compile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/syntax"
)

// programVariable finds a parameter, a local or a global of the traced program.
func (k *checker) programVariable(at syntax.Pos, name string) (val, bool) {
	if k.specific = true; k.Names != nil || k.stap {
		k.needSite()
	}
	for _, p := range k.site.Params {
		if p.Name == name {
			return k.param(at, p), true
		}
	}
	var v *debuginfo.Variable
	var err error
	if place := k.site.Place(); place != nil {
		v, err = place.Variable(name)
	} else if k.Names != nil {
		v, err = k.Names.Variable(name)
	}
	if err != nil {
		k.failWith(at, err)
	}
	if v == nil || v.Type.Kind == ctype.Func && v.Module != v.Module.SiteAtEntry(v.Addr).Modules()[0] {
		return val{}, false // a library's function is likelier a slip than meant
	}
	return k.located(at, v), true
}

func (k *checker) moduleVariable(at syntax.Pos, module, name string) (val, bool) {
	if k.Names == nil || module == "" {
		return val{}, false
	}
	if module == "a.out" {
		module = k.Names.Modules()[0].Name()
	}
	view, _ := k.Names.ModuleView(module)
	if view == nil {
		return val{}, false
	}
	v, err := view.Variable(name)
	if v == nil {
		k.failWith(at, errors.Join(fmt.Errorf("%s has no %s", module, name), err))
	}
	return k.located(at, v), true
}

// declared returns the variables of a kind that are in scope at the site.
func (k *checker) declared(tag dwarf.Tag) (all []*debuginfo.Variable) {
	k.needSite()
	k.specific = true
	if place := k.site.Place(); place != nil {
		for n := range place.Declared {
			if n.Tag() == tag {
				all = append(all, place.Module.Variable(n))
			}
		}
	}
	return all
}

func (k *checker) parameters() []*debuginfo.Variable { return k.declared(dwarf.TagParameter) }

// returned is the value of the function at a return site.
func (k *checker) returned(at syntax.Pos) val {
	k.specific = true
	v := k.arg(at, 1)
	f := k.site.Place().Function()
	if !f.Valid() {
		return v
	}
	if !isScalar(f.Type()) {
		k.fail(at, "%s returns %s, which is no integer or pointer", k.site.Probe.Function, f.Type())
	}
	if k.site.Module.File.Arch == arch.I386 && f.Type().Strip().Rep.Size() == 8 { // edx has the upper half
		v.e = ir.Calc(ctype.Or, false, v.e, k.builtIn(at, "__reg(1) << 32").e)
	}
	if s := k.site.Module.SymbolAt(k.site.Entry); s != nil && strings.Contains(s.Name, ".isra.") {
		v.e = k.fault(at, ir.Unknown, ir.Int(0), "the value is optimised out: "+s.Name+" is a clone that may not compute it")
	}
	return val{t: f.Type(), e: wrap(v.e, f.Type())}
}

// moved returns an address of a module as it is in the process. Without one, the site's own address tells how far it has moved.
func (k *checker) moved(at syntax.Pos, m *debuginfo.Module, addr uint64) *ir.Expr {
	if k.Target != 0 || m != k.site.Module {
		return ir.Int(int64(addr))
	}
	return add(k.ask(at, ir.Register, ir.Int(16)), int64(addr-k.site.Addr))
}

// located returns a variable of the program. If its place is not known here, reading it is a fault that says why.
func (k *checker) located(at syntax.Pos, v *debuginfo.Variable) val {
	l := locator{checker: k, at: at, module: v.Module}
	out, err := l.variable(v)
	if err != nil {
		if out = (val{t: v.Type, mem: true}); v.Missing == nil {
			err = fmt.Errorf("%s is %w", v.Name, err)
		}
		out.e = k.fault(at, ir.Unknown, ir.Int(0), err.Error())
	}
	return k.referent(at, out)
}

// A locator turns where the debug info says that a variable is into an expression.
type locator struct {
	*checker
	at     syntax.Pos
	module *debuginfo.Module
	nested bool
}

// A piece is some bytes of a variable: in memory at e, or else e itself.
type piece struct {
	e    *ir.Expr
	mem  bool
	size int64
}

var errUnreadable = errors.New("kept in a way that a probe cannot follow")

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
	var pieces []piece
	var err error
	switch {
	case constant.IsConstant() && isScalar(v.Type):
		pieces = []piece{{e: ir.Int(int64(constant.N))}}
	case s.Returns && !location.IsList():
		err = errors.New("gone when its function returns; keep it at entry in a thread's variable")
	case atEntry && location.Present() && !location.IsList() && s.Args != nil:
		pieces, err = l.passed(v) // the prologue has yet to put it where the debug info says
	default:
		pieces, err = l.run(location.ExprAt(s.PC-s.Module.Bias, atEntry))
	}
	if err != nil {
		return val{}, err
	}
	return l.assemble(v.Type, pieces)
}

// passed finds a parameter by the calling convention.
func (l *locator) passed(v *debuginfo.Variable) (pieces []piece, err error) {
	var types []*ctype.Type
	index, a := -1, l.module.File.Arch
	for i, p := range l.parameters() {
		if types = append(types, p.Type); p.Entry == v.Entry {
			index = i
		}
	}
	if index < 0 {
		return nil, errors.New("not yet set when its function is entered")
	}
	layout, err := a.Layout(l.site.Place().Function().Type(), types)
	if err != nil {
		return nil, errUnreadable
	}
	for _, slot := range layout.Args[index] {
		p := piece{size: int64(slot.Size), mem: slot.Register == arch.Stack}
		if p.mem {
			p.e, err = l.register(uint64(a.SP))
			p.e = add(p.e, int64(a.ABI.Ptr+slot.Offset))
		} else if p.e, err = l.register(uint64(slot.Register)); err != nil {
			return nil, err
		}
		pieces = append(pieces, p)
	}
	return pieces, err
}

func (l *locator) assemble(t *ctype.Type, pieces []piece) (val, error) {
	size, err := t.Sizeof()
	switch {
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
	if offset < size && pieces != nil { // an empty class has none
		return val{}, errors.New("partly optimised out")
	}
	return val{t: t, e: ir.Sequence(append(steps, room.e)...), mem: true}, nil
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
	return pieces[0].e, nil
}

// dwarfOperators is DWARF's operations on two values, all of which are signed but for one shift.
var dwarfOperators = map[byte]ctype.Op{0x1a: ctype.And, 0x1b: ctype.Div, 0x1c: ctype.Sub, 0x1e: ctype.Mul, 0x21: ctype.Or, 0x22: ctype.Add, 0x24: ctype.Shl,
	0x25: ctype.Shr, 0x26: ctype.Shr, 0x27: ctype.Xor, 0x29: ctype.Eq, 0x2a: ctype.Ge, 0x2b: ctype.Gt, 0x2c: ctype.Le, 0x2d: ctype.Lt, 0x2e: ctype.Ne}

// run evaluates a DWARF expression on expressions instead of numbers.
func (l *locator) run(x dwarf.Expr) (pieces []piece, err error) {
	const (
		addr, deref, const1u, const8s, constu, consts, dup, neg, not, plusUconst, shr             = 0x03, 0x06, 0x08, 0x0f, 0x10, 0x11, 0x12, 0x1f, 0x20, 0x23, 0x25
		lit0, reg0, breg0, regx, fbreg, pieceOp, derefSize, cfa, stackValue, entryValue, gnuEntry = 0x30, 0x50, 0x70, 0x90, 0x91, 0x93, 0x94, 0x9c, 0x9f, 0xa3, 0xf3
	)
	if static, ok := x.StaticAddress(); ok {
		return []piece{{e: l.moved(l.at, l.module, static+l.module.Bias), mem: true}}, nil
	}
	r, word, isValue := dwarf.Reader{Data: x.Code}, l.module.File.Arch.ABI.Ptr, false
	var stack []*ir.Expr
	pop := func() *ir.Expr {
		if len(stack) == 0 {
			err = dwarf.ErrOptimisedOut
			return ir.Int(0)
		}
		e := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		return e
	}
	offset := func(e *ir.Expr, problem error) *ir.Expr {
		if err = problem; err != nil {
			return nil
		}
		return add(e, r.SLEB())
	}
	for r.More() && err == nil {
		var e *ir.Expr
		switch op := r.Byte(); {
		case op == addr:
			e = l.moved(l.at, l.module, r.Uint(word)+l.module.Bias)
		case op == deref:
			e = l.op(l.at, ir.Peek, int64(word), pop())
		case op == derefSize:
			e = l.op(l.at, ir.Peek, int64(r.Byte()), pop())
		case op >= const1u && op <= const8s:
			size := 1 << ((op - const1u) / 2)
			e = ir.Wrapped(ir.Int(int64(r.Uint(size))), int64(size), op&1 == 1)
		case op == constu:
			e = ir.Int(int64(r.ULEB()))
		case op == consts:
			e = ir.Int(r.SLEB())
		case op == dup:
			e = pop()
			stack = append(stack, e)
		case op == neg:
			e = ir.Calc(ctype.Sub, false, ir.Int(0), pop())
		case op == not:
			e = ir.Calc(ctype.Xor, false, pop(), ir.Int(-1))
		case op == plusUconst:
			e = add(pop(), int64(r.ULEB()))
		case op >= lit0 && op < reg0:
			e = ir.Int(int64(op - lit0))
		case op >= reg0 && op < breg0:
			e, err = l.register(uint64(op - reg0))
			isValue = true
		case op >= breg0 && op < regx:
			e = offset(l.register(uint64(op - breg0)))
		case op == fbreg:
			e = offset(l.frameBase())
		case op == cfa:
			e, err = l.cfa()
		case op == stackValue:
			e, isValue = pop(), true
		case op == pieceOp:
			pieces, isValue = append(pieces, piece{pop(), !isValue, int64(r.ULEB())}), false
			continue
		case op == entryValue || op == gnuEntry:
			inner := r.Bytes(r.ULEB())
			if err = dwarf.ErrOptimisedOut; len(inner) == 1 && l.site.PC == l.site.Entry {
				e, err = l.register(uint64(inner[0] - reg0))
			}
		default:
			operator, ok := dwarfOperators[op]
			if !ok {
				return nil, errUnreadable
			}
			b := pop()
			e = ir.Calc(operator, op != shr, pop(), b)
		}
		stack = append(stack, e)
	}
	if pieces == nil && err == nil {
		pieces = []piece{{e: pop(), mem: !isValue}}
	}
	return pieces, err
}
