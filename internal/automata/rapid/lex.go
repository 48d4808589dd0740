package rapid

import (
	"fmt"
	"strconv"
	"strings"
)

// A Pos is a place in the source, counted from 1.
type Pos struct{ Line, Column int }

// An Error is a mistake in a program.
type Error struct {
	File string
	Pos
	Msg string
}

func (e *Error) Error() string {
	if e.File == "" {
		return e.Msg
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Msg)
}

// fail abandons the parse or the expansion. catch turns it into an error.
func fail(at Pos, format string, args ...any) {
	panic(&Error{Pos: at, Msg: fmt.Sprintf(format, args...)})
}

func catch(file string, err *error) {
	switch e := recover().(type) {
	case nil:
	case *Error:
		e.File, *err = file, e
	default:
		panic(e)
	}
}

// A token's kind is its own text, for a keyword or an operator, or one of the names below.
type token struct {
	Pos
	kind, text string
	number     int64
}

const (
	aName      = "a name"
	aNumber    = "a number"
	aCharacter = "a character"
	aString    = "a string"
	theEnd     = "the end of the text"
)

func isKeyword(word string) bool {
	switch word {
	case "macro", "network", "int", "char", "bool", "String", "Counter", "report", "break", "debug", "if", "else", "while", "whenever",
		"foreach", "some", "either", "orelse", "true", "false", "ALL_INPUT", "START_OF_INPUT", "input", "filter":
		return true
	}
	return false
}

func isWord(c byte) bool { return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }

func lex(lines []string) (tokens []token) {
	var comment Pos // where an open one began
	end := Pos{1, 1}
	for n, line := range lines {
		for i := 0; i < len(line); {
			at, rest, size := Pos{n + 1, i + 1}, line[i:], 1
			switch c := rest[0]; {
			case comment.Line > 0:
				if strings.HasPrefix(rest, "*/") {
					comment, size = Pos{}, 2
				}
			case strings.HasPrefix(rest, "/*"):
				comment, size = at, 2
			case strings.HasPrefix(rest, "//"):
				size = len(rest)
			case c != ' ' && c != '\t' && c != '\f' && c != '\v':
				var t token
				t, size = lexToken(at, rest)
				tokens, end = append(tokens, t), Pos{at.Line, at.Column + size}
			}
			i += size
		}
	}
	if comment.Line > 0 {
		fail(comment, "this comment never ends")
	}
	return append(tokens, token{Pos: end, kind: theEnd})
}

func lexToken(at Pos, s string) (token, int) {
	n := 0
	for n < len(s) && isWord(s[n]) {
		n++
	}
	switch word := s[:n]; {
	case n > 0 && s[0] <= '9':
		digits, base := word, 10
		if n > 2 && strings.EqualFold(word[:2], "0x") {
			digits, base = word[2:], 16
		}
		v, err := strconv.ParseInt(digits, base, 64)
		if err != nil {
			fail(at, "%s is not a number that fits in 64 bits", word)
		}
		return token{at, aNumber, word, v}, n
	case isKeyword(word):
		return token{at, word, word, 0}, n
	case n > 0:
		return token{at, aName, word, 0}, n
	case s[0] == '"' || s[0] == '\'':
		return lexQuoted(at, s)
	}
	for _, op := range [...]string{"==", "!=", "<=", ">=", "&&", "||"} {
		if strings.HasPrefix(s, op) {
			return token{at, op, op, 0}, 2
		}
	}
	if strings.IndexByte("(){}[],;:.=<>+-*%!&", s[0]) < 0 {
		fail(at, "unexpected character %+q", []rune(s)[0])
	}
	return token{at, s[:1], s[:1], 0}, 1
}

func lexQuoted(at Pos, s string) (token, int) {
	var text []byte
	for i := 1; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"' && s[0] == c:
			return token{at, aString, string(text), 0}, i + 1
		case c == s[0] && len(text) != 1:
			fail(at, "a character holds one byte, not %d", len(text))
		case c == s[0]:
			return token{at, aCharacter, string(text), int64(text[0])}, i + 1
		case c == '\\' && i+1 < len(s):
			c, size := unescape(Pos{at.Line, at.Column + i}, s[i+1:])
			text, i = append(text, c), i+size
		default:
			text = append(text, c)
		}
	}
	fail(at, "the closing quote is missing")
	return token{}, 0
}

func unescape(at Pos, s string) (c byte, size int) {
	if i := strings.IndexByte(`nrtabfve\'"?({[%`, s[0]); i >= 0 {
		return "\n\r\t\a\b\f\v\x1b\\'\"?({[%"[i], 1
	}
	base, size := 16, 3
	if s[0] == 'o' {
		base, size = 8, 4
	} else if s[0] != 'x' {
		fail(at, "unknown escape %+q", `\`+s[:1])
	}
	v, err := strconv.ParseUint(s[1:min(size, len(s))], base, 8)
	if err != nil || len(s) < size {
		fail(at, `\%c needs %d digits of base %d that make a byte`, s[0], size-1, base)
	}
	return byte(v), size
}
