// Package dap serves the Debug Adapter Protocol, by which editors drive a debugger.
//
// One goroutine owns the debuggee and answers the requests in order. Another only reads them, and
// interrupts the first if it is running the debuggee.
package dap

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/suggest"
)

// A debuggee is a process or an automaton.
type debuggee interface {
	threads() ([]dap.Thread, error)
	// stack returns a thread's innermost frames: at most limit, if that is positive.
	stack(thread, limit int) ([]frame, error)
	// prepare returns a move that is ready to be made, or why it cannot be.
	prepare(m motion, thread int) (move, error)
	// set places a breakpoint, and returns what removes it.
	set(b *breakpoint) (remove func() error, err error)
	// here describes the present stop.
	here() stop
}

// A move runs the debuggee. It fails with the context's error if that ends it.
type move func(context.Context) (stop, error)

type motion uint8

const (
	toEntry motion = iota
	forwards
	backwards
	stepOver
	stepIn
	stepOut
	stepBack
	stepInstruction
	nextInstruction
)

// A stop is how a move ended.
type stop struct {
	dap.StoppedEventBody
	over   bool
	status *int
}

type session struct {
	*wire
	m *interp.Interp

	initialized, configured, over, done bool
	hasTerminal                         bool        // the editor can run a command in one
	refreshes                           bool        // it can be told that variables have changed
	refusals                            chan string // of that request
	firstLine, firstColumn              int
	config                              configuration
	debuggee                            debuggee

	move  move     // in progress
	after []func() // to do once the response has gone

	groups  map[string][]*breakpoint
	lastID  int
	handles map[int]any // of the present stop: a frame or a container

	inbox inbox
}

// An inbox is the requests that wait, and the means to interrupt what keeps them waiting.
type inbox struct {
	sync.Mutex
	queue     []request
	interrupt func()
	patient   bool // only an urgent request interrupts
}

func (r request) urgent() bool {
	return r.err == nil && (r.Command == "pause" || r.Command == "disconnect" || r.Command == "terminate")
}

func (in *inbox) put(r request) {
	in.Lock()
	defer in.Unlock()
	in.queue = append(in.queue, r)
	in.ring()
}

func (in *inbox) ring() {
	for _, r := range in.queue {
		if in.interrupt != nil && (!in.patient || r.urgent()) {
			in.interrupt()
			in.interrupt = nil
		}
	}
}

func (in *inbox) take() (r request, ok bool) {
	in.Lock()
	defer in.Unlock()
	if ok = len(in.queue) > 0; ok {
		r, in.queue = in.queue[0], in.queue[1:]
	}
	return r, ok
}

// during calls work with a context that a request ends.
func (in *inbox) during(patient bool, work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	in.Lock()
	in.interrupt, in.patient = cancel, patient
	in.ring()
	in.Unlock()
	work(ctx)
}

// Serve runs one session, until the editor disconnects or ctx ends. It then kills what it
// launched, and leaves running what it attached to. The config is that of the debug console.
func Serve(ctx context.Context, in io.Reader, out io.Writer, config interp.Config) error {
	s := &session{wire: &wire{out: out}, groups: map[string][]*breakpoint{}, handles: map[int]any{}, refusals: make(chan string, 1)}
	config.Stdout, config.Stderr = &output{wire: s.wire, category: "console"}, &output{wire: s.wire, category: "console"}
	s.m = interp.New(config)
	defer func() { _ = s.m.Close() }() // its output cannot fail
	leave := func() { s.inbox.put(request{Command: "disconnect"}) }
	defer context.AfterFunc(ctx, leave)()
	failure := make(chan error, 1)
	go func() {
		defer leave()
		for reader := bufio.NewReader(in); ; {
			r, err := readRequest(reader)
			if err != nil {
				failure <- err
				return
			}
			s.receive(r)
		}
	}()
	for !s.done {
		if r, ok := s.inbox.take(); ok {
			s.serve(r)
		} else if s.move != nil {
			s.advance(false)
		} else {
			s.inbox.during(false, func(ctx context.Context) { <-ctx.Done() })
		}
	}
	select {
	case err := <-failure:
		if !errors.Is(err, io.EOF) {
			return fmt.Errorf("cannot read the editor's request: %w", err)
		}
	default:
	}
	return nil
}

// receive takes a message from the editor: a request, or the answer to ours for a terminal.
func (s *session) receive(r request) {
	switch {
	case r.Type != "response" || r.Command != "runInTerminal":
		s.inbox.put(r)
	case !r.Success && len(s.refusals) == 0:
		s.refusals <- r.Message
	}
}

func (s *session) serve(r request) {
	var body any
	err := r.err
	if err == nil {
		body, err = s.dispatch(r)
	}
	if r.Type != "" || err != nil { // our own disconnect has none
		s.respond(r, body, err)
	}
	for len(s.after) > 0 {
		do := s.after[0]
		s.after = s.after[1:]
		do()
	}
}

func (s *session) then(do func()) { s.after = append(s.after, do) }

// start begins a move, once the response has gone. Running forwards can be taken up again after
// any request. Other moves cannot, so requests wait for them, but for those that end them anyway.
func (s *session) start(m motion, thread int) error {
	run, err := s.debuggee.prepare(m, thread)
	if err != nil {
		return err
	}
	clear(s.handles)
	if s.move = run; m != forwards {
		s.then(func() { s.advance(true) })
	}
	return nil
}

func (s *session) advance(patient bool) {
	var at stop
	var err error
	s.inbox.during(patient, func(ctx context.Context) { at, err = s.move(ctx) })
	switch {
	case errors.Is(err, context.Canceled) && !patient:
		return
	case errors.Is(err, context.Canceled):
		at = s.debuggee.here()
		at.Reason = "pause"
	case err != nil:
		s.print("important", explain(err)+"\n")
		at = s.debuggee.here()
		at.Reason, at.Text, at.Description = "exception", err.Error(), "Paused on an error"
	}
	s.announce(at)
}

// announce tells the editor that the debuggee has stopped or ended.
func (s *session) announce(at stop) {
	s.move = nil
	clear(s.handles)
	_ = s.m.Out.Flush() // it cannot fail
	if s.over = at.over; at.over {
		if at.status != nil {
			s.event("exited", dap.ExitedEventBody{ExitCode: *at.status})
		}
		s.event("terminated", nil)
		return
	}
	s.reviewBreakpoints()
	at.AllThreadsStopped = true
	s.event("stopped", at.StoppedEventBody)
}

// handle returns a number for a frame or a container. None is used twice, so a stale one finds nothing.
func (s *session) handle(v any) int {
	s.lastID++
	s.handles[s.lastID] = v
	return s.lastID
}

func lookUp[T any](s *session, id int, what string) (T, error) {
	v, ok := s.handles[id].(T)
	if !ok {
		return v, fmt.Errorf("there is no %s %d at this stop", what, id)
	}
	return v, nil
}

func explain(err error) string {
	if hint := suggest.Hint(err); hint != "" {
		return err.Error() + " (" + hint + ")"
	}
	return err.Error()
}
