package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// A Site is a Frame that does not exist yet. It stands for every time that a
// little-endian program is at one pc, and answers with code that is to run there.
type Site struct {
	PC       uint64 // in the file
	AtEntry  bool
	Function Entry // whose frame base is meant, if any
	Word     int   // the size of an address

	Address     func(inFile uint64) *ir.Expr
	Register    func(n int) (ir.Location, error)
	CFA         func() (*ir.Expr, error)
	ThreadBlock func() (*ir.Expr, error)
}

var (
	// ErrIntricate is the error for a location that only a frame can work out.
	ErrIntricate = errors.New("kept in a way that only a stopped frame can follow")

	errWithCaller = fmt.Errorf("%w: only the caller's frame has it", ErrOptimisedOut)
)

// An expression can loop, refer to itself, and double its size with each operation.
const maxLoweringSteps, maxLoweringDepth, maxLoweredNodes = 1 << 12, 4, 1 << 10

// A lowering is a machine that works on code instead of numbers.
type lowering struct {
	r     Reader
	unit  *Unit
	site  *Site
	steps *int // so far, with those of the expressions that led here
	depth int

	// The state of the piece at hand.
	stack  []term
	source ir.Location // set by the operations that end a location
	err    error
}

// Lower is Location for a site. Where the variable, or part of it, cannot be known, the result says why.
func (e Entry) Lower(s *Site) ir.Location {
	l := lowering{site: s, steps: new(int)}
	return l.variable(e)
}

// LowerValue is Value for a site.
func (x Expr) LowerValue(s *Site) (*ir.Expr, error) {
	l := lowering{site: s, steps: new(int)}
	return l.value(x)
}

// nested returns the lowering of an expression that this one refers to.
func (l *lowering) nested(x Expr) *lowering {
	inner := &lowering{r: Reader{Data: x.Code}, unit: x.unit, site: l.site, steps: l.steps, depth: l.depth + 1}
	if inner.depth > maxLoweringDepth {
		inner.r.Data = nil
	}
	return inner
}

func (l *lowering) variable(e Entry) ir.Location {
	size, err := e.Type().Sizeof()
	if err != nil || !e.Inherited(AttrType).Present() { // as for a string literal
		size = 0
	}
	location, constant := e.Attr(AttrLocation), e.Inherited(AttrConstValue)
	if !location.Present() && constant.Present() {
		return whole(ir.InBytes(constant.piece(false).Bytes), 8*size)
	}
	if !location.Present() {
		location = e.Inherited(AttrLocation) // a static in an inlined function
	}
	return l.nested(location.ExprAt(l.site.PC, l.site.AtEntry)).locate(8 * size)
}

func (l *lowering) value(x Expr) (*ir.Expr, error) {
	found := l.nested(x).locate(8 * int64(l.site.Word))
	if address := found.Address(); address != nil {
		return address, nil
	}
	return found.Load()
}

// locate lowers the whole expression, for an object of so many bits. If that is 0, the expression has its say.
func (l *lowering) locate(bits int64) (all ir.Location) {
	const most = 8 * maxHeld
	room := min(cmp.Or(bits, most), most)
	for {
		source, sound := l.piece()
		switch {
		case !sound:
			return ir.Nowhere(room, source.Err())
		case len(all) > maxLoweringSteps:
			return ir.Nowhere(room, ErrIntricate)
		case !l.r.More() && all == nil:
			return whole(source, bits)
		case !l.r.More():
			return append(all, ir.Nowhere(max(bits-all.Bits(), 0), ErrOptimisedOut)...).Slice(0, cmp.Or(bits, all.Bits()))
		}
		op := l.r.Byte()
		size, skip := min(l.r.ULEB(), most), uint64(0)
		if op == opPiece {
			size *= 8
		} else {
			skip = min(l.r.ULEB(), most)
		}
		all = append(all, take(source, int64(skip), min(int64(size), room-all.Bits()))...)
		l.stack, l.source, l.err = nil, nil, nil
	}
}

// whole returns the location of an object that is all in one source.
func whole(source ir.Location, bits int64) ir.Location {
	if source.Address() != nil || bits == 0 {
		return source
	}
	return take(source, 0, bits)
}

// take returns some bits of a source.
func take(source ir.Location, skip, bits int64) ir.Location {
	switch {
	case bits == 0:
		return nil
	case source.Err() != nil:
		return ir.Location{{Bits: bits, Err: source.Err(), Pointee: source.Pointee()}}
	case skip+bits > source.Bits():
		return ir.Nowhere(bits, ErrOptimisedOut)
	}
	return source.Slice(skip, bits)
}

func missing(why error) ir.Location { return ir.Nowhere(64, why) }

// piece lowers the operations up to the next DW_OP_piece or the end, and returns what
// they name. They are not sound if it cannot be told where the next piece starts.
func (l *lowering) piece() (source ir.Location, sound bool) {
	for l.r.More() && l.r.Data[l.r.Pos] != opPiece && l.r.Data[l.r.Pos] != opBitPiece {
		*l.steps++
		if *l.steps > maxLoweringSteps {
			return missing(ErrIntricate), false
		}
		op := l.r.Byte()
		if op == opSkip || op == opBra {
			distance, test := int(l.r.Int(2)), ir.Int(1)
			if op == opBra {
				test = l.pop().e
			}
			if !test.IsInt() && l.err == nil {
				return l.fork(test, distance)
			}
			if op == opSkip || test.N != 0 && l.err == nil {
				l.r.Pos += distance
			}
		} else if !l.step(op) {
			return missing(ErrIntricate), false
		}
	}
	if l.r.Bad {
		return missing(errExpr), false
	}
	return l.result(), true
}

func (l *lowering) result() ir.Location {
	source := l.source
	switch {
	case l.err != nil:
		return missing(l.err)
	case source == nil && len(l.stack) == 0:
		return missing(ErrOptimisedOut)
	case source == nil:
		source = ir.InMemory(l.pop().e)
	}
	return bounded(source)
}

// fork lowers the rest of the piece for both ways out of a branch, and chooses between the results.
func (l *lowering) fork(test *ir.Expr, distance int) (source ir.Location, sound bool) {
	jumped := *l
	jumped.stack = slices.Clone(l.stack)
	jumped.r.Pos += distance
	taken, takenSound := jumped.piece()
	other, otherSound := l.piece()
	if !takenSound || !otherSound || jumped.r.Pos != l.r.Pos {
		return missing(ErrIntricate), false
	}
	switch a, b := taken[0], other[0]; {
	case len(taken) != 1 || len(other) != 1 || a.Bits != b.Bits:
	case a.Address != nil && b.Address != nil:
		return bounded(ir.InMemory(ir.If(test, a.Address, b.Address))), true
	case a.Value != nil && b.Value != nil:
		return bounded(ir.InValue(ir.If(test, a.Value, b.Value), a.Bits)), true
	}
	return missing(cmp.Or(taken.Err(), other.Err(), ErrIntricate)), true
}

// bounded returns a source if its code is of a reasonable size.
func bounded(source ir.Location) ir.Location {
	nodes := 0
	var count func(e *ir.Expr)
	count = func(e *ir.Expr) {
		nodes++
		for i := 0; e != nil && i < len(e.Args) && nodes <= maxLoweredNodes; i++ {
			count(e.Args[i])
		}
	}
	count(cmp.Or(source[0].Address, source[0].Value))
	if nodes > maxLoweredNodes {
		return missing(ErrIntricate)
	}
	return source
}

// ends carries out an operation that ends a location, and reports whether it was one.
func (l *lowering) ends(op byte) bool {
	switch r := &l.r; {
	case op >= opReg0 && op < opBreg0:
		l.inRegister(int(op - opReg0))
	case op == opRegx:
		l.inRegister(int(r.ULEB()))
	case op == opImplicitValue:
		l.source = ir.InBytes(r.Bytes(r.ULEB()))
		if l.source == nil {
			l.fail(ErrOptimisedOut)
		}
	case op == opStackValue:
		v := l.pop()
		rep := l.rep(v.t, false)
		l.source = ir.InValue(v.e.Encoded(rep), 8*int64(rep.Size()))
	case (op == opImplicitPointer || op == opGNUImplicitPointer) && l.unit != nil:
		referent := l.unit.source.at(r.Uint(l.unit.size(formRefAddr)))
		offset := r.SLEB()
		l.source = missing(ErrImplicitPointer)
		if referent.Valid() {
			l.source[0].Pointee = &ir.Pointee{Object: l.variable(referent), Offset: offset}
		}
	default:
		return false
	}
	return true
}

func (l *lowering) inRegister(n int) {
	var err error
	l.source, err = l.site.Register(n)
	l.fail(err)
}

func (l *lowering) fail(err error) { l.err = cmp.Or(l.err, err) }

func (l *lowering) rep(t *ctype.Type, signed bool) ctype.Rep {
	if t != nil {
		return t.Rep
	}
	return ctype.IntRep(l.site.Word, signed, false)
}
