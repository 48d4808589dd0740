package interp

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/lang/value"
)

// A RecordRole is what one of a record type's procedures does.
type RecordRole int

// The roles. The last two take a descriptor, and have no type of their own.
const (
	Constructor    RecordRole = iota
	Predicate                 // tells whether its argument is of the type
	Declarer                  // returns the descriptor of a new type like it
	GetConstructor            // returns the Constructor
	GetPredicate              // returns the Predicate
)

// A recordProc is all that there is to know of such a procedure, so that Pack can send it.
type recordProc struct {
	role RecordRole
	rt   *value.RecordType
}

// RecordProc returns a procedure of a record type.
func RecordProc(role RecordRole, rt *value.RecordType) Value {
	n := &native{Proc: value.Proc{Header: value.Header{Kind: value.KNative}, Captures: true}, record: &recordProc{role, rt}}
	switch role {
	case Constructor:
		if rt.Make.IsNil() {
			rt.Make = n.Value()
		}
		n.Name, n.run = rt.Name, func(c *Call) (Value, error) {
			if len(c.Args) > len(rt.Fields) {
				return value.Nil, errors.New("too many values for record type")
			}
			return value.NewRecord(rt.Instance.Record, c.Args...).Value(), nil
		}
		return rt.Make
	case Predicate:
		n.Name, n.run = "is"+rt.Name, func(c *Call) (Value, error) { return c.Bool(c.Arg(0).RecordType() == rt), nil }
	case Declarer:
		n.Name, n.run = "rec", func(c *Call) (Value, error) { return c.NewRecordType(rt.Name, fieldNames(rt)...).Value(), nil }
	default:
		n.Name, n.run = "rec", func(c *Call) (Value, error) {
			return RecordProc(role-GetConstructor, c.Args[0].Host().(*value.RecordType)), nil
		}
	}
	return n.Value()
}

func fieldNames(rt *value.RecordType) (names []string) {
	for _, field := range rt.Fields {
		names = append(names, field.Cid().Name)
	}
	return names
}

// sharedRecordType returns the type that stands here for those with a name and fields in other interpreters.
// A type that has been sent, own, does so; records that come back are then of it again.
func (m *Interp) sharedRecordType(name string, fields []string, own *value.RecordType) *value.RecordType {
	key := fmt.Sprint(name, fields)
	if m.recordTypes == nil {
		m.recordTypes = map[string]*value.RecordType{}
	}
	if own != nil {
		m.recordTypes[key] = own
	} else if m.recordTypes[key] == nil {
		m.recordTypes[key] = m.NewRecordType(name, fields...).Private.Host.(*value.RecordType)
	}
	return m.recordTypes[key]
}
