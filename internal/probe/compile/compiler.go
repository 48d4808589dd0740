// Package compile checks a script of either language, and lowers each clause for the sites that it is bound to.
package compile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// An Env is what a script is compiled against.
type Env struct {
	Catalog *provider.Catalog
	Options tracing.Options
	Target  int                // $target, or 0
	Exe     string             // what SystemTap's process means alone
	Names   *debuginfo.Program // the target's, or nil

	// ThreadBlock, if there is a target, finds a module's thread-locals from a thread's pointer.
	ThreadBlock func(m *debuginfo.Module, pointer *ir.Expr) (*ir.Expr, error)
}

// A Compiler holds a script's clauses and declarations.
type Compiler struct {
	Env
	Program *tracing.Program
	Clauses []*Clause

	// Needs is the clauses of D that the tracer must add, to keep what the script reads.
	Needs []string

	Stacks  bool // the script unwinds those of processes
	AsksCPU bool
	Timed   bool // it reads the clock
	Oneshot bool // it ends after BEGIN

	files    []*syntax.File
	inKernel func(provider.Kind) bool
	model    *ctype.Model

	// strings is the variables of SystemTap that have turned out to hold strings.
	strings map[string]bool
	declarations
	bodies map[bodyKey]*tracing.Body
}

// A Clause is a predicate and a body, with the probes that it asks for.
type Clause struct {
	Index    int
	Patterns []Pattern
	Hidden   bool // it is the tracer's own
	node     *syntax.Node
	source   *syntax.Source
	sequence int64 // the N of SystemTap's begin(N) or end(N), by which they are ordered
}

// Once reports whether the clause runs just once at a site that several of its patterns name.
func (c *Clause) Once() bool { return c.source.Once }

// A Pattern is a description as a script has it.
type Pattern struct {
	provider.Pattern
	Text string
	Pos  syntax.Pos
}

// A Binding is a clause at a site.
type Binding struct {
	Clause *Clause
	Site   *provider.Site // nil for a clause that has none yet
	Body   *tracing.Body
}

type bodyKey struct {
	clause *Clause
	shape  string
}

// New reads the descriptions of scripts that are all of one language.
func New(files []*syntax.File, env Env) (c *Compiler, err error) {
	defer syntax.Catch(&err)
	c = &Compiler{Env: env, files: files, model: ctype.NewModel(arch.AMD64.ABI), strings: map[string]bool{}}
	for _, f := range files {
		if f.Source.Stap {
			for _, n := range f.Items {
				if n.Kind == syntax.Clause {
					f.Items = append(f.Items, keepEntries(n)...)
				}
			}
			addVFS(f)
			c.initial(f)
		}
		for _, n := range f.Items {
			switch {
			case n.Kind != syntax.Clause:
			case f.Source.Stap:
				c.stapClauses(f, n, n.Kids[2:], 0)
			default:
				c.dClause(f, n)
			}
		}
		if f.Source.Stap {
			c.unread(f)
		}
	}
	slices.SortStableFunc(c.Clauses, func(a, b *Clause) int { return cmp.Compare(a.sequence, b.sequence) })
	if c.Clauses == nil {
		syntax.Fail(syntax.Pos{Source: files[0].Source}, "the script has no probes")
	}
	c.noteArguments()
	return c, nil
}

var macroName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$[a-z]+`)
})

func (c *Compiler) dClause(f *syntax.File, n *syntax.Node) {
	clause := &Clause{Index: len(c.Clauses), node: n, source: f.Source}
	for _, d := range n.Kids[2:] {
		text := macroName().ReplaceAllStringFunc(d.Text, func(name string) string { return strconv.FormatInt(c.macro(d.Pos, name[1:]), 10) })
		p, err := provider.Parse(text, f.Source.Implied)
		if _, evident := errors.AsType[*provider.Miscounted](err); evident {
			c.Catalog.Warn(fmt.Sprintf("%s: %v; reading it as %s", d.Pos, err, p))
		} else if err != nil {
			panic(&syntax.Error{Pos: d.Pos, Err: err})
		}
		clause.Patterns = append(clause.Patterns, Pattern{p, text, d.Pos})
	}
	c.Clauses = append(c.Clauses, clause)
}

func (c *Compiler) macro(at syntax.Pos, name string) int64 {
	if name == "target" && c.Target == 0 {
		syntax.Fail(at, "$target needs a process: give -c COMMAND, -p PID or -- PROGRAM")
	}
	session, _ := unix.Getsid(0) // it cannot fail for ourselves
	n, ok := map[string]int{"target": c.Target, "pid": os.Getpid(), "ppid": os.Getppid(), "uid": os.Getuid(), "euid": os.Geteuid(),
		"gid": os.Getgid(), "egid": os.Getegid(), "pgid": unix.Getpgrp(), "sid": session}[name]
	if !ok {
		syntax.Fail(at, "macro variable $%s is not defined", name)
	}
	return int64(n)
}

// Own adds a clause of the tracer's own, in D. It runs after the script's.
func (c *Compiler) Own(text string) *Clause {
	f, err := syntax.Parse(&syntax.Source{Name: "<built in>", Text: text}, nil)
	if err != nil {
		panic(err)
	}
	c.dClause(f, f.Items[0])
	clause := c.Clauses[len(c.Clauses)-1]
	clause.Hidden = true
	return clause
}

func (c *Compiler) need(clause string) {
	if !slices.Contains(c.Needs, clause) {
		c.Needs = append(c.Needs, clause)
	}
}

// retry is the panic by which a clause is given up when more has been learnt of a variable's type.
type retry struct{}

// Compile starts afresh, given which kinds of site the kernel serves, and gives each binding its Body.
// The bindings are in the order of their clauses.
func (c *Compiler) Compile(bindings []*Binding, inKernel func(provider.Kind) bool) (err error) {
	for c.inKernel = inKernel; ; {
		c.Program, c.bodies = &tracing.Program{Options: c.Options, Stap: c.files[0].Source.Stap, GlobalSize: tracing.Reserved}, map[bodyKey]*tracing.Body{}
		c.Program.Actions, c.Program.Notes = []*tracing.Action{{Name: "fault"}}, []tracing.Note{{}}
		if again, err := c.attempt(bindings, c.declare); !again {
			return err
		}
	}
}

// More compiles further bindings into the same Program.
func (c *Compiler) More(bindings []*Binding) error {
	for {
		if again, err := c.attempt(bindings, func() {}); !again {
			return err
		}
	}
}

func (c *Compiler) attempt(bindings []*Binding, first func()) (again bool, err error) {
	defer func() {
		switch e := recover().(type) {
		case nil:
		case retry:
			again = true
		case *syntax.Error:
			err = e
		default:
			panic(e)
		}
	}()
	first()
	for _, b := range bindings {
		if b.Site != nil {
			b.Body = c.body(b.Clause, b.Site)
		} else {
			c.unbound(b.Clause)
		}
	}
	c.Program.Probes = c.Catalog.Probes
	return false, nil
}

// errNeedsSite is the panic by which a clause that has no site yet is put off.
var errNeedsSite = errors.New("the clause depends on where it fires")

// putOff, when deferred, ends that panic.
func putOff() {
	if e := recover(); e != nil && e != any(errNeedsSite) {
		panic(e)
	}
}

// unbound checks a clause that has no site as far as that can be done, and so declares its variables.
func (c *Compiler) unbound(clause *Clause) {
	defer putOff()
	c.newChecker(clause, &provider.Site{Probe: &tracing.Probe{}, Kind: provider.Code, Args: []string{}}).clauseBody()
}

// body compiles a clause for a site. Sites whose arguments are in the same places share a Body.
// A clause that looks at more is compiled for each, and shared where it comes out the same.
func (c *Compiler) body(clause *Clause, s *provider.Site) *tracing.Body {
	shape := fmt.Sprint(s.Kind, s.Args, s.Args == nil, s.Guard, s.Incoming, s.Returns, s.Tail)
	shared, own := bodyKey{clause, shape}, bodyKey{clause, fmt.Sprint(shape, s.Probe.ID, s.Addr)}
	if b := cmp.Or(c.bodies[shared], c.bodies[own]); b != nil {
		return b
	}
	k := c.newChecker(clause, s)
	b := &tracing.Body{Clause: clause.Index, Pos: clause.node.Pos, Code: k.clauseBody()}
	if b.ID, b.Locals = len(c.Program.Bodies), k.high; k.after != nil {
		b.After = ir.Sequence(k.after...)
	}
	if k.specific {
		shared = own
		same := bodyKey{clause, c.Program.Fingerprint(b)}
		b = cmp.Or(c.bodies[same], b)
		c.bodies[same] = b
	}
	if b.ID == len(c.Program.Bodies) {
		c.Program.Bodies = append(c.Program.Bodies, b)
	}
	c.bodies[shared] = b
	return b
}

// A checker compiles one clause for one site.
type checker struct {
	*Compiler
	clause   *Clause
	site     *provider.Site
	specific bool // the result is good for this site alone
	kernel   bool // the code will run in the kernel

	frame
	top, high int64 // of the locals: now, and at most
	labels    int64
	next      int64 // the label that ends the clause
	nodes     int

	after []*ir.Expr
	did   map[string]bool // the kinds of action so far
}

// A frame is what differs inside a function, an inline or a translator.
type frame struct {
	stap   bool
	locals map[string]val
	caller *syntax.Pos // in the prelude: the user's call
	depth  int

	result               val
	leave, broken, again int64 // the labels of return, break and continue
}

func (c *Compiler) newChecker(clause *Clause, s *provider.Site) *checker {
	k := &checker{Compiler: c, clause: clause, site: s, kernel: c.inKernel(s.Kind), did: map[string]bool{}}
	k.stap = clause != nil && clause.source.Stap
	return k
}

func (k *checker) label() int64 { k.labels++; return k.labels }

func (k *checker) clauseBody() *ir.Expr {
	n, guard := k.clause.node, ir.Int(1)
	if k.site.Guard != "" {
		guard = k.builtIn(n.Pos, k.site.Guard).e
	}
	k.next = k.label()
	if k.stap {
		start := k.declareLocals(n.Kids[1], fmt.Sprint(k.clause.Index), nil)
		return ir.When(guard, &ir.Expr{Op: ir.Block, N: k.next, Args: []*ir.Expr{ir.Sequence(start, k.statement(n.Kids[1]))}})
	}
	if n.Kids[0] != nil {
		guard = ir.If(guard, k.predicate(n), ir.Int(0))
	}
	var code *ir.Expr
	if n.Kids[1] != nil {
		code = k.statement(n.Kids[1])
	}
	if !k.did["statement"] {
		code = ir.Sequence(code, k.emit(&tracing.Action{Name: "default"}))
	}
	if k.did["speculate"] {
		code = block(k.next, code)
	}
	return ir.When(guard, code)
}

// predicate checks that of a clause. It may read a variable that only the clause's own body assigns, as in /!seen/ { seen = 1; }.
func (k *checker) predicate(clause *syntax.Node) (test *ir.Expr) {
	var err error
	func() {
		defer syntax.Catch(&err)
		test = k.truth(clause.Kids[0])
	}()
	if err == nil {
		return test
	} else if !errors.Is(err, errUndefined) {
		panic(err)
	}
	func() {
		defer syntax.Catch(&err) // the predicate's mistake comes first, and the body is checked again
		k.newChecker(k.clause, k.site).statement(clause.Kids[1])
	}()
	return k.truth(clause.Kids[0])
}

// enter starts on the text of a function, an inline or a translator, and returns what ends that.
func (k *checker) enter(at syntax.Pos, inner frame, builtIn bool) func() {
	outer := k.frame
	if inner.depth, inner.caller = outer.depth+1, outer.caller; builtIn && inner.caller == nil {
		inner.caller = &at
	}
	if inner.depth > 100 {
		k.fail(at, "the definition refers to itself")
	}
	k.frame = inner
	return func() { k.frame = outer }
}

// builtIn compiles an expression that the tracer wrote.
func (k *checker) builtIn(at syntax.Pos, text string) val {
	defer k.enter(at, frame{}, true)()
	return k.rvalue(syntax.Expression(text))
}

func (k *checker) where(at syntax.Pos) syntax.Pos {
	if k.caller != nil {
		return *k.caller
	}
	return at
}

func (k *checker) fail(at syntax.Pos, format string, args ...any) {
	syntax.Fail(k.where(at), format, args...)
}

func (k *checker) failWith(at syntax.Pos, err error) {
	panic(&syntax.Error{Pos: k.where(at), Err: err})
}

// note returns the number of a new Note.
func (k *checker) note(at syntax.Pos, text string) int {
	notes, n := &k.Program.Notes, tracing.Note{Pos: k.where(at), Text: text}
	if (*notes)[len(*notes)-1] != n {
		*notes = append(*notes, n)
	}
	return len(*notes) - 1
}

func (k *checker) op(at syntax.Pos, op ir.Op, n int64, args ...*ir.Expr) *ir.Expr {
	return &ir.Expr{Op: op, N: n, Args: args, Note: k.note(at, ""), String: op == tracing.StringAt || op == tracing.Join}
}

func (k *checker) register(at syntax.Pos, n int) *ir.Expr { return k.op(at, ir.Register, int64(n)) }

func (k *checker) fault(at syntax.Pos, f ir.Fault, value *ir.Expr, text string) *ir.Expr {
	return &ir.Expr{Op: ir.Fail, N: int64(f), Args: []*ir.Expr{value}, Note: k.note(at, text)}
}

// declarations is the names that all clauses share.
type declarations struct {
	vars        map[string]*tracing.Var // with "self->" or "this->" before the name
	aggs        map[string]*tracing.Agg
	types       map[string]*ctype.Type // a tag has its keyword
	constants   map[string]int64
	definitions map[string]*syntax.Node // inlines, functions and SystemTap's globals
	translators []translator
	special     map[*ctype.Type]tracing.SlotKind
	str         *ctype.Type
}

func (c *Compiler) declare() {
	c.declarations = declarations{vars: map[string]*tracing.Var{}, aggs: map[string]*tracing.Agg{}, types: map[string]*ctype.Type{},
		constants: maps.Clone(constants()), definitions: map[string]*syntax.Node{}, special: map[*ctype.Type]tracing.SlotKind{}}
	c.predefine()
	k := c.newChecker(nil, &provider.Site{Probe: &tracing.Probe{}})
	k.variable("self->__looping", tracing.Self, k.long())
	for _, f := range c.files {
		for _, n := range f.Items {
			switch {
			case n.Kind == syntax.Clause, n.Kind == syntax.Alias:
			case n.Kind == syntax.Translator:
				k.declareTranslator(n)
			case n.Kind == syntax.Declare && !f.Source.Stap:
				k.declaration(n)
			default:
				k.define(n)
			}
		}
	}
	if c.Program.Stap {
		k.declareStatistics()
	}
}

func (k *checker) define(n *syntax.Node) {
	name := n.Text
	if n.Kind == syntax.Function {
		name += "()"
	}
	if _, constant := k.constants[name]; k.definitions[name] != nil || k.vars[name] != nil || n.Kind == syntax.Inline && (constant || variables[name] != "") {
		k.fail(n.Pos, "%s is already defined", n.Text)
	}
	if n.Kind == syntax.Inline {
		k.claim(n.Pos, name)
	}
	if k.definitions[name] = n; n.Kind == syntax.Inline && k.resolve(n.Type).Strip().Kind == ctype.Void {
		k.fail(n.Pos, "an inline cannot be void")
	}
}
