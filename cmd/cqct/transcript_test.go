package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// A reader follows a page of the manual, in bash on a terminal.
type reader struct {
	*terminal
	status string // of the last command, or "" while that waits at a prompt of its own
	vague  bool   // the page's figures are measurements, so any will do
}

// newReader starts a shell that has only the given environment. With TERM=dumb, the screen is plain text.
func newReader(t *testing.T, dir string, user *syscall.Credential, env ...string) *reader {
	cmd := exec.Command("bash", "--norc", "--noprofile", "--noediting", "+H", "-i")
	cmd.Dir, cmd.Env = dir, append([]string{"TERM=dumb", "PS1=<status $?>", "PS2=", "HISTFILE="}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	r := &reader{terminal: startTerminal(t, cmd)}
	r.await()
	return r
}

const innerPrompt = `cqct> |\(@-?\d+\) `

// await returns the screen up to the next prompt.
func (r *reader) await() string {
	r.Helper()
	screen := r.expect(`(?s)\A(.*?(?:<status \d+>|\n(?:` + innerPrompt + `)\z))`)
	screen, status, _ := strings.Cut(screen, "<status ")
	r.status = strings.TrimSuffix(status, ">")
	return screen
}

// line types one, and returns what came of it.
func (r *reader) line(text string) string {
	r.Helper()
	r.press(text + "\n")
	_, output, _ := strings.Cut(r.await(), "\n") // the first line is the echo
	return regexp.MustCompile(`(?:`+innerPrompt+`)\z`).ReplaceAllString(output, "")
}

// leave ends a command that waits at its prompt.
func (r *reader) leave() {
	r.Helper()
	if r.status == "" {
		r.press("\x04")
		r.await()
	}
}

// run types a command that must succeed. For check, to find a bug is a success, and so it is for
// profile and trace to pass on the status of an example that has one.
func (r *reader) run(command string) string {
	r.Helper()
	r.leave()
	output := r.line(command)
	r.leave()
	expected := regexp.MustCompile(`the invariant is broken|warning: \w+ (ended with exit|exited with) status 1\n|\+\+\+ exited with 1 \+\+\+`)
	if r.status != "0" && (r.status != "1" || !expected.MatchString(output)) {
		r.Errorf("%s\nended with status %s:\n%s", command, r.status, output)
	}
	return output
}

// save writes a file in the shell's directory.
func (r *reader) save(name, text string) {
	r.Helper()
	if err := os.WriteFile(filepath.Join(strings.TrimSpace(r.run("pwd")), name), []byte(text), 0o644); err != nil {
		r.Fatal(err)
	}
}

// transcript types what follows each prompt in text, and compares the screen with the rest.
func (r *reader) transcript(text string, adapt func(command string) (_ string, runs bool)) {
	r.Helper()
	inputs := regexp.MustCompile(`(?m)^(\$ |`+innerPrompt+`)(.*)\n`).FindAllStringSubmatchIndex(text, -1)
	if len(inputs) == 0 || inputs[0][0] != 0 {
		r.Fatalf("a transcript must start at a prompt:\n%s", text)
	}
	for i, at := range inputs {
		input, want, runs := text[at[4]:at[5]], text[at[1]:], true
		if i+1 < len(inputs) {
			want = text[at[1]:inputs[i+1][0]]
		}
		if text[at[2]] == '$' {
			r.leave()
			input, runs = adapt(input)
		} else if r.status != "" {
			r.Fatalf("there is no prompt at which to type %s", input)
		}
		if !runs {
			r.run(input)
		} else if got := r.line(input); !shows(want, got, r.vague) {
			r.Errorf("%s\ngives\n%s\nbut the page shows\n%s", input, got, want)
		}
	}
}

// shows reports whether want is a true picture of got. In it, ... stands for any text, and an address for any other.
func shows(want, got string, vague bool) bool {
	varying := `\b(0x[0-9a-f]{5,}|[0-9a-f]{12})\b`
	if vague {
		varying += `|[ \t]*(\d[\d.]*( ([KMG]i)?B|%)?|\?)` // a run within one tick of the clock leaves some unknown
	}
	plain := func(s string) string {
		s = regexp.MustCompile(varying).ReplaceAllString(s, "#")
		return strings.Trim(regexp.MustCompile(`(?m)[ \t]+$`).ReplaceAllString(s, ""), "\n") + "\n"
	}
	pattern := regexp.MustCompile(`(?m)^ *\\\.\\\.\\\.\n`).ReplaceAllLiteralString(regexp.QuoteMeta(plain(want)), `(?:.*\n)*`)
	return regexp.MustCompile(`\A` + strings.ReplaceAll(pattern, `\.\.\.`, `(?s:.*)`) + `\z`).MatchString(plain(got))
}

func TestShows(t *testing.T) {
	for _, c := range []struct {
		want, got string
		ok        bool
	}{
		{"at 0x55555555a2a0\n", "at 0x7ffff7fa4c60\n", true},
		{"to 0x0\n", "to 0x8\n", false},
		{"hit 618\n", "hit 619\n", false},
		{"a\n...\nd\n", "a\nb\nc\nd\n", true},
		{"...\nd\n", "d\n", true},
		{"a\n...\nd\n", "a\nbd\n", false},
		{"a\n", "a\nb\n", false},
		{"", "warning\n", false},
	} {
		if shows(c.want, c.got, false) != c.ok {
			t.Errorf("shows(%q, %q) is not %v", c.want, c.got, c.ok)
		}
	}
}
