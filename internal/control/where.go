package control

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A spec is a parsed "where".
type spec struct {
	text      string
	function  string
	file      string
	line      int
	addr      uint64
	condition string
	hardware  bool
	calls     bool // only where the function is really called
}

func (s *spec) byName() bool { return s.function != "" || s.file != "" }

var (
	conditionStart = regexp.MustCompile(`\s+if\b\s*`)
	fileLine       = regexp.MustCompile(`^(.*[^:]):(\d+)$`)
)

func parseSpec(where string) (s spec, err error) {
	parts := conditionStart.Split(strings.TrimSpace(where), 2)
	if s.text = parts[0]; len(parts) > 1 {
		if s.condition = parts[1]; s.condition == "" {
			return s, fmt.Errorf("no condition follows the if in %q", where)
		}
	}
	switch match := fileLine.FindStringSubmatch(s.text); {
	case match != nil:
		s.file = match[1]
		s.line, err = strconv.Atoi(match[2])
	case s.text == "" || s.text[0] == '*' || s.text[0]-'0' < 10:
		s.addr, err = strconv.ParseUint(strings.TrimPrefix(s.text, "*"), 0, 64)
	default:
		s.function = s.text
	}
	if err != nil {
		return s, fmt.Errorf("%q is not a function, a file:line or an address", s.text)
	}
	return s, nil
}
