package automaton

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// The regions of an automaton's address space. Each is read afresh, so a pointer into one follows the session.
const (
	offsetAt   = (iota + 1) << regionBits // long offset
	highAt                                // unsigned char high[], by element
	valuesAt                              // long values[], by element
	countersAt                            // long counters[], by Counter of the source
	inputAt                               // unsigned char input[]
	staticsAt                             // the variables that have been asked for

	regionBits = 44
)

// A vector is a session's state as memory, with its names.
type vector struct {
	target.Names // of C's base types
	*debugger.Session
	statics []byte
	placed  map[*automata.Variable]target.Object
}

func (v *vector) base(b ctype.Base) *ctype.Type { return v.Model().Bases[b] }

func (v *vector) Read(addr uint64, p []byte) error {
	elements := v.Program.Net.Elements
	region, at := addr>>regionBits<<regionBits, int64(addr&(1<<regionBits-1))
	fault := &target.Fault{Op: "read", Addr: addr, Size: len(p)}
	items := func(size int64, count int, item func(int32) int64) error {
		if at+int64(len(p)) > size*int64(count) {
			return fault
		}
		for i := range int64(len(p)) {
			p[i] = byte(item(int32((at+i)/size)) >> ((at + i) % size * 8))
		}
		return nil
	}
	switch region {
	case offsetAt:
		return items(8, 1, func(int32) int64 { return v.Offset() })
	case highAt:
		return items(1, len(elements), func(i int32) int64 { return truth(v.High(i)) })
	case valuesAt:
		return items(8, len(elements), func(i int32) int64 {
			if elements[i].Kind != automata.Counter {
				return truth(v.High(i))
			}
			return v.Value(i)
		})
	case countersAt:
		return items(8, len(v.Program.Tallies), func(i int32) int64 { return v.Count(v.Program.Tallies[i]) })
	case staticsAt:
		return items(1, len(v.statics), func(i int32) int64 { return int64(v.statics[i]) })
	case inputAt:
		if at+int64(len(p)) <= v.Size {
			text, err := v.Bytes(at, int64(len(p)))
			copy(p, text)
			return err
		}
	}
	return fault
}

func truth(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func (v *vector) fixed() []*target.Symbol {
	array := func(name string, item ctype.Base, n int64, addr uint64) *target.Symbol {
		return &target.Symbol{Name: name, Object: target.Object{Type: ctype.ArrayOf(v.base(item), n), Addr: addr}}
	}
	n := int64(len(v.Program.Net.Elements))
	return []*target.Symbol{{Name: "offset", Object: target.Object{Type: v.base(ctype.Long), Addr: offsetAt}},
		array("high", ctype.UChar, n, highAt), array("values", ctype.Long, n, valuesAt),
		array("counters", ctype.Long, int64(len(v.Program.Tallies)), countersAt), array("input", ctype.UChar, v.Size, inputAt)}
}

// LookSym finds one of the regions, a Counter whose name is its own, or an element.
func (v *vector) LookSym(name string) (*target.Symbol, error) {
	for _, s := range v.fixed() {
		if s.Name == name {
			return s, nil
		}
	}
	switch all := slices.DeleteFunc(slices.Clone(v.Program.Tallies), func(t *automata.Tally) bool { return t.Name != name }); {
	case len(all) == 1:
		return &target.Symbol{Name: name, Object: v.counter(all[0])}, nil
	case len(all) > 1:
		return nil, fmt.Errorf("%d counters are called %s; read one through a frame", len(all), name)
	}
	switch i := v.Program.Net.Find(name); {
	case i < 0:
		return nil, nil
	case v.Program.Net.Elements[i].Kind == automata.Counter:
		return &target.Symbol{Name: name, Object: target.Object{Type: v.base(ctype.Long), Addr: valuesAt + 8*uint64(i)}}, nil
	default:
		return &target.Symbol{Name: name, Object: target.Object{Type: v.base(ctype.UChar), Addr: highAt + uint64(i)}}, nil
	}
}

func (v *vector) LookAddr(addr uint64) (*target.Symbol, error) {
	for _, s := range v.fixed() {
		if s.Addr>>regionBits == addr>>regionBits {
			return s, nil
		}
	}
	return nil, nil
}

func (v *vector) SymNames() iter.Seq[string] {
	var names []string
	for _, s := range v.fixed() {
		names = append(names, s.Name)
	}
	for _, e := range v.Program.Net.Elements {
		names = append(names, e.ID)
	}
	return slices.Values(names)
}

func (v *vector) counter(t *automata.Tally) target.Object {
	return target.Object{Type: v.base(ctype.Long), Addr: countersAt + 8*uint64(t.Index)}
}

// typeOf returns the C type of an item of a RAPID type. What is inside an array or a String is behind a pointer.
func (v *vector) typeOf(name string) *ctype.Type {
	if item, ok := strings.CutSuffix(name, "[]"); ok {
		return v.Model().PointerTo(v.typeOf(item))
	}
	return map[string]*ctype.Type{"int": v.base(ctype.Long), "char": v.base(ctype.Char), "bool": v.base(ctype.Bool),
		"String": v.Model().PointerTo(v.base(ctype.Char)), "Counter": v.Model().PointerTo(v.base(ctype.Long))}[name]
}

// keep puts bytes among the statics, and returns their address.
func (v *vector) keep(p []byte) uint64 {
	v.statics = append(v.statics, p...)
	return staticsAt + uint64(len(v.statics)-len(p))
}

func (v *vector) encode(value any) []byte {
	var word uint64
	switch x := value.(type) {
	case bool:
		return []byte{byte(truth(x))}
	case automata.Char:
		return []byte{byte(x)}
	case int64:
		word = uint64(x)
	case string:
		word = v.keep([]byte(x + "\x00"))
	case *automata.Tally:
		word = v.counter(x).Addr
	case []any:
		var items []byte
		for _, item := range x {
			items = append(items, v.encode(item)...)
		}
		word = v.keep(items)
	}
	return binary.LittleEndian.AppendUint64(nil, word)
}

// place gives a variable an object.
func (v *vector) place(variable *automata.Variable) (target.Object, error) {
	o, ok := v.placed[variable]
	if ok {
		return o, nil
	}
	o.Type = v.typeOf(variable.Type)
	switch x := variable.Value.(type) {
	case nil:
		return o, fmt.Errorf("%s has not been set", variable.Name)
	case *automata.Tally:
		return v.counter(x), nil
	case []any:
		if slices.Contains(x, any(automata.AllInput)) {
			return o, fmt.Errorf("%s holds ALL_INPUT, which no C char can", variable.Name)
		}
		o = target.Object{Type: ctype.ArrayOf(o.Type.Sub, int64(len(x))), Addr: binary.LittleEndian.Uint64(v.encode(x))}
	default:
		if x == any(automata.AllInput) {
			x, o.Type = int64(automata.AllInput), v.base(ctype.Long)
		}
		o.Addr = v.keep(v.encode(x))
	}
	v.placed[variable] = o
	return o, nil
}

// A frame is the names of one call of one thread, and then the automaton's.
type frame struct {
	*automaton
	debugger.Frame
	thread *thread // nil if no thread is alive
	epoch  int
}

var errStale = errors.New("the automaton has moved since this frame or thread was found")

func (f *frame) LookSym(name string) (*target.Symbol, error) {
	if f.epoch != f.moves {
		return nil, errStale
	}
	if variable := f.Scope.Lookup(name); variable != nil {
		o, err := f.place(variable)
		return &target.Symbol{Name: name, Object: o, Missing: err}, nil
	}
	return f.vector.LookSym(name)
}

func (f *frame) SymNames() iter.Seq[string] {
	var names []string
	for _, v := range f.Scope.Variables() {
		names = append(names, v.Name)
	}
	return slices.Values(names)
}
