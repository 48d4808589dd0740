package cqct_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cqct/cqct"
	"github.com/cqct/cqct/internal/testbed"
)

func interpreter(t *testing.T) *cqct.Interp {
	in := cqct.New(cqct.Config{})
	t.Cleanup(func() { must(0, in.Close()) })
	return in
}

func TestValuesCross(t *testing.T) {
	in := interpreter(t)
	must(0, in.Define("x", []any{nil, true, -1 << 40, uint64(1) << 63, 0.5, []byte("a")}))
	x := must(must(in.Eval(t.Context(), "x")).List())
	got := fmt.Sprintln(x[0].IsNil(), must(x[1].Int()), must(x[2].Int()), x[3], must(x[4].Float()), must(x[5].Text()))
	if want := "true 1 -1099511627776 9223372036854775808 0.5 a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	_, notInt := x[4].Int()
	for i, err := range []error{notInt, in.Define("if", 1), in.Define("y", struct{}{}), interpreter(t).Define("y", x[1])} {
		if err == nil {
			t.Errorf("case %d did not fail", i)
		}
	}
}

func TestErrors(t *testing.T) {
	in := interpreter(t)
	must(0, in.Func("fail", 0, func([]cqct.Value) (any, error) { return nil, fs.ErrExist }))
	_, err := in.Eval(t.Context(), "fail()")
	if _, ok := errors.AsType[*cqct.Error](err); !ok || !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	script := filepath.Join(t.TempDir(), "s.cqct")
	must(0, os.WriteFile(script, []byte("exit(3);"), 0o600))
	_, err = in.RunFile(t.Context(), script)
	if e, ok := errors.AsType[*cqct.Exit](err); !ok || e.Status != 3 {
		t.Errorf("got %v", err)
	}
}

func TestStoreToAddressSpace(t *testing.T) {
	in, file := interpreter(t), must(os.Create(filepath.Join(t.TempDir(), "memory")))
	must(0, in.Define("as", in.AddressSpace(file, 8, 4)))
	must(in.Eval(t.Context(), "d = mkdom(c32be, as); *(int*){d}8 = 0x61626364"))
	if must(0, file.Close()); string(must(os.ReadFile(file.Name()))) != "abcd" {
		t.Error("the store did not reach the file")
	}
}

func TestTargets(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "gdbserver")
	in, dir := interpreter(t), t.TempDir()
	exe, core := filepath.Join(dir, "queue"), filepath.Join(dir, "core")
	testbed.Run(t, ".", "gcc", "-g", "-o", exe, "examples/queue.c")
	must(0, errors.Join(in.Define("path", core), in.Define("stub", must(in.Remote("| gdbserver - "+exe+" 2>/dev/null", exe))), in.Define("t", must(in.Launch(exe)))))
	must(in.Eval(t.Context(), `foreach(@lambda(p) { p.at("enqueue if item->id == 7"); p.cont(); }, [t, stub]); t.savecore(path)`))
	must(0, in.Define("core", must(in.OpenCore(core, ""))))
	if got := must(in.Eval(t.Context(), "[core`jobs.length, stub`jobs.length]")).String(); got != "[2, 2]" {
		t.Errorf("got %s", got)
	}
}

func TestAttach(t *testing.T) {
	testbed.Need(t, "ptrace")
	cat := exec.Command("cat")
	input, output := must(cat.StdinPipe()), bufio.NewReader(must(cat.StdoutPipe()))
	must(0, cat.Start())
	defer func() { _, _ = input.Close(), cat.Wait() }()
	echo := func() {
		must(fmt.Fprintln(input, "hello"))
		must(output.ReadString('\n'))
	}
	echo()
	in := cqct.New(cqct.Config{})
	must(0, in.Define("t", must(in.Attach(cat.Process.Pid))))
	if pid := must(must(in.Eval(t.Context(), `t.at("write"); t.pid()`)).Int()); int(pid) != cat.Process.Pid {
		t.Errorf("attached to %d, not %d", pid, cat.Process.Pid)
	}
	must(0, in.Close())
	echo() // it is neither stopped nor patched
}
