package control

import "testing"

func TestParseSpec(t *testing.T) {
	for where, want := range map[string]spec{
		" enqueue ":      {text: "enqueue", function: "enqueue"},
		"ns::f if n > 2": {text: "ns::f", function: "ns::f", condition: "n > 2"},
		"dir/a.c:42":     {text: "dir/a.c:42", file: "dir/a.c", line: 42},
		"*0x10 if(n)":    {text: "*0x10", addr: 16, condition: "(n)"},
		"4096":           {text: "4096", addr: 4096},
	} {
		if got, err := parseSpec(where); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", where, got, err, want)
		}
	}
	for _, where := range []string{"", "f if", "*main", "12ab"} {
		if _, err := parseSpec(where); err == nil {
			t.Errorf("%q is accepted", where)
		}
	}
}
