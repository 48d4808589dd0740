package triage

import (
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/backend/kernel"
)

// TestOopses covers the messages that the tests' guests do not make. The lines of each are a second apart.
func TestOopses(t *testing.T) {
	const fatal, fault = "|Kernel panic - not syncing: Fatal exception", "BUG: unable to handle page fault for address: ffff1000|#PF: supervisor "
	for log, want := range map[string]string{
		fault + "read access in kernel mode|#PF: error_code(0x0000) - not-present page" + fatal:       WildPointer,
		fault + "write access in kernel mode|#PF: error_code(0x0003) - permissions violation" + fatal: WriteToReadOnly,
		fault + "instruction fetch in kernel mode":                                                    BadJump,
		"kernel BUG at mm/slub.c:1!|Oops: invalid opcode: 0000 [#1] SMP" + fatal:                      Assertion,
		"divide error: 0000 [#1] SMP" + fatal:                                                         DivideByZero,
		"BUG: TASK stack guard page was hit at 00001000 (stack is 1..2)" + fatal:                      StackOverflow,
		"divide error: 0000|Kernel panic - not syncing: sysrq triggered crash":                        Abort,
		"divide error: 0000|1|2|3|4|5|6":                                                              None,
	} {
		var messages []kernel.Message
		for i, text := range strings.Split(log, "|") {
			messages = append(messages, kernel.Message{Nanoseconds: uint64(i) * 1e9, Text: text})
		}
		c := Case{Report: Report{Cause: None}}
		if c.readLog(messages); c.Cause != want {
			t.Errorf("%s: got %s, want %s", log, c.Cause, want)
		}
	}
}
