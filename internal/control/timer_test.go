package control

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

// A timer can ring after the program has ended, and before Run has heard of that.
func TestStopAtAfterTheEnd(t *testing.T) {
	testbed.Need(t, "ptrace")
	program := filepath.Join(t.TempDir(), "queue")
	testbed.Run(t, testbed.Root(), "gcc", "-g", "examples/queue.c", "-o", program)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var tracer ptrace.Tracer
	defer func() { check(tracer.Close()) }()
	p, err := tracer.Launch(ptrace.Command{Argv: []string{program, "1000000000"}})
	check(err)
	run, err := Launched(p, Options{})
	check(err)
	counter, err := run.Count("enqueue", "", func(*Frame) error { return nil })
	check(errors.Join(err, counter.StopAt(Never)))
	run.After(0, func() error {
		p.(target.Reporter).Report(nil, false) // so that it does not stop on its way out
		check(syscall.Kill(p.Pid(), syscall.SIGKILL))
		for p.Read(counter.counter.addr, make([]byte, 1)) == nil {
			time.Sleep(time.Millisecond)
			check(errors.Join(p.Halt(), p.Resume()))
		}
		return counter.StopAt(0)
	})
	if event, err := Run(run); err != nil || event.Kind != Killed {
		t.Errorf("got %v, %v; want the program's end", event, err)
	}
}
