package arch

import (
	"fmt"
	"slices"
	"strings"
)

// Linux's usual numbers for signals, by which they go here on any host and for any target.
const (
	SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT = 2, 3, 4, 5, 6
	SIGBUS, SIGFPE, SIGSEGV, SIGSTOP, SIGSYS  = 7, 8, 11, 19, 31
)

// The names of the signals from 1 on: in the usual order, and in that of MIPS.
const (
	usualSignals = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
	mipsSignals  = "HUP INT QUIT ILL TRAP ABRT STKFLT FPE KILL BUS SEGV SYS PIPE ALRM TERM USR1 USR2 CHLD PWR WINCH URG IO STOP TSTP CONT TTIN TTOU VTALRM PROF XCPU XFSZ"
)

// SignalName returns a name such as "SIGSEGV" or "signal 40".
func SignalName(signal int) string {
	if names := strings.Fields(usualSignals); signal >= 1 && signal <= len(names) {
		return "SIG" + names[signal-1]
	}
	return fmt.Sprint("signal ", signal)
}

// UsualSignal returns the usual number of a signal that the machine's own kernel has numbered.
func (a *Arch) UsualSignal(own int) int { return a.renumber(own, mipsSignals, usualSignals) }

// OwnSignal undoes UsualSignal.
func (a *Arch) OwnSignal(usual int) int { return a.renumber(usual, usualSignals, mipsSignals) }

func (a *Arch) renumber(signal int, from, to string) int {
	if names := strings.Fields(from); a == MIPS64 && signal >= 1 && signal <= len(names) {
		return 1 + slices.Index(strings.Fields(to), names[signal-1])
	}
	return signal
}

// Entries of the auxiliary vector.
const AtHeaders, AtBase, AtEntry, AtRandom, AtExecName, AtVDSO = 3, 7, 9, 25, 31, 33
