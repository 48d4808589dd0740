package debug

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// A macro is one of a program's, which a script calls as a function. A call is plain C, in which each argument is a variable.
type macro struct {
	session  *Session
	name     string
	compiled []compiledCall // the latest few
}

// A compiledCall serves again for the same text, with arguments of the same types, in the same scope.
type compiledCall struct {
	scope macroScope
	text  string
	types []*ctype.Type
	expr  *cexpr.Expr

	inFrame bool // the macro is that line's, and so are the variables that it names
}

type macroScope interface {
	target.Names
	cexpr.Preprocessor
}

// macro returns the function for a name that the script has not bound, if the program has such a macro.
func (s *Session) macro(name string) (value.Value, bool) {
	if f, known := s.macros[name]; known {
		return f, true
	}
	t := s.latest.Value()
	if t == nil {
		return value.Nil, false
	}
	if _, here := frameWith(t, name); !here && !t.Program.HasFunctionMacro(name) {
		return value.Nil, false
	}
	m := &macro{session: s, name: name}
	s.macros[name] = interp.Func(name, m.call)
	return s.macros[name], true
}

// frameWith returns a target's innermost frame, if its line has a macro of some name that takes arguments.
func frameWith(t *control.Target, name string) (*control.Frame, bool) {
	f, err := t.Top(nil)
	if err != nil {
		return nil, false
	}
	definition, _ := f.Place.Macro(name) // a place has one at most, and so no error
	return f, strings.HasPrefix(definition, name+"(")
}

func (m *macro) call(c *interp.Call) (value.Value, error) {
	t, err := m.targetOf(c.Args)
	if err != nil {
		return value.Nil, err
	}
	env := &macroEnv{Target: t}
	text, err := env.bind(c.Args)
	if err != nil {
		return value.Nil, fmt.Errorf("macro %s: %w", m.name, err)
	}
	e, err := m.compile(m.name+"("+text+")", env)
	if err != nil {
		return value.Nil, err
	}
	return evaluate(e, env, bindingOf(t).domain)
}

// targetOf returns the target that some arguments point into, or else the latest.
func (m *macro) targetOf(args []value.Value) (found *control.Target, _ error) {
	for _, v := range args {
		if !v.IsPointer() && v.Kind() != value.KAggregate {
			continue
		}
		t, ok := v.Shape().Dom.Space.Host.(*control.Target)
		switch {
		case !ok && (v.N != 0 || !v.IsPointer()):
			return nil, fmt.Errorf("macro %s is given %s, which is in no target", m.name, v.Describe())
		case ok && found != nil && t != found:
			return nil, fmt.Errorf("macro %s is given values from two targets", m.name)
		case ok:
			found = t
		}
	}
	if found == nil {
		found = m.session.latest.Value()
	}
	if found == nil {
		return nil, fmt.Errorf("macro %s has no target", m.name)
	}
	return found, nil
}

// compile returns the expression of a call, and gives env its names: those of the line where the target is, or else the executable's.
func (m *macro) compile(text string, env *macroEnv) (*cexpr.Expr, error) {
	var here macroScope = env.Program
	f, err := env.Top(nil)
	if err == nil {
		here = f.Place
	}
	i := slices.IndexFunc(m.compiled, func(c compiledCall) bool {
		return c.scope == here && c.text == text && slices.Equal(c.types, env.types)
	})
	if i < 0 {
		c, err := m.compileAnew(text, env)
		if err != nil {
			return nil, err
		}
		const mostKept = 8
		c.scope = here
		m.compiled = append(m.compiled[max(0, len(m.compiled)-mostKept):], c)
		i = len(m.compiled) - 1
	}
	env.names = env.Program
	if m.compiled[i].inFrame {
		env.names = f
	}
	return m.compiled[i].expr, nil
}

func (m *macro) compileAnew(text string, env *macroEnv) (c compiledCall, err error) {
	var scope macroScope = env.Program
	f, inFrame := frameWith(env.Target, m.name)
	if inFrame {
		scope = f.Place
	} else if err := m.isDefined(env.Target); err != nil {
		return c, err
	}
	env.names = scope
	c = compiledCall{text: text, types: env.types, inFrame: inFrame}
	c.expr, err = cexpr.Compile(text, withArguments{scope, env})
	if err != nil {
		return c, fmt.Errorf("cannot evaluate macro %s: %w", m.name, err)
	}
	if c.expr.AssignsTo(argumentPrefix) {
		return c, fmt.Errorf("macro %s assigns to its argument, which in a script is only a value", m.name)
	}
	return c, nil
}

// isDefined fails unless the executable's source files agree on m.
func (m *macro) isDefined(t *control.Target) (err error) {
	definition := ""
	if t.Program.HasMacros() {
		definition, err = t.Program.Macro(m.name)
	}
	if strings.HasPrefix(definition, m.name+"(") {
		return nil
	}
	why := fmt.Sprintf("macro %s is not defined where %s has stopped, nor in its executable", m.name, t.Name())
	if err != nil {
		why = err.Error() // without its advice, which is for a macro that takes no arguments
	}
	return suggest.Text(errors.New(why), "use it where the target has stopped in a source file that has it, or in the eval of such a frame")
}

// argumentPrefix and a number make the name of an argument.
const argumentPrefix = "cqct_argument"

// A macroEnv is a target with the arguments of one call.
type macroEnv struct {
	*control.Target
	names interface {
		LookSym(string) (*target.Symbol, error)
	}
	arguments []target.Object
	types     []*ctype.Type
}

// bind takes the arguments, and returns their list in C. A string or a type stands for its text, since a macro can take a member's name or a type.
func (env *macroEnv) bind(args []value.Value) (string, error) {
	list := make([]string, len(args))
	for i, v := range args {
		var o target.Object
		switch {
		case v.Kind() == value.KString:
			list[i] = string(v.Str().Bytes)
			continue
		case v.Kind() == value.KCtype:
			list[i] = v.Type().String()
			continue
		case v.Kind() == value.KAggregate:
			o = v.Object()
		case v.IsPointer() && v.Shape().Array != nil && !v.Shape().Taken: // sizeof wants the whole array
			o = target.Object{Type: v.Shape().Array, Addr: v.N}
		case v.Kind() == value.KCvalue && !v.IsWide():
			o = target.Holding(v.Shape().Type, v.N)
		default:
			return "", fmt.Errorf("argument %d is %s, which is nothing in C", i+1, v.Describe())
		}
		list[i] = argumentPrefix + strconv.Itoa(len(env.arguments))
		env.arguments, env.types = append(env.arguments, o), append(env.types, o.Type)
	}
	return strings.Join(list, ", "), nil
}

func (env *macroEnv) LookSym(name string) (*target.Symbol, error) {
	if number, ok := strings.CutPrefix(name, argumentPrefix); ok {
		if i, err := strconv.Atoi(number); err == nil && i < len(env.arguments) {
			return &target.Symbol{Name: name, Object: env.arguments[i]}, nil
		}
	}
	return env.names.LookSym(name)
}

// ObserveObject lets a check name the members that a macro reads.
func (env *macroEnv) ObserveObject(t *ctype.Type, addr uint64) {
	if observe := env.Cache.ObserveObject; observe != nil {
		observe(t, addr)
	}
}

// withArguments is a scope in which a call's arguments are variables too.
type withArguments struct {
	macroScope
	env *macroEnv
}

func (w withArguments) LookSym(name string) (*target.Symbol, error) { return w.env.LookSym(name) }
