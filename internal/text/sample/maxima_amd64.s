//go:build !purego

#include "textflag.h"

// FOLD takes 8 values into the maxima X0 and X1, and their x-x into X2 and X3.
#define FOLD(at) \
	MOVUPS at(SI), X4; MOVUPS (at+16)(SI), X5; \
	MAXPS  X4, X0;     MAXPS  X5, X1;          \
	SUBPS  X4, X4;     SUBPS  X5, X5;          \
	ORPS   X4, X2;     ORPS   X5, X3

// func blockMaxima(maxima, values []float32) bool
TEXT ·blockMaxima(SB), NOSPLIT, $0-49
	MOVQ  maxima_base+0(FP), DI
	MOVQ  maxima_len+8(FP), CX
	MOVQ  values_base+24(FP), SI
	XORPS X2, X2
	XORPS X3, X3
	TESTQ CX, CX
	JZ    done

next:
	MOVUPS (SI), X0
	MOVAPS X0, X1
	FOLD(0)
	FOLD(32)
	FOLD(64)
	FOLD(96)
	FOLD(128)
	FOLD(160)
	FOLD(192)
	FOLD(224)
	MAXPS  X1, X0
	PSHUFD $0x4e, X0, X1
	MAXPS  X1, X0
	PSHUFD $0xb1, X0, X1
	MAXPS  X1, X0
	MOVSS  X0, (DI)
	ADDQ   $256, SI
	ADDQ   $4, DI
	DECQ   CX
	JNZ    next

done:
	ORPS     X3, X2
	CMPPS    X2, X2, $3 // unordered
	MOVMSKPS X2, AX
	TESTL    AX, AX
	SETEQ    ret+48(FP)
	RET
