package bpf

import (
	"fmt"
	"math"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// A function is the main program, a subprogram or the body of a loop, while it is being written.
type function struct {
	name   string
	code   []instruction
	marks  map[label]int
	depth  int     // of calls, from the main program
	leaves []label // those outside it that it leaves
}

type instruction struct {
	asm.Instruction
	to    label
	calls *function
}

// A label is a place in a function.
type label int64

const firstLabel = 1 << 32

func (g *generator) label() label { g.labels++; return g.labels }

func (g *generator) mark(l label) { g.fn.marks[l] = len(g.fn.code) }

func (g *generator) do(all ...asm.Instruction) {
	for _, in := range all {
		g.fn.code = append(g.fn.code, instruction{Instruction: in})
	}
}

// jump adds a jump whose own target is left empty.
func (g *generator) jump(in asm.Instruction, to label) {
	g.fn.code = append(g.fn.code, instruction{Instruction: asm.Instruction{OpCode: in.OpCode, Dst: in.Dst, Src: in.Src, Constant: in.Constant}, to: to})
}

func (g *generator) always(to label) { g.jump(asm.Ja.Label(""), to) }

// when runs body if the register compares so with n.
func (g *generator) when(r asm.Register, op asm.JumpOp, n int64, body func()) {
	opposite := map[asm.JumpOp]asm.JumpOp{asm.JEq: asm.JNE, asm.JNE: asm.JEq, asm.JGT: asm.JLE, asm.JLE: asm.JGT, asm.JSLT: asm.JSGE, asm.JSGE: asm.JSLT}
	end := g.label()
	g.jump(opposite[op].Imm(r, int32(n), ""), end)
	body()
	g.mark(end)
}

func (g *generator) set(r asm.Register, n int64) {
	if n == int64(int32(n)) {
		g.do(asm.Mov.Imm(r, int32(n)))
	} else {
		g.do(asm.LoadImm(r, n, asm.DWord))
	}
}

// point sets r to an offset in the frame.
func (g *generator) point(r asm.Register, offset int64) {
	g.do(asm.Mov.Reg(r, frame), asm.Add.Imm(r, int32(offset)))
}

// near returns a register and a displacement for an offset in the frame. It may use R5.
func (g *generator) near(offset int64) (asm.Register, int16) {
	if offset <= math.MaxInt16 {
		return frame, int16(offset)
	}
	g.point(asm.R5, offset)
	return asm.R5, 0
}

func (g *generator) get(r asm.Register, offset int64) {
	base, displacement := g.near(offset)
	g.do(asm.LoadMem(r, base, displacement, asm.DWord))
}

func (g *generator) put(offset int64, r asm.Register) {
	base, displacement := g.near(offset)
	g.do(asm.StoreMem(base, displacement, r, asm.DWord))
}

// putConstant uses R4.
func (g *generator) putConstant(offset, n int64) {
	g.set(asm.R4, n)
	g.put(offset, asm.R4)
}

// define writes a function, and returns it.
func (g *generator) define(body func()) *function {
	outer := g.fn
	g.fn = &function{name: fmt.Sprint("cqct_", g.label()-firstLabel), marks: map[label]int{}}
	defer func() { g.fn = outer }()
	body()
	return g.fn
}

// refer adds a call of f, or with a register the load of its address.
func (g *generator) refer(f *function, into ...asm.Register) {
	in := asm.Call.Label(f.name)
	if into != nil {
		in = asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: into[0], Src: asm.PseudoFunc, Constant: -1}.WithReference(f.name)
	}
	g.fn.code, g.fn.depth = append(g.fn.code, instruction{Instruction: in, calls: f}), max(g.fn.depth, f.depth+1)
}

// reachable says which instructions can run. The verifier refuses a program that has others.
func (f *function) reachable() []bool {
	live := make([]bool, len(f.code))
	for pending := []int{0}; len(pending) > 0; {
		i := pending[len(pending)-1]
		for pending = pending[:len(pending)-1]; !live[i]; i++ {
			live[i] = true
			in := f.code[i]
			if in.to != 0 {
				pending = append(pending, f.marks[in.to])
			}
			if op := in.OpCode.JumpOp(); in.OpCode.Class().IsJump() && (op == asm.Ja || op == asm.Exit) {
				break
			}
		}
	}
	return live
}

// The kernel's limits.
const maxDepth, maxFunctions = 7, 256

// assemble returns the instructions of main and of what it calls.
func assemble(main *function) (out asm.Instructions, err error) {
	seen := map[*function]bool{main: true}
	for pending := []*function{main}; len(pending) > 0; pending = pending[1:] {
		f := pending[0]
		live, slots := f.reachable(), make([]int, len(f.code)+1)
		for i, in := range f.code {
			if slots[i+1] = slots[i]; live[i] {
				slots[i+1] += int(in.Size() / asm.InstructionSize)
			}
		}
		first := len(out)
		for i, in := range f.code {
			if !live[i] {
				continue
			}
			if distance := slots[f.marks[in.to]] - slots[i+1]; in.to != 0 && distance > math.MaxInt16 {
				return nil, refusal("a probe's clauses are too long for eBPF")
			} else if in.to != 0 {
				in.Offset = int16(distance)
			}
			if out = append(out, in.Instruction); in.calls != nil && !seen[in.calls] {
				seen[in.calls], pending = true, append(pending, in.calls)
			}
		}
		if len(seen) > 1 {
			signature := &btf.Func{Name: f.name, Type: &btf.FuncProto{Return: &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}}, Linkage: btf.StaticFunc}
			out[first] = btf.WithFuncMetadata(out[first].WithSymbol(f.name), signature)
		}
	}
	if main.depth > maxDepth || len(seen) > maxFunctions {
		return nil, refusal("a probe's clauses have too many loops for eBPF, or nest them too deeply")
	}
	return out, nil
}

// atomically returns an atomic operation on a word. The library writes the operation's number only if it is also the constant.
func atomically(op asm.AtomicOp, base, operand asm.Register, offset int16) asm.Instruction {
	in := op.Mem(base, operand, asm.DWord, offset)
	in.Constant = int64(op >> 8)
	return in
}
