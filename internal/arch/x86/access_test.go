//go:build linux && amd64

package x86

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// assembled returns some instructions as the assembler encodes them.
func assembled(t *testing.T, lines []string) (all [][]byte) {
	testbed.Need(t, "as")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a.s"), []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, "as", "a.s", "-o", "a.o")
	f, err := elf.Open(filepath.Join(dir, "a.o"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	code, err := f.Section(".text").Data()
	for range lines {
		var in Inst
		if in, err = Decode(code, 0, 64); err != nil {
			t.Fatal(lines[len(all)], err)
		}
		all, code = append(all, code[:in.Len]), code[in.Len:]
	}
	if err != nil || len(code) != 0 {
		t.Fatalf("%d bytes are left: %v", len(code), err)
	}
	return all
}

func (a Access) text() string {
	flag := func(set bool, name string) string { return map[bool]string{true: name}[set] }
	index := flag(a.Index != None, fmt.Sprintf("+r%d*%d", a.Index, a.Scale))
	base := flag(a.Base != None, fmt.Sprint("r", a.Base)) + flag(a.Relative, "rip")
	return fmt.Sprintf("%s%s %d%s at %s%s%s%+d", flag(a.Reads, "r"), flag(a.Writes, "w"), a.Size, flag(a.Counted, "*rcx"), flag(a.InFS, "fs:"), base, index, a.Disp)
}

func TestAccesses(t *testing.T) {
	cases := [][2]string{
		{"mov -8(%rbx),%eax", "r 4 at r3-8"},
		{"movb $1,-300(%r12,%r9,4)", "w 1 at r12+r9*4-300"},
		{"addq $1,16(%rip)", "rw 8 at rip+16"},
		{"cmpw $1,(%rdi)", "r 2 at r7+0"},
		{"lock cmpxchg %ecx,(%rdi)", "rw 4 at r7+0"},
		{"xchg %rax,(%rsi)", "rw 8 at r6+0"},
		{"mov %eax,%fs:-4", "w 4 at fs:-4"},
		{"sete (%rax)", "w 1 at r0+0"},
		{"lea 8(%rax),%rbx", ""},
		{"nopw 0(%rax,%rax,1)", ""},
		{"rep stosq", "w 8*rcx at r7+0"},
		{"rep movsb", "w 1*rcx at r7+0, r 1*rcx at r6+0"},
		{"movsd %xmm0,(%rax)", "w 8 at r0+0"},
		{"movups 32(%rax),%xmm1", "r 16 at r0+32"},
		{"call *8(%rax)", "r 8 at r0+8"},
		{"vmovdqu %ymm0,-32(%r8,%rdx,1)", "w 32 at r8+r2*1-32"},
		{"vpcmpeqb 1(%rdi),%ymm0,%ymm1", "r 32 at r7+1"},
		{"vmovq (%rsi),%xmm0", "r 8 at r6+0"},
		{"vmovd %xmm0,(%rdi)", "w 4 at r7+0"},
		{"vmovsd 8(%rip),%xmm0", "r 8 at rip+8"},
		{"vmovdqu64 %zmm16,-128(%rdi)", "w 64 at r7-128"},
		{"vpcmpeqb 96(%r13),%ymm16,%k0", "r 32 at r13+96"},
		{"vpbroadcastb 3(%rsi),%ymm17", "r 1 at r6+3"},
		{"vpaddd 8(%rax){1to16},%zmm1,%zmm2", "r 4 at r0+8"},
		{"vpxor %ymm0,%ymm0,%ymm0", ""},
		{"vzeroupper", ""},
		{"shlx %eax,(%rdi),%ecx", "r 4 at r7+0"},
		{"vpmovzxbd 16(%rax),%zmm1", "unknown"},
		{"vpgatherdd %ymm2,(%rax,%ymm1,4),%ymm0", "unknown"},
		{"bts %rax,(%rdi)", "unknown"},
		{"movabs %rax,0x1122334455667788", "unknown"},
		{"std", "unknown"},
	}
	var lines []string
	for _, c := range cases {
		lines = append(lines, c[0])
	}
	for i, code := range assembled(t, lines) {
		in, _ := Decode(code, 0, 64)
		accesses, err := in.Accesses(code)
		var got []string
		for _, a := range accesses {
			got = append(got, a.text())
		}
		if err != nil {
			got = []string{"unknown"}
		}
		if strings.Join(got, ", ") != cases[i][1] {
			t.Errorf("%s: got %q, want %q", cases[i][0], got, cases[i][1])
		}
	}
}

func TestThroughRegister(t *testing.T) {
	pairs := []string{
		"mov 9(%rip),%rax", "{disp32} mov 0(%rsi),%rax",
		"lea 9(%rip),%rsi", "{disp32} lea 0(%rdi),%rsi",
		"cmpl $77,9(%rip)", "{disp32} cmpl $77,0(%rsi)",
		"vaddsd 9(%rip),%xmm7,%xmm14", "{disp32} vaddsd 0(%rbp),%xmm7,%xmm14",
		"vpaddb 9(%rip),%zmm1,%zmm2", "{disp32} vpaddb 0(%rsi),%zmm1,%zmm2",
	}
	code := assembled(t, pairs)
	for i := 0; i < len(code); i += 2 {
		in, _ := Decode(code[i], 0, 64)
		if got, _ := in.ThroughRegister(code[i]); string(got) != string(code[i+1]) {
			t.Errorf("%s: got % x, want % x", pairs[i], got, code[i+1])
		}
	}
}
