#include "textflag.h"

TEXT ·StoreRelease32(SB), NOSPLIT, $0-12
	MOVD  word+0(FP), R0
	MOVWU value+8(FP), R1
	STLRW R1, (R0)
	RET

TEXT ·StoreRelease(SB), NOSPLIT, $0-16
	MOVD word+0(FP), R0
	MOVD value+8(FP), R1
	STLR R1, (R0)
	RET
