package tracing

import (
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
)

// A Program is what the clauses of a script share. It grows when a library brings new probes.
type Program struct {
	Options Options
	Stap    bool

	Probes  []*Probe // by ID, from 1
	Bodies  []*Body
	Vars    []*Var
	Aggs    []*Agg
	Actions []*Action
	Notes   []Note
	Zeros   []int64 // the addresses of globals that nothing writes

	// The bytes that the variables of each scope take.
	GlobalSize, SelfSize, ThisSize int64
}

// The words at the start of the globals.
const (
	Ended    = 8 * iota // set once no clause but END's is to run
	Status              // what exit was given
	Epoch               // of the cells of aggregations
	Serial              // counts the threads that have needed a number
	Counters            // one for each Loss
	Reserved = Counters + 8*int64(Losses)
)

// A Loss is a kind of thing that is counted because it could not be done.
type Loss int

// The losses.
const (
	DynamicDrop Loss = iota
	SpeculationFailure
	ErrorInError
	NoFrame
	MissedReturn
	Losses
)

// Counter returns where among the globals a loss is counted.
func (l Loss) Counter() int64 { return Counters + 8*int64(l) }

// A Probe is something that can fire.
type Probe struct {
	ID       int    `json:"id"`
	Provider string `json:"provider"`
	Module   string `json:"module"`
	Function string `json:"function"`
	Name     string `json:"name"`
}

// Field returns one of the four parts of the name.
func (p *Probe) Field(i int64) string {
	return [...]string{p.Provider, p.Module, p.Function, p.Name}[i]
}

func (p *Probe) String() string { return p.Provider + ":" + p.Module + ":" + p.Function + ":" + p.Name }

// A Body is a clause, compiled for some of its probes.
type Body struct {
	ID     int
	Clause int // its place among the script's clauses
	Pos    syntax.Pos
	Code   *ir.Expr // the predicate is part of it
	After  *ir.Expr // runs once the record is out
	Locals int64    // the end of its locals, where scratch starts
}

// A Note is where in the script something can fault, and what more is to be said of that.
type Note struct {
	Pos  syntax.Pos
	Text string
}

// A Scope says who shares a variable.
type Scope uint8

// The scopes.
const (
	Global Scope = iota
	Self
	This
	Local
	Table // an associative array; that of a thread has the thread's serial number as its first key
)

// A Var is a variable.
type Var struct {
	Name  string
	Scope Scope
	Slot
	Offset int64 // in its scope

	// Of a Table:
	Keys     []Slot
	Capacity int64
	Keeps    bool // storing zero does not remove a row, and a full table is a fault
}

// Address returns where a variable of the globals, the firing or the clause is.
func (v *Var) Address() int64 {
	return [...]int64{Global: Globals, This: Firing, Local: Locals}[v.Scope] + v.Offset
}

// A Slot is the form of a value in a variable, a key or a record.
type Slot struct {
	Kind SlotKind
	Size int64       // in memory, a multiple of 8
	Type *ctype.Type // as the script knows it
}

// A SlotKind says how a Slot is filled and shown.
type SlotKind uint8

// The kinds. Those from Blob on are given by their addresses.
const (
	Integer SlotKind = iota
	String           // with zeros to its end
	Symbol           // an address in the kernel, shown as Type's name says: sym, mod, addr or caller
	Blob
	KStack     // a count, then addresses
	UStack     // a process, a count, then addresses
	USymbol    // a process and an address
	SyscallLog // a system call with the memory that its arguments point at
)

// An Agg is an aggregation. An engine keeps a cell of Words for each tuple of keys and bucket.
type Agg struct {
	ID    int
	Name  string
	Func  string  // count, quantize and so on; SystemTap's statistic is "stat"
	Parms []int64 // of a histogram
	Hist  string  // the kind of a statistic's histogram: log, linear or none
	Keys  []Slot
	Words []Merge

	// Narrow says, for each key, what all updates have in common: a probe's field from 1 to 4, or a width from 8 up.
	Narrow []int64
}

// A Merge says how a word of a cell takes in a value.
type Merge uint8

// The merges. Greatest is of unsigned numbers, so that a cell can start as zeros.
const (
	Sum Merge = iota
	Greatest
)

// SignBit turns the order of signed numbers into that of unsigned ones.
const SignBit = -1 << 63

// An Action is something that a clause leaves for the tracer to do.
type Action struct {
	ID     int
	Name   string
	Pos    syntax.Pos
	Format []Conversion
	Slots  []Slot
	Aggs   []*Agg
}

// A record is a header and then actions: a word with an ID, and its slots. A string ends at the word that has its NUL.
// Action 0 is a fault, and its words are the Fault, the value and the Note.
const (
	RecordBody   = 0  // 32 bits
	RecordProbe  = 4  // 32 bits
	RecordCPU    = 8  // 32 bits
	RecordThread = 12 // 32 bits
	RecordHeader = 16
)

// Align rounds a size up to whole words.
func Align(n int64) int64 { return (n + 7) &^ 7 }

// StringSize returns the Size of a string.
func (p *Program) StringSize() int64 { return Align(p.Options.Number("strsize") + 1) }
