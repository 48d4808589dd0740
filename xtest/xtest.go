// Package xtest runs buffers of machine code for any of seven instruction sets
// under QEMU, and checks the registers and memory that they leave. It needs no
// toolchain and no debugger, so a compiler's tests can use it before its port boots.
//
//	func TestAdd(t *testing.T) {
//		xtest.Run(t, xtest.Case{
//			ISA:  "riscv64",
//			Code: compile("a + b"),
//			Call: &xtest.Call{Args: []any{2, 3}, Returns: 5},
//		})
//	}
package xtest

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/cqct/cqct/internal/qemutest"
)

// A Case is some code, the state that it starts in, and what it must end with. Its
// fields are the keys of cqct xtest's files: Name, ISA, Code or Asm, Regs, Expect,
// Mask, Mem, ExpectMem, Call and Fault. A register's value is an integer, a float, or a string as in those files.
type Case = qemutest.Case

// A Call has a function's Args and, unless that is nil, what it Returns.
type Call = qemutest.Call

// A Result says whether a Case is OK. If it is not, Error says why and Listing has the code disassembled. Regs has the registers.
type Result = qemutest.Result

// Options give the ISA of cases that name none, say whether to use a bare System in place of qemu-user, and set a case's Timeout.
type Options = qemutest.Options

// A Runner keeps a QEMU up for each ISA. Its Run method runs one Case, and its Close method ends them.
// The zero Runner is ready to use, by one goroutine at a time.
type Runner = qemutest.Worker

// Run runs cases, and fails the test for each that is not OK.
func Run(t testing.TB, cases ...Case) {
	t.Helper()
	var runner Runner
	for i, c := range cases {
		if r := runner.Run(c); !r.OK {
			t.Errorf("%s: %s\n%s", cmp.Or(c.Name, fmt.Sprint("case ", i+1)), r.Error, r.Listing)
		}
	}
	if err := runner.Close(); err != nil {
		t.Error(err)
	}
}
