package command

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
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

	local bool // a name has been looked up that only this frame has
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
			return f.LookSym(name[at+2:])
		}
	}
	return nil, nil
}

var historyPattern = regexp.MustCompile(`^\$(\$?)(\d*)$`)

// dollar finds a register, a value of the history or a variable of the user's. One that has not been set is void.
func (c *scope) dollar(name string) (*target.Symbol, error) {
	if symbol, err := c.register(name); symbol != nil || err != nil {
		return symbol, err
	}
	o, ok := c.s.variables[name]
	if match := historyPattern.FindStringSubmatch(name); match != nil {
		all := c.s.history
		n, _ := strconv.Atoi(match[2]) // none is 0
		switch {
		case name == "$$":
			n = len(all) - 1
		case match[1] != "" || n == 0:
			n = len(all) - n
		}
		if ok = n >= 1 && n <= len(all); ok {
			o = all[n-1]
		} else if match[2] != "" {
			return nil, fmt.Errorf("the history has no %s", name)
		}
	}
	if !ok {
		o = target.Object{Type: c.Model().Void, Held: &target.Bytes{}}
	}
	return &target.Symbol{Name: name, Object: o}, nil
}

var halfRegister = regexp.MustCompile(`^\$(?:e([abcd]x|[sd]i|[sb]p)|(r\d+)d)$`)

// register finds one by any of gdb's names for it, with gdb's type.
func (c *scope) register(name string) (*target.Symbol, error) {
	model, whole := c.Model(), name
	half := halfRegister.FindStringSubmatch(name)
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

var (
	assignsVariable = regexp.MustCompile(`^(\$[A-Za-z_]\w*)\s*=([^=].*)$`)
	isCharacter     = regexp.MustCompile(`^'(\\.[0-9a-fA-F]*|[^\\'])'$`)
	isName          = regexp.MustCompile(`^[A-Za-z_][\w:]*$`)
)

// evaluate returns the object or the value of an expression, which may use gdb's @.
func (c *scope) evaluate(text string) (target.Object, error) { return c.compute(text, false) }

// compute is evaluate. With asWritten set it gives a reference, and not what that refers to.
func (c *scope) compute(text string, asWritten bool) (target.Object, error) {
	text = strings.TrimSpace(text)
	if match := assignsVariable.FindStringSubmatch(text); match != nil {
		if register, _ := c.register(match[1]); register == nil {
			return c.assign(match[1], match[2])
		}
	}
	if first, count, ok := cutOutside(text, '@'); ok {
		return c.repeated(first, count)
	}
	e, err := cexpr.Compile(text, c)
	if err != nil {
		return target.Object{}, err
	}
	if e.Op == cexpr.Deref && e.A.Op == cexpr.Load && e.A.Type.Strip().Reference && asWritten {
		e = e.A.A
	}
	o, scalar, err := e.Eval(c)
	if err != nil || !scalar {
		return o, err
	}
	return target.Holding(c.shownType(e, text), o.Addr), nil
}

// shownType returns the type that gdb gives a scalar, where C would make it an int.
func (c *scope) shownType(e *cexpr.Expr, text string) *ctype.Type {
	switch logical := e.Op == cexpr.Not || e.Op == cexpr.And || e.Op == cexpr.Or || e.Op == cexpr.Binary && e.Plan.Op.Compares(); {
	case isCharacter.MatchString(text):
		return c.Model().Bases[ctype.Char]
	case c.isCXX() && (logical || text == "true" || text == "false"):
		return c.Model().Bases[ctype.Bool]
	case e.Op == cexpr.Const && isName.MatchString(text):
		if symbol, _ := c.LookSym(text); symbol != nil && symbol.Type.Kind == ctype.Const {
			return symbol.Type.Sub
		}
	}
	return e.Type
}

// cutOutside cuts text at the first of a character that is outside all brackets and quotes.
func cutOutside(text string, mark byte) (before, after string, found bool) {
	depth, quote := 0, byte(0)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '(' || c == '[':
			depth++
		case c == ')' || c == ']':
			depth--
		case c == mark && depth == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

// repeated returns the array that starts at an object.
func (c *scope) repeated(first, count string) (target.Object, error) {
	count, outer, nested := cutOutside(count, '@')
	o, err := c.evaluate(first)
	if err != nil {
		return o, err
	}
	if o.Held != nil {
		return o, errors.New("only an object in memory can be extended with @")
	}
	for {
		n, err := c.integer(count)
		if err != nil {
			return o, err
		}
		if int64(n) <= 0 {
			return o, fmt.Errorf("@ needs a count above 0, not %d", int64(n))
		}
		o.Type = ctype.ArrayOf(o.Type, int64(n))
		if !nested {
			_, err = o.Type.Sizeof()
			return o, err
		}
		count, outer, nested = cutOutside(outer, '@')
	}
}

func (c *scope) assign(name, text string) (target.Object, error) {
	o, err := c.evaluate(text)
	if err == nil {
		o, err = c.keep(o)
	}
	if err != nil {
		return o, err
	}
	if kept, ok := o.Held.(*copied); ok {
		kept.writable = true
	}
	c.s.variables[name] = o
	return o, nil
}

// integer evaluates an expression as a number or an address. An array or a function stands for its own.
func (c *scope) integer(text string) (uint64, error) {
	o, err := c.evaluate(text)
	if err != nil {
		return 0, err
	}
	_, isCopy := o.Held.(*copied)
	switch t := o.Type.Strip(); {
	case (t.Kind == ctype.Array || t.Kind == ctype.Func) && (o.Held == nil || isCopy):
		return o.Addr, nil
	case t.Kind != ctype.Bitfield && (!t.IsScalar() || t.Rep.IsFloat()):
		return 0, fmt.Errorf("%s is of type %s, and an integer or an address is needed", strings.TrimSpace(text), o.Type)
	default:
		return target.Load(o.In(c), t, o.Addr)
	}
}

// copied is an object's bytes as they once were, at its own address, so that its pointers into itself still make sense.
type copied struct {
	addr     uint64
	data     []byte
	writable bool
}

func (c *copied) part(addr uint64, n int) ([]byte, error) {
	if offset := addr - c.addr; offset <= uint64(len(c.data)) && n <= len(c.data[offset:]) {
		return c.data[offset:][:n], nil
	}
	return nil, errors.New("that lies outside the value that was kept")
}

func (c *copied) Read(addr uint64, p []byte) error {
	data, err := c.part(addr, len(p))
	copy(p, data)
	return err
}

func (c *copied) Write(addr uint64, p []byte) error {
	if !c.writable {
		return errors.New("a value of the history cannot be changed")
	}
	data, err := c.part(addr, len(p))
	copy(data, p)
	return err
}

// maxValue bounds what is copied of one object.
const maxValue = 64 << 20

// keep returns a copy of an object, which stays as it is when the program runs on.
func (c *scope) keep(o target.Object) (target.Object, error) {
	t := o.Type.Strip()
	if t.Kind == ctype.Bitfield {
		bits, err := target.Load(o.In(c), t, o.Addr)
		if err != nil {
			return o, err
		}
		return c.keep(target.Holding(cmp.Or(t.Declared, t.Sub), bits))
	}
	size, err := t.Sizeof()
	switch {
	case err != nil || t.Kind == ctype.Const:
		return o, nil //nolint:nilerr // it has no bytes to keep
	case size > maxValue:
		return o, suggest.Text(fmt.Errorf("the value has %d bytes, and at most %d can be printed", size, maxValue), "print a part, as in a[0]@100")
	}
	kept := &copied{addr: o.Addr, data: make([]byte, size)}
	if err := o.In(c).Read(o.Addr, kept.data); err != nil {
		return o, err
	}
	return target.Object{Type: o.Type, Addr: o.Addr, Held: kept}, nil
}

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
