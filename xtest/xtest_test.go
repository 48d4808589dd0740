package xtest_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
	"github.com/cqct/cqct/xtest"
)

// TestAgainstGo has Go's own arithmetic judge a subtraction and its flags, over more cases than one QEMU serves.
func TestAgainstGo(t *testing.T) {
	testbed.Need(t, "qemu-aarch64")
	random := rand.New(rand.NewPCG(7, 7))
	var cases []xtest.Case
	for range 200 {
		a, b, to := random.Uint64(), random.Uint64()>>random.IntN(64), random.Uint32N(29)+2
		carry := map[bool]uint32{true: 1 << 29}[a >= b]
		cases = append(cases, xtest.Case{ISA: "aarch64", Code: binary.LittleEndian.AppendUint32(nil, 0xeb010000|to), // subs xN, x0, x1
			Regs: map[string]any{"x0": a, "x1": b}, Expect: map[string]any{fmt.Sprint("x", to): a - b, "nzcv": carry}, Mask: map[string]any{"nzcv": 1 << 29}})
	}
	xtest.Run(t, cases...)
}

func TestRunnerReportsAFailure(t *testing.T) {
	testbed.Need(t, "qemu-riscv64")
	runner := xtest.Runner{Options: xtest.Options{ISA: "riscv64"}}
	r := runner.Run(xtest.Case{Code: []byte{0x2e, 0x95, 0x82, 0x80}, Call: &xtest.Call{Args: []any{2, 3}, Returns: 6}})
	if err := runner.Close(); err != nil || r.OK || r.Regs["a0"] != "0x5" || !strings.Contains(r.Listing, "ret") {
		t.Errorf("%+v, %v", r, err)
	}
}
