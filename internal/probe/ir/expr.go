// Package ir is the typed form of a tracing script, which both languages become and both engines run.
//
// A value is a 64-bit integer, kept extended from its own width, or a string. Structs, arrays and stacks are
// handled by their addresses. A script's own memory has addresses that no process and no kernel can have.
package ir

import "github.com/cqct/cqct/internal/ctype"

// An Expr is an expression or a statement.
type Expr struct {
	Op     Op
	String bool // it gives a string, and not an integer
	Signed bool
	Args   []*Expr
	N      int64
	Text   string
	Var    *Var
	Agg    *Agg
	Action *Action
	Note   int // which of the Program's Notes tells where a fault happened
}

// An Op says what an Expr does. The comments call its Args a, b and c.
type Op uint8

// The operations.
const (
	Const  Op = iota // N, or the string Text
	Binary           // a and b under ctype.Op N
	Wrap             // a, extended from N bytes
	Cond             // a ? b : c
	Seq              // each of Args; the value is the last one's
	Block            // a, which a Leave of label N ends
	Leave            // ends the Block of label N
	Loop             // a, until it leaves; more than N rounds are a fault
	Fail             // raises the Fault N, with the value or the message a
	Try              // a, or after a fault in it b, with the message in Var if that is set

	Load   // Var, at the keys Args. A blob is copied to the address that is the last of Args
	Store  // the last of Args, in Var at the keys before it; that is also the value
	Add    // like Store, but adds atomically and gives the old value
	Has    // whether Var or Agg has the keys Args
	Delete // removes from Var or Agg the keys Args, of which a nil one matches all
	Each   // runs through Var or Agg; see EachLimit

	Peek     // the N bytes at a
	Poke     // stores b in the N bytes at a, in the script's own memory
	Copy     // c bytes from b to a, in the script's own memory; c is at most N
	StringAt // the string at a, of at most b bytes
	CopyOut  // c bytes from b to a, in the traced process; c is at most N
	Alloc    // the address of a zeroed bytes of scratch
	Length   // of string a
	Compare  // -1, 0 or 1, for strings a and b
	Join     // strings a and b
	Match    // whether string a matches the regular expression Text

	Ask        // the Question N, about a if there is one
	Emit       // adds Action with Args to the clause's record
	Accumulate // merges into Agg: Args are its keys, a bucket, and a value for each of its Words
	Statistic  // the function Text of Agg, at the keys Args
)

// The addresses of a script's own memory: its globals, the locals and scratch of one clause, and the this-> of one firing.
const (
	Globals = 1 << 60
	Locals  = 2 << 60
	Firing  = 3 << 60
)

// A Question is something that only the engine knows.
type Question int64

// The questions.
const (
	Register     Question = iota // by its DWARF number on x86-64
	UserRegister                 // the same, as the process has it even when the kernel is running
	Word                         // an argument of a tracepoint or a kernel function; 1 is a system call's result
	SyscallArg
	SyscallNumber
	FaultArg // argN of ERROR
	Aux      // the site's own number
	ProbeID
	ProbeField // a string: provider, module, function or name
	Pid
	Tid
	UID
	GID
	CPU
	Task   // the address of the kernel's task_struct
	Traced // whether that task, of process a, is the target's or a descendant's
	ExecName
	Timestamp
	WallOffset // what makes a Timestamp the time of day
	Random
	Signal      // sends signal a to the thread
	Stop        // stops the process
	Chill       // waits a nanoseconds
	KernelStack // fills b words at address a, and gives how many it used
	UserStack   // the same; an engine in the kernel has UnwindRow instead
	UnwindRow   // the packed rule for the frame at pc a, or 0
	Proc        // the fact Text about process or thread a, from /proc; b is a file descriptor
)

// AfterReturn is the Text of a question about a register that is meant for when a function has returned.
const AfterReturn = "after the return"

// A Fault is why a clause was abandoned. The numbers are DTrace's.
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

// Int returns a constant.
func Int(n int64) *Expr { return &Expr{N: n} }

// Truth returns the constant 1 or 0.
func Truth(b bool) *Expr {
	if b {
		return Int(1)
	}
	return Int(0)
}

// Text returns a constant string.
func Text(s string) *Expr { return &Expr{String: true, Text: s} }

// IsInt reports whether e is a constant integer.
func (e *Expr) IsInt() bool { return e.Op == Const && !e.String }

// Sequence returns the expressions that are not nil, in turn.
func Sequence(all ...*Expr) *Expr {
	e := &Expr{Op: Seq}
	for _, x := range all {
		if x != nil {
			e.Args, e.String = append(e.Args, x), x.String
		}
	}
	switch len(e.Args) {
	case 0:
		return Int(0)
	case 1:
		return e.Args[0]
	}
	return e
}

// If returns a ? b : c.
func If(a, b, c *Expr) *Expr {
	switch {
	case !a.IsInt():
		return &Expr{Op: Cond, String: b.String, Args: []*Expr{a, b, c}}
	case a.N != 0:
		return b
	}
	return c
}

// When returns a statement that runs b if a is true.
func When(a, b *Expr) *Expr { return If(a, Sequence(b, Int(0)), Int(0)) }

// Calc returns a op b, worked out if both are constants.
func Calc(op ctype.Op, signed bool, a, b *Expr) *Expr {
	if a.IsInt() && b.IsInt() {
		if n, ok := Apply(op, signed, a.N, b.N); ok {
			return Int(n)
		}
	}
	if b.IsInt() && (b.N == 0 && (op == ctype.Add || op.Shifts()) || b.N == 1 && op == ctype.Mul) {
		return a
	}
	return &Expr{Op: Binary, N: int64(op), Signed: signed, Args: []*Expr{a, b}}
}

// Apply defines Binary. It fails on a division by zero.
func Apply(op ctype.Op, signed bool, a, b int64) (n int64, ok bool) {
	rep := ctype.IntRep(8, signed, false)
	plan := ctype.Plan{Op: op, Left: rep, Right: rep, Rep: rep, ScaleLeft: 1, ScaleRight: 1}
	bits, err := plan.Apply(uint64(a), uint64(b))
	return int64(bits), err == nil
}

// Extend defines Wrap.
func Extend(n, size int64, signed bool) int64 {
	return int64(ctype.IntRep(int(size), signed, false).Wrap(uint64(n)))
}

// Wrapped returns e, extended from size bytes.
func Wrapped(e *Expr, size int64, signed bool) *Expr {
	switch {
	case size >= 8:
		return e
	case e.IsInt():
		return Int(Extend(e.N, size, signed))
	}
	return &Expr{Op: Wrap, N: size, Signed: signed, Args: []*Expr{e}}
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

// The places in the Args of an Each. The value, if it is wanted, and the keys are Loads of the variables to set.
// Its N is the key to sort by, from 1, or 0 for the value; its Text is empty for no order, or "+" or "-" and a statistic.
const (
	EachLimit = iota
	EachBody
	EachValue
	EachKeys
)
