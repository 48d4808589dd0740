package syntax

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

type tokenKind uint8

const (
	tEOF tokenKind = iota
	tWord
	tInt
	tString
	tMacro
	tAgg
	tPunct
)

type token struct {
	kind     tokenKind
	text     string
	n        uint64
	pos, end int
	newline  bool // a line ends before it
}

// A lexer reads a token at a time, since a probe's description is not made of tokens.
type lexer struct {
	file     *File
	src      *Source
	operands []string // $0 is the first
	at       int
	tok      token
	last     int  // where the token before ended
	pragmas  int  // how far options have been collected
	inHeader bool // the preprocessor has put the text here
}

func (l *lexer) pos() Pos { return Pos{l.src, l.tok.pos} }

func (l *lexer) failAt(offset int, format string, args ...any) {
	Fail(Pos{l.src, offset}, format, args...)
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' || c == '_' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isSpace(c byte) bool  { return c == ' ' || c >= '\t' && c <= '\r' }

func (l *lexer) rest() string { return l.src.Text[l.at:] }

func (l *lexer) span(from int, wanted func(byte) bool) int {
	for from < len(l.src.Text) && wanted(l.src.Text[from]) {
		from++
	}
	return from
}

// skip passes over space, comments and directives.
func (l *lexer) skip() {
	for {
		l.at = l.span(l.at, isSpace)
		switch rest := l.rest(); {
		case strings.HasPrefix(rest, "/*"):
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				l.failAt(l.at, "the comment has no end")
			}
			if inner := strings.Index(rest[2:end+2], "/*"); inner >= 0 && !l.src.Stap {
				l.failAt(l.at+2+inner, "/* inside a comment: comments do not nest")
			}
			l.at += end + 4
		case strings.HasPrefix(rest, "\\\n"):
			l.at += 2
		case strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, "#"):
			line, _, _ := strings.Cut(rest, "\n")
			if line[0] == '#' && !l.src.Stap && l.at >= l.pragmas {
				l.directive(line)
				l.pragmas = l.at + 1
			}
			l.at += len(line)
		default:
			return
		}
	}
}

func (l *lexer) directive(line string) {
	line, _, _ = strings.Cut(line, "/*")
	line, _, _ = strings.Cut(line, "//")
	switch words := strings.Fields(line[1:]); {
	case strings.HasPrefix(line, "#!") && strings.TrimSpace(l.src.Text[:l.at]) != "":
		l.failAt(l.at, "#! can only start a script")
	case lineMarker().MatchString(line):
		l.inHeader = words[1] != standardInput
	case len(words) == 0, line[1] == '!', isDigit(words[0][0]), words[0] == "ident", words[0] == "line":
	case words[0] == "error", len(words) > 2 && words[1] == "D" && words[2] == "error":
		l.failAt(l.at, "%s", line)
	case words[0] != "pragma":
		l.failAt(l.at, "#%s needs the C preprocessor; give -C", words[0])
	case len(words) < 2 || words[1] != "D":
	case len(words) == 4 && words[2] == "option":
		l.file.Options = append(l.file.Options, Option{Pos{l.src, l.at}, l.expand(words[3], l.at)})
	case len(words) < 4 || !set("attributes binding depends_on ident line")[words[2]]:
		l.failAt(l.at, "malformed #pragma D; an option is set by #pragma D option NAME[=VALUE]")
	}
}

// operand returns the text of $n.
func (l *lexer) operand(digits string, at int) (text string, given bool) {
	n, err := strconv.Atoi(digits)
	if l.file.Used = max(l.file.Used, n); err == nil && n < len(l.operands) {
		return l.operands[n], true
	}
	if l.file.Missing == nil {
		l.file.Missing = &Error{Pos{l.src, at}, fmt.Errorf("macro argument $%s is not defined", digits)}
	}
	return "", false
}

// expand replaces the operands in a description.
func (l *lexer) expand(text string, at int) string {
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		from := i + 1
		if strings.HasPrefix(text[i:], "$$") {
			from++
		}
		end := from
		for end < len(text) && isDigit(text[end]) {
			end++
		}
		if text[i] != '$' || end == from {
			b.WriteByte(text[i])
			continue
		}
		operand, _ := l.operand(text[from:end], at)
		b.WriteString(operand)
		i = end - 1
	}
	return b.String()
}

var punctuation = strings.Fields("<<< <<= >>= ... -> ++ -- << >> <= >= == != && || ^^ += -= *= /= %= &= |= ^= .= =~ !~")

var stapOnly, suffixes = set("<<< .= =~ !~"), set("u l ul lu ll ull llu")

// next reads the next token.
func (l *lexer) next() {
	l.last = l.at
	l.skip()
	start := l.at
	l.tok = token{kind: tPunct, pos: start, newline: strings.Contains(l.src.Text[l.last:start], "\n")}
	defer func() { l.tok.end = l.at }()
	word := func(from int) string {
		l.at = l.span(from, func(c byte) bool {
			return isLetter(c) || isDigit(c) || c == '`' && !l.src.Stap || c == '$' && l.src.Stap
		})
		return l.src.Text[from:l.at]
	}
	rest := l.rest()
	switch {
	case rest == "":
		l.tok.kind = tEOF
	case isLetter(rest[0]), rest[0] == '`' && !l.src.Stap:
		l.tok.kind, l.tok.text = tWord, word(start)
	case isDigit(rest[0]):
		l.number(word(start))
		if strings.HasPrefix(l.rest(), ".") && !l.src.Stap {
			l.failAt(start, "floating-point constants are not permitted")
		}
	case rest[0] == '"':
		l.tok.kind, l.tok.text = tString, l.quoted()
	case rest[0] == '\'':
		l.character()
	case l.src.Stap && (strings.HasPrefix(rest, "$#") || strings.HasPrefix(rest, "@#")):
		l.at += 2
		l.substitute(strconv.Itoa(len(l.operands)-1), rest[0] == '@')
	case rest[0] == '$', rest[0] == '@':
		forced := rest[0] == '@' && l.src.Stap
		if strings.HasPrefix(rest, "$$") && !l.src.Stap {
			forced, start = true, start+1
		}
		l.tok.kind, l.tok.text = tMacro, word(start+1)
		if name := l.tok.text; name != "" && isDigit(name[0]) && (rest[0] == '$' || forced) {
			text, given := l.operand(name, l.tok.pos)
			if !given && !forced {
				text = "0"
			}
			l.substitute(text, forced || name == "0")
		} else if rest[0] == '@' {
			l.tok.kind = tAgg
		} else if forced {
			l.tok.text = "$" + name
		}
	case l.src.Stap && strings.HasPrefix(rest, "%{"):
		l.failAt(start, "embedded C needs a kernel module, which cqct does not build")
	default:
		l.tok.text = rest[:1]
		for _, p := range punctuation {
			if strings.HasPrefix(rest, p) && (l.src.Stap || !stapOnly[p]) {
				l.tok.text = p
				break
			}
		}
		l.at += len(l.tok.text)
	}
}

// substitute makes an operand the token: a number, a name or a string.
func (l *lexer) substitute(text string, forced bool) {
	digits := strings.TrimLeft(text, "+-")
	switch l.tok.kind, l.tok.text = tString, text; {
	case forced || text == "":
	case digits != "" && isDigit(digits[0]):
		if l.number(digits); text[0] == '-' {
			l.tok.n, l.tok.text = -l.tok.n, "-"
		}
	case !strings.ContainsFunc(text, func(r rune) bool { return r > 127 || !isLetter(byte(r)) && !isDigit(byte(r)) && r != '`' }):
		l.tok.kind = tWord
	}
}

func (l *lexer) number(text string) {
	digits := strings.TrimRight(text, "uUlL")
	n, err := strconv.ParseUint(digits, 0, 64)
	suffix := strings.ToLower(text[len(digits):])
	if errors.Is(err, strconv.ErrRange) {
		l.failAt(l.tok.pos, "constant %s does not fit in 64 bits", text)
	} else if err != nil || strings.Contains(digits, "_") || suffix != "" && !suffixes[suffix] {
		l.failAt(l.tok.pos, "%s is not an integer constant", text)
	}
	if text[0] == '0' {
		suffix += "x"
	}
	l.tok.kind, l.tok.n, l.tok.text = tInt, n, suffix
}

func (l *lexer) character() {
	text := l.quoted()
	if text == "" || len(text) > 8 {
		l.failAt(l.tok.pos, "a character constant has from 1 to 8 characters")
	}
	l.tok.kind, l.tok.text = tInt, ""
	for i := range len(text) {
		l.tok.n = l.tok.n<<8 | uint64(text[i])
	}
}

// quoted reads a literal with C's escapes. An unknown escape stays as it is.
func (l *lexer) quoted() string {
	text, start := l.src.Text, l.at
	var b strings.Builder
	for l.at++; l.at < len(text) && text[l.at] != '\n'; {
		c := text[l.at]
		if l.at++; c == text[start] {
			return b.String()
		}
		if c != '\\' || l.at == len(text) {
			b.WriteByte(c)
			continue
		}
		digits := func(from, most, base int, set string) {
			l.at = min(l.span(from, func(c byte) bool { return strings.IndexByte(set, c) >= 0 }), from+most)
			n, _ := strconv.ParseUint(text[from:l.at], base, 64)
			b.WriteByte(byte(n))
		}
		switch named := strings.IndexByte(`abfnrtv\'"?`, text[l.at]); {
		case named >= 0:
			b.WriteByte("\a\b\f\n\r\t\v\\'\"?"[named])
			l.at++
		case text[l.at] == '\n':
			l.at++
		case text[l.at] == 'x':
			digits(l.at+1, 2, 16, "0123456789abcdefABCDEF")
		case text[l.at] >= '0' && text[l.at] <= '7':
			digits(l.at, 3, 8, "01234567")
		default:
			b.WriteByte(c)
		}
	}
	l.failAt(start, "the literal has no closing %c on its line", text[start])
	return ""
}
