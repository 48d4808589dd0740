package amd64

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"
)

var rounds = flag.Int("rounds", 300, "how many random operands each instruction is tried with")

const origin = 0x7000_0000_1000

// notInstructions are the methods that TestAgainstDisassembler leaves to other tests.
var notInstructions = strings.Fields("LoadGS StoreGS Addr Address Align Assemble Bind Bytes Errorf Here Len Lock Long NewLabel Offset Quad Relocated Jrcxz")

// mnemonics has what the disassembler may call a method's instruction, where that is not the method's name.
var mnemonics = map[string]string{
	"Movabs": "MOV", "Movzx": "MOVZX MOV", "Movsx": "MOVSX MOVSXD MOV", "MovToXMM": "MOVD MOVQ", "MovFromXMM": "MOVD MOVQ",
	"MovlpsLoad": "MOVLPS", "MovlpsStore": "MOVLPS", "MovhpsLoad": "MOVHPS", "MovhpsStore": "MOVHPS", "MovupsLoad": "MOVUPS", "MovupsStore": "MOVUPS",
	"Pushf": "PUSHFQ", "Popf": "POPFQ", "Int3": "INT", "RepMovsb": "MOVSB", "RepStosb": "STOSB", "RepCmpsb": "CMPSB",
}

var conditions = strings.Fields("O NO B AE E NE BE A S NS P NP L GE LE G")

func randomOperand(r *rand.Rand, t reflect.Type) reflect.Value {
	size := func() int { return 1 << r.IntN(4) }
	quad := func() Reg { return RAX + Reg(r.IntN(16)) }
	number := func(bits int) int64 { return int64(r.Uint64()) >> (64 - bits + r.IntN(bits)) }
	near := Abs(origin + number(31))
	for {
		m := []Mem{
			At(quad(), 0), At(quad(), int(number(32))), Indexed(quad(), quad(), size(), int(number(9))),
			Indexed(0, quad(), size(), int(number(32))), Rel(near).Plus(r.IntN(9)), FS(int(number(32))), At(quad(), 8).InFS(),
		}[r.IntN(7)]
		all := []any{quad().Sized(size()), CL, m, m.Sized(size()), Imm(number(64)), Imm(number(8)), XMM(r.IntN(16)), Cond(r.IntN(16)), near, r.Uint64()}
		if v := reflect.ValueOf(all[r.IntN(len(all))]); v.Type().AssignableTo(t) {
			return v
		}
	}
}

func theirRegister(r Reg) x86asm.Reg {
	if r == 0 {
		return 0
	}
	first := map[int]x86asm.Reg{1: x86asm.AL, 2: x86asm.AX, 4: x86asm.EAX, 8: x86asm.RAX}[r.Size()]
	if r.Size() == 1 && r.number() >= 4 {
		first += 4 // past AH to BH
	}
	return first + x86asm.Reg(r.number())
}

// sameOperand reports whether the disassembler found the operand that was asked for.
func sameOperand(in x86asm.Inst, got x86asm.Arg, want any) bool {
	end := int64(origin + in.Len)
	switch want := want.(type) {
	case Reg:
		shortened := in.Op == x86asm.MOV && want.Size() == 8 && got == theirRegister(want.Sized(4))
		return got == theirRegister(want) || shortened && zeroExtends(in)
	case XMM:
		return got == x86asm.X0+x86asm.Reg(want)
	case Abs:
		return got == x86asm.Rel(int64(want)-end)
	case uint64:
		return got == x86asm.Imm(want)
	case Imm:
		n, ok := got.(x86asm.Imm)
		spare := 64 - 8*destinationSize(in)
		return ok && int64(n)<<spare == int64(want)<<spare
	case Mem:
		m, ok := got.(x86asm.Mem)
		if !ok || (m.Segment == x86asm.FS) != want.fs {
			return false
		}
		if want.place != nil {
			return m.Base == x86asm.RIP && end+int64(int32(m.Disp)) == int64(want.place.(Abs))+want.disp
		}
		scaled := want.index == 0 || int(m.Scale) == want.scale
		return scaled && m.Base == theirRegister(want.base) && m.Index == theirRegister(want.index) && int64(int32(m.Disp)) == want.disp
	}
	return false
}

// zeroExtends reports whether a mov to 32 bits may stand for one to 64. TestConstants checks the values.
func zeroExtends(in x86asm.Inst) bool { return in.DataSize == 32 }

func destinationSize(in x86asm.Inst) int {
	r, ok := in.Args[0].(x86asm.Reg)
	switch {
	case in.Op == x86asm.PUSH:
		return 8
	case !ok:
		return in.MemBytes
	case r < x86asm.AX:
		return 1
	}
	return in.DataSize / 8
}

// disagreement says how a disassembled instruction differs from the call that made it.
func disagreement(method string, operands []any, in x86asm.Inst) string {
	names := strings.ToUpper(method)
	if other, ok := mnemonics[method]; ok {
		names = other
	}
	if len(operands) > 0 {
		if c, ok := operands[0].(Cond); ok {
			names, operands = strings.TrimSuffix(names, "CC")+conditions[c], operands[1:]
		}
	}
	if !strings.Contains(" "+names+" ", " "+in.Op.String()+" ") {
		return "the operation"
	}
	if in.Op == x86asm.IMUL && in.Args[2] != nil {
		operands = []any{operands[0], operands[0], operands[1]}
	}
	for i, want := range operands {
		if !sameOperand(in, in.Args[i], want) {
			return fmt.Sprint("operand ", i)
		}
		m, inMemory := want.(Mem)
		sized := inMemory && m.size != 0 && reflect.TypeOf(operands[0]) != reflect.TypeFor[XMM]()
		if sized && !impliesSize(method) && in.MemBytes != m.size {
			return "the size"
		}
	}
	return ""
}

// impliesSize reports whether a method's instruction takes no notice of the size of a Mem.
func impliesSize(method string) bool {
	return method == "Lea" || method == "Cvttsd2si" || strings.HasSuffix(method, "Store") || strings.HasSuffix(method, "64") || strings.HasSuffix(method, "mxcsr")
}

// TestAgainstDisassembler calls every method with random operands. What is not refused must be read back the same.
func TestAgainstDisassembler(t *testing.T) {
	for method := range reflect.TypeFor[*Assembler]().Methods() {
		if strings.Contains(" "+strings.Join(notInstructions, " ")+" ", " "+method.Name+" ") {
			continue
		}
		r := rand.New(rand.NewPCG(1, uint64(method.Index)))
		accepted := 0
		for range *rounds {
			a := New(origin)
			args, operands := []reflect.Value{reflect.ValueOf(a)}, []any{}
			for i := 1; i < method.Type.NumIn(); i++ {
				args = append(args, randomOperand(r, method.Type.In(i)))
				operands = append(operands, args[i].Interface())
			}
			method.Func.Call(args)
			code, err := a.Assemble()
			if err != nil {
				continue
			}
			accepted++
			in, err := x86asm.Decode(code, 64)
			if err != nil || in.Len != len(code) {
				t.Fatalf("%s%+v is % x, of which %d bytes are %v: %v", method.Name, operands, code, in.Len, in, err)
			}
			if what := disagreement(method.Name, operands, in); what != "" {
				t.Fatalf("%s%+v is % x, or %v: %s differs", method.Name, operands, code, in, what)
			}
		}
		if accepted < *rounds/20 {
			t.Errorf("%s took only %d of %d sets of operands", method.Name, accepted, *rounds)
		}
	}
}

func TestGS(t *testing.T) {
	const offset = 0x7f0012345678
	a := New(origin)
	a.LoadGS(offset)
	a.StoreGS(offset)
	code, _ := a.Assemble()
	for memory := 1; memory >= 0; memory-- {
		in, err := x86asm.Decode(code, 64)
		if err != nil || in.Op != x86asm.MOV || in.Args[memory] != (x86asm.Mem{Segment: x86asm.GS, Disp: offset}) || in.Args[1-memory] != x86asm.RAX {
			t.Fatalf("% x is %v: %v", code, in, err)
		}
		code = code[in.Len:]
	}
}

func TestConstants(t *testing.T) {
	for n, want := range map[Imm]string{
		0: "mov r9d, 0x0", 1<<32 - 1: "mov r9d, -0x1", 1 << 32: "mov r9, 0x100000000", -1: "mov r9, -0x1", -1<<31 - 1: "mov r9, 0xffffffff7fffffff",
	} {
		a := New(origin)
		a.Mov(R9, n)
		code, _ := a.Assemble()
		in, _ := x86asm.Decode(code, 64)
		if got := x86asm.IntelSyntax(in, 0, nil); got != want {
			t.Errorf("%d: got %s, want %s", n, got, want)
		}
	}
}

// TestLabels has random jumps cross each other and padding, so that lengthening one puts others out of reach.
func TestLabels(t *testing.T) {
	for seed := range uint64(*rounds) {
		r, a := rand.New(rand.NewPCG(2, seed)), New(origin+seed)
		labels := make([]Label, 40)
		for i := range labels {
			labels[i] = a.NewLabel()
		}
		uses := map[Label]Label{}
		for i, l := range labels {
			a.Bytes(make([]byte, r.IntN(30))...)
			if i%8 == 0 {
				a.Align(16)
			}
			a.Bind(l)
			to := labels[min(max(i+r.IntN(17)-8, 0), len(labels)-1)]
			uses[l] = to
			[]func(){
				func() { a.Jmp(to) }, func() { a.Jcc(Less, to) }, func() { a.Call(to) }, func() { a.Cmp(Rel(to).Sized(4), Imm(1000)) },
			}[r.IntN(4)]()
		}
		a.Address(labels[7])
		code, err := a.Assemble()
		if err != nil {
			t.Fatal(err)
		}
		if a.Addr(labels[8])%16 != 0 || binary.LittleEndian.Uint64(code[len(code)-8:]) != a.Addr(labels[7]) {
			t.Fatalf("seed %d: the alignment or the address is wrong", seed)
		}
		for from, to := range uses {
			in, _ := x86asm.Decode(code[a.Offset(from):], 64)
			distance, _ := in.Args[0].(x86asm.Rel)
			if m, ok := in.Args[0].(x86asm.Mem); ok {
				distance = x86asm.Rel(m.Disp)
			}
			if a.Offset(from)+in.Len+int(distance) != a.Offset(to) {
				t.Fatalf("seed %d: %v at %d misses %d", seed, in, a.Offset(from), a.Offset(to))
			}
		}
	}
}

func TestPrefixes(t *testing.T) {
	a := New(origin)
	top := a.Here()
	a.Lock().Xadd(FS(8), R8W)
	a.RepMovsb()
	a.Jrcxz(top)
	code, _ := a.Assemble()
	var got []string
	for len(code) > 0 {
		in, _ := x86asm.Decode(code, 64)
		got, code = append(got, x86asm.IntelSyntax(in, 0, nil)), code[in.Len:]
	}
	if want := "lock xadd word ptr fs:[0x8], r8w; rep movsb byte ptr [rdi], byte ptr [rsi]; jrcxz .-0x10"; strings.Join(got, "; ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestErrors(t *testing.T) {
	for want, emit := range map[string]func(*Assembler){
		"8 bytes and the other 4": func(a *Assembler) { a.Mov(RAX, ECX) },
		"size of the operand":     func(a *Assembler) { a.Inc(At(RAX, 0)) },
		"must be a register":      func(a *Assembler) { a.Add(At(RAX, 0), At(RCX, 0)) },
		"does not fit":            func(a *Assembler) { a.And(RAX, Imm(1<<31)) },
		"cannot be an index":      func(a *Assembler) { a.Lea(RAX, Indexed(RAX, RSP, 1, 0)) },
		"not bound":               func(a *Assembler) { a.Jmp(a.NewLabel()) },
		"bound twice":             func(a *Assembler) { a.Bind(a.Here()) },
		"jrcxz cannot jump": func(a *Assembler) {
			top := a.Here()
			a.Bytes(make([]byte, 127)...)
			a.Jrcxz(top)
		},
	} {
		a := New(origin)
		emit(a)
		if _, err := a.Assemble(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	a := New(origin)
	a.Call(Abs(0x1000))
	if _, err := a.Assemble(); !errors.Is(err, ErrFar) {
		t.Errorf("a distant call: got %v", err)
	}
}
