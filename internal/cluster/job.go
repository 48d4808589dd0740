package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cqct/cqct/internal/control"
)

// Silence is how long a node may say nothing. While it works it speaks every second.
const Silence = 10 * time.Second

// startTime is how long an agent may take to start, the copying of the binary included.
const startTime = 60 * time.Second

// A Question goes to every agent.
type Question struct {
	Kind string
	Data []byte `json:",omitempty"`

	// Limit is how long one rank may take.
	Limit time.Duration `json:",omitempty"`
	// Skip is the ranks that are not to be asked.
	Skip Ranks `json:",omitempty"`
}

// The kinds of Question that every agent knows.
const (
	hello   = "hello"   // Data is a greeting
	hold    = "hold"    // keep the ranks stopped
	release = "release" // and let them go
	yield   = "yield"   // Data is a rank, which another tracer is about to take
	yielded = "yielded" // it has
)

// A greeting tells an agent where its ranks are, and their files.
type greeting struct {
	Site Site
	files
}

// files are absolute paths, since an agent starts in another directory.
type files struct {
	Exe, Sysroot, PerfMap string   `json:",omitempty"`
	DebugDirs, Methods    []string `json:",omitempty"`
}

func filesOf(o control.Options) files {
	f := files{Exe: absolute(o.Exe), Sysroot: absolute(o.Finder.Sysroot), PerfMap: absolute(o.Generated.PerfMap)}
	for _, dir := range o.Finder.Dirs {
		f.DebugDirs = append(f.DebugDirs, absolute(dir))
	}
	for _, path := range o.Generated.Methods {
		f.Methods = append(f.Methods, absolute(path))
	}
	return f
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

// A reply is a line from an agent. Until Done there are more, at least one each second.
type reply struct {
	Answers []Answer `json:",omitempty"`
	Asked   int      `json:",omitempty"` // how many ranks have answered
	Done    bool     `json:",omitempty"`

	// To hello.
	Ranks Ranks    `json:",omitempty"`
	Size  int      `json:",omitempty"`
	Hosts []string `json:",omitempty"` // further nodes, whose daemons that of this one has started
	Pid   int      `json:",omitempty"` // to yield
	Error string   `json:",omitempty"`
}

// A node is an agent, as the front end sees it.
type node struct {
	host    string
	ranks   Ranks
	to      io.Writer
	replies chan reply // closed when it has gone
	link    *link      // nil if it is simulated
	lost    error
}

// A Job is the agents of one parallel job.
type Job struct {
	// Size is how many ranks there are.
	Size int
	// Received counts the bytes that have come from the agents.
	Received atomic.Int64

	plan    Plan
	files   files
	nodes   []*node
	unknown error // why ranks that no node has are missing
	silence time.Duration
	wake    chan struct{}
}

// Open starts an agent on each node. Those that fail are left out, and their ranks are missing from every answer.
// The agents look for files where the options say.
func Open(plan Plan, o control.Options) (*Job, error) {
	j := &Job{plan: plan, files: filesOf(o), Size: plan.Size, silence: Silence, wake: make(chan struct{}, 1)}
	for hosts := slices.Sorted(maps.Keys(plan.Sites)); len(hosts) > 0; {
		known := len(j.nodes)
		for _, host := range hosts {
			n := &node{host: host, ranks: RanksOf(slices.Collect(maps.Keys(plan.Sites[host].Pids))...), replies: make(chan reply, 16)}
			if n.link, n.lost = j.spawn(host, "agent"); n.lost == nil {
				n.to = n.link
			}
			j.nodes = append(j.nodes, n)
		}
		hosts = j.greet(j.nodes[known:])
	}
	if !slices.ContainsFunc(j.nodes, func(n *node) bool { return n.lost == nil && len(n.ranks) > 0 }) {
		err := cmp.Or(j.unknown, j.nodes[0].lost, errors.New("no rank of the job is running"))
		j.Close()
		return nil, err
	}
	return j, nil
}

func (n *node) name() string { return cmp.Or(n.host, "this host") }

func (n *node) send(q Question) {
	line, _ := json.Marshal(q)            // it always encodes
	_, _ = n.to.Write(append(line, '\n')) // if the agent has gone, so have its replies
}

// listen passes on the replies of a node.
func (j *Job) listen(n *node, from io.Reader) {
	defer close(n.replies)
	for decoder, before := json.NewDecoder(from), int64(0); ; before = decoder.InputOffset() {
		var r reply
		if decoder.Decode(&r) != nil {
			return
		}
		j.Received.Add(decoder.InputOffset() - before)
		n.replies <- r
	}
}

// greet has some agents find their ranks. It returns the new hosts that they tell of, and adds those to the plan.
func (j *Job) greet(nodes []*node) (more []string) {
	var all sync.WaitGroup
	replies := make([]reply, len(nodes))
	for i, n := range nodes {
		data, _ := json.Marshal(greeting{j.plan.Sites[n.host], j.files}) // it always encodes
		all.Go(func() {
			if n.lost != nil {
				return
			}
			go func() {
				if n.link != nil && n.link.ready() != nil {
					close(n.replies)
					return
				}
				if n.send(Question{Kind: hello, Data: data}); n.link != nil {
					j.listen(n, n.link)
				}
			}()
			if r := n.next(startTime, nil); r.Error != "" {
				n.lost = fmt.Errorf("%s: %s", n.name(), r.Error)
			} else if n.lost == nil {
				n.ranks, replies[i] = r.Ranks, r
			}
		})
	}
	all.Wait()
	for i, n := range nodes {
		if j.Size = max(j.Size, replies[i].Size); len(n.ranks) > 0 {
			j.Size = max(j.Size, n.ranks[len(n.ranks)-1][1]+1)
		} else {
			j.unknown = errors.Join(j.unknown, n.lost)
		}
		for _, host := range replies[i].Hosts {
			if _, known := j.plan.Sites[host]; !known {
				j.plan.Sites[host], more = Site{Marker: j.plan.Sites[n.host].Marker}, append(more, host)
			}
		}
	}
	return more
}

// ErrInterrupted is the error of a question that was given up.
var ErrInterrupted = errors.New("interrupted")

// next returns the node's next reply. If there is none in time, the node is lost.
func (n *node) next(limit time.Duration, giveUp <-chan struct{}) reply {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case r, ok := <-n.replies:
		if ok {
			return r
		}
		n.lose(errors.New("has gone"))
	case <-timer.C:
		n.lose(fmt.Errorf("did not answer within %v", limit))
	case <-giveUp:
		n.lose(errors.New("was interrupted"))
	}
	return reply{Done: true}
}

func (n *node) lose(why error) {
	if n.lost = fmt.Errorf("the agent on %s %w", n.name(), why); n.link != nil {
		if n.link.hangUp(200 * time.Millisecond); n.link.said.String() != "" {
			n.lost = fmt.Errorf("%w: %s", n.lost, &n.link.said)
		}
	}
}

// Wake makes the question in progress end, and with it the use of the job. Any goroutine may call it.
func (j *Job) Wake() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// Ask puts a question to every rank. Every rank is in some answer, if only in a Missing one. The commonest come first.
func (j *Job) Ask(q Question, merge Merger) ([]Answer, error) {
	var all sync.WaitGroup
	var mu sync.Mutex
	t, heard, giveUp, done := tally{merge: merge}, make([]bool, j.Size), make(chan struct{}), make(chan struct{})
	add := func(answers ...Answer) {
		mu.Lock()
		defer mu.Unlock()
		for _, a := range answers {
			for rank := range a.Ranks.All() {
				heard[rank] = true
			}
			t.add(a)
		}
	}
	for _, n := range j.nodes {
		all.Go(func() { j.ask(n, q, add, giveUp) })
	}
	go func() { all.Wait(); close(done) }()
	select {
	case <-done:
	case <-j.wake:
		close(giveUp)
		<-done
		return nil, ErrInterrupted
	}
	for rank := range q.Skip.All() {
		heard[rank] = true
	}
	miss := func(ranks Ranks, why error) {
		if rest := slices.DeleteFunc(ranks.List(), func(rank int) bool { return heard[rank] }); len(rest) > 0 {
			add(Answer{Ranks: RanksOf(rest...), Missing: true, Error: strings.ReplaceAll(why.Error(), "\n", "; ")})
		}
	}
	for _, n := range j.nodes {
		miss(n.ranks, cmp.Or(n.lost, errors.New("no answer came")))
	}
	miss(Ranks{{0, j.Size - 1}}, cmp.Or(j.unknown, errors.New("no process has that rank: it has ended, or its node is not known")))
	return t.take(), nil
}

func (j *Job) ask(n *node, q Question, add func(...Answer), giveUp <-chan struct{}) {
	if n.lost != nil {
		return
	}
	go n.send(q) // a node that has stalled may not read
	for asked, progress := 0, time.Now(); ; {
		r := n.next(j.silence, giveUp)
		if add(r.Answers...); r.Done {
			return
		}
		if r.Asked != asked {
			asked, progress = r.Asked, time.Now()
		} else if time.Since(progress) > q.Limit+j.silence {
			n.lose(fmt.Errorf("has been stuck on one rank for %v", q.Limit+j.silence))
			return
		}
	}
}

// Hold stops every rank but those taken, until Release or the end of the job's use. It returns the ranks that could not be stopped.
func (j *Job) Hold(taken Ranks) ([]Answer, error) {
	answers, err := j.Ask(Question{Kind: hold, Limit: stuckTime, Skip: taken}, nil)
	return slices.DeleteFunc(answers, func(a Answer) bool { return a.Error == "" }), err
}

// Release lets them run again.
func (j *Job) Release() error {
	_, err := j.Ask(Question{Kind: release}, nil)
	return err
}

// Take has a rank's agent give it up to attach, which is given its process, and for one on another host a stream to cqct serve there.
func (j *Job) Take(rank int, attach func(pid int, server io.ReadWriteCloser) error) error {
	i := slices.IndexFunc(j.nodes, func(n *node) bool { return slices.Contains(n.ranks.List(), rank) })
	if i < 0 {
		return fmt.Errorf("there is no rank %d among the %d", rank, j.Size)
	}
	n := j.nodes[i]
	ask := func(kind string) reply {
		if n.lost != nil {
			return reply{}
		}
		n.send(Question{Kind: kind, Data: fmt.Append(nil, rank)})
		r := n.next(j.silence, nil)
		for !r.Done {
			r = n.next(j.silence, nil)
		}
		return r
	}
	pid := ask(yield).Pid
	if n.lost != nil {
		return n.lost
	}
	defer ask(yielded)
	if n.host == "" && os.Getenv("CQCT_AGENT") == "" {
		return attach(pid, nil)
	}
	l, err := j.spawn(n.host, "serve --stdio --lines")
	if err != nil {
		return err
	}
	defer time.AfterFunc(startTime, func() { l.hangUp(0) }).Stop()
	if err := l.ready(); err != nil {
		return fmt.Errorf("cannot reach %s: %s", n.name(), &l.said)
	}
	return attach(pid, l)
}

// Close ends the agents, which leave the ranks running.
func (j *Job) Close() {
	var all sync.WaitGroup
	for _, n := range j.nodes {
		if n.link != nil && n.lost == nil {
			n.lost = errors.New("the job has been closed")
			all.Go(func() { n.link.hangUp(5 * time.Second) })
		}
	}
	all.Wait()
}
