package control

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/code/eval"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/testbed"
)

// frameThread evaluates code in a stopped frame.
type frameThread struct{ *Frame }

func (f frameThread) Register(n int) (int64, error) {
	data, err := f.Frame.Register(n &^ ir.Upper)
	if err != nil {
		return 0, err
	}
	return int64(ctype.Uint(data[8*(n/ir.Upper):][:8], false)), nil
}

// TestLoweringAgreesWithFrames steps through optimised code, and reads each byte of each variable both ways.
func TestLoweringAgreesWithFrames(t *testing.T) {
	testbed.Need(t, "ptrace")
	for _, compiler := range []string{"gcc -O0", "gcc -O2", "gcc -O3 -gdwarf-4", "gcc -O1 -gsplit-dwarf", "clang -O2", "clang -O1 -gdwarf-4"} {
		t.Run(compiler, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "folded")
			testbed.Run(t, "testdata", append(strings.Fields(compiler), "-g", "-w", "folded.c", "-o", program)...)
			var tracer ptrace.Tracer
			defer func() { _ = tracer.Close() }()
			p, err := tracer.Launch(ptrace.Command{Argv: []string{program}})
			if err != nil {
				t.Fatal(err)
			}
			target, err := Launched(p, Options{})
			if err != nil {
				t.Fatal(err)
			}
			if _, err := target.At("main", nil); err != nil {
				t.Fatal(err)
			}
			if err := target.Resume(); err != nil {
				t.Fatal(err)
			}
			agreed := 0
			for _, err = target.Wait(); err == nil; _, err = target.StepInstruction() {
				f, _ := target.Top(nil)
				if f.Module != target.Program.Modules()[0] {
					break
				}
				for n := range f.Declared {
					if n.Tag() == dwarf.TagVariable || n.Tag() == dwarf.TagParameter {
						agreed += compareVariable(t, f, f.Module.Variable(n))
					}
				}
			}
			t.Log(agreed, "bytes agree")
			if err != nil || agreed < 1000 {
				t.Errorf("%d bytes agree: %v", agreed, err)
			}
		})
	}
}

// compareVariable returns how many bytes of v are known both ways.
func compareVariable(t *testing.T, f *Frame, v *debuginfo.Variable) (agreed int) {
	l := debuginfo.Lowering{Access: gateAccess{f.Target, f.PC()}, Place: f.Place, AtEntry: f.AtEntry()}
	found, unlocated := l.Variable(v)
	s := f.Symbol(v)
	size, _ := v.Type.Sizeof()
	for i := range size {
		want, wantErr := make([]byte, 1), s.Missing
		if wantErr == nil {
			wantErr = s.In(f).Read(s.Addr+uint64(i), want)
		}
		code, err := found.Part(i, 1).Load()
		if err = errors.Join(unlocated, err); err != nil {
			if wantErr == nil && !strings.Contains(err.Error(), "only the caller's frame") {
				t.Fatalf("at %#x only the frame has byte %d of %s: %v", f.PC()-f.Module.Bias, i, v.Name, err)
			}
			continue
		}
		m := eval.Machine{Thread: frameThread{f}}
		got, ok := m.Run(code)
		if ok != (wantErr == nil) || ok && byte(got.N) != want[0] {
			t.Fatalf("at %#x byte %d of %s is %#x, %v; the frame has %#x, %v", f.PC()-f.Module.Bias, i, v.Name, byte(got.N), ok, want, wantErr)
		}
		agreed++
	}
	return agreed
}
