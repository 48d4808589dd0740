package dap

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/testbed"
)

// An editor is the least that can talk to cqct dap.
type editor struct {
	*testing.T
	wire
	in *bufio.Reader
}

func startEditor(t *testing.T) *editor {
	cmd := exec.Command(testbed.Cqct(t), "dap")
	out, _ := cmd.StdinPipe()
	in, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = out.Close(), cmd.Wait() })
	e := &editor{T: t, wire: wire{out: out}, in: bufio.NewReader(in)}
	e.ask("initialize", object{"supportsRunInTerminalRequest": true})
	return e
}

func (e *editor) ask(command string, args object) {
	e.send(object{"type": "request", "command": command, "arguments": args})
}

// await returns the next message that has some text.
func (e *editor) await(text string) []byte {
	for {
		message, err := dap.ReadBaseMessage(e.in)
		if err != nil {
			e.Fatalf("no message has %s: %v", text, err)
		}
		if strings.Contains(string(message), text) {
			return message
		}
	}
}

func TestEditorsTerminal(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	dir := t.TempDir()
	const source = `#include <signal.h>
		#include <stdio.h>
		#include <unistd.h>
		int n;
		void leave(int sig) { _exit(n + isatty(0) + isatty(1)); }
		int main(void) { signal(SIGINT, leave); scanf("%d", &n); printf("twice is %d\n", 2 * n); for (;;) pause(); }`
	if err := os.WriteFile(filepath.Join(dir, "p.c"), []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, "gcc", "-g", "p.c")
	launch := object{"program": filepath.Join(dir, "a.out"), "console": "integratedTerminal"}

	e := startEditor(t)
	e.ask("launch", launch)
	e.await("runInTerminal")
	e.send(object{"type": "response", "command": "runInTerminal", "success": false, "message": "no room"})
	e.await("the editor did not open a terminal: no room")

	e.ask("launch", launch)
	var request dap.RunInTerminalRequest
	if err := json.Unmarshal(e.await("runInTerminal"), &request); err != nil {
		t.Fatal(err)
	}
	holder := exec.Command(request.Arguments.Args[0], request.Arguments.Args[1:]...)
	screen, err := pty.Start(holder)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = screen.Close() }()
	e.send(object{"type": "response", "command": "runInTerminal", "success": true})
	e.await(`"initialized"`)
	e.ask("configurationDone", nil)
	_, _ = screen.WriteString("20\r")
	for lines := bufio.NewScanner(screen); !strings.Contains(lines.Text(), "twice is 40"); {
		if !lines.Scan() {
			t.Fatal("the program did not answer on the terminal")
		}
	}
	_, _ = screen.WriteString("\x03")
	e.await(`"exitCode":22`)
	e.ask("disconnect", nil)
	if err := holder.Wait(); err != nil {
		t.Errorf("the terminal's holder ended with %v", err)
	}
}

func TestNeovimColours(t *testing.T) {
	testbed.Need(t, "nvim")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a.cqct"), []byte("@local x; if(t`jobs == 'stop) f(\"a%d\", 'c', 0x1f); // why\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	const report = `call writefile([&filetype] + map([1, 11, 16, 25, 31, 34, 36, 41, 46, 54], {_, c -> synIDattr(synID(1, c, 1), "name")}), "groups")`
	testbed.Run(t, dir, "nvim", "--headless", "--clean", "-n", "--cmd", "set rtp+="+filepath.Join(testbed.Root(), "editors", "nvim"), "-c", report, "-c", "quit!", "a.cqct")
	groups, _ := os.ReadFile(filepath.Join(dir, "groups"))
	got := strings.Join(strings.Fields(strings.ReplaceAll(string(groups), "\ncinquecento", "\n")), " ")
	if want := "cinquecento Form Statement Name Symbol Function String Escape Character Number Comment"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
