package unwind

import (
	"bytes"
	"encoding/binary"

	"github.com/cqct/cqct/internal/arch"
)

// ByPrologue returns the rows that may hold in x86 code with no call-frame information, the likeliest first.
// If the function's start is known, ran is its first instructions, as far as they have been run. Next is those to come.
func ByPrologue(a *arch.Arch, ran, next []byte, known, interrupted bool) (rows []*Row) {
	word, fp, wide, numbers := int64(a.ABI.Ptr), 6, "\x48", []int{0, 2, 1, 3, 7, 6, 4, 5}
	if a == arch.I386 {
		fp, wide, numbers = 5, "", []int{0, 1, 2, 3, 4, 5, 6, 7}
	}
	// What generated code does with the other registers is not known.
	row := func(register int, offset int64, saved map[int]int64) *Row {
		r := AtCall(a)
		r.CFARule.Register, r.CFARule.Offset = register, offset
		for n := range a.PC {
			if at, ok := saved[n]; ok {
				r.rules[n] = Rule{Kind: AtOffset, Offset: -at}
			} else if n != fp && n != a.SP {
				r.rules[n] = Rule{}
			}
		}
		return r
	}
	takes := func(code *[]byte, prefixes ...string) bool {
		for _, prefix := range prefixes {
			if rest, ok := bytes.CutPrefix(*code, []byte(prefix)); ok {
				*code = rest
				return true
			}
		}
		return false
	}
	setsFrame, framed := []string{wide + "\x89\xe5", wide + "\x8b\xec"}, map[int]int64{fp: 2 * word}
	switch {
	case !interrupted:
	case takes(&next, "\xc3", "\xc2"):
		return []*Row{AtCall(a)}
	case takes(&next, setsFrame...):
		rows = append(rows, row(a.SP, 2*word, framed))
	case !known && takes(&next, "\x55"):
		rows = append(rows, AtCall(a))
	}
	depth, saved := word, map[int]int64{}
	for takes(&ran, "\xf3\x0f\x1e\xfa"); known; {
		switch {
		case len(ran) > 0 && ran[0]&^7 == 0x50: // push
			depth += word
			saved[numbers[ran[0]&7]], ran = depth, ran[1:]
		case len(ran) > 1 && wide != "" && ran[0] == 0x41 && ran[1]&^7 == 0x50:
			depth += word
			saved[8+int(ran[1]&7)], ran = depth, ran[2:]
		case saved[fp] != 0 && takes(&ran, setsFrame...):
			return append(rows, row(fp, depth, saved))
		case len(ran) > 2+len(wide) && takes(&ran, wide+"\x83\xec"): // sub
			depth, ran = depth+int64(int8(ran[0])), ran[1:]
		case len(ran) > 5+len(wide) && takes(&ran, wide+"\x81\xec"):
			depth, ran = depth+int64(int32(binary.LittleEndian.Uint32(ran))), ran[4:]
		default:
			rows, known = append(rows, row(a.SP, depth, saved)), false
		}
	}
	return append(rows, row(fp, 2*word, framed))
}
