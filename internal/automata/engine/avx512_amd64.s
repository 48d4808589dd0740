#include "go_asm.h"
#include "textflag.h"
#include "sweep_amd64.h"

// A vector is eight registers. Z0-Z7 hold a group's inputs, and Z8-Z15 a member's output.
#define EACH(F) F(0, Z0, Z8); F(64, Z1, Z9); F(128, Z2, Z10); F(192, Z3, Z11); F(256, Z4, Z12); F(320, Z5, Z13); F(384, Z6, Z14); F(448, Z7, Z15)

#define TAKE(at, in, out) VMOVDQA64 at(AX), out; VMOVDQA64 Z31, at(AX)
#define SHIFT(below, x, to) VALIGNQ $7, below, x, Z16; VPSRLQ $63, Z16, Z16; VPADDQ x, x, to; VPORQ Z16, to, to
#define MOVE \
	ADDQ R8, AX; \
	EACH(TAKE); \
	SHIFT(Z31, Z8, Z0); SHIFT(Z8, Z9, Z1); SHIFT(Z9, Z10, Z2); SHIFT(Z10, Z11, Z3); \
	SHIFT(Z11, Z12, Z4); SHIFT(Z12, Z13, Z5); SHIFT(Z13, Z14, Z6); SHIFT(Z14, Z15, Z7)

#define CARRY1(at, in, out) VPORQ (FIRST+at)(R8), in, in
#define CARRY EACH(CARRY1)

#define MATCH1(at, in, out) VPANDQ at(AX), in, out
#define MATCH \
	ADDQ R8, AX; \
	EACH(MATCH1); \
	VPORQ Z8, Z9, Z16; \
	VPORQ Z10, Z11, Z17; \
	VPTERNLOGQ $0xfe, Z12, Z13, Z16; \
	VPTERNLOGQ $0xfe, Z14, Z15, Z17; \
	VPORQ Z16, Z17, Z16; \
	VPTESTMQ Z16, Z16, K1; \
	KORTESTW K1, K1

#define TOP VPCMPGTQ Z15, Z31, K1; KMOVW K1, AX; SHRL $7, AX

#define FEED1(at, in, out) VPORQ at(AX), out, Z16; VMOVDQA64 Z16, at(AX)
#define FEED ADDQ R8, AX; EACH(FEED1)

// func sweepAVX512(f *frame) int
TEXT ·sweepAVX512(SB), NOSPLIT, $0-16
	MOVQ   f+0(FP), DI
	VPXORQ Z31, Z31, Z31
	SWEEP
	MOVQ   BX, ret+8(FP)
	RET

#define STEP(at, x, y) VMOVDQA64 at(BX), Z0; VMOVDQA64 at(DX), Z1; VPTERNLOGQ $0xca, at(DI), Z1, Z0; VMOVDQA64 Z0, at(AX)

// func chooseAVX512(vectors *vector, choices []choice)
TEXT ·chooseAVX512(SB), NOSPLIT, $0-32
	MOVQ vectors+0(FP), R8
	MOVQ choices_base+8(FP), SI
	MOVQ choices_len+16(FP), CX
	CHOOSE
	RET

#define MERGE(at, x, y) VMOVDQA64 at(SI), Z0; VPORQ at(DI), Z0, Z0; VMOVDQA64 Z0, at(DI)

// func mergeAVX512(to, from *vector)
TEXT ·mergeAVX512(SB), NOSPLIT, $0-16
	MOVQ to+0(FP), DI
	MOVQ from+8(FP), SI
	EACH(MERGE)
	VZEROUPPER
	RET

#define PLANE(bit) VPMOVB2M Z0, K1; KMOVQ K1, (bit*const_vectorBytes)(DI); VPADDB Z0, Z0, Z0

// func transposeAVX512(first *vector, text *[blockBytes]byte)
TEXT ·transposeAVX512(SB), NOSPLIT, $0-16
	MOVQ first+0(FP), DI
	MOVQ text+8(FP), SI
	LEAQ const_blockBytes(SI), CX

loop:
	VMOVDQU64 (SI), Z0
	PLANE(7); PLANE(6); PLANE(5); PLANE(4); PLANE(3); PLANE(2); PLANE(1); PLANE(0)
	ADDQ      $8, DI
	ADDQ      $64, SI
	CMPQ      SI, CX
	JNE       loop
	VZEROUPPER
	RET
