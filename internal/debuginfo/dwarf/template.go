package dwarf

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// withArguments returns e's name with its template arguments. Under -gsimple-template-names, clang leaves those to be read from its children.
func (e Entry) withArguments(name string) string {
	if strings.Contains(name, "<") || strings.HasPrefix(name, "operator") || !e.IsCXX() || !e.Unit.isType && !e.Unit.byLLVM() {
		return name
	}
	d := e.Unit.data
	if full, ok := d.templateNames[e.key()]; ok {
		return full
	}
	if d.templateNames == nil {
		d.templateNames = map[*byte]string{}
	}
	d.templateNames[e.key()] = name // first, since damaged references can lead back here
	// The arguments of a method's instance are with its declaration, or else with its definition.
	for _, holder := range []Entry{e.declaration(), e.Origin(), e} {
		if args, templated := holder.templateArguments(0); templated {
			list := strings.Join(args, ", ")
			if strings.HasSuffix(list, ">") {
				list += " "
			}
			d.templateNames[e.key()] = name + "<" + list + ">"
			break
		}
	}
	return d.templateNames[e.key()]
}

func (e Entry) templateArguments(depth int) (args []string, templated bool) {
	const attrTemplateName = 0x2110
	for c := range e.Children() {
		switch c.Tag() {
		case tagTemplateType:
			args = append(args, (&speller{resolve: true}).spell(c.Attr(AttrType).Entry()))
		case tagTemplateValue:
			args = append(args, c.spellValue())
		case tagTemplateTemplate:
			args = append(args, c.Attr(attrTemplateName).String())
		case tagTemplatePack:
			if depth == 0 {
				packed, _ := c.templateArguments(1)
				args = append(args, packed...)
			}
		default:
			continue
		}
		templated = true
	}
	return args, templated
}

// spellValue writes a template's argument that is a number, as the compiler would.
func (e Entry) spellValue() string {
	bits, known := e.constant()
	t := e.Type()
	switch bare := t.Strip(); {
	case !known:
		return "?"
	case t.Resolve().Kind == ctype.Enum:
		return fmt.Sprintf("(%s)%s", t.Resolve().Name, bare.ScalarText(bits))
	case bare.Base == ctype.Bool:
		return fmt.Sprint(bits != 0)
	case bare.Base == ctype.Char && bits > ' ' && bits <= '~':
		return fmt.Sprintf("%q", rune(bits))
	default:
		return bare.ScalarText(bits) + map[ctype.Base]string{ctype.UInt: "U", ctype.Long: "L", ctype.ULong: "UL", ctype.LongLong: "LL", ctype.ULongLong: "ULL"}[bare.Base]
	}
}
