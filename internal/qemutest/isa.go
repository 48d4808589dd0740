package qemutest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
)

// An isa is what a case can run on.
type isa struct {
	name string
	*arch.Arch
	thumb bool

	cpu      string
	elfFlags uint32
	flags    string // the register that has the condition codes, if any
	userBits uint64 // those of its bits that a case may set

	// reset is code that clears what the stub's G packet does not reach. On ARM it is never Thumb.
	reset []byte
	// kernelEntries are the instructions by which code may change its process, which is then not used again.
	kernelEntries []pattern
}

// A pattern is some bits of the little-endian word at any multiple of step.
type pattern struct {
	mask, bits uint32
	step       int
}

func (p pattern) in(code []byte) bool {
	for at := 0; at < len(code); at += p.step {
		if uint32(ctype.Uint(code[at:min(at+4, len(code))], false))&p.mask == p.bits {
			return true
		}
	}
	return false
}

func words(all ...uint32) (code []byte) {
	for _, w := range all {
		code = binary.LittleEndian.AppendUint32(code, w)
	}
	return code
}

func each(n int, word func(i uint32) uint32) (code []byte) {
	for i := range uint32(n) {
		code = append(code, words(word(i))...)
	}
	return code
}

var isas = sync.OnceValue(func() map[string]*isa {
	x86 := isa{cpu: "max", flags: "eflags", userBits: 0xcd5, reset: []byte("\xdb\xe3\xc5\xfc\x77"), // fninit; vzeroall
		kernelEntries: []pattern{{0xffff, 0x050f, 1}, {0xffff, 0x80cd, 1}, {0xffff, 0x340f, 1}}}
	amd64, i386 := x86, x86
	amd64.Arch, i386.Arch = arch.AMD64, arch.I386
	arm := isa{Arch: arch.ARM, cpu: "cortex-a15", elfFlags: 0x05000000, flags: "cpsr", userBits: 0xf80f0000, kernelEntries: []pattern{{0x0f6ff000, 0x0f000000, 4}, {0xff00, 0xdf00, 2}},
		reset: slices.Concat(
			words(0xe3a00000, 0xeee10a10, 0xee0d0f50, 0xf57ff01f),                       // clear fpscr and tpidrurw; clrex
			each(16, func(q uint32) uint32 { return 0xf2800050 | q&7<<13 | q>>3<<22 }))} // vmov.i32 qN, #0
	thumb := arm
	thumb.thumb = true
	all := map[string]*isa{"x86-64": &amd64, "i386": &i386, "arm": &arm, "thumb": &thumb,
		"aarch64": {Arch: arch.ARM64, cpu: "max,sve=off,pauth-impdef=on", flags: "cpsr", userBits: 0xf0000000, kernelEntries: []pattern{{0xffe0001f, 0xd4000001, 4}},
			reset: append(words(0xd51b441f, 0xd51b443f, 0xd51bd05f, 0xd5033f5f), // clear fpcr, fpsr and tpidr_el0; clrex
				each(32, func(v uint32) uint32 { return 0x6f00e400 | v })...)}, // movi vN.2d, #0
		"riscv64": {Arch: arch.RISCV64, cpu: "rv64", elfFlags: 4, kernelEntries: []pattern{{0xffffffff, 0x73, 2}},
			reset: append(words(0x00301073), each(32, func(f uint32) uint32 { return 0xf2000053 | f<<7 })...)}, // fscsr zero; fmv.d.x fN, zero
		"mips64": {Arch: arch.MIPS64, cpu: "MIPS64R2-generic", elfFlags: 0x80000000, kernelEntries: []pattern{{0x3f0000fc, 0x0c000000, 4}}},
	}
	for name, i := range all {
		i.name = name
	}
	return all
})

func findISA(name string) (*isa, error) {
	aliases := map[string]string{"x86_64": "x86-64", "amd64": "x86-64", "x86": "i386", "arm64": "aarch64", "rv64": "riscv64"}
	if i := isas()[cmp.Or(aliases[strings.ToLower(name)], strings.ToLower(name))]; i != nil {
		return i, nil
	}
	if name == "" {
		return nil, suggest.Text(errors.New("it is missing"), "give it, or --isa")
	}
	return nil, fmt.Errorf("%.20q is not one of %s", name, strings.Join(slices.Sorted(maps.Keys(isas())), ", "))
}

// A view is what a name in a case means: some bytes, from the lowest up, of one register or of two together.
type view struct {
	registers    []arch.Register
	offset, size int
}

// view finds a register by any of its usual names.
func (i *isa) view(name string) (view, error) {
	name = strings.TrimLeft(strings.ToLower(name), "$%")
	letters := strings.TrimRight(name, "0123456789")
	n, err := strconv.Atoi(name[len(letters):])
	v, whole := view{}, cmp.Or(otherNames[i.Arch][name], name)
	switch bank := fmt.Sprint(i.Name, " ", letters); {
	case err != nil || n > 31:
	case bank == "aarch64 w":
		whole, v.size = fmt.Sprint("x", n), 4
	case i.Arch == arch.ARM64 && len(letters) == 1 && strings.ContainsAny(letters, "bhsdq"):
		whole, v.size = fmt.Sprint("v", n), 1<<strings.Index("bhsdq", letters)
	case bank == "arm s":
		whole, v.offset, v.size = fmt.Sprint("d", n/2), n%2*4, 4
	case bank == "arm q" && n < 16:
		return view{[]arch.Register{i.Numbered(256 + 2*n), i.Numbered(257 + 2*n)}, 0, 16}, nil
	case bank == "arm r" && n < 16, bank == "riscv64 x", bank == "mips64 r", bank == "mips64 ":
		whole = i.Numbered(n).Name
	case bank == "riscv64 f":
		whole = i.Numbered(i.FromDWARF(32 + n)).Name
	}
	if i.Link == 0 {
		whole, v.offset, v.size = x86View(i.Arch, whole)
	}
	r, ok := i.Register(whole)
	if !ok || r.Size > 16 || r.Number == arch.OrigAX && i.Link == 0 {
		var names []string
		for _, r := range i.Registers {
			names = append(names, r.Name)
		}
		return v, suggest.Name(fmt.Errorf("%s has no register %.20q that a case can use", i.name, name), name, slices.Values(names))
	}
	v.registers, v.size = []arch.Register{r}, cmp.Or(v.size, r.Size)
	return v, nil
}

// namedBits returns the bits that a name for part of the flags stands for, or 0.
func (i *isa) namedBits(name string) uint64 {
	return map[string]uint64{"nzcv": 0xf0000000, "apsr": i.userBits}[strings.TrimLeft(strings.ToLower(name), "$%")]
}

var otherNames = map[*arch.Arch]map[string]string{
	arch.AMD64: {"rflags": "eflags", "flags": "eflags"}, arch.I386: {"flags": "eflags"},
	arch.ARM:     {"fp": "r11", "ip": "r12", "apsr": "cpsr", "nzcv": "cpsr", "flags": "cpsr"},
	arch.ARM64:   {"fp": "x29", "lr": "x30", "nzcv": "cpsr", "pstate": "cpsr", "flags": "cpsr"},
	arch.RISCV64: {"fp": "s0"}, arch.MIPS64: {"fp": "s8"},
}

// x86View finds the register of which a name such as eax, ah or r8d is a part.
func x86View(a *arch.Arch, name string) (whole string, offset, size int) {
	if name == "eflags" {
		return name, 0, 4
	}
	for _, r := range a.Registers[:2*a.ABI.Ptr] {
		stem, parts := r.Name[1:], map[string][2]int{r.Name + "d": {0, 4}, r.Name + "w": {0, 2}, r.Name + "b": {0, 1}}
		if stem[0] > '9' {
			parts = map[string][2]int{"e" + stem: {0, 4}, stem: {0, 2}, strings.TrimSuffix(stem, "x") + "l": {0, 1}}
		}
		if strings.HasSuffix(stem, "x") {
			parts[stem[:1]+"h"] = [2]int{1, 1}
		}
		if part, ok := parts[name]; ok {
			return r.Name, part[0], part[1]
		}
	}
	return name, 0, 0
}
