package dwarf

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/cxxname"
)

// Thousands of entries can share a key, as the instances of a template and their methods do. They are then sorted
// into buckets by what a name must have to fit them exactly: the scope just around them, and the template arguments.

// candidates yields the entries that a name may describe exactly, in the order of the file.
func (d *Data) candidates(asked cxxname.Name) iter.Seq[Named] {
	const many = 16
	key := asked.Key()
	if d.index == nil || len(asked.Parts) == 0 {
		return d.find(key)
	}
	if d.buckets[key] == nil {
		all := slices.Collect(d.find(key))
		if len(all) < many {
			return slices.Values(all)
		}
		d.sortIntoBuckets(key, all)
	}
	scope := ""
	if n := len(asked.Parts); n > 1 {
		scope = asked.Parts[n-2].Base
	}
	return slices.Values(d.buckets[key][scope+argumentWords(asked)])
}

func (d *Data) sortIntoBuckets(key string, all []Named) {
	buckets := map[string][]Named{}
	for _, n := range all {
		name := n.CXXName()
		words := argumentWords(name)
		// A scope that may be left out lets the next stand in its place.
		for i := len(name.Parts) - 2; ; i-- {
			bucket := words
			if i >= 0 {
				bucket = name.Parts[i].Base + words
			}
			if others := buckets[bucket]; others == nil || others[len(others)-1] != n {
				buckets[bucket] = append(others, n)
			}
			if i < 0 || !name.Parts[i].Optional {
				break
			}
		}
	}
	if d.buckets == nil {
		d.buckets = map[string]map[string][]Named{}
	}
	d.buckets[key] = buckets
}

var scopes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(\w+|\(anonymous namespace\))?::`) })

// argumentWords returns all the template arguments in a name, without their scopes, some of which may be left out.
func argumentWords(name cxxname.Name) string {
	var words strings.Builder
	for _, part := range name.Parts {
		if part.Args != nil {
			words.WriteString("<" + strings.Join(part.Args, ",") + ">")
		}
	}
	return scopes().ReplaceAllString(words.String(), "")
}
