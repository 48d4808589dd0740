package value

// A RecordType is the Host of a record descriptor.
type RecordType struct {
	Name   string
	Fields []Value // cids

	// Make is the constructor, for programs that ask the descriptor for it.
	Make Value

	// Instance is shared by all records of the type, so that a new formatter reaches the existing ones.
	Instance Private
}

// NewRecordType returns the descriptor of a new record type.
func (w *World) NewRecordType(name string, fields ...string) *Table {
	rt := &RecordType{Name: name}
	for _, f := range fields {
		rt.Fields = append(rt.Fields, w.Cid(f))
	}
	rd := NewHandle("rd", nil, rt)
	rd.Set(w.Cid("name"), w.Cid(name))
	rd.Set(w.Cid("fields"), ListOf(rt.Fields...))
	rt.Instance = Private{Name: "record", Record: rd}
	return rd
}

// NewRecord returns a record of the type that rd describes. Fields without a value are nil.
func NewRecord(rd *Table, values ...Value) *Table {
	rt, r := rd.Private.Host.(*RecordType), NewTable()
	r.Private = &rt.Instance
	for i, f := range rt.Fields {
		if i < len(values) {
			r.Set(f, values[i])
		} else {
			r.Set(f, Nil)
		}
	}
	return r
}

// RecordType returns the type of v if it is a record, and otherwise nil.
func (v Value) RecordType() *RecordType {
	if v.Kind() != KTable || v.Table().Private == nil || v.Table().Private.Record == nil {
		return nil
	}
	return v.Table().Private.Record.Private.Host.(*RecordType)
}
