// Package syntax parses DTrace's D and SystemTap's language into one tree.
package syntax

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// A Source is the text of a script.
type Source struct {
	Name string
	Text string
	Stap bool
	Once bool // a clause runs once at a site that several of its descriptions name

	// Implied is how many fields of a description a lone word skips: 0 makes it the name, and 3 the provider.
	Implied int
}

// A Pos is a place in a Source.
type Pos struct {
	Source *Source
	Offset int
}

var lineMarker = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^# (\d+) (".*")`)
})

// standardInput is what the preprocessor calls the script.
const standardInput = `"<stdin>"`

// String returns "file:line:column". It heeds the line markers of the C preprocessor.
func (p Pos) String() string {
	if p.Source == nil {
		return "<built in>"
	}
	name, line, before := p.Source.Name, 1, p.Source.Text[:p.Offset]
	for text := range strings.Lines(before) {
		if marker := lineMarker().FindStringSubmatch(text); marker != nil {
			line, _ = strconv.Atoi(marker[1])
			if name = strings.Trim(marker[2], `"`); marker[2] == standardInput {
				name = p.Source.Name
			}
		} else if strings.HasSuffix(text, "\n") {
			line++
		}
	}
	return fmt.Sprintf("%s:%d:%d", name, line, p.Offset-strings.LastIndexByte(before, '\n'))
}

// An Error is a mistake in a script.
type Error struct {
	Pos Pos
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Pos, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Fail panics with an *Error, for Catch.
func Fail(at Pos, format string, args ...any) { panic(&Error{at, fmt.Errorf(format, args...)}) }

// Catch, when deferred, turns the panic of Fail into an error.
func Catch(err *error) {
	switch e := recover().(type) {
	case nil:
	case *Error:
		*err = e
	default:
		panic(e)
	}
}

// A File is a parsed script.
type File struct {
	Source  *Source
	Items   []*Node // declarations, functions and clauses, in order
	Options []Option
	Used    int // the highest operand that it mentions
	Missing *Error
}

// An Option is a "#pragma D option".
type Option struct {
	Pos  Pos
	Text string // name or name=value
}

// A Node is an expression, a statement or a declaration.
type Node struct {
	Kind Kind
	Pos  Pos
	Text string
	N    uint64
	Kids []*Node // one that was left out is nil
	Type *Type
}

// A Kind says what a Node is.
type Kind uint8

// The kinds of Node, each with what its fields hold.
const (
	Int      Kind = iota // N; Text is the suffix, with "x" if it is not decimal
	String               // Text
	Name                 // Text
	Macro                // $Text in D; a variable of the target in SystemTap
	Agg                  // @Text
	Self                 // self->Text
	This                 // this->Text
	Kernel               // Text is "module`name"
	Unary                // Text Kids[0]
	Postfix              // Kids[0] Text
	Binary               // Kids[0] Text Kids[1]
	Assign               // the same, with Text "=", "+=" or "<<<"
	Cond                 // Kids[0] ? Kids[1] : Kids[2]
	Call                 // Text(Kids...)
	Index                // Kids[0][Kids[1:]...]
	Member               // Kids[0].Text; N is 1 for ->
	Cast                 // (Type)Kids[0]
	Sizeof               // of Type, or else of Kids[0]
	Offsetof             // (Type, Text)
	Xlate                // xlate<Type>(Kids[0])
	In                   // [Kids[1:]...] in Kids[0]

	Block   // Kids
	If      // Kids: condition, then, else
	For     // Kids: first, condition, step, body
	Foreach // Kids: array, limit, body, value, keys...; Text is "+" or "-" and a statistic; N is the key to sort by, from 1
	Jump    // Text is next, break, continue or return; Kids[0] is the result
	Delete  // Kids[0]
	Try     // Kids: body, handler, variable

	Clause     // Kids: predicate, body, descriptions as Strings...
	Declare    // Type Text; N is a Scope. Without Text it only defines a type. Kids: first value, capacity
	Inline     // Type Text = Kids[0]; Kids[1:] are the names of its parameters
	Translator // to Type; Kids[0] declares the input, and the rest are Assigns to Names
	Function   // Text; Kids: body, parameters as Declares...; Type is the result's if it is stated
	Alias      // probe Text = Kids[2:]; Kids[1] is its body, which with N set runs last
)

// The scopes of a Declare.
const (
	GlobalScope = iota
	SelfScope
	ThisScope
	TypedefScope
	HeaderScope // a header's typedef or enumerator, which may repeat or replace another
)

// A Type is a C type as it is written.
type Type struct {
	Pos Pos

	// Either Sub is set, and this is a pointer to it, an array of it or a function that returns it...
	Sub   *Type
	Array bool
	Func  bool
	Len   *Node   // of an array, if stated
	Keys  []*Type // of an associative array

	// ...or Name is: words such as "unsigned long", a typedef's name, or after Tag a tag, which may be empty.
	Tag, Name string
	Defines   bool
	Members   []*Node // Declares, with a bit-field's width or a constant's value in Kids[0]
}
