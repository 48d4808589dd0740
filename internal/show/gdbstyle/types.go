package gdbstyle

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
)

// TypeName returns a type as whatis has it.
func (p *Printer) TypeName(t *ctype.Type) string { return show.Safe(p.declare(t, "", false)) }

// Definition returns a type as ptype has it: without typedefs, and with the members of the struct, union or enum that it is built on.
func (p *Printer) Definition(t *ctype.Type) string { return show.Safe(p.declare(t, "", true)) }

func (p *Printer) declare(t *ctype.Type, d string, open bool) string {
	constant := ""
	for {
		if open && !t.PointsToMember() {
			t = t.Resolve()
		}
		switch t.Kind {
		case ctype.Ptr:
			d, constant = declarePointer(t, d, constant, open), ""
			if t.ToConst {
				constant = "const "
			}
		case ctype.Array:
			if t.Len == ctype.Unknown {
				d += "[]"
			} else {
				d += fmt.Sprintf("[%d]", t.Len)
			}
		case ctype.Func:
			d += "(" + p.parameters(t) + ")"
		case ctype.Bitfield:
			return fmt.Sprintf("%s : %d", p.declare(cmp.Or(t.Declared, t.Sub), d, false), t.Width)
		case ctype.Const, ctype.Undef:
		default:
			return strings.TrimSpace(constant + p.specifier(t, open) + " " + d)
		}
		t = t.Sub
	}
}

func declarePointer(t *ctype.Type, d, constant string, open bool) string {
	mark, to := "*", t.Sub
	if t.Reference {
		mark = "&"
	}
	if constant != "" {
		mark += " " + constant
	}
	if open {
		to = to.Resolve()
	}
	if to.Kind == ctype.Array || to.Kind == ctype.Func {
		return "(" + mark + d + ")"
	}
	return mark + d
}

// Unprototyped, as the Name of a function's type, says that its parameters are not known.
const Unprototyped = "()"

func (p *Printer) parameters(t *ctype.Type) string {
	if t.Name == Unprototyped {
		return ""
	}
	var names []string
	for _, param := range t.Params {
		names = append(names, p.declare(param.Type, "", false))
	}
	return cmp.Or(strings.Join(names, ", "), "void")
}

func (p *Printer) specifier(t *ctype.Type, open bool) string {
	switch anonymous := t.Name == "" || strings.Contains(t.Name, "$anon"); {
	case t.Kind == ctype.Basic && t.Base == ctype.Bool && p.CXX:
		return "bool"
	case !t.IsTagged():
		return t.String()
	case open && anonymous:
		return t.Kind.String() + " " + p.body(t)
	case open:
		return t.Kind.String() + " " + t.Name + " " + p.body(t)
	case anonymous:
		return t.Kind.String() + " {...}"
	case t.Class != nil || t.Rust != nil || p.CXX && t.Kind == ctype.Enum:
		return t.Name
	}
	return t.Kind.String() + " " + t.Name
}

// body returns what follows the name in the definition of a tagged type.
func (p *Printer) body(t *ctype.Type) string {
	if t.Kind == ctype.Enum {
		return constants(t)
	}
	if !t.Defined() || p.depth == maxDepth {
		return "{\n    <incomplete type>\n}"
	}
	p.depth++
	defer func() { p.depth-- }()
	var bases []string
	var lines strings.Builder
	for _, f := range p.members(t) {
		switch anonymous := f.Type.IsAggregate() && strings.Contains(f.Type.Name, "$anon"); {
		case f.IsVtablePointer():
		case f.Inherited:
			bases = append(bases, "public "+f.Type.Name)
		case f.Static != "":
			lines.WriteString("    static " + p.declare(f.Type, f.Name, false) + ";\n")
		default:
			lines.WriteString("    " + strings.ReplaceAll(p.declare(f.Type, f.Name, anonymous), "\n", "\n    ") + ";\n")
		}
	}
	text := "{\n" + cmp.Or(lines.String(), "    <no data fields>\n") + "}"
	if bases != nil {
		return ": " + strings.Join(bases, ", ") + " " + text
	}
	return text
}

func constants(t *ctype.Type) string {
	var names []string
	var next uint64
	for _, c := range t.Consts {
		name := t.Scope + c.Name
		if c.Bits != next {
			name += " = " + t.Strip().ScalarText(c.Bits)
		}
		names, next = append(names, name), c.Bits+1
	}
	return "{" + strings.Join(names, ", ") + "}"
}
