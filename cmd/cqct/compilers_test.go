package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

var integerTypes = []string{"_Bool", "char", "signed char", "unsigned char", "short", "unsigned short",
	"int", "unsigned", "long", "unsigned long", "long long", "unsigned long long"}

// A generator writes a C program with a random structure, and expressions over it.
type generator struct {
	*rand.Rand
	fields int
	leaves []string // the integer members, as paths from g
	placed []string // those that are not bit-fields
}

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

func (g *generator) aggregate(path string, depth int) string {
	body := g.pick("struct", "struct", "union") + g.pick("", "", " __attribute__((packed))") + " {"
	if depth == 0 {
		body = "struct {"
	}
	for range 3 + g.IntN(5) {
		g.fields++
		name, typ := fmt.Sprint("f", g.fields), g.pick(integerTypes[1:]...)
		switch choice := g.IntN(9); {
		case choice == 0 && depth < 2:
			body += g.aggregate(path+name+".", depth+1) + " " + name + ";"
		case choice == 1 && depth < 2:
			body += g.aggregate(path, depth+1) + ";"
		case choice == 2:
			body += fmt.Sprintf(" %s %s[2][3];", typ, name)
			g.add(fmt.Sprintf("%s%s[%d][%d]", path, name, g.IntN(2), g.IntN(3)))
		case choice < 6:
			// gcc computes with a wider bit-field in its own width, and clang in its type's.
			limit := map[bool]int{true: 8, false: 32}[strings.Contains(typ, "char")]
			if strings.Contains(typ, "short") {
				limit = 16
			}
			body += fmt.Sprintf(" %s %s : %d;", typ, name, 1+g.IntN(limit-1))
			g.leaves = append(g.leaves, path+name)
		default:
			body += fmt.Sprintf(" %s %s;", typ, name)
			g.add(path + name)
		}
	}
	return body + " }"
}

func (g *generator) add(path string) {
	g.leaves, g.placed = append(g.leaves, path), append(g.placed, path)
}

// expr returns an expression with no undefined behaviour under -fwrapv.
func (g *generator) expr(depth int) string {
	if depth == 0 {
		return "(" + g.pick("g."+g.pick(g.leaves...), "g."+g.pick(g.leaves...), "g."+g.pick(g.leaves...)) + ")"
	}
	a, b := g.expr(depth-1), g.expr(g.IntN(depth))
	switch g.IntN(8) {
	case 0:
		return "(" + g.pick("-", "~") + "(" + a + "))"
	case 1:
		return "((" + g.pick(integerTypes...) + ")" + a + ")"
	case 2:
		return fmt.Sprintf("((%s) %s ((%s) & 15))", a, g.pick("<<", ">>"), b)
	case 3:
		return fmt.Sprintf("((%s) %s ((%s) & 1023 | 1))", a, g.pick("/", "%"), b)
	case 4:
		b = g.pick("1", "7U", "3L", "255", "0x80000000", "5ULL")
	}
	return fmt.Sprintf("((%s) %s %s)", a, g.pick("+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!="), b)
}

// programs returns a C program that prints answers, and a script that works them out from its memory:
// each in Cinquecento twice, which takes the slow path and then the fast one, and once in plain C.
func (g *generator) programs() (c, script string) {
	c = "#include <stdio.h>\n" + g.aggregate("", 0) + " g;\n__attribute__((noinline)) void ready(void) { __asm__ volatile(\"\" ::: \"memory\"); }\n" +
		"int main(void) {\n" + fmt.Sprintf("unsigned s = %dU;", g.Uint32()) +
		"for (unsigned i = 0; i < sizeof g; i++) ((unsigned char *)&g)[i] = (s = s * 1664525 + 1013904223) >> 24;\nready();\n"
	script = `target.at("ready"); target.cont(); f = target.unwind()[0]; g = target` + "`g;\n" + `
		@define say(fn, text) {
			foreach(@lambda(v) { printf("%d %d\n", (long long)v, sizeof(v)); }, [fn(), fn(), f.eval(text)]);
		}`
	exprs := []string{"(long)sizeof g"}
	for _, path := range g.placed {
		exprs = append(exprs, "(long)((char *)&g."+path+" - (char *)&g)")
	}
	for range 60 {
		exprs = append(exprs, "0 + "+g.expr(g.IntN(4)))
	}
	for _, e := range exprs {
		c += fmt.Sprintf("for (int i = 0; i < 3; i++) printf(\"%%lld %%zu\\n\", (long long)(%s), sizeof(%s));\n", e, e)
		script += fmt.Sprintf("say(@lambda() { %s; }, %q);\n", strings.ReplaceAll(e, "&g)", "&target`g)"), e)
	}
	return c + "}\n", script
}

// TestAgreesWithCompilers has gcc and clang judge layouts and integer arithmetic.
func TestAgreesWithCompilers(t *testing.T) {
	for i, compiler := range []string{"gcc -O0 -gdwarf-2", "gcc -O2 -gdwarf-3", "gcc -O2 -gdwarf-4", "gcc -O0 -gdwarf-5",
		"clang -O0 -gdwarf-2", "clang -O2 -gdwarf-4", "clang -O2 -gdwarf-5"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			testbed.Need(t, "ptrace")
			for seed := range uint64(5) {
				dir := t.TempDir()
				c, script := (&generator{Rand: rand.New(rand.NewPCG(seed, uint64(i)))}).programs()
				for name, text := range map[string]string{"p.c": c, "p.cqct": script} {
					if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
						t.Fatal(err)
					}
				}
				testbed.Run(t, dir, append(strings.Fields(compiler), "-w", "-fwrapv", "p.c")...)
				want, got := strings.Split(testbed.Run(t, dir, filepath.Join(dir, "a.out")), "\n"), strings.Split(testbed.Run(t, dir, "cqct", "p.cqct", "--", "./a.out"), "\n")
				for n := range want {
					if n >= len(got) || got[n] != want[n] {
						t.Fatalf("seed %d, way %d: got %q, want %q in\n%s\n%s", seed, n%3, got[min(n, len(got)-1)], want[n],
							strings.Split(c, "\n")[1], strings.Split(c, "\n")[6+n/3])
					}
				}
			}
		})
	}
}
