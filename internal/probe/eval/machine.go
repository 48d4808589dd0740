// Package eval runs the typed form of a script in the tracer. What it does is what the form means.
package eval

import (
	"encoding/binary"
	"regexp"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/target"
)

// A Machine runs clauses.
type Machine struct {
	Program *ir.Program
	Report  *report.Consumer

	// Globals and Tables may be shared with clauses that run in the kernel.
	Globals []byte
	Tables  Tables

	// OnError is the bodies of the ERROR probe.
	OnError []*ir.Body

	selves   map[int][]byte
	patterns map[string]*regexp.Regexp
	firing
}

// A Context is where a probe has fired.
type Context interface {
	target.Memory
	target.Writer

	// Thread tells whose self-> it is.
	Thread() int

	// Ask answers a question. An error says why the answer is unknown.
	Ask(q ir.Question, text string, a, b int64) (int64, string, error)

	// Stack returns at most so many addresses of the kernel's stack or the process's.
	Stack(user bool, most int) []uint64
}

// A failure is the fault at hand.
type failure struct {
	fault   ir.Fault
	value   int64
	message string
	note    int
}

// A firing is the state of one.
type firing struct {
	context Context
	probe   *ir.Probe
	aux     int64
	this    []byte

	body      *ir.Body
	locals    []byte // with the scratch that is in use
	timestamp int64
	records   [][]byte
	record    []byte
	stack     []value

	leaving int64 // a label, or failing
	failure failure
	faulted [6]int64 // the arguments of ERROR
}

// failing is the label that a fault leaves.
const failing = -1

type value struct {
	n int64
	s string
}

// Word returns a word of the globals.
func (m *Machine) Word(offset int64) *atomic.Int64 {
	return (*atomic.Int64)(unsafe.Pointer(&m.Globals[offset]))
}

func (m *Machine) lose(l ir.Loss) { m.Word(l.Counter()).Add(1) }

// Forget frees the variables of a thread.
func (m *Machine) Forget(thread int) { delete(m.selves, thread) }

// Fire runs the bodies of a probe. With always set they run even if tracing has ended. Their records are carried out once all have run.
func (m *Machine) Fire(c Context, probe *ir.Probe, aux int64, bodies []*ir.Body, always bool) {
	m.context, m.probe, m.aux, m.this = c, probe, aux, zeroed(m.this, m.Program.ThisSize)
	for _, b := range bodies {
		if !always && m.Word(ir.Ended).Load() != 0 {
			break
		}
		if m.run(b) {
			continue
		}
		f := m.failure
		m.begin()
		for _, word := range []int64{0, int64(f.fault), f.value, int64(f.note)} {
			m.record = binary.LittleEndian.AppendUint64(m.record, uint64(word))
		}
		m.records = append(m.records, append(m.record, f.message...))
		if m.Program.Stap {
			m.Word(ir.Status).Store(1)
			m.Word(ir.Ended).Store(1)
			break
		}
		m.faulted, m.probe = [6]int64{0, int64(probe.ID), int64(b.Clause), 0, int64(f.fault), f.value}, m.Program.Probes[2]
		for _, handler := range m.OnError {
			if (always || m.Word(ir.Ended).Load() == 0) && !m.run(handler) {
				m.lose(ir.ErrorInError)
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
func (m *Machine) run(b *ir.Body) bool {
	m.body, m.locals, m.timestamp, m.leaving, m.record = b, zeroed(m.locals, b.Locals), 0, 0, nil
	m.eval(b.Code)
	failed := m.leaving == failing
	// SystemTap keeps what was printed before a fault.
	if m.record != nil && (!failed || m.Program.Stap) {
		m.records = append(m.records, m.record)
	}
	if !failed && b.After != nil {
		m.eval(b.After)
	}
	return !failed
}

// begin starts a record.
func (m *Machine) begin() {
	cpu, _, _ := m.context.Ask(ir.CPU, "", 0, 0) // the heading can do with 0
	m.record = make([]byte, 0, 128)
	for _, field := range []int64{int64(m.body.ID), int64(m.probe.ID), cpu, int64(m.context.Thread())} {
		m.record = binary.LittleEndian.AppendUint32(m.record, uint32(field))
	}
}

func (m *Machine) fail(e *ir.Expr, f ir.Fault, n int64) value {
	m.leaving, m.failure = failing, failure{fault: f, value: n, note: e.Note}
	return value{}
}

func (m *Machine) ask(e *ir.Expr, args []value) value {
	args = append(args, value{}, value{})
	a, b := args[0].n, args[1].n
	switch q := ir.Question(e.N); q {
	case ir.FaultArg:
		return value{n: m.faulted[a]}
	case ir.Aux:
		return value{n: m.aux}
	case ir.ProbeID:
		return value{n: int64(m.probe.ID)}
	case ir.ProbeField:
		return m.text(m.probe.Field(a))
	case ir.Timestamp:
		if m.timestamp == 0 {
			m.timestamp, _, _ = m.context.Ask(q, "", 0, 0) // the clock cannot fail
		}
		return value{n: m.timestamp}
	case ir.KernelStack, ir.UserStack:
		frames, room := m.context.Stack(q == ir.UserStack, int(b)), m.own(a, 8*b)
		clear(room)
		for i, pc := range frames {
			binary.LittleEndian.PutUint64(room[8*i:], pc)
		}
		return value{n: int64(len(frames))}
	}
	n, s, err := m.context.Ask(ir.Question(e.N), e.Text, a, b)
	if err != nil {
		m.fail(e, ir.Unknown, 0)
		m.failure.message = err.Error()
	}
	return value{n, m.text(s).s}
}

// text returns a string, cut to the size that strings have.
func (m *Machine) text(s string) value {
	return value{s: s[:min(int64(len(s)), m.Program.Options.Number("strsize"))]}
}
