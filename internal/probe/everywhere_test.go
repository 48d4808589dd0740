package probe_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

var (
	functionLine    = regexp.MustCompile(`^([0-9a-f]+) <(.*)>:$`)
	instructionLine = regexp.MustCompile(`^ +([0-9a-f]+):\t`)
	ownFunction     = regexp.MustCompile(`^(tiny|nothing|choose|threaded|carries|blend|walk)$`)
)

// instructions returns a description for each instruction that objdump finds in the program's own functions.
func instructions(t *testing.T, program string) (all []string) {
	var function string
	var start uint64
	for line := range strings.SplitSeq(testbed.Run(t, ".", "objdump", "-d", "--no-show-raw-insn", program), "\n") {
		if m := functionLine.FindStringSubmatch(line); m != nil {
			function = m[2]
			start, _ = strconv.ParseUint(m[1], 16, 64)
		} else if m := instructionLine.FindStringSubmatch(line); m != nil && ownFunction.MatchString(function) && !strings.Contains(line, "nop") && !strings.Contains(line, "xchg") {
			addr, _ := strconv.ParseUint(m[1], 16, 64)
			all = append(all, fmt.Sprintf("pid$target:a.out:%s:%x", function, addr-start))
		}
	}
	return all
}

// TestPatchesAnywhere probes random sets of instructions. Patches must see what traps do, in the same order, and leave the program's result alone.
func TestPatchesAnywhere(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "clang", "objdump")
	for n, flags := range []string{"gcc -O0 -no-pie", "gcc -O2", "gcc -Os -fcf-protection=full", "clang -O0", "clang -O2"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			program := filepath.Join(t.TempDir(), "everywhere")
			testbed.Run(t, "testdata", append(strings.Fields(flags), "-w", "everywhere.c", "-o", program)...)
			all := instructions(t, program)
			for seed := range 1 + programs()/20 {
				random, chosen := rand.New(rand.NewPCG(uint64(n), uint64(seed))), []string{"pid$target:a.out:walk:entry"}
				for _, description := range all {
					if random.IntN(1+seed%4*5) == 0 {
						chosen = append(chosen, description)
					}
				}
				text := "long order; " + strings.Join(chosen, ", ") + ` { order = order * 31 + id; @[probefunc, probename] = count(); }
					pid$target:libc:snprintf:entry { printf("%x %x\n", arg3, order); }`
				want := trace(text, "ptrace", program)
				got, slow, _ := strings.Cut(trace(text, "patch", program), "|some probes stop")
				if got != want || strings.Contains(want, "|") {
					t.Errorf("seed %d: %s\nby ptrace:\n%s\nby patches:\n%s", seed, text, want, got)
				}
				more := 0
				_, _ = fmt.Sscanf(slow[max(strings.LastIndex(slow, ", and "), 0):], ", and %d more", &more) // there may be no more
				if more > len(chosen)/8 {
					t.Errorf("seed %d: of %d probes, too many are traps: %s", seed, len(chosen), slow)
				}
			}
		})
	}
}
