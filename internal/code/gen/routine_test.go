package gen

import (
	"testing"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
)

func TestRefusals(t *testing.T) {
	long, deep := ir.Reg(0), ir.Reg(0)
	for range 100 {
		long = ir.Sequence(long, long) // 2^100 parts, were they all visited
		deep = ir.Calc(ctype.Sub, false, ir.Reg(1), deep)
	}
	for want, e := range map[string]*ir.Expr{
		"the expression is too long":          long,
		"the expression is nested too deeply": deep,
		"a filter cannot write to memory":     {Op: ir.Poke, N: 8, Args: []*ir.Expr{ir.Reg(0), ir.Int(0)}},
		"a filter cannot catch a fault":       {Op: ir.Try, Args: []*ir.Expr{ir.Reg(0), ir.Int(0)}},
		"a value is in register 49":           ir.Reg(49),
		"a local is used outside its Let":     new(ir.Local).Get(),
		"a Leave is outside its Block":        {Op: ir.Leave, N: 1},
		"a string has no code":                ir.Text("s"),
	} {
		a := x.New(0)
		Write(a, Options{}, func(g *Generator) { g.Value(e) })
		if _, err := a.Assemble(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
