package show

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// stringClasses are the classes that stand for text, by how their names start, with the paths to their bytes and their length.
var stringClasses = []struct{ name, data, length string }{
	{"std::__cxx11::basic_string<char,", "_M_dataplus._M_p", "_M_string_length"},
	{"std::basic_string_view<char,", "_M_str", "_M_len"},
	{"&str", "data_ptr", "length"},
}

// StringOf returns the first bytes of a string of C++ or Rust, at most limit. It returns false for any other object.
func StringOf(mem target.Memory, o target.Object, limit uint64) (text []byte, ok bool, err error) {
	for _, class := range stringClasses {
		if !strings.HasPrefix(o.Type.Strip().Name, class.name) {
			continue
		}
		data, err := loadMember(mem, o, class.data)
		if err != nil {
			return nil, true, err
		}
		length, err := loadMember(mem, o, class.length)
		if err != nil {
			return nil, true, err
		}
		text = make([]byte, min(length, limit))
		return text, true, mem.Read(data, text)
	}
	return nil, false, nil
}

func loadMember(mem target.Memory, o target.Object, path string) (uint64, error) {
	for name := range strings.SplitSeq(path, ".") {
		f, ok := o.Type.Strip().Field(name)
		if !ok || f.NoOff {
			return 0, fmt.Errorf("%s has no member %s", o.Type, name)
		}
		o.Type, o.Addr = f.Type, o.Addr+uint64(f.Off)
	}
	if !o.Type.Strip().IsScalar() {
		return 0, fmt.Errorf("%s is no number or pointer", path)
	}
	return target.Load(o.In(mem), o.Type.Strip(), o.Addr)
}

// Brief prints an aggregate, or a reference to one, as an argument in a backtrace: a string by its text, and any other as {...}.
func Brief(mem target.Memory, o target.Object) string {
	if t := o.Type.Strip(); t.Kind == ctype.Ptr {
		addr, _ := target.Load(o.In(mem), t, o.Addr) // nothing can be read at 0
		o = target.Object{Type: t.Sub, Addr: addr}
	}
	if text, ok, err := StringOf(mem, o, MaxElements+1); ok && err == nil {
		return Text(text)
	}
	return "{...}"
}
