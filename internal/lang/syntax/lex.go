package syntax

import (
	"bytes"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/cqct/cqct/internal/bulk"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

// Limits on the text of a unit.
const (
	MaxSource       = 1 << 30 // bytes, includes counted
	maxIncludeDepth = 128
)

// A lexer turns a unit, with all that it includes, into tokens.
type lexer struct {
	opts    *Options
	toks    []token
	sources []*Source
	values  []any
	words   map[string]token // each word and number met so far
	size    int

	// The file being read.
	text  []byte
	src   uint16
	at    int
	start int // of the current token
	depth int
}

func (l *lexer) pos(off int) Pos { return Pos{l.sources[l.src], int32(off)} }

func (l *lexer) fail(format string, args ...any) {
	panic(&Error{Pos: l.pos(l.start), Msg: fmt.Sprintf(format, args...)})
}

func (l *lexer) failHint(hint string) {
	panic(&Error{Pos: l.pos(l.start), Msg: "syntax error", Hint: hint})
}

// unfinished reports a token that the end of the text cut short.
func (l *lexer) unfinished(msg, hint string) {
	panic(&Error{Pos: l.pos(l.start), Msg: msg, Hint: hint, Incomplete: true})
}

func (l *lexer) use(s *Source) {
	if len(l.sources) > math.MaxUint16 {
		l.fail("a unit may have at most %d includes and renumberings", math.MaxUint16)
	}
	l.src, l.sources = uint16(len(l.sources)), append(l.sources, s)
}

func (l *lexer) emit(kind tok, val any) {
	t := token{kind: kind, src: l.src, off: int32(l.start)}
	if val != nil {
		t.val = int32(len(l.values))
		l.remember(val)
	}
	l.toks = append(l.toks, t)
}

// remember adds to values. It doubles, since append would copy a long slice far more often.
func (l *lexer) remember(val any) {
	if len(l.values) == cap(l.values) {
		l.values = append(make([]any, 0, 2*len(l.values)+16), l.values...)
	}
	l.values = append(l.values, val)
}

func (l *lexer) peek(n int) byte {
	if l.at+n < len(l.text) {
		return l.text[l.at+n]
	}
	return 0
}

func (l *lexer) rest() []byte { return l.text[l.at:] }

// file reads one source. Its text is first put in the form that a Unix editor saves.
func (l *lexer) file(s *Source) {
	s.Text = bytes.TrimPrefix(s.Text, []byte("\xef\xbb\xbf"))
	if line, _, _ := bytes.Cut(s.Text, []byte("\n")); len(line) < len(s.Text) && bytes.HasSuffix(line, []byte("\r")) {
		s.Text = bytes.ReplaceAll(s.Text, []byte("\r\n"), []byte("\n"))
	} else if len(line) == len(s.Text) && !l.opts.Computed {
		s.Text = bytes.ReplaceAll(s.Text, []byte("\r"), []byte("\n"))
	}
	l.use(s)
	l.text, l.at, l.start = s.Text, 0, 0
	if l.size += len(s.Text); l.size > MaxSource {
		l.fail("a unit may have at most %d bytes", MaxSource)
	}
	if bytes.HasPrefix(l.text, []byte("\xff\xfe")) || bytes.HasPrefix(l.text, []byte("\xfe\xff")) ||
		len(l.text) > 1 && (l.text[0] == 0) != (l.text[1] == 0) {
		l.fail("the file is UTF-16; save it as UTF-8")
	}
	if size := 32 * min(len(s.Text), 1<<24); len(s.Text) > 1<<20 && bulk.Check(3*uint64(size)) == nil {
		s.ballast = make([]byte, size)
	}
	if need := len(l.toks) + len(l.text)/3; need > cap(l.toks) {
		// Unlike slices.Grow, make does not touch the memory that stays unused.
		l.toks = append(bulk.Make[token](need + len(l.toks))[:0], l.toks...)
	}
	for l.skip(); l.at < len(l.text); l.skip() {
		l.token()
	}
}

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }
func isDigit(c byte) bool { return c >= '0' && c <= '9' }
func isLetter(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c == '_' || c == '$'
}

func (l *lexer) skipSpace() {
	at := l.at
	for text := l.text; at < len(text) && isSpace(text[at]); {
		at++
	}
	l.at = at
}

// skip passes white space and comments.
func (l *lexer) skip() {
	for {
		l.skipSpace()
		l.start = l.at
		switch a, b := l.peek(0), l.peek(1); {
		case a == '/' && b == '/':
			l.skipLine()
		case a == '/' && b == '*':
			if !l.skipPast("*/") {
				l.unfinished("unterminated comment", "")
			}
		case a == '#' && b == '!' && (l.at == 0 || l.text[l.at-1] == '\n'):
			if l.at == 0 && isInterpreterLine(l.text) {
				l.skipLine()
			} else if !l.skipPast("!#") {
				l.unfinished("unterminated comment", "")
			}
		default:
			return
		}
	}
}

// isInterpreterLine reports whether the #! that starts text is just a line: no !# follows, or the first is in a string.
func isInterpreterLine(text []byte) bool {
	before, _, closed := bytes.Cut(text[2:], []byte("!#"))
	last := bytes.LastIndexByte(before, '\n')
	return !closed || last >= 0 && bytes.Count(before[last:], []byte(`"`))%2 == 1
}

func (l *lexer) skipLine() {
	line, _, _ := bytes.Cut(l.rest(), []byte("\n"))
	l.at += len(line)
}

func (l *lexer) skipPast(end string) bool {
	i := bytes.Index(l.text[l.at+2:], []byte(end))
	if i >= 0 {
		l.at += 2 + i + len(end)
	}
	return i >= 0
}

func (l *lexer) startsWord(n int) bool {
	return isLetter(l.peek(n)) || l.peek(n) == ':' && l.peek(n+1) == ':'
}

func (l *lexer) word() []byte {
	from := l.at
	for {
		at := l.at
		for text := l.text; at < len(text) && (isLetter(text[at]) || isDigit(text[at])); {
			at++
		}
		l.at = at
		switch c := l.peek(0); {
		case c == ':' && l.peek(1) == ':':
			if l.at += 2; l.peek(0) == '~' {
				l.at++
			}
		case c == '<' && l.templateArguments(l.text[from:l.at]) > 0:
			l.at += l.templateArguments(l.text[from:l.at])
		default:
			return l.text[from:l.at]
		}
	}
}

// alone is the punctuation that starts no longer token.
var alone = [256]tok{';': tSemi, ',': tComma, '(': tLparen, ')': tRparen, '[': tLbrack, ']': tRbrack, '{': tLbrace, '}': tRbrace}

func (l *lexer) token() {
	switch c := l.text[l.at]; {
	case alone[c] != tEOF:
		l.at++
		l.emit(alone[c], nil)
	case c == '"' || c == 'L' && l.peek(1) == '"':
		l.stringLiteral()
	case c == 'L' && l.peek(1) == '\'':
		l.failHint("there are no wide character literals")
	case l.startsWord(0):
		l.identifier()
	case isDigit(c) || c == '.' && isDigit(l.peek(1)):
		l.numberToken()
	case c == '\'':
		l.charOrCid()
	case c == '@':
		l.atWord()
	case c == '#' && isLetter(l.peek(1)):
		l.at++
		l.emit(tKind, string(l.word()))
	case c == '#' && l.peek(1) == '[':
		l.at++
		l.emit(tHashList, nil)
	default:
		l.punctuation()
	}
}

func (l *lexer) identifier() {
	w := l.word()
	t, ok := l.words[string(w)]
	if !ok {
		name := string(w)
		t = token{kind: tIdent, val: int32(len(l.values))}
		if k := keywords[name]; k != tEOF {
			t.kind = k
		}
		l.words[name] = t
		l.remember(name)
	}
	t.src, t.off = l.src, int32(l.start)
	l.toks = append(l.toks, t)
}

func (l *lexer) punctuation() {
	for n := min(3, len(l.rest())); n > 0; n-- {
		if kind, ok := punctuation[string(l.rest()[:n])]; ok {
			l.at += n
			l.emit(kind, nil)
			return
		}
	}
	r, _ := utf8.DecodeRune(l.rest())
	l.failHint(fmt.Sprintf("the character %+q may stand only in a string or a comment", r))
}

func (l *lexer) atWord() {
	if l.at++; !l.startsWord(0) {
		l.emit(tAt, nil)
		return
	}
	w := string(l.word())
	switch w {
	case "const":
	case "include":
		l.include()
	case "db":
		l.bracketed()
	case "dd":
		l.hereDocument()
	case "dl":
		l.counted()
	case "line", "file":
		l.renumber(w)
	default:
		kind, ok := atWords[w]
		if !ok {
			kind = tMacro
		}
		l.emit(kind, w)
	}
}

// renumber handles @line and @file.
func (l *lexer) renumber(word string) {
	here := l.pos(l.start)
	l.skipSpace()
	next := *here.src
	switch {
	case word == "line" && isDigit(l.peek(0)):
		next.LineShift += int(l.number(l.numeral()).Bits) - here.Line()
	case word == "line":
		l.emit(tLiteral, Number{Base: ctype.UInt, Bits: uint64(here.Line())})
		return
	case l.peek(0) == '"':
		next.Name = string(l.quoted(nil))
	default:
		l.emit(tLiteral, String(here.File()))
		return
	}
	l.use(&next)
	l.emit(tNothing, nil)
}

func (l *lexer) include() {
	l.skipSpace()
	closer := byte('"')
	if l.peek(0) == '<' {
		closer = '>'
	} else if l.peek(0) != '"' {
		l.failHint(`write @include "file" or @include <file>`)
	}
	path, _, ok := bytes.Cut(l.text[l.at+1:], []byte{closer})
	if !ok || bytes.ContainsRune(path, '\n') {
		l.failHint("the name of the file is not closed")
	}
	l.at += len(path) + 2
	if l.depth == maxIncludeDepth {
		l.fail("cannot @include %s: includes nest deeper than %d", path, maxIncludeDepth)
	}
	if l.opts.Include == nil {
		l.fail("cannot @include %s: not allowed here", path)
	}
	search := closer == '>' && !bytes.HasPrefix(path, []byte("/")) && !bytes.HasPrefix(path, []byte("."))
	s, err := l.opts.Include(string(path), l.sources[l.src].Dir, search)
	if err != nil {
		panic(&Error{Pos: l.pos(l.start), Msg: fmt.Sprintf("cannot @include %s: %v", path, err), Hint: suggest.Hint(err)})
	}
	text, src, at := l.text, l.src, l.at
	l.depth++
	l.file(s)
	l.depth--
	l.text, l.src, l.at = text, src, at
}

// pairBrackets tells each opening bracket where it closes, or that the text
// ends first. The parser finds the brackets that do not match.
func (l *lexer) pairBrackets() {
	var open []int
	for i := range l.toks {
		switch t := &l.toks[i]; {
		case t.kind.opens():
			t.val, open = int32(len(l.toks)-1), append(open, i)
		case t.kind.closes() && len(open) > 0:
			l.toks[open[len(open)-1]].val, open = int32(i), open[:len(open)-1]
		}
	}
}
