package probe_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// A grammar has, for each nonterminal, its alternatives between bars; the first few of each have no nonterminals.
// N is a number, S a string and T a statement.
type grammar map[byte]struct {
	leaves       int
	alternatives string
}

var dGrammar = grammar{
	'N': {16, "arg0¦n¦p->x¦p->tilt¦0¦1¦-1¦7¦63¦0x7fffffffffffffff¦4294967295U¦i¦u¦this->c¦self->l¦r.bits¦" +
		"(N + N)¦(N - N)¦(N * N)¦(N / (N + i - i))¦(N % (N + i - i))¦(N << N)¦(N >> N)¦(N & N)¦(N | N)¦(N ^ N)¦(N < N)¦(N >= N)¦(N == N)¦(N && N)¦(N || N)¦(N ^^ N)¦(N ? N : N)¦" +
		"-(N)¦~N¦!N¦(char)(N)¦(unsigned short)(N)¦(int)(N)¦(uint64_t)(N)¦i++¦--u¦(self->l += N)¦(this->c = N)¦(S < S)¦(S == S)¦strlen(S)¦index(S, S)¦rindex(S, S, N)¦" +
		"a[N & 3]¦self->t[S]¦r.v[(N + i - i) & 7]¦htonl(N)¦(long)p->next->x¦s[(N + i - i) & 15]¦*(char *)copyin(arg1, N & 511)"},
	'S': {8, `""¦"o"¦"/a/../b//c.d/"¦probefunc¦execname¦s¦self->w¦copyinstr(arg1)¦strjoin(S, S)¦substr(S, N, N)¦substr(S, N % 5)¦lltostr(N)¦toupper(S)¦basename(S)¦dirname(S)¦` +
		`cleanpath(S)¦strstr(S, S)¦strtok(S, S)¦(N ? S : S)¦(s = S)¦b[N & 1, S]¦copyinstr(arg1, N & 15)¦stringof(p->name)`},
	'T': {1, `i++;¦printf("%d %s\n", N, S);¦printf("%x\n", N);¦trace(S);¦a[N & 3] = N;¦b[N & 1, S] = S;¦self->t[S] += N;¦self->w = S;¦r.bits = N;¦r.v[(N + i - i) & 7] = N;¦u = N;¦` +
		`if (N) { T T } else { T }¦@c[S, N] = count();¦@s[probefunc] = sum(N);¦@lo = min(N);¦@hi[N & 1] = max(N);¦@d = stddev(N);¦@q = quantize(N, N & 3);¦@q = quantize(N);¦@m = avg(N);¦` +
		`@l = lquantize(N, -5, 20, 4);¦@ll = llquantize(N, 4, 1, 3, 8);`},
}

const dProgram = `#pragma D option strsize=%d
int i; unsigned long u; string s; this char c; self long l; self string w; short a[long]; string b[int, string]; self int t[string];
struct { int bits:5; short v[6]; } r;
pid$target:a.out:fire:entry / N / { T T T } pid$target:a.out:fire:entry { T T } pid$target:a.out:fire:entry { T T }
ERROR { printf("fault %%d in %%d\n", arg4, arg2); }
END { printf("%%d %%u %%s %%d\n", i, u, s, a[1]); }`

var stapGrammar = grammar{
	'N': {8, "$n¦$p->x¦0¦3¦-1¦g¦x¦a[1]¦(N + N)¦(N * N)¦(N / (N | 1))¦(N >> N)¦(N < N)¦(N && N)¦(N ? N : N)¦(g += N)¦(x++)¦(a[N & 3]++)¦([N & 3] in a)¦strlen(S)¦(S != S)¦f(N, N)¦strtol(S, 16)"},
	'S': {4, `"k"¦y¦ppfunc()¦user_string($text)¦(S . S)¦sprintf("%5d/%x", N, N)¦substr(S, N & 3, N & 7)¦h(S)¦b[N & 1]`},
	'T': {2, `x = 1;¦y = "";¦println(N, S);¦x = N;¦y = S;¦b[N & 1] = S;¦delete a[N & 3];¦st[S] <<< N;¦if (N) { T T } else { T }¦if (N) next;¦` +
		`for (j = 0; j++ < 3 && k++ < 20;) { T if (N) break; if (N) continue; T }¦try { T x = user_char(N & 1); } catch { T }`},
}

const stapProgram = `global g, a, b, st
function f(p, q) { while (q++ & 3) { if (p & 1) return p; p >>= 1 } return q } function h(s) { return "<" . s }
probe process.function("fire") { x = %d; y = ""; b[0] = y; st[y] <<< 0; T T T }
probe end { foreach (k in a) println(k, "=", a[k]); foreach (s in st) println(s, @sum(st[s]), @min(st[s])); println(g, b[1]) }`

func (g grammar) expand(random *rand.Rand, text string, depth int) string {
	var b strings.Builder
	for i := range len(text) {
		rule, ok := g[text[i]]
		isLetter := func(at int) bool { return at >= 0 && at < len(text) && text[at]|0x20 >= 'a' && text[at]|0x20 <= 'z' }
		if !ok || isLetter(i-1) || isLetter(i+1) {
			b.WriteByte(text[i])
			continue
		}
		all := strings.Split(rule.alternatives, "¦")
		if depth == 0 {
			all = all[:rule.leaves]
		}
		b.WriteString(g.expand(random, all[random.IntN(len(all))], depth-1))
	}
	return b.String()
}

// TestEnginesAgree runs random programs by ptrace, by patches and in the kernel. $PROGRAMS says how many.
func TestEnginesAgree(t *testing.T) {
	program := build(t)
	for seed := range programs() {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			text := dGrammar.expand(random, fmt.Sprintf(dProgram, []int{256, 23, 8}[seed/3%3]), 4)
			if seed%3 == 2 {
				text = stapGrammar.expand(random, fmt.Sprintf(stapProgram, seed), 4)
			}
			byPtrace := trace(text, "ptrace", program, "6")
			if patched := trace(text, "patch", program, "6"); byPtrace != patched {
				t.Errorf("%s\nby ptrace:\n%s\nby patches:\n%s", text, byPtrace, patched)
			}
			testbed.Need(t, "bpf")
			inKernel := trace(text, "bpf", program, "6")
			if byPtrace != inKernel || strings.HasPrefix(byPtrace, "|") && !strings.HasPrefix(byPtrace, "|error on probe") {
				t.Errorf("%s\nby ptrace:\n%s\nin the kernel:\n%s", text, byPtrace, inKernel)
			}
		})
	}
}

var word = regexp.MustCompile(`->|\+\+|<<<|[=!<>.+]=|%[()?:]|&&|"[^"]*"|[\w$@]+|\S`)

// TestDamagedScripts swaps and drops the words of the rules. Each result must run, or be refused with its place.
func TestDamagedScripts(t *testing.T) {
	for _, name := range []string{"d", "stap"} {
		text, err := os.ReadFile("testdata/" + name + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		var scripts [][]string
		for line := range strings.Lines(string(text)) {
			if code, _, ok := strings.Cut(line, " => "); ok && line[0] != '#' {
				if line[0] == '{' {
					code = map[string]string{"d": "P ", "stap": "probe P "}[name] + code
				}
				code = placeholder.ReplaceAllString(code, map[string]string{"d": "BEGIN", "stap": "begin"}[name])
				scripts = append(scripts, word.FindAllString(code, -1))
			}
		}
		random, all := rand.New(rand.NewPCG(1, 2)), slices.Concat(scripts...)
		for range 30 * programs() {
			words := slices.Clone(scripts[random.IntN(len(scripts))])
			for range 1 + random.IntN(2) {
				words[random.IntN(len(words))] = []string{"", all[random.IntN(len(all))], words[random.IntN(len(words))]}[random.IntN(3)]
			}
			script := strings.Join(words, " ")
			func() {
				defer func() {
					if bug := recover(); bug != nil {
						t.Fatalf("%s\n%v\n%s", script, bug, debug.Stack())
					}
				}()
				if got := trace(script, "ptrace"); strings.Contains(got, "built in>") && !strings.Contains(got, "error on probe") {
					t.Errorf("%s: %s", script, got)
				}
			}()
		}
	}
}

// programs is how many random programs to try.
func programs() int {
	if count, err := strconv.Atoi(os.Getenv("PROGRAMS")); err == nil {
		return count
	}
	return 60
}
