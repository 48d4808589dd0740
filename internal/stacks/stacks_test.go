package stacks

import (
	"strings"
	"testing"
)

func group(calls string, members ...int) (g Group) {
	for _, name := range strings.Fields(calls) {
		g.Stack = append(g.Stack, Frame{Function: name})
	}
	g.Members = members
	return g
}

func TestMergeAgain(t *testing.T) {
	first := Merge([]Group{group("wait main", 0), group("wait main", 1), group("a b a b a b a b spin main", 2)})
	second := Merge([]Group{group("wait main", 8, 3), group("main", 4), group("read wait main", 5)})
	const want = `main  [0-5,8]
├─ wait  [0-1,3,5,8]
│  └─ read  [5]
└─ spin  [2]
   b
   a
   ... those 2 calls 3 more times
`
	if got := Merge(append(first.Groups, second.Groups...)).String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
