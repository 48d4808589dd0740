package disasm

import (
	"fmt"
	"math/bits"
	"strings"
	"sync"
)

func thumbVerb(in instruction, verb string, v uint32, signed int64) string {
	switch verb {
	case "o": // an offset, after a bit that says that it is added
		return thumbOffset(v, signed < 0)
	case "list":
		var names []string
		for ; v != 0; v &= v - 1 {
			names = append(names, in.Numbered(bits.TrailingZeros32(v)).Name)
		}
		return "{" + strings.Join(names, ", ") + "}"
	case "back": // ldm moves its base, unless it loads that
		return strings.Repeat("!", int(^v>>(v>>8)&1))
	case "cond":
		return strings.Fields("eq ne hs lo mi pl vs vc hi ls ge lt gt le ? ?")[v]
	case "then":
		if v&15 == 0 {
			return "?"
		}
		text := ""
		for bit := 3; bit > bits.TrailingZeros32(v); bit-- {
			text += string("te"[(v>>bit^v>>4)&1])
		}
		return text
	case "shift":
		return thumbShift(v>>2, v&3)
	case "constant":
		if v < 0x400 {
			return fmt.Sprint(v & 0xff * []uint32{1, 0x00010001, 0x01000100, 0x01010101}[v>>8])
		}
		return fmt.Sprint(bits.RotateLeft32(0x80|v&0x7f, -int(v>>7)))
	case "arm": // a far target in ARM code
		in.addr &^= 3
	}
	if signed >= 0 { // in a far one, the two bits after a clear sign are stored inverted
		signed ^= 3 << 22
	}
	return in.target(in.addr + 4 + uint64(signed))
}

func thumbOffset(v uint32, added bool) string {
	if !added {
		return fmt.Sprint(", #-", v)
	}
	if v &^= 1 << (bits.Len32(v) - 1); v == 0 {
		return ""
	}
	return fmt.Sprint(", #", v)
}

func thumbShift(by, kind uint32) string {
	if by == 0 {
		return []string{"", ", lsr #32", ", asr #32", ", rrx"}[kind]
	}
	return fmt.Sprintf(", %s #%d", []string{"lsl", "lsr", "asr", "ror"}[kind], by)
}

// thumbForms is the integer instructions of ARMv7, each as it would be outside an IT block.
var thumbForms = sync.OnceValue(func() []form {
	return parseForms(`
0000000000 mmm ddd	movs <r:d>, <r:m>
00011 0c mmm nnn ddd	<adds|subs:c> <r:d>, <r:n>, <r:m>
00011 1c iii nnn ddd	<adds|subs:c> <r:d>, <r:n>, #<u:i>
000cc 00000 mmm ddd	<?|lsrs|asrs:c> <r:d>, <r:m>, #32
000cc i5 mmm ddd	<lsls|lsrs|asrs:c> <r:d>, <r:m>, #<u:i>
001cc ddd i8	<movs|cmp|adds|subs:c> <r:d>, #<u:i>
010000 1001 mmm ddd	rsbs <r:d>, <r:m>, #0
010000 1101 mmm ddd	muls <r:d>, <r:m>, <r:d>
010000 c4 mmm ddd	<ands|eors|lsls|lsrs|asrs|adcs|sbcs|rors|tst|?|cmp|cmn|orrs|?|bics|mvns:c> <r:d>, <r:m>
010001 11 l m4 000	b<|l:l>x <r:m>
010001 cc D m4 ddd	<add|cmp|mov:c> <r:Dd>, <r:m>
01001 ttt i8	ldr <r:t>, [pc<o:1i00>]
0101 ccc mmm nnn ttt	<str|strh|strb|ldrsb|ldr|ldrh|ldrb|ldrsh:c> <r:t>, [<r:n>, <r:m>]
0110l i5 nnn ttt	<str|ldr:l> <r:t>, [<r:n><o:1i00>]
0111l i5 nnn ttt	<str|ldr:l>b <r:t>, [<r:n><o:1i>]
1000l i5 nnn ttt	<str|ldr:l>h <r:t>, [<r:n><o:1i0>]
1001l ttt i8	<str|ldr:l> <r:t>, [sp<o:1i00>]
10100 ddd i8	adr <r:d>, #<u:i00>
10101 ddd i8	add <r:d>, sp, #<u:i00>
10110000 c i7	<add|sub:c> sp, #<u:i00>
1011 c0I1 i5 nnn	cb<z|nz:c> <r:n>, <t:0Ii0>
10110010 cc mmm ddd	<sxth|sxtb|uxth|uxtb:c> <r:d>, <r:m>
1011010 R l8	push <list:R000000l>
1011110 R l8	pop <list:R0000000l>
10111010 cc mmm ddd	<rev|rev16|?|revsh:c> <r:d>, <r:m>
10111110 i8	bkpt #<u:i>
10111111 c4 0000	<nop|yield|wfe|wfi|sev:c>
10111111 c4 m4	it<then:cm> <cond:c>
11000 nnn l8	stm <r:n>!, <list:l>
11001 nnn l8	ldm <r:n><back:nl>, <list:l>
1101111c i8	<udf|svc:c> #<u:i>
1101 c4 i8	b<cond:c> <t:i0>
11100 i5i6	b <t:i0>
1110100 100 10 1101 l8l8	push.w <list:l>
1110100 010 11 1101 l8l8	pop.w <list:l>
1110100 cc0 wL n4 l8l8	<stm|ldm:L><?|.w|db:c> <r:n><|!:w>, <list:l>
111010000100 n4 t4 d4 i8	strex <r:d>, <r:t>, [<r:n><o:1i00>]
111010000101 n4 t4 1111 i8	ldrex <r:t>, [<r:n><o:1i00>]
111010001101 n4 11110000 000h m4	tb<b|h:h> [<r:n>, <r:m><|, lsl #1:h>]
111010001100 n4 t4 1111 010h d4	strex<b|h:h> <r:d>, <r:t>, [<r:n>]
111010001101 n4 t4 1111 010h 1111	ldrex<b|h:h> <r:t>, [<r:n>]
111010001100 n4 t4 T4 0111 d4	strexd <r:d>, <r:t>, <r:T>, [<r:n>]
111010001101 n4 t4 T4 0111 1111	ldrexd <r:t>, <r:T>, [<r:n>]
1110100 1u1wl n4 t4 T4 i8	<strd|ldrd:l> <r:t>, <r:T>, [<r:n><o:ui00>]<|!:w>
1110100 0u11l n4 t4 T4 i8	<strd|ldrd:l> <r:t>, <r:T>, [<r:n>], #<-|:u><u:i00>
1110101 c4 1 n4 0iii 1111 jjkk m4	<tst|?|?|?|teq|?|?|?|cmn|?|?|?|?|cmp:c>.w <r:n>, <r:m><shift:ijk>
1110101 0010 s 1111 0000 d4 0000 m4	mov<|s:s>.w <r:d>, <r:m>
1110101 0010 s 1111 0000 d4 0011 m4	rrx<|s:s> <r:d>, <r:m>
1110101 0010 s 1111 0000 d4 00kk m4	<?|lsr|asr:k><|s:s>.w <r:d>, <r:m>, #32
1110101 0010 s 1111 0iii d4 jjkk m4	<lsl|lsr|asr|ror:k><|s:s>.w <r:d>, <r:m>, #<u:ij>
1110101 0011 s 1111 0iii d4 jjkk m4	mvn<|s:s>.w <r:d>, <r:m><shift:ijk>
1110101 c4 s n4 0iii d4 jjkk m4	<and|bic|orr|orn|eor|?|?|?|add|?|adc|sbc|?|sub|rsb:c><|s:s>.w <r:d>, <r:n>, <r:m><shift:ijk>
11110i0 c4 1 n4 0iii 1111 i8	<tst|?|?|?|teq|?|?|?|cmn|?|?|?|?|cmp:c>.w <r:n>, #<constant:i>
11110i0 001c s 1111 0iii d4 i8	<mov|mvn:c><|s:s>.w <r:d>, #<constant:i>
11110i0 c4 s n4 0iii d4 i8	<and|bic|orr|orn|eor|?|?|?|add|?|adc|sbc|?|sub|rsb:c><|s:s>.w <r:d>, <r:n>, #<constant:i>
11110i1 0c0c0 n4 0iii d4 i8	<addw|?|?|subw:c> <r:d>, <r:n>, #<u:i>
11110i1 0c100 I4 0iii d4 i8	mov<w|t:c> <r:d>, #<u:Ii>
1111001 1u100 n4 0iii d4 ii0w5	<s|u:u>bfx <r:d>, <r:n>, #<u:i>, #<size:w>
1111001 10110 1111 0iii d4 ii0m5	bfc <r:d>, #<u:i>, #<span:m000i>
1111001 10110 n4 0iii d4 ii0m5	bfi <r:d>, <r:n>, #<u:i>, #<span:m000i>
11110011 10101111 10000000 00000000	nop.w
11110011 10111111 10001111 00101111	clrex
11110011 10111111 10001111 01cc o4	<dsb|dmb|isb:c> <?|?|oshst|osh|?|?|nshst|nsh|?|?|ishst|ish|?|?|st|sy:o>
11110011 11101111 1000 d4 00000000	mrs <r:d>, apsr
11110011 1000 n4 1000 1g00 00000000	msr apsr_nzcvq<|g:g>, <r:n>
111101111111 i4 1010 i6i6	udf.w #<u:i>
11110s c4 i6 10j0k i5i6	b<cond:c>.w <t:skji0>
11110s i5i5 1lj1k i5i6	<b.w|bl:l> <far:sjki0>
11110s i5i5 11j0k i5i50	blx <arm:sjki00>
11111000 u001 1111 1111 i6i6	pld [pc<o:ui>]
11111000 1001 n4 1111 i6i6	pld [<r:n><o:1i>]
1111100c u ccc 1111 t4 i6i6	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c>.w <r:t>, [pc<o:ui>]
1111100c 1 ccc n4 t4 i6i6	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c>.w <r:t>, [<r:n><o:1i>]
1111100c 0 ccc n4 t4 000000 ii m4	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c>.w <r:t>, [<r:n>, <r:m><shift:i00>]
1111100c 0 ccc n4 t4 1110 i8	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c>t <r:t>, [<r:n><o:1i>]
1111100c 0 ccc n4 t4 11uw i8	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c> <r:t>, [<r:n><o:ui>]<|!:w>
1111100c 0 ccc n4 t4 10u1 i8	<strb|ldrb|strh|ldrh|str|ldr|?|?|?|ldrsb|?|ldrsh:c> <r:t>, [<r:n>], #<-|:u><u:i>
111110100 kks n4 1111 d4 0000 m4	<lsl|lsr|asr|ror:k><|s:s>.w <r:d>, <r:n>, <r:m>
111110100 c0u 1111 1111 d4 1000 m4	<s|u:u>xt<h|b:c>.w <r:d>, <r:m>
111110100 c0u n4 1111 d4 1000 m4	<s|u:u>xta<h|b:c> <r:d>, <r:n>, <r:m>
111110101001 n4 1111 d4 10cc m4	<rev.w|rev16.w|rbit|revsh.w:c> <r:d>, <r:m>
111110101011 n4 1111 d4 1000 m4	clz <r:d>, <r:m>
111110110000 n4 1111 d4 0000 m4	mul <r:d>, <r:n>, <r:m>
111110110000 n4 a4 d4 000c m4	ml<a|s:c> <r:d>, <r:n>, <r:m>, <r:a>
111110111 0u1 n4 1111 d4 1111 m4	<s|u:u>div <r:d>, <r:n>, <r:m>
111110111 cu0 n4 l4 h4 0000 m4	<s|u:u><mull|mlal:c> <r:l>, <r:h>, <r:n>, <r:m>
11101110 ooo l n4 t4 111p qqq1 m4	<mcr|mrc:l> p1<4|5:p>, #<u:o>, <r:t>, c<u:n>, c<u:m>, #<u:q>
`)
})
