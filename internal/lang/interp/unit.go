package interp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/whole"
)

// modulesDir stands for Config.Modules in the paths of sources.
const modulesDir = "<lib>"

// predefined reports whether a file name is that of a module which the original
// implementation loads at start-up. Its names are built in, so it reads as empty.
func predefined(file string) bool {
	name, ok := strings.CutSuffix(file, ".cqct")
	return ok && slices.Contains(strings.Fields(
		"util ctype cqct control dispatch callcc dynamicwind io sysio syslib inet malloc rand record xsas gc library"), name)
}

// ReadSource reads a script, or a module by the path that Which gave.
func (m *Interp) ReadSource(name string) (*syntax.Source, error) {
	var text []byte
	var err error
	if module, ok := strings.CutPrefix(name, modulesDir+"/"); ok && m.Config.Modules != nil {
		if !predefined(module) {
			text, err = fs.ReadFile(m.Config.Modules, module)
		}
	} else {
		text, err = whole.ReadFile(name, syntax.MaxSource)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &syntax.Source{Name: name, Dir: filepath.Dir(name), Text: text}, err
}

// Which finds a file on the load path, or among the built-in modules.
func (m *Interp) Which(name string) (string, bool) {
	if strings.HasPrefix(name, "/") || strings.HasPrefix(name, ".") {
		_, err := os.Stat(name)
		return name, err == nil
	}
	for _, dir := range m.Config.LoadPath {
		if info, err := os.Stat(dir + "/" + name); err == nil && !info.IsDir() {
			return dir + "/" + name, true
		}
	}
	if m.Config.Modules == nil {
		return "", false
	}
	_, err := fs.Stat(m.Config.Modules, name)
	return path.Join(modulesDir, name), err == nil || predefined(name)
}

func (m *Interp) include(name, dir string, search bool) (*syntax.Source, error) {
	if !search {
		if !filepath.IsAbs(name) {
			name = filepath.Join(dir, name)
		}
		return m.ReadSource(name)
	}
	found, ok := m.Which(name)
	if !ok {
		var names []string
		if m.Config.Modules != nil {
			names, _ = fs.Glob(m.Config.Modules, "*") // the pattern is well formed
		}
		return nil, suggest.Name(errors.New("no such file in the load path"), name, slices.Values(names))
	}
	return m.ReadSource(found)
}

// Parse reads a unit. Of opts, only Forgiving and Computed count.
func (m *Interp) Parse(s *syntax.Source, opts syntax.Options) (*syntax.Node, error) {
	opts.Include, opts.Bound = m.include, m.Exists
	return syntax.Parse(s, opts)
}

// Compile turns a unit into a procedure of no arguments. If own is set, the
// tree is fresh from Parse, and Compile may change it.
func (m *Interp) Compile(n *syntax.Node, own bool) (Value, error) {
	f, err := compile.Unit(n, env{m}, own)
	if err != nil {
		return value.Nil, err
	}
	return m.load(f).close(nil).Value(), nil
}

// Run parses, compiles and runs a unit, and returns its value. A mistake in
// the script, at any stage, comes back as an *Error.
func (m *Interp) Run(s *syntax.Source, forgiving bool) (Value, error) {
	unit, err := m.Load(s, forgiving)
	if err != nil {
		return value.Nil, err
	}
	return m.Call(unit)
}

// Load is Run as far as the unit's function, which it returns uncalled.
func (m *Interp) Load(s *syntax.Source, forgiving bool) (Value, error) {
	n, err := m.Parse(s, syntax.Options{Forgiving: forgiving})
	if err != nil {
		return value.Nil, located(err)
	}
	unit, err := m.Compile(n, true)
	return unit, located(err)
}

// located gives a syntax or compile error the form of a run-time one.
func located(err error) error {
	if e, ok := errors.AsType[*syntax.Error](err); ok && !Unwinding(err) {
		return &Error{Msg: e.Msg, Cause: e, Stack: []Frame{{Pos: e.Pos}}}
	}
	if e, ok := errors.AsType[*compile.Error](err); ok && !Unwinding(err) {
		return &Error{Msg: e.Msg, Cause: e, Stack: []Frame{{Pos: e.Pos}}}
	}
	return err
}

// env is the top level as the compiler sees it.
type env struct{ *Interp }

func (e env) Defined(name string) bool { return e.Exists(name) && !e.Intern(name).Soft }

func (e env) Create(name string) {
	c := e.Intern(name)
	c.Soft, c.Bound = false, c.Bound || e.lazy[name] == nil
}

func (e env) NextTag() int {
	e.tags++
	return e.tags - 1
}

func (e env) Macro(name string) *compile.Macro { return e.macros[name] }

func (e env) Warn(pos syntax.Pos, text string) {
	name, unbound := strings.CutPrefix(text, compile.UnboundReference)
	if e.Config.Warnings && (!unbound || !e.Exists(name)) && !strings.HasPrefix(pos.File(), modulesDir) {
		e.Interp.Warn(fmt.Sprintf("%s:%d: warning: %s\n", pos.File(), pos.Line(), text))
	}
}

func (e env) DefineMacro(name string, macro compile.Macro, unit *compile.Func) error {
	fn, err := e.Call(e.load(unit).close(nil).Value())
	if err != nil {
		return err
	}
	macro.Expand = func(use *syntax.Node) (*syntax.Node, error) {
		var args []Value
		rest := use.Kid[1]
		for range macro.Params {
			args, rest = append(args, value.Syntax(rest.Kid[0])), rest.Kid[1]
		}
		if macro.Variadic {
			args = append(args, value.Syntax(rest))
		}
		if macro.Block {
			args = append(args, value.Syntax(use.Kid[2]))
		}
		v, err := e.Try(fn, args...)
		if err != nil || v.Kind() != value.KSyntax {
			return nil, err
		}
		return v.Syntax(), nil
	}
	e.SetMacro(name, macro)
	return nil
}
