package debuginfo

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/scan"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// A flowGraph is the instructions of an x86 function, numbered, and the ways between them. Its addresses are the file's.
type flowGraph struct {
	code       []scan.Instruction
	mode       int
	index      map[uint64]int
	next, prev [][]int
	entry      int
	pads       []int // where no instruction leads, such as the handlers of exceptions
}

// flowOf returns the graph of a function, or nil if its code cannot be read.
func (m *Module) flowOf(function dwarf.Entry) *flowGraph {
	a := m.program.Arch
	if a != arch.AMD64 && a != arch.I386 {
		return nil
	}
	g := &flowGraph{index: map[uint64]int{}}
	for _, r := range function.Ranges() {
		bytes := m.File.At(r.Low)
		if uint64(len(bytes)) < r.High-r.Low {
			return nil
		}
		part, end := scan.Code{Addr: r.Low, Bytes: bytes[:r.High-r.Low], I386: a == arch.I386}, r.Low
		g.mode = part.Mode()
		for in := range part.Instructions {
			g.index[in.Addr] = len(g.code)
			g.code, end = append(g.code, in), in.End()
		}
		if end != r.High {
			return nil
		}
	}
	pc, _ := function.EntryPC()
	entry, ok := g.index[pc]
	if !ok {
		return nil
	}
	g.entry = entry
	g.connect()
	return g
}

// connect makes the edges. An indirect jump is taken to lead wherever nothing else does.
func (g *flowGraph) connect() {
	g.next, g.prev = make([][]int, len(g.code)), make([][]int, len(g.code))
	link := func(from int, addr uint64) {
		if to, inside := g.index[addr]; inside {
			g.next[from], g.prev[to] = append(g.next[from], to), append(g.prev[to], from)
		}
	}
	var switches []int
	for i, in := range g.code {
		if in.Jumps() {
			link(i, in.Target)
		}
		if in.JumpsIndirect() {
			switches = append(switches, i)
		}
	}
	for i, in := range g.code {
		unreached := g.prev[i] == nil && i != g.entry
		if unreached && in.Pads() {
			continue
		}
		if unreached {
			g.pads = append(g.pads, i)
		}
		if !in.Ends {
			link(i, in.End())
		}
	}
	for _, from := range switches {
		for _, to := range g.pads {
			link(from, g.code[to].Addr)
		}
	}
}

// walk visits, once each, the instructions that can be reached from some. It goes on from those for which visit returns true.
func (g *flowGraph) walk(from []int, visit func(int) bool) {
	seen := make([]bool, len(g.code))
	for work := slices.Clone(from); len(work) > 0; {
		i := work[len(work)-1]
		work = work[:len(work)-1]
		if seen[i] {
			continue
		}
		seen[i] = true
		if visit(i) {
			work = append(work, g.next[i]...)
		}
	}
}

// before returns the instruction before another in its basic block.
func (g *flowGraph) before(i int) (int, bool) {
	return i - 1, i != g.entry && slices.Equal(g.prev[i], []int{i - 1}) && !g.code[i-1].Jumps() && !g.code[i-1].Ends
}

// An effect is what an instruction does that an optimiser must keep in its place.
type effect uint8

const (
	noEffect effect = iota
	stores
	calls
	branches
)

func (g *flowGraph) effect(i int) effect {
	in := g.code[i]
	_, inside := g.index[in.Target]
	switch {
	case in.Flow == x86.Call, in.Flow == x86.CallIndirect, in.Flow == x86.Jump && !inside:
		return calls
	case in.Flow == x86.Branch, in.JumpsIndirect():
		return branches
	case in.Flow != x86.Plain:
		return noEffect
	}
	x, _ := in.Operands(in.Bytes, g.mode)
	_, toMemory := x.Args[0].(x86asm.Mem)
	if toMemory && !slices.Contains(readsFirstOperand, x.Op) {
		return stores
	}
	return noEffect
}

var readsFirstOperand = []x86asm.Op{x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PUSH, x86asm.MUL, x86asm.IMUL, x86asm.DIV, x86asm.IDIV}

// MayBeShared reports whether the instruction here may stand for those of several lines. An optimiser keeps one copy of code that
// ends several paths alike, and gives it one line or none. The paths then meet before it, with no branch in between.
func (p *Place) MayBeShared() bool {
	if !p.Function().Optimised() {
		return false
	}
	g := p.Module.flowOf(p.Function())
	if g == nil {
		return true
	}
	if row, _ := p.Function().Unit.Lines().Of(p.PC - p.Module.Bias); row.Line == 0 {
		return true
	}
	i := g.index[p.PC-p.Module.Bias]
	for range g.code {
		if len(g.prev[i]) != 1 {
			return len(g.prev[i]) > 1
		}
		i = g.prev[i][0]
		if g.effect(i) == branches {
			break
		}
	}
	return false
}

// Lines returns those of a file that the place's unit knows, and for each whether some instruction comes from it.
func (p *Place) Lines(file string) map[int]bool {
	table, coded := p.Function().Unit.Lines(), map[int]bool{}
	rows := table.Rows()
	for i := 1; i < len(rows); i++ {
		if row := rows[i-1]; !row.End && table.File(row.File) == file {
			coded[int(row.Line)] = coded[int(row.Line)] || row.Addr < rows[i].Addr
		}
	}
	return coded
}
