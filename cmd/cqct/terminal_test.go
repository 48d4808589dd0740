package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/cqct/cqct/internal/testbed"
)

// A terminal is cqct on a pseudo-terminal, with us at the keyboard.
type terminal struct {
	*testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	output      chan string
	unread      string
	mode        string // before cqct started
}

func openTerminal(t *testing.T, home string, args ...string) *terminal {
	cmd := exec.Command("cqct", args...)
	cmd.Dir, cmd.Env = home, append(os.Environ(), "TERM=xterm", "HOME="+home, "XDG_STATE_HOME=", "NO_COLOR=1")
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	return startTerminal(t, cmd)
}

func startTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	master, tty, err := pty.Open()
	if err == nil {
		err = pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 200})
	}
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	term := &terminal{T: t, cmd: cmd, master: master, tty: tty, output: make(chan string, 1<<12)}
	term.mode = term.stty()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _, _ = cmd.Process.Kill(), cmd.Wait(), tty.Close(), master.Close() })
	go func() {
		for buf := make([]byte, 4096); ; {
			n, err := master.Read(buf)
			if err != nil {
				return
			}
			term.output <- strings.ReplaceAll(string(buf[:n]), "\r", "")
		}
	}()
	return term
}

func (t *terminal) stty() string {
	cmd := exec.Command("stty", "-a")
	cmd.Stdin = t.tty
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// expect waits for output that matches, and returns the pattern's last group.
func (t *terminal) expect(pattern string) string {
	t.Helper()
	for re, timeout := regexp.MustCompile(pattern), time.After(time.Minute); ; {
		if at := re.FindStringSubmatchIndex(t.unread); at != nil {
			group := t.unread[at[len(at)-2]:at[len(at)-1]]
			t.unread = t.unread[at[1]:]
			return group
		}
		select {
		case text := <-t.output:
			t.unread += text
		case <-timeout:
			t.Fatalf("no %q in %q", pattern, t.unread)
		}
	}
}

func (t *terminal) press(keys string) {
	if _, err := t.master.WriteString(keys); err != nil {
		t.Fatal(err)
	}
}

// enter types at the next prompt, and waits for a reply that starts on a line of its own.
func (t *terminal) enter(keys, reply string) string {
	t.Helper()
	t.expect(`cqct> |\.\.\. `)
	t.press(keys + "\r")
	return t.expect(`\n` + reply)
}

func (t *terminal) ends(status int) {
	t.Helper()
	if _ = t.cmd.Wait(); t.cmd.ProcessState.ExitCode() != status {
		t.Errorf("%v, want status %d", t.cmd.ProcessState, status)
	}
	if mode := t.stty(); mode != t.mode {
		t.Errorf("the terminal was left as\n%s\nand not as\n%s", mode, t.mode)
	}
}

func TestPrompt(t *testing.T) {
	home := t.TempDir()
	term := openTerminal(t, home)
	term.enter("answer = 6 * 7", `42\n`)
	term.enter("@define twice(n) {", "")
	term.enter("n * 2; }", `<procedure twice>\n`)
	term.enter("twi\t(answ\t)", `84\n`)
	term.enter("1 / 0", `<stdin>:5:3: divide by zero\n`)
	term.enter(`printf("no end")`, `no end\n`)

	term.enter("[1,", "")
	term.expect(`\.\.\. `)
	term.press("222")
	term.expect("222")
	term.press("\x03")
	term.expect(`\^C`)
	term.enter(`printf("go\n"); for(;;);`, `go\n`)
	term.press("\x03")
	term.expect(`interrupted\n`)
	term.enter("answer + 1", `43\n`)
	term.press("\x04")
	term.ends(0)

	term = openTerminal(t, home)
	term.enter("answer = 9", `9\n`)
	term.enter("\x1b[A\x1b[A", `10\n`)
	term.enter("exit(3)", "")
	term.ends(3)
}

func TestPromptWithTarget(t *testing.T) {
	testbed.Need(t, "ptrace")
	home := t.TempDir()
	program := `#include <stdio.h>
		struct job { int priority; struct job *successor; } last = {7}, first = {1, &last}, *jobs = &first;
		volatile int spin = 1;
		int main(void) { puts("spinning"); while (spin); return 5; }`
	if err := os.WriteFile(filepath.Join(home, "p.c"), []byte(program), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, home, "gcc", "-g", "p.c")

	term := openTerminal(t, home, "--", "./a.out")
	term.enter("target`job\t->suc\t->pri\t", `7\n`)
	term.enter("target.cont()", `spinning\n`)
	term.press("\x03")
	term.expect(`interrupted\n`)
	term.enter("target`spin = 0; target.cont().status", `5\n`)
	term.press("\x04")
	term.ends(0)

	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		running := exec.Command(filepath.Join(home, "a.out"))
		if err := running.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = running.Process.Kill(), running.Wait() })
		pid := strconv.Itoa(running.Process.Pid)
		term = openTerminal(t, home, "-p", pid)
		term.enter("target`spin = 0; 1 + 1", `2\n`)
		term.expect("cqct> ")
		term.press("unfinished")
		term.expect("unfinished")
		if err := term.cmd.Process.Signal(sig); err != nil {
			t.Fatal(err)
		}
		term.ends(128 + int(sig))
		if _ = running.Wait(); running.ProcessState.ExitCode() != 5 {
			t.Errorf("after %v the target ended with %v", sig, running.ProcessState)
		}
	}
}

// A program finds the terminal as it left it, and the prompt as the shell did.
func TestTerminalModeComesBack(t *testing.T) {
	testbed.Need(t, "ptrace")
	home := t.TempDir()
	program := `#include <stdio.h>
		#include <termios.h>
		struct termios own, now;
		void stop(void) {}
		int main(void) {
			tcgetattr(0, &own), cfmakeraw(&own), tcsetattr(0, TCSANOW, &own);
			stop(), stop();
			tcgetattr(0, &now);
			return now.c_lflag & ICANON ? 1 : 40;
		}`
	if err := os.WriteFile(filepath.Join(home, "p.c"), []byte(program), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, home, "gcc", "-g", "p.c")
	term := openTerminal(t, home, "--", "./a.out")
	term.enter(`target.at("stop"); target.cont().kind`, `'stop\n`)
	term.enter(`printf("go\n"); for(;;);`, `go\n`)
	term.press("\x03")
	term.expect(`interrupted\n`)
	term.enter("target.cont(); target.cont().status", `40\n`)
	term.press("\x04")
	term.ends(0)
}

// Ctrl-C stops a machine that we have started by a command, and does not end its QEMU.
func TestInterruptSparesStub(t *testing.T) {
	testbed.Need(t, "qemu-system-x86_64")
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "p.c"), []byte("void _start(void) {}"), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, home, "gcc", "-static", "-nostdlib", "p.c")
	term := openTerminal(t, home, "--exe", "a.out", "--remote", "| qemu-system-x86_64 -nodefaults -display none -S -gdb stdio")
	for range 2 {
		term.enter(`printf("go\n"); target.cont()`, `go\n`)
		term.press("\x03")
		term.expect(`interrupted\n`)
	}
	term.enter("length(target.threads()) + 40", `41\n`)
	term.enter("target.kill(); 7", `7\n`)
	term.press("\x04")
	term.ends(0)
}

func TestAutomataPrompt(t *testing.T) {
	dir := filepath.Join(testbed.Root(), "examples", "automata")
	term := openTerminal(t, t.TempDir(), "automata", "debug", filepath.Join(dir, "hello.ap"), filepath.Join(dir, "hello.txt"))
	for _, c := range [][3]string{{"-1", "break 8", "breakpoint 1 at"}, {"-1", "cont\t", "offset 18:"}, {"18", "", "offset 19:"}, {"19", "stpe", "did you mean step"}} {
		term.expect(`\(@` + c[0] + `\) `)
		term.press(c[1] + "\r")
		term.expect(c[2])
	}
	term.expect(`\(@19\) `)
	term.press("\x04")
	term.ends(0)
}
