package eval

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/probe/ir"
	"github.com/cqct/cqct/internal/probe/report"
)

// Tables is where associative arrays are kept. A key is its slots, one after another.
type Tables interface {
	// Get returns nil for a row that is not there.
	Get(v *ir.Var, key []byte) []byte
	// Set reports whether there was room.
	Set(v *ir.Var, key, value []byte) bool
	Delete(v *ir.Var, key []byte)
	Keys(v *ir.Var) [][]byte
}

// Maps is Tables in the tracer's own memory.
type Maps map[*ir.Var]map[string][]byte

// Get implements Tables, as do the methods below.
func (t Maps) Get(v *ir.Var, key []byte) []byte { return t[v][string(key)] }

// Set adds or changes a row.
func (t Maps) Set(v *ir.Var, key, value []byte) bool {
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
func (t Maps) Delete(v *ir.Var, key []byte) { delete(t[v], string(key)) }

// Keys lists the rows.
func (t Maps) Keys(v *ir.Var) (keys [][]byte) {
	for key := range maps.Keys(t[v]) {
		keys = append(keys, []byte(key))
	}
	return keys
}

func (m *Machine) key(e *ir.Expr, v *ir.Var, args []value) (key []byte) {
	for i, s := range v.Keys {
		key = m.encode(e, key, s, args[i])
	}
	return key
}

// place returns the bytes of a variable that is no table.
func (m *Machine) place(v *ir.Var) []byte {
	if v.Scope != ir.Self {
		return m.own(v.Address(), v.Size)
	}
	thread := m.context.Thread()
	if more := m.Program.SelfSize - int64(len(m.selves[thread])); more > 0 {
		if m.selves == nil {
			m.selves = map[int][]byte{}
		}
		m.selves[thread] = append(m.selves[thread], make([]byte, more)...)
	}
	return m.selves[thread][v.Offset:][:v.Size]
}

func (m *Machine) load(v *ir.Var, key []byte) []byte {
	if v.Scope != ir.Table {
		return m.place(v)
	} else if data := m.Tables.Get(v, key); data != nil {
		return data
	}
	return make([]byte, v.Size)
}

func (m *Machine) store(e *ir.Expr, v *ir.Var, key []byte, x value) {
	switch data := m.encode(e, nil, v.Slot, x); {
	case m.leaving != 0:
	case v.Scope != ir.Table:
		copy(m.place(v), data)
	case !v.Keeps && slices.Max(data) == 0:
		m.Tables.Delete(v, key)
	case m.Tables.Set(v, key, data):
	case v.Keeps:
		m.fail(e, ir.TupleOverflow, 0)
	default:
		m.lose(ir.DynamicDrop)
	}
}

func (m *Machine) variable(e *ir.Expr, args []value) value {
	if e.Agg != nil || e.Op == ir.Has || e.Op == ir.Delete {
		return m.onRows(e, args)
	}
	v, key, last := e.Var, m.key(e, e.Var, args), value{}
	if len(args) > len(v.Keys) {
		last = args[len(v.Keys)]
	}
	switch {
	case m.leaving != 0:
	case e.Op == ir.Store:
		m.store(e, v, key, last)
	case v.Kind > ir.String:
		copy(m.own(last.n, v.Size), m.load(v, key))
	case e.Op == ir.Load:
		return m.decode(v.Slot, m.load(v, key))
	case v.Scope == ir.Global:
		return value{n: m.Word(v.Offset).Add(last.n) - last.n}
	default:
		old := m.decode(v.Slot, m.load(v, key))
		m.store(e, v, key, value{n: old.n + last.n})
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
	if e.Agg != nil {
		m.Report.Sync()
		for _, r := range m.Report.Table(e.Agg).Rows {
			rows = append(rows, row{keys: r.Keys, stat: r})
		}
		return rows
	}
	for _, key := range m.Tables.Keys(e.Var) {
		r, rest := row{key: key, value: m.decode(e.Var.Slot, m.load(e.Var, key))}, key
		for _, s := range e.Var.Keys {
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
				if e.Args[i] != nil && (value{k.N, k.S}) != args[i] {
					return true
				}
			}
			return false
		})
	case e.Agg != nil:
		m.Report.Sync()
		keys := m.tuple(e, args)
		if r := m.Report.Table(e.Agg).Rows[report.Identity(keys)]; r != nil {
			return []row{{keys: keys, stat: r}}
		}
	default:
		if key := m.key(e, e.Var, args); m.Tables.Get(e.Var, key) != nil {
			return []row{{key: key}}
		}
	}
	return nil
}

func (m *Machine) onRows(e *ir.Expr, args []value) value {
	rows := m.matching(e, args)
	switch {
	case e.Op == ir.Has:
		return truth(len(rows) > 0)
	case e.Op == ir.Delete && e.Agg != nil:
		for _, r := range rows {
			delete(m.Report.Table(e.Agg).Rows, report.Identity(r.keys))
		}
		m.Report.Cleared()
	case e.Op == ir.Delete:
		for _, r := range rows {
			m.Tables.Delete(e.Var, r.key)
		}
	case len(rows) > 0 && e.Text == "hist":
		return value{s: m.Report.Table(e.Agg).Histogram(rows[0].stat)}
	case len(rows) > 0:
		return value{n: m.Report.Table(e.Agg).Value(rows[0].stat, e.Text)}
	case e.Text != "count" && e.Text != "sum":
		m.fail(e, ir.Unknown, 0)
		m.failure.message = "the statistic is empty"
	}
	return value{}
}

// each runs through the rows as they are at its start. Without an order, that of the keys is taken.
func (m *Machine) each(e *ir.Expr) {
	limit, rows := m.eval(e.Args[ir.EachLimit]).n, m.allRows(e)
	by := func(r row) value {
		switch {
		case e.Text == "":
			return value{}
		case e.N > 0:
			return value{r.keys[e.N-1].N, r.keys[e.N-1].S}
		case r.stat != nil:
			return value{n: m.Report.Table(e.Agg).Value(r.stat, cmp.Or(e.Text[1:], "count"))}
		}
		return r.value
	}
	slices.SortFunc(rows, func(a, b row) int {
		x, y := by(a), by(b)
		if e.Text != "" && e.Text[0] == '-' {
			x, y = y, x
		}
		return cmp.Or(cmp.Compare(x.n, y.n), cmp.Compare(x.s, y.s), report.CompareKeys(a.keys, b.keys, 0))
	})
	for _, r := range rows[:min(max(limit, 0), int64(len(rows)))] {
		if m.leaving != 0 {
			return
		}
		for i, k := range r.keys {
			m.store(e, e.Args[ir.EachKeys+i].Var, nil, value{k.N, k.S})
		}
		if v := e.Args[ir.EachValue]; v != nil {
			m.store(e, v.Var, nil, r.value)
		}
		m.eval(e.Args[ir.EachBody])
	}
}
