#include "go_asm.h"
#include "textflag.h"
#include "sweep_amd64.h"

// A vector is sixteen registers' worth, so a group's inputs stay in memory, and so does the first quarter of a member's output.
#define QUARTER(F) F(0); F(32); F(64); F(96)
#define REST(F) \
	F(128, Y3); F(160, Y4); F(192, Y5); F(224, Y6); F(256, Y7); F(288, Y8); \
	F(320, Y9); F(352, Y10); F(384, Y11); F(416, Y12); F(448, Y13); F(480, Y14)
#define EACH(F) QUARTER(F); F(128); F(160); F(192); F(224); F(256); F(288); F(320); F(352); F(384); F(416); F(448); F(480)
#define OUTPUT (SCRATCH+const_vectorBytes)

// Y1 has the last register's top bits, rotated by one lane. Y15 is zero.
#define MOVE1(at) \
	VMOVDQA at(AX), Y0; \
	VMOVDQA Y15, at(AX); \
	VPSRLQ $63, Y0, Y2; \
	VPERMQ $0x93, Y2, Y2; \
	VPBLENDD $3, Y1, Y2, Y3; \
	VMOVDQA Y2, Y1; \
	VPADDQ Y0, Y0, Y0; \
	VPOR Y3, Y0, Y0; \
	VMOVDQA Y0, (SCRATCH+at)(R8)
#define MOVE ADDQ R8, AX; VPXOR Y1, Y1, Y1; EACH(MOVE1)

#define CARRY1(at) VMOVDQA (FIRST+at)(R8), Y0; VPOR (SCRATCH+at)(R8), Y0, Y0; VMOVDQA Y0, (SCRATCH+at)(R8)
#define CARRY EACH(CARRY1)

#define MATCH2(at, out) VMOVDQA at(AX), out; VPAND (SCRATCH+at)(R8), out, out; VPOR out, Y1, Y1
#define MATCH1(at) MATCH2(at, Y0); VMOVDQA Y0, (OUTPUT+at)(R8)
#define MATCH ADDQ R8, AX; VPXOR Y1, Y1, Y1; QUARTER(MATCH1); REST(MATCH2); VPTEST Y1, Y1

#define TOP VMOVMSKPD Y14, AX; SHRL $3, AX

#define FEED2(at, out) VPOR at(AX), out, Y0; VMOVDQA Y0, at(AX)
#define FEED1(at) VMOVDQA (OUTPUT+at)(R8), Y0; FEED2(at, Y0)
#define FEED ADDQ R8, AX; QUARTER(FEED1); REST(FEED2)

// func sweepAVX2(f *frame) int
TEXT ·sweepAVX2(SB), NOSPLIT, $0-16
	MOVQ  f+0(FP), DI
	VPXOR Y15, Y15, Y15
	SWEEP
	MOVQ  BX, ret+8(FP)
	RET

#define STEP(at) VMOVDQA at(BX), Y0; VPAND at(DX), Y0, Y1; VPANDN at(DI), Y0, Y0; VPOR Y1, Y0, Y0; VMOVDQA Y0, at(AX)

// func chooseAVX2(vectors *vector, choices []choice)
TEXT ·chooseAVX2(SB), NOSPLIT, $0-32
	MOVQ vectors+0(FP), R8
	MOVQ choices_base+8(FP), SI
	MOVQ choices_len+16(FP), CX
	CHOOSE
	RET

#define MERGE(at) VMOVDQA at(SI), Y0; VPOR at(DI), Y0, Y0; VMOVDQA Y0, at(DI)

// func mergeAVX2(to, from *vector)
TEXT ·mergeAVX2(SB), NOSPLIT, $0-16
	MOVQ to+0(FP), DI
	MOVQ from+8(FP), SI
	EACH(MERGE)
	VZEROUPPER
	RET

#define PLANE(bit) VPMOVMSKB Y0, AX; MOVL AX, (bit*const_vectorBytes)(DI); VPADDB Y0, Y0, Y0

// func transposeAVX2(first *vector, text *[blockBytes]byte)
TEXT ·transposeAVX2(SB), NOSPLIT, $0-16
	MOVQ first+0(FP), DI
	MOVQ text+8(FP), SI
	LEAQ const_blockBytes(SI), CX

loop:
	VMOVDQU (SI), Y0
	PLANE(7); PLANE(6); PLANE(5); PLANE(4); PLANE(3); PLANE(2); PLANE(1); PLANE(0)
	ADDQ    $4, DI
	ADDQ    $32, SI
	CMPQ    SI, CX
	JNE     loop
	VZEROUPPER
	RET
