package interp

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/lang/value"
)

// A Library is the built-ins of one topic.
type Library struct {
	Topic    string
	Builtins []*Builtin
	Classes  []*Class // listed here so that their methods are documented

	// Extension says that the original implementation has none of these names.
	Extension bool

	// Setup defines the topic's variables and macros.
	Setup func(*Interp)
}

// A Builtin is the one declaration of a built-in function or method. Argument
// checks, help, completion and the reference all come from it.
type Builtin struct {
	// Sig is like "split(s: text, set?: string, more...) -> list", or
	// "target.cont() -> event" for a method. A parameter's kind is checked if
	// it is one that qtype names, or text, int or count (a non-negative int).
	// An optional parameter also accepts nil. One named fmt must not be changed or kept.
	Sig string
	Doc string

	// Example is code, " => ", and its value as %a prints it. It runs as a test.
	Example string

	run       func(*Call) (Value, error)
	native    native
	counted   bool
	guard     bool
	extension bool
	effects   bool

	once     sync.Once
	params   []param
	required int
	variadic bool
	method   bool
}

type param struct {
	kind     value.Kind // KNil if it is not checked by kind alone
	word     string
	optional bool
	format   bool
}

// A native is a procedure written in Go.
type native struct {
	value.Proc
	run          func(*Call) (Value, error)
	builtin      *Builtin
	continuation *continuation
	record       *recordProc
}

// Def declares a built-in.
func Def(sig, doc, example string, run func(*Call) (Value, error)) *Builtin {
	b := &Builtin{Sig: sig, Doc: doc, Example: example, run: run}
	name, _, _ := strings.Cut(sig, "(")
	_, method, isMethod := strings.Cut(name, ".")
	if b.method = isMethod; isMethod {
		name = method
	}
	b.native = native{Proc: value.Proc{Header: value.Header{Kind: value.KNative}, Name: name}, run: b.call, builtin: b}
	return b
}

// Func returns a procedure that has no declaration, and checks its own arguments.
func Func(name string, run func(*Call) (Value, error)) Value {
	return (&native{Proc: value.Proc{Header: value.Header{Kind: value.KNative}, Name: name, Captures: true}, run: run}).Value()
}

// Counted makes b report a bad argument count as a closure does, with the numbers.
func (b *Builtin) Counted() *Builtin { b.counted = true; return b }

// Extension marks b as a name that the original implementation lacks.
func (b *Builtin) Extension() *Builtin { b.extension = true; return b }

// Effects marks b as visible outside the process, so that standard output is flushed before it runs.
func (b *Builtin) Effects() *Builtin { b.effects = true; return b }

// Name returns the name of the function or method.
func (b *Builtin) Name() string { return b.native.Name }

// Value returns b as a procedure.
func (b *Builtin) Value() Value { return b.native.Value() }

var paramKinds = map[string]value.Kind{"int": value.KCvalue, "count": value.KCvalue}

func init() {
	for k := value.KCvalue; k < value.KInternal; k++ {
		paramKinds[k.String()] = k
	}
}

func (b *Builtin) parse() {
	list := b.Sig[strings.Index(b.Sig, "(")+1 : strings.Index(b.Sig, ")")]
	for text := range strings.SplitSeq(list, ", ") {
		if text == "" {
			continue
		}
		name, word, _ := strings.Cut(text, ": ")
		if strings.HasSuffix(name, "...") {
			b.variadic = true
			continue
		}
		p := param{paramKinds[word], word, strings.HasSuffix(name, "?"), strings.TrimSuffix(name, "?") == "fmt"}
		if !p.optional {
			b.required++
		}
		if !b.variadic {
			b.params = append(b.params, p)
		}
	}
}

func (b *Builtin) takesFormat(i int) bool {
	b.once.Do(b.parse)
	return !b.method && uint(i) < uint(len(b.params)) && b.params[i].format
}

func (b *Builtin) call(c *Call) (Value, error) {
	b.once.Do(b.parse)
	if c.name = b.native.Name; b.method {
		if len(c.Args) == 0 {
			return value.Nil, fmt.Errorf("wrong number of arguments to %s", c.name)
		}
		c.This, c.Args = c.Args[0], c.Args[1:]
	}
	if n := len(c.Args); n < b.required || n > len(b.params) && !b.variadic {
		if optional := b.variadic || b.required < len(b.params); b.counted && (n < b.required || !optional) {
			return value.Nil, arity(c.name, b.required, optional, n)
		} else if b.counted {
			return value.Nil, fmt.Errorf("too many arguments to %s", c.name)
		}
		return value.Nil, fmt.Errorf("wrong number of arguments to %s", c.name)
	}
	for i := range min(len(b.params), len(c.Args)) {
		if p := &b.params[i]; p.word != "" {
			if err := c.check(i, p); err != nil {
				return value.Nil, err
			}
		}
	}
	if b.effects {
		if err := c.Out.Flush(); err != nil {
			return value.Nil, c.fatal(err)
		}
	}
	return b.run(c)
}

func (c *Call) check(i int, p *param) error {
	v := c.Args[i]
	switch {
	case p.optional && v.IsNil():
	case p.kind == value.KNative:
		if !v.IsProc() {
			return c.Wrong(i, "closure")
		}
	case p.kind != value.KNil && v.Kind() != p.kind:
		return c.Wrong(i, p.kind.String())
	case p.kind == value.KCvalue && p.word == "count":
		_, err := value.Natural(v, i+1, c.name)
		return err
	case p.kind == value.KCvalue && p.word == "int" && !v.IsInt():
		return fmt.Errorf("operand %d to %s must be an integer", i+1, c.name)
	case p.kind == value.KNil && v.Kind() != value.KString && p.word == "text":
		if !v.IsText() {
			return c.Wrong(i, "string")
		}
		name, this, args := c.name, c.This, slices.Clone(c.Args) // reading may run the script's own address space
		text, err := value.Text(v)
		args[i] = value.Bytes(text)
		c.name, c.This, c.Args = name, this, args
		return err
	}
	return nil
}

// A Call is a built-in's view of its arguments and of the interpreter. Args
// is part of the machine's stack: copy what must outlive the call.
type Call struct {
	*Interp
	This Value // the receiver of a method
	Args []Value
	name string
}

// Name returns the name of the built-in.
func (c *Call) Name() string { return c.name }

// Arg returns argument i, or nil if it was left out.
func (c *Call) Arg(i int) Value {
	if i < len(c.Args) {
		return c.Args[i]
	}
	return value.Nil
}

// Has reports whether optional argument i was given, and not as nil.
func (c *Call) Has(i int) bool { return !c.Arg(i).IsNil() }

// Bytes returns the bytes of a string or text argument themselves.
func (c *Call) Bytes(i int) []byte { return c.Args[i].Str().Bytes }

// String returns a string or text argument, or "" if it was left out.
func (c *Call) String(i int) string {
	if !c.Has(i) {
		return ""
	}
	return string(c.Bytes(i))
}

// Wrong returns the error for argument i not being of the named kind.
func (c *Call) Wrong(i int, kind string) error {
	return fmt.Errorf("operand %d to %s must be a %s", i+1, c.name, kind)
}

// A Class is the built-in methods of a kind of object.
type Class struct {
	Name    string
	Methods []*Builtin
}

// Method implements value.Class.
func (c *Class) Method(name string) Value {
	for _, b := range c.Methods {
		if b.Name() == name {
			return b.Value()
		}
	}
	return value.Nil
}

// MethodNames implements value.Class.
func (c *Class) MethodNames() (names []string) {
	for _, b := range c.Methods {
		names = append(names, b.Name())
	}
	return names
}

// OnHost makes a method of the objects whose Host is a T. A domain also answers for its address space.
func OnHost[T any](run func(c *Call, host T) (Value, error)) func(*Call) (Value, error) {
	return func(c *Call) (Value, error) {
		host, ok := c.This.Host().(T)
		if !ok && c.This.Kind() == value.KDomain {
			host, ok = c.This.Domain().Space.Host.(T)
		}
		if !ok {
			return value.Nil, fmt.Errorf("%s is not a method of that object", c.Name())
		}
		return run(c, host)
	}
}

// Declaration returns the declaration of v if it is a built-in, and otherwise nil.
func Declaration(v Value) *Builtin {
	if v.Kind() != value.KNative {
		return nil
	}
	return asNative(v).builtin
}

// Guard declares that the built-in just returns nil if its first argument is true, so that such a call need not be made.
func (b *Builtin) Guard() *Builtin { b.guard = true; return b }
