package disasm

import (
	"fmt"
	"sync"
)

// mipsVerb has j, a jump's target, and cc, a condition code.
func mipsVerb(in instruction, verb string, v uint32, _ int64) string {
	switch {
	case verb == "j":
		return in.target((in.addr+4)>>28<<28 | uint64(v))
	case v == 0:
		return ""
	}
	return fmt.Sprintf("fcc%d, ", v)
}

// mipsForms is MIPS64 release 2.
var mipsForms = sync.OnceValue(func() []form {
	return parseForms(`
000000 00000 00000 00000 000cc 000000	<nop|ssnop|?|ehb:c>
000000 00000 t5 d5 a5 0000cc	<sll|?|srl|sra:c> <r:d>, <r:t>, <u:a>
000000 00000 t5 d5 a5 111ccc	<dsll|?|dsrl|dsra|dsll32|?|dsrl32|dsra32:c> <r:d>, <r:t>, <u:a>
000000 00001 t5 d5 a5 000010	rotr <r:d>, <r:t>, <u:a>
000000 00001 t5 d5 a5 111c10	drotr<|32:c> <r:d>, <r:t>, <u:a>
000000 s5 t5 d5 00000 0w01cc	<|d:w><sllv|?|srlv|srav:c> <r:d>, <r:t>, <r:s>
000000 s5 t5 d5 00001 0w0110	<|d:w>rotrv <r:d>, <r:t>, <r:s>
000000 s5 ccc0t d5 00000 000001	mov<f|t:t> <r:d>, <r:s>, fcc<u:c>
000000 s5 00000 00000 h0000 001000	jr<|.hb:h> <r:s>
000000 s5 00000 11111 00000 001001	jalr <r:s>
000000 s5 00000 d5 00000 001001	jalr <r:d>, <r:s>
000000 s5 t5 d5 00000 00101c	mov<z|n:c> <r:d>, <r:s>, <r:t>
000000 00000 00000 00000 00000 0011cc	<syscall|break|?|sync:c>
000000 c5c5 00000 00000 001101	break <u:c>
000000 00000 00000 00000 c5 001111	sync <u:c>
000000 00000 00000 d5 00000 0100c0	mf<hi|lo:c> <r:d>
000000 s5 00000 00000 00000 0100c1	mt<hi|lo:c> <r:s>
000000 s5 t5 00000 00000 011w0u	<|d:w>mult<|u:u> <r:s>, <r:t>
000000 s5 t5 00000 00000 011w1u	<|d:w>div<|u:u> zero, <r:s>, <r:t>
000000 s5 00000 d5 00000 10x101	move <r:d>, <r:s>
000000 00000 t5 d5 00000 100011	negu <r:d>, <r:t>
000000 00000 t5 d5 00000 101111	dnegu <r:d>, <r:t>
000000 s5 00000 d5 00000 100111	not <r:d>, <r:s>
000000 s5 t5 d5 00000 10c4	<add|addu|sub|subu|and|or|xor|nor|?|?|slt|sltu|dadd|daddu|dsub|dsubu:c> <r:d>, <r:s>, <r:t>
000000 s5 t5 00000 00000 110ccc	<tge|tgeu|tlt|tltu|teq|?|tne:c> <r:s>, <r:t>
000000 s5 t5 i5i5 110ccc	<tge|tgeu|tlt|tltu|teq|?|tne:c> <r:s>, <r:t>, <u:i>
000001 00000 10001 i8i8	bal <t:i00>
000001 s5 a00lc i8i8	b<lt|ge:c>z<|al:a><|l:l> <r:s>, <t:i00>
00001l i8i9i9	j<|al:l> <j:i00>
000100 00000 00000 i8i8	b <t:i00>
0l010c s5 00000 i8i8	b<eq|ne:c>z<|l:l> <r:s>, <t:i00>
0l010c s5 t5 i8i8	b<eq|ne:c><|l:l> <r:s>, <r:t>, <t:i00>
0l011c s5 00000 i8i8	b<le|gt:c>z<|l:l> <r:s>, <t:i00>
0010cc s5 t5 i8i8	<addi|addiu|slti|sltiu:c> <r:t>, <r:s>, <s:i>
001111 00000 t5 i8i8	lui <r:t>, <u:i>
0011cc s5 t5 i8i8	<andi|ori|xori:c> <r:t>, <r:s>, <u:i>
01100c s5 t5 i8i8	daddi<|u:c> <r:t>, <r:s>, <s:i>
01101c s5 t5 i8i8	ld<l|r:c> <r:t>, <s:i>(<r:s>)
10c4 s5 t5 i8i8	<lb|lh|lwl|lw|lbu|lhu|lwr|lwu|sb|sh|swl|sw|sdl|sdr|swr:c> <r:t>, <s:i>(<r:s>)
11cc01 s5 t5 i8i8	<lw|ld|sw|sd:c>c1 f<u:t>, <s:i>(<r:s>)
110011 s5 t5 i8i8	pref <u:t>, <s:i>(<r:s>)
11c4 s5 t5 i8i8	<ll|?|?|?|lld|?|?|ld|sc|?|?|?|scd|?|?|sd:c> <r:t>, <s:i>(<r:s>)
011100 s5 t5 d5 00000 000010	mul <r:d>, <r:s>, <r:t>
011100 s5 t5 00000 00000 000c0u	m<add|sub:c><|u:u> <r:s>, <r:t>
011100 s5 t5 d5 00000 100w0c	<|d:w>cl<z|o:c> <r:d>, <r:s>
011111 s5 t5 d5 a5 0000ww	<ext|?|?|dext:w> <r:t>, <r:s>, <u:a>, <size:d>
011111 s5 t5 d5 a5 000001	dextm <r:t>, <r:s>, <u:a>, <size:1d>
011111 s5 t5 d5 a5 000010	dextu <r:t>, <r:s>, <u:1a>, <size:d>
011111 s5 t5 d5 a5 0001ww	<ins|?|?|dins:w> <r:t>, <r:s>, <u:a>, <span:d000a>
011111 s5 t5 d5 a5 000101	dinsm <r:t>, <r:s>, <u:a>, <span:1d000a>
011111 s5 t5 d5 a5 000110	dinsu <r:t>, <r:s>, <u:1a>, <span:d000a>
011111 00000 t5 d5 1c000 100000	se<b|h:c> <r:d>, <r:t>
011111 00000 t5 d5 00010 100w00	<wsbh|dsbh:w> <r:d>, <r:t>
011111 00000 t5 d5 00101 100100	dshd <r:d>, <r:t>
011111 00000 t5 d5 00000 111011	rdhwr <r:t>, <u:d>
010000 00d0w t5 r5 00000000 sss	<|d:w>m<f|t:d>c0 <r:t>, <u:r>, <u:s>
010000 10000 00000 00000 00000 011000	eret
010001 00d10 t5 s5 00000 000000	c<f|t:d>c1 <r:t>, <u:s>
010001 00ccc t5 s5 00000 000000	<mfc1|dmfc1|?|mfhc1|mtc1|dmtc1|?|mthc1:c> <r:t>, f<u:s>
010001 01000 ccclt i8i8	bc1<f|t:t><|l:l> <cc:c><t:i00>
010001 1000f t5 s5 d5 0000cc	<add|sub|mul|div:c>.<s|d:f> f<u:d>, f<u:s>, f<u:t>
010001 1000f 00000 s5 d5 0001cc	<sqrt|abs|mov|neg:c>.<s|d:f> f<u:d>, f<u:s>
010001 1000f 00000 s5 d5 001wcc	<round|trunc|ceil|floor:c>.<l|w:w>.<s|d:f> f<u:d>, f<u:s>
010001 1000f ccc0t s5 d5 010001	mov<f|t:t>.<s|d:f> f<u:d>, f<u:s>, fcc<u:c>
010001 1000f t5 s5 d5 01001c	mov<z|n:c>.<s|d:f> f<u:d>, f<u:s>, <r:t>
010001 10f0f 00000 s5 d5 100c0c	cvt.<s|d|w|l:c>.<s|d|w|l:f> f<u:d>, f<u:s>
010001 1000f t5 s5 ccc00 11k4	c.<f|un|eq|ueq|olt|ult|ole|ule|sf|ngle|seq|ngl|lt|nge|le|ngt:k>.<s|d:f> <cc:c>f<u:s>, f<u:t>
010011 b5 i5 00000 d5 00000w	l<w|d:w>xc1 f<u:d>, <r:i>(<r:b>)
010011 b5 i5 s5 00000 00100w	s<w|d:w>xc1 f<u:s>, <r:i>(<r:b>)
010011 r5 t5 s5 d5 1nc00f	<|n:n>m<add|sub:c>.<s|d:f> f<u:d>, f<u:r>, f<u:s>, f<u:t>
`)
})
