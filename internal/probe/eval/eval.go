package eval

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/target"
)

func (m *Machine) eval(e *ir.Expr) (v value) {
	switch e.Op {
	case ir.Const:
		return value{e.N, e.Text}
	case ir.Cond:
		if v = m.eval(e.Args[0]); m.leaving != 0 {
			return v
		} else if v.n != 0 {
			return m.eval(e.Args[1])
		}
		return m.eval(e.Args[2])
	case ir.Seq:
		for i := 0; i < len(e.Args) && m.leaving == 0; i++ {
			v = m.eval(e.Args[i])
		}
		return v
	case ir.Block:
		if m.eval(e.Args[0]); m.leaving == e.N {
			m.leaving = 0
		}
		return v
	case ir.Leave:
		m.leaving = e.N
		return v
	case ir.Loop:
		for round := int64(0); m.leaving == 0; round++ {
			if round > e.N {
				return m.fail(e, ir.IllegalOp, 0)
			}
			m.eval(e.Args[0])
		}
		return v
	case ir.Try:
		if v = m.eval(e.Args[0]); m.leaving != failing {
			return v
		}
		if m.leaving = 0; e.Var != nil {
			f := m.failure
			m.store(e, e.Var, nil, m.text(report.Cause(f.fault, f.value, cmp.Or(f.message, m.Program.Notes[f.note].Text))))
		}
		return m.eval(e.Args[1])
	case ir.Each:
		m.each(e)
		return v
	}
	base := len(m.stack)
	defer func() { m.stack = m.stack[:base] }()
	for _, arg := range e.Args {
		if arg != nil {
			v = m.eval(arg)
		}
		if m.stack = append(m.stack, v); m.leaving != 0 {
			return value{}
		}
	}
	return m.apply(e, slices.Clip(m.stack[base:]))
}

func truth(b bool) value {
	if b {
		return value{n: 1}
	}
	return value{}
}

// apply carries out an operation whose arguments have all been evaluated.
func (m *Machine) apply(e *ir.Expr, args []value) value {
	switch e.Op {
	case ir.Binary:
		n, ok := ir.Apply(ctype.Op(e.N), e.Signed, args[0].n, args[1].n)
		if !ok {
			return m.fail(e, ir.DivZero, 0)
		}
		return value{n: n}
	case ir.Wrap:
		return value{n: ir.Extend(args[0].n, e.N, e.Signed)}
	case ir.Fail:
		m.fail(e, ir.Fault(e.N), args[0].n)
		m.failure.message = args[0].s
	case ir.Length:
		return value{n: int64(len(args[0].s))}
	case ir.Compare:
		return value{n: int64(strings.Compare(args[0].s, args[1].s))}
	case ir.Join:
		return m.text(args[0].s + args[1].s)
	case ir.Match:
		if m.patterns == nil {
			m.patterns = map[string]*regexp.Regexp{}
		}
		if m.patterns[e.Text] == nil {
			m.patterns[e.Text] = regexp.MustCompilePOSIX(e.Text)
		}
		return truth(m.patterns[e.Text].MatchString(args[0].s))
	case ir.Ask:
		return m.ask(e, args)
	case ir.Emit:
		m.emit(e, args)
	case ir.Accumulate:
		n := len(e.Agg.Keys)
		words := make([]int64, len(e.Agg.Words))
		for i := range words {
			words[i] = args[n+1+i].n
		}
		if keys := m.tuple(e, args[:n]); m.leaving == 0 {
			m.Report.Table(e.Agg).Merge(keys, args[n].n, words)
		}
	case ir.Peek, ir.Poke, ir.Copy, ir.StringAt, ir.CopyOut, ir.Alloc:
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
	case ir.Globals:
		region = m.Globals[:m.Program.GlobalSize]
	case ir.Locals:
		region = m.locals
	case ir.Firing:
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

func (m *Machine) read(e *ir.Expr, addr, size int64) []byte {
	p := make([]byte, size)
	if size > 0 && m.Read(uint64(addr), p) != nil {
		m.fail(e, ir.BadAddr, addr)
	}
	return p
}

func (m *Machine) access(e *ir.Expr, args []value) value {
	a := args[0].n
	switch e.Op {
	case ir.Peek:
		return value{n: int64(ctype.Uint(m.read(e, a, e.N), false))}
	case ir.Alloc:
		used := int64(len(m.locals)) - m.body.Locals
		if room := m.Program.Options.Number("scratchsize") - used; room < 0 || uint64(a) > uint64(room) {
			return m.fail(e, ir.NoScratch, 0)
		}
		m.locals = append(m.locals, make([]byte, ir.Align(a+1))...)
		return value{n: ir.Locals + m.body.Locals + used}
	case ir.StringAt:
		most := int(min(uint64(args[1].n), uint64(m.Program.Options.Number("strsize"))))
		s, err := target.CString(m, uint64(a), most)
		if err != nil || len(s) < most && m.Read(uint64(a)+uint64(len(s)), make([]byte, 1)) != nil && m.own(a, 1) == nil {
			return m.fail(e, ir.BadAddr, a)
		}
		return value{s: string(s)}
	}
	data := binary.LittleEndian.AppendUint64(nil, uint64(args[1].n))
	switch {
	case e.Op == ir.Poke:
		data = data[:e.N]
	case uint64(args[2].n) > uint64(e.N):
		return m.fail(e, ir.BadSize, args[2].n)
	case e.Op == ir.Copy && m.own(a, args[2].n) == nil:
		return m.fail(e, ir.BadAddr, a)
	default:
		data = m.read(e, args[1].n, args[2].n)
	}
	switch room := m.own(a, int64(len(data))); {
	case m.leaving != 0:
	case e.Op == ir.CopyOut && m.context.Write(uint64(a), data) != nil, e.Op != ir.CopyOut && room == nil:
		m.fail(e, ir.BadAddr, a)
	case e.Op != ir.CopyOut:
		copy(room, data)
	}
	return value{}
}

// encode appends a value in the form of a slot.
func (m *Machine) encode(e *ir.Expr, to []byte, s ir.Slot, v value) []byte {
	end := int64(len(to)) + s.Size
	switch s.Kind {
	case ir.Integer:
		return binary.LittleEndian.AppendUint64(to, uint64(v.n))
	case ir.String:
		to = append(to, v.s...)
	default:
		size, _ := s.Type.Sizeof()
		to = append(to, m.read(e, v.n, size)...)
	}
	return append(to, make([]byte, end-int64(len(to)))...)
}

func (m *Machine) decode(s ir.Slot, data []byte) value {
	if s.Kind == ir.String {
		text, _, _ := bytes.Cut(data[:min(int64(len(data)), m.Program.Options.Number("strsize"))], []byte{0})
		return value{s: string(text)}
	}
	return value{n: int64(binary.LittleEndian.Uint64(data))}
}

func (m *Machine) emit(e *ir.Expr, args []value) {
	data := binary.LittleEndian.AppendUint64(nil, uint64(e.Action.ID))
	for i, s := range e.Action.Slots {
		if s.Kind == ir.String {
			s.Size = ir.Align(int64(len(args[i].s) + 1))
		}
		data = m.encode(e, data, s, args[i])
	}
	if m.leaving != 0 {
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
	for i, s := range e.Agg.Keys {
		if keys[i] = (report.Value{Slot: s, N: args[i].n, S: args[i].s}); s.Kind > ir.String {
			keys[i] = m.Report.Decode(s, m.encode(e, nil, s, args[i]))
		}
	}
	return keys
}
