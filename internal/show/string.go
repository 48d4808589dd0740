package show

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

// StringOf returns the first bytes of a string of C++ or Rust, at most limit. It returns false for any other object.
func StringOf(mem target.Memory, model *ctype.Model, o target.Object, limit uint64) (text []byte, ok bool, err error) {
	l := stdlib.Of(o.Type, model)
	if l == nil || l.Kind != stdlib.Text {
		return nil, false, nil
	}
	text, err = l.Text(mem, o, limit)
	return text, true, err
}

// Brief prints an aggregate, or a reference to one, as an argument in a backtrace: a string by its text, and any other as {...}.
func Brief(mem target.Memory, model *ctype.Model, o target.Object) string {
	if t := o.Type.Strip(); t.Kind == ctype.Ptr {
		addr, _ := target.Load(o.In(mem), t, o.Addr) // nothing can be read at 0
		o = target.Object{Type: t.Sub, Addr: addr}
	}
	if text, ok, err := StringOf(mem, model, o, MaxElements+1); ok && err == nil {
		return Text(text)
	}
	return "{...}"
}
