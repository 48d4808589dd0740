#include "go_asm.h"
#include "textflag.h"

#define SPLAT(value, x, y) MOVL value, AX; VMOVD AX, x; VPBROADCASTD x, y

// FETCH loads the four words whose indexes are at a place.
#define INDEX(at) MOVL (sampling_words+at)(DI), AX
#define FETCH(at, x) \
	INDEX(at); VMOVD (R8)(AX*4), x; \
	INDEX(at+4); VPINSRD $1, (R8)(AX*4), x, x; \
	INDEX(at+8); VPINSRD $2, (R8)(AX*4), x, x; \
	INDEX(at+12); VPINSRD $3, (R8)(AX*4), x, x

// The words are fetched by plain loads, in a second pass: AMD's gather is slower.
//
// func sampleAVX2(f *filter, text *window, found *sampling)
TEXT ·sampleAVX2(SB), NOSPLIT, $0-24
	MOVQ f+0(FP), BX
	MOVQ text+8(FP), SI
	MOVQ found+16(FP), DI
	MOVQ filter_words(BX), R8
	SPLAT(filter_mask(BX), X8, Y8)
	SPLAT((filter_mask+4)(BX), X9, Y9)
	SPLAT(filter_shift(BX), X10, Y10)
	SPLAT($const_lowFactor, X11, Y11)
	SPLAT($const_highFactor, X12, Y12)
	SPLAT($const_bitFactor, X13, Y13)
	SPLAT($31, X14, Y14)
	XORL CX, CX

hash:
	VPAND   (SI)(CX*1), Y8, Y0
	VPAND   4(SI)(CX*1), Y9, Y1
	VPMULLD Y11, Y0, Y0
	VPMULLD Y12, Y1, Y1
	VPADDD  Y1, Y0, Y0
	VPSRLVD Y10, Y0, Y1
	VPMULLD Y13, Y0, Y0
	VMOVDQU Y1, sampling_words(DI)(CX*1)
	VMOVDQU Y0, sampling_mixed(DI)(CX*1)
	ADDQ    $32, CX
	CMPQ    CX, $const_blockBytes
	JNE     hash
	ADDQ    DI, CX
	LEAQ    sampling_passed(DI), DX

test:
	FETCH(0, X3)
	FETCH(16, X4)
	VINSERTI128 $1, X4, Y3, Y3
	VMOVDQU   sampling_mixed(DI), Y0
	VPSRLD    $27, Y0, Y1
	VPSRLD    $22, Y0, Y0
	VPAND     Y14, Y0, Y0
	VPSLLVD   Y1, Y3, Y1
	VPSLLVD   Y0, Y3, Y0
	VPAND     Y1, Y0, Y0
	VMOVMSKPS Y0, AX
	MOVB      AX, (DX)
	INCQ      DX
	ADDQ      $32, DI
	CMPQ      DI, CX
	JNE       test
	VZEROUPPER
	RET

// ALLOW gives the buckets that allow the bytes at some distance.
#define ALLOW(at, low, high, to) \
	VMOVDQU at(SI)(CX*1), Y0; \
	VPSRLW  $3, Y0, Y1; \
	VPAND   Y14, Y0, Y0; \
	VPAND   Y14, Y1, Y1; \
	VPSHUFB Y0, low, Y0; \
	VPSHUFB Y1, high, Y1; \
	VPAND   Y0, Y1, to

// func shuffleAVX2(h *halves, text *window, found *shortSampling)
TEXT ·shuffleAVX2(SB), NOSPLIT, $0-24
	MOVQ           h+0(FP), BX
	MOVQ           text+8(FP), SI
	MOVQ           found+16(FP), DI
	VBROADCASTI128 (BX), Y8
	VBROADCASTI128 16(BX), Y9
	VBROADCASTI128 32(BX), Y10
	VBROADCASTI128 48(BX), Y11
	VBROADCASTI128 64(BX), Y12
	VBROADCASTI128 80(BX), Y13
	SPLAT($0x0f0f0f0f, X14, Y14)
	VPXOR          Y7, Y7, Y7
	LEAQ           shortSampling_passed(DI), DX
	XORL           CX, CX

loop:
	ALLOW(0, Y8, Y9, Y2)
	ALLOW(1, Y10, Y11, Y3)
	ALLOW(2, Y12, Y13, Y4)
	VPAND     Y3, Y2, Y2
	VPAND     Y4, Y2, Y2
	VMOVDQU   Y2, shortSampling_buckets(DI)(CX*1)
	VPCMPEQB  Y7, Y2, Y2
	VPMOVMSKB Y2, AX
	NOTL      AX
	MOVL      AX, (DX)
	ADDQ      $4, DX
	ADDQ      $32, CX
	CMPQ      CX, $const_blockBytes
	JNE       loop
	VZEROUPPER
	RET
