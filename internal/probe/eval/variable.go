package eval

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// Tables is where associative arrays are kept. A key is its slots, one after another.
type Tables interface {
	// Get returns nil for a row that is not there.
	Get(v *tracing.Var, key []byte) []byte
	// Set reports whether there was room.
	Set(v *tracing.Var, key, value []byte) bool
	Delete(v *tracing.Var, key []byte)
	Keys(v *tracing.Var) [][]byte
}

// Maps is Tables in the tracer's own memory.
type Maps map[*tracing.Var]map[string][]byte

// Get implements Tables, as do the methods below.
func (t Maps) Get(v *tracing.Var, key []byte) []byte { return t[v][string(key)] }

// Set adds or changes a row.
func (t Maps) Set(v *tracing.Var, key, value []byte) bool {
	if t[v] == nil {
		t[v] = map[string][]byte{}
	}
	if t.Get(v, key) == nil && int64(len(t[v])) >= v.Capacity {
		return false
	}
	t[v][string(key)] = value
	return true
}

// Delete removes a row.
func (t Maps) Delete(v *tracing.Var, key []byte) { delete(t[v], string(key)) }

// Keys lists the rows.
func (t Maps) Keys(v *tracing.Var) (keys [][]byte) {
	for key := range maps.Keys(t[v]) {
		keys = append(keys, []byte(key))
	}
	return keys
}

func (m *Machine) key(e *ir.Expr, v *tracing.Var, args []value) (key []byte) {
	for i, s := range v.Keys {
		key = m.encode(e, key, s, args[i])
	}
	return key
}

// place returns the bytes of a variable that is no table.
func (m *Machine) place(v *tracing.Var) []byte {
	if v.Scope != tracing.Self {
		return m.own(v.Address(), v.Size)
	}
	thread := m.context.Thread()
	if m.Self != nil && thread != 0 {
		if shared := m.Self(thread); v.Offset+v.Size <= int64(len(shared)) {
			return shared[v.Offset:][:v.Size]
		}
	}
	if more := m.Program.SelfSize - int64(len(m.selves[thread])); more > 0 {
		if m.selves == nil {
			m.selves = map[int][]byte{}
		}
		m.selves[thread] = append(m.selves[thread], make([]byte, more)...)
	}
	return m.selves[thread][v.Offset:][:v.Size]
}

func (m *Machine) load(v *tracing.Var, key []byte) []byte {
	if v.Scope != tracing.Table {
		return m.place(v)
	} else if data := m.Tables.Get(v, key); data != nil {
		return data
	}
	return make([]byte, v.Size)
}

func (m *Machine) store(e *ir.Expr, v *tracing.Var, key []byte, x value) {
	switch data := m.encode(e, nil, v.Slot, x); {
	case m.core.Leaving():
	case v.Scope != tracing.Table:
		copy(m.place(v), data)
	case !v.Keeps && slices.Max(data) == 0:
		m.Tables.Delete(v, key)
	case m.Tables.Set(v, key, data):
	case v.Keeps:
		m.core.Fail(e, ir.TupleOverflow, 0)
	default:
		m.lose(tracing.DynamicDrop)
	}
}

func (m *Machine) variable(e *ir.Expr, args []value) value {
	if tracing.AggOf(e) != nil || e.Op == tracing.Has || e.Op == tracing.Delete {
		return m.onRows(e, args)
	}
	v, key, last := tracing.VarOf(e), m.key(e, tracing.VarOf(e), args), value{}
	if len(args) > len(v.Keys) {
		last = args[len(v.Keys)]
	}
	switch {
	case m.core.Leaving():
	case e.Op == tracing.Store:
		m.store(e, v, key, last)
	case v.Kind > tracing.String:
		copy(m.own(last.N, v.Size), m.load(v, key))
	case e.Op == tracing.Load:
		return m.decode(v.Slot, m.load(v, key))
	case v.Scope == tracing.Global:
		return value{N: m.Word(v.Offset).Add(last.N) - last.N}
	default:
		old := m.decode(v.Slot, m.load(v, key))
		m.store(e, v, key, value{N: old.N + last.N})
		return old
	}
	return last
}

// A row is one of an array's or of a statistic's.
type row struct {
	keys  []report.Value
	key   []byte
	value value
	stat  *report.Row
}

func (m *Machine) allRows(e *ir.Expr) (rows []row) {
	if tracing.AggOf(e) != nil {
		m.Report.Sync()
		for _, r := range m.Report.Table(tracing.AggOf(e)).Rows {
			rows = append(rows, row{keys: r.Keys, stat: r})
		}
		return rows
	}
	for _, key := range m.Tables.Keys(tracing.VarOf(e)) {
		r, rest := row{key: key, value: m.decode(tracing.VarOf(e).Slot, m.load(tracing.VarOf(e), key))}, key
		for _, s := range tracing.VarOf(e).Keys {
			r.keys, rest = append(r.keys, m.Report.Decode(s, rest[:s.Size])), rest[s.Size:]
		}
		rows = append(rows, r)
	}
	return rows
}

// matching returns the rows that have the keys, of which some may be wildcards.
func (m *Machine) matching(e *ir.Expr, args []value) []row {
	switch {
	case slices.Contains(e.Args, nil):
		return slices.DeleteFunc(m.allRows(e), func(r row) bool {
			for i, k := range r.keys {
				if e.Args[i] != nil && (value{N: k.N, S: k.S}) != args[i] {
					return true
				}
			}
			return false
		})
	case tracing.AggOf(e) != nil:
		m.Report.Sync()
		keys := m.tuple(e, args)
		if r := m.Report.Table(tracing.AggOf(e)).Rows[report.Identity(keys)]; r != nil {
			return []row{{keys: keys, stat: r}}
		}
	default:
		if key := m.key(e, tracing.VarOf(e), args); m.Tables.Get(tracing.VarOf(e), key) != nil {
			return []row{{key: key}}
		}
	}
	return nil
}

func (m *Machine) onRows(e *ir.Expr, args []value) value {
	rows := m.matching(e, args)
	switch {
	case e.Op == tracing.Has:
		return truth(len(rows) > 0)
	case e.Op == tracing.Delete && tracing.AggOf(e) != nil:
		for _, r := range rows {
			delete(m.Report.Table(tracing.AggOf(e)).Rows, report.Identity(r.keys))
		}
		m.Report.Cleared()
	case e.Op == tracing.Delete:
		for _, r := range rows {
			m.Tables.Delete(tracing.VarOf(e), r.key)
		}
	case len(rows) > 0 && e.Text == "hist":
		return value{S: m.Report.Table(tracing.AggOf(e)).Histogram(rows[0].stat)}
	case len(rows) > 0:
		return value{N: m.Report.Table(tracing.AggOf(e)).Value(rows[0].stat, e.Text)}
	case e.Text != "count" && e.Text != "sum":
		return m.core.Refuse(e, "the statistic is empty")
	}
	return value{}
}

// each runs through the rows as they are at its start. Without an order, that of the keys is taken.
func (m *Machine) each(e *ir.Expr) {
	limit, rows := m.core.Eval(e.Args[tracing.EachLimit]).N, m.allRows(e)
	by := func(r row) value {
		switch {
		case e.Text == "":
			return value{}
		case e.N > 0:
			return value{N: r.keys[e.N-1].N, S: r.keys[e.N-1].S}
		case r.stat != nil:
			return value{N: m.Report.Table(tracing.AggOf(e)).Value(r.stat, cmp.Or(e.Text[1:], "count"))}
		}
		return r.value
	}
	slices.SortFunc(rows, func(a, b row) int {
		x, y := by(a), by(b)
		if e.Text != "" && e.Text[0] == '-' {
			x, y = y, x
		}
		return cmp.Or(cmp.Compare(x.N, y.N), cmp.Compare(x.S, y.S), report.CompareKeys(a.keys, b.keys, 0))
	})
	for _, r := range rows[:min(max(limit, 0), int64(len(rows)))] {
		if m.core.Leaving() {
			return
		}
		for i, k := range r.keys {
			m.store(e, tracing.VarOf(e.Args[tracing.EachKeys+i]), nil, value{N: k.N, S: k.S})
		}
		if v := e.Args[tracing.EachValue]; v != nil {
			m.store(e, tracing.VarOf(v), nil, r.value)
		}
		m.core.Eval(e.Args[tracing.EachBody])
	}
}
