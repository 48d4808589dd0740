// Package eval runs the typed form of a script in the tracer. What it does is what the operations of package tracing mean.
package eval

import (
	"encoding/binary"
	"regexp"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cqct/cqct/internal/code/eval"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A Machine runs clauses.
type Machine struct {
	Program *tracing.Program
	Report  *report.Consumer

	// Globals and Tables may be shared with clauses that run in the kernel.
	Globals []byte
	Tables  Tables

	// Self, if it is not nil, returns the memory of a thread's variables, or nil if the machine is to keep them.
	Self func(thread int) []byte

	// OnError is the bodies of the ERROR probe.
	OnError []*tracing.Body

	selves   map[int][]byte
	patterns map[string]*regexp.Regexp
	core     eval.Machine
	firing
}

// A Context is where a probe has fired.
type Context interface {
	target.Memory
	target.Writer

	// Thread tells whose self-> it is.
	Thread() int

	// Register returns one by its number in package ir.
	Register(n int) (int64, error)

	// Ask answers a question. An error says why the answer is unknown.
	Ask(q tracing.Question, text string, a, b int64) (int64, string, error)

	// Stack returns at most so many addresses of the kernel's stack or the process's.
	Stack(user bool, most int) []uint64
}

// A firing is the state of one.
type firing struct {
	context Context
	probe   *tracing.Probe
	aux     int64
	this    []byte

	body      *tracing.Body
	locals    []byte // with the scratch that is in use
	timestamp int64
	records   [][]byte
	record    []byte

	faulted [6]int64 // the arguments of ERROR
}

type value = eval.Value

// Word returns a word of the globals.
func (m *Machine) Word(offset int64) *atomic.Int64 {
	return (*atomic.Int64)(unsafe.Pointer(&m.Globals[offset]))
}

func (m *Machine) lose(l tracing.Loss) { m.Word(l.Counter()).Add(1) }

// Forget frees the variables of a thread.
func (m *Machine) Forget(thread int) { delete(m.selves, thread) }

// Fire runs the bodies of a probe. With always set they run even if tracing has ended. Their records are carried out once all have run.
func (m *Machine) Fire(c Context, probe *tracing.Probe, aux int64, bodies []*tracing.Body, always bool) {
	if m.core.Thread == nil {
		m.core = eval.Machine{Thread: m, Extension: m.extension}
	}
	m.context, m.probe, m.aux, m.this = c, probe, aux, zeroed(m.this, m.Program.ThisSize)
	for _, b := range bodies {
		if !always && m.Word(tracing.Ended).Load() != 0 {
			break
		}
		if m.run(b) {
			continue
		}
		f := m.core.Failure
		m.begin()
		for _, word := range []int64{0, int64(f.Fault), f.Value, int64(f.Note)} {
			m.record = binary.LittleEndian.AppendUint64(m.record, uint64(word))
		}
		m.records = append(m.records, append(m.record, f.Message...))
		if m.Program.Stap {
			m.Word(tracing.Status).Store(1)
			m.Word(tracing.Ended).Store(1)
			break
		}
		m.faulted, m.probe = [6]int64{0, int64(probe.ID), int64(b.Clause), 0, int64(f.Fault), f.Value}, m.Program.Probes[2]
		for _, handler := range m.OnError {
			if (always || m.Word(tracing.Ended).Load() == 0) && !m.run(handler) {
				m.lose(tracing.ErrorInError)
			}
		}
		m.probe = probe
	}
	records := m.records
	m.records = nil
	for _, data := range records {
		m.Report.Record(data)
	}
}

func zeroed(room []byte, size int64) []byte {
	room = slices.Grow(room[:0], int(size))[:size]
	clear(room)
	return room
}

// run reports whether a body got to its end.
func (m *Machine) run(b *tracing.Body) bool {
	m.body, m.locals, m.timestamp, m.record = b, zeroed(m.locals, b.Locals), 0, nil
	_, ok := m.core.Run(b.Code)
	// SystemTap keeps what was printed before a fault.
	if m.record != nil && (ok || m.Program.Stap) {
		m.records = append(m.records, m.record)
	}
	if ok && b.After != nil {
		m.core.Run(b.After)
	}
	return ok
}

// begin starts a record.
func (m *Machine) begin() {
	cpu, _, _ := m.context.Ask(tracing.CPU, "", 0, 0) // the heading can do with 0
	m.record = make([]byte, 0, 128)
	for _, field := range []int64{int64(m.body.ID), int64(m.probe.ID), cpu, int64(m.context.Thread())} {
		m.record = binary.LittleEndian.AppendUint32(m.record, uint32(field))
	}
}

func (m *Machine) ask(e *ir.Expr, args []value) value {
	args = append(args, value{}, value{})
	a, b := args[0].N, args[1].N
	switch q := tracing.Question(e.N); q {
	case tracing.FaultArg:
		return value{N: m.faulted[a]}
	case tracing.Aux:
		return value{N: m.aux}
	case tracing.ProbeID:
		return value{N: int64(m.probe.ID)}
	case tracing.ProbeField:
		return m.text(m.probe.Field(a))
	case tracing.Timestamp:
		if m.timestamp == 0 {
			m.timestamp, _, _ = m.context.Ask(q, "", 0, 0) // the clock cannot fail
		}
		return value{N: m.timestamp}
	case tracing.KernelStack, tracing.UserStack:
		frames, room := m.context.Stack(q == tracing.UserStack, int(b)), m.own(a, 8*b)
		clear(room)
		for i, pc := range frames {
			binary.LittleEndian.PutUint64(room[8*i:], pc)
		}
		return value{N: int64(len(frames))}
	}
	n, s, err := m.context.Ask(tracing.Question(e.N), e.Text, a, b)
	if err != nil {
		return m.core.Refuse(e, err.Error())
	}
	return value{N: n, S: m.text(s).S}
}

// text returns a string, cut to the size that strings have.
func (m *Machine) text(s string) value {
	return value{S: s[:min(int64(len(s)), m.Program.Options.Number("strsize"))]}
}
