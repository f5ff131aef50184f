#include "textflag.h"

// YIELD does nothing on most cores; an instruction barrier takes about as long as PAUSE.
TEXT ·pause(SB), NOSPLIT, $0-0
	ISB $15
	RET
