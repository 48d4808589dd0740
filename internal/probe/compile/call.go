package compile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/suggest"
)

// A subroutine is defined by an expression of D, in which a, b and c are its arguments.
type subroutine struct {
	// params has a letter for each: s for a string, i for an integer, a for that or a pointer, p for any of them.
	// One that may be left out is followed by = and its value then.
	params, body string
}

const most = "0x7fffffff"

var subroutines = map[string]subroutine{
	"alloca":     {"i", "(void *)__alloc(a)"},
	"bcopy":      {"p p i", "(void)__copy(__scratch(b), a, c)"},
	"copyin":     {"a i", "(void *)__copy(__alloc(b), __user(a), b)"},
	"copyinto":   {"a i p", "(void)__copy(__scratch(c), __user(a), b)"},
	"copyinstr":  {"a i=" + most, "__string(__user(a), b)"},
	"copyout":    {"p a i", "(void)__copyout(b, a, c)"},
	"copyoutstr": {"s a i", "(void)__copyout(b, (long)a, strlen(a) < c ? strlen(a) + 1 : c)"},
	"strlen":     {"s", "(size_t)__length(a)"},
	"strjoin":    {"s s", "__join(a, b)"},
	"strchr":     {"s i", "__from(a, __index(a, __char(b), 0))"},
	"strrchr":    {"s i", "__from(a, __rindex(a, __char(b), " + most + "))"},
	"strstr":     {"s s", "__from(a, __index(a, b, 0))"},
	"index":      {"s s i=0", "(int)__index(a, b, c)"},
	"rindex":     {"s s i=" + most, "(int)__rindex(a, b, c)"},
	"substr":     {"s i i=" + most, "__substr(a, b, c)"},
	"strtok":     {"s s", "__strtok(a, b)"},
	"lltostr":    {"i i=10", "__lltostr(a, b)"},
	"toupper":    {"s", "__recase(a, 'a')"},
	"tolower":    {"s", "__recase(a, 'A')"},
	"basename":   {"s", "__basename(a)"},
	"dirname":    {"s", "__dirname(a)"},
	"cleanpath":  {"s", "__cleanpath(a)"},
	"htons":      {"i", "(uint16_t)__swap(a, 2)"}, "htonl": {"i", "(uint32_t)__swap(a, 4)"}, "htonll": {"i", "(uint64_t)__swap(a, 8)"},
	"ntohs": {"i", "htons(a)"}, "ntohl": {"i", "htonl(a)"}, "ntohll": {"i", "htonll(a)"},
	"inet_ntoa": {"a", "__inet4(a)"}, "inet_ntoa6": {"a", "__inet6(a)"},
	"inet_ntop":   {"i p", `a == AF_INET ? __inet4(b) : a == AF_INET6 ? __inet6(b) : __illegal("the address family is neither AF_INET nor AF_INET6") ? "" : ""`},
	"rand":        {"", "(int)(__random() & " + most + ")"},
	"progenyof":   {"i", `(int)(__kernel() ? __progeny(__task(), a) : __proc("progeny", __tid(), a))`},
	"mutex_owner": {"a", "(struct task_struct *)(*(long *)a & ~7L)"},
	"mutex_owned": {"a", "mutex_owner(a) == curthread"},
	"speculation": {"", "(int)__speculation()"},
	"raise":       {"i", `(void)__signal(a < 1 || a > 64 ? __illegal("there is no such signal") : a)`},
	"chill": {"i", `(void)__chill((timestamp - self->__chill_began > 1000000000 ? (self->__chill_began = timestamp, self->__chilled = 0L) : 0,
		__ult(500000000 - self->__chilled, a) ? __illegal("chill may wait for at most 500 ms in a second") : (self->__chilled += a, a)))`},
}

// questions is the intrinsics that ask the engine.
var questions = map[string]tracing.Question{"__ureg": tracing.UserRegister, "__ctx": tracing.Word, "__sys": tracing.SyscallArg, "__sysno": tracing.SyscallNumber,
	"__fault": tracing.FaultArg, "__aux": tracing.Aux, "__id": tracing.ProbeID, "__field": tracing.ProbeField, "__pid": tracing.Pid, "__tid": tracing.Tid, "__uid": tracing.UID, "__gid": tracing.GID,
	"__cpu": tracing.CPU, "__task": tracing.Task, "__traced": tracing.Traced, "__execname": tracing.ExecName, "__timestamp": tracing.Timestamp, "__wall": tracing.WallOffset, "__random": tracing.Random,
	"__signal": tracing.Signal, "__chill": tracing.Chill, "__row": tracing.UnwindRow}

var destructive = []string{"stop", "raise", "copyout", "copyoutstr", "system", "freopen", "chill", "breakpoint", "panic"}

func (k *checker) arity(n *syntax.Node, least, most int) {
	if got := len(n.Kids); got < least || got > most {
		wanted := fmt.Sprint(least)
		if most > least+8 {
			wanted = "at least " + wanted
		} else if most > least {
			wanted = fmt.Sprintf("from %d to %d", least, most)
		}
		k.fail(n.Pos, "%s takes %s arguments, not %d", n.Text, wanted, got)
	}
	if slices.Contains(n.Kids, nil) {
		k.fail(n.Pos, "a wildcard is no argument")
	}
}

func (k *checker) call(n *syntax.Node) val {
	if f := k.definitions[n.Text+"()"]; f != nil && k.caller == nil {
		return k.expand(n, f, false)
	}
	if slices.Contains(destructive, n.Text) {
		k.doing(n, "destructive")
	}
	if strings.HasPrefix(n.Text, "__") && k.caller != nil {
		return k.intrinsic(n)
	}
	if k.stap && k.caller == nil {
		return k.stapCall(n)
	}
	if s, ok := subroutines[n.Text]; ok {
		return k.subroutine(n, s)
	}
	if v, ok := k.symbolic(n); ok {
		return v
	}
	if action := actions[n.Text]; action != nil {
		return k.void(action(k, n))
	}
	if _, ok := aggregating[n.Text]; ok {
		k.fail(n.Pos, "%s is an aggregating function: assign it to an aggregation, as in @a = %[1]s(...)", n.Text)
	}
	k.noFunction(n, slices.Concat(slices.Collect(maps.Keys(subroutines)), slices.Collect(maps.Keys(actions)), slices.Collect(maps.Keys(aggregating))))
	return val{}
}

func (k *checker) noFunction(n *syntax.Node, known []string) {
	k.failWith(n.Pos, suggest.Name(fmt.Errorf("there is no function %s", n.Text), n.Text, slices.Values(known)))
}

func (k *checker) subroutine(n *syntax.Node, s subroutine) val {
	params := strings.Fields(s.params)
	k.arity(n, len(params)-strings.Count(s.params, "="), len(params))
	var first []*ir.Expr
	locals := map[string]val{}
	for i, p := range params {
		var v val
		switch {
		case i >= len(n.Kids):
			v = k.builtIn(n.Pos, p[2:])
		case p[0] == 's':
			v = k.string(k.text(n.Kids[i]))
		case p[0] == 'i':
			v = k.integer(n.Kids[i])
		case p[0] == 'a':
			v = k.scalar(n.Kids[i])
		default:
			v = k.pointer(n.Kids[i])
		}
		if p[0] != 's' {
			v.t = k.long()
		}
		locals[string(rune('a'+i))] = val{t: v.t, e: k.stable(v.e, &first)}
	}
	defer k.enter(n.Pos, frame{locals: locals}, true)()
	v := k.load(n.Pos, k.expr(syntax.Expression(s.body)))
	v.e, v.nullable = ir.Sequence(append(first, v.e)...), strings.HasPrefix(n.Text, "str")
	return v
}

// pointer checks an argument that is an address. A string stands for that of its bytes.
func (k *checker) pointer(n *syntax.Node) val {
	v := k.expr(n)
	if k.isString(v.t) {
		return k.number(k.address(n.Pos, v))
	}
	if v = k.value(n.Pos, v); !isScalar(v.t) {
		k.fail(n.Pos, "%s cannot be used where an address is needed", k.describe(v.t))
	}
	return v
}

// symbolic handles stringof, and the calls that give a stack or a symbol.
func (k *checker) symbolic(n *syntax.Node) (val, bool) {
	switch name := n.Text; name {
	case "stringof":
		// A copy that is only made to be a string needs no scratch, and so has no limit.
		if inner := n.Kids[0]; inner.Kind == syntax.Call && inner.Text == "copyin" && len(inner.Kids) == 2 {
			return k.subroutine(inner, subroutines["copyinstr"]), true
		}
		return k.cast(n.Pos, k.expr(n.Kids[0]), k.str), true
	case "stack", "ustack", "jstack":
		option, operands := "ustackframes", 2
		if name == "stack" {
			option, operands = "stackframes", 1
		}
		k.arity(n, 0, operands)
		depth := k.Options.Number(option)
		for i, arg := range n.Kids {
			if given := k.constant(arg, "the size of a stack"); i == 0 && (given <= 0 || given > 1000) {
				k.fail(arg.Pos, "a stack has from 1 to 1000 frames")
			} else if given < 0 {
				k.fail(arg.Pos, "the size of a stack's strings cannot be negative")
			} else if i == 0 {
				depth = given
			}
		}
		return k.stack(n.Pos, name != "stack", depth), true
	case "sym", "func", "mod", "usym", "ufunc", "umod", "uaddr":
		k.arity(n, 1, 1)
		how := strings.Replace(strings.TrimPrefix(name, "u"), "func", "sym", 1)
		return k.symbol(n.Pos, how, name[0] == 'u', k.scalar(n.Kids[0]).e), true
	}
	return val{}, false
}

func (k *checker) symbol(at syntax.Pos, how string, user bool, addr *ir.Expr) val {
	kind, words := tracing.Symbol, []*ir.Expr{addr}
	if user {
		kind, words, k.Stacks = tracing.USymbol, []*ir.Expr{k.builtIn(at, "pid").e, addr}, true
	}
	v := k.temporary(at, k.opaque(how, kind, 8*int64(len(words))))
	for i, word := range words {
		words[i] = k.op(at, ir.Poke, 8, add(v.e, 8*int64(i)), word)
	}
	return val{t: v.t, e: ir.Sequence(append(words, v.e)...), mem: true}
}

func (k *checker) stack(at syntax.Pos, user bool, depth int64) val {
	if !user {
		depth = min(depth, 127)
		v := k.temporary(at, k.opaque("stack", tracing.KStack, 8+8*depth))
		if k.site.Incoming {
			return k.parked(at, v.t, depth)
		}
		return val{t: v.t, mem: true, e: ir.Sequence(k.op(at, ir.Poke, 8, v.e, k.ask(at, tracing.KernelStack, add(v.e, 8), ir.Int(depth))), v.e)}
	}
	k.Stacks = true
	v := k.temporary(at, k.opaque("ustack", tracing.UStack, 16+8*depth))
	if k.site.Incoming {
		return k.parked(at, v.t, depth)
	}
	frames := k.ask(at, tracing.UserStack, add(v.e, 16), ir.Int(depth))
	if k.kernel {
		frames = k.builtIn(at, fmt.Sprintf("__unwind(%d, %d)", v.e.N+16, depth)).e
	}
	clear := k.op(at, tracing.Copy, v.t.Size, v.e, ir.Int(k.zeros(v.t)), ir.Int(v.t.Size))
	return val{t: v.t, mem: true, e: ir.Sequence(clear, k.op(at, ir.Poke, 8, v.e, k.builtIn(at, "pid").e), k.op(at, ir.Poke, 8, add(v.e, 8), frames), v.e)}
}

// parked returns a stack of the thread that is being switched to. The kernel is still on that of the other, so it is kept from when the thread left the CPU.
func (k *checker) parked(at syntax.Pos, t *ctype.Type, depth int64) val {
	name := fmt.Sprint("self->__", t.Name, depth)
	if k.vars[name] == nil {
		k.variable(name, tracing.Self, t)
	}
	k.need(fmt.Sprintf("sched:::off-cpu { %s = %s(%d); }", name, t.Name, depth))
	return val{t: t, e: k.reference(at, k.vars[name], nil).e, mem: true}
}
