// Package names restates a binary's debug info as @names source.
package names

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// A Listing is the types and symbols of a binary, in the terms of a root name space.
type Listing struct {
	Binary  string   `json:"binary"`
	Root    string   `json:"root"`
	Types   []*Type  `json:"types"`
	Symbols []Symbol `json:"symbols"`
}

// A Type is the definition of a struct, union, enum or typedef.
type Type struct {
	Kind      string     `json:"kind"`
	Name      string     `json:"name"`
	Size      *int64     `json:"size"`           // nil if the type is incomplete
	Type      string     `json:"type,omitempty"` // a typedef's meaning, or an enum's integer type
	Members   []Member   `json:"members,omitempty"`
	Constants []Constant `json:"constants,omitempty"`

	sub *ctype.Type
}

// A Member is a field. A bit-field starts Bit bits into its aggregate.
type Member struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Offset *int64 `json:"offset"`
	Bit    *int64 `json:"bit,omitempty"`
	Width  int    `json:"width,omitempty"`

	declaration string
}

// A Constant is an enumerator, with its value in decimal.
type Constant struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Symbol is a variable or a function. Note says why it has no address, or which file it is from.
type Symbol struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Address string `json:"address,omitempty"`
	Note    string `json:"note,omitempty"`

	declaration string
}

// String returns the listing as one statement, whose value is the name space.
func (l *Listing) String() string {
	var body, narrow strings.Builder
	for _, t := range l.Types {
		switch {
		case t.Kind == "typedef":
			fmt.Fprintf(&body, "\ttypedef %s;\n", t.sub.Declare(t.Name))
		case t.Kind != "enum":
			t.writeAggregate(&body)
		case t.sub.Rep.Size() < 4 || len(t.Constants) == 0:
			t.writeRawEnum(&narrow, l.Root)
		default:
			t.writeEnum(&body, l.Root)
		}
	}
	for _, s := range l.Symbols {
		if body.WriteByte('\t'); s.Address != "" {
			fmt.Fprintf(&body, "@%s ", s.Address)
		}
		if body.WriteString(s.declaration + ";"); s.Note != "" {
			body.WriteString(" // " + comment(s.Note))
		}
		body.WriteByte('\n')
	}
	parent := l.Root
	if narrow.Len() > 0 {
		parent = fmt.Sprintf("mknsraw(%s, [\n%s], [:])", l.Root, &narrow)
	}
	return fmt.Sprintf("// The names of %s\n@names %s {\n%s};\n", comment(l.Binary), parent, &body)
}

func comment(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

func (t *Type) writeAggregate(b *strings.Builder) {
	fmt.Fprintf(b, "\t%s %s {\n", t.Kind, t.Name)
	for _, m := range t.Members {
		switch {
		case m.Offset == nil:
			fmt.Fprintf(b, "\t\t%s;\n", m.declaration)
		case m.Bit != nil:
			fmt.Fprintf(b, "\t\t@@%d %s : %d;\n", *m.Bit, m.declaration, m.Width)
		default:
			fmt.Fprintf(b, "\t\t@%d %s;\n", *m.Offset, m.declaration)
		}
	}
	if t.Size == nil {
		b.WriteString("\t\t@[\"incomplete\" : 1];\n\t};\n") // with nothing between the braces, the size would be 0
	} else {
		fmt.Fprintf(b, "\t\t@%d;\n\t};\n", *t.Size)
	}
}

// writeEnum casts the first value and the large ones, since their types decide that of the enum.
func (t *Type) writeEnum(b *strings.Builder, root string) {
	fmt.Fprintf(b, "\tenum %s {\n", t.Name)
	for _, c := range t.Constants {
		cast := ""
		if _, err := strconv.ParseInt(c.Value, 10, 32); t.sub.Base != ctype.Int && c == t.Constants[0] || err != nil || c.Value == "-2147483648" {
			cast = fmt.Sprintf("(%s`%s)", root, t.sub)
		}
		fmt.Fprintf(b, "\t\t%s = %s%s,\n", c.Name, cast, c.Value)
	}
	b.WriteString("\t};\n")
}

// writeRawEnum writes an entry for mknsraw. The syntax of @names cannot make an enum narrower than int.
func (t *Type) writeRawEnum(b *strings.Builder, root string) {
	constants := make([]string, len(t.Constants))
	for i, c := range t.Constants {
		constants[i] = fmt.Sprintf("\n\t\tvector('%s, (%s)%s)", c.Name, t.sub, c.Value)
	}
	fmt.Fprintf(b, "\t@typename(enum %s) : mkctype_enum('%[1]s, vector(%s), @typeof(%s`%s)),\n", t.Name, strings.Join(constants, ","), root, t.sub)
}
