package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

var signatureSeeds = flag.Int("signatures", 1, "how many programs TestSignatures writes for each compiler")

// TestSignatures reads the arguments and results of random functions. Each reading must be what the program
// was given, or an error. It must be the value wherever gdb shows that, and for each result of code that is not optimised.
func TestSignatures(t *testing.T) {
	testbed.Need(t, "ptrace", "gdb")
	for _, compiler := range [][2]string{{"gcc", "c"}, {"clang", "c"}, {"g++", "cc"}, {"clang++", "cc"}, {"rustc", "rs"}} {
		for _, level := range []string{"0", "2"} {
			for seed := range *signatureSeeds {
				t.Run(fmt.Sprint(compiler[0], "-O", level, "-", seed), func(t *testing.T) {
					t.Parallel()
					w := &signatureWriter{Rand: rand.New(rand.NewPCG(uint64(seed), 20)), language: compiler[1]}
					s := &signatureTrial{T: t, dir: t.TempDir(), rust: w.language == "rs", optimised: level != "0"}
					s.write("p."+w.language, w.program(10))
					s.functions = w.functions
					testbed.Run(t, s.dir, append([]string{compiler[0], "-g", "p." + w.language, "-o", "p"}, strings.Fields(w.either("-w -O", "-C opt-level=")+level)...)...)
					s.run()
				})
			}
		}
	}
}

// Readings are values by "FUNCTION PATH".
type readings map[string]string

type signatureTrial struct {
	*testing.T
	dir             string
	rust, optimised bool
	functions       []signature
	truth           readings
	declared        readings // clang leaves some unused parameters out of the debug info
	output          string   // of the last reading
}

func (s *signatureTrial) write(name, text string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644); err != nil {
		s.Fatal(err)
	}
}

func parseReadings(output, mark string) readings {
	found := readings{}
	for line := range strings.Lines(output) {
		if f := strings.Fields(line); len(f) >= 4 && f[0] == mark {
			found[f[1]+" "+f[2]] = strings.NewReplacer("true", "1", "false", "0").Replace(f[3])
		}
	}
	return found
}

// read runs a command that writes its readings to the file "out", and holds them to the truth.
func (s *signatureTrial) read(how string, argv ...string) readings {
	testbed.Run(s.T, s.dir, argv...)
	output, err := os.ReadFile(filepath.Join(s.dir, "out"))
	if err != nil {
		s.Fatal(err)
	}
	s.output = string(output)
	found := parseReadings(s.output, "read")
	for key, value := range found {
		if value != s.truth[key] {
			s.Errorf("%s: %s is %s, want %s", how, key, value, s.truth[key])
		}
	}
	return found
}

func (s *signatureTrial) run() {
	s.truth = readings{}
	for _, f := range s.functions {
		for _, l := range append(f.leaves, f.result...) {
			s.truth[f.name+" "+l.path] = l.value
		}
	}
	said := parseReadings(testbed.Run(s.T, s.dir, filepath.Join(s.dir, "p")), "said")
	for key, value := range said {
		if value != s.truth[key] {
			s.Fatalf("the program says that %s is %s, and was given %s", key, value, s.truth[key])
		}
	}
	gdb, stopped := s.askGDB(), s.atBreakpoints()
	s.expect("a breakpoint", stopped, gdb, false)
	s.underConditions(stopped)
	for _, engine := range []string{"ptrace", "bpf"} {
		if engine == "bpf" {
			testbed.Need(s.T, "bpf")
		}
		s.expect("a probe by "+engine, s.byProbes(engine, ""), gdb, true)
	}
	s.byProbes("ptrace", "BEGIN { x = arg0; }") // this keeps the probes at the first instruction
}

// expect requires the readings that gdb has, and without optimisation the results. A probe has no floating point, and no caller's frame.
func (s *signatureTrial) expect(how string, ours, gdb readings, probe bool) {
	if len(gdb) < len(s.functions)/2 {
		s.Errorf("gdb read only %v", gdb)
	}
	for _, f := range s.functions {
		for _, l := range f.leaves {
			// gdb believes a struct that no caller need have filled, and may have one member right by chance.
			lucky := slices.ContainsFunc(f.leaves, func(o leaf) bool {
				got := gdb[f.name+" "+o.path]
				return o.path[:2] == l.path[:2] && got != "" && got != o.value
			})
			excused := lucky || l.unused && s.optimised && strings.Contains(l.path, ".")
			excused = excused || probe && (l.float || strings.Contains(s.output, f.name+":entry): "+l.path[:2]+" is optimised out: only the caller's frame"))
			if key := f.name + " " + l.path; gdb[key] == l.value && ours[key] == "" && !excused {
				s.Errorf("%s: %s is unknown, and gdb has it", how, key)
			}
		}
		for _, l := range f.result {
			readable := f.scalar && !l.float || !probe && (f.scalar || !s.rust)
			if key := f.name + " " + l.path; readable && !s.optimised && ours[key] == "" {
				s.Errorf("%s: the result %s is unknown", how, key)
			}
		}
	}
}

func (s *signatureTrial) askGDB() readings {
	argv := []string{"-nx", "-q", "-batch", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off", "-iex", "set debug-file-directory /nowhere"}
	do := func(format string, args ...any) { argv = append(argv, "-ex", fmt.Sprintf(format, args...)) }
	for i, f := range s.functions {
		do("tbreak %s", map[bool]string{true: "p::"}[s.rust]+f.name)
		do("%s", []string{"run >/dev/null", "continue"}[min(i, 1)])
		do("set language c")
		for _, l := range f.leaves {
			do(`printf "\nread %s %s %s\n", %[2]s`, f.name, l.path, map[bool]string{false: "%ld", true: "%g"}[l.float])
		}
		do("set language auto")
	}
	cmd := exec.Command("gdb", append(argv, "./p")...)
	cmd.Dir = s.dir
	output, _ := cmd.Output() // it fails where a value is gone
	return parseReadings(string(output), "read")
}

// scriptEnd runs the program to its exit, past the errors of handlers and conditions.
const scriptEnd = `for (i = 0; i < 100 && applyk(@lambda() { target.cont().kind != 'exit; }, @lambda(more) { more; }, @lambda(e) { 1; }, []); i++) {} close(out);`

const scriptStart = `out = open("out", "w");
@define say(name, format, get) { applyk(@lambda() { fprintf(out, "read %s %s\n", name, sprintfa(format, get())); }, @lambda(v) {}, @lambda(e) {}, []); }
`

func (s *signatureTrial) atBreakpoints() readings {
	script := scriptStart
	for _, f := range s.functions {
		say := func(leaves []leaf, access string) (code string) {
			for _, l := range leaves {
				format := map[bool]string{false: "%ld", true: "%g"}[l.float]
				code += fmt.Sprintf(`say("%s %s", "%s", @lambda() { (%s)%s; });`, f.name, l.path, format, map[bool]string{false: "long", true: "double"}[l.float], fmt.Sprintf(access, l.path))
			}
			return code
		}
		list := fmt.Sprintf(`foreach(@lambda(p) { fprintf(out, "declares %s %%a 1\n", p); }, f.args());`, f.name)
		script += fmt.Sprintf("target.at(%q, @lambda(f) { %s %s });\n", f.name, list, say(f.leaves, "f.eval(%q)"))
		script += fmt.Sprintf("target.atreturn(%q, @lambda(f, v) { %s });\n", f.name, say(f.result, "%s"))
	}
	s.write("stop.cqct", script+scriptEnd)
	found := s.read("a breakpoint", "cqct", "stop.cqct", "--", "./p")
	s.declared = parseReadings(s.output, "declares")
	return found
}

// underConditions gives each function a condition on all that a breakpoint could read there, which must then hold.
func (s *signatureTrial) underConditions(readable readings) {
	script := scriptStart
	var want []string
	for _, f := range s.functions {
		for _, l := range f.leaves {
			if key := f.name + " " + l.path; readable[key] != "" {
				want = append(want, key)
				script += fmt.Sprintf(`target.at("%s if %s == %s", @lambda(f) { fprintf(out, "read %s %[3]s\n"); });`+"\n", f.name, l.path, l.value, key)
			}
		}
	}
	s.write("if.cqct", script+scriptEnd)
	held := s.read("a condition", "cqct", "if.cqct", "--", "./p")
	for _, key := range want {
		if held[key] == "" {
			s.Errorf("the condition on %s did not hold", key)
		}
	}
}

func (s *signatureTrial) byProbes(engine, script string) readings {
	for _, f := range s.functions {
		for _, l := range f.leaves {
			if !l.float && s.declared[f.name+" "+l.path[:2]] != "" {
				script += fmt.Sprintf(`pid$target:a.out:%s:entry { printf("read %[1]s %s %%d\n", (long)%[2]s); }`+"\n", f.name, l.path)
			}
		}
		if f.scalar && !f.result[0].float {
			script += fmt.Sprintf(`pid$target:a.out:%s:return { printf("read %[1]s v %%d\n", (long)args[1]); }`+"\n", f.name)
		}
	}
	s.write("p.d", script)
	return s.read("a probe by "+engine, "sh", "-c", "cqct trace -q --engine "+engine+" -o out p.d -- ./p 2>>out")
}
