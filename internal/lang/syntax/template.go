package syntax

import (
	"bytes"
	"regexp"
	"sync"
)

// afterTemplate is what may follow the arguments of a C++ template, and cannot follow a comparison.
var afterTemplate = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(::|\s*(\*+\s*\)|[);,\]]|\.\D|\.$|->|==|!=|$))`)
})

// templateArguments returns the length of the "<...>" at hand if it belongs to the C++ name before it, and otherwise 0.
// Such a name follows a backtick, has a scope, or is in plain C.
func (l *lexer) templateArguments(name []byte) int {
	ticked := len(l.toks) > 0 && l.toks[len(l.toks)-1].kind == tTick
	if !ticked && l.opts.IsType == nil && !bytes.Contains(name, []byte("::")) {
		return 0
	}
	depth := 0
	for n, c := range l.rest()[:min(len(l.rest()), 4096)] {
		switch {
		case c == '<':
			depth++
		case c == '>':
			if depth--; depth == 0 && afterTemplate().Match(l.rest()[n+1:]) {
				return n + 1
			} else if depth == 0 {
				return 0
			}
		case !isLetter(c) && !isDigit(c) && bytes.IndexByte([]byte(" :,*&-"), c) < 0:
			return 0
		}
	}
	return 0
}
