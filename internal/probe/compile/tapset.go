package compile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// tapset defines SystemTap's functions in D.
var tapset = map[string]subroutine{
	"pid": {"", "pid"}, "tid": {"", "tid"}, "ppid": {"", "ppid"}, "uid": {"", "uid"}, "gid": {"", "gid"}, "cpu": {"", "cpu"}, "execname": {"", "execname"},
	"euid": {"", "curpsinfo->pr_euid"}, "egid": {"", "curpsinfo->pr_egid"}, "cmdline_str": {"", "curpsinfo->pr_psargs"}, "task_current": {"", "__task()"},
	"probefunc": {"", "probefunc"}, "ppfunc": {"", "probefunc"}, "probemod": {"", "probemod"},
	"local_clock_ns": {"", "timestamp"}, "local_clock_us": {"", "timestamp / 1000"}, "local_clock_ms": {"", "timestamp / 1000000"}, "local_clock_s": {"", "timestamp / 1000000000"},
	"gettimeofday_ns": {"", "walltimestamp"}, "gettimeofday_us": {"", "walltimestamp / 1000"}, "gettimeofday_ms": {"", "walltimestamp / 1000000"},
	"gettimeofday_s": {"", "walltimestamp / 1000000000"}, "ktime_get_ns": {"", "timestamp"},
	"strlen": {"s", "strlen(a)"}, "substr": {"s i i", `b < 0 || c < 0 ? "" : substr(a, b, c)`}, "isinstr": {"s s", "index(a, b) >= 0"}, "strpos": {"s s", "index(a, b)"},
	"stringat": {"s i", "a[b]"}, "strtol": {"s i", "__strtol(a, b)"}, "tokenize": {"s s", "strtok(a, b)"}, "str_replace": {"s s s", "__replace(a, b, c)"},
	"user_string": {"p", "copyinstr(a)"}, "user_string_n": {"p i", "copyinstr(a, b)"}, "kernel_string": {"p", "stringof(a)"}, "kernel_string_n": {"p i", "__string(a, b)"},
	"user_char": {"p", "*(char *)a"}, "user_short": {"p", "*(short *)a"}, "user_int": {"p", "*(int *)a"}, "user_long": {"p", "*(long *)a"},
	"user_uint8": {"p", "*(uint8_t *)a"}, "user_uint16": {"p", "*(uint16_t *)a"}, "user_uint32": {"p", "*(uint32_t *)a"}, "user_uint64": {"p", "*(long *)a"},
	"kernel_char": {"p", "*(char *)a"}, "kernel_short": {"p", "*(short *)a"}, "kernel_int": {"p", "*(int *)a"}, "kernel_long": {"p", "*(long *)a"}, "kernel_pointer": {"p", "*(long *)a"},
	"htons": {"i", "htons(a)"}, "htonl": {"i", "htonl(a)"}, "ntohs": {"i", "htons(a)"}, "ntohl": {"i", "htonl(a)"},
	"fd_pathname": {"i", "fds[a].fi_pathname"}, "fd_ino": {"i", "fds[a].fi_ino"}, "fd_dev": {"i", "fds[a].fi_dev"}, "fd_devname": {"i", "fds[a].fi_devname"},
	"randint": {"i", "rand() % a"}, "speculation": {"", "speculation()"}, "raise": {"i", "raise(a)"},
	"backtrace": {"", "stack()"}, "ubacktrace": {"", "ustack()"}, "symname": {"p", "sym(a)"}, "usymname": {"p", "usym(a)"}, "modname": {"p", "mod(a)"}, "uaddr": {"", "__ureg(16)"},
	"print_backtrace": {"", "trace(stack())"}, "print_ubacktrace": {"", "trace(ustack())"}, "commit": {"i", "commit(a)"}, "discard": {"i", "discard(a)"},
	"thread_indent": {"i", `self->__depth ? 0 : (self->__since = timestamp), self->__depth += a, strjoin(strjoin(strjoin(__pad(lltostr((timestamp - self->__since) / 1000), 6, ' '), " "),
		strjoin(strjoin(execname, "("), strjoin(lltostr(tid), "):"))), __pad("", self->__depth - (a > 0 ? a : 0), ' '))`},
}

func (k *checker) stapCall(n *syntax.Node) val {
	if s, ok := tapset[n.Text]; ok {
		return k.subroutine(n, s)
	}
	if strings.HasPrefix(n.Text, "@") {
		return k.operator(n)
	}
	if t, ok := argumentTypes[n.Text]; ok {
		return k.cast(n.Pos, k.numbered(n), k.types[t])
	}
	switch n.Text {
	case "printf":
		return k.void(k.printf(n))
	case "print", "println", "log", "warn", "system", "printd", "printdln":
		return k.void(k.printed(n))
	case "sprintf":
		k.arity(n, 1, maxNodes)
		format := k.format(n.Kids[0])
		return k.sprintf(n, format, k.formatted(n, format, n.Kids[1:]))
	case "sprint", "sprintln":
		format, args := k.plain(n)
		return k.sprintf(n, format, args)
	case "exit":
		k.arity(n, 0, 0)
		return k.void(k.ending(n.Pos, ir.Int(0)))
	case "error":
		k.arity(n, 1, 1)
		return k.void(k.fault(n.Pos, ir.Unknown, k.text(n.Kids[0]), ""))
	case "returnval":
		if k.arity(n, 0, 0); !k.site.Leaves() {
			return k.number(k.fault(n.Pos, ir.Unknown, ir.Int(0), "returnval needs a probe of returns"))
		}
		return k.builtIn(n.Pos, "errno ? -errno : arg1")
	case "errno_str":
		return k.errnoName(n)
	case "target":
		return k.number(ir.Int(int64(k.Target)))
	case "pp", "pn":
		k.specific = true
		return k.string(ir.Text(k.pointName()))
	case "caller":
		if k.site.Module != nil {
			return k.symbol(n.Pos, "caller", true, k.builtIn(n.Pos, "ucaller").e)
		}
		return k.symbol(n.Pos, "caller", false, k.builtIn(n.Pos, "caller").e)
	case "speculate":
		k.arity(n, 2, 2)
		return k.void(k.emit(&tracing.Action{Name: "hold", Pos: n.Pos}, k.active(n), k.string(k.text(n.Kids[1]))))
	}
	known := slices.AppendSeq(strings.Fields("printf print println log warn system sprintf exit error target pp caller speculate returnval errno_str"), maps.Keys(tapset))
	for name := range k.definitions {
		known = append(known, strings.TrimSuffix(name, "()"))
	}
	k.noFunction(n, known)
	return val{}
}

// argumentTypes is the functions that give an argument by its number.
var argumentTypes = map[string]string{"int_arg": "int32_t", "s32_arg": "int32_t", "uint_arg": "uint32_t", "u32_arg": "uint32_t", "long_arg": "int64_t",
	"ulong_arg": "int64_t", "longlong_arg": "int64_t", "ulonglong_arg": "int64_t", "s64_arg": "int64_t", "u64_arg": "int64_t", "pointer_arg": "int64_t"}

// numbered returns the argument that a call of one of those asks for. They count from 1.
func (k *checker) numbered(n *syntax.Node) val {
	k.arity(n, 1, 1)
	s, i := k.site, k.constant(n.Kids[0], "the number of an argument")
	count := len(s.Args)
	switch {
	case s.Kind == provider.SyscallReturn && i >= 1 && i <= 6:
		return k.builtIn(n.Pos, fmt.Sprintf("__sys(%d)", i-1))
	case s.Leaves():
		return k.number(k.fault(n.Pos, ir.Unknown, ir.Int(0), "the arguments are gone at a return; use @entry"))
	case s.Described():
		count = len(k.parameters())
	}
	if i < 1 || i > int64(count) {
		return k.number(k.fault(n.Pos, ir.Unknown, ir.Int(0), fmt.Sprint("the probe has no argument ", i)))
	}
	return k.arg(n.Pos, int(i-1))
}

// pointName spells the site as a probe point.
func (k *checker) pointName() string {
	s, suffix := k.site, ""
	if s.Probe.Name == "return" {
		suffix = ".return"
	}
	switch {
	case s.Probe.Provider == "syscall":
		return "syscall." + s.Event + suffix
	case s.Probe.Provider == "fbt":
		return fmt.Sprintf("kernel.function(%q)%s", s.Event, suffix)
	case s.Probe.Provider == "rawtp":
		return fmt.Sprintf("kernel.trace(%q)", s.Event)
	case s.Module == nil:
		i := slices.IndexFunc(k.clause.Patterns, func(p Pattern) bool { return p.Matches(*s.Probe) })
		return k.clause.Patterns[max(i, 0)].Text
	case s.Probe.Name == "entry" && s.Entry == 0:
		suffix = ".inline"
	case s.Entry != 0:
	case !s.Described():
		return fmt.Sprintf("process(%q).mark(%q)", s.Module.Path, strings.ReplaceAll(s.Probe.Name, "-", "__"))
	case strings.Contains(s.Probe.Name, ":"):
		return fmt.Sprintf("process(%q).statement(%q)", s.Module.Path, s.Probe.Function+"@"+s.Probe.Name)
	default:
		suffix = fmt.Sprintf(".label(%q)", s.Probe.Name)
	}
	return fmt.Sprintf("process(%q).function(%q)%s", s.Module.Path, s.Probe.Function, suffix)
}

// plain returns the format by which print and its like show their arguments.
func (k *checker) plain(n *syntax.Node) (format []tracing.Conversion, args []val) {
	nodes, between := n.Kids, ""
	if strings.HasPrefix(n.Text, "printd") {
		if k.arity(n, 2, maxNodes); nodes[0].Kind != syntax.String {
			k.fail(n.Pos, "the delimiter must be a string literal")
		}
		between, nodes = nodes[0].Text, nodes[1:]
	}
	for i, arg := range nodes {
		v := k.counted(arg.Pos, k.expr(arg), false)
		if isFloating(v.t) {
			v = k.floatText(arg.Pos, v)
		}
		v = k.value(arg.Pos, v)
		c := tracing.Conversion{Verb: 's', Width: tracing.Absent, Precision: tracing.Absent}
		if isScalar(v.t) {
			c.Verb = 'd'
		}
		if !k.suits(c.Verb, k.slot(arg.Pos, v.t)) {
			k.fail(arg.Pos, "%s cannot be printed; write $ after its name", k.describe(v.t))
		}
		if i > 0 {
			c.Text = between
		}
		format, args = append(format, c), append(args, v)
	}
	if strings.HasSuffix(n.Text, "ln") || n.Text == "log" || n.Text == "warn" {
		format = append(format, tracing.Conversion{Text: "\n"})
	}
	return format, args
}

func (k *checker) printed(n *syntax.Node) *ir.Expr {
	if len(n.Kids) == 1 && n.Kids[0] != nil && n.Kids[0].Kind == syntax.Call && strings.HasPrefix(n.Kids[0].Text, "@hist_") {
		e := k.statisticAt(n.Kids[0].Kids[0])
		e.Text, e.String = "hist", true
		emit := k.record(n, "printf", k.string(e))
		tracing.ActionOf(emit).Format = []tracing.Conversion{{Verb: 's', Width: tracing.Absent, Precision: tracing.Absent}}
		return emit
	}
	format, args := k.plain(n)
	name := "printf"
	if n.Text == "warn" || n.Text == "system" {
		name = n.Text
	}
	if n.Text == "system" {
		if k.arity(n, 1, 1); n.Kids[0].Kind == syntax.Call && n.Kids[0].Text == "sprintf" && len(n.Kids[0].Kids) > 0 {
			format = k.format(n.Kids[0].Kids[0])
			args = k.formatted(n, format, n.Kids[0].Kids[1:])
		} else if n.Kids[0].Kind == syntax.String {
			format, args = []tracing.Conversion{{Text: n.Kids[0].Text}}, nil
		} else {
			k.fail(n.Pos, "system takes a literal or a call of sprintf, so that the strings of a traced program can be quoted")
		}
	}
	e := k.record(n, name, args...)
	tracing.ActionOf(e).Format = format
	return e
}

// operator handles the calls whose names start with @.
func (k *checker) operator(n *syntax.Node) val {
	switch k.arity(n, 1, 3); n.Text {
	case "@count", "@sum", "@min", "@max", "@avg":
		e := k.statisticAt(n.Kids[0])
		e.Text = n.Text[1:]
		return k.number(e)
	case "@cast":
		k.arity(n, 2, 3)
		name := n.Kids[1].Text
		tag, bare, tagged := strings.Cut(name, " ")
		if !tagged {
			tag, bare = "", name
		}
		for _, tag := range []string{tag, "struct", "union"} {
			if t := k.lookType(tag, bare); t != nil {
				return val{t: k.model.PointerTo(t), e: k.scalar(n.Kids[0]).e}
			}
		}
		return val{t: k.model.PointerTo(k.resolve(syntax.TypeName(name))), e: k.scalar(n.Kids[0]).e}
	case "@shown":
		v, text := k.rvalue(n.Kids[0]), "%p"
		if k.isString(v.t) {
			text = `"%s"`
		}
		format, _ := tracing.ParseFormat(text) // both are good
		return k.sprintf(n, format, []val{v})
	case "@var":
		name, _, _ := strings.Cut(n.Kids[0].Text, "@")
		return k.targetVariable(&syntax.Node{Pos: n.Pos, Text: name})
	case "@defined", "@choose_defined":
		defined := func() (err error) {
			defer syntax.Catch(&err)
			defer func(f frame) { k.frame = f }(k.frame)
			k.expr(n.Kids[0])
			return nil
		}() == nil
		if n.Text == "@defined" {
			return k.number(ir.Truth(defined))
		}
		if k.arity(n, 2, 2); defined {
			return k.expr(n.Kids[0])
		}
		return k.expr(n.Kids[1])
	}
	if strings.HasPrefix(n.Text, "@hist_") {
		k.fail(n.Pos, "a histogram can only be given to print")
	}
	k.noFunction(n, strings.Fields("@count @sum @min @max @avg @hist_log @hist_linear @cast @var @defined @choose_defined"))
	return val{}
}
