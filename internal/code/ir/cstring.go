package ir

import "github.com/cqct/cqct/internal/ctype"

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
	round := Sequence(test(i.Get()).And(&Expr{Op: Leave, N: done}), i.Set(i.Get().Plus(1)))
	loop := &Expr{Op: Loop, N: Unbounded, Args: []*Expr{round}}
	return i.Let(Int(0), Sequence(&Expr{Op: Block, N: done, Args: []*Expr{loop}}, i.Get()))
}

// Strlen is C's strlen.
func Strlen(s CString) *Expr {
	return s.open(func(at func(*Expr) *Expr) *Expr {
		return count(func(i *Expr) *Expr { return at(i).Is(0) })
	})
}

// Strncmp is C's strncmp, and gives -1, 0 or 1. With no limit it is strcmp.
func Strncmp(s, t CString, limit *Expr) *Expr {
	return s.open(func(x func(*Expr) *Expr) *Expr {
		return t.open(func(y func(*Expr) *Expr) *Expr {
			if limit == nil {
				return compareBytes(x, y, func(*Expr) *Expr { return Int(0) })
			}
			return With(limit, func(limit *Expr) *Expr {
				return compareBytes(x, y, func(i *Expr) *Expr { return Calc(ctype.Eq, false, i, limit) })
			})
		})
	})
}

func compareBytes(x, y, atLimit func(i *Expr) *Expr) *Expr {
	difference := &Local{"difference"}
	search := count(func(i *Expr) *Expr {
		decides := Sequence(difference.Set(Calc(ctype.Sub, false, x(i), y(i))), If(difference.Get(), Int(1), x(i).Is(0)))
		return If(atLimit(i), Int(1), decides)
	})
	sign := Calc(ctype.Or, false, Calc(ctype.Shr, true, difference.Get(), Int(63)), difference.Get().By(ctype.Ne, 0))
	return difference.Let(Int(0), Sequence(search, sign))
}
