// Package doctor finds out what a machine allows. It runs cqct itself for each trial, as a user would, and only
// ever on processes that it has started.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/show"
)

// A Report is the outcome of every trial.
type Report struct {
	Version string  `json:"version"`
	Checks  []Check `json:"checks"`
}

// A Check is the outcome of one trial.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status"`           // yes, no or untried
	Serves string `json:"serves"`           // what needs it
	Why    string `json:"why,omitempty"`    // unless it is yes
	Remedy string `json:"remedy,omitempty"` // likewise
}

func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\n", r.Version)
	for _, c := range r.Checks {
		fmt.Fprintf(&b, "%-7s  %-13s  %s\n", c.Status, c.Name, c.Serves)
		if c.Status != "yes" {
			fmt.Fprintf(&b, "%9swhy: %s\n%9sfix: %s\n", "", show.Safe(c.Why), "", show.Safe(c.Remedy))
		}
	}
	return b.String()
}

// A trial returns a nil error if the machine allows something, and otherwise what to do about it.
type trial struct {
	name, serves string
	try          func(*exam) (remedy string, err error)
}

// untried is the error of a trial that cannot be made, or would leave something behind.
type untried struct{ error }

// An exam is what the trials share.
type exam struct {
	ctx       context.Context
	self, dir string
}

// Examine runs all the trials, with the cqct whose path is self.
func Examine(ctx context.Context, self string) (_ *Report, err error) {
	dir, err := os.MkdirTemp("", "cqct-doctor")
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(dir)) }()
	limited, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("there was no answer in a minute"))
	defer cancel()
	e, r := &exam{limited, self, dir}, &Report{Checks: make([]Check, len(trials))}
	var all sync.WaitGroup
	for i, t := range trials {
		all.Go(func() {
			c := Check{Name: t.name, Status: "yes", Serves: t.serves}
			if remedy, err := t.try(e); err != nil {
				c.Status, c.Why, c.Remedy = "no", err.Error(), remedy
				if _, ok := errors.AsType[untried](err); ok {
					c.Status = "untried"
				}
			}
			r.Checks[i] = c
		})
	}
	all.Wait()
	return r, context.Cause(ctx)
}

func (e *exam) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(e.ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = e.dir, append(os.Environ(), "DEBUGINFOD_URLS=")
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	return cmd
}

// cqct runs the command. If that fails, the error is its own message.
func (e *exam) cqct(input string, args ...string) (output string, err error) {
	var stderr strings.Builder
	cmd := e.command(append([]string{e.self}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err == nil || e.ctx.Err() != nil {
		return string(out), context.Cause(e.ctx)
	}
	for line := range strings.Lines(stderr.String()) {
		if line = strings.TrimPrefix(line, "cqct: "); !strings.HasPrefix(line, "warning: ") {
			return string(out), errors.New(strings.TrimSpace(line))
		}
	}
	return string(out), err
}

// onChild runs the command with a short-lived program for its target.
func (e *exam) onChild(args ...string) (output string, err error) {
	return e.cqct("", append(args, "--", e.self, "--version")...)
}
