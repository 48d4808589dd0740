package unwind

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/testbed"
)

// TestFollowedAgreesWithCompiler holds the rows that are found from glibc's code to those that its compiler wrote.
// A wrong frame is seldom believed, since its return address is then checked, so a few are allowed.
func TestFollowedAgreesWithCompiler(t *testing.T) {
	testbed.Need(t, "gcc")
	f, err := objfile.Open(filepath.Clean(strings.TrimSpace(testbed.Run(t, "", "gcc", "-print-file-name=libc.so.6"))))
	if err != nil || f.Arch != arch.AMD64 {
		t.Skip("needs glibc for x86-64")
	}
	for _, named := range []bool{true, false} {
		table, tried, found, wrong := New(f, nil), 0, 0, 0
		judge := func(s objfile.Symbol, pc, next uint64) {
			want, err := table.Row(pc)
			if err != nil || want.CFARule.Kind != FromRegister || want.CFARule.Register != rsp {
				return
			}
			start := s.Addr
			if tried++; !named {
				start = 0
			}
			rows := table.Followed(start, next, pc == next)
			if rows == nil {
				return
			}
			found++
			got := rows[0]
			if got.CFARule.Register != rsp || got.CFARule.Offset != want.CFARule.Offset {
				wrong++
				t.Logf("%s+%d, named %v: the frame is at %v, not %v", s.Name, next-s.Addr, named, got.CFARule, want.CFARule)
				return
			}
			for n, rule := range got.rules {
				if theirs, saved := want.rules[n]; saved && rule.Kind == AtOffset && theirs.Kind == AtOffset && rule.Offset != theirs.Offset {
					t.Errorf("%s+%d: register %d is at %d, not %d", s.Name, next-s.Addr, n, rule.Offset, theirs.Offset)
				}
			}
		}
		for i, s := range f.Symbols() {
			for pc, n := s.Addr, 0; s.IsFunc() && i%4 == 0 && pc < s.Addr+min(s.Size, 1024); n++ {
				in, err := x86.Decode(f.At(pc), pc, 64)
				if err != nil {
					break
				}
				if in.Flow == x86.Call {
					judge(s, pc, pc+uint64(in.Len))
				} else if n%8 == 0 && in.Flow != x86.Nop {
					judge(s, pc, pc)
				}
				pc += uint64(in.Len)
			}
		}
		t.Logf("named %v: of %d places, %d have a row and %d a wrong one", named, tried, found, wrong)
		if tried < 1000 || found < tried*3/4 || wrong > found/200 {
			t.Fail()
		}
	}
}
