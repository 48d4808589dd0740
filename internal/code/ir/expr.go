// Package ir is the form of all code that may run inside a target: conditions, the locations of variables, and the
// clauses of tracing scripts. Package eval says what it means, and package gen turns it into x86-64.
//
// A value is a 64-bit integer, kept extended from its own width. A floating-point value is the bits of a double.
// Structs and arrays are handled by their addresses. The target is little-endian.
//
// A front end may add operations of its own, from [Extension] on. Only those make and use strings.
package ir

import "github.com/cqct/cqct/internal/ctype"

// An Expr is an expression or a statement. One may be part of several others, and is evaluated anew in each.
type Expr struct {
	Op     Op
	String bool // it gives a string, and not an integer
	Signed bool
	Args   []*Expr
	N      int64
	Text   string
	Ref    any // a *Local, or whatever an extension works on
	Note   int // the front end's number for where a fault here has happened
}

// An Op says what an Expr does. The comments call its Args a, b and c. Those
// are evaluated from left to right, and a statement has the value 0.
type Op uint8

// The operations.
const (
	Const  Op = iota // N, or the string Text
	Binary           // a and b under ctype.Op N
	Wrap             // a, extended from N bytes
	Cond             // a ? b : c
	Seq              // each of Args; the value is the last one's
	Block            // a, which a Leave of label N ends; labels are positive
	Leave            // ends the Block of label N
	Loop             // a, until it leaves; going round again more than N times is a fault
	Fail             // raises the Fault N, with the value or the message a
	Try              // a, or after a fault in it b
	Caught           // in the b of a Try, the Detail N of the latest fault

	Register // the register with DWARF number N on x86-64, as the program has it
	Peek     // the N bytes at a, where N is 1, 2, 4 or 8
	Poke     // stores b in the N bytes at a
	Char     // byte a of Text, or 0 past its end

	Let // b, in which the Local Ref starts as a
	Get // the Local Ref
	Set // stores a in the Local Ref

	Float    // doubles a and b under ctype.Op N, which is one of + - * /
	FromInt  // signed a as a double, or if N is 4 as the bits of a float
	Truncate // double a as a signed integer, or 1<<63 if that is out of range
	Narrow   // the bits of the float nearest to double a
	Widen    // the double equal to the float whose bits are the low ones of a

	Visit // stores Args where the Trip Ref says, and runs its code

	Extension
)

// Registers that need a word of explanation.
const (
	PC            = 16
	Vector0       = 17 // the lower half of xmm0, which the other 15 follow
	ThreadPointer = 58

	// Upper is added to the number of a vector register to name its upper half.
	Upper = 1 << 10
)

// Unbounded is the N of a Loop whose rounds are not counted.
const Unbounded = -1

// A Local is a variable that a Let makes.
type Local struct{ Name string }

// A Trip is to code in the target that keeps all registers but rax and the flags, and leaves the program's memory as it was.
// That ends by jumping to the address at Back, or to the one after it to have the whole expression abandoned.
type Trip struct {
	Entry, Back uint64
	Addrs       []uint64 // for the Args
}

// A Stored is a value for a word of such code's.
type Stored struct {
	Addr  uint64
	Value *Expr
}

// Excursion returns a Visit. No value may make another.
func Excursion(entry, back uint64, stores []Stored) *Expr {
	trip := &Trip{Entry: entry, Back: back}
	e := &Expr{Op: Visit, Ref: trip}
	for _, s := range stores {
		trip.Addrs, e.Args = append(trip.Addrs, s.Addr), append(e.Args, s.Value)
	}
	return e
}

// A Fault is why code was abandoned. The numbers are DTrace's.
type Fault int64

// The faults.
const (
	Unknown Fault = iota
	BadAddr
	BadAlign
	IllegalOp
	DivZero
	NoScratch
	KernelPriv
	UserPriv
	TupleOverflow
	BadStack
	BadSize
	BadIndex
)

// The details of a fault, for Caught.
const (
	CaughtFault = iota
	CaughtValue // the address, of a BadAddr
	CaughtNote
	Details
)

// IsInt reports whether e is a constant integer.
func (e *Expr) IsInt() bool { return e.Op == Const && !e.String }

// Divides reports whether e is a division, or takes the remainder of one.
func (e *Expr) Divides() bool {
	return e.Op == Binary && (ctype.Op(e.N) == ctype.Div || ctype.Op(e.N) == ctype.Mod)
}

// Walk calls visit for e and all that is in it.
func (e *Expr) Walk(visit func(*Expr)) {
	if e != nil {
		visit(e)
		for _, a := range e.Args {
			a.Walk(visit)
		}
	}
}
