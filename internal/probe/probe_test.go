package probe_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/testbed"
)

func build(t *testing.T) string {
	testbed.Need(t, "ptrace")
	program := filepath.Join(t.TempDir(), "fire")
	testbed.Run(t, "testdata", "gcc", "-g", "-O0", "-no-pie", "fire.c", "-o", program)
	return program
}

// trace runs a script on a program, or with none on the tracer alone. It returns the output, and the messages after bars.
func trace(text, engine string, argv ...string) string {
	var out, messages strings.Builder
	err := func() error {
		script, err := probe.Parse([]*syntax.Source{{Name: "test", Text: text, Stap: syntax.IsStap("", text)}}, []string{"test"}, []string{"quiet", "maxaction=1000", "engine=" + engine})
		if err != nil {
			return err
		}
		config := probe.Config{Out: &out, Warn: func(text string) {
			if !strings.HasPrefix(text, "some probes stop the program") || !mustStop.MatchString(text) {
				messages.WriteString("|" + text)
			}
		}}
		if argv != nil {
			var tracer ptrace.Tracer
			defer func() { _ = tracer.Close() }()
			p, err := tracer.Launch(ptrace.Command{Argv: argv})
			if err == nil {
				config.Target, err = control.Launched(p, control.Options{})
			}
			if err != nil {
				return err
			}
		}
		tr, err := probe.New(script, config)
		if err != nil {
			return err
		}
		defer func() { _ = tr.Close() }()
		if err := tr.Load(); err != nil {
			return err
		}
		if err = tr.Start(); err == nil && argv != nil {
			err = tr.Run()
		}
		status, finishErr := tr.Finish(true)
		if status != 0 {
			fmt.Fprint(&messages, "|status ", status)
		}
		return errors.Join(err, finishErr)
	}()
	if err != nil {
		fmt.Fprint(&messages, "|", err)
	}
	// D ends its output with an empty line.
	printed := out.String()
	if !syntax.IsStap("", text) {
		printed = strings.TrimSuffix(printed, "\n")
	}
	return printed + incidental.ReplaceAllString(messages.String(), "")
}

var (
	incidental = regexp.MustCompile(`( at )?test:\d+:\d+(: )?| ID \d+ \([^)]*\)| at pid\d+:\S+`)
	// mustStop matches the reasons for which a clause cannot do without the tracer.
	mustStop    = regexp.MustCompile(`only the tracer knows|it calls |it writes to|it goes through|a statistic`)
	placeholder = regexp.MustCompile(`\bP\b`)
)

// TestRules runs each rule of the two languages in the tracer, by ptrace, by patches and in the kernel.
func TestRules(t *testing.T) {
	program := build(t)
	for _, name := range []string{"d", "stap", "target"} {
		text, err := os.ReadFile("testdata/" + name + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		for number, line := range strings.Split(string(text), "\n") {
			code, want, ok := strings.Cut(line, " => ")
			if !ok || strings.HasPrefix(line, "# ") {
				continue
			}
			if want, err = strconv.Unquote(`"` + want + `"`); err != nil {
				t.Fatal(line, err)
			}
			switch {
			case strings.HasPrefix(code, "{") && name == "stap":
				code = "probe P " + code
			case strings.HasPrefix(code, "{"):
				code = "P " + code
			case strings.HasPrefix(code, "#"):
				code = strings.Replace(code, `\n`, "\n", 1)
			}
			t.Run(fmt.Sprint(name, number+1), func(t *testing.T) {
				t.Parallel()
				begin, entry, calls := "BEGIN", "pid$$target:a.out:fire:entry", "1"
				if name == "stap" {
					begin, entry = "begin", `process.function("fire")`
				}
				check := func(how, got string) {
					if got = regexp.MustCompile(`pid\d+`).ReplaceAllString(got, "pid0"); got != want {
						t.Errorf("%s, %s:\n got %q\nwant %q", code, how, got, want)
					}
				}
				if name == "target" {
					calls = "2"
				} else {
					check("in the tracer", trace(placeholder.ReplaceAllString(code, begin), "ptrace"))
				}
				check("by ptrace", trace(placeholder.ReplaceAllString(code, entry), "ptrace", program, calls))
				check("by patches", trace(placeholder.ReplaceAllString(code, entry), "patch", program, calls))
				testbed.Need(t, "bpf")
				got := trace(placeholder.ReplaceAllString(code, entry), "bpf", program, calls)
				if strings.Contains(got, "this kernel does not let") {
					t.Skip(got)
				}
				check("in the kernel", got)
			})
		}
	}
}

// TestSprintf holds the text that a clause builds to what the tracer prints.
func TestSprintf(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	for range 400 {
		format := "%" + pick("", "-") + pick("", "+", " ") + pick("", "#") + pick("", "0") + pick("", "1", "9", "*") + pick("", "", ".0", ".5", ".*") + pick("", "", "h")
		args := ""
		for range strings.Count(format, "*") {
			args += pick("-7, ", "0, ", "8, ")
		}
		if verb := pick("d", "i", "u", "o", "x", "X", "p", "s"); verb == "s" {
			args = fmt.Sprintf(`"%ss", %s"abcdefg"`, format, args)
		} else {
			args = fmt.Sprintf(`"%s%s", %s%s`, format, verb, args, pick("0", "42", "-42", "70000", "-0x8000000000000000"))
		}
		printed, built, _ := strings.Cut(trace(fmt.Sprintf(`probe begin { printf(%s); print("/", sprintf(%[1]s)) }`, args), "ptrace"), "/")
		if printed != built {
			t.Errorf("%s: printf gives %q, and sprintf %q", args, printed, built)
		}
	}
}
