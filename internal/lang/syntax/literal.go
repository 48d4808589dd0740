package syntax

import (
	"bytes"
	"errors"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// numberToken reads a number. Those of one spelling share their value.
func (l *lexer) numberToken() {
	text := l.numeral()
	if len(text) > maxSharedNumeral {
		l.emit(tLiteral, l.number(text))
		return
	}
	t, ok := l.words[string(text)]
	if !ok {
		t = token{kind: tLiteral, val: int32(len(l.values))}
		l.words[string(text)] = t
		l.remember(l.number(text))
	}
	t.src, t.off = l.src, int32(l.start)
	l.toks = append(l.toks, t)
}

// maxSharedNumeral is long enough for offsets, which recur, and not for addresses, which do not.
const maxSharedNumeral = 6

func (l *lexer) numeral() []byte {
	from := l.at
	hex := l.peek(0) == '0' && l.peek(1)|0x20 == 'x'
	for c := l.peek(0); isDigit(c) || isLetter(c) || c == '.' && l.peek(1) != '.' && !hex; c = l.peek(0) {
		if l.at++; !hex && c|0x20 == 'e' && (l.peek(0) == '+' || l.peek(0) == '-') {
			l.at++
		}
	}
	return l.text[from:l.at]
}

func (l *lexer) number(text []byte) Number {
	n, err := ParseNumber(string(text), 0)
	if err != nil {
		l.failHint(string(text) + " " + err.Error())
	}
	return n
}

var (
	errNoNumber = errors.New("is not a number")
	errTooLarge = errors.New("does not fit in 64 bits; to make a wider number, shift an __int128")
	errTooFine  = errors.New("has more digits than a double, the widest literal; divide a long double, or drop the L")
)

// ParseNumber reads all of s as a numeric literal. A radix other than 0
// overrides the prefix.
func ParseNumber(s string, radix int) (Number, error) {
	prefix := byte(0)
	if len(s) > 2 && s[0] == '0' {
		prefix = s[1] | 0x20
	}
	switch {
	case prefix == 'x' && (radix == 0 || radix == 16):
		s, radix = s[2:], 16
	case prefix == 'b' && radix == 0:
		s, radix = s[2:], 2
	case (radix == 0 || radix == 10) && strings.ContainsAny(s, ".eE"):
		return parseFloat(s)
	case radix == 0 && len(s) > 1 && s[0] == '0':
		radix = 8
	case radix == 0:
		radix = 10
	}
	n := Number{Decimal: radix == 10}
	i := 0
	for i < len(s) && digitValue(s[i]) < radix {
		i++
	}
	if i == 0 {
		return n, errNoNumber
	}
	var err error
	if n.Bits, err = strconv.ParseUint(s[:i], radix, 64); err != nil {
		return n, errTooLarge
	}
	switch suffix := strings.ToLower(s[i:]); suffix {
	case "":
	case "k", "m", "g", "t":
		shift := 10 + 10*strings.Index("kmgt", suffix)
		if bits.LeadingZeros64(n.Bits) < shift {
			return n, errTooLarge
		}
		n.Bits <<= shift
		n.Unsigned, n.Longs = true, 2
	case "u", "l", "ul", "lu", "ll", "ull", "llu", "lul":
		n.Unsigned, n.Longs = strings.Contains(suffix, "u"), uint8(strings.Count(suffix, "l"))
	default:
		return n, errNoNumber
	}
	n.Base = n.integerType()
	return n, nil
}

func digitValue(c byte) int {
	switch {
	case isDigit(c):
		return int(c - '0')
	case c|0x20 >= 'a' && c|0x20 <= 'z':
		return int(c|0x20-'a') + 10
	}
	return math.MaxInt
}

// integerType picks a literal's type, which must hold it in any domain, even one whose long has 32 bits.
func (n Number) integerType() ctype.Base {
	b := ctype.Int + ctype.Base(n.Longs)
	switch {
	case n.Bits >= 1<<63:
		return ctype.ULongLong
	case n.Bits >= 1<<32 || n.Longs == 2:
		b = ctype.LongLong
	case n.Bits >= 1<<31 && (n.Decimal || n.Longs == 1) && !n.Unsigned:
		return ctype.LongLong
	case n.Bits >= 1<<31:
		return b.Unsigned()
	}
	if n.Unsigned {
		return b.Unsigned()
	}
	return b
}

func parseFloat(s string) (Number, error) {
	n := Number{Base: ctype.Double}
	last := s[len(s)-1] | 0x20
	if last == 'f' || last == 'l' {
		s, n.Single = s[:len(s)-1], last == 'f'
	}
	size := 64
	if n.Single {
		n.Base, size = ctype.Float, 32
	}
	f, err := strconv.ParseFloat(s, size)
	n.Bits = math.Float64bits(f)
	if err != nil && !errors.Is(err, strconv.ErrRange) || !isDigit(s[0]) && s[0] != '.' || strings.Contains(s, "_") {
		return n, errNoNumber
	}
	if last == 'l' && !isExactly(s, f) {
		return n, errTooFine
	}
	return n, nil
}

// isExactly reports whether f is what the text would be as a long double.
func isExactly(text string, f float64) bool {
	const significand = 64
	long, _, err := big.ParseFloat(text, 10, significand, big.ToNearestEven)
	return err == nil && long.Cmp(big.NewFloat(f)) == 0
}

// escaped reads one byte of a character or string literal.
func (l *lexer) escaped() byte {
	c := l.peek(0)
	if l.at++; c != '\\' {
		return c
	}
	c = l.peek(0)
	if i := strings.IndexByte(`abfnrtv\?'"`, c); i >= 0 {
		l.at++
		return "\a\b\f\n\r\t\v\\?'\""[i]
	}
	radix, limit := 8, 3
	if c == 'x' {
		l.at++
		radix, limit = 16, math.MaxInt
	}
	v, n := 0, 0
	for ; n < limit && digitValue(l.peek(0)) < radix; n++ {
		v = (v*radix + digitValue(l.peek(0))) & 0xff
		l.at++
	}
	if n == 0 {
		l.start = min(l.at, len(l.text)) - 1
		l.failHint(`unknown escape; write \\ for a backslash`)
	}
	return byte(v)
}

// quoted appends the string literal at hand to s.
func (l *lexer) quoted(s []byte) []byte {
	wide := l.peek(0) == 'L'
	if l.at++; wide {
		l.at++
	}
	for l.peek(0) != '"' {
		if l.at >= len(l.text) {
			l.unfinished("syntax error", "the string is not closed")
		}
		if s = append(s, l.escaped()); wide {
			s = append(s, 0)
		}
	}
	l.at++
	return s
}

func (l *lexer) stringLiteral() {
	var s []byte
	start := l.start
	for l.peek(0) == '"' || l.peek(0) == 'L' && l.peek(1) == '"' {
		s = l.quoted(s)
		l.skip()
	}
	l.start = start
	l.emit(tLiteral, String(s))
}

func (l *lexer) charOrCid() {
	l.at++
	sigil := 0
	if c := l.peek(0); c == '@' || c == '%' {
		sigil = 1
	}
	if l.peek(1) != '\'' && l.startsWord(sigil) {
		l.at += sigil
		l.word()
		l.emit(tLiteral, Cid(l.text[l.start+1:l.at]))
		return
	}
	if c := l.escaped(); l.peek(0) == '\'' {
		l.at++
		l.emit(tLiteral, Number{Base: ctype.Char, Bits: uint64(int8(c))})
		return
	}
	l.failHint(`a character is written 'c', a cid 'name and a string "text"`)
}

// bracketed reads @db P(...P).
func (l *lexer) bracketed() {
	l.skipSpace()
	if i := bytes.IndexAny(l.rest(), "([{<"); i >= 0 {
		end := append(bytes.Clone(l.rest()[:i]), ")]}>"[strings.IndexByte("([{<", l.peek(i))])
		if body, _, ok := bytes.Cut(l.rest()[i+1:], end); ok {
			l.at += i + 1 + len(body) + len(end)
			l.emit(tLiteral, String(body))
			return
		}
	}
	l.unfinished("could not find close of @db", "")
}

// hereDocument reads @dd WORD.
func (l *lexer) hereDocument() {
	l.skipSpace()
	end := []byte("\n")
	for ; l.at < len(l.text) && !isSpace(l.peek(0)); l.at++ {
		end = append(end, l.peek(0))
	}
	i := bytes.Index(l.rest(), end)
	if i < 0 {
		l.unfinished("unexpected EOF", "")
	}
	l.emit(tLiteral, String(l.rest()[min(1, i):i]))
	l.at += i + len(end)
}

// counted reads @dl N.
func (l *lexer) counted() {
	l.skipSpace()
	var n uint64
	for ; isDigit(l.peek(0)); l.at++ {
		n = min(10*n+uint64(l.peek(0)-'0'), 1<<31)
	}
	if n == 0 || n >= 1<<31 {
		l.fail("bad length")
	}
	if n > uint64(len(l.rest())) {
		l.unfinished("unexpected EOF", "")
	}
	l.emit(tLiteral, String(l.rest()[:n]))
	l.at += int(n)
}
