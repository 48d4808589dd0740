package eval

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"regexp"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// extension evaluates the operations that tracing adds.
func (m *Machine) extension(e *ir.Expr) value {
	if e.Op == tracing.Each {
		m.each(e)
		return value{}
	}
	return m.core.Strictly(e, m.apply)
}

func truth(b bool) value {
	if b {
		return value{N: 1}
	}
	return value{}
}

// apply carries out an operation whose arguments have all been evaluated.
func (m *Machine) apply(e *ir.Expr, args []value) value {
	switch e.Op {
	case tracing.Catch:
		f := m.core.Failure
		m.store(e, tracing.VarOf(e), nil, m.text(report.Cause(f.Fault, f.Value, cmp.Or(f.Message, m.Program.Notes[f.Note].Text))))
	case tracing.TopBit:
		return value{N: int64(uint64(1) << 63 >> bits.LeadingZeros64(uint64(args[0].N)))}
	case tracing.Length:
		return value{N: int64(len(args[0].S))}
	case tracing.Compare:
		return value{N: int64(strings.Compare(args[0].S, args[1].S))}
	case tracing.Join:
		return m.text(args[0].S + args[1].S)
	case tracing.Match:
		if m.patterns == nil {
			m.patterns = map[string]*regexp.Regexp{}
		}
		if m.patterns[e.Text] == nil {
			m.patterns[e.Text] = regexp.MustCompilePOSIX(e.Text)
		}
		return truth(m.patterns[e.Text].MatchString(args[0].S))
	case tracing.Ask:
		return m.ask(e, args)
	case tracing.Emit:
		m.emit(e, args)
	case tracing.Accumulate:
		n := len(tracing.AggOf(e).Keys)
		words := make([]int64, len(tracing.AggOf(e).Words))
		for i := range words {
			words[i] = args[n+1+i].N
		}
		if keys := m.tuple(e, args[:n]); !m.core.Leaving() {
			m.Report.Table(tracing.AggOf(e)).Merge(keys, args[n].N, words)
		}
	case tracing.Copy, tracing.StringAt, tracing.CopyOut, tracing.Alloc:
		return m.access(e, args)
	default:
		return m.variable(e, args)
	}
	return value{}
}

// own returns some of the script's own memory, or nil.
func (m *Machine) own(addr, size int64) []byte {
	var region []byte
	switch addr &^ (1<<60 - 1) {
	case tracing.Globals:
		region = m.Globals[:m.Program.GlobalSize]
	case tracing.Locals:
		region = m.locals
	case tracing.Firing:
		region = m.this
	}
	if offset := addr & (1<<60 - 1); region != nil && offset+size <= int64(len(region)) {
		return region[offset : offset+size]
	}
	return nil
}

// Read reads the script's own memory, or else the context's.
func (m *Machine) Read(addr uint64, p []byte) error {
	if own := m.own(int64(addr), int64(len(p))); own != nil {
		copy(p, own)
		return nil
	} else if region := addr >> 60; region > 0 && region < 4 {
		return &target.Fault{Op: "read", Addr: addr, Size: len(p)}
	}
	return m.context.Read(addr, p)
}

// Write writes the script's own memory.
func (m *Machine) Write(addr uint64, p []byte) error {
	own := m.own(int64(addr), int64(len(p)))
	if own == nil {
		return &target.Fault{Op: "write", Addr: addr, Size: len(p)}
	}
	copy(own, p)
	return nil
}

// Register reads one of the context's.
func (m *Machine) Register(n int) (int64, error) { return m.context.Register(n) }

func (m *Machine) read(e *ir.Expr, addr, size int64) []byte {
	p := make([]byte, size)
	if size > 0 && m.Read(uint64(addr), p) != nil {
		m.core.Fail(e, ir.BadAddr, addr)
	}
	return p
}

func (m *Machine) access(e *ir.Expr, args []value) value {
	a := args[0].N
	switch e.Op {
	case tracing.Alloc:
		used := int64(len(m.locals)) - m.body.Locals
		if room := m.Program.Options.Number("scratchsize") - used; room < 0 || uint64(a) > uint64(room) {
			return m.core.Fail(e, ir.NoScratch, 0)
		}
		m.locals = append(m.locals, make([]byte, tracing.Align(a+1))...)
		return value{N: tracing.Locals + m.body.Locals + used}
	case tracing.StringAt:
		most := int(min(uint64(args[1].N), uint64(m.Program.Options.Number("strsize"))))
		s, err := target.CString(m, uint64(a), most)
		if err != nil || len(s) < most && m.Read(uint64(a)+uint64(len(s)), make([]byte, 1)) != nil && m.own(a, 1) == nil {
			return m.core.Fail(e, ir.BadAddr, a)
		}
		return value{S: string(s)}
	}
	size := args[2].N
	switch {
	case uint64(size) > uint64(e.N):
		return m.core.Fail(e, ir.BadSize, size)
	case e.Op == tracing.Copy && m.own(a, size) == nil:
		return m.core.Fail(e, ir.BadAddr, a)
	}
	data := m.read(e, args[1].N, size)
	switch {
	case m.core.Leaving():
	case e.Op == tracing.Copy:
		copy(m.own(a, size), data)
	case m.context.Write(uint64(a), data) != nil:
		m.core.Fail(e, ir.BadAddr, a)
	}
	return value{}
}

// encode appends a value in the form of a slot.
func (m *Machine) encode(e *ir.Expr, to []byte, s tracing.Slot, v value) []byte {
	end := int64(len(to)) + s.Size
	switch s.Kind {
	case tracing.Integer:
		return binary.LittleEndian.AppendUint64(to, uint64(v.N))
	case tracing.String:
		to = append(to, v.S...)
	default:
		size, _ := s.Type.Sizeof()
		to = append(to, m.read(e, v.N, size)...)
	}
	return append(to, make([]byte, end-int64(len(to)))...)
}

func (m *Machine) decode(s tracing.Slot, data []byte) value {
	if s.Kind == tracing.String {
		text, _, _ := bytes.Cut(data[:min(int64(len(data)), m.Program.Options.Number("strsize"))], []byte{0})
		return value{S: string(text)}
	}
	return value{N: int64(binary.LittleEndian.Uint64(data))}
}

func (m *Machine) emit(e *ir.Expr, args []value) {
	data := binary.LittleEndian.AppendUint64(nil, uint64(tracing.ActionOf(e).ID))
	for i, s := range tracing.ActionOf(e).Slots {
		if s.Kind == tracing.String {
			s.Size = tracing.Align(int64(len(args[i].S) + 1))
		}
		data = m.encode(e, data, s, args[i])
	}
	if m.core.Leaving() {
		return
	}
	if m.record == nil {
		m.begin()
	}
	m.record = append(m.record, data...)
}

// tuple returns the keys of an aggregation as its table has them.
func (m *Machine) tuple(e *ir.Expr, args []value) []report.Value {
	keys := make([]report.Value, len(args))
	for i, s := range tracing.AggOf(e).Keys {
		if keys[i] = (report.Value{Slot: s, N: args[i].N, S: args[i].S}); s.Kind > tracing.String {
			keys[i] = m.Report.Decode(s, m.encode(e, nil, s, args[i]))
		}
	}
	return keys
}
