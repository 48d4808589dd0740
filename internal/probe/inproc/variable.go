package inproc

import (
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// An operand is a value for a slot that has been evaluated: a string in the frame, or else a number or an address.
type operand struct {
	tracing.Slot
	at    int64
	value expr
}

// operands evaluates some values, in order. They last for as long as the caller keeps its temporaries.
func (l *lowering) operands(slots []tracing.Slot, args []expr, code *[]expr) (all []operand) {
	for i, s := range slots {
		o := operand{Slot: s}
		if s.Kind == tracing.String {
			o.at = l.stringRoom()
			*code = append(*code, l.text(args[i], o.at))
		} else {
			o.value = l.kept(args[i], code)
		}
		all = append(all, o)
	}
	return all
}

// fill writes an operand as the whole of its slot.
func (l *lowering) fill(e, to expr, o operand) expr {
	switch o.Kind {
	case tracing.Integer:
		return poke(to, 8, o.value)
	case tracing.String:
		return trusted(with(paddedSize(o.at), func(n expr) expr {
			return do(copyWords(to, slot(o.at), n), zeroWords(plus(to, n), calc(num(o.Size), ctype.Sub, n)))
		}))
	}
	size, _ := o.Type.Sizeof() // it has a slot
	var tail expr
	if size < o.Size {
		tail = trusted(zeroWords(to.Plus(size&^7), num(o.Size-size&^7)))
	}
	return do(tail, l.fetch(e, to, o.value, num(size)))
}

// pack writes operands one after another, each string only as far as the word of its NUL, and leaves a local at their end.
func (l *lowering) pack(e expr, to *ir.Local, all []operand) expr {
	var code []expr
	offset := int64(0)
	for _, o := range all {
		at := to.Get().Plus(offset)
		switch o.Kind {
		case tracing.Integer:
			code = append(code, trusted(poke(at, 8, o.value)))
		case tracing.String:
			code = append(code, trusted(with(paddedSize(o.at), func(n expr) expr {
				return do(copyWords(at, slot(o.at), n), to.Set(plus(to.Get(), n)))
			})))
			continue
		default:
			code = append(code, l.fill(e, at, o))
		}
		offset += o.Size
	}
	return do(append(code, advance(to, offset))...)
}

// key packs operands in the frame, and returns where, and what gives their length.
func (l *lowering) key(e expr, all []operand, code *[]expr) (key, length expr) {
	size, varies := int64(0), false
	for _, o := range all {
		size, varies = size+o.Size, varies || o.Kind == tracing.String
	}
	at, end := l.temporary(size), l.temporary(8)
	*code = append(*code, variable(slot(at), func(to *ir.Local) expr {
		return do(l.pack(e, to, all), set(end, calc(to.Get(), ctype.Sub, slot(at))))
	}))
	if varies {
		return slot(at), word(end)
	}
	return slot(at), num(size)
}

// home returns the address of a variable that is no table.
func (l *lowering) home(v *tracing.Var) expr {
	switch {
	case v.Scope != tracing.Self:
		base, _ := l.region(v.Address() - v.Offset)
		return base.Plus(v.Offset)
	case v.Offset+v.Size > selfRoom:
		refuse("a thread's variables take more than %d bytes", selfRoom)
	}
	return slot(atSelf + v.Offset)
}

// variable returns the code for an operation on a variable. If that gives a string, it goes to an offset in the frame.
func (l *lowering) variable(e expr, result int64) expr {
	v := tracing.VarOf(e)
	switch {
	case v == nil:
		refuse("it reads or deletes a statistic")
	case e.Op == tracing.Each || slices.Contains(e.Args, nil):
		refuse("it goes through an array")
	case v.Scope == tracing.Table:
		return l.element(e, v, result)
	}
	var code []expr
	home := l.home(v)
	switch {
	case e.Op == tracing.Load:
		return l.load(e, home, result)
	case e.Op == tracing.Add && v.Scope == tracing.Global:
		by := l.kept(e.Args[0], &code)
		return do(append(code, trusted(fetchAdd(home, by)))...)
	case v.Kind != tracing.Integer:
		o := l.operands([]tracing.Slot{v.Slot}, e.Args, &code)[0]
		if v.Kind != tracing.String { // so that a fault leaves it as it was
			staged := slot(l.temporary(v.Size))
			return do(append(code, l.fill(e, staged, o), trusted(copyWords(home, staged, num(v.Size))), o.value)...)
		}
		return do(append(code, l.fill(e, home, o), l.stored(o, result))...)
	}
	return with(l.number(e.Args[0]), func(x expr) expr {
		if e.Op == tracing.Store {
			return do(trusted(poke(home, 8, x)), x)
		}
		return with(home.At(8), func(old expr) expr { return do(poke(home, 8, plus(old, x)), old) })
	})
}

// load gives the value that a variable has at an address.
func (l *lowering) load(e, home expr, result int64) expr {
	switch v := tracing.VarOf(e); {
	case v.Kind == tracing.Integer && v.Scope == tracing.Global:
		return trusted(home.At(8))
	case v.Kind == tracing.Integer:
		return home.At(8)
	case v.Kind == tracing.String && result == 0:
		return zero
	case v.Kind == tracing.String:
		return l.copyString(slot(result), home, num(l.strsize))
	default:
		return with(l.number(e.Args[len(v.Keys)]), func(to expr) expr {
			return with(l.resolve(e, to, num(v.Size), false), func(to expr) expr { return trusted(copyWords(to, home, num(v.Size))) })
		})
	}
}

// stored gives the value of an assignment.
func (l *lowering) stored(o operand, result int64) expr {
	switch {
	case o.Kind != tracing.String:
		return o.value
	case result == 0:
		return zero
	}
	return trusted(with(paddedSize(o.at), func(n expr) expr { return copyWords(slot(result), slot(o.at), n) }))
}

// reach returns the way to a row of a table.
func (l *lowering) reach(v *tracing.Var, key, length expr) access {
	t := l.tableOf(v)
	if t == nil {
		refuse("there is no room left to share %s", v.Name)
	}
	return access{t, shared(t.at), key, length, slot(l.temporary(v.Size))}
}

// element is variable for a row of a table.
func (l *lowering) element(e expr, v *tracing.Var, result int64) expr {
	var code []expr
	slots := v.Keys
	if e.Op == tracing.Store || e.Op == tracing.Add {
		slots = append(slices.Clip(slots), v.Slot)
	}
	all := l.operands(slots, e.Args, &code)
	key, length := l.key(e, all[:len(v.Keys)], &code)
	a, outcome := l.reach(v, key, length), slot(l.temporary(8))
	overflow := lose(tracing.DynamicDrop)
	if v.Keeps {
		overflow = fault(e, ir.TupleOverflow, zero)
	}
	switch e.Op {
	case tracing.Load:
		code = append(code, a.get(outcome), l.load(e, a.value, result))
	case tracing.Has:
		code = append(code, a.get(outcome), outcome.At(8))
	case tracing.Delete:
		code = append(code, a.remove(outcome), when(outcome.At(8), overflow))
	case tracing.Store:
		o := all[len(v.Keys)]
		code = append(code, l.fill(e, a.value, o), a.put(outcome), when(outcome.At(8), overflow), l.stored(o, result))
	default:
		old := slot(l.temporary(8))
		code = append(code, a.add(outcome, all[len(v.Keys)].value, old), when(outcome.At(8), overflow), old.At(8))
	}
	return do(code...)
}

func lose(loss tracing.Loss) expr { return trusted(fetchAdd(shared(atGlobals+loss.Counter()), num(1))) }
