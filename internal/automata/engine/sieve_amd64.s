#include "go_asm.h"
#include "textflag.h"

#define SPLAT(value, x, y) MOVL value, AX; VMOVD AX, x; VPBROADCASTD x, y
#define FETCH(at) MOVL (sampling_words+at)(DX), AX; MOVL (R8)(AX*4), AX; MOVL AX, (sampling_words+at)(DX)

// The words are fetched by plain loads, between two passes of vector code: AMD's gather takes twice as long.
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
	MOVQ    DI, DX
	ADDQ    DI, CX

fetch:
	FETCH(0); FETCH(4); FETCH(8); FETCH(12); FETCH(16); FETCH(20); FETCH(24); FETCH(28)
	FETCH(32); FETCH(36); FETCH(40); FETCH(44); FETCH(48); FETCH(52); FETCH(56); FETCH(60)
	ADDQ $64, DX
	CMPQ DX, CX
	JNE  fetch
	LEAQ sampling_passed(DI), DX

test:
	VMOVDQU   sampling_words(DI), Y3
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
