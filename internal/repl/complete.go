package repl

import (
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// Complete returns text without its last, unfinished word, and the words that
// could stand there. It runs none of the script's code and reads no target memory.
func Complete(m *interp.Interp, text string) (head string, words []string) {
	word := trailingWord(text)
	head = strings.TrimSuffix(text, word)
	commands := command.Of(m)
	isCommand := strings.ContainsAny(strings.TrimLeft(text, " \t"), " \t") && commands.IsCommand(text)
	if isCommand {
		return completeCommand(commands, text)
	}
	if first := strings.TrimLeft(text, " \t"); commandWord().MatchString(first) && commands.HasTarget() {
		return strings.TrimSuffix(text, first), starting(first, slices.Concat(commands.Names(""), m.Globals()))
	}
	before := func(operator string) subject { return inspect(m, trailingOperand(strings.TrimSuffix(head, operator))) }
	switch {
	case strings.HasSuffix(head, "`"):
		words = before("`").declared(lastWord(strings.TrimSuffix(head[:len(head)-1], trailingOperand(head[:len(head)-1]))))
	case strings.HasSuffix(head, "->"):
		words = before("->").pointee().members()
	case strings.HasSuffix(head, "."):
		words = before(".").members()
	case strings.HasSuffix(head, "@"):
		words = strings.Fields("containerof define defloc defstx global include lambda let local match names typename typeof")
	case word == "" && strings.TrimSpace(head) == "":
		return head, []string{"    "} // a tab indents
	case word != "":
		words = m.Globals()
	}
	// Names come from targets too, and only an identifier is safe on a terminal and valid in code.
	words = slices.DeleteFunc(words, func(w string) bool { return w == "" || !strings.HasPrefix(w, word) || trailingWord(w) != w })
	slices.Sort(words)
	return head, slices.Compact(words)
}

func trailingWord(text string) string {
	i := len(text)
	for ; i > 0; i-- {
		if c := text[i-1]; i > 1 && text[i-2:i] == "::" {
			i--
		} else if c != '_' && c != '$' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z') {
			break
		}
	}
	return text[i:]
}

func lastWord(text string) string { return trailingWord(strings.TrimSpace(text)) }

// trailingOperand returns the postfix expression with which text ends.
func trailingOperand(text string) string {
	rest := text
	for {
		for strings.HasSuffix(rest, ")") || strings.HasSuffix(rest, "]") {
			for depth, more := 0, true; more && rest != ""; more = depth < 0 {
				depth += nesting(rest[len(rest)-1:])
				rest = rest[:len(rest)-1]
			}
		}
		rest = strings.TrimSuffix(rest, trailingWord(rest))
		switch {
		case strings.HasSuffix(rest, "->"):
			rest = rest[:len(rest)-2]
		case strings.HasSuffix(rest, "."), strings.HasSuffix(rest, "`"):
			rest = rest[:len(rest)-1]
		default:
			return text[len(rest):]
		}
	}
}

// A subject is what can be known of an expression without running it: a
// value, or a C type and the name space that it came from, or nothing.
type subject struct {
	v     value.Value
	t     *ctype.Type
	names target.Names
}

func subjectOf(v value.Value) subject {
	s := subject{v: v, names: v.Names()}
	if v.IsC() {
		s = subject{t: v.Shape().Type, names: v.Shape().Dom.NS.Names}
	}
	if _, scripted := s.names.(value.Scripted); scripted {
		s.names = nil
	}
	return s
}

func inspect(m *interp.Interp, text string) subject {
	unit, err := syntax.Parse(&syntax.Source{Text: []byte(text)}, syntax.Options{Forgiving: true})
	if err != nil {
		return subject{}
	}
	return follow(m, unit.Kid[0])
}

func follow(m *interp.Interp, n *syntax.Node) subject {
	if n == nil {
		return subject{}
	}
	left := follow(m, n.Kid[0])
	switch n.Kind {
	case syntax.ID:
		if c := m.Cids()[n.Name()]; c != nil && !c.Bound && c.Name == "frame" {
			v, _ := m.Global(c) // without a target it is nil
			return subjectOf(v)
		} else if c != nil {
			return subjectOf(c.Global)
		}
	case syntax.Ticke:
		if left.names != nil {
			if sym, _ := left.names.LookSym(n.Kid[1].Name()); sym != nil {
				return subject{t: sym.Type, names: left.names}
			}
		}
	case syntax.Deref:
		return left.pointee()
	case syntax.Ref:
		if left.t != nil {
			return subject{t: ctype.ArrayOf(left.t, 1), names: left.names}
		}
	case syntax.Arrow:
		return left.pointee().member(m, n.Kid[1].Name())
	case syntax.Dot:
		return left.member(m, n.Kid[1].Name())
	case syntax.Aref:
		return left.element(m, n.Kid[1])
	case syntax.Xcast:
		return subject{t: follow(m, n.Kid[1]).t, names: left.names}
	case syntax.Cast:
		return cast(m, n.Kid[0], follow(m, n.Kid[1]).names)
	}
	return subject{}
}

// cast follows a cast to a tag or typedef, or to pointers to one.
func cast(m *interp.Interp, typename *syntax.Node, names target.Names) subject {
	spec := typename.Kid[0]
	if spec.Is(syntax.Tickt) {
		if spec.Kid[0] != nil {
			names = follow(m, spec.Kid[0]).names
		}
		spec = spec.Kid[1]
	}
	kind, named := map[syntax.Kind]ctype.Kind{syntax.Struct: ctype.Struct, syntax.Union: ctype.Union, syntax.Typedef: ctype.Typedef}[spec.Kind]
	if !named || names == nil {
		return subject{}
	}
	t, _ := names.LookType(kind, spec.Kid[0].Name())
	for d := typename.Kid[1]; t != nil && d.Is(syntax.Ptr); d = d.Kid[0] {
		t = names.Model().PointerTo(t)
	}
	return subject{t: t, names: names}
}

// pointee is the left side of ->, which may be an aggregate itself.
func (s subject) pointee() subject {
	if s.t == nil {
		return subject{}
	}
	if t := s.t.Resolve(); t.Kind == ctype.Ptr || t.Kind == ctype.Array {
		s.t = t.Sub
	}
	return s
}

func (s subject) element(m *interp.Interp, index *syntax.Node) subject {
	if s.t != nil {
		return s.pointee()
	}
	var key value.Value
	if index.Is(syntax.Val) {
		key = m.FromLiteral(index.Val)
	} else if c := m.Cids()[index.Name()]; c != nil {
		key = c.Global
	}
	var v value.Value
	switch s.v.Kind() {
	case value.KTable:
		v, _ = s.v.Table().Get(key) // indexing would store the default, and might call it
	case value.KList, value.KVector:
		v, _ = m.Get(s.v, key)
	}
	return subjectOf(v)
}

func (s subject) member(m *interp.Interp, name string) subject {
	switch {
	case s.t != nil:
		f, _ := s.t.Field(name)
		return subject{t: f.Type, names: s.names}
	case s.v.Kind() == value.KTable:
		v, _ := s.v.Table().Get(m.Cid(name))
		return subjectOf(v)
	case s.v.Kind() == value.KDomain && name == "ns":
		return subjectOf(s.v.Domain().NS.Value())
	case s.v.Kind() == value.KDomain && name == "as":
		return subjectOf(s.v.Domain().Space.Value())
	}
	return subject{}
}

// members lists what may follow a dot.
func (s subject) members() []string {
	if s.t != nil {
		if !s.t.Resolve().IsAggregate() {
			return nil
		}
		return slices.Collect(s.t.FieldNames())
	}
	names := interp.MethodNames(s.v)
	if s.v.Kind() == value.KDomain {
		names = append(names, "ns", "as")
	}
	if s.v.Kind() == value.KTable {
		for key := range s.v.Table().All() {
			if key.Kind() == value.KCid {
				names = append(names, key.Cid().Name)
			}
		}
	}
	return names
}

// declared lists what may follow a backtick: tags if the keyword is struct,
// union or enum, and otherwise symbols and typedefs.
func (s subject) declared(keyword string) (names []string) {
	if s.names == nil {
		return nil
	}
	wanted, tagged := map[string]ctype.Kind{"struct": ctype.Struct, "union": ctype.Union, "enum": ctype.Enum}[keyword]
	if !tagged {
		wanted, names = ctype.Typedef, slices.Collect(s.names.SymNames())
	}
	for kind, name := range s.names.TypeNames() {
		if kind == wanted && !strings.HasPrefix(name, "$anon") {
			names = append(names, name)
		}
	}
	return names
}
