// Package eval runs the form of package ir in our own process. What it does is what the form means.
package eval

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

// A Machine evaluates expressions.
type Machine struct {
	Thread Thread

	// Extension evaluates the operations from ir.Extension on.
	Extension func(*ir.Expr) Value

	// Failure is the latest fault.
	Failure Failure

	leaving int64 // a label, failing, or 0
	stack   []Value
	locals  []binding
}

// A Thread is what an expression is evaluated in.
type Thread interface {
	Read(addr uint64, p []byte) error
	Write(addr uint64, p []byte) error
	Register(n int) (int64, error)
}

// A Value is an integer or a string.
type Value struct {
	N int64
	S string
}

// A Failure describes a fault.
type Failure struct {
	Fault   ir.Fault
	Value   int64
	Message string
	Note    int
}

type binding struct {
	local any
	value int64
}

// failing is the label that a fault leaves.
const failing = -1

// Run evaluates an expression from the start. It reports whether that ended with no fault.
func (m *Machine) Run(e *ir.Expr) (v Value, ok bool) {
	m.leaving = 0
	v = m.Eval(e)
	return v, m.leaving != failing
}

// Leaving reports whether a Leave or a fault is on its way out, so that nothing more is to be done.
func (m *Machine) Leaving() bool { return m.leaving != 0 }

// Fail raises a fault at e.
func (m *Machine) Fail(e *ir.Expr, f ir.Fault, value int64) Value {
	m.leaving, m.Failure = failing, Failure{Fault: f, Value: value, Note: e.Note}
	return Value{}
}

// Refuse raises the fault of a value that is unknown, and says why.
func (m *Machine) Refuse(e *ir.Expr, why string) Value {
	m.Fail(e, ir.Unknown, 0)
	m.Failure.Message = why
	return Value{}
}

// Eval evaluates part of an expression. The value means nothing if the machine is then Leaving.
func (m *Machine) Eval(e *ir.Expr) (v Value) {
	switch e.Op {
	case ir.Const:
		return Value{e.N, e.Text}
	case ir.Cond:
		v = m.Eval(e.Args[0])
		switch {
		case m.Leaving():
		case v.N != 0:
			v = m.Eval(e.Args[1])
		default:
			v = m.Eval(e.Args[2])
		}
	case ir.Seq:
		for i := 0; i < len(e.Args) && !m.Leaving(); i++ {
			v = m.Eval(e.Args[i])
		}
	case ir.Block:
		m.Eval(e.Args[0])
		if m.leaving == e.N {
			m.leaving = 0
		}
	case ir.Leave:
		m.leaving = e.N
	case ir.Loop:
		m.loop(e)
	case ir.Try:
		v = m.Eval(e.Args[0])
		if m.leaving == failing {
			m.leaving = 0
			v = m.Eval(e.Args[1])
		}
	case ir.Let:
		v = m.let(e)
	default:
		if e.Op >= ir.Extension {
			return m.Extension(e)
		}
		v = m.Strictly(e, m.apply)
	}
	return v
}

func (m *Machine) loop(e *ir.Expr) {
	for round := int64(0); !m.Leaving(); round++ {
		if e.N != ir.Unbounded && round > e.N {
			m.Fail(e, ir.IllegalOp, 0)
			return
		}
		m.Eval(e.Args[0])
	}
}

func (m *Machine) let(e *ir.Expr) Value {
	v := m.Eval(e.Args[0])
	if m.Leaving() {
		return v
	}
	m.locals = append(m.locals, binding{e.Ref, v.N})
	v = m.Eval(e.Args[1])
	m.locals = m.locals[:len(m.locals)-1]
	return v
}

func (m *Machine) local(e *ir.Expr) *int64 {
	i := len(m.locals) - 1
	for m.locals[i].local != e.Ref {
		i--
	}
	return &m.locals[i].value
}

// Strictly evaluates those of e's Args that are not nil, and then carries out its operation.
func (m *Machine) Strictly(e *ir.Expr, operation func(e *ir.Expr, args []Value) Value) (v Value) {
	base := len(m.stack)
	for i := 0; i < len(e.Args) && !m.Leaving(); i++ {
		var arg Value
		if e.Args[i] != nil {
			arg = m.Eval(e.Args[i])
		}
		m.stack = append(m.stack, arg)
	}
	if !m.Leaving() {
		v = operation(e, slices.Clip(m.stack[base:]))
	}
	m.stack = m.stack[:base]
	return v
}

func (m *Machine) apply(e *ir.Expr, args []Value) (v Value) {
	switch e.Op {
	case ir.Binary:
		n, ok := ir.Apply(ctype.Op(e.N), e.Signed, args[0].N, args[1].N)
		if !ok {
			return m.Fail(e, ir.DivZero, 0)
		}
		v.N = n
	case ir.Wrap:
		v.N = ir.Extend(args[0].N, e.N, e.Signed)
	case ir.Fail:
		m.Fail(e, ir.Fault(e.N), args[0].N)
		m.Failure.Message = args[0].S
	case ir.Caught:
		v.N = [ir.Details]int64{int64(m.Failure.Fault), m.Failure.Value, int64(m.Failure.Note)}[e.N]
	case ir.Register:
		n, err := m.Thread.Register(int(e.N))
		if err != nil {
			return m.Refuse(e, err.Error())
		}
		v.N = n
	case ir.Peek:
		data := make([]byte, e.N)
		if m.Thread.Read(uint64(args[0].N), data) != nil {
			return m.Fail(e, ir.BadAddr, args[0].N)
		}
		v.N = int64(ctype.Uint(data, false))
	case ir.Poke:
		data := binary.LittleEndian.AppendUint64(nil, uint64(args[1].N))
		if m.Thread.Write(uint64(args[0].N), data[:e.N]) != nil {
			return m.Fail(e, ir.BadAddr, args[0].N)
		}
	case ir.Char:
		if i := uint64(args[0].N); i < uint64(len(e.Text)) {
			v.N = int64(e.Text[i])
		}
	case ir.Get:
		v.N = *m.local(e)
	case ir.Set:
		*m.local(e) = args[0].N
	default:
		v.N = int64(floating(e, args))
	}
	return v
}

// floating carries out the operations on floating-point numbers.
func floating(e *ir.Expr, args []Value) uint64 {
	n := args[0].N
	double := math.Float64frombits(uint64(n))
	switch e.Op {
	case ir.Float:
		plan := ctype.Plan{Op: ctype.Op(e.N), Left: ctype.F64, Right: ctype.F64, Rep: ctype.F64}
		bits, _ := plan.Apply(uint64(n), uint64(args[1].N)) // only integers fail
		return bits
	case ir.FromInt:
		if e.N == 4 {
			return uint64(math.Float32bits(float32(n)))
		}
		return math.Float64bits(float64(n))
	case ir.Truncate:
		if math.Abs(double) < 1<<63 {
			return uint64(int64(double))
		}
		return 1 << 63
	case ir.Narrow:
		return uint64(math.Float32bits(float32(double)))
	}
	return math.Float64bits(float64(math.Float32frombits(uint32(n))))
}
