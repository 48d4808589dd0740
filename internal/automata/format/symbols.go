package format

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// parseSymbols reads a symbol set of ANML or MNRL.
func parseSymbols(text string) (set automata.Set, err error) {
	s := text
	switch {
	case s == "*":
		return automata.Any(), nil
	case s == ".":
		return automata.Byte('\n').Not(), nil
	case s == "":
		return set, errors.New("it has no symbol set")
	case len(s) > 2 && s[0] == '{' && s[len(s)-1] == '}':
		return set, fmt.Errorf("symbol set %q: bit patterns in braces are not supported", text)
	case len(s) > 1 && s[0] == '[' && s[len(s)-1] == ']':
		s = s[1 : len(s)-1]
	}
	negated := false
	if text != "^" {
		s, negated = strings.CutPrefix(s, "^")
	}
	for s != "" && err == nil {
		var item automata.Set
		var lo, hi int
		if item, lo, s, err = symbol(s); err == nil && lo >= 0 && len(s) > 1 && s[0] == '-' {
			if _, hi, s, err = symbol(s[1:]); err == nil && hi < lo {
				err = errors.New("a range must rise from one byte to another")
			}
			item = automata.Range(byte(lo), byte(hi))
		}
		set = set.Or(item)
	}
	if err != nil {
		return set, fmt.Errorf("symbol set %q: %w", text, err)
	}
	if negated {
		set = set.Not()
	}
	return set, nil
}

// symbol reads one item. c is its byte, or -1 for a class.
func symbol(s string) (set automata.Set, c int, rest string, err error) {
	one := func(c byte, size int) (automata.Set, int, string, error) {
		return automata.Byte(c), int(c), s[size:], nil
	}
	switch {
	case s[0] >= 0x80:
		return set, 0, "", errors.New(`write a byte beyond ASCII as \xHH`)
	case s[0] != '\\' || len(s) == 1:
		return one(s[0], 1)
	}
	letter := s[1]
	if i := strings.IndexByte("nrtabfv", letter); i >= 0 {
		return one("\n\r\t\a\b\f\v"[i], 2)
	}
	digits := automata.Range('0', '9')
	word := digits.Or(automata.Range('a', 'z')).Or(automata.Range('A', 'Z'))
	switch letter {
	case 'x':
		v, err := strconv.ParseUint(s[2:min(4, len(s))], 16, 8)
		if err != nil || len(s) < 4 {
			return set, 0, "", errors.New(`\x needs two hex digits`)
		}
		return one(byte(v), 4)
	case 'd', 'D':
		set = digits
	case 'w', 'W':
		set = word.Or(automata.Byte('_'))
	case 's', 'S':
		set = automata.Range('\t', '\r').Or(automata.Byte(' '))
	default:
		if word.Has(letter) || letter >= 0x80 {
			return set, 0, "", fmt.Errorf("unknown escape %q", s[:2])
		}
		return one(letter, 2)
	}
	if letter < 'a' {
		set = set.Not()
	}
	return set, -1, s[2:], nil
}

// spellSymbols writes a set in the form that every reader understands.
func spellSymbols(set automata.Set) string {
	if set == automata.Any() {
		return "*"
	}
	return set.Ranges(func(c byte) string { return fmt.Sprintf(`\x%02x`, c) })
}
