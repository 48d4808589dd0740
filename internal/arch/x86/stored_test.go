package x86

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestSources(t *testing.T) {
	for _, test := range []struct {
		name, code string
		variables  int // among the sources
	}{
		{"p->n = 3", "488b45f8 c7400803000000", 0},
		{"p->n += 3, with p loaded twice", "488b45f8 8b4008 8d5003 488b45f8 895008", 0},
		{"q->n = p->n + 3", "488b45f8 8b4008 8d5003 488b45f0 895008", 1},
		{"p->n += amount", "488b45f8 8b55ec 015008", 1},
		{"p->n = a register", "897708", 1},
		{"p->n = 0, by xor", "31f6 897708", 0},
		{"p->n = f()", "31c0 e800000000 894308", 1},
		{"global++", "8b0510000000 83c001 890507000000", 0},
		{"p = p->next", "488b45f8 488b00 488945f8", 1},
	} {
		code, err := hex.DecodeString(strings.ReplaceAll(test.code, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		sources, ok := Sources(code, 0x1000)
		variables := 0
		for _, s := range sources {
			if s.PC == 0 {
				variables++
			}
		}
		if !ok || variables != test.variables {
			t.Errorf("%s: %d variables among %v (%v), want %d", test.name, variables, sources, ok, test.variables)
		}
	}
}
