// Package cxxname compares C++ names. g++, clang++, the demangler and users
// each spell one name in their own way.
package cxxname

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// Anonymous is how a namespace with no name is written.
const Anonymous = "(anonymous namespace)"

// A Name is a qualified name, with the parameters of a function if they were given.
type Name struct {
	Parts  []Part
	Rooted bool // it began with ::

	Params []string // nil if there was no list
	Const  bool     // of a method
}

// A Part is what stands between two "::".
type Part struct {
	Base string
	Args []string // nil if there was no list of template arguments

	// Optional marks a scope whose names are also those of the scope around it.
	Optional bool
}

// Demangle returns the name of a symbol as in the source, without parameters.
func Demangle(symbol string) string {
	if !strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(symbol, "_R") { // the second is Rust's
		return symbol
	}
	return demangle.Filter(symbol, demangle.NoParams, demangle.NoABITags)
}

// Signature is Demangle with the parameters.
func Signature(symbol string) string {
	return demangle.Filter(symbol, demangle.NoClones, demangle.NoABITags)
}

// OfSymbol returns the name of a mangled function or variable. It fails for
// what the compiler made up, such as a thunk or a vtable.
func OfSymbol(symbol string) (Name, bool) {
	if !strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_ZT") || strings.HasPrefix(symbol, "_ZG") {
		return Name{}, false
	}
	bare := Demangle(symbol)
	if _, params, ok := strings.Cut(Signature(symbol), bare+"("); ok { // a template's result comes first
		return Parse(bare + "(" + params), true
	}
	return Parse(bare), bare != symbol
}

// Key returns what every spelling of the unqualified name has in common.
func Key(name string) string {
	if strings.ContainsAny(name, "< :(") {
		return Parse(name).Key()
	}
	return name
}

// Key returns the last part, without template arguments.
func (n Name) Key() string { return n.Parts[len(n.Parts)-1].Base }

// Parse takes a name apart. The result has at least one part.
func Parse(text string) (n Name) {
	rest := strings.TrimSpace(text)
	rest, n.Rooted = strings.CutPrefix(rest, "::")
	for more := true; more; {
		var p Part
		p.Base, rest = base(rest)
		// The inline namespaces of libstdc++ and libc++, which a symbol does not mark as such.
		p.Optional = p.Base == Anonymous || p.Base == "__cxx11" || p.Base == "__1"
		if strings.HasPrefix(rest, "<") {
			p.Args, rest = list(rest)
		}
		if n.Params, n.Const = nil, false; strings.HasPrefix(rest, "(") {
			if n.Params, rest = list(rest); len(n.Params) == 1 && n.Params[0] == "void" {
				n.Params = []string{}
			}
			rest, n.Const = strings.CutPrefix(rest, "const")
			rest = strings.TrimLeft(rest, " &")
		}
		if rest, more = strings.CutPrefix(rest, "::"); !more {
			p.Base += rest // nonsense, which must then match nothing
		}
		n.Parts = append(n.Parts, p)
	}
	return n
}

// operators lists the longer before the shorter.
var operators = strings.Fields("() [] <=> <<= >>= ->* << >> <= >= == != && || ++ -- -> += -= *= /= %= &= |= ^= < > + - * / % & | ^ ~ ! = ,")

// base cuts off an identifier or the name of an operator.
func base(s string) (name, rest string) {
	s = strings.TrimLeft(s, " ")
	if rest, ok := strings.CutPrefix(s, Anonymous); ok {
		return Anonymous, rest
	}
	if after, ok := strings.CutPrefix(s, "operator"); ok && after != "" && !isWord(after[0]) {
		after = strings.TrimLeft(after, " ")
		for _, op := range operators {
			if rest, ok := strings.CutPrefix(after, op); ok {
				return "operator" + op, strings.TrimLeft(rest, " ")
			}
		}
		to, _, _ := strings.Cut(after, "(")
		return "operator " + Canonical(to), after[len(to):]
	}
	from := 0
	if strings.HasPrefix(s, "{") { // {lambda(int)#1}
		from = max(strings.IndexByte(s, '}'), 0)
	}
	end := strings.IndexAny(s[from:], "<(:")
	if end < 0 {
		return strings.TrimRight(s, " "), ""
	}
	return strings.TrimRight(s[:from+end], " "), s[from+end:]
}

// list cuts off the bracketed list that s starts with.
func list(s string) (items []string, rest string) {
	items = []string{}
	for i, depth, start := 0, 0, 1; i < len(s); i++ {
		switch s[i] {
		case '<', '(', '[', '{':
			depth++
		case '>', ')', ']', '}':
			depth--
		}
		if depth == 0 || depth == 1 && s[i] == ',' {
			if item := Canonical(s[start:i]); item != "" {
				items = append(items, item)
			}
			if start = i + 1; depth == 0 {
				return items, strings.TrimLeft(s[start:], " ")
			}
		}
	}
	return nil, s
}
