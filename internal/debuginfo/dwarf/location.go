package dwarf

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An Expr is a DWARF expression.
type Expr struct {
	Code []byte
	unit *Unit // nil in call-frame information
}

// A Frame is what an expression can ask of the program.
type Frame interface {
	target.Memory
	Arch() *arch.Arch
	// Bias is what the addresses in the expression's file have been moved by.
	Bias() uint64
	// Register returns the bytes of a register, in the target's order.
	Register(n int) ([]byte, error)
	CFA() (uint64, error)
	FrameBase() (uint64, error)
	// ThreadLocal returns the address of an offset in the file's thread-local block.
	ThreadLocal(offset uint64) (uint64, error)
	// EntryValue returns what a register, or else a parameter, held when the function was entered.
	EntryValue(register int, parameter Entry) (uint64, error)
	// Locate returns where a variable of the frame's function is.
	Locate(variable Entry) ([]Piece, error)
}

// ErrOptimisedOut is the error for a value that the compiler did not keep.
var ErrOptimisedOut = errors.New("optimised out")

// A Piece is part of a value, or all of it if Bits is 0.
type Piece struct {
	Kind         PieceKind
	Bits, Offset uint64 // the size, and the position in the source
	Addr         uint64 // InMemory; for a Pointer, the offset in Target
	Register     int
	Bytes        []byte // of a Constant, in the target's order
	Target       Entry  // of a Pointer
	Err          error  // why it is Missing
}

// A PieceKind says where a Piece is.
type PieceKind uint8

// The kinds of Piece.
const (
	Missing PieceKind = iota
	InMemory
	InRegister
	Computed // a number in Bytes, which may be longer than the piece
	Constant
	Pointer // to a variable that is not in memory
)

// Location returns where variable e is at pc.
func (e Entry) Location(f Frame, pc uint64, atEntry bool) ([]Piece, error) {
	v := e.Attr(AttrLocation)
	if !v.Present() {
		if constant := e.Inherited(AttrConstValue); constant.Present() {
			return []Piece{constant.piece(f.Arch().ABI.Big)}, nil
		}
		v = e.Inherited(AttrLocation) // a static in an inlined function
	}
	return v.ExprAt(pc, atEntry).Locate(f)
}

func (v Value) piece(big bool) Piece {
	switch s := v.String(); {
	case v.IsConstant():
		word := make([]byte, 16)
		low := word[:8]
		if v.form != formUdata && v.form != formData8 && int64(v.N) < 0 {
			word = bytes.Repeat([]byte{0xff}, 16)
			low = word[:8]
		}
		if big {
			low = word[8:]
		}
		ctype.PutUint(low, v.N, big)
		return Piece{Kind: Computed, Bytes: word}
	case s != "":
		return Piece{Kind: Constant, Bytes: append([]byte(s), 0)}
	}
	return Piece{Kind: Constant, Bytes: v.Block}
}

// number returns the value of an attribute that is an expression, or refers to a variable.
func (v Value) number(f Frame) (uint64, error) {
	if variable := v.Entry(); variable.Valid() {
		return variableValue(f, variable)
	}
	return Expr{v.Block, v.unit}.Value(f)
}

func variableValue(f Frame, variable Entry) (uint64, error) {
	pieces, err := f.Locate(variable)
	if err != nil {
		return 0, err
	}
	t := variable.Type().Strip()
	if !t.IsScalar() {
		return 0, ErrOptimisedOut
	}
	o := Assemble(f, pieces, t, nil)
	return target.Load(o.In(f), t, o.Addr)
}

// Locate evaluates x as a location.
func (x Expr) Locate(f Frame) ([]Piece, error) {
	if len(x.Code) == 0 {
		return nil, ErrOptimisedOut
	}
	m := newMachine(x, f)
	return m.locate()
}

// Value evaluates x as a number, with the given values on the stack.
func (x Expr) Value(f Frame, initial ...uint64) (uint64, error) {
	if len(x.Code) == 0 {
		return 0, ErrOptimisedOut
	}
	m := newMachine(x, f)
	for _, v := range initial {
		m.push(v)
	}
	pieces, err := m.locate()
	switch {
	case err != nil:
		return 0, err
	case pieces[0].Kind == InMemory:
		return pieces[0].Addr, nil
	case pieces[0].Kind == InRegister:
		return m.register(pieces[0].Register, m.size), m.err
	case pieces[0].Kind == Computed && len(pieces[0].Bytes) <= 8:
		return ctype.Uint(pieces[0].Bytes, m.r.Big), nil
	}
	return 0, ErrOptimisedOut
}

// Register returns the register that x names, if that is all it does.
func (x Expr) Register() (int, bool) {
	r := Reader{Data: x.Code}
	op := r.Byte()
	n := int(op) - opReg0
	switch {
	case op == opRegx:
		n = int(r.ULEB())
	case op == opRegvalType || op == opGNURegvalType:
		n = int(r.ULEB())
		r.ULEB()
	case n < 0 || n > 31:
		return 0, false
	}
	return n, !r.More()
}

// StaticAddress returns the address that x gives, before relocation, if that is all it does.
func (x Expr) StaticAddress() (addr uint64, ok bool) {
	if x.unit == nil {
		return 0, false
	}
	r := Reader{Data: x.Code, Big: x.unit.data.File.Arch.ABI.Big}
	switch r.Byte() {
	case opAddr:
		addr = r.Uint(x.unit.addrSize)
	case opAddrx, opGNUAddrIndex:
		addr = x.unit.address(r.ULEB())
	default:
		return 0, false
	}
	return addr, !r.More() && !r.Bad
}

// IsThreadLocal reports whether v is the location of a variable of which each thread has its own.
func (v Value) IsThreadLocal() bool {
	if len(v.Block) < 2 {
		return false
	}
	first, last := v.Block[0], v.Block[len(v.Block)-1]
	constant := first >= opConst1u && first <= opConstu || first == opConstx || first == opGNUConstIndex
	return constant && (last == opTLSAddress || last == opGNUTLSAddress)
}

// operandType returns the type that an operand of a typed operation names, or nil for the generic type.
func (u *Unit) operandType(offset uint64) (*ctype.Type, error) {
	if offset == 0 {
		return nil, nil
	}
	e := u.entry(u.start + int(offset))
	t := e.AsType().Strip()
	if bits := e.Attr(AttrBitSize).N; !t.IsScalar() || bits%8 != 0 || strings.HasSuffix(e.Name(), "signed_1") {
		return nil, fmt.Errorf("computed in %s, which is not a type of 8 to 64 bits", e.Name())
	}
	return t, nil
}

// oddInteger reports whether such an operand names one of LLVM's integers of a width that C lacks, such as 1 or 48 bits.
func (u *Unit) oddInteger(offset uint64) (bits int, signed, ok bool) {
	if offset == 0 {
		return 0, false, false
	}
	kind, width, _ := strings.Cut(strings.TrimPrefix(u.entry(u.start+int(offset)).Name(), "DW_ATE_"), "_")
	bits, err := strconv.Atoi(width)
	return bits, kind == "signed", err == nil && bits > 0 && bits < 64 && bits != 8 && bits != 16 && bits != 32
}
