package format

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// A linker collects elements whose edges name their ends, which may not have been read yet.
type linker struct {
	net    automata.Network
	index  map[string]int32
	links  []link
	warn   func(string)
	warned map[string]bool
}

type link struct {
	from     int32
	to, port string
}

func newLinker(warn func(string)) *linker {
	return &linker{index: map[string]int32{}, warn: warn, warned: map[string]bool{}}
}

func (l *linker) add(e automata.Element) (int32, error) {
	if e.ID == "" {
		return 0, fmt.Errorf("a %s has no id", e.Kind)
	}
	if _, ok := l.index[e.ID]; ok {
		return 0, fmt.Errorf("two elements have the id %q", e.ID)
	}
	l.index[e.ID] = l.net.Add(e)
	return l.index[e.ID], nil
}

// tolerate warns about the first element that has a flaw.
func (l *linker) tolerate(id, flaw string) {
	if !l.warned[flaw] {
		l.warned[flaw] = true
		l.warn(fmt.Sprintf("element %q, and perhaps others, %s", id, flaw))
	}
}

func (l *linker) finish() (*automata.Network, error) {
	for _, k := range l.links {
		from := l.net.Elements[k.from].ID
		to, ok := l.index[k.to]
		if !ok {
			return nil, fmt.Errorf("element %q activates %q, which does not exist", from, k.to)
		}
		switch kind := l.net.Elements[to].Kind; {
		case kind == automata.Counter && k.port == "":
			l.tolerate(from, "activates a counter without naming a port; cnt is assumed")
		case kind == automata.Counter && k.port != "cnt" && k.port != "rst", kind != automata.Counter && (k.port == "cnt" || k.port == "rst"):
			return nil, fmt.Errorf("element %q activates port %q of %s %q, which has none of that name", from, k.port, kind, k.to)
		}
		l.net.Connect(k.from, automata.Edge{To: to, Reset: k.port == "rst"})
	}
	if len(l.net.Elements) == 0 {
		return nil, errors.New("the network has no elements")
	}
	return &l.net, l.net.Check()
}

// choose returns what a word stands for.
func choose[T any](what, word string, choices map[string]T) (T, error) {
	for name, v := range choices {
		if strings.EqualFold(name, strings.TrimSpace(word)) {
			return v, nil
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(choices)), func(s string) bool { return s == "" })
	return *new(T), fmt.Errorf("%s is %q; it must be one of %s", what, word, strings.Join(names, ", "))
}

// behindGate puts an or gate, high only at the last byte, after element i, and returns it.
// The two formats can each say something about the last byte that the other can say only in this way.
func behindGate(n *automata.Network, i int32) *automata.Element {
	id := n.Elements[i].ID + "_eod"
	for n.Find(id) >= 0 {
		id += "_"
	}
	gate := n.Add(automata.Element{ID: id, Kind: automata.Or, OnlyLast: true})
	n.Connect(i, automata.Edge{To: gate})
	return &n.Elements[gate]
}
