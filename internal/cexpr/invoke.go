package cexpr

import (
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/target"
)

// A Linker is a scope of an x86-64 program, whose functions can be called.
type Linker interface {
	Function(name string) (*Function, error)
}

// A Function is one that can be called.
type Function struct {
	Name     string
	Result   *ctype.Type
	Params   []ctype.Field
	Variadic bool

	Ref any // belongs to the Linker
}

// An Invoker is an Env that can make such calls.
type Invoker interface {
	Literal(data string) (addr uint64, err error)
	// Invoke returns what is in the register of the result.
	Invoke(f *Function, words []uint64) (uint64, error)
}

// A Caller is an Invoker for code that is to run in the target.
type Caller interface {
	Literal(data string) (addr uint64, err error)
	Invoke(f *Function, words []*ir.Expr) (*ir.Expr, error)
}

// Calls returns how many calls of the program's functions e has.
func (e *Expr) Calls() int { return e.count(func(e *Expr) bool { return e.Op == Invoke }) }

func (c checker) invocation(name string, nodes []*syntax.Node) *Expr {
	linker, ok := c.scope.(Linker)
	if !ok {
		fail("an expression cannot call the target's functions; it has strlen, strcmp and strncmp")
	}
	f := must(linker.Function(name))
	if len(nodes) < len(f.Params) || len(nodes) > len(f.Params) && !f.Variadic {
		fail("%s takes %d arguments, and %d were given", name, len(f.Params), len(nodes))
	}
	e := &Expr{Op: Invoke, Function: f, Type: f.Result}
	switch result := f.Result.Strip(); {
	case result.Kind == ctype.Void:
		e.Type = c.model.Bases[ctype.Int]
	case !result.IsScalar() || result.Wide != ctype.Narrow:
		fail("%s returns %s, and an expression can take only a number or a pointer; write the invariant in a file of C", name, f.Result)
	}
	args, types := make([]*Expr, len(nodes)), make([]*ctype.Type, len(nodes))
	for i, n := range nodes {
		args[i] = c.argument(f, i, c.expr(n))
		if types[i] = args[i].Type; args[i].Op == String {
			types[i] = c.model.PointerTo(c.model.Void)
		}
	}
	layout := must(arch.AMD64.Layout(f.Result, types))
	if layout.StackAlign > 16 {
		fail("%s takes an over-aligned struct by value, which cannot be passed; pass a pointer", name)
	}
	for i, slots := range layout.Args {
		c.pass(e, args[i], slots)
	}
	if result := f.Result.Strip(); result.Reference {
		return &Expr{Op: Deref, Type: result.Sub, A: e}
	}
	return e
}

// argument converts one as a call would. An aggregate stays an object.
func (c checker) argument(f *Function, i int, arg *Expr) *Expr {
	if i >= len(f.Params) {
		return c.promoted(arg)
	}
	want := f.Params[i].Type
	switch bare := want.Strip(); {
	case arg.Op == String && bare.Kind == ctype.Ptr && !bare.Reference:
		return arg
	case bare.Reference || bare.IsAggregate():
		if bare.Reference {
			bare = bare.Sub.Strip()
		}
		has := arg.Type.Strip()
		if !arg.IsObject() || arg.Op == String || !standsFor(has, bare) {
			fail("argument %d of %s must be an object of type %s, not %s", i+1, f.Name, bare, arg.Type)
		}
		if !want.Strip().Reference && !bare.IsPinned() {
			return arg
		}
		address := &Expr{Op: Address, Type: c.model.PointerTo(arg.Type), A: arg}
		return c.upcast(address, c.model.PointerTo(bare))
	case bare.Kind == ctype.Ptr && arg.IsObject() && arg.Type.Strip().IsAggregate():
		fail("argument %d of %s must be a pointer, not %s; & gives its address", i+1, f.Name, arg.Type)
	case bare.Wide != ctype.Narrow:
		fail("argument %d of %s is %s, which cannot be passed", i+1, f.Name, want)
	}
	return c.convert(arg, want)
}

// standsFor reports whether an object of one stripped type can be taken for one of another. The two may be from different files.
func standsFor(has, want *ctype.Type) bool {
	_, derives := has.BaseClass(want)
	size, err := has.Sizeof()
	wanted, wantErr := want.Sizeof()
	return has.Kind == want.Kind && (derives || err != nil || wantErr != nil || size == wanted)
}

// promoted converts an argument for which a function has no parameter.
func (c checker) promoted(arg *Expr) *Expr {
	if arg.Op == String {
		return arg
	}
	if arg = c.value(arg); arg.rep().IsFloat() {
		return c.convert(arg, c.model.Bases[ctype.Double])
	}
	return arg
}

// WordsOf returns the numbers of the words that a slot of an argument takes up.
func WordsOf(s arch.Slot) (first, count int) {
	general := [target.VectorWords]int{5, 4, 1, 2, 8, 9} // by their DWARF numbers
	switch i := slices.Index(general[:], s.Register); {
	case s.Register == arch.Stack:
		return target.StackWords + s.Offset/8, (s.Size + 7) / 8
	case i >= 0:
		return i, 1
	}
	return target.VectorWords + s.Register - ir.Vector0, 1
}

// pass adds an argument to the words of a call.
func (c checker) pass(call, arg *Expr, slots []arch.Slot) {
	offset, whole := int64(0), !arg.IsObject() || arg.Op == String
	for _, s := range slots {
		first, count := WordsOf(s)
		if first+count > target.MaxWords || s.Register != arch.Stack && (s.Offset != 0 || s.Size > 8) {
			fail("%s cannot be passed to %s by value; pass a pointer", arg.Type, call.Function.Name)
		}
		call.Words = append(call.Words, make([]*Expr, max(first+count-len(call.Words), 0))...)
		for i := range count {
			if call.Words[first+i] = arg; !whole {
				call.Words[first+i] = c.wordAt(arg, offset)
			}
			offset += 8
		}
	}
}

// wordAt returns 8 bytes of an object as an integer. Padding is not read, since the debug info may give it no place.
func (c checker) wordAt(object *Expr, offset int64) *Expr {
	var used [8]bool
	markUsed(object.Type, -offset, &used)
	word := c.constant(ctype.PtrInt, 0)
	for at := int64(0); at < 8; {
		size := int64(8)
		for size > 1 && (at+size > 8 || slices.Contains(used[at:at+size], false)) {
			size /= 2
		}
		if used[at] {
			t := c.model.Bases[map[int64]ctype.Base{1: ctype.UChar, 2: ctype.UShort, 4: ctype.UInt, 8: ctype.PtrInt}[size]]
			part := c.convert(&Expr{Op: Member, Type: t, A: object, Field: ctype.Field{Type: t, Off: offset + at}}, word.Type)
			word = c.binary(ctype.Or, word, c.binary(ctype.Shl, part, c.constant(ctype.Int, uint64(8*at))))
		}
		at += size
	}
	return word
}

// markUsed notes which bytes of a word are those of the scalars in an object that starts at some offset from it.
func markUsed(t *ctype.Type, start int64, used *[8]bool) {
	t = t.Strip()
	size, _ := t.Sizeof() // a flexible array has none
	switch {
	case t.Kind == ctype.Bitfield:
		start, size = start+int64(t.Pos/8), int64(t.Pos%8+t.Width+7)/8
	case t.IsAggregate():
		for _, f := range t.Fields() {
			if !f.NoOff {
				markUsed(f.Type, start+f.Off, used)
			}
		}
		return
	}
	for at := max(start, 0); at < min(start+size, 8); at++ {
		used[at] = true
	}
}

func (e *Expr) invoke(env Env) (_ uint64, err error) {
	invoker, words := env.(Invoker), make([]uint64, len(e.Words))
	for i, word := range e.Words {
		switch {
		case word == nil:
		case word.Op == String:
			words[i], err = invoker.Literal(word.Name + "\x00")
		default:
			words[i], err = word.Value(env)
			words[i] = encoded(words[i], word.Type.Strip())
		}
		if err != nil {
			return 0, err
		}
	}
	raw, err := invoker.Invoke(e.Function, words)
	if e.Function.Result.Strip().Kind == ctype.Void {
		return 1, err
	}
	var bytes [8]byte
	ctype.PutUint(bytes[:], raw, false)
	return e.Type.Strip().Decode(bytes[:e.rep().Size()]), err
}

// encoded returns a scalar as a register has it.
func encoded(bits uint64, t *ctype.Type) uint64 {
	if t.Rep != ctype.F32 {
		return bits
	}
	var bytes [4]byte
	t.Encode(bytes[:], bits)
	return ctype.Uint(bytes[:], false)
}

// invoke lowers a call, of which some words are done. One that makes a call itself is worked out before any is stored.
func (l lowering) invoke(e *Expr, done []*ir.Expr) *ir.Expr {
	for _, word := range e.Words[len(done):] {
		switch {
		case word == nil:
			done = append(done, nil)
		case word.Op == String:
			done = append(done, ir.Bits(must(l.calls.Literal(word.Name+"\x00"))))
		case word.Calls() > 0:
			return ir.With(l.value(word).Encoded(word.rep()), func(v *ir.Expr) *ir.Expr { return l.invoke(e, append(done, v)) })
		default:
			done = append(done, l.value(word).Encoded(word.rep()))
		}
	}
	raw := must(l.calls.Invoke(e.Function, done))
	if e.Function.Result.Strip().Kind == ctype.Void {
		return ir.Sequence(raw, ir.Int(1))
	}
	if e.rep() == ctype.F32 {
		raw = raw.By(ctype.And, 1<<32-1)
	}
	return raw.As(e.rep())
}
