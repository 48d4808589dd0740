package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/show/gdbstyle"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// values is the results of print, the user's $variables, and how values are shown.
type values struct {
	history   []target.Object
	variables map[string]target.Object
	pretty    bool
	elements  int
}

// A scope is where the commands' plain C is compiled and evaluated: a frame, with gdb's own variables and with calls.
type scope struct {
	*debuginfo.Place
	s     *Session
	frame *control.Frame // nil if there is none

	quoted []*target.Symbol // the names that were written in quotes
	local  bool             // a name has been looked up that only this frame has
}

// scope returns that of the selected frame, or of the whole program if it has no frames.
func (s *Session) scope() *scope {
	if f, err := s.frame(); err == nil {
		return s.scopeOf(f)
	}
	return &scope{Place: s.t.Program.PlaceAt(0), s: s}
}

func (s *Session) scopeOf(f *control.Frame) *scope { return &scope{Place: f.Place, s: s, frame: f} }

// Scope returns the names that a command's expression can use.
func (s *Session) Scope() target.Names { return s.scope() }

func (c *scope) Read(addr uint64, p []byte) error  { return c.s.t.Read(addr, p) }
func (c *scope) Write(addr uint64, p []byte) error { return c.s.t.Write(addr, p) }

func (c *scope) LookSym(name string) (*target.Symbol, error) {
	if strings.HasPrefix(name, "$") {
		return c.dollar(name)
	}
	if v, _ := c.Variable(name); v != nil && !v.Fixed && !v.IsThreadLocal() {
		c.local = true
	}
	if c.frame == nil {
		return c.Place.LookSym(name)
	}
	symbol, err := c.frame.LookSym(name)
	at := strings.LastIndex(name, "::")
	if symbol != nil || err != nil || at <= 0 {
		return symbol, err
	}
	for f := c.frame; f != nil; f, _ = f.Caller() { // function::local
		if f.Name() == name[:at] {
			c.local = true
			if v, _ := f.OutsideBlocks().Variable(name[at+2:]); v != nil && !v.Fixed { // a block may hide it
				f = f.OutsideBlocks()
			}
			return f.LookSym(name[at+2:])
		}
	}
	return nil, nil
}

var historyPattern = lazily(`^\$(\$?)(\d*)$`)

// lackingVariables are those that gdb sets by itself, and which would be wrong as void.
var lackingVariables = strings.Fields("$_ $__ $_siginfo $_exitsignal $_exception $_hit_bpnum $_inferior")

// threadNumber is 0 if there is no frame.
func (c *scope) threadNumber() uint64 {
	if c.frame == nil {
		return 0
	}
	return uint64(c.s.numberOf(c.frame.Thread))
}

// dollar finds a register, a value of the history or a variable of the user's. One that has not been set is void.
func (c *scope) dollar(name string) (*target.Symbol, error) {
	if symbol, err := c.register(name); symbol != nil || err != nil {
		return symbol, err
	}
	if i, err := strconv.Atoi(strings.TrimPrefix(name, quotedPrefix)); err == nil && i < len(c.quoted) {
		return c.quoted[i], nil
	}
	o, ok := c.s.variables[name]
	if match := historyPattern().FindStringSubmatch(name); match != nil {
		all := c.s.history
		n, _ := strconv.Atoi(match[2]) // none is 0
		switch {
		case name == "$$":
			n = len(all) - 1
		case match[1] != "" || n == 0:
			n = len(all) - n
		}
		ok = n >= 1 && n <= len(all)
		if ok {
			o = all[n-1]
		} else if match[2] != "" {
			return nil, fmt.Errorf("the history has no %s", name)
		}
	}
	switch {
	case ok:
	case name == "$_thread" || name == "$_gthread":
		o = target.Holding(c.Model().Bases[ctype.Int], c.threadNumber())
	case slices.Contains(lackingVariables, name):
		return nil, fmt.Errorf("cqct lacks gdb's variable %s", name)
	default:
		o = target.Object{Type: c.Model().Void, Held: &target.Bytes{}}
	}
	return &target.Symbol{Name: name, Object: o}, nil
}

var halfRegister = lazily(`^\$(?:e([abcd]x|[sd]i|[sb]p)|(r\d+)d)$`)

// register finds one by any of gdb's names for it, with gdb's type.
func (c *scope) register(name string) (*target.Symbol, error) {
	model, whole := c.Model(), name
	half := halfRegister().FindStringSubmatch(name)
	if c.Program.Arch != arch.AMD64 {
		half = nil
	} else if half != nil {
		whole = "$" + cmp.Or(half[2], "r"+half[1])
	}
	r, t := c.NamedRegister(whole)
	switch {
	case t == nil:
		if _, exists := c.Program.Arch.Register(name[1:]); exists {
			return nil, suggest.Text(fmt.Errorf("%s is not a general register", name), "info registers "+name[1:]+" shows its bytes")
		}
		return nil, nil
	case c.frame == nil:
		return &target.Symbol{Name: name, Object: target.Object{Type: t}, Missing: errors.New("the program has no registers now")}, nil
	}
	c.local = true
	symbol, err := c.frame.LookSym(whole)
	switch {
	case err != nil:
	case half != nil:
		symbol.Type = model.Bases[ctype.Int]
	case r.Number == c.Program.Arch.PC && c.isCXX():
		symbol.Type = model.PointerTo(&ctype.Type{Kind: ctype.Func, Sub: model.Void})
	case r.Number == c.Program.Arch.PC:
		symbol.Type = model.PointerTo(&ctype.Type{Kind: ctype.Func, Sub: model.Void, Name: gdbstyle.Unprototyped})
	case r.Name == "rbp":
		symbol.Type = model.PointerTo(model.Void)
	}
	return symbol, err
}

// Untyped is for cexpr.Executor.
func (c *scope) Untyped(name string) bool {
	symbol, _ := c.LookSym(name)
	if symbol == nil || symbol.Type.Kind != ctype.Func || symbol.Type.Params != nil {
		return false
	}
	described := c.Program.PlaceAt(symbol.Addr).Function()
	return !described.Valid() || described.InAssembly() || !strings.HasSuffix(c.Program.PlaceAt(symbol.Addr).Name(), name)
}

// Execute is for cexpr.Executor.
func (c *scope) Execute(addr uint64, signature *ctype.Type, args []cexpr.Argument) (result *target.Object, err error) {
	t := c.s.t
	if addr, err = t.Resolve(addr); err != nil {
		return nil, err
	}
	described := t.Program.PlaceAt(addr).Function()
	if described.Valid() && !described.InAssembly() && !described.Variadic() && len(args) > len(described.AsType().Params) {
		return nil, fmt.Errorf("the function takes %d arguments, and %d were given", len(signature.Params), len(args))
	}
	passed := make([]control.Argument, len(args))
	for i, arg := range args {
		passed[i] = control.Argument(arg)
	}
	if err := c.s.m.Out.Flush(); err != nil {
		return nil, err
	}
	c.s.m.Blocking(t.Wake, func() { result, err = t.Call(addr, signature.Sub, passed) })
	return result, err
}

func (c *scope) isCXX() bool { return c.Function().Valid() && c.Function().IsCXX() }

func (s *Session) evaluate(text string) (target.Object, error) { return s.scope().evaluate(text) }

// number evaluates a command's argument, if it has one.
func (s *Session) number(text string, otherwise int) (int, error) {
	if text == "" {
		return otherwise, nil
	}
	n, err := s.scope().integer(text)
	return int(n), err
}

// printer returns one for the values of a scope.
func (c *scope) printer(letter byte) *gdbstyle.Printer {
	s := c.s
	return &gdbstyle.Printer{Mem: c, Program: s.t.Program, Format: letter, CXX: c.isCXX(), Rust: c.Function().Valid() && c.Function().IsRust(),
		Pretty: s.pretty, Elements: s.elements,
		Custom: func(o target.Object) (string, bool) {
			if fn, _ := format.Printer(s.m, o.Type); fn.IsNil() {
				return "", false
			}
			text, err := format.Line(s.m, debug.SessionOf(s.m).Value(s.t).Domain(), o)
			if err != nil {
				return gdbstyle.Failure(err), true
			}
			return text, true
		}}
}

// Locals lists the variables and the arguments of what Scope has returned.
func Locals(names target.Names) (all []string) {
	if c, ok := names.(*scope); ok && c.frame != nil {
		for _, v := range append(c.frame.Locals(), c.frame.Arguments()...) {
			all = append(all, v.Name)
		}
	}
	return all
}
