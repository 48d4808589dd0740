package compile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/suggest"
)

// variables defines D's built-in variables by its intrinsics and the prelude.
var variables = map[string]string{
	"probeprov": "__field(0)", "probemod": "__field(1)", "probefunc": "__field(2)", "probename": "__field(3)",
	"id": "(uint_t)__id()", "epid": "(uint_t)__id()", "cpu": "(processorid_t)__cpu()",
	"uid":       "(uid_t)(__incoming() ? curpsinfo->pr_uid : __uid())",
	"gid":       "(gid_t)(__incoming() ? curpsinfo->pr_gid : __gid())",
	"pid":       "(pid_t)(__incoming() ? curpsinfo->pr_pid : __pid())",
	"tid":       "(id_t)(__incoming() ? curlwpsinfo->pr_lwpid : __tid())",
	"execname":  "__incoming() ? curpsinfo->pr_fname : __execname()",
	"ppid":      "curpsinfo->pr_ppid",
	"cwd":       `__kernel() ? __cwd(__task()) : __proc_text("cwd", __tid(), 0)`,
	"errno":     "(int)(__failed() ? -__ctx(1) : 0)",
	"timestamp": "(uint64_t)__timestamp()", "walltimestamp": "(int64_t)(__timestamp() + __wall())",
	"vtimestamp": `(uint64_t)(__kernel() ? (__incoming() && self->__left ? self->__left : __timestamp()) -
		(self->__waited ? self->__waited : (self->__waited = __timestamp() - 1)) : __proc("cputime", __tid(), 0))`,
	"curthread": "__kernel() ? (struct task_struct *)__task() : ((struct task_struct *)__task())->group_leader",
	"curpsinfo": "(psinfo_t *)(__kernel() ? __task() : __tid())", "curlwpsinfo": "(lwpsinfo_t *)(__kernel() ? __task() : __tid())",
	"caller": "(uintptr_t)((long *)__words(stack(2)))[2]", "ucaller": "(uint64_t)((long *)__words(ustack(2)))[3]",
	"stackdepth": "(uint32_t)((long *)__words(stack(127)))[0]", "ustackdepth": "(uint32_t)((long *)__words(ustack()))[1]",
	"args": "[]", "uregs": "[]", "fds": "[]",
}

// facts is the members of the types that describe a process, a thread and a file: each has its type,
// and how it is found from a task_struct T. Outside the kernel, /proc tells.
var facts = map[string][2]string{
	"psinfo_t.pr_pid": {"pid_t", "__process_id(T)"}, "psinfo_t.pr_ppid": {"pid_t", "__process_id(T->real_parent)"},
	"psinfo_t.pr_uid": {"uid_t", "T->cred->uid.val"}, "psinfo_t.pr_gid": {"gid_t", "T->cred->gid.val"},
	"psinfo_t.pr_euid": {"uid_t", "T->cred->euid.val"}, "psinfo_t.pr_egid": {"gid_t", "T->cred->egid.val"},
	"psinfo_t.pr_nlwp": {"int", "T->signal->nr_threads"}, "psinfo_t.pr_fname": {"string", "T->comm"},
	"psinfo_t.pr_psargs":  {"string", "!__incoming() && T->mm && T->mm == curthread->mm ? __psargs(T->mm->arg_start, T->mm->arg_end) : stringof(T->comm)"},
	"lwpsinfo_t.pr_lwpid": {"id_t", "__thread_id(T)"}, "lwpsinfo_t.pr_pri": {"int", "T->prio"}, "lwpsinfo_t.pr_name": {"string", "T->comm"},
	"fileinfo_t.fi_pathname": {"string", "__file_path(__file(__task(), (long)T))"},
	"fileinfo_t.fi_ino":      {"uint64_t", "__inode(T) ? ((struct inode *)__inode(T))->i_ino : 0"},
	"fileinfo_t.fi_dev":      {"dev_t", "__inode(T) ? ((struct inode *)__inode(T))->i_sb->s_dev : 0"},
	"fileinfo_t.fi_devname":  {"string", `__inode(T) && ((struct inode *)__inode(T))->i_sb->s_bdev ? stringof(((struct inode *)__inode(T))->i_sb->s_id) : "N/A"`},

	// The subject of these is a struct request R of the block layer.
	"bufinfo_t.b_flags":  {"int", "(R->cmd_flags & 1 ? B_WRITE : (R->cmd_flags & 0xff) == 0 ? B_READ : 0) | (R->cmd_flags & 1 << 11 ? 0 : B_ASYNC)"},
	"bufinfo_t.b_bcount": {"size_t", "R->__data_len"}, "bufinfo_t.b_bufsize": {"size_t", "R->__data_len"},
	"bufinfo_t.b_blkno": {"uint64_t", "R->__sector"}, "bufinfo_t.b_lblkno": {"uint64_t", "R->__sector - (R->part ? R->part->bd_start_sect : 0)"},
	"bufinfo_t.b_edev":    {"dev_t", "R->q->disk ? R->q->disk->major << 20 | R->q->disk->first_minor : 0"},
	"bufinfo_t.b_error":   {"int", `probename == "done" && (char)__ctx(1) ? EIO : 0`},
	"devinfo_t.dev_major": {"int", "R->q->disk ? R->q->disk->major : 0"}, "devinfo_t.dev_minor": {"int", "R->q->disk ? R->q->disk->first_minor : 0"},
	"devinfo_t.dev_instance": {"int", "R->q->id"}, "devinfo_t.dev_name": {"string", "((devinfo_t *)T)->dev_statname"},
	"devinfo_t.dev_statname": {"string", `R->q->disk ? stringof(R->q->disk->disk_name) : "<none>"`},
	"devinfo_t.dev_pathname": {"string", `strjoin("/dev/", ((devinfo_t *)T)->dev_statname)`},

	"fileinfo_t.fi_name": {"string", "basename(fds[(long)T].fi_pathname)"}, "fileinfo_t.fi_dirname": {"string", "dirname(fds[(long)T].fi_pathname)"},
}

func (k *checker) fact(n *syntax.Node, v val) (val, bool) {
	if !k.isInfo(v.t) {
		return val{}, false
	}
	t := v.t.Strip()
	if t.Kind == ctype.Ptr {
		t = t.Sub.Strip()
	}
	f, ok := facts[t.Name+"."+n.Text]
	if !ok {
		k.failWith(n.Pos, suggest.Name(fmt.Errorf("%s has no member %s", t.Name, n.Text), t.Name+"."+n.Text, maps.Keys(facts)))
	}
	if isPointer(v.t) {
		v = k.load(n.Pos, v)
	}
	var first []*ir.Expr
	subject, text := k.number(k.stable(v.e, &first)), f[1]
	function := "__proc"
	if f[0] == "string" {
		function = "__proc_text"
	}
	switch ofBlocks := t.Name == "bufinfo_t" || t.Name == "devinfo_t"; {
	case ofBlocks && k.site.Kind != provider.Tracepoint:
		k.needSite()
		k.fail(n.Pos, "the members of %s can be read only in a probe of io", t.Name)
	case ofBlocks:
		text = strings.ReplaceAll(text, "R->", "((struct request *)T)->")
	case k.kernel || n.Text == "fi_name" || n.Text == "fi_dirname":
		text = strings.ReplaceAll(text, "T->", "((struct task_struct *)T)->")
	case t.Name == "fileinfo_t":
		text = fmt.Sprintf("%s(%q, __tid(), T)", function, n.Text)
	default:
		text = fmt.Sprintf("%s(%q, T, 0)", function, n.Text)
	}
	defer k.enter(n.Pos, frame{locals: map[string]val{"T": subject}}, true)()
	out := k.cast(n.Pos, k.expr(syntax.Expression(text)), k.resolve(syntax.TypeName(f[0])))
	out.e = ir.Sequence(append(first, out.e)...)
	return out, true
}

func fullName(n *syntax.Node) string {
	return map[syntax.Kind]string{syntax.Self: "self->", syntax.This: "this->"}[n.Kind] + n.Text
}

func argNumber(name string) (int, bool) {
	if len(name) == 4 && strings.HasPrefix(name, "arg") && name[3] >= '0' && name[3] <= '9' {
		return int(name[3] - '0'), true
	}
	return 0, false
}

// known finds a name of the script or of the language.
func (k *checker) known(n *syntax.Node) (val, bool) {
	name := fullName(n)
	if v, ok := k.locals[name]; ok {
		return v, true
	}
	if k.stap {
		return k.stapName(n)
	}
	if k.caller != nil && strings.HasPrefix(name, "self->__") && k.vars[name] == nil {
		k.variable(name, tracing.Self, k.long())
	}
	number, isConstant := k.constants[name]
	switch i, isArg := argNumber(name); {
	case k.vars[name] != nil && k.vars[name].Scope == tracing.Table, variables[name] == "[]", k.definitions[name] != nil && len(k.definitions[name].Kids) > 1:
		k.fail(n.Pos, "%s is an array, and needs an index", name)
	case k.vars[name] != nil:
		return k.reference(n.Pos, k.vars[name], nil), true
	case isArg:
		return k.arg(n.Pos, i), true
	case variables[name] != "":
		if name == "vtimestamp" && k.kernel { // the time that a thread spends off the CPU must be known
			k.need("sched:::off-cpu /self->__waited/ { self->__left = timestamp; }")
			k.need("sched:::on-cpu /self->__left/ { self->__waited += timestamp - self->__left; }")
		}
		v := k.builtIn(n.Pos, variables[name])
		v.nullable, v.foreign = false, true
		return v, true
	case isConstant:
		return val{t: k.int(), e: ir.Int(number)}, true
	case k.definitions[name] != nil:
		return k.inline(n.Pos, k.definitions[name], nil), true
	}
	return val{}, false
}

// lookup finds a name of the script, of the language or of the target.
func (k *checker) lookup(n *syntax.Node) (val, bool) {
	if v, ok := k.known(n); ok || n.Kind != syntax.Name || k.stap {
		return v, ok
	}
	return k.programVariable(n.Pos, n.Text)
}

var errUndefined = errors.New("not defined")

func (k *checker) name(n *syntax.Node) val {
	v, ok := k.lookup(n)
	if !ok {
		name := fullName(n)
		candidates := slices.Concat(slices.Collect(maps.Keys(k.vars)), slices.Collect(maps.Keys(variables)), slices.Collect(maps.Keys(k.definitions)))
		if place := k.site.Place(); place != nil {
			for declared := range place.Declared {
				candidates = append(candidates, declared.Name())
			}
		}
		err := fmt.Errorf("%s is %w", name, errUndefined)
		if k.site.Module != nil && n.Kind == syntax.Name {
			if err = fmt.Errorf("%w at %s", err, k.site.Probe); k.site.Module.Trouble() != "" {
				err = fmt.Errorf("%w, and %s", err, k.site.Module.Trouble())
			}
		}
		k.failWith(n.Pos, suggest.Name(err, name, slices.Values(candidates)))
	}
	return v
}

func (k *checker) inline(at syntax.Pos, def *syntax.Node, args []*syntax.Node) val {
	if len(args) != len(def.Kids)-1 {
		k.fail(at, "%s takes %d keys", def.Text, len(def.Kids)-1)
	}
	params := map[string]val{}
	for i, p := range def.Kids[1:] {
		params[p.Text] = k.convert(at, k.expr(args[i]), k.resolve(p.Type))
	}
	defer k.enter(at, frame{locals: params}, false)()
	v := k.expr(def.Kids[0])
	if v.translated != nil {
		return v
	}
	return k.convert(def.Pos, v, k.resolve(def.Type))
}

// assigned returns what is on the left of an assignment. In D, a variable that is new gets type t.
func (k *checker) assigned(n *syntax.Node, t *ctype.Type) val {
	base := n
	if n.Kind == syntax.Index {
		base = n.Kids[0]
	}
	scope, named := map[syntax.Kind]tracing.Scope{syntax.Name: tracing.Global, syntax.Self: tracing.Self, syntax.This: tracing.This}[base.Kind]
	name := fullName(base)
	_, constant := k.constants[name]
	_, isArg := argNumber(name)
	if _, local := k.locals[name]; !named || k.stap || local || k.vars[name] != nil || variables[name] != "" || k.definitions[name] != nil || constant || isArg {
		return k.expr(n)
	}
	k.claim(base.Pos, name)
	if k.slot(n.Pos, t); base == n {
		return k.reference(n.Pos, k.variable(name, scope, t), nil)
	}
	values, slots := k.keyed(n.Kids[1:])
	return k.row(n, k.table(n.Pos, name, scope, slots, t), values)
}

// claim refuses, for a new global, the name of a type, an action or a subroutine.
func (k *checker) claim(at syntax.Pos, name string) {
	if _, isCall := subroutines[name]; isCall || actions[name] != nil || k.types[name] != nil {
		k.fail(at, "%s is already defined", name)
	}
}

// isInfo reports whether t is, or points to, one of the types whose members are facts.
func (k *checker) isInfo(t *ctype.Type) bool {
	if t = t.Strip(); t.Kind == ctype.Ptr {
		t = t.Sub.Strip()
	}
	return t.Kind == ctype.Struct && k.types[t.Name] != nil && k.types[t.Name].Sub == t && strings.HasSuffix(t.Name, "info_t") && !t.Defined()
}

// datum checks an expression that is recorded or is a key. An array of characters is a string.
func (k *checker) datum(n *syntax.Node) val {
	v := k.counted(n.Pos, k.expr(n), false)
	if k.isInfo(v.t) {
		k.fail(n.Pos, "%s has members, but no value of its own", v.t)
	} else if t := v.t.Strip(); t.Kind == ctype.Array && isText(t) && !k.stap {
		return k.string(k.stringOf(n.Pos, v))
	}
	return v
}

// keyed checks the keys of a table or an aggregation.
func (k *checker) keyed(nodes []*syntax.Node) (values []val, slots []tracing.Slot) {
	for _, n := range nodes {
		v := recorded(k.value(n.Pos, k.datum(n)))
		values, slots = append(values, v), append(slots, k.slot(n.Pos, v.t))
	}
	return values, slots
}

// keys returns values as the keys that something was first used with. An integer keeps all of its bits.
func (k *checker) keys(at syntax.Pos, name string, slots []tracing.Slot, values []val) (keys []*ir.Expr) {
	if len(values) != len(slots) {
		k.fail(at, "%s has %d keys elsewhere, and %d here", name, len(slots), len(values))
	}
	for i, v := range values {
		if k.isString(v.t) && k.stap {
			k.learn(fmt.Sprint(name, " key ", i))
		}
		if isInteger(v.t) && isInteger(slots[i].Type) {
			if v.t.Strip().Rep.Size() > slots[i].Type.Strip().Rep.Size() {
				slots[i].Type = v.t
			}
		} else {
			v = k.convert(at, v, slots[i].Type)
		}
		keys = append(keys, v.e)
	}
	return keys
}

func (k *checker) row(n *syntax.Node, v *tracing.Var, values []val) val {
	if n.Kids[0].Kind != syntax.Self {
		return k.reference(n.Pos, v, k.keys(n.Pos, v.Name, v.Keys, values))
	}
	serial := k.builtIn(n.Pos, "self->__serial ? self->__serial : (self->__serial = __serial() + 1)")
	return k.reference(n.Pos, v, append([]*ir.Expr{serial.e}, k.keys(n.Pos, v.Name, v.Keys[1:], values)...))
}

// element handles an index into something that is not in memory: a table, an inline or a built-in array.
func (k *checker) element(n *syntax.Node) (val, bool) {
	base := n.Kids[0]
	name := fullName(base)
	if _, local := k.locals[name]; local || base.Kind != syntax.Name && base.Kind != syntax.Self {
		return val{}, false
	}
	if k.stap {
		return k.stapElement(n), true
	}
	switch v, def := k.vars[name], k.definitions[name]; {
	case v != nil && v.Scope == tracing.Table:
		values, _ := k.keyed(n.Kids[1:])
		return k.row(n, v, values), true
	case def != nil && len(def.Kids) > 1:
		return k.inline(n.Pos, def, n.Kids[1:]), true
	case variables[name] != "[]":
		return val{}, false
	case len(n.Kids) > 2:
		k.fail(n.Pos, "%s takes one index", name)
	case name == "fds":
		return val{t: k.types["fileinfo_t"], e: k.integer(n.Kids[1]).e, mem: true}, true
	case name == "args":
		return k.typedArg(n.Pos, k.constant(n.Kids[1], "the index of args")), true
	}
	// The index is a place in the kernel's pt_regs.
	numbers := []int64{15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, 63, 16, 51, 49, 7, 52}
	i := k.constant(n.Kids[1], "the index of uregs")
	if i < 0 || i >= int64(len(numbers)) {
		k.fail(n.Pos, "there is no register %d", i)
	}
	return val{t: k.ulong(), e: k.ask(n.Pos, tracing.UserRegister, ir.Int(numbers[i]))}, true
}

func (k *checker) ask(at syntax.Pos, q tracing.Question, args ...*ir.Expr) *ir.Expr {
	if q == tracing.UserRegister || q == tracing.Signal || q == tracing.Stop {
		k.needRunning(at)
	}
	e := k.op(at, tracing.Ask, int64(q), args...)
	k.AsksCPU = k.AsksCPU || q == tracing.CPU
	k.Timed = k.Timed || q == tracing.Timestamp
	e.String = q == tracing.ProbeField || q == tracing.ExecName
	return e
}

// needRunning refuses what, at on-cpu, would reach the thread that is being switched from.
func (k *checker) needRunning(at syntax.Pos) {
	if k.site.Incoming {
		k.fail(at, "at on-cpu the thread is not running yet, so its registers, memory and signals are out of reach")
	}
}

// arg returns argN, which is 0 where a probe has fewer.
func (k *checker) arg(at syntax.Pos, i int) val {
	switch s := k.site; {
	case i < len(s.Args):
		return k.cast(at, k.builtIn(at, s.Args[i]), k.long())
	case s.Described():
		if params := k.parameters(); i < len(params) {
			if !isScalar(params[i].Type) {
				return k.number(k.fault(at, ir.Unknown, ir.Int(0), fmt.Sprintf("arg%d is %s, which is no integer or pointer", i, params[i].Name)))
			}
			return k.cast(at, k.located(at, params[i]), k.long())
		}
	}
	return k.number(ir.Int(0))
}

func (k *checker) param(at syntax.Pos, p provider.Param) val {
	v := k.builtIn(at, p.Value)
	switch {
	case p.Type == nil:
		return v
	case !isScalar(p.Type):
		k.fail(at, "the argument has type %s, which cannot be read", p.Type)
	}
	return val{t: p.Type, e: wrap(v.e, p.Type)}
}

func (k *checker) typedArg(at syntax.Pos, i int64) val {
	k.needSite()
	s := k.site
	k.specific = true
	switch {
	case i >= 0 && i < int64(len(s.Params)):
		return k.param(at, s.Params[i])
	case s.Returns && i == 0, s.Kind == provider.SyscallEntry && i >= 0 && i < 6, s.Kind == provider.SyscallReturn && i >= 0 && i < 2:
		return k.arg(at, int(i))
	case s.Returns && i == 1:
		return k.returned(at)
	case s.Module != nil && s.Params == nil && !s.Returns:
		if params := k.parameters(); i >= 0 && i < int64(len(params)) {
			return k.located(at, params[i])
		}
		if !s.Place().Scope().Valid() {
			k.fail(at, "args[%d] has no type at %s, which has no debug info; use arg%[1]d", i, s.Probe)
		}
	}
	k.fail(at, "%s has no args[%d]", s.Probe, i)
	return val{}
}

// kernelSymbol returns `name or module`name. The module may also be one of the target's.
func (k *checker) kernelSymbol(n *syntax.Node) val {
	module, name, _ := strings.Cut(n.Text, "`")
	if v, ok := k.moduleVariable(n.Pos, module, strings.TrimPrefix(name, "`")); ok {
		return v
	}
	system := &k.Catalog.Kernel
	s, err := system.Symbol(name)
	if err != nil {
		k.failWith(n.Pos, err)
	}
	if module != "" && module != "kernel" && module != s.Module {
		k.fail(n.Pos, "%s is in %s, and not in %s", name, s.Module, module)
	}
	// The kernel's BTF has few of its variables. Of the rest, the first word can be read if a cast says what it is.
	t, untyped := k.model.Bases[ctype.ULong], ""
	if v := kernel.Named[*btf.Var](system, name); v != nil {
		t = system.Type(v.Type)
	} else if f := kernel.Named[*btf.Func](system, name); f != nil {
		t = system.Type(f.Type)
	} else if !slices.Contains([]string{"jiffies", "jiffies_64", "max_pfn"}, name) {
		untyped = n.Text
	}
	return val{t: t, e: ir.Int(int64(s.Addr)), mem: true, untyped: untyped}
}
