// Package tracing is the typed form of a tracing script, which both languages become and both engines run.
// Its clauses are in the form of package ir, with the further operations below.
//
// Stacks are handled by their addresses, as structs are. A script's own memory has addresses that no
// process and no kernel can have, and only that can be written by ir.Poke.
package tracing

import (
	"github.com/cqct/cqct/internal/code/ir"
)

// The operations. The Ref of one is the Var, the Agg or the Action that its comment names.
const (
	Load   = ir.Extension + iota // Var, at the keys Args. A blob is copied to the address that is the last of Args
	Store                        // the last of Args, in Var at the keys before it; that is also the value
	Add                          // like Store, but adds atomically and gives the old value
	Has                          // whether Var or Agg has the keys Args
	Delete                       // removes from Var or Agg the keys Args, of which a nil one matches all
	Each                         // runs through Var or Agg; see EachLimit
	Catch                        // stores in Var the message of the latest fault

	Copy     // c bytes from b to a, in the script's own memory; c is at most N
	StringAt // the string at a, of at most b bytes
	CopyOut  // c bytes from b to a, in the traced process; c is at most N
	Alloc    // the address of a zeroed bytes of scratch
	Length   // of string a
	Compare  // -1, 0 or 1, for strings a and b
	Join     // strings a and b
	Match    // whether string a matches the regular expression Text
	TopBit   // a, with only its highest bit left; eBPF lacks it

	Ask        // the Question N, about a if there is one
	Emit       // adds Action with Args to the clause's record
	Accumulate // merges into Agg: Args are its keys, a bucket, and a value for each of its Words
	Statistic  // the function Text of Agg, at the keys Args
)

// VarOf returns the variable that e works on, or nil.
func VarOf(e *ir.Expr) *Var {
	v, _ := e.Ref.(*Var)
	return v
}

// AggOf returns the aggregation that e works on, or nil.
func AggOf(e *ir.Expr) *Agg {
	a, _ := e.Ref.(*Agg)
	return a
}

// ActionOf returns the action that e emits, or nil.
func ActionOf(e *ir.Expr) *Action {
	a, _ := e.Ref.(*Action)
	return a
}

// Asks reports whether e is a certain question.
func Asks(e *ir.Expr, q Question) bool { return e.Op == Ask && Question(e.N) == q }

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
	UserRegister Question = iota // register a as the process has it, even when the kernel is running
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

// AfterReturn is the Text of an ir.Register that is meant for when a function has returned.
const AfterReturn = "after the return"

// The places in the Args of an Each. The value, if it is wanted, and the keys are Loads of the variables to set.
// Its N is the key to sort by, from 1, or 0 for the value; its Text is empty for no order, or "+" or "-" and a statistic.
const (
	EachLimit = iota
	EachBody
	EachValue
	EachKeys
)
