package interp

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
)

// A level is one call from Go into the machine.
type level struct {
	outer *level
	depth int
	live  bool
	marks int // how many activations belong to outer levels

	// The caller's place.
	base, top int
	ip        *instr

	call Call // what the level's built-ins are given, one at a time
}

// Call calls a procedure and returns its result. The error, if there is one,
// is Unwinding: a built-in must return it, and not carry on.
func (m *Interp) Call(fn Value, args ...Value) (Value, error) {
	l := &level{outer: m.level, live: true, marks: len(m.marks), base: m.base, top: m.top, ip: m.ip, call: Call{Interp: m}}
	floor := 0
	if l.outer != nil {
		l.depth, floor = l.outer.depth+1, max(m.top, m.base+m.closure().proto.Regs)
	}
	if l.depth > MaxLevels && (m.raising == 0 || l.depth > MaxLevels+reserve) {
		return value.Nil, fmt.Errorf("%w: built-ins call back more than %d deep", ErrOverflow, MaxLevels)
	}
	m.level = l
	defer m.leave(l)
	return m.run(floor, fn, args)
}

// A Callback calls one procedure many times with two arguments, more cheaply than Call does.
type Callback struct {
	m     *Interp
	level level
	fn    Value
	floor int
}

// Callback prepares to call fn, from the built-in that is running now.
func (m *Interp) Callback(fn Value) *Callback {
	return &Callback{m, level{outer: m.level, depth: m.level.depth + 1, marks: len(m.marks),
		base: m.base, top: m.top, ip: m.ip, call: Call{Interp: m}}, fn, max(m.top, m.base+m.closure().proto.Regs)}
}

// Call is Interp.Call. It builds a closure's frame itself, and opens a level
// only if the inner loop cannot run the closure to its end.
func (c *Callback) Call(a, b Value) (Value, error) {
	m, l, f := c.m, &c.level, (*closure)(unsafe.Pointer(c.fn.P))
	if c.fn.Kind() != value.KClosure || f.params != 2 || l.depth > MaxLevels || c.floor+4+f.proto.Regs >= len(m.stack) {
		return m.Call(c.fn, a, b)
	}
	frame := m.stack[c.floor : c.floor+4]
	set(&frame[0], &m.gate.Header, 1)
	set(&frame[1], c.fn.P, m.gate.code.k)
	set(&frame[2], a.P, a.N)
	set(&frame[3], b.P, b.N)
	m.base, m.ip = c.floor+2, f.code
	if m.fast(); m.ip.op == opHalt {
		m.base, m.ip = l.base, l.ip
		return frame[1], nil
	}
	m.level, l.live = l, true
	defer m.leave(l)
	return m.loop(c.floor, nil)
}

func (m *Interp) leave(l *level) {
	for len(m.marks) > l.marks {
		m.unmark()
	}
	if l.live, m.level, m.base, m.top, m.ip = false, l.outer, l.base, l.top, l.ip; l.outer == nil {
		if len(m.stack) > 2*MaxCalls { // a session that outlives an overflow need not keep its memory
			m.stack = make([]Value, firstStack)
		}
		for ; m.winds != nil; m.winds = m.winds.outer {
			if m.winds.handler {
				_ = m.winds.after() // it only swaps errorhandler back
			}
		}
	}
}

// run pushes a gate frame at floor, and runs until the call from it returns.
func (m *Interp) run(floor int, fn Value, args []Value) (Value, error) {
	if err := m.grow(floor + 3 + len(args)); err != nil {
		return value.Nil, err
	}
	m.stack[floor], m.stack[floor+1] = m.gate.Value(), fn
	for i, a := range args {
		m.stack[floor+2+i] = a
	}
	m.base, m.ip = floor+1, m.gate.code.plus(instrSize)
	return m.loop(floor, m.call(len(args)))
}

// loop runs until the gate at floor has its result. It starts by dealing with err.
func (m *Interp) loop(floor int, err error) (Value, error) {
	for {
		for err != nil {
			e, ok := errors.AsType[*escape](err)
			switch {
			case ok && e.level == m.level:
				err = m.reinstate(floor+1, e.k, e.v)
			case Unwinding(err):
				return value.Nil, err
			default:
				err = m.raise(err)
			}
		}
		m.fast()
		i := m.ip
		if i.op == opHalt {
			return m.stack[floor+1], nil
		}
		if m.ip = i.plus(instrSize); m.fuel >= 0 {
			err = m.slow(i)
		} else if err = m.Poll(); err == nil {
			m.ip = i
		}
	}
}

// slot returns where the call in progress has its procedure, and wants its result.
func (m *Interp) slot() int { return m.base + int(m.ip.plus(-instrSize).a/valueSize) }

// caller returns the frame to which the one at base returns.
func (m *Interp) caller(base int, word uint64) (int, *instr) {
	base -= int(word>>32) / int(valueSize)
	return base, (*closure)(unsafe.Pointer(m.stack[base-1].P)).code.plus(int32(word))
}

// pop drops the current frame.
func (m *Interp) pop() {
	word := m.stack[m.base-1].N
	if word&marked != 0 {
		word = m.unmark()
	}
	m.base, m.ip = m.caller(m.base, word)
}

// dropTails moves a call with n arguments down over a frame that has nothing left to do.
func (m *Interp) dropTails(n int) {
	for m.ip.plus(-instrSize).op == opTailCall {
		from := m.slot()
		m.pop()
		copy(m.stack[m.slot():], m.stack[from:from+1+n])
	}
}

// call starts the call in progress, whose n arguments follow its slot. A
// closure is left ready to run; a built-in has finished.
func (m *Interp) call(n int) error {
	for {
		slot := m.slot()
		switch f := m.stack[slot]; f.Kind() {
		case value.KClosure:
			return m.enter((*closure)(unsafe.Pointer(f.P)), n)
		case value.KNative:
			c := &m.level.call
			m.top, c.Args = slot+1+n, m.stack[slot+1:slot+1+n:slot+1+n]
			v, err := (*native)(unsafe.Pointer(f.P)).run(c)
			if n = m.finish(v, err); n < 0 {
				return m.afterBuiltin(err)
			}
		default:
			return suggest.Text(errors.New("attempt to call non-procedure"), "it is "+f.Describe())
		}
	}
}

// finish takes the outcome of a built-in. It returns the argument count of the
// call that the built-in has set up in its place, or -1 if there is none.
func (m *Interp) finish(v Value, err error) int {
	n := m.pending - 1
	if m.pending = 0; err != nil {
		return -1
	}
	if n < 0 {
		m.stack[m.slot()] = v
	}
	return n
}

func (m *Interp) afterBuiltin(err error) error {
	if !m.mustStop() || Unwinding(err) {
		return err
	}
	if stop := m.Poll(); stop != nil {
		return stop
	}
	return err
}

// arity returns the error for passing n arguments to a closure, if that is one.
func arity(name string, params int, variadic bool, n int) error {
	switch {
	case variadic && n < params:
		return fmt.Errorf("not enough arguments to %s (expects at least %d, passed %d)", name, params, n)
	case !variadic && n != params:
		return fmt.Errorf("wrong number of arguments to %s (expects %d, passed %d)", name, params, n)
	}
	return nil
}

func (m *Interp) enter(c *closure, n int) error {
	p := c.proto
	if int(c.params) != n {
		if err := arity(p.Name, p.Params, p.Variadic, n); err != nil {
			return err
		}
	}
	if err := m.grow(m.slot() + 1 + p.Regs); err != nil {
		return err
	}
	m.dropTails(n)
	slot := m.slot()
	if rest := slot + 1 + p.Params; p.Variadic {
		m.stack[rest] = value.ListOf(m.stack[rest : slot+1+n]...)
	}
	m.stack[slot].N = m.ip.plus(-instrSize).k
	m.base, m.ip = slot+1, c.code
	m.fuel--
	return nil
}

// Tail makes the running built-in end by calling fn, as a tail call. The built-in must return what Tail does.
func (c *Call) Tail(fn Value, args ...Value) (Value, error) {
	slot := c.slot()
	if err := c.grow(slot + 1 + len(args)); err != nil {
		return value.Nil, err
	}
	copy(c.stack[slot+1:], args)
	c.stack[slot], c.pending = fn, 1+len(args)
	return value.Nil, nil
}

// A Step is the rest of a built-in, waiting on the machine's stack for the
// result of a call. That makes the built-in transparent to continuations, so
// a Step may run more than once, and what varies belongs in its state.
type Step struct {
	value.Header
	run func(c *Call, state int, result Value) (Value, error)
}

// NewStep returns a Step. Like a built-in, run may end with Tail or Then.
func NewStep(run func(c *Call, state int, result Value) (Value, error)) *Step {
	return &Step{value.Header{Kind: value.KInternal}, run}
}

// Then calls fn, and then next with the result. The built-in must return what Then does.
func (c *Call) Then(next *Step, state int, fn Value, args ...Value) (Value, error) {
	slot := c.slot()
	if err := c.grow(slot + 3 + len(args)); err != nil {
		return value.Nil, err
	}
	copy(c.stack[slot+3:], args)
	c.stack[slot] = Value{P: &c.stepper.Header, N: c.ip.plus(-instrSize).k}
	c.stack[slot+1], c.stack[slot+2] = Value{P: &next.Header, N: uint64(state)}, fn
	c.base, c.ip, c.pending = slot+1, c.stepper.code.plus(instrSize), 1+len(args)
	c.fuel--
	return value.Nil, nil
}

// step runs the Step of the current frame, whose call has returned.
func (m *Interp) step() error {
	next, result := m.stack[m.base], m.stack[m.base+1]
	m.pop()
	c := &m.level.call
	m.top, c.Args = m.slot()+1, nil
	v, err := (*Step)(unsafe.Pointer(next.P)).run(c, int(next.N), result)
	if n := m.finish(v, err); n >= 0 {
		return m.call(n)
	}
	return err
}
