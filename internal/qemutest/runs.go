package qemutest

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// findRuns reads the comments.
func findRuns(text string) (cases []Case, lines []int, err error) {
	comment := regexp.MustCompile(`(?s)/\*.*?\*/|(?://[^\n]*\s*)+`)
	run := regexp.MustCompile(`^(?:\((.*)\)|([^()=]*))\s*=\s*(\S+)$`)
	margin, function := regexp.MustCompile(`(?m)^\s*(?://+|\*+(?:/|\s|$))|\*+/$`), regexp.MustCompile(`(\w+)\s*\(`)
	code := comment.ReplaceAllStringFunc(text, func(c string) string { return strings.Repeat(" ", len(c)) })
	for _, at := range comment.FindAllStringIndex(text, -1) {
		parts := regexp.MustCompile(`(?i)@Runs:`).Split(text[at[0]:at[1]], -1)
		line, name := strings.Count(text[:at[0]]+parts[0], "\n")+1, ""
		for _, match := range function.FindAllStringSubmatch(strings.SplitN(code[at[1]:], "{", 2)[0], -1) {
			if name == "" && !strings.HasPrefix(match[1], "__") {
				name = match[1]
			}
		}
		for _, part := range parts[1:] {
			list := margin.ReplaceAllString(strings.SplitN(part, "@", 2)[0], " ")
			for n, item := range strings.Split(list, ";") {
				item = strings.Join(strings.Fields(item), " ")
				match := run.FindStringSubmatch(item)
				if match == nil && n > 0 && !strings.Contains(item, "=") {
					break // prose may follow
				}
				if match == nil || name == "" {
					return nil, nil, fmt.Errorf("line %d: @Runs: %.40q is not of the form (1,2)=3 above a function", line, item)
				}
				c := Case{Name: name + "(" + strings.TrimSpace(match[1]+match[2]) + ")", Call: &Call{function: name, Returns: literal(match[3])}}
				for arg := range strings.FieldsFuncSeq(strings.TrimSpace(match[1]+match[2]), func(r rune) bool { return r == ',' }) {
					c.Call.Args = append(c.Call.Args, literal(arg))
				}
				cases, lines = append(cases, c), append(lines, line)
			}
			line += strings.Count(part, "\n")
		}
	}
	if cases == nil {
		return nil, nil, errors.New("it has no @Runs: comment")
	}
	return cases, lines, nil
}

// literal turns one of C's into a value.
func literal(text string) any {
	text = strings.TrimSpace(text)
	if text == `'\0'` { // Go wants three digits
		return 0
	} else if rest, ok := strings.CutPrefix(text, "'"); ok {
		if c, _, tail, err := strconv.UnquoteChar(rest, '\''); err == nil && tail == "'" {
			return int(c)
		}
	}
	if n, ok := new(big.Int).SetString(strings.TrimRight(text, "uUlL"), 0); ok {
		return n
	}
	return cmp.Or(map[string]string{"true": "1", "false": "0", "NULL": "0"}[text], text)
}
