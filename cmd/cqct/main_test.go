package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/cqct/cqct/internal/testbed"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"cqct": main}) }

// TestScripts runs the real command on real programs. Besides testscript's own commands, a script has:
//
//	need TOOL...        skip unless the machine has them
//	await FILE PATTERN  wait until a file matches; $MATCH is then the pattern's last group
//	status N COMMAND... run a command that must end with that exit status
//	debuginfod DIR      serve a directory on loopback, as the one server in $DEBUGINFOD_URLS
//
// $CACHE outlasts the run, and $ROOT is the top of the source tree. The condition [race] holds under the race detector,
// [dispatch] on a kernel that allows the agent, and [watchstep] on a processor that can step an instruction which sets off a watch.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROOT", testbed.Root())
			env.Setenv("CACHE", testbed.Cache())
			env.Setenv("CQCT_RECORD", os.Getenv("CQCT_RECORD"))
			home, _ := os.UserHomeDir() // rustc finds its toolchain there, and a script has none
			env.Setenv("RUSTUP_HOME", cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(home, ".rustup")))
			env.Values["t"] = env.T()
			return nil
		},
		Condition: func(name string) (bool, error) {
			switch name {
			case "race":
				return testbed.Racing(), nil
			case "dispatch":
				return testbed.Dispatches(), nil
			case "watchstep":
				return testbed.StepsWatched(), nil
			}
			return false, fmt.Errorf("unknown condition %q", name)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"need": func(ts *testscript.TestScript, _ bool, args []string) {
				testbed.Need(ts.Value("t").(testscript.T), args...)
			},
			"await":  await,
			"status": status,
			"debuginfod": func(ts *testscript.TestScript, _ bool, args []string) {
				server := httptest.NewServer(http.FileServer(http.Dir(ts.MkAbs(args[0]))))
				ts.Defer(server.Close)
				ts.Setenv("DEBUGINFOD_URLS", server.URL)
			},
		},
	})
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[1])
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		text, _ := os.ReadFile(ts.MkAbs(args[0]))
		if match := pattern.FindSubmatch(text); match != nil {
			ts.Setenv("MATCH", string(match[len(match)-1]))
			return
		}
	}
	ts.Fatalf("%s never matched %s", args[0], args[1])
}

func status(ts *testscript.TestScript, _ bool, args []string) {
	got := "exit status 0"
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("%s, want %s", got, args[0])
	}
}
