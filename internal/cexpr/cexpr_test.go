package cexpr_test

import (
	"testing"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/value"
)

// On ARM and RISC-V a plain char has no sign, and a signed one still does.
func TestSignedChar(t *testing.T) {
	names := value.NewFixedNames(ctype.NewModel(ctype.ABI{Long: 8, Ptr: 8, UnsignedChar: true}))
	for text, want := range map[string]int64{"(char)200": 200, "(signed char)200": -56, "(int8_t)200": -56, "(uint8_t)200": 200} {
		e, err := cexpr.Compile(text, names)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := e.Value(nil); int64(got) != want || err != nil {
			t.Errorf("%s is %d (%v), not %d", text, int64(got), err, want)
		}
	}
}

// Two comparisons are not the arguments of a template.
func TestComparisons(t *testing.T) {
	e, err := cexpr.Compile("false<true && true>.5", value.NewFixedNames(ctype.NewModel(ctype.ABI{Long: 8, Ptr: 8})))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := e.Value(nil); got != 1 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
}
