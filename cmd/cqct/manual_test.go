package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/cli"
	"github.com/cqct/cqct/internal/testbed"
)

// elsewhere matches the examples that need another machine, a job or a kernel's dump, or that never end.
// Only their flags are tried here. The things themselves have tests of their own.
var elsewhere = regexp.MustCompile(`--remote|--mpi|--slurm|^mpirun|vmcore|--listen|--web|^cqct dap|trace .*-p 4242`)

// building matches the commands that build and test cqct itself. TestDist installs it.
var building = regexp.MustCompile(`^make |go install|go env`)

// adapter returns what to type for a command of the manual. Process 4242 is one that we start.
func adapter(t *testing.T, dir string) func(string) (string, bool) {
	var patient *exec.Cmd
	return func(command string) (string, bool) {
		command = strings.ReplaceAll(command, "\n", " ")
		switch _, rest, _ := strings.Cut(command, "cqct "); {
		case building.MatchString(command):
			return "true", false
		case elsewhere.MatchString(command):
			return "cqct " + regexp.MustCompile(`^([a-z]+( |$))*`).ReplaceAllString(rest, "$0 --help "), false
		case strings.Contains(command, "4242"):
			if patient == nil {
				patient = exec.Command(filepath.Join(dir, "patient"), "2000000000")
				if err := patient.Start(); err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { _, _ = patient.Process.Kill(), patient.Wait() })
			}
			command = strings.NewReplacer("4242", strconv.Itoa(patient.Process.Pid), "-d 10s", "-d 100ms", "stat -i 1", "stat -i 1 -d 100ms").Replace(command)
		}
		return command, true
	}
}

// follow does all that a page says. runner returns the command that runs a block of some language, or "".
func (r *reader) follow(page string, adapt func(string) (string, bool), runner func(language string) string) {
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		language, text := block[1], block[2]
		switch named := regexp.MustCompile(`^// (\w+\.(?:cqct|c)):?\s`).FindStringSubmatch(text); {
		case language == "console":
			r.transcript(text, adapt)
		case language == "sh":
			command := ""
			for line := range strings.Lines(text) {
				if command += line; strings.Count(regexp.MustCompile(`\s#.*`).ReplaceAllString(command, ""), "'")%2 == 0 {
					command, _ = adapt(strings.TrimSpace(command))
					r.run(command)
					command = ""
				}
			}
		case named != nil:
			r.save(named[1], text)
		case runner(language) != "":
			r.save("example", text)
			output := r.run(runner(language))
			for _, shown := range regexp.MustCompile(`(?m)^(?:printf|show)\(.*; +// (.*)`).FindAllStringSubmatch(text, -1) {
				if !strings.Contains(output, shown[1]) {
					r.Errorf("%s\ngives\n%s", shown[0], output)
				}
			}
		case strings.HasPrefix(text, "$ "):
			r.Errorf("a transcript is not marked as console:\n%s", text)
		}
	}
	r.leave()
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// pages returns the paths of all the manual.
func pages() []string {
	docs, _ := filepath.Glob(filepath.Join(testbed.Root(), "docs", "*.md"))
	studies, _ := filepath.Glob(filepath.Join(testbed.Root(), "examples", "*", "README.md"))
	return slices.Concat([]string{filepath.Join(testbed.Root(), "README.md")}, docs, studies)
}

// commands returns cmd and all below it that users can see.
func commands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			all = append(all, commands(sub)...)
		}
	}
	return all
}

// TestManual runs the examples of every page, and those of --help.
func TestManual(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "bash")
	t.Parallel()
	texts := map[string]string{}
	for _, path := range pages() {
		name := strings.TrimSuffix(filepath.Base(path), ".md")
		if strings.HasSuffix(filepath.Dir(filepath.Dir(path)), "examples") {
			name = filepath.Base(filepath.Dir(path))
		}
		if text := read(t, path); strings.Contains(text, "```") && name != "benchmarks" { // which would take the measurements
			texts[name] = text
		}
	}
	for _, cmd := range commands(cli.Commands()) {
		texts["--help"] += "```sh\n" + cmd.Example + "\n```\n"
	}
	common := t.TempDir()
	if err := txtar.Write(txtar.Parse([]byte(read(t, "testdata/manual.txtar"))), common); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, common, "cp", "-r", filepath.Join(testbed.Root(), "examples"), ".")
	testbed.Run(t, common, "sh", "-e", "common.sh")
	for name, text := range texts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			file := func(suffix string) string {
				if path := filepath.Join(dir, name+suffix); testbed.Missing(path) == "" {
					return path
				}
				return ""
			}
			testbed.Run(t, common, "cp", "-r", ".", dir)
			if file(".needs") != "" {
				testbed.Need(t, strings.Fields(read(t, file(".needs")))...)
			}
			path := os.Getenv("PATH")
			if name == "redis" {
				path = testbed.Redis(t) + ":" + path
			}
			r := newReader(t, dir, nil, "PATH="+path, "HOME="+t.TempDir(), "ROOT="+testbed.Root())
			if r.vague = name == "stat"; file(".sh") != "" {
				r.run(". " + file(".sh"))
			}
			r.follow(text, adapter(t, dir), func(language string) string {
				if script := file("." + language + ".sh"); script != "" {
					return "bash -e -o pipefail " + script
				}
				return map[string]string{"c": "cqct example"}[language]
			})
		})
	}
}

// TestLinks follows each link of the manual to its file and heading.
func TestLinks(t *testing.T) {
	for _, path := range pages() {
		prose := regexp.MustCompile("(?ms)^```.*?^```$|^    .*?$").ReplaceAllString(read(t, path), "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*[./][\w./-]*|)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			to := path
			if link[1] != "" {
				to = filepath.Join(filepath.Dir(path), link[1])
			}
			found := testbed.Missing(to) == ""
			if found && link[2] != "" {
				found = slices.ContainsFunc(regexp.MustCompile(`(?m)^#+ .*`).FindAllString(read(t, to), -1), func(heading string) bool {
					words := strings.TrimSpace(regexp.MustCompile(`[^\w -]`).ReplaceAllString(heading, ""))
					return strings.ToLower(strings.ReplaceAll(words, " ", "-")) == link[2]
				})
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", path, link[0])
			}
		}
	}
}

// TestEveryCommand holds each to having help with an example, and a page of its own in the README's table.
func TestEveryCommand(t *testing.T) {
	readme, owners := read(t, testbed.Root(), "README.md"), map[string]string{}
	for _, cmd := range commands(cli.Commands()) {
		words := strings.Fields(cmd.CommandPath())
		help := testbed.Run(t, ".", append(words, "--help")...)
		if _, examples, _ := strings.Cut(help, "\nExamples:\n"); cmd.Short == "" || !strings.Contains(strings.Split(examples, "\n\n")[0], cmd.CommandPath()) {
			t.Errorf("the help of %s lacks a summary or an example:\n%s", cmd.CommandPath(), help)
		}
		if other := testbed.Run(t, ".", append([]string{"cqct", "help"}, words[1:]...)...); !strings.Contains(other, cmd.Example) {
			t.Errorf("cqct help does not explain %s:\n%s", cmd.CommandPath(), other)
		}
		top := words[min(1, len(words)-1)]
		row := regexp.MustCompile("(?m)^\\| \\[`" + top + "`\\]\\((.*?)\\)").FindStringSubmatch(readme)
		if row == nil || !strings.Contains(read(t, testbed.Root(), row[1]), cmd.CommandPath()) || owners[row[1]] != "" && owners[row[1]] != top {
			t.Errorf("%s has no page of its own", cmd.CommandPath())
			continue
		}
		owners[row[1]] = top
	}
}
