package disasm

import (
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
)

// A form is one line of a table: an instruction's bits from the highest down, a tab, and its text.
// A letter among the bits belongs to the field of that name, and "d5" is five of them.
//
// In the text, <VERB:FIELDS> is the number made by joining some fields and literal bits, written as:
//
//	u, s     unsigned, signed
//	size     one more
//	span     the count of bits, from the highest in the upper byte to the lowest in the lower
//	r        a general register
//	t        a branch's target, of which it is the signed distance from the instruction + 4
//	a|b|c    the word at that place; the form does not apply if that is "?" or absent
//
// An instruction set may have more verbs. The first form that applies is used.
type form struct {
	mask, want uint32
	bits, text string
}

var operand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`<[^<>]*>`) })

func parseForms(table string) (forms []form) {
	repeated := regexp.MustCompile(`[a-zA-Z][2-9]`)
	for line := range strings.Lines(strings.TrimSpace(table)) {
		pattern, text, _ := strings.Cut(strings.TrimSpace(line), "\t")
		pattern = repeated.ReplaceAllStringFunc(pattern, func(s string) string { return strings.Repeat(s[:1], int(s[1]-'0')) })
		f := form{bits: strings.ReplaceAll(pattern, " ", ""), text: text}
		for _, c := range f.bits {
			if f.mask, f.want = f.mask<<1, f.want<<1; c <= '1' {
				f.mask, f.want = f.mask|1, f.want|uint32(c-'0')
			}
		}
		forms = append(forms, f)
	}
	return forms
}

// join returns the number that some fields and literal bits make, and its width.
func (f *form) join(word uint32, fields string) (v uint32, width int) {
	for _, name := range fields {
		if name <= '1' {
			v, width = v<<1|uint32(name-'0'), width+1
			continue
		}
		for i, c := range f.bits {
			if c == name {
				v, width = v<<1|word>>(len(f.bits)-1-i)&1, width+1
			}
		}
	}
	return v, width
}

// An instruction is one to be spelt.
type instruction struct {
	*arch.Arch
	word  uint32
	width int
	addr  uint64
}

// spell returns the text of the first form that applies, or "".
func (in instruction) spell(forms []form, more func(in instruction, verb string, v uint32, signed int64) string) string {
	for _, f := range forms {
		if len(f.bits) != in.width || in.word&f.mask != f.want {
			continue
		}
		text := operand().ReplaceAllStringFunc(f.text, func(s string) string {
			verb, fields, _ := strings.Cut(s[1:len(s)-1], ":")
			v, width := f.join(in.word, fields)
			signed := int64(int32(bits.RotateLeft32(v, -width))) >> (32 - width)
			switch words := strings.Split(verb, "|"); {
			case len(words) > 1:
				return append(words, "?")[min(int(v), len(words))]
			case verb == "u":
				return strconv.Itoa(int(v))
			case verb == "s":
				return strconv.Itoa(int(signed))
			case verb == "size":
				return strconv.Itoa(int(v) + 1)
			case verb == "span":
				return strconv.Itoa(int(v>>8) - int(v&0xff) + 1)
			case verb == "r":
				return in.Numbered(int(v)).Name
			case verb == "t":
				return in.target(in.addr + 4 + uint64(signed))
			}
			return more(in, verb, v, signed)
		})
		if !strings.Contains(text, "?") {
			return text
		}
	}
	return ""
}

func (in instruction) target(addr uint64) string {
	return fmt.Sprintf("%#x", addr<<(64-8*in.ABI.Ptr)>>(64-8*in.ABI.Ptr))
}
