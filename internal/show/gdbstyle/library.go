package gdbstyle

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// special prints an aggregate that has a printer of the user's, or is of a standard library. Those of C++
// look as they do under libstdc++'s printers for gdb, whichever library they are from.
func (p *Printer) special(o target.Object) (string, bool) {
	if p.inUnion || !o.Type.Strip().IsAggregate() {
		return "", false
	}
	if p.Custom != nil {
		if text, ok := p.Custom(o); ok {
			return text, true
		}
	}
	l := stdlib.Of(o.Type, p.Program.Model())
	if l == nil || l.Err != nil {
		return "", false
	}
	print := p.container
	if l.Kind == stdlib.Text {
		print = p.text
	} else if l.Kind > stdlib.Tuple {
		print = p.holder
	}
	text, err := print(l, o)
	if err != nil {
		return Failure(err), true
	}
	return text, true
}

func (p *Printer) text(l *stdlib.Layout, o target.Object) (string, error) {
	n, err := l.Size(p.Mem, o)
	if err != nil {
		return "", err
	}
	text, err := l.Text(p.Mem, o, uint64(p.Elements))
	if size, _ := l.Elem.Sizeof(); size > 1 {
		return "L" + p.quote(text, n > uint64(p.Elements)), err
	}
	return p.quote(text, n > uint64(p.Elements)), err
}

// heading returns what comes before a container's elements, and whether those are numbered.
func (p *Printer) heading(l *stdlib.Layout, o target.Object, n uint64) (text string, numbered bool) {
	room, isVector := l.Capacity(p.Mem, o)
	switch template, _, _ := strings.Cut(o.Type.Strip().Name, "<"); {
	case isVector && l.Elem.Strip().Base == ctype.Bool:
		return fmt.Sprintf("std::vector<bool> of length %d, capacity %d", n, room), false
	case isVector:
		return fmt.Sprintf("std::vector of length %d, capacity %d", n, room), false
	case o.Type.Strip().Class == nil:
		return fmt.Sprintf("%s(size=%d)", l.Name, n), false
	case l.Name == "std::array":
		return "", false
	case n == 0 && (l.Kind == stdlib.Tuple || strings.HasSuffix(l.Name, "list")):
		return "empty " + strings.Replace(template, "__1::", "", 1), true
	case l.Kind == stdlib.Tuple:
		return "std::tuple containing", true
	case strings.HasSuffix(l.Name, "list"):
		return strings.Replace(template, "__1::", "", 1), true
	case n == 1:
		return l.Name + " with 1 element", l.Kind == stdlib.Set
	}
	return fmt.Sprintf("%s with %d elements", l.Name, n), l.Kind == stdlib.Set
}

func (p *Printer) container(l *stdlib.Layout, o target.Object) (string, error) {
	if inner, ok := l.Wrapped(o); ok {
		return l.Name + " wrapping: " + p.Value(inner), nil
	}
	n, err := l.Size(p.Mem, o)
	if err != nil {
		return "", err
	}
	heading, numbered := p.heading(l, o, n)
	switch {
	case heading != "" && n == 0:
		return heading, nil
	case heading != "":
		heading += " = "
	}
	if p.Summary {
		return heading + "{...}", nil
	}
	all, err := l.Items(p.Mem, o, p.Elements)
	if err != nil {
		return "", err
	}
	items := make([]string, len(all))
	for i, item := range all {
		switch {
		case item.Value.Type == nil:
			items[i] = fmt.Sprintf("[%d] = {<No data fields>}", i)
		case item.Key.Type != nil:
			items[i] = "[" + p.Value(item.Key) + "] = " + p.Value(item.Value)
		case numbered:
			items[i] = fmt.Sprintf("[%d] = %s", i, p.Value(item.Value))
		default:
			items[i] = p.Value(item.Value)
		}
	}
	if len(items) > 0 && uint64(len(items)) < n {
		items[len(items)-1] += "..."
	}
	return heading + group(items, p.Pretty && (numbered || l.Kind == stdlib.Map)), nil
}

// holder prints a smart pointer, an optional, a variant or an iterator.
func (p *Printer) holder(l *stdlib.Layout, o target.Object) (string, error) {
	what, absent, err := l.Held(p.Mem, o)
	if err != nil {
		return "", err
	}
	name := l.Name
	if l.Elem != nil {
		name += "<" + p.TypeName(l.Elem.Resolve()) + ">"
	} else if class := o.Type.Strip().Class; class != nil {
		var alternatives []string
		for _, t := range class.Args {
			alternatives = append(alternatives, p.TypeName(t))
		}
		name += "<" + strings.Join(alternatives, ", ") + ">"
	}
	holding := func(heading, item string) (string, error) {
		if p.Summary {
			return heading + " = {...}", nil
		}
		return heading + " = " + group([]string{item}, p.Pretty), nil
	}
	switch {
	case l.Kind == stdlib.Iterator:
		return p.Value(what), nil
	case o.Type.Strip().Rust != nil:
		return holding(l.Name, "value = "+p.Value(what))
	case l.Kind == stdlib.Pointer:
		return holding(name+p.owners(l, o), "get() = "+p.Scalar(p.Program.Model().PointerTo(l.Elem), what.Addr))
	case absent != "":
		return name + " [no contained value]", nil
	case l.Kind == stdlib.Optional:
		return holding(name, "[contained value] = "+p.Value(what))
	}
	index := p.Value(target.Object{Type: l.Count.Type, Addr: o.Addr + uint64(l.Count.Off), Held: o.Held})
	return holding(fmt.Sprintf("%s [index %s]", name, strings.Fields(index)[0]), p.Value(what))
}

func (p *Printer) owners(l *stdlib.Layout, o target.Object) string {
	switch strong, weak, shared := l.Owners(p.Mem, o); {
	case !shared:
		return ""
	case strong == 0 && weak == 0:
		return " (empty)"
	case strong == 0:
		return fmt.Sprintf(" (expired, weak count %d)", weak)
	default:
		return fmt.Sprintf(" (use count %d, weak count %d)", strong, weak)
	}
}
