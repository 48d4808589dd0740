package arch

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// A Slot is where part of an argument or a result travels: Size bytes at
// Offset in a register, or if Register is Stack, from the first stack argument.
type Slot struct {
	Register     int
	Offset, Size int
}

// Stack is the Register of a Slot that is on the stack.
const Stack = -1

// A Layout is where a call has its arguments and its result.
type Layout struct {
	Args   [][]Slot
	Result []Slot

	// Hidden, if its Size is not 0, is where the caller passes the address of
	// room for the result. Result is then where that address comes back.
	Hidden Slot

	StackSize  int // of the arguments
	StackAlign int // that some argument needs, if it is more than a word
	Vectors    int // vector registers used
}

// A class is the System V class of eight bytes of a value.
type class uint8

const (
	unused class = iota
	vector
	integer
	x87
	inMemory
)

// classify merges the classes of a t at the given offset into those of its enclosing value.
func classify(t *ctype.Type, offset int64, classes *[2]class) {
	size, _ := t.Sizeof()
	c := integer
	switch t = t.Strip(); {
	case t.Kind == ctype.Union && t.Class == nil && len(t.Fields()) == 0: // gcc leaves out the members of a transparent union, which are pointers or integers
	case t.IsAggregate():
		for _, f := range t.Fields() {
			if !f.NoOff {
				classify(f.Type, offset+f.Off, classes)
			}
		}
		return
	case t.Kind == ctype.Array || t.Wide == ctype.WideComplex:
		step, _ := t.Sub.Sizeof()
		for at := int64(0); at < size && step > 0; at += step {
			classify(t.Sub, offset+at, classes)
		}
		return
	case t.Kind == ctype.Bitfield:
		size = int64(t.Pos+t.Width+7) / 8
	case size == 0 || offset%size != 0:
		c = inMemory
	case t.Wide == ctype.WideX87:
		c = x87
	case t.Rep.IsFloat() || t.Wide == ctype.WideQuad:
		c = vector
	}
	for i := max(offset/8, 0); i <= min((offset+size-1)/8, 1); i++ {
		if classes[i] != unused && classes[i] != c && max(classes[i], c) == x87 {
			c = inMemory
		}
		classes[i] = max(classes[i], c)
	}
}

// A bank hands out registers in order.
type bank struct{ integers, vectors []int }

// take returns the registers for a t, or false if it goes in memory.
func (b *bank) take(t *ctype.Type, size int) (slots []Slot, ok bool) {
	var classes [2]class
	if size > 16 {
		return nil, false
	}
	left := *b
	classify(t, 0, &classes)
	if t.Strip().Wide == ctype.WideQuad {
		classes[1] = unused // one register holds it all
	}
	for i, c := range classes {
		from, n := &left.integers, min(size-8*i, 8)
		if c == vector {
			if from = &left.vectors; t.Strip().Wide == ctype.WideQuad {
				n = size
			}
		}
		if c == unused {
			continue
		}
		if c >= x87 || len(*from) == 0 {
			return nil, false
		}
		slots, *from = append(slots, Slot{Register: (*from)[0], Size: n}), (*from)[1:]
	}
	*b = left
	return slots, true
}

// Layout returns where the standard calling convention puts the arguments and the result of a call.
func (a *Arch) Layout(result *ctype.Type, args []*ctype.Type) (*Layout, error) {
	if a.Link != 0 {
		return a.layoutScalars(result, args)
	}
	if a != AMD64 && a != I386 {
		return nil, fmt.Errorf("the calling convention of %s is unknown", a.Name)
	}
	all := append([]*ctype.Type{result}, args...)
	for i, t := range all {
		if t.Strip().Kind == ctype.Array { // nothing else passes one by value
			all[i] = a.vectorAs(t)
		}
		if hasVector(all[i]) {
			return nil, fmt.Errorf("on %s the place of a value of type %s is unknown, since it is or holds a vector", a.Name, t)
		}
	}
	result, args = all[0], all[1:]
	l, word := &Layout{}, a.ABI.Ptr
	var regs bank
	if a == AMD64 {
		regs = bank{[]int{5, 4, 1, 2, 8, 9}, []int{17, 18, 19, 20, 21, 22, 23, 24}}
	}
	place := func(t *ctype.Type, size int) []Slot {
		if slots, ok := regs.take(t, size); ok {
			return slots
		}
		if align := alignment(t); a == AMD64 && align > word {
			l.StackSize = (l.StackSize + align - 1) &^ (align - 1)
			l.StackAlign = max(l.StackAlign, align)
		}
		slot := Slot{Stack, l.StackSize, size}
		l.StackSize += (size + word - 1) &^ (word - 1)
		return []Slot{slot}
	}
	if result.Strip().Kind != ctype.Void {
		size, err := result.Sizeof()
		if err != nil {
			return nil, err
		}
		var direct bool
		if l.Result, direct = a.result(result, int(size)); !direct || result.IsPinned() {
			l.Result = []Slot{{Size: word}}
			l.Hidden = place(ctype.PointerTo(result, ctype.IntRep(word, false, false)), word)[0]
		}
	}
	for _, t := range args {
		size, err := t.Sizeof()
		if err != nil {
			return nil, err
		}
		if t.IsPinned() {
			return nil, fmt.Errorf("cannot pass a %s by value: it has a copy constructor or a destructor", t)
		}
		l.Args = append(l.Args, place(t, int(size)))
	}
	if a == AMD64 {
		l.Vectors = 8 - len(regs.vectors)
	}
	return l, nil
}

func hasVector(t *ctype.Type) bool {
	t = t.Strip()
	return t.Vector || t.Kind == ctype.Array && hasVector(t.Sub) ||
		slices.ContainsFunc(t.Fields(), func(f ctype.Field) bool { return !f.NoOff && hasVector(f.Type) })
}

// vectorAs returns a float that travels as a vector type does, or t itself if that depends on the compiler's flags.
func (a *Arch) vectorAs(t *ctype.Type) *ctype.Type {
	switch size, _ := t.Sizeof(); {
	case a == AMD64 && size == 8:
		return &ctype.Type{Kind: ctype.Basic, Base: ctype.Double, Rep: ctype.F64}
	case a == AMD64 && size == 16:
		return &ctype.Type{Kind: ctype.Basic, Wide: ctype.WideQuad, Size: size}
	}
	return t
}

// alignment is that of t on x86-64.
func alignment(t *ctype.Type) int {
	t = t.Strip()
	if t.Kind == ctype.Array || t.Wide == ctype.WideComplex {
		return alignment(t.Sub)
	}
	size, _ := t.Sizeof()
	if !t.IsAggregate() {
		return int(size)
	}
	most := 1
	for _, f := range t.Fields() {
		if align := alignment(f.Type); !f.NoOff && align > 0 && f.Off%int64(align) == 0 { // otherwise it is packed
			most = max(most, align)
		}
	}
	return min(max(most, int(t.Align)), int(size&-size))
}

// result returns the registers in which a t is returned, or false if it is returned in memory.
func (a *Arch) result(t *ctype.Type, size int) ([]Slot, bool) {
	bare := t.Strip()
	st0, _ := a.Register("st0")
	var classes [2]class
	if size <= 16 {
		classify(t, 0, &classes)
	}
	switch {
	case a == AMD64 && classes[0] == x87 && classes[1] == x87, a == I386 && (bare.Rep.IsFloat() || bare.Wide == ctype.WideX87):
		return []Slot{{Register: st0.Number, Size: size}}, true
	case a == AMD64 && bare.Wide == ctype.WideComplex && size == 32:
		return []Slot{{Register: st0.Number, Size: 16}, {Register: st0.Number + 1, Size: 16}}, true
	case a == AMD64:
		return (&bank{[]int{0, 1}, []int{17, 18}}).take(t, size)
	case bare.IsAggregate() || size > 8:
		return nil, false
	case size == 8:
		return []Slot{{Register: 0, Size: 4}, {Register: 2, Size: 4}}, true
	}
	return []Slot{{Size: size}}, true
}
