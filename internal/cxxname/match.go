package cxxname

import "strings"

// A Fit says how well a name that was asked for describes one of the program's.
type Fit int

// The fits, from worst to best.
const (
	None  Fit = iota
	Loose     // template arguments or parameters were abbreviated
	Short     // outer scopes, or whole lists of template arguments, were left out
	Exact
)

// Match says how well n, as it was asked for, describes full. Parameters count only if n has them.
func (n Name) Match(full Name) Fit {
	fit := matchParts(n.Parts, full.Parts, n.Rooted)
	switch {
	case fit == None || n.Params == nil:
		return fit
	case full.Params == nil || len(n.Params) != len(full.Params) || n.Const && !full.Const:
		return None
	case n.Const != full.Const:
		fit = Loose
	}
	return min(fit, matchTypes(n.Params, full.Params))
}

func matchParts(want, have []Part, rooted bool) Fit {
	fit := Exact
	for ; len(have) > 0; have = have[:len(have)-1] {
		switch h := have[len(have)-1]; {
		case len(want) > 0 && want[len(want)-1].Base == h.Base:
			fit, want = min(fit, matchArgs(want[len(want)-1].Args, h.Args)), want[:len(want)-1]
		case h.Optional:
		case len(want) > 0 || rooted:
			return None
		default:
			return min(fit, Short)
		}
	}
	if len(want) > 0 {
		return None
	}
	return fit
}

func matchArgs(want, have []string) Fit {
	switch {
	case want == nil && have == nil:
		return Exact
	case want == nil:
		return Short
	case have == nil || len(want) > len(have):
		return None
	case len(want) < len(have): // the rest may be defaults
		return min(Loose, matchTypes(want, have))
	}
	return matchTypes(want, have)
}

// unalias spells out the typedef that everybody uses.
var unalias = strings.NewReplacer("std::string_view", "std::basic_string_view<char>", "std::string", "std::basic_string<char>")

func matchTypes(want, have []string) Fit {
	fit := Exact
	for i, w := range want {
		if w == have[i] {
			continue
		}
		a, tail := cutDeclarator(unalias.Replace(w))
		b, otherTail := cutDeclarator(have[i])
		if tail != otherTail {
			return None
		}
		inner := Parse(a).Match(Parse(b))
		if inner == Short {
			inner = Loose
		}
		fit = min(fit, inner)
	}
	return fit
}

// cutDeclarator parts a canonical type into a name and what follows, such as " const&".
func cutDeclarator(s string) (name, tail string) {
	for name = s; ; {
		shorter := strings.TrimSuffix(strings.TrimRight(name, "*&"), " const")
		if shorter == name {
			return name, s[len(name):]
		}
		name = shorter
	}
}

// Best keeps the candidates that fit best. Exact and Short count as equal unless strict is set.
func Best[T any](all []T, strict bool, fit func(T) Fit) (best []T) {
	top := Loose
	for _, c := range all {
		f := fit(c)
		if !strict {
			f = min(f, Short)
		}
		if f > top {
			top, best = f, nil
		}
		if f == top {
			best = append(best, c)
		}
	}
	return best
}
