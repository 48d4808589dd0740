package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A Visit is one rank, while it is being asked.
type Visit struct {
	Rank, Pid int
	Data      []byte // of the question

	// Target is the rank, stopped. It is nil for a Handler that watches.
	Target *control.Target

	// Options say where its files are.
	Options control.Options

	// Expired is closed when the rank's time is up, or the front end has gone.
	Expired <-chan struct{}
}

// A Handler answers one kind of question for one rank. It leaves Ranks to the agent.
type Handler struct {
	Answer func(*Visit) ([]Answer, error)
	Merge  Merger

	// Watches says that the ranks are to go on running, and are all visited at once.
	Watches bool
}

// An Agent answers for the ranks of one node. It reads each file's debug info once.
type Agent struct {
	Handlers map[string]Handler

	pids    map[int]int
	tracer  ptrace.Tracer
	options control.Options
	held    map[int]*control.Target
	yielded map[int]bool // ranks that wait, stopped by a signal, for another tracer
	gone    chan struct{}

	mu    sync.Mutex // for what follows, which the heartbeat uses too
	out   *json.Encoder
	tally tally
	asked int
}

// Serve answers questions until its input ends or quit is closed, and then leaves every rank running.
func (a *Agent) Serve(in io.Reader, out io.Writer, quit <-chan struct{}) (err error) {
	a.out, a.held, a.yielded, a.gone = json.NewEncoder(out), map[int]*control.Target{}, map[int]bool{}, make(chan struct{})
	a.options.Shelf = new(debuginfo.Shelf)
	questions, leave := make(chan Question), sync.OnceFunc(func() { close(a.gone) })
	go func() {
		defer leave()
		for decoder := json.NewDecoder(in); ; {
			var q Question
			if decoder.Decode(&q) != nil {
				return
			}
			questions <- q
		}
	}()
	go func() { <-quit; leave() }()
	defer func() {
		err = errors.Join(err, a.tracer.Close())
		for rank := range a.yielded {
			a.wakeUp(rank)
		}
	}()
	for {
		select {
		case <-a.gone:
			return nil
		case q := <-questions:
			a.handle(q)
		}
	}
}

// flush sends what has been answered since the last time.
func (a *Agent) flush(r reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r.Answers, r.Asked = a.tally.take(), a.asked
	_ = a.out.Encode(r) // if the front end has gone, so has our input
}

func (a *Agent) record(rank int, answers []Answer, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.asked++; err != nil {
		answers = []Answer{{Missing: true, Error: strings.ReplaceAll(err.Error(), fmt.Sprint("process ", a.pids[rank]), "its process")}}
	}
	for _, answer := range answers {
		answer.Ranks = RanksOf(rank)
		a.tally.add(answer)
	}
}

func (a *Agent) handle(q Question) {
	r := reply{Done: true}
	a.tally.merge, a.asked = a.Handlers[q.Kind].Merge, 0
	var beating sync.WaitGroup
	over := make(chan struct{})
	beating.Go(func() {
		for tick := time.Tick(time.Second); q.Kind != hello; {
			select {
			case <-over:
				return
			case <-tick:
				a.flush(reply{})
			}
		}
	})
	switch rank, _ := strconv.Atoi(string(q.Data)); q.Kind {
	case hello:
		var g greeting
		err := json.Unmarshal(q.Data, &g)
		a.options.Exe, a.options.Finder.Sysroot, a.options.Finder.Dirs = g.Exe, g.Sysroot, g.DebugDirs
		a.options.Generated.Methods, a.options.Generated.PerfMap = g.Methods, g.PerfMap
		if err == nil && a.pids == nil {
			var here found
			here, err = g.Site.find()
			a.pids, r.Size, r.Hosts = here.pids, here.size, here.hosts
		}
		if r.Ranks = RanksOf(slices.Collect(maps.Keys(a.pids))...); err != nil {
			r.Error = err.Error()
		}
	case yield:
		r.Pid, a.yielded[rank] = a.pids[rank], a.held[rank] != nil
		if a.yielded[rank] { // it must not run between us and the other
			_ = syscall.Kill(r.Pid, syscall.SIGSTOP)
			a.letGo(rank)
		}
	case yielded:
		a.wakeUp(rank)
	default:
		a.visitAll(q)
	}
	close(over)
	beating.Wait()
	a.flush(r)
}

func (a *Agent) wakeUp(rank int) {
	if a.yielded[rank] {
		delete(a.yielded, rank)
		_ = syscall.Kill(a.pids[rank], syscall.SIGCONT) // it may have ended
	}
}

func (a *Agent) letGo(rank int) {
	if t := a.held[rank]; t != nil {
		delete(a.held, rank)
		_ = errors.Join(t.Detach(), t.Process.Close()) // it may have ended
	}
}

func (a *Agent) visitAll(q Question) {
	skip := q.Skip.List()
	ranks := slices.DeleteFunc(slices.Sorted(maps.Keys(a.pids)), func(rank int) bool { return slices.Contains(skip, rank) })
	switch h, known := a.Handlers[q.Kind]; {
	case q.Kind == hold:
		a.holdAll(ranks)
	case q.Kind == release:
		for _, rank := range ranks {
			a.letGo(rank)
			a.record(rank, []Answer{{}}, nil)
		}
	case !known:
		for _, rank := range ranks {
			a.record(rank, nil, fmt.Errorf("the agent cannot answer %q", q.Kind))
		}
	case h.Watches:
		var watchers sync.WaitGroup
		for _, rank := range ranks {
			watchers.Go(func() { a.visit(h, q, rank) })
		}
		watchers.Wait()
	default:
		a.whenStoppable(ranks, min(q.Limit, stuckTime), func(rank int) { a.visit(h, q, rank) })
	}
}

// holdAll stops all the ranks before it reads any.
func (a *Agent) holdAll(ranks []int) {
	stopped := map[int]target.Runner{}
	a.whenStoppable(ranks, stuckTime, func(rank int) {
		if a.held[rank] != nil {
			a.record(rank, []Answer{{}}, nil)
		} else if p, err := a.tracer.Attach(a.pids[rank]); err != nil {
			a.record(rank, nil, err)
		} else {
			stopped[rank] = p
		}
	})
	for rank, p := range stopped {
		a.record(rank, []Answer{{}}, a.keep(rank, p))
	}
}

// keep makes a target of a rank that has been stopped, or else lets it go.
func (a *Agent) keep(rank int, p target.Runner) error {
	t, err := control.New(p, a.options)
	if err == nil {
		a.held[rank] = t
	}
	return err
}

// stuckTime is how long a rank may stay in one uninterruptible wait before it is given up.
const stuckTime = 5 * time.Second

// whenStoppable calls use for each rank. One in an uninterruptible wait, as on a dead file server, would keep us
// waiting with it; so those come last, and are missing if the wait outlasts our patience.
func (a *Agent) whenStoppable(ranks []int, patience time.Duration, use func(rank int)) {
	waits := map[int][]wait{}
	for deadline := (time.Time{}); len(ranks) > 0; {
		var stuck []int
		for _, rank := range ranks {
			select {
			case <-a.gone:
				return
			default:
			}
			now := waitsOf(a.pids[rank])
			if before := waits[rank]; before != nil {
				now = slices.DeleteFunc(now, func(w wait) bool { return !slices.Contains(before, w) })
			}
			switch waits[rank] = now; {
			case len(now) == 0:
				use(rank)
			case deadline.IsZero() || time.Now().Before(deadline):
				stuck = append(stuck, rank)
			default:
				a.record(rank, nil, fmt.Errorf("it cannot be stopped: it has been in an uninterruptible wait%s for %v", now[0].where, patience))
			}
		}
		if ranks = stuck; deadline.IsZero() {
			deadline = time.Now().Add(patience)
		} else if len(stuck) > 0 {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func (a *Agent) visit(h Handler, q Question, rank int) {
	expired, done := make(chan struct{}), make(chan struct{})
	defer close(done)
	go func() {
		select {
		case <-done:
			return
		case <-a.gone:
		case <-time.After(cmp.Or(q.Limit, Silence)):
		}
		close(expired)
	}()
	v := &Visit{Rank: rank, Pid: a.pids[rank], Data: q.Data, Options: a.options, Expired: expired}
	if !h.Watches && a.held[rank] == nil {
		p, err := a.tracer.Attach(v.Pid)
		if err == nil {
			err = a.keep(rank, p)
		}
		if err != nil {
			a.record(rank, nil, err)
			return
		}
		defer a.letGo(rank)
	}
	if !h.Watches {
		v.Target = a.held[rank]
		v.Target.Binding, a.options.Shelf.Current = nil, v.Target.Program
	}
	answers, err := h.Answer(v)
	a.record(rank, answers, err)
}
