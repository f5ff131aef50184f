#include "textflag.h"

TEXT ·release(SB), NOSPLIT, $0-8
	MOVD  word+0(FP), R0
	STLRW ZR, (R0)
	RET
