// Package compile turns syntax into register bytecode: it expands macros,
// resolves names and generates code. It knows nothing of run-time values.
package compile

import "github.com/cqct/cqct/internal/lang/syntax"

// A Func is a compiled function or unit. Its arguments arrive in its first registers.
type Func struct {
	Name     string
	Params   int  // not counting the rest parameter
	Variadic bool // register Params gets a list of the remaining arguments
	Regs     int
	Code     []Instr

	// Captures says where the enclosing function has each box that a closure needs.
	Captures []Capture

	// Shared lists the registers of variables that re-entering a continuation
	// must not set back to what they held when it was captured.
	Shared []int
}

// A Capture is a register of the enclosing function, or one of its own captures.
type Capture struct {
	Index    int
	Captured bool
}

// An Instr is one instruction. A, B and C are registers unless its Op says otherwise.
type Instr struct {
	Op      Op
	Sub     uint8 // which operator
	Flag    bool
	A, B, C int
	Aux     any
	Pos     syntax.Pos
}

// An Op is an operation of the machine.
type Op uint8

// The operations. A jump goes to instruction C if its test gives Flag.
const (
	Move      Op = iota // A = B
	Nil                 // A = nil
	Const               // A = the literal Aux
	GetGlobal           // A = the top-level variable named Aux
	SetGlobal           // that variable = A
	Box                 // A = a new box holding A
	GetBox              // A = the contents of box B
	SetBox              // the contents of box B = A
	GetFree             // A = the contents of capture B
	SetFree             // the contents of capture B = A
	Closure             // A = a closure of the *Func Aux

	Binary  // A = B op C, where Sub is a ctype.Op
	BinaryK // A = B op the syntax.Number Aux
	Unary   // A = op B, where Sub is a syntax.Kind

	Jump
	JumpTrue // the test is A
	JumpNil  // the test is A == nil
	JumpCmp  // the test is A op B
	JumpCmpK // the test is A op the syntax.Number Aux

	Call       // A = A(the B registers after A)
	CallGlobal // the same, calling the top-level variable named Aux
	TailCall
	Return // A
	Raise  // the message Aux

	// The accessors read into A. With Flag they put in A the lvalue itself if
	// there is one, and with Sub set only its type matters.
	Dot   // B.Aux
	Arrow // B->Aux
	Index // B[C]
	Deref // *B
	Tick  // B`Aux

	Load     // A = the value of lvalue B; anything else passes through
	Peek     // the same, with the right type but no access
	Store    // lvalue B = A; then A = what was stored
	SetDot   // B.Aux = A; likewise
	SetIndex // B[C] = A; likewise
	Element  // A = container B's element number C
	Address  // A = &B; with Flag only the type matters

	// These take the C registers from B on, and put the result in A.
	List
	Append // to the list in A
	Table
	Pair
	Xcast
	Sizeof
	Typeof
	Syntax     // a node of the kind named Aux
	SyntaxList // of the operands
	Quasi      // the *syntax.Node Aux with its holes filled

	// These do too, with an *Operands in Aux. An expression's value comes
	// first, then the qualifier if there is one, then the array bounds.
	Cast
	ContainerOf
	LookType  // the definition
	TypeKnown // whether the innermost name has a definition
	TypeName

	Names   // A = a name space that extends B, given the list C of Aux's operands
	EnumRef // A = the value of the *Enumerator Aux, given that list in B
	Match   // A = whether B fits the *Pattern Aux; its variables go to the registers from C on
)

// Operands is a type or an @names body, with the expressions that are evaluated for it.
type Operands struct {
	Node  *syntax.Node
	Index map[*syntax.Node]int // the position of each among the values; literals are absent
	Field string               // of @containerof
}

// An Enumerator is an enum constant used by its bare name: Steps after the
// last one that has an initialiser, or after the first if Init is nil.
type Enumerator struct {
	Init  *syntax.Node
	Steps int
	In    *Operands
}

// A Pattern is that of a @match.
type Pattern struct {
	Node *syntax.Node
	Vars map[string]int
}
