package text

import (
	"errors"
	"fmt"
	"regexp"
	resyntax "regexp/syntax"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

var matching = []*interp.Builtin{
	interp.Def("regexpfind(pattern: text, s: text, anchored?) -> list",
		"Returns where the first match of a regular expression that is not empty begins and ends in s, or nil. If anchored is true, the match must begin at 0, and may be empty. "+
			"The syntax is that of Go's regexp. The longest match is taken, unless the pattern has a lazy repeat such as *?. The module re is built on this.",
		`regexpfind("ab|c+d", "xccd") => [ 1, 4 ]`, regexpFind),
}

// patterns are those that an interpreter has compiled lately.
type patterns struct {
	compiled map[patternKey]*regexp.Regexp
}

type patternKey struct {
	text     string
	anchored bool
}

func (p *patterns) compile(key patternKey) (*regexp.Regexp, error) {
	const kept = 256
	if re := p.compiled[key]; re != nil {
		return re, nil
	}
	tree, err := resyntax.Parse(key.text, resyntax.Perl)
	if bad, ok := errors.AsType[*resyntax.Error](err); ok {
		return nil, fmt.Errorf("bad regular expression %q: %s", key.text, bad.Code)
	}
	text := key.text
	if key.anchored {
		text = `\A(?:` + tree.String() + `)`
	}
	re, err := regexp.Compile(text)
	if err != nil {
		return nil, err
	}
	if !isLazy(tree) {
		re.Longest()
	}
	if p.compiled == nil || len(p.compiled) == kept {
		p.compiled = map[patternKey]*regexp.Regexp{}
	}
	p.compiled[key] = re
	return re, nil
}

func isLazy(tree *resyntax.Regexp) bool {
	return tree.Flags&resyntax.NonGreedy != 0 || slices.ContainsFunc(tree.Sub, isLazy)
}

func regexpFind(c *interp.Call) (value.Value, error) {
	anchored := c.Arg(2).True()
	re, err := interp.State[patterns](c.Interp).compile(patternKey{string(c.Bytes(0)), anchored})
	if err != nil {
		return value.Nil, err
	}
	found := re.FindIndex(c.Bytes(1))
	if found != nil && found[0] == found[1] && !anchored {
		all := re.FindAllIndex(c.Bytes(1), -1)
		found = nil
		if i := slices.IndexFunc(all, func(span []int) bool { return span[0] < span[1] }); i >= 0 {
			found = all[i]
		}
	}
	if found == nil {
		return value.Nil, nil
	}
	return value.ListOf(c.Int(found[0]), c.Int(found[1])), nil
}
