package dap

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

const (
	maxChildren = 10000 // in one response
	maxSummary  = 240   // characters of a struct's or an array's text
)

// A call is a frame of a process.
type call struct {
	*control.Frame
	p        *process
	level    int
	returned *target.Object // to it, by the last move
}

func (c call) describe() dap.StackFrame {
	d := dap.StackFrame{Name: cmp.Or(c.Name(), hex(c.PC())), InstructionPointerReference: hex(c.PC()), PresentationHint: "subtle"}
	path, line := c.Line()
	if line > 0 && !c.isOwn() && (c.Module != c.Program.Modules()[0] || c.InStandardLibrary()) {
		// Editors select the first frame that names a source, whether or not they can open it.
		d.Name += fmt.Sprintf(" (%s:%d)", filepath.Base(path), line)
		return d
	}
	if d.Source, d.Line = c.p.s.source(path, line); d.Source != nil {
		d.Column, d.PresentationHint = c.p.s.firstColumn, ""
	}
	return d
}

// isOwn reports whether the editor can open the frame's source.
func (c call) isOwn() bool {
	source, _ := c.p.s.source(c.Line())
	return source != nil && source.PresentationHint == ""
}

func scope(name, hint string, list func() []variable) variable {
	return variable{Variable: dap.Variable{Name: name, Type: hint}, children: func(int, int) []variable { return list() }}
}

func leaf(name, value string) variable {
	return variable{Variable: dap.Variable{Name: name, Value: value}}
}

func unknown(name string, why error) variable { return leaf(name, "<"+why.Error()+">") }

func (c call) scopes() []variable {
	return []variable{scope("Locals", "locals", c.locals), scope("Registers", "registers", c.registers)}
}

func (c call) locals() (all []variable) {
	if c.returned != nil {
		all = append(all, c.variable("(returned)", "", *c.returned))
	}
	arguments := c.Arguments()
	locals, hiding := c.Locals(), map[string]int{}
	var inner []variable
	for i, symbol := range append(locals, arguments...) { // innermost first
		name, path := symbol.Name, symbol.Name
		if hiding[name]++; hiding[name] > 1 {
			name, path = fmt.Sprintf("%s (outer %d)", name, hiding[name]-1), ""
		}
		var v variable
		if symbol.Missing != nil {
			v = unknown(name, symbol.Missing)
		} else {
			v = c.variable(name, path, symbol.Object)
		}
		if i < len(locals) {
			inner = append(inner, v)
		} else {
			all = append(all, v)
		}
	}
	return append(all, inner...)
}

// convert evaluates an expression as a value of a scalar type.
func (c call) convert(text string, to *ctype.Type) (uint64, error) {
	e, err := cexpr.Compile(text, c.Frame)
	if err != nil {
		return 0, err
	}
	o, scalar, err := e.Eval(c.Frame)
	from, bits := e.Type.Strip(), o.Addr
	switch {
	case err != nil:
	case !from.IsScalar():
		err = fmt.Errorf("cannot convert %s to %s", e.Type, to)
	case !scalar:
		bits, err = target.Load(o.In(c.Frame), from, o.Addr)
	}
	if err != nil {
		return 0, err
	}
	return ctype.Convert(bits, from.Rep, to), nil
}

func (c call) evaluate(text string, pure bool) (variable, error) {
	e, err := cexpr.Compile(text, c.Frame)
	if err != nil {
		return variable{}, err
	}
	if pure && e.Assigns() {
		return variable{}, errors.New("an expression that is only looked at may not change the program")
	}
	if e.Op == cexpr.Load { // the object can be set and watched, and its value cannot
		e = e.A
	}
	o, scalar, err := e.Eval(c.Frame)
	if err != nil {
		return variable{}, err
	}
	if scalar {
		o = target.Holding(e.Type, o.Addr)
	}
	return c.variable(text, "("+text+")", o), nil
}

// variable describes an object. Its path is C that means it, or "".
func (c call) variable(name, path string, o target.Object) variable {
	t := o.Type.Strip()
	if t.Reference {
		return c.referent(name, path, o)
	}
	text, err := format.Line(c.p.s.m, c.p.domain(), o)
	if err != nil {
		return unknown(name, err)
	}
	v := leaf(name, text)
	v.Type, v.EvaluateName, v.object = o.Type.String(), path, &o
	if text := []rune(v.Value); len(text) > maxSummary && !t.IsScalar() {
		v.Value = string(text[:maxSummary]) + "…"
	}
	if o.Held == nil && t.Kind != ctype.Const {
		v.MemoryReference = hex(o.Addr)
	}
	if (t.IsScalar() || t.Kind == ctype.Bitfield) && !isCopy(o) {
		v.assign = func(text string) (variable, error) {
			bits, err := c.convert(text, target.StoredAs(t))
			if err == nil {
				_, err = target.Store(o.In(c.Frame), t, o.Addr, bits)
				c.p.RefreshWatches()
			}
			return c.variable(name, path, o), err
		}
	}
	switch {
	case t.IsAggregate():
		v.children = c.parts(extend(path, "%s."), o)
	case t.Kind == ctype.Array && t.Len > 0:
		v.children, v.IndexedVariables = c.elements(path, o), int(min(t.Len, math.MaxInt32))
	case t.Kind == ctype.Ptr:
		v.MemoryReference = ""
		if addr, err := target.Load(o.In(c.Frame), t, o.Addr); err == nil {
			v.MemoryReference = hex(addr)
		}
		v.children = c.pointee(name, path, o)
	}
	return v
}

// isCopy reports whether o is a value that has been worked out, so that setting it would change nothing in the program.
func isCopy(o target.Object) bool {
	_, ok := o.Held.(*target.Bytes)
	return ok
}

// referent describes what a C++ reference refers to. Setting it sets that.
func (c call) referent(name, path string, o target.Object) variable {
	to, ok := show.Pointee(c.Frame, c.Program, o)
	if !ok {
		return leaf(name, (&show.Printer{Mem: c.Frame, Names: c.Program, OneLine: true}).Object(o))
	}
	if to.Type != o.Type.Strip().Sub { // C reaches only the members of the declared class
		v := c.variable(name, "", to)
		v.EvaluateName = path
		return v
	}
	return c.variable(name, path, to)
}

// extend builds on a path, if there is one.
func extend(path, pattern string) string {
	if path == "" {
		return ""
	}
	return strings.Replace(pattern, "%s", path, 1)
}

func (c call) pointee(name, path string, o target.Object) container {
	switch to, ok := show.Pointee(c.Frame, c.Program, o); {
	case !ok:
		return nil
	case !to.Type.Strip().IsAggregate():
		return func(int, int) []variable { return []variable{c.variable("*"+name, extend(path, "(*%s)"), to)} }
	case to.Type != o.Type.Strip().Sub:
		return c.parts("", to)
	default:
		return c.parts(extend(path, "%s->"), to)
	}
}

// parts lists an aggregate's members; or for a container what it holds, with its members under one last entry.
func (c call) parts(prefix string, o target.Object) container {
	return func(int, int) (all []variable) {
		items, more, ok, err := format.Opener(c.p.s.m, c.p.domain())(o, maxChildren)
		if !ok || err != nil { // the summary says what is wrong
			return c.members(prefix, o)(0, 0)
		}
		for _, item := range items {
			if name := cmp.Or(item.Name, "(value)"); item.Type == nil {
				all = append(all, leaf(name, item.Text))
			} else {
				all = append(all, c.variable(name, "", item.Object))
			}
		}
		if more {
			all = append(all, leaf("…", fmt.Sprintf("only the first %d are listed", maxChildren)))
		}
		return append(all, variable{Variable: dap.Variable{Name: "(members)"}, children: c.members(prefix, o)})
	}
}

func (c call) members(prefix string, o target.Object) container {
	return func(int, int) (all []variable) {
		show.Members(c.Frame, o, func(m show.Member, _ bool) {
			switch {
			case m.Err != nil:
				all = append(all, unknown(m.Name, m.Err))
			case m.IsBase():
				all = append(all, c.variable(m.Name, "", m.Object))
			case m.Name != "":
				all = append(all, c.variable(m.Name, extend(prefix, "%s"+m.Name), m.Object))
			}
		})
		return all
	}
}

func (c call) elements(path string, o target.Object) container {
	return func(start, count int) (all []variable) {
		t := o.Type.Strip()
		size, err := t.Sub.Sizeof()
		if err != nil {
			return []variable{unknown("[0]", err)}
		}
		for i := int64(start); i < t.Len && len(all) < min(cmp.Or(count, maxChildren), maxChildren); i++ {
			name := fmt.Sprintf("[%d]", i)
			all = append(all, c.variable(name, extend(path, "%s"+name), target.Object{Type: t.Sub, Addr: o.Addr + uint64(i*size), Held: o.Held}))
		}
		return all
	}
}
