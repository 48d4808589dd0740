package serve

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// A register is one as GDB wants it described.
type register struct {
	feature, name, kind string
	size                int
}

// extended reports whether r is left out of the g packet, to be asked for by itself.
func (r register) extended() bool { return strings.HasPrefix(r.feature, "avx") }

// ours returns the register of which r is the last bytes: all of them, but for an upper half such as ymm0h.
func (r register) ours(a *arch.Arch) (arch.Register, bool) {
	return a.Register(strings.TrimSuffix(r.name, "h"))
}

func series(pattern string, from, to int) (names string) {
	for n := from; n < to; n++ {
		names += fmt.Sprintf(pattern+" ", n)
	}
	return names
}

// layout lists the registers by their numbers. GDB insists on the x87's control registers, which are sent as unavailable.
func layout(a *arch.Arch) (all []register) {
	add := func(feature, kind string, size int, names string) {
		for name := range strings.FieldsSeq(names) {
			all = append(all, register{feature, name, kind, size})
		}
	}
	word, vectors := a.ABI.Ptr, 8
	if a == arch.AMD64 {
		add("core", "int64", word, "rax rbx rcx rdx rsi rdi")
		add("core", "data_ptr", word, "rbp rsp")
		add("core", "int64", word, "r8 r9 r10 r11 r12 r13 r14 r15")
		vectors = 16
	} else {
		add("core", "int32", word, "eax ecx edx ebx")
		add("core", "data_ptr", word, "esp ebp")
		add("core", "int32", word, "esi edi")
	}
	add("core", "code_ptr", word, a.Numbered(a.PC).Name)
	add("core", "int32", 4, "eflags cs ss ds es fs gs")
	add("core", "i387_ext", 10, series("st%d", 0, 8))
	add("core", "int", 4, "fctrl fstat ftag fiseg fioff foseg fooff fop")
	add("sse", "vector", 16, series("xmm%d", 0, vectors))
	add("sse", "int", 4, "mxcsr")
	add("linux", "int", word, a.Numbered(arch.OrigAX).Name)
	add("segments", "int", word, "fs_base gs_base")
	if cpu.X86.HasAVX {
		add("avx", "uint128", 16, series("ymm%dh", 0, vectors))
	}
	if cpu.X86.HasAVX512F && a == arch.AMD64 {
		add("avx512", "uint128", 16, series("xmm%d", 16, 32)+series("ymm%dh", 16, 32))
		add("avx512", "uint64", 8, series("k%d", 0, 8))
		add("avx512", "v2ui128", 32, series("zmm%dh", 0, 32))
	}
	return all
}

var layouts = sync.OnceValue(func() map[*arch.Arch][]register {
	return map[*arch.Arch][]register{arch.AMD64: layout(arch.AMD64), arch.I386: layout(arch.I386)}
})

// describe returns target.xml.
func describe(a *arch.Arch) []byte {
	const vector = `<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/><vector id="v2i" type="int64" count="2"/>` +
		`<union id="vector"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/><field name="v2_int64" type="v2i"/><field name="uint128" type="uint128"/></union>`
	types := map[string]string{"sse": vector, "avx512": `<vector id="v2ui128" type="uint128" count="2"/>`}
	var text bytes.Buffer
	fmt.Fprintf(&text, `<?xml version="1.0"?><target><architecture>%s</architecture><osabi>GNU/Linux</osabi>`, map[*arch.Arch]string{arch.AMD64: "i386:x86-64", arch.I386: "i386"}[a])
	all := layout(a)
	for i, r := range all {
		if i == 0 || all[i-1].feature != r.feature {
			fmt.Fprintf(&text, `<feature name="org.gnu.gdb.i386.%s">%s`, r.feature, types[r.feature])
		}
		if fmt.Fprintf(&text, `<reg name="%s" bitsize="%d" type="%s"/>`, r.name, 8*r.size, r.kind); i+1 == len(all) || all[i+1].feature != r.feature {
			text.WriteString("</feature>")
		}
	}
	return append(text.Bytes(), "</target>"...)
}

// value returns a register of the chosen thread in hexadecimal.
func (s *Server) value(r register) string {
	ours, known := r.ours(s.process.Arch())
	data := make([]byte, r.size)
	regs, err := s.general.Regs()
	if known && err == nil && ours.General() {
		ctype.PutUint(data, regs.Values[ours.Number], false)
	} else if known && err == nil {
		data, err = s.general.(target.WideRegs).WideReg(ours)
	}
	if !known || err != nil {
		return strings.Repeat("xx", r.size)
	}
	return hex.EncodeToString(data[len(data)-r.size:])
}

func (s *Server) setValue(r register, text string) error {
	ours, known := r.ours(s.process.Arch())
	switch data := []byte(unhex(text)); {
	case len(data) != r.size:
		return fmt.Errorf("%s has %d bytes", r.name, r.size)
	case !known || s.value(r) == text:
		return nil
	case ours.General():
		return s.general.(target.RegWriter).SetReg(ours.Number, ctype.Uint(data, false))
	default:
		whole, err := s.general.(target.WideRegs).WideReg(ours)
		if err != nil {
			return err
		}
		return s.general.(target.WideRegWriter).SetWideReg(ours, slices.Concat(whole[:len(whole)-r.size], data))
	}
}

func (s *Server) registers(letter byte, args string) string {
	all := layouts()[s.process.Arch()]
	if number, value, _ := strings.Cut(args, "="); letter == 'p' || letter == 'P' {
		if rsp.Hex(number) >= uint64(len(all)) {
			return "E01"
		}
		all, args = all[rsp.Hex(number):][:1], value
	} else if end := slices.IndexFunc(all, register.extended); end >= 0 {
		all = all[:end]
	}
	var reply strings.Builder
	for _, r := range all {
		switch {
		case letter == 'g' || letter == 'p':
			reply.WriteString(s.value(r))
		case len(args) < 2*r.size || s.setValue(r, args[:2*r.size]) != nil:
			return "E01"
		default:
			args = args[2*r.size:]
		}
	}
	if reply.Len() == 0 {
		return "OK"
	}
	return reply.String()
}
