package compile

import (
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// intrinsic handles the calls that only the tracer's own text can make.
func (k *checker) intrinsic(n *syntax.Node) val {
	if f := prelude()[n.Text]; f != nil {
		return k.expand(n, f, true)
	}
	if v, ok := k.foregone(n); ok {
		return v
	}
	var args []*ir.Expr
	for _, arg := range n.Kids {
		args = append(args, k.rvalue(arg).e)
	}
	at, strsize := n.Pos, k.Options.Number("strsize")
	var e *ir.Expr
	switch name := n.Text; name {
	case "__proc", "__proc_text":
		e = k.ask(at, tracing.Proc, args[1:]...)
		e.Text, e.String = args[0].Text, name == "__proc_text"
	case "__u8", "__u16", "__u32", "__u64":
		e = k.op(at, ir.Peek, map[string]int64{"__u8": 1, "__u16": 2, "__u32": 4, "__u64": 8}[name], args...)
	case "__reg":
		e = k.register(at, int(args[0].N))
	case "__poke":
		e = k.op(at, ir.Poke, 8, args...)
	case "__top_bit":
		e = k.op(at, tracing.TopBit, 0, args...)
	case "__words":
		e = args[0]
	case "__alloc":
		e = k.op(at, tracing.Alloc, 0, args...)
	case "__copy", "__copyout":
		if name == "__copyout" {
			k.needRunning(at)
		}
		var first []*ir.Expr
		args[0] = k.stable(args[0], &first)
		e = k.op(at, map[string]ir.Op{"__copy": tracing.Copy, "__copyout": tracing.CopyOut}[name], max(k.Options.Number("scratchsize"), strsize+1), args...)
		e = ir.Sequence(append(first, e, args[0])...)
	case "__string":
		e = k.op(at, tracing.StringAt, 0, args...)
	case "__length", "__join":
		e = k.op(at, map[string]ir.Op{"__length": tracing.Length, "__join": tracing.Join}[name], 0, args...)
	case "__udiv", "__umod", "__ushr", "__ult":
		e = ir.Calc(map[string]ctype.Op{"__udiv": ctype.Div, "__umod": ctype.Mod, "__ushr": ctype.Shr, "__ult": ctype.Lt}[name], false, args[0], args[1])
	case "__unknown", "__illegal":
		e = k.fault(at, map[string]ir.Fault{"__unknown": ir.Unknown, "__illegal": ir.IllegalOp}[name], ir.Int(0), args[0].Text)
	case "__bad":
		e = k.fault(at, ir.BadAddr, args[0], "")
	case "__serial", "__no_speculation", "__missed_return":
		word := map[string]int64{"__serial": tracing.Serial, "__no_speculation": tracing.SpeculationFailure.Counter(), "__missed_return": tracing.MissedReturn.Counter()}[name]
		e = &ir.Expr{Op: tracing.Add, Ref: k.word(word), Args: []*ir.Expr{ir.Int(1)}}
	default:
		q, ok := questions[name]
		if !ok {
			k.fail(at, "there is no intrinsic %s", name)
		}
		e = k.ask(at, q, args...)
	}
	if e.String {
		return k.string(e)
	}
	return k.number(e)
}

// word returns one of the words at the start of the globals.
func (k *checker) word(offset int64) *tracing.Var {
	return &tracing.Var{Scope: tracing.Global, Offset: offset, Slot: k.slot(syntax.Pos{}, k.long())}
}

// foregone handles the intrinsics that are settled while compiling.
func (k *checker) foregone(n *syntax.Node) (val, bool) {
	truth := func(b bool) (val, bool) { return k.number(ir.Truth(b)), true }
	switch n.Text {
	case "__kernel":
		return truth(k.kernel)
	case "__incoming":
		return truth(k.site.Incoming)
	case "__failed":
		if k.site.Kind != provider.SyscallReturn {
			return truth(false)
		}
		return k.builtIn(n.Pos, "(unsigned long)__ctx(1) > -4096UL"), true
	case "__namespace":
		return k.number(ir.Int(int64(kernel.PidNamespace().Inode))), true
	case "__option":
		return k.number(ir.Int(k.Options.Number(n.Kids[0].Text))), true
	case "__address":
		return k.number(k.address(n.Pos, k.expr(n.Kids[0]))), true
	case "__in_kernel":
		t := k.lookType("struct", n.Kids[1].Text)
		if t == nil {
			k.fail(n.Pos, "this needs struct %s, and the kernel's types cannot be read", n.Kids[1].Text)
		}
		return val{t: k.model.PointerTo(t), e: k.scalar(n.Kids[0]).e}, true
	case "__scratch_start":
		return k.number(ir.Int(tracing.Locals)), true
	case "__try":
		return k.number(&ir.Expr{Op: ir.Try, Args: []*ir.Expr{k.rvalue(n.Kids[0]).e, ir.Int(0)}}), true
	}
	return val{}, false
}
