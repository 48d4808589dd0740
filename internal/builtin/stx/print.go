package stx

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A printer turns syntax back into source text.
type printer struct {
	m      *interp.Interp
	text   []byte
	indent int
	depth  int
	err    error
}

// forms lays out each kind of node that has a fixed shape. After a $ comes a
// letter and the number of a child: e is an expression, i one item of a list,
// o an operand, l a list of items, s a statement and b the body of one.
var forms = map[syntax.Kind]string{
	syntax.G: "$o0 = $i1", syntax.Land: "$o0 && $o1", syntax.Lor: "$o0 || $o1", syntax.Comma: "$e0, $i1", syntax.Cond: "$o0 ? $i1 : $o2",
	syntax.Preinc: "++$o0", syntax.Predec: "--$o0", syntax.Postinc: "$o0++", syntax.Postdec: "$o0--",
	syntax.Uminus: "-$o0", syntax.Uplus: "+$o0", syntax.Utwiddle: "~$o0", syntax.Unot: "!$o0", syntax.Ref: "&$o0", syntax.Deref: "*$o0",
	syntax.Call: "$o0($l1)", syntax.Aref: "$o0[$e1]", syntax.Dot: "$o0.$e1", syntax.Arrow: "$o0->$e1", syntax.Ticke: "$e0`$e1",
	syntax.List: "[$l0]", syntax.Pair: "<|$i0, $i1|>", syntax.Cast: "($e0)$o1", syntax.Xcast: "{$e0}$o1", syntax.Nil: "nil",
	syntax.Sizeofe: "sizeof($e0)", syntax.Sizeoft: "sizeof($e0)", syntax.Typeofe: "@typeof($e0)", syntax.Typeoft: "@typeof($e0)", syntax.Ambig: "$e0",
	syntax.Mkctype: "@typename($e0)", syntax.Container: "@containerof($i0, $e1, $e2)", syntax.Lapply: "@lazyapply($i0, $l1)",
	syntax.Typedef: "$e0", syntax.Ptr: "*$e0", syntax.Arr: "$o0[$e1]", syntax.Fun: "$o0($l1)", syntax.Lambda: "@lambda($l0) $b1",
	syntax.Stx: "#$e0($l1)", syntax.Stxlist: "#[$l0]", syntax.Stxunquote: "#,($e0)", syntax.Stxsplice: "#,@($e0)",
	syntax.Break: "break", syntax.Continue: "continue", syntax.Goto: "goto $e0", syntax.Global: "@global $l0",
	syntax.Typedefs: "typedef $e0 $l1", syntax.Do: "do $b0 while($e1)",
}

// compounds is forms for the statements that take no semicolon.
var compounds = map[syntax.Kind]string{
	syntax.If: "if($e0) $b1", syntax.While: "while($e0) $b1", syntax.For: "for($e0; $e1; $e2) $b3", syntax.Switch: "switch($e0) $b1",
	syntax.Define: "@define $e0($l1) $b2", syntax.Defloc: "@defloc $e0($l1) $b2", syntax.Defstx: "@defstx @$e0($l1) $e2 $b3",
	syntax.Label: "$e0:", syntax.Case: "case $e0:$s1", syntax.Default: "default:$s0", syntax.Match: "@match $e0:$s1",
}

var quotes = map[syntax.Kind]string{syntax.Stxquote: "#'", syntax.Stxquasi: "#`"}

func (p *printer) put(s string) { p.text = append(p.text, s...) }

// descend guards against a tree too deep to print. If it returns true, the caller decrements depth when done.
func (p *printer) descend() bool {
	if p.depth >= value.MaxNesting {
		p.err = fmt.Errorf("syntax nests deeper than %d levels", value.MaxNesting)
	}
	if p.err == nil {
		p.depth++
	}
	return p.err == nil
}

func (p *printer) form(layout string, n *syntax.Node) {
	for {
		text, rest, found := strings.Cut(layout, "$")
		if p.put(text); !found {
			return
		}
		switch kid := n.Kid[rest[1]-'0']; rest[0] {
		case 'e':
			p.expression(kid)
		case 'i':
			p.enclose(kid, kid.Is(syntax.Comma))
		case 'o':
			p.enclose(kid, !primary(kid))
		case 'l':
			p.list(kid, "$i0")
		case 'b':
			p.block(kid)
		case 's':
			p.put("\n")
			p.statement(kid)
			p.text = bytes.TrimSuffix(p.text, []byte("\n"))
		}
		layout = rest[2:]
	}
}

func primary(n *syntax.Node) bool {
	return n == nil || slices.Contains([]syntax.Kind{syntax.ID, syntax.Val, syntax.Call, syntax.Aref, syntax.Dot, syntax.Arrow,
		syntax.Ticke, syntax.List, syntax.Tab, syntax.Pair, syntax.Arr, syntax.Fun}, n.Kind)
}

func (p *printer) enclose(n *syntax.Node, parentheses bool) {
	if parentheses {
		p.put("(")
		defer p.put(")")
	}
	p.expression(n)
}

// list prints each item by a layout, which gets the item as child 0.
func (p *printer) list(list *syntax.Node, layout string) {
	if list != nil && !list.IsList() { // a lone declarator
		list = syntax.NewList(nil, list)
	}
	for l := list; l.Is(syntax.Elist); l = l.Kid[1] {
		if l.Kid[0].Is(syntax.Ellipsis) {
			p.put(" ...")
			continue
		}
		if l != list {
			p.put(", ")
		}
		p.form(layout, l)
	}
}

// optional prints n by a layout if child i is present.
func (p *printer) optional(layout string, n *syntax.Node, i int) {
	if n.Kid[i] != nil && !n.Kid[i].Is(syntax.Null) {
		p.form(layout, n)
	}
}

func (p *printer) block(n *syntax.Node) {
	p.put("{\n")
	p.indent++
	if n.Is(syntax.Scope) {
		n = n.Kid[0]
	}
	if n.Is(syntax.Block) {
		p.optional(strings.Repeat("\t", p.indent)+"@local $l0;\n", n, 0)
		n = n.Kid[1]
	}
	p.statement(n)
	p.indent--
	p.put(strings.Repeat("\t", p.indent) + "}")
}

func (p *printer) statement(n *syntax.Node) {
	if n == nil || !p.descend() {
		return
	}
	defer func() { p.depth-- }()
	if n.IsList() {
		for item := range n.Items() {
			p.statement(item)
		}
		return
	}
	p.put(strings.Repeat("\t", p.indent))
	switch {
	case n.Kind == syntax.Scope || n.Kind == syntax.Block:
		p.block(n)
	case n.Kind == syntax.If && n.Kid[2] != nil:
		p.form("if($e0) $b1 else $b2", n)
	case n.Kind == syntax.Match && n.Kid[2] != nil:
		p.form("@match $e0 && $e2:$s1", n)
	case n.Kind == syntax.Mcall && n.Kid[2] != nil:
		p.form("@$e0($l1) $b2", n)
	case compounds[n.Kind] != "":
		p.form(compounds[n.Kind], n)
	case n.Kind == syntax.Nil:
		p.put(";")
	default:
		p.expression(n)
		p.put(";")
	}
	p.put("\n")
}

func (p *printer) expression(n *syntax.Node) {
	if n == nil || !p.descend() {
		return
	}
	defer func() { p.depth-- }()
	if op, ok := n.Kind.Binary(); ok {
		p.form("$o0 "+op.String()+" $o1", n)
		return
	}
	if op, ok := n.Kind.Compound(); ok {
		p.form("$o0 "+op.String()+"= $i1", n)
		return
	}
	switch k := n.Kind; {
	case forms[k] != "":
		p.form(forms[k], n)
	case k == syntax.ID:
		p.put(n.Name())
	case k == syntax.Val:
		p.literal(p.m.FromLiteral(n.Val))
	case k == syntax.Tab:
		p.table(n.Kid[0])
	case k == syntax.Ret:
		p.put("return")
		p.optional(" $e0", n, 0)
	case k == syntax.Mcall && n.Kid[2] == nil:
		p.form("@$e0($l1)", n)
	case k == syntax.Stxquote || k == syntax.Stxquasi:
		p.put(quotes[k])
		if n.Kid[0].IsList() {
			p.block(n.Kid[0])
		} else {
			p.form("{ $e0 }", n)
		}
	case n.IsList() || k == syntax.Scope || k == syntax.Block || k == syntax.Mcall || compounds[k] != "":
		p.put("@let ")
		p.block(n)
	default:
		p.declaration(n)
	}
}

func (p *printer) table(entries *syntax.Node) {
	separator := "["
	for entry := range entries.Items() {
		p.form(separator+"$i0 : $i1", syntax.New(nil, syntax.Pair, entry.Slice()...))
		separator = ", "
	}
	if separator == "[" {
		p.put("[:")
	}
	p.put("]")
}

// declaration prints the nodes of types and of @names, and those of no known kind.
func (p *printer) declaration(n *syntax.Node) {
	switch k := n.Kind; {
	case k == syntax.Names:
		p.form("@names $o0 $b1", n)
	case k == syntax.Typename:
		p.form("$e0", n)
		p.optional(" $e1", n, 1)
	case k == syntax.Base:
		for i, word := range slices.Backward(n.Kid[0].Slice()) {
			if p.expression(word); i > 0 {
				p.put(" ")
			}
		}
	case k >= syntax.WordVoid && k <= syntax.WordUnsigned:
		p.put(strings.Replace(n.KindName(), "bool", "_Bool", 1))
	case k == syntax.Tickt:
		spec := n.Kid[1]
		if spec.Is(syntax.Struct) || spec.Is(syntax.Union) || spec.Is(syntax.Enum) {
			p.put(spec.KindName() + " ")
			spec = spec.Kid[0]
		}
		p.optional("$e0`", n, 0)
		p.expression(spec)
	case k == syntax.Enum:
		p.form("enum $e0", n)
		p.optional(" { $l1 }", n, 1)
	case k == syntax.Enumel:
		p.form("$e0", n)
		p.optional(" = $o1", n, 1)
	case k == syntax.Struct || k == syntax.Union:
		if p.form(n.KindName()+" $e0", n); n.Kid[1] != nil {
			members := n.Kid[1].Slice()
			if n.Kid[2] != nil {
				members = append(members, syntax.New(nil, syntax.Decls, nil, nil, n.Kid[2]))
			}
			p.put(" ")
			p.block(syntax.NewList(nil, members...))
		}
	case k == syntax.Decls:
		p.optional("@($e2) ", n, 2)
		p.form("$e0", n)
		p.optional(" $l1", n, 1)
	case k == syntax.Bitfield:
		p.optional("@@($e2) ", n, 2)
		p.form("$e0 $e1 : $o3", n)
	default:
		p.literal(value.Syntax(n))
	}
}

var suffixes = map[ctype.Base]string{ctype.UInt: "U", ctype.Long: "L", ctype.ULong: "UL", ctype.LongLong: "LL", ctype.ULongLong: "ULL"}

var controls = strings.NewReplacer("\t", `\t`, "\n", `\n`, "\v", `\v`, "\f", `\f`, "\r", `\r`)

func (p *printer) literal(v value.Value) {
	text, err := format.Any(p.m, nil, v)
	p.err = cmp.Or(p.err, err)
	switch {
	case v.Kind() == value.KCid:
		p.put("'" + string(text))
	case v.IsInt():
		p.put(string(text) + suffixes[v.Shape().Bare.Base])
	case v.Kind() == value.KCvalue:
		digits := strconv.FormatFloat(v.Float(), 'g', -1, 64)
		if p.put(digits); !strings.ContainsAny(digits, ".eIN") {
			p.put(".0")
		}
	default:
		p.put(controls.Replace(string(text)))
	}
}
