//go:build !purego

#include "textflag.h"

// YIELD does nothing on cores with one thread, where a barrier does wait.
TEXT ·pause(SB), NOSPLIT, $0-0
	ISB $15
	RET
