package value

import (
	"fmt"

	"github.com/cqct/cqct/internal/target"
)

// A StringReader is memory with its own way of reading up to a NUL.
type StringReader interface {
	ReadString(addr uint64) ([]byte, error)
}

// IsText reports whether v is a string, a char pointer, or a char array that is not in memory.
func (v Value) IsText() bool {
	return v.Kind() == KString || (v.IsPointer() || v.isHeldArray()) && v.Shape().Bare.Sub.IsChar()
}

// Text returns the bytes of a string, or those before the NUL at a char pointer.
func Text(v Value) ([]byte, error) {
	if v.Kind() == KString {
		return v.Str().Bytes, nil
	}
	m := v.Shape().Memory()
	if r, ok := m.(StringReader); ok {
		return r.ReadString(v.N)
	}
	text, err := target.CString(m, v.N, MaxBytes)
	if err == nil && v.isHeldArray() { // the rest may have been optimised out
		if why := m.Read(v.N+uint64(len(text)), make([]byte, 1)); !target.IsFault(why) {
			err = why
		}
	}
	return text, err
}

// Texts returns the Text of each value. What they are goes in the error if one has none.
func Texts(values []Value, what string) (all []string, err error) {
	for _, v := range values {
		if !v.IsText() {
			return nil, fmt.Errorf("%s must be strings, and one is %s", what, v.Describe())
		}
		text, err := Text(v)
		if err != nil {
			return nil, err
		}
		all = append(all, string(text))
	}
	return all, nil
}
