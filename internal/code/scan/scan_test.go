package scan

import (
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

func TestWaysIn(t *testing.T) {
	const origin = 0x10000
	a := amd64.New(origin)
	table, end, first, second := a.NewLabel(), a.NewLabel(), a.NewLabel(), a.NewLabel()
	top := a.Here()
	a.Lea(amd64.RAX, amd64.Rel(table))
	a.Jmp(amd64.Indexed(amd64.RAX, amd64.RDI, 8, 0))
	a.Bind(first)
	a.Mov(amd64.EAX, amd64.Imm(0xfeeb)) // which holds the bytes of a jump to itself
	a.Bind(second)
	short := a.Here()
	a.Jcc(amd64.Less, top)
	for range 200 {
		a.Nop()
	}
	long := a.Here()
	a.Jmp(top)
	a.Bind(end)
	a.Quad(0)
	a.Bind(table)
	a.Address(first)
	a.Address(second)
	all, err := a.Assemble()
	if err != nil {
		t.Fatal(err)
	}
	code := Code{Addr: origin, Bytes: all[:a.Offset(end)]}

	jumps := code.JumpsTo(origin, code.End())
	if len(jumps) != 2 || jumps[0].Addr != a.Addr(short) || jumps[1].Addr != a.Addr(long) {
		t.Errorf("the jumps are %+v", jumps)
	}
	if got := code.FarTargets(); !slices.Equal(got, []uint64{origin}) {
		t.Errorf("the far targets are %#x", got)
	}
	if !code.Starts(a.Addr(first)) || code.Starts(a.Addr(first)+1) {
		t.Error("the starts of instructions are wrong")
	}
	f, err := NewFunction([]Code{code}, &target.Bytes{Base: origin, Data: all}, []uint64{5, a.Addr(long)})
	if err != nil {
		t.Fatal(err)
	}
	want := []uint64{origin, origin, a.Addr(first), a.Addr(second), a.Addr(long)}
	if got := f.EntriesIn(origin, code.End()); !slices.Equal(got, want) {
		t.Errorf("the entries are %#x, want %#x", got, want)
	}
	code.Bytes = code.Bytes[:3]
	if _, err := NewFunction([]Code{code}, nil, nil); err == nil {
		t.Error("half an instruction was decoded")
	}
}
