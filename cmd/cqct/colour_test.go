package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// shellOnTerminal runs a command line on a terminal that takes escape sequences.
func shellOnTerminal(t *testing.T, dir, command string, env ...string) *terminal {
	cmd := exec.Command("sh", "-c", "exec "+command)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, append([]string{"TERM=xterm", "PATH=" + os.Getenv("PATH")}, env...), new(syscall.SysProcAttr)
	return startTerminal(t, cmd)
}

func TestColour(t *testing.T) {
	testbed.Need(t, "ptrace")
	dir, colour := t.TempDir(), regexp.MustCompile("\x1b\\[[\\d;]*m")
	testbed.Run(t, dir, "gcc", "-g", "-o", "cache", filepath.Join(testbed.Root(), "examples/tutorial/cache.c"))
	for command, word := range map[string]string{
		"cqct -e 1/0":          "-e:1:2: divide by zero",
		"cqct triage -- cache": "null-dereference",
		`cqct check --at request -e "c->count < 5" -- cache`: "the invariant is broken",
	} {
		screen := func(suffix, env string) string {
			return shellOnTerminal(t, dir, "sh -c '"+command+suffix+"; echo END'", env, "PATH="+dir+":"+os.Getenv("PATH")).expect(`(?s)\A(.*)END`)
		}
		if got := screen("", "NO_COLOR="); !strings.Contains(got, "\x1b[1;31m"+word+"\x1b[m") {
			t.Errorf("%s has no colour: %q", command, got)
		}
		for _, c := range [][2]string{{"", "NO_COLOR=1"}, {"", "TERM=dumb"}, {" 2>&1 | cat", "NO_COLOR="}} {
			if got := screen(c[0], c[1]); colour.MatchString(got) || !strings.Contains(got, word) {
				t.Errorf("%s%s, with %s: %q", command, c[0], c[1], got)
			}
		}
	}
}

// TestProgress starts work that has no end, waits to be told of it, and interrupts it.
func TestProgress(t *testing.T) {
	testbed.Need(t, "ptrace")
	dir := filepath.Join(testbed.Root(), "examples", "automata")
	for command, line := range map[string]string{
		"cqct stat -d 1h -p $$":                        `measuring \(Ctrl-C ends it\): \d+s`,
		"cqct automata run --count hello.ap /dev/zero": `[\d.]+ MB, 0 reports`,
	} {
		term := shellOnTerminal(t, dir, command)
		term.expect("\x1b\\[K" + line)
		term.press("\x03")
	}
}
