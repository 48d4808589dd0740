package cqct

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/value"
)

// A Value is anything that a script handles. The zero Value is nil.
type Value struct {
	in *Interp
	v  value.Value
}

// IsNil reports whether v is nil.
func (v Value) IsNil() bool { return v.in == nil || v.v.IsNil() }

func (v Value) not(kind string) error { return fmt.Errorf("%s is not %s", v, kind) }

// Int returns an integer or a pointer. An unsigned one of 64 bits keeps its bits.
func (v Value) Int() (int64, error) {
	if v.IsNil() || !v.v.IsInt() {
		return 0, v.not("an integer")
	}
	return int64(v.v.N), nil
}

// Float returns a float or a double.
func (v Value) Float() (float64, error) {
	if v.IsNil() || v.v.Kind() != value.KCvalue || !v.v.Shape().Rep.IsFloat() {
		return 0, v.not("a floating-point number")
	}
	return v.v.Float(), nil
}

// Text returns a string, or the one that a char pointer points at.
func (v Value) Text() (string, error) {
	if v.IsNil() || !v.v.IsText() {
		return "", v.not("a string")
	}
	text, err := value.Text(v.v)
	return string(text), err
}

// List returns the items of a list or a vector.
func (v Value) List() ([]Value, error) {
	if v.IsNil() || v.v.Kind() != value.KList && v.v.Kind() != value.KVector {
		return nil, v.not("a list")
	}
	return v.in.exportValues(v.v.List().Items), nil
}

// String returns v as the built-in show prints it.
func (v Value) String() string {
	if v.IsNil() {
		return "nil"
	}
	text, err := format.Show(v.in.m, v.v, format.DefaultFollow)
	if err != nil {
		return "<" + err.Error() + ">"
	}
	return text
}

func (in *Interp) exportValues(items []value.Value) []Value {
	all := make([]Value, len(items))
	for i, item := range items {
		all[i] = Value{in, item}
	}
	return all
}

func (in *Interp) importValue(x any) (_ value.Value, err error) {
	switch x := x.(type) {
	case nil:
		return value.Nil, nil
	case bool:
		return in.m.Bool(x), nil
	case int:
		if x == int(int32(x)) {
			return in.m.Int(x), nil
		}
		return in.m.Long(int64(x)), nil
	case int64:
		return in.m.Long(x), nil
	case uint64:
		return in.m.ULong(x), nil
	case float64:
		return in.m.Double(x), nil
	case string:
		return value.String(x), nil
	case []byte:
		return value.String(string(x)), nil
	case Value:
		if x.IsNil() {
			return value.Nil, nil
		} else if x.in != in {
			return value.Nil, errors.New("the value belongs to another interpreter")
		}
		return x.v, nil
	case []any:
		items := make([]value.Value, len(x))
		for i := 0; i < len(x) && err == nil; i++ {
			items[i], err = in.importValue(x[i])
		}
		return value.ListOf(items...), err
	}
	return value.Nil, fmt.Errorf("a script cannot be given a %T", x)
}
