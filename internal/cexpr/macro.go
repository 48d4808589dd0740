package cexpr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/target"
)

// A Preprocessor is a name space that may know the program's macros.
type Preprocessor interface {
	// HasMacros reports cheaply whether Macro could find anything.
	HasMacros() bool
	// Macro returns a definition as "NAME body" or "NAME(a,b) body", or "".
	Macro(name string) (string, error)
}

// maxExpansion bounds the tokens that the macros of one expression may produce.
const maxExpansion = 1 << 16

var tokenPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.?\d(?:[eEpP][+-]|[\w.])*|[\w$]+|` +
		`\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|::|[-+*/%&|^<>=!]=|\S`)
})

// A token remembers the macros that it came from, which it does not call again (C11 6.10.3.4).
type token struct {
	text   string
	spaced bool
	from   []string
}

func tokenize(text string) (tokens []token) {
	end := 0
	for _, at := range tokenPattern().FindAllStringIndex(text, -1) {
		tokens, end = append(tokens, token{text: text[at[0]:at[1]], spaced: at[0] > end}), at[1]
	}
	return tokens
}

func spell(tokens []token, apart bool) string {
	var b strings.Builder
	for i, t := range tokens {
		if i > 0 && (apart || t.spaced) {
			b.WriteByte(' ')
		}
		b.WriteString(t.text)
	}
	return b.String()
}

// preprocess returns text with the scope's macros expanded.
func preprocess(text string, scope target.Names) (string, error) {
	p, ok := scope.(Preprocessor)
	if !ok || !p.HasMacros() {
		return text, nil
	}
	x := expander{Preprocessor: p}
	tokens, err := x.expand(tokenize(text))
	if x.made == 0 {
		return text, err
	}
	return spell(tokens, true), err
}

// compilers is what macros commonly use of the compiler's own, as if that were macros too.
var compilers = map[string]string{
	"__builtin_offsetof": "__builtin_offsetof(type,member) ((size_t)&((type *)0)->member)",
	"__builtin_expect":   "__builtin_expect(value,likely) ((long)(value))",
}

type expander struct {
	Preprocessor
	made int
}

func (x *expander) expand(in []token) (out []token, err error) {
	for len(in) > 0 {
		t, definition := in[0], ""
		if in = in[1:]; !slices.Contains(t.from, t.text) && (t.text[0] == '_' || (t.text[0]|0x20)-'a' < 26) {
			if definition, err = x.Macro(t.text); err != nil {
				return nil, err
			}
			definition = cmp.Or(definition, compilers[t.text])
		}
		body, args := strings.TrimPrefix(definition, t.text), map[string][]token{}
		takesArgs := strings.HasPrefix(body, "(")
		// errno is a call in the headers, and a thread-local in the library, which can be read.
		if definition == "" || strings.Contains(body, "__errno_location") || takesArgs && (len(in) == 0 || in[0].text != "(") {
			out = append(out, t)
			continue
		}
		if takesArgs {
			var params string
			params, body, _ = strings.Cut(body[1:], ")")
			if in, err = bind(args, strings.Split(strings.ReplaceAll(params, " ", ""), ","), in[1:]); err != nil {
				return nil, fmt.Errorf("macro %s %w", t.text, err)
			}
		}
		made, err := x.substitute(tokenize(body), args)
		if x.made += len(made) + 1; err == nil && x.made > maxExpansion {
			err = fmt.Errorf("the expression's macros expand to more than %d tokens", maxExpansion)
		}
		if err != nil {
			return nil, err
		}
		for i := range made {
			made[i].from = slices.Concat(made[i].from, t.from, []string{t.text})
		}
		in = append(made, in...)
	}
	return out, nil
}

// bind reads the arguments of a call up to its closing parenthesis, and returns what follows.
func bind(args map[string][]token, params []string, in []token) ([]token, error) {
	last := len(params) - 1
	name, variadic := strings.CutSuffix(params[last], "...")
	if params[last] = name; variadic && name == "" {
		params[last] = "__VA_ARGS__"
	}
	for _, p := range params {
		args[p] = nil
	}
	n, depth := 0, 0
	for i, t := range in {
		switch {
		case t.text == ")" && depth == 0:
			if n > last || n < last && (!variadic || n < last-1) || args[""] != nil {
				return nil, errors.New("is given the wrong number of arguments")
			}
			return in[i+1:], nil
		case t.text == "," && depth == 0 && (!variadic || n < last):
			n++
			continue
		case t.text == "(":
			depth++
		case t.text == ")":
			depth--
		}
		args[params[min(n, last)]] = append(args[params[min(n, last)]], t)
	}
	return nil, errors.New("lacks its closing parenthesis")
}

func (x *expander) substitute(body []token, args map[string][]token) (out []token, err error) {
	joinable := false // the last piece had tokens
	for i, t := range body {
		before := func(s string) bool { return i > 0 && body[i-1].text == s }
		piece, isParam := args[t.text]
		switch {
		case t.text == "#" || t.text == "##":
			continue
		case !isParam:
			piece = []token{t}
		case before("#"):
			piece = []token{{text: strconv.Quote(spell(piece, false))}}
		case !before("##") && (i+1 == len(body) || body[i+1].text != "##"):
			if piece, err = x.expand(piece); err != nil {
				return nil, err
			}
		}
		if before("##") && joinable {
			if end := &out[len(out)-1]; end.text == "," && len(piece) == 0 { // GNU C drops the comma
				out = out[:len(out)-1]
			} else if end.text != "," && len(piece) > 0 {
				end.text, piece = end.text+piece[0].text, piece[1:]
			}
			joinable = len(out) > 0
		} else {
			joinable = len(piece) > 0
		}
		out = append(out, piece...)
	}
	return out, nil
}

// MacroSymbol returns what a macro with no parameters stands for, or nil if scope has no such macro.
func MacroSymbol(name string, scope target.Names, mem target.Memory) (*target.Symbol, error) {
	p, ok := scope.(Preprocessor)
	if !ok || !p.HasMacros() {
		return nil, nil
	}
	switch definition, err := p.Macro(name); {
	case definition == "":
		return nil, err
	case strings.HasPrefix(definition, name+"("):
		return nil, fmt.Errorf("macro %s takes arguments; call it by its bare name, as in %s(...)", name, name)
	}
	e, err := Compile(name, scope)
	if err != nil {
		return nil, fmt.Errorf("cannot evaluate macro %s: %w", name, err)
	}
	env, s := struct {
		target.Names
		target.Memory
	}{scope, mem}, &target.Symbol{Name: name}
	if e.IsObject() {
		s.Object, s.Missing = e.Object(env)
	} else {
		bits, err := e.Value(env)
		s.Object, s.Missing = target.Holding(e.Type, bits), err
	}
	s.Type = e.Type
	return s, nil
}
