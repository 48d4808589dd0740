package tracing

import (
	"errors"
	"fmt"
	"strings"
)

// A Conversion is a part of a format: some text, and then a value unless Verb is 0.
type Conversion struct {
	Text             string
	Verb             byte
	Flags            string // of "-+ #0'@"
	Width, Precision int    // Absent, Starred, or the number
	Size             int64  // that h or hh demands, or 0
}

// What a width or a precision can be besides a number.
const (
	Absent  = -1
	Starred = -2
)

// MaxWidth bounds a width or a precision.
const MaxWidth = 1 << 16

// Has reports whether c has a flag.
func (c Conversion) Has(flag byte) bool { return strings.IndexByte(c.Flags, flag) >= 0 }

// Sign returns what a signed conversion writes before a number that is not negative.
func (c Conversion) Sign() string {
	switch {
	case c.Has('+'):
		return "+"
	case c.Has(' '):
		return " "
	}
	return ""
}

// Base returns that of an integer's digits.
func (c Conversion) Base() int {
	switch c.Verb {
	case 'o':
		return 8
	case 'x', 'X', 'p':
		return 16
	}
	return 10
}

// ParseFormat splits a format of printf.
func ParseFormat(format string) (all []Conversion, err error) {
	for format != "" {
		c, rest := Conversion{Width: Absent, Precision: Absent}, ""
		var more bool
		if c.Text, rest, more = strings.Cut(format, "%"); !more {
			return append(all, c), nil
		}
		flags := func(set string) {
			after := strings.TrimLeft(rest, set)
			c.Flags, rest = c.Flags+rest[:len(rest)-len(after)], after
		}
		number := func(n *int) {
			if strings.HasPrefix(rest, "*") {
				*n, rest = Starred, rest[1:]
			} else if strings.HasPrefix(rest, "?") { // as wide as a pointer
				*n, rest = 16, rest[1:]
			}
			for *n != Starred && rest != "" && rest[0] >= '0' && rest[0] <= '9' && *n <= MaxWidth {
				*n, rest = 10*max(*n, 0)+int(rest[0]-'0'), rest[1:]
			}
			flags("@")
		}
		flags("-+ #0'@")
		if number(&c.Width); strings.HasPrefix(rest, ".") {
			c.Precision, rest = 0, rest[1:]
			number(&c.Precision)
		}
		if strings.HasPrefix(rest, "hh") {
			c.Size = 1
		} else if strings.HasPrefix(rest, "h") {
			c.Size = 2
		}
		rest = strings.TrimLeft(rest, "hlLjzt")
		switch {
		case max(c.Width, c.Precision) > MaxWidth:
			return nil, fmt.Errorf("a width or a precision may be at most %d", MaxWidth)
		case rest == "":
			return nil, errors.New("the format ends inside a conversion")
		case rest[0] == '%' && len(rest) != len(format)-len(c.Text)-1:
			return nil, errors.New("%% takes no flags or width")
		case rest[0] == '%':
			c.Text += "%"
		case strings.IndexByte("diouxXcCpsSaAYTkeEfFgG", rest[0]) < 0:
			return nil, fmt.Errorf("%%%c is not a conversion", rest[0])
		default:
			c.Verb = rest[0]
		}
		all, format = append(all, c), rest[1:]
	}
	return all, nil
}
