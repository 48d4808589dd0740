package interp

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"unsafe"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/compile"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A parcel is a value and all that it reaches, for another interpreter of the
// same build: data, compiled functions, and the top-level variables that those name.
// Everything is an item, and refers to others by their numbers; item 0 is nothing.
type parcel struct {
	Items   []item
	Root    int
	Globals map[string]int
	Unsent  map[string]string // variables that hold what cannot be sent, with its description
}

type item struct {
	Is    itemKind
	Kind  int // a value.Kind, a syntax.Kind or a compile.Op
	Text  string
	N     uint64
	Ints  []int
	Parts []int

	Number   *syntax.Number
	Captures []compile.Capture
	Names    map[string]int
	File     string
	Line     int
}

type itemKind uint8

const (
	nothing itemKind = iota
	aValue
	aRecord
	aRecordType
	aRecordProc
	aBox
	aName
	aNumber
	aString
	aCid
	aFunc
	anInstr
	aNode
	someOperands
	anEnumerator
	aPattern
)

type packer struct {
	*Interp
	parcel
	seen    map[any]int
	local   map[string]bool
	depth   int
	pending []*value.Cid
}

// maxPackDepth keeps packing and unpacking within Go's stack.
const maxPackDepth = 10 * value.MaxNesting

// unsendable is the panic by which a packer gives up on a value.
type unsendable struct{ what string }

// Pack returns a value as bytes, for Unpack. It must be plain data or a function. A C value
// becomes a number. Top-level variables go with the functions that use them, but for the named ones.
func (m *Interp) Pack(v Value, local ...string) ([]byte, error) {
	p := &packer{Interp: m, parcel: parcel{Items: []item{{}}, Globals: map[string]int{}, Unsent: map[string]string{}}, seen: map[any]int{}, local: map[string]bool{}}
	for _, name := range local {
		p.local[name] = true
	}
	var what string
	if p.Root, what = p.attempt(v); what != "" {
		return nil, fmt.Errorf("%s cannot be sent to or from a rank: only numbers, strings, functions and collections of those can", what)
	}
	for i := 0; i < len(p.pending); i++ {
		c := p.pending[i]
		if n, what := p.attempt(c.Global); what != "" {
			p.Unsent[c.Name] = what
		} else {
			p.parcel.Globals[c.Name] = n
		}
	}
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(&p.parcel)
	return data.Bytes(), err
}

// attempt adds a value, or else nothing, and then says what in it cannot be sent.
func (p *packer) attempt(v Value) (n int, what string) {
	before := len(p.Items)
	defer func() {
		switch why := recover().(type) {
		case nil:
		case unsendable:
			what, p.Items, p.depth = why.what, p.Items[:before], 0
			maps.DeleteFunc(p.seen, func(_ any, n int) bool { return n >= before })
		default:
			panic(why)
		}
	}()
	return p.add(v), ""
}

func (p *packer) all(things ...any) (numbers []int) {
	for _, thing := range things {
		numbers = append(numbers, p.add(thing))
	}
	return numbers
}

// add returns the number of a thing's item. What is shared stays so.
func (p *packer) add(thing any) int {
	if v, ok := thing.(Value); ok && v.IsNil() || thing == nil || thing == (*syntax.Node)(nil) || thing == (*compile.Operands)(nil) {
		return 0
	}
	if n, ok := p.seen[thing]; ok {
		return n
	}
	if p.depth++; p.depth > maxPackDepth {
		panic(unsendable{"something so deeply nested"})
	}
	n := len(p.Items)
	p.seen[thing], p.Items = n, append(p.Items, item{})
	it := p.describe(thing)
	p.Items[n] = it
	p.depth--
	return n
}

func (p *packer) describe(thing any) (it item) {
	at := func(pos syntax.Pos) {
		if pos.Known() {
			it.File, it.Line = pos.File(), pos.Line()
		}
	}
	switch x := thing.(type) {
	case Value:
		return p.describeValue(x)
	case *box:
		return item{Is: aBox, Parts: p.all(x.v)}
	case *value.RecordType:
		it = item{Is: aRecordType, Text: p.sharedRecordType(x.Name, fieldNames(x), x).Name}
		for _, field := range x.Fields {
			it.Parts = append(it.Parts, p.add(field))
		}
	case string:
		return item{Is: aName, Text: x}
	case *value.Cid:
		return item{Is: aName, Text: x.Name}
	case syntax.Number:
		return item{Is: aNumber, Number: &x}
	case syntax.String:
		return item{Is: aString, Text: string(x)}
	case syntax.Cid:
		return item{Is: aCid, Text: string(x)}
	case *compile.Func:
		it = item{Is: aFunc, Text: x.Name, Captures: x.Captures, Ints: append([]int{x.Params, x.Regs, int(bit(x.Variadic))}, x.Shared...)}
		for i := range x.Code {
			it.Parts = append(it.Parts, p.add(&x.Code[i]))
		}
	case *compile.Instr:
		it = item{Is: anInstr, Kind: int(x.Op), Ints: []int{int(x.Sub), int(bit(x.Flag)), x.A, x.B, x.C}, Parts: p.all(x.Aux)}
		if at(x.Pos); x.Op == compile.GetGlobal || x.Op == compile.SetGlobal || x.Op == compile.CallGlobal {
			p.uses(p.Intern(p.Items[it.Parts[0]].Text))
		}
	case *syntax.Node:
		it = item{Is: aNode, Kind: int(x.Kind), Parts: p.all(x.Val, x.Kid[0], x.Kid[1], x.Kid[2], x.Kid[3])}
		at(x.Pos())
	case *compile.Operands:
		it = item{Is: someOperands, Text: x.Field, Parts: p.all(x.Node)}
		for node, i := range x.Index {
			it.Parts, it.Ints = append(it.Parts, p.add(node)), append(it.Ints, i)
		}
	case *compile.Enumerator:
		return item{Is: anEnumerator, N: uint64(x.Steps), Parts: p.all(x.Init, x.In)}
	case *compile.Pattern:
		return item{Is: aPattern, Names: x.Vars, Parts: p.all(x.Node)}
	default:
		panic(unsendable{fmt.Sprintf("code that holds a %T", thing)})
	}
	return it
}

func isBuiltin(v Value) bool {
	return v.Kind() == value.KNative && (*native)(unsafe.Pointer(v.P)).builtin != nil
}

// uses notes a top-level variable, unless the other side has the same.
func (p *packer) uses(c *value.Cid) {
	if builtin := isBuiltin(c.Global) && c.Global.Proc().Name == c.Name; c.Bound && !builtin && !p.local[c.Name] {
		p.local[c.Name], p.pending = true, append(p.pending, c)
	}
}

// literalBase returns the type that a cvalue has on the other side. That goes by its size, since the names differ between machines.
func (p *packer) literalBase(s *value.Shape) ctype.Base {
	bases, rep := &p.Lit.Model().Bases, s.Rep
	if s.Bare == bases[s.Bare.Base] {
		return s.Bare.Base
	} else if rep.IsInt() {
		rep = ctype.IntRep(rep.Size(), rep.Signed(), false)
	}
	b := ctype.Char
	for bases[b].Rep != rep {
		b++
	}
	return b
}

func (p *packer) describeValue(v Value) item {
	it := item{Is: aValue, Kind: int(v.Kind())}
	switch v.Kind() {
	case value.KCvalue:
		it.N, it.Ints = v.N, []int{int(p.literalBase(v.Shape()))}
	case value.KString:
		it.Text = v.Str().String()
	case value.KCid:
		it.Text = v.Cid().Name
	case value.KList, value.KVector:
		for _, element := range v.List().Items {
			it.Parts = append(it.Parts, p.add(element))
		}
	case value.KPair, value.KRange:
		it.Parts = p.all(v.Pair().Car, v.Pair().Cdr)
	case value.KTable:
		if rt := v.RecordType(); rt != nil {
			it.Is, it.Ints = aRecord, p.all(rt)
		} else if v.Table().Private != nil || v.Table().View != nil {
			panic(unsendable{v.Describe()})
		}
		it.N, it.Parts = uint64(v.Table().Rule), p.all(v.Table().Default)
		for key, element := range v.Table().All() {
			it.Parts = append(it.Parts, p.all(key, element)...)
		}
	case value.KClosure:
		c := (*closure)(unsafe.Pointer(v.P))
		for it.Parts = p.all(c.proto.Func); len(it.Parts) <= len(c.free); {
			it.Parts = append(it.Parts, p.add(c.free[len(it.Parts)-1]))
		}
	case value.KSyntax:
		it.Parts = p.all(v.Syntax())
	case value.KNative:
		if r := (*native)(unsafe.Pointer(v.P)).record; r != nil {
			if it = (item{Is: aRecordProc, Kind: int(r.role), Parts: []int{0}}); r.rt != nil {
				it.Parts = p.all(r.rt)
			}
			break
		}
		if it.Text = v.Proc().Name; isBuiltin(v) && p.Intern(it.Text).Global == v {
			break
		}
		fallthrough
	default:
		panic(unsendable{v.Describe()})
	}
	return it
}
