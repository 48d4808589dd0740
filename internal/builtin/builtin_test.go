package builtin_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/testbed"
	"github.com/cqct/cqct/lib"
)

func newInterp(t *testing.T, out io.Writer) *interp.Interp {
	m := interp.New(interp.Config{Stdout: out, Stderr: io.Discard, Args: []string{"test"}, Modules: lib.Modules, Libraries: builtin.All()})
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func report(err error) string {
	if e, ok := errors.AsType[*interp.Error](err); ok {
		return e.Report()
	}
	return err.Error()
}

// evaluate returns the value of code as %a prints it, or "error: " and the message.
func evaluate(t *testing.T, code string) string {
	m := newInterp(t, io.Discard)
	v, err := m.Run(&syntax.Source{Name: "test", Text: []byte(code)}, true)
	var text []byte
	if err == nil {
		text, err = format.Any(m, nil, v)
	}
	if err != nil {
		return "error: " + err.Error()
	}
	return string(text)
}

// check runs "code => result".
func check(t *testing.T, example string) {
	t.Helper()
	at := strings.LastIndex(example, " => ")
	if at < 0 {
		t.Fatalf("no result in %q", example)
	}
	if got, want := evaluate(t, example[:at]), example[at+4:]; got != want {
		t.Errorf("%s\n got %s\nwant %s", example[:at], got, want)
	}
}

func TestExamples(t *testing.T) {
	seen := map[string]bool{}
	for _, library := range builtin.All() {
		all := slices.Clone(library.Builtins)
		for _, class := range library.Classes {
			all = append(all, class.Methods...)
		}
		for _, b := range all {
			name, _, _ := strings.Cut(b.Sig, "(")
			if seen[name] || b.Doc == "" {
				t.Errorf("%s is declared twice, or has no text", name)
			}
			seen[name] = true
			t.Run(name, func(t *testing.T) {
				prepareExample(t, b.Example)
				check(t, b.Example)
			})
		}
	}
}

// TestRules runs the files of testdata/rules, where each line is "code =>
// result" and an indented line continues the one before.
func TestRules(t *testing.T) {
	files, _ := filepath.Glob("testdata/rules/*.txt")
	if len(files) == 0 {
		t.Fatal("no rules")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(filepath.Base(file), func(t *testing.T) {
			if filepath.Base(file) == "deep.txt" && testbed.Racing() {
				t.Skip("millions of calls on one goroutine take minutes under the race detector")
			}
			t.Chdir(t.TempDir())
			for line := range strings.Lines(strings.ReplaceAll(string(text), "\n\t", " ")) {
				if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "//") {
					check(t, line)
				}
			}
		})
	}
}

// TestConformance runs programs whose output is that of the original implementation, except where that differs from C or from other regular expressions.
func TestConformance(t *testing.T) {
	dir, _ := filepath.Abs("testdata/conformance")
	files, _ := filepath.Glob(dir + "/*/*.cqct")
	if len(files) == 0 {
		t.Fatal("no programs")
	}
	for _, file := range files {
		t.Run(strings.TrimPrefix(file, dir+"/"), func(t *testing.T) {
			want, err := os.ReadFile(strings.TrimSuffix(file, ".cqct") + ".out")
			if err != nil {
				t.Fatal(err)
			}
			t.Chdir(t.TempDir())
			var out bytes.Buffer
			m := newInterp(t, &out)
			source, err := m.ReadSource(file)
			if err == nil {
				_, err = m.Run(source, false)
			}
			if exit, ok := errors.AsType[*interp.Exit](err); err != nil && (!ok || exit.Status != 0) {
				t.Error(report(err))
			}
			_ = m.Close()
			got, wanted := strings.Split(out.String(), "\n"), strings.Split(string(want), "\n")
			for i := range min(len(got), len(wanted)) {
				if got[i] != wanted[i] {
					t.Fatalf("line %d:\n got %s\nwant %s", i+1, got[i], wanted[i])
				}
			}
			if len(got) != len(wanted) {
				t.Errorf("got %d lines, want %d", len(got), len(wanted))
			}
		})
	}
}

// prepareExample moves to a new directory, with ./queue in it if the example wants that.
func prepareExample(t *testing.T, example string) {
	dir := t.TempDir()
	if strings.Contains(example, `"./queue"`) {
		testbed.Need(t, "ptrace")
		testbed.Run(t, filepath.Join(testbed.Root(), "examples"), "gcc", "-g", "-o", filepath.Join(dir, "queue"), "queue.c")
	}
	if strings.Contains(example, `"LAUNCHER"`) {
		startJob(t)
	}
	if strings.Contains(example, `"hello.ap"`) {
		dir = filepath.Join(testbed.Root(), "examples", "automata")
	}
	t.Chdir(dir)
}

// A closure can go to a rank together with the function that made it, and a table keeps its default.
func TestPack(t *testing.T) {
	from, to := newInterp(t, io.Discard), newInterp(t, io.Discard)
	fn, err := from.Run(&syntax.Source{Text: []byte(`
		@define adder(n) { @lambda(x) { max(x, 0) + n; }; }
		more = adder(1);
		counts = mktab(40);
		@lambda() { more(adder(1)(counts['absent])); };`)}, false)
	if err != nil {
		t.Fatal(err)
	}
	data, err := from.Pack(fn)
	if err == nil {
		fn, err = to.Unpack(data, true)
	}
	if err != nil {
		t.Fatal(err)
	}
	if v, err := to.Call(fn); v.N != 42 || err != nil {
		t.Errorf("got %d, %v", v.N, err)
	}
}

// What is too deep for Go's stack is refused.
func TestPackDeep(t *testing.T) {
	m, chain := newInterp(t, io.Discard), value.Nil
	for range 200000 {
		chain = value.NewPair(value.Nil, chain)
	}
	if _, err := m.Pack(chain); err == nil || !strings.Contains(err.Error(), "deeply nested") {
		t.Errorf("got %v", err)
	}
}

// On ARM and RISC-V a plain char has no sign, and a signed one still does.
func TestUnsignedChar(t *testing.T) {
	m := newInterp(t, io.Discard)
	m.Define("arm", value.NewNamespace(value.NewFixedNames(ctype.NewModel(ctype.ABI{Long: 4, Ptr: 4, UnsignedChar: true})), "").Value(), false)
	v, err := m.Run(&syntax.Source{Text: []byte(`
		ns = @names arm { @0 char c; @0 signed char s; };
		[a, b] = [mkdom(ns, mksas("\310")), mkdom(ns, mksas("\144"))];
		sprintfa("%a", [a` + "`c, a`s, (signed char)a`c, a`c - b`c, a`s - b`s, {b}a`s]);")}, false)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := v.Str().String(), "[ 200, -56, -56, 100, -156, -56 ]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
