// The control flow of a sweep, which the two instruction sets share. See plan.go for the program that it reads.
//
// DI frame   R8 vectors   R9 code   R10 pending   R11 word   R12 tops   R13 top count   SI place in code
//
// An instruction set supplies these, with a vector's offset in AX:
//	MOVE   empties the vector, and keeps it moved on by one bit
//	CARRY  sets the block's first bit in what MOVE kept
//	MATCH  ands that with the vector, keeps the result, and sets ZF if it is empty
//	TOP    puts the result's last bit in AX
//	FEED   ors the result into the vector
#define SWEEP \
	MOVQ frame_vectorsAt(DI), R8; \
	MOVQ frame_codeAt(DI), R9; \
	MOVQ frame_pendingAt(DI), R10; \
	MOVQ frame_word(DI), R11; \
	MOVQ frame_topsAt(DI), R12; \
	MOVQ frame_topCount(DI), R13; \
next: \
	MOVQ (R10)(R11*8), AX; \
	TESTQ AX, AX; \
	JNZ found; \
	INCQ R11; \
	CMPQ R11, frame_words(DI); \
	JLT next; \
	MOVQ $-1, BX; \
	JMP done; \
found: \
	BSFQ AX, BX; \
	LEAQ -1(AX), CX; \
	ANDQ CX, AX; \
	MOVQ AX, (R10)(R11*8); \
	MOVQ R11, AX; \
	SHLQ $6, AX; \
	ADDQ AX, BX; \
	MOVQ frame_entriesAt(DI), AX; \
	MOVLQSX (AX)(BX*4), SI; \
	TESTQ SI, SI; \
	JS done; \
	LEAQ 8(R9)(SI*4), SI; \
	MOVL -8(SI), AX; \
	MOVL -4(SI), R15; \
	MOVE; \
	MOVQ frame_carriesAt(DI), AX; \
	CMPB (AX)(BX*1), $0; \
	JEQ members; \
	MOVB $0, (AX)(BX*1); \
	CARRY; \
members: \
	DECL R15; \
	JS next; \
	MOVL (SI), AX; \
	MOVL 8(SI), DX; \
	LEAQ 12(SI), BX; \
	LEAQ (BX)(DX*8), SI; \
	MATCH; \
	JEQ members; \
	TOP; \
	MOVL -8(BX), CX; \
	MOVL CX, (R12)(R13*4); \
	ADDQ AX, R13; \
feeds: \
	CMPQ BX, SI; \
	JEQ members; \
	MOVL (BX), AX; \
	FEED; \
	MOVL 4(BX), CX; \
	XORL DX, DX; \
	BTSQ CX, DX; \
	SHRL $6, CX; \
	ORQ DX, (R10)(CX*8); \
	ADDQ $8, BX; \
	JMP feeds; \
done: \
	MOVQ R11, frame_word(DI); \
	MOVQ R13, frame_topCount(DI); \
	VZEROUPPER

// CHOOSE runs the choices from SI, of which there are CX, on the vectors at R8.
// STEP does one register's worth: to AX, from plane BX, set DX and unset DI.
#define CHOOSE \
	JMP more; \
choice: \
	MOVL choice_to(SI), AX; \
	MOVL choice_plane(SI), BX; \
	MOVL choice_set(SI), DX; \
	MOVL choice_unset(SI), DI; \
	ADDQ R8, AX; \
	ADDQ R8, BX; \
	ADDQ R8, DX; \
	ADDQ R8, DI; \
	EACH(STEP); \
	ADDQ $choice__size, SI; \
more: \
	DECQ CX; \
	JGE choice; \
	VZEROUPPER

#define FIRST (const_firstBit*const_vectorBytes)
#define SCRATCH (const_scratch*const_vectorBytes)
