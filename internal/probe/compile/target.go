package compile

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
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
	if !canReturn(f.Type()) {
		k.fail(at, "%s returns %s, which is no number or pointer", k.site.Probe.Function, f.Type())
	}
	if isFloating(f.Type()) {
		return val{t: f.Type(), e: k.floatResult(at, v.e)}
	}
	if k.site.Module.File.Arch == arch.I386 && f.Type().Strip().Rep.Size() == 8 { // edx has the upper half
		v.e = ir.Calc(ctype.Or, false, v.e, k.builtIn(at, "__reg(1) << 32").e)
	}
	if err := k.site.Place().ResultUnknown(); err != nil {
		v.e = k.fault(at, ir.Unknown, ir.Int(0), err.Error())
	}
	return val{t: f.Type(), e: wrap(v.e, f.Type())}
}

func canReturn(t *ctype.Type) bool { return isScalar(t) || isFloating(t) }

// floatResult returns the bits of a result that is a float or a double, given what the integer one would be.
func (k *checker) floatResult(at syntax.Pos, integer *ir.Expr) *ir.Expr {
	why := k.site.Place().ResultUnknown()
	switch {
	case k.site.Tail:
		return integer // which faults
	case why != nil:
	case k.site.Module.File.Arch == arch.I386:
		why = errors.New("the result is in a register of the x87")
	case k.kernel:
		why = errors.New("the result is in a vector register, which eBPF cannot read; use --engine patch")
	default:
		xmm0 := k.register(at, ir.Vector0)
		xmm0.Text = tracing.AfterReturn
		return xmm0
	}
	return k.fault(at, ir.Unknown, ir.Int(0), why.Error())
}

// located returns a variable of the program. If its place is not known here, reading it is a fault that says why.
func (k *checker) located(at syntax.Pos, v *debuginfo.Variable) val {
	l := locator{checker: k, at: at, subject: v}
	out, err := l.variable(v)
	if err != nil {
		out = l.unreadable(v.Type, err)
	}
	return k.referent(at, out)
}

// noteArguments tells the catalog how the script asks for arguments, which decides where an entry is best probed.
func (c *Compiler) noteArguments() {
	wants := &c.Catalog.Wants
	for _, f := range c.files {
		for _, item := range f.Items {
			walk(item, func(n *syntax.Node) {
				_, numbered := argNumber(n.Text)
				switch {
				case f.Source.Stap:
					wants.Numbered = wants.Numbered || n.Kind == syntax.Call && argumentTypes[n.Text] != ""
					wants.Named = wants.Named || n.Kind == syntax.Macro
				case n.Kind != syntax.Name:
				case numbered || n.Text == "uregs":
					wants.Numbered = true
				case n.Text == "args" || variables[n.Text] == "":
					wants.Named = true
				}
			})
		}
	}
}

// returnSlot returns the address at which the site's function has its return address, or 0 if that is unknown or can move.
func (k *checker) returnSlot(at syntax.Pos) *ir.Expr {
	const sp = 7
	k.needSite()
	k.specific = true
	s := k.site
	if s.Module == nil || s.InGo() {
		return ir.Int(0)
	}
	word := int64(s.Module.File.Arch.ABI.Ptr)
	top := k.register(at, sp)
	switch {
	case s.Kind == provider.Return:
		top.Text = tracing.AfterReturn
		return add(top, -word)
	case s.Returns || s.PC == s.Entry:
		return top
	}
	cfa, err := (&locator{checker: k, at: at}).lowering().CFA()
	if err != nil {
		return ir.Int(0)
	}
	return add(cfa, -word)
}
