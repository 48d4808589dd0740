package ir

import (
	"strings"

	"github.com/cqct/cqct/internal/ctype"
)

// A CString is bytes that end in a NUL: those at Address, or if that is nil, Text.
type CString struct {
	Address *Expr
	Text    string
}

// open applies a function to the way to read each byte of s.
func (s CString) open(function func(at func(index *Expr) *Expr) *Expr) *Expr {
	if s.Address == nil {
		return function(func(i *Expr) *Expr { return &Expr{Op: Char, Text: s.Text, Args: []*Expr{i}} })
	}
	return With(s.Address, func(start *Expr) *Expr {
		return function(func(i *Expr) *Expr { return Calc(ctype.Add, false, start, i).At(1) })
	})
}

// count returns the first number from 0 up for which a test holds.
func count(test func(i *Expr) *Expr) *Expr {
	const done = 1
	i := &Local{"index"}
	round := Sequence(i.Set(i.Get().Plus(1)), test(i.Get()).And(&Expr{Op: Leave, N: done}))
	loop := &Expr{Op: Loop, N: Unbounded, Args: []*Expr{round}}
	return i.Let(Int(-1), Sequence(&Expr{Op: Block, N: done, Args: []*Expr{loop}}, i.Get()))
}

// Strlen is C's strlen.
func Strlen(s CString) *Expr {
	return s.open(func(at func(*Expr) *Expr) *Expr {
		return count(func(i *Expr) *Expr { return at(i).Is(0) })
	})
}

// Strncmp is C's strncmp, and gives -1, 0 or 1. With no limit it is strcmp.
func Strncmp(s, t CString, limit *Expr) *Expr {
	c := comparison{limit: limit}
	c.bound(s)
	c.bound(t)
	return s.open(func(x func(*Expr) *Expr) *Expr {
		return t.open(func(y func(*Expr) *Expr) *Expr {
			if c.limit == nil {
				return c.of(x, y)
			}
			return With(c.limit, func(limit *Expr) *Expr { return comparison{limit, c.bounded}.of(x, y) })
		})
	})
}

// A comparison says when two strings that are equal so far are equal.
type comparison struct {
	limit   *Expr // or nil
	bounded bool  // the limit comes no later than just after a NUL, so none need be looked for
}

// bound lowers a constant limit to the size of a literal.
func (c *comparison) bound(s CString) {
	if s.Address != nil || c.limit != nil && !c.limit.IsInt() {
		return
	}
	text, _, _ := strings.Cut(s.Text, "\x00")
	if c.limit == nil || uint64(c.limit.N) > uint64(len(text)) {
		c.limit = Int(int64(len(text) + 1))
	}
	c.bounded = true
}

func (c comparison) of(x, y func(i *Expr) *Expr) *Expr {
	difference := &Local{"difference"}
	search := count(func(i *Expr) *Expr {
		decided := difference.Get()
		if !c.bounded {
			decided = If(decided, Int(1), x(i).Is(0))
		}
		decided = Sequence(difference.Set(Calc(ctype.Sub, false, x(i), y(i))), decided)
		if c.limit == nil {
			return decided
		}
		return If(Calc(ctype.Eq, false, i, c.limit), Int(1), decided)
	})
	sign := Calc(ctype.Or, false, Calc(ctype.Shr, true, difference.Get(), Int(63)), difference.Get().By(ctype.Ne, 0))
	return difference.Let(Int(0), Sequence(search, sign))
}
