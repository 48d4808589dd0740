package cheader_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/cheader"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/testbed"
)

var structs = flag.Int("structs", 200, "how many random structs to lay out")

var compilers = [][]string{{"gcc", "-xc"}, {"clang", "-xc"}, {"g++", "-xc++"}, {"clang++", "-xc++"}}

const systemHeaders = "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <stdint.h>\n" +
	"#include <stdbool.h>\n#include <pthread.h>\n#include <cqct/check.h>\n"

// A subject is a program with its header, as program.h in a directory.
type subject struct {
	*testing.T
	dir, header string
	program     *debuginfo.Program
	flags       []string
}

func open(t *testing.T, binary string, flags ...string) *subject {
	testbed.Need(t, "gcc", "clang", "g++", binary)
	p, err := debuginfo.Open(binary, &objfile.Finder{})
	if err != nil {
		t.Fatal(err)
	}
	header, err := cheader.Make(p, cheader.Options{Compiler: append([]string{"gcc"}, flags...)})
	if err != nil {
		t.Fatal(err)
	}
	s := &subject{T: t, dir: t.TempDir(), header: string(header), program: p, flags: flags}
	s.write("program.h", s.header)
	return s
}

// build runs a compiler in testdata, and returns the path of the program.
func build(t *testing.T, command ...string) string {
	testbed.Need(t, command[0])
	binary := filepath.Join(t.TempDir(), "program")
	testbed.Run(t, "testdata", slices.Concat(command, []string{"-w", "-o", binary})...)
	return binary
}

func (s *subject) write(name, text string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
}

// compile fails the test at any warning.
func (s *subject) compile(compiler []string, source string, flags ...string) {
	s.Helper()
	s.write("user.c", source)
	include := filepath.Join(testbed.Root(), "internal", "native", "include")
	testbed.Run(s, s.dir, slices.Concat(compiler, s.flags, flags, []string{"-Wall", "-Werror", "-I", include, "user.c"})...)
}

// A judge has the compiler say whether the header's layouts are those that the debug info has, as ctype reads it.
type judge struct {
	*subject
	asserts, probes strings.Builder
	count           int
}

// renamed is the members of tricky.c that one language or both cannot name.
var renamed = regexp.MustCompile(`^(class|new|and|this|EOF|stdin|bool)$`)

// members holds those of an aggregate, which lies at a path and an offset in a type.
func (j *judge) members(spelt, path string, t *ctype.Type, offset int64) {
	for _, f := range t.Fields() {
		at, inner := offset+f.Off, f.Type.Strip()
		switch size, err := f.Type.Sizeof(); {
		case f.Name == "":
			j.members(spelt, path, inner, at)
		case renamed.MatchString(f.Name):
		case f.Type.Kind == ctype.Bitfield:
			fmt.Fprintf(&j.probes, "BITS(%s, %s%s, %d, %d)\n", spelt, path, f.Name, 8*at+int64(f.Type.Pos), f.Type.Width)
		default:
			j.assert("__builtin_offsetof(%s, %s%s) == %d", spelt, path, f.Name, at)
			if err == nil {
				j.assert("sizeof(((%s *)0)->%s%s) == %d", spelt, path, f.Name, size)
			}
			if inner.IsAggregate() && strings.HasPrefix(inner.Name, "$anon") {
				j.members(spelt, path+f.Name+".", inner, at)
			}
		}
	}
}

func (j *judge) assert(format string, args ...any) {
	j.count++
	fmt.Fprintf(&j.asserts, "static_assert("+format+", \"\");\n", args...)
}

const prober = `
void cqct_failing(void) {}
void cqct_failed(const char *message) { __builtin_trap(); }
static int wrong;
static void compare(const char *what, const unsigned char *bytes, unsigned long size, unsigned long first, unsigned long width) {
	for (unsigned long i = 0; i < 8 * size; i++)
		if ((bytes[i / 8] >> i % 8 & 1) != (i - first < width))
			wrong = __builtin_printf("%s is misplaced\n", what);
}
static volatile int ones = -1;
#define BITS(type, member, first, width) { static char room[sizeof(type)] __attribute__((aligned(128))); \
	((type *)room)->member = ones; compare(#type " " #member, (unsigned char *)room, sizeof room, first, width); }
`

// holdLayouts checks each struct and union that has its own name in the header, under each compiler, with the system's
// headers before or after. It fails if there are fewer assertions than some number.
func (s *subject) holdLayouts(least int, compilers ...[]string) {
	j := &judge{subject: s}
	defined := map[string]bool{}
	for _, m := range regexp.MustCompile(`(?m)^((?:struct|union) \w+) \{|^typedef (?:struct|union) \w+ (\w+);$`).FindAllStringSubmatch(s.header, -1) {
		defined[m[1]+m[2]] = true
	}
	data := s.program.Modules()[0].DWARF()
	for name, n := range data.All {
		kind, isType := n.TypeKind()
		spelt := strings.TrimPrefix(kind.String()+" "+name, "typedef ")
		if !isType || !defined[spelt] || n.Has(dwarf.AttrDeclaration) {
			continue
		}
		delete(defined, spelt)
		t, _ := data.UniqueType(kind, name) // of several, the header may have given the name to any
		if t != nil && (kind != ctype.Typedef || strings.HasPrefix(t.Strip().Name, "$anon")) {
			j.assert("sizeof(%s) == %d", spelt, t.Strip().Size)
			j.members(spelt, "", t.Strip(), 0)
		}
	}
	if j.count < least {
		s.Fatalf("only %d assertions", j.count)
	}
	s.Logf("%d assertions, %d bit-fields", j.count, strings.Count(j.probes.String(), "\n"))
	body := j.asserts.String() + prober + "int main(void) {\n" + j.probes.String() + "return wrong != 0;\n}\n"
	for i, compiler := range compilers {
		includes := []string{systemHeaders, "#include \"program.h\"\n"}
		s.compile(compiler, includes[i%2]+includes[1-i%2]+body, "-o", "judge")
		testbed.Run(s, s.dir, filepath.Join(s.dir, "judge"))
	}
}

func TestTricky(t *testing.T) {
	const names = `
#include "program.h"
#define HAS(object, type) static_assert(__builtin_types_compatible_p(__typeof__(object), type), #object)
static_assert(sizeof *first_shelf.top == 4 && sizeof *second_shelf.top == 28, "one shelf of two nodes is two types");
static_assert(_Alignof(struct aligned) == 128 && _Alignof(strict) == 16 && _Alignof(loose) == 1, "");
static_assert(SMALL == 200 && NEGATIVE == -2 && LEAST < -2 && LARGE == -1ULL && INNER == 7 && true_ == 1, "");
static_assert(sizeof own_time == 4 && sizeof keywords.class + sizeof keywords.EOF_ == 8, "");
HAS(index, int); HAS(size_t, short); HAS(getline, int(char *, int)); HAS(log, double(int, int)); HAS(old, int(double));
HAS(local, long); HAS(template, int); HAS(&hides.name, const char *const volatile *); HAS(&atomics.e, char *_Atomic *);
HAS(hides.table, int (*(*)[2])(list *, ...)); HAS(guarded.lock, pthread_mutex_t); HAS(guarded.file, FILE *); HAS(guarded.status, struct stat);
void check(va_list args) { format("", args); }
`
	for _, command := range [][]string{
		{"gcc", "-g"}, {"clang", "-g"}, {"gcc", "-gdwarf-3", "-gstrict-dwarf"}, {"gcc", "-g", "-m32"}, {"gcc", "-g", "-flto", "-Wl,-E"},
	} {
		t.Run(strings.Join(command, ""), func(t *testing.T) {
			t.Parallel()
			s := open(t, build(t, append(command, "tricky.c", "other.c")...), cheader.SystemFlags(command)...)
			if len(command) > 2 {
				s.holdLayouts(120, compilers[0])
				return
			}
			s.holdLayouts(120, compilers...)
			s.compile(compilers[0], names, "-fsyntax-only")
		})
	}
}

func TestMacros(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"gcc", "-g3"}, {"clang", "-g", "-fdebug-macro"}} {
		s := open(t, build(t, append(command, "-DFLAG", "tricky.c", "other.c")...))
		s.compile(compilers[0], `#include "program.h"
static_assert(sizeof TOP(first_shelf) == sizeof(int) && ONLY_HERE == 5 && BUFSIZ > 3, "");
#if defined LIMIT || defined NODE_SIZE || defined key || defined FLAG
#error these are in doubt, or not for the header to define
#endif
`, "-fsyntax-only")
	}
}

func TestCXX(t *testing.T) {
	t.Parallel()
	const uses = `long long facts(void) { return __builtin_offsetof(struct Derived, after) | __builtin_offsetof(struct Derived, mark) << 8 |
	__builtin_offsetof(struct Derived, id) << 16 | (long long)sizeof derived << 24 | (long long)sizeof shared << 32 | (long long)sizeof PLAIN << 40; }`
	for _, compiler := range []string{"g++", "clang++"} {
		binary := build(t, compiler, "-g", "classes.cc")
		s := open(t, binary)
		for _, omitted := range []string{"name is left out", "table is left out", "overloaded is left out", "named is left out",
			`extern __thread short store_mine __asm__("_ZN5storeL4mineE");`} {
			if !strings.Contains(s.header, omitted) {
				t.Errorf("%s: the header lacks %q", compiler, omitted)
			}
		}
		s.write("ours.c", "#include \"program.h\"\n#define PLAIN store_plain\n"+uses+`
static_assert(store_Colour_green == 2 && sizeof store_plain.colour == 2 && sizeof store_hidden == 4, "");
int total(void) { store_plain.n = 5; return store_total(&store_plain); }`)
		s.write("theirs.cc", "#define main unused\n#include \"classes.cc\"\n#undef main\n#define PLAIN store::plain\nnamespace theirs {"+uses+`}
extern "C" long long facts(); extern "C" int total();
int main() { return facts() != theirs::facts() || total() != 5; }`)
		testbed.Run(t, s.dir, "gcc", "-Wall", "-Werror", "-c", "ours.c")
		testbed.Run(t, s.dir, compiler, "-w", "-I", filepath.Join(testbed.Root(), "internal/cheader/testdata"), "theirs.cc", "ours.o")
		testbed.Run(t, s.dir, filepath.Join(s.dir, "a.out"))
		s.compile([]string{compiler, "-xc++"}, `#include "program.h"`, "-fsyntax-only")
	}
}

// randomMembers writes the body of a struct or a union, which may hold those before it.
func randomMembers(r *rand.Rand, earlier []string, names *int, depth int) string {
	integers := []string{"char", "short", "int", "long"}
	body := "{ "
	for range 1 + r.IntN(6) {
		*names++
		size := r.IntN(len(integers))
		switch r.IntN(9) {
		case 0, 1, 2:
			// Never the type's whole width, which clang describes as a plain member even where it starts inside a byte.
			body += fmt.Sprintf("unsigned %s m%d : %d", integers[size], *names, 1+r.IntN(8<<size-1))
		case 3:
			body += fmt.Sprintf("%s : %d", integers[size], r.IntN(8<<size))
		case 4:
			body += fmt.Sprintf("%s m%d[%d]", earlier[r.IntN(min(len(earlier), 40))], *names, r.IntN(3))
		case 5:
			if depth < 2 {
				body += []string{"struct ", "union "}[r.IntN(2)] + randomMembers(r, earlier, names, depth+1)
				break
			}
			fallthrough
		default:
			body += fmt.Sprintf("%s m%d%s", integers[size], *names, randomAttribute(r))
		}
		body += "; "
	}
	*names++
	return body + fmt.Sprintf("char m%d; }", *names) + randomAttribute(r)
}

func randomAttribute(r *rand.Rand) string {
	switch r.IntN(8) {
	case 0, 1:
		return " __attribute__((packed))"
	case 2:
		return fmt.Sprintf(" __attribute__((aligned(%d)))", 1<<r.IntN(7))
	}
	return ""
}

func TestRandomLayouts(t *testing.T) {
	for seed, compiler := range []string{"gcc", "clang"} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			r, types := rand.New(rand.NewPCG(uint64(seed), 1)), []string{"double", "long double", "void *"}
			var source strings.Builder
			for i := range *structs {
				name := fmt.Sprint([]string{"struct", "struct", "union"}[r.IntN(3)], " s", i)
				pack := []string{"", "", "", "1", "2", "4"}[r.IntN(6)]
				fmt.Fprintf(&source, "#pragma pack(%s)\n%s %s v%d;\n", pack, name, randomMembers(r, types, new(int), 0), i)
				types = append(types, name)
			}
			path := filepath.Join(t.TempDir(), "random.c")
			if err := os.WriteFile(path, []byte(source.String()+"int main(void) {}\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			open(t, build(t, compiler, "-g", path)).holdLayouts(*structs, compilers...)
		})
	}
}

func TestRealPrograms(t *testing.T) {
	for name, binary := range map[string]func(*testing.T) string{
		"redis":   func(t *testing.T) string { return filepath.Join(testbed.Redis(t), "redis-server") },
		"cpython": func(*testing.T) string { return "/usr/bin/python3.11d" },
		"glibc": func(t *testing.T) string {
			testbed.Need(t, "/usr/share/doc/libc6-dbg")
			return "/lib/x86_64-linux-gnu/libc.so.6"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t, binary(t))
			s.holdLayouts(5000, compilers[0])
			for _, compiler := range compilers[1:] {
				s.compile(compiler, "#include \"program.h\"\n"+systemHeaders, "-fsyntax-only")
			}
		})
	}
}
