package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

var transcriptFlags = flag.String("transcriptcc", "", "build the programs of the transcripts with these `flags` too")

// incidentals are what two debuggers of one program may differ in, each with what stands for it.
var incidentals = [][2]string{
	{`\x1b\[[?\d;]*[a-zA-Z]`, ""},
	{`(?m)^\[(New Thread|Thread .* exited|Thread debugging).*\n`, ""},
	{`(?m)^(Using host libthread_db|The program being debugged has been started already|Start it from the beginning|Delete all breakpoints).*\n?`, ""},
	{`(LWP|process) \d+`, "$1 N"},
	{`0x7f[0-9a-f]{10}\b`, "STACK"},
	// gdb sets a breakpoint before the program is loaded, so only the place in the page is the same.
	{`((?:point \d+ at|y  |n  ) 0x)[0-9a-f]*([0-9a-f]{3})\b`, "$1$2"},
	{`(?m)[ \t]+$`, ""},
	{`\n+`, "\n"},
}

// replies types each line at a debugger's prompt, and returns what it says.
func replies(t *testing.T, dir, prompt string, lines []string, argv ...string) (all []string) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.SysProcAttr = dir, new(syscall.SysProcAttr)
	cmd.Env = append(os.Environ(), "TERM=dumb", "HOME="+dir, "XDG_STATE_HOME=", "XDG_CONFIG_HOME=", "DEBUGINFOD_URLS=", "LC_ALL=C.UTF-8")
	term := startTerminal(t, cmd)
	term.expect(prompt)
	for _, line := range lines {
		term.press(line + "\r")
		reply := term.expect(`(?s)\n(.*?)(?:` + prompt + `|\(y or n\) )`)
		for _, rule := range incidentals {
			reply = regexp.MustCompile(rule[0]).ReplaceAllString(reply, rule[1])
		}
		all = append(all, strings.TrimSpace(reply))
	}
	return all
}

// TestTranscripts types gdb's commands into gdb and into cqct, on terminals, and wants the same replies.
// The first line of a transcript names its program, and then "core" and the arguments that make it crash if it is for a core.
func TestTranscripts(t *testing.T) {
	testbed.Need(t, "ptrace", "gdb", "gcc", "g++")
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/transcripts")); err != nil {
		t.Fatal(err)
	}
	for _, build := range []string{"gcc shop.c -o shop", "gcc -pthread bank.c -o bank", "g++ -std=c++17 zoo.cc -o zoo", "g++ detour.cc -o detour"} {
		testbed.Run(t, dir, strings.Fields(build+" -g "+*transcriptFlags)...)
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.gdb"))
	if len(paths) < 10 {
		t.Fatalf("there are only %d transcripts", len(paths))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { compareTranscript(t, dir, path) })
	}
}

func compareTranscript(t *testing.T, dir, path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	header, lines := strings.Fields(lines[0])[1:], lines[1:]
	if len(lines) < 20 {
		t.Fatalf("it has only %d commands", len(lines))
	}
	program := "./" + strings.TrimSuffix(header[0], filepath.Ext(header[0]))
	gdb := []string{"gdb", "-nx", "-q", "-iex", "set height 0", "-iex", "set width 0", program}
	ours := []string{"cqct", "--", program}
	if len(header) > 1 {
		core := filepath.Base(path) + ".core"
		testbed.Run(t, dir, "cqct", "-e", `target.cont(); target.savecore("`+core+`");`, "--", program, header[2])
		gdb, ours = append(gdb, core), []string{"cqct", "--core", core}
	}
	want, got := replies(t, dir, `\(gdb\) `, lines, gdb...), replies(t, dir, `cqct> `, lines, ours...)
	for i := 1; i < len(lines); i++ {
		if lines[i] == "y" { // we do not ask, so our reply comes a line sooner
			want[i-1], want[i] = want[i], want[i-1]
		}
	}
	for i, line := range lines {
		if got[i] != want[i] {
			t.Errorf("line %d, %s:\n%s\n-- gdb says:\n%s", i+2, line, got[i], want[i])
		}
	}
}

// On a terminal, Tab completes, a stop has colour, and Ctrl-C shows where the program was.
func TestCommandsOnTerminal(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc")
	dir := t.TempDir()
	const program = "#include <stdio.h>\nstruct job { int priority; } first = {7};\n" +
		"void linger(struct job *waiting) {\n\tputs(\"spinning\");\n\tfor (;;);\n}\nint main(void) { linger(&first); }\n"
	if err := os.WriteFile(filepath.Join(dir, "prog.c"), []byte(program), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, "gcc", "-g", "prog.c")
	cmd := exec.Command("cqct", "--", "./a.out")
	cmd.Dir, cmd.SysProcAttr = dir, new(syscall.SysProcAttr)
	cmd.Env = append(os.Environ(), "TERM=xterm", "HOME="+dir, "XDG_STATE_HOME=", "XDG_CONFIG_HOME=", "NO_COLOR=")
	term := startTerminal(t, cmd)
	term.enter("tbre\t linge\t", `Temporary breakpoint 1 at `)
	term.enter("tb prog.\t5", `Temporary breakpoint 2 at `)
	term.enter("run", "Temporary breakpoint 1, \x1b\\[33mlinger\x1b\\[m .* at \x1b\\[32mprog.c")
	term.enter("p waitin\t->pr\t", `.*\$1.* = 7\n`)
	term.enter("frame`waitin\t->priority + 1", `8\n`)
	term.enter("info ar\t", `.*waiting.* = 0x\w+ <first>`)
	term.enter("delete", "")
	term.enter("c", `spinning\n`)
	term.press("\x03")
	term.expect(`Program received signal SIGINT, Interrupt.\n`)
	term.enter("p first", `.* = \{priority = 7\}`)
	term.enter("quit 3", "")
	term.ends(3)
}
