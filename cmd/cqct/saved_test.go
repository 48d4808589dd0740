package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// portable keeps glibc to the instructions of x86-64-v2, as docs/saved.md says.
const portable = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD,-AVX2,-AVX,-FMA,-XSAVEC,-XSAVE,-RTM"

// TestSavedRunInGuest replays on another kernel and processor, with none of the run's files and no rights.
func TestSavedRunInGuest(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	dir := t.TempDir()
	const source = `#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
long length;
void grow(int n) {
	char *text = malloc(200);
	snprintf(text, 200, "%d at %ld", n, time(0));
	length += n == 40 ? -9999 : strlen(text);
}
void *work(void *p) { for (int n = 0; n < 50; n++) grow(n); return p; }
int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
`
	if err := os.WriteFile(filepath.Join(dir, "grow.c"), []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, "gcc", "-g", "-pthread", "grow.c", "-o", "grow")
	testbed.Run(t, dir, "env", portable, "cqct", "record", "-o", "portable.cqr", "--", "./grow")
	testbed.Run(t, dir, "cqct", "record", "-o", "usual.cqr", "--", "./grow")
	out := testbed.Guest{Programs: []string{testbed.Cqct(t)}, Files: []string{dir + "/portable.cqr", dir + "/usual.cqr"}, MB: 512, Script: `
		mkdir /etc; echo 'guest:x:1000:1000::/:/bin/sh' > /etc/passwd; chmod 644 *.cqr
		for run in portable usual; do
			su guest -c "cqct check --at grow -e 'length >= 0' --replay $run.cqr"
			echo "status $?"
		done`}.Run(t)
	first, second, _ := strings.Cut(out, "status 1\n")
	const found = "grow.c:10 in grow broke it"
	if !strings.Contains(first, "broken at hit 42 of grow") || !strings.Contains(first, found) {
		t.Errorf("the portable run gives:\n%s", out)
	}
	if !strings.Contains(second, found) && !regexp.MustCompile(`usual.cqr cannot be replayed here: this processor lacks (avx|xsavec)`).MatchString(second) {
		t.Errorf("the usual run gives:\n%s", second)
	}
}
