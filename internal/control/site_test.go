package control

import (
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/debuginfo"
)

func siteAt(pc uint64) *site {
	return &site{Site: debuginfo.Site{Place: &debuginfo.Place{PC: pc}}}
}

func TestSiteTable(t *testing.T) {
	a, b, c, elsewhere := siteAt(16), siteAt(16), siteAt(16), siteAt(32)
	table := siteTable{}
	for _, s := range []*site{a, b, elsewhere, c} {
		table.add(s)
	}
	inProgress := table[16]
	table.promote(c)
	if !slices.Equal(table[16], []*site{c, a, b}) {
		t.Error("a promoted site does not come first, with the rest in order")
	}
	if table.remove(a) || table.remove(c) {
		t.Error("the address is called free while it has a site")
	}
	if !table.remove(b) || len(table) != 1 {
		t.Error("the address is kept after its last site has gone")
	}
	if !slices.Equal(inProgress, []*site{a, b, c}) {
		t.Error("the list of a hit in progress has changed")
	}
}

func TestOnlyNamedBreakpointsSurviveExec(t *testing.T) {
	function := &Breakpoint{spec: spec{function: "f"}, counter: &counter{addr: 4096}}
	line := &Breakpoint{spec: spec{file: "a.c", line: 3}}
	address := &Breakpoint{spec: spec{addr: 16}}
	bs := breakpoints{all: []*Breakpoint{function, address, line}, sites: siteTable{}, counters: []*Breakpoint{function}}
	for _, b := range bs.all {
		b.sites = []*site{siteAt(16)}
		bs.sites.add(b.sites[0])
	}
	if named := bs.forgetProgram(); !slices.Equal(named, []*Breakpoint{function, line}) {
		t.Errorf("%d breakpoints survive, want the function's and the line's", len(named))
	}
	if len(bs.sites) != 0 || function.sites != nil || address.sites != nil {
		t.Error("sites of the old program are left")
	}
	if function.counter.addr != 0 {
		t.Error("a counter still has its cell in the old program")
	}
}
