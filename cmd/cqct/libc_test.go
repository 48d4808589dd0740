package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/cqct/cqct/internal/testbed"
)

// TestOtherLibcs reads the heap, thread-locals and locks of programs on glibc 2.28, 2.31 and Debian's two newest.
// Each is linked against the oldest. The other tests use the machine's own.
func TestOtherLibcs(t *testing.T) {
	oldest := testbed.Cache("libcs", "rhel8")
	testbed.Need(t, "ptrace", "gcc", oldest)
	dir := t.TempDir()
	for _, name := range []string{"script/heap.txtar", "libc.txtar"} {
		archive, err := txtar.ParseFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range archive.Files {
			if err := os.WriteFile(filepath.Join(dir, f.Name), f.Data, 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	crash, _ := filepath.Abs("testdata/triage/crash.c")
	gcc := func(t *testing.T, args ...string) {
		testbed.Run(t, dir, append([]string{"gcc", "-g", "-w", "--sysroot=" + oldest, "-B" + oldest + "/usr/lib64", "-L" + oldest + "/usr/lib64"}, args...)...)
	}
	gcc(t, "-c", "p.c", "join.c", "tls.c", crash)
	gcc(t, "-shared", "-fPIC", "lib.c", "-o", "libcounter.so")
	for _, release := range []string{"rhel8/lib64", "bullseye", "trixie", "sid"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			lib := testbed.Cache("libcs", release)
			testbed.Need(t, lib)
			link := func(object string, libraries ...string) string {
				program := filepath.Join(t.TempDir(), strings.TrimSuffix(object, ".o"))
				gcc(t, append([]string{object, "-o", program, "-Wl,--dynamic-linker=" + lib + "/ld-linux-x86-64.so.2,-rpath," + lib + ":" + dir + ",--disable-new-dtags"}, libraries...)...)
				return program
			}
			expect := func(pattern string, args ...string) {
				if out := testbed.Run(t, dir, append([]string{"cqct"}, args...)...); !regexp.MustCompile(pattern).MatchString(out) {
					t.Errorf("%s: want %s in\n%s", args, pattern, out)
				}
			}
			heap := link("p.o", "-pthread")
			expect(`^3000 agree; .*mmapped, tcache, top, used`, "agree.cqct", "--", heap)
			for damage, says := range map[string]string{"overflow": "impossible size", "stale": "which is no chunk", "zeroed": "tcache list", "twice": "freed twice"} {
				expect(`^1 .*`+says, "damage.cqct", "--", heap, damage)
			}
			expect(`^42 9\n`, "tls.cqct", "--", link("tls.o", "libcounter.so"))
			expect(`^deadlock: .*to end.*mutex .m.`, "triage", "--timeout", "20s", "--", link("join.o", "-pthread"))
			program := link("crash.o", "-pthread")
			for _, c := range crashes(t, crash) {
				if c.args[0] == "freed" && (release == "rhel8/lib64" || release == "bullseye") {
					continue // it faults by following a link, which is scrambled only since 2.32
				}
				run := []string{"env", "TEXT=abcdefghijklmnop", "sh", "-c", `ulimit -s 1024; exec cqct triage --json -- "$@" 2>log`, "sh", program}
				c.judge(t, diagnose(t, filepath.Dir(program), append(run, c.args...)...))
			}
		})
	}
}
