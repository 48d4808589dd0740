package x86

import (
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// A Source is where some of a stored value comes from.
type Source struct {
	PC     uint64 // of the instruction that computes it, or 0 if it is the contents of a register or of memory
	Global uint64 // the address of that memory, if it is fixed
}

// A symbol is a value in a run of instructions. Two with the same name are equal.
type symbol struct {
	name    string
	sources map[string]Source
}

// A block is the values of the registers in a run of instructions with no jump or call.
type block map[Set]symbol

// Sources returns those of the value that is stored by the last instruction of some 64-bit code, which is at addr.
// What the store overwrites is not among them. It looks back only as far as a jump or a call, and returns false if it cannot tell.
func Sources(code []byte, addr uint64) (sources []Source, ok bool) {
	b := block{}
	for len(code) > 0 {
		in, err := Decode(code, addr, 64)
		if err != nil {
			return nil, false
		}
		x, known := in.Operands(code, 64)
		reads, writes, understood := Uses(code, 64)
		known = known && understood
		switch {
		case in.Len == len(code) && known:
			return b.stored(x, addr)
		case in.Flow == Nop:
		case !known || in.Flow != Plain || in.Ends || in.Kernel || in.Repeats:
			clear(b)
		default:
			b.execute(x, addr, reads, writes)
		}
		code, addr = code[in.Len:], addr+uint64(in.Len)
	}
	return nil, false
}

func (b block) register(r Set) symbol {
	if s, set := b[r]; set {
		return s
	}
	name := fmt.Sprint("r", r)
	return symbol{name, map[string]Source{name: {}}}
}

// operand returns the value of one that the instruction at pc reads.
func (b block) operand(x x86asm.Inst, arg x86asm.Arg, pc uint64) symbol {
	switch arg := arg.(type) {
	case x86asm.Reg:
		return b.register(setOf(arg))
	case x86asm.Mem:
		if arg.Base == x86asm.RIP {
			global := pc + uint64(x.Len) + uint64(int32(arg.Disp))
			name := fmt.Sprintf("[%#x]", global)
			return symbol{name, map[string]Source{name: {Global: global}}}
		}
		name := fmt.Sprintf("[%s+%s*%d+%d]", b.register(setOf(arg.Base)).name, b.register(setOf(arg.Index)).name, arg.Scale, arg.Disp)
		return symbol{name, map[string]Source{name: {}}}
	}
	return symbol{name: fmt.Sprint(arg)}
}

// inputs returns the values from which an instruction computes its result.
func (b block) inputs(x x86asm.Inst, pc uint64, reads Set) (inputs []symbol) {
	var addressing, operands Set
	for _, arg := range x.Args {
		switch arg := arg.(type) {
		case x86asm.Reg:
			operands |= setOf(arg)
		case x86asm.Mem:
			if x.Op == x86asm.LEA {
				inputs = append(inputs, symbol{name: b.operand(x, arg, pc).name})
				continue
			}
			addressing |= setOf(arg.Base) | setOf(arg.Index)
			inputs = append(inputs, b.operand(x, arg, pc))
		case x86asm.Imm:
			inputs = append(inputs, b.operand(x, arg, pc))
		}
	}
	loaded := slices.Contains([]x86asm.Op{x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD}, x.Op)
	if first, isRegister := x.Args[0].(x86asm.Reg); loaded && isRegister && addressing != 0 {
		operands &^= setOf(first)
	}
	for rest := reads &^ (addressing &^ operands); rest != 0; rest &= rest - 1 {
		inputs = append(inputs, b.register(rest&-rest))
	}
	return inputs
}

func (b block) execute(x x86asm.Inst, pc uint64, reads, writes Set) {
	const longName = 512
	inputs := b.inputs(x, pc, reads)
	result := symbol{x.Op.String() + "(", map[string]Source{fmt.Sprint(pc): {PC: pc}}}
	for _, input := range inputs {
		result.name += input.name + ","
		for name, source := range input.sources {
			result.sources[name] = source
		}
	}
	result.name += ")"
	if x.Op == x86asm.MOV && len(inputs) == 1 {
		result.name = inputs[0].name
	}
	if len(result.name) > longName {
		result.name = fmt.Sprint("@", pc)
	}
	if x.Op == x86asm.POP || x.Op >= x86asm.SETA && x.Op <= x86asm.SETS { // the stack and the flags are not followed
		result.sources["unknown"] = Source{}
	}
	for rest := writes; rest != 0; rest &= rest - 1 {
		b[rest&-rest] = result
	}
}

// stored returns the sources of what an instruction stores.
func (b block) stored(x x86asm.Inst, pc uint64) (sources []Source, ok bool) {
	if _, stores := x.Args[0].(x86asm.Mem); !stores {
		return nil, false
	}
	overwritten := b.operand(x, x.Args[0], pc).name
	for _, arg := range x.Args[1:] {
		for name, source := range b.operand(x, arg, pc).sources {
			if name != overwritten {
				sources = append(sources, source)
			}
		}
	}
	return sources, true
}
