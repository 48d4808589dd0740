// Package engine runs networks fast. It divides a network into its connected components, and gives each
// to the engine that suits it. All of them import and export the reference stepper's state.
package engine

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/automata"
)

// A Machine is a network in the middle of its input.
type Machine struct {
	survey    *survey
	stepper   *automata.Stepper
	state     *automata.State // only its offset is current while the workers have it
	loaded    bool            // the workers have the state
	workers   []worker
	chunk     int
	readBytes int
	newlines  bool
	fresh     bool // the next byte starts the data
}

// Options choose how a machine runs. The zero value is the best on one thread.
type Options struct {
	// Engine is one of Engines, or "" to choose by component. Components that it cannot run go to the frontier.
	Engine  string
	Threads int
	// Newlines makes each newline the end of the data, and the next byte its start, as VASim does.
	Newlines bool
}

// Engines lists the engines that this CPU can run.
func Engines() []string {
	names := []string{"reference", "frontier", "dfa", "literal"}
	for _, k := range kernels() {
		names = append(names, k.name)
	}
	return names
}

// A part runs some components through cycles that are neither the first nor the last.
type part interface {
	load(*automata.State)
	store(*automata.State) // adds its high elements
	run(in []byte, events []event) []event
}

type parts []part

func (all parts) load(s *automata.State) {
	for _, p := range all {
		p.load(s)
	}
}

func (all parts) store(s *automata.State) {
	for _, p := range all {
		p.store(s)
	}
}

func (all parts) run(in []byte, events []event) []event {
	for _, p := range all {
		events = p.run(in, events)
	}
	return events
}

type worker struct {
	parts
	events []event
}

// An event is a place in a chunk and the watched element that is high there, in the order for sorting.
type event uint64

func newEvent(at int, element int32) event { return event(at)<<32 | event(element) }

// delay moves the events of a piece of a chunk to their places in the whole.
func delay(events []event, bytes int) {
	for i := range events {
		events[i] += newEvent(bytes, 0)
	}
}

// New returns a machine at the start of its input, which tells when the watched elements are high.
func New(n *automata.Network, watch []int32, o Options) (*Machine, error) {
	if o.Engine != "" && !slices.Contains(Engines(), o.Engine) {
		return nil, fmt.Errorf("there is no engine %q on this CPU; it has %s", o.Engine, strings.Join(Engines(), ", "))
	}
	m := &Machine{survey: newSurvey(n, watch), stepper: automata.NewStepper(n), state: n.NewState(), chunk: blockBytes, fresh: true}
	m.readBytes = cachedBytes
	if o.Threads > 1 {
		m.readBytes = maxChunk
	}
	m.newlines = o.Newlines && slices.ContainsFunc(m.survey.components, func(c component) bool { return c.edges })
	if o.Engine == "reference" {
		return m, nil
	}
	if k, ok := kernelOf(o.Engine); ok && o.Threads > 1 && 2*size(m.survey.sparse(m.survey.components, o.Engine)) <= len(n.Elements) {
		if s := newSlicer(m.survey, k, o.Threads); s != nil {
			m.workers = []worker{{parts: parts{s}}}
			return m, nil
		}
	}
	shares := divide(m.survey.components, max(o.Threads, 1))
	m.workers = make([]worker, len(shares))
	inParallel(len(m.workers), func(i int) { m.workers[i].parts = m.survey.assign(shares[i], o.Engine) })
	return m, nil
}

// divide cuts the components into at most n runs of about the same size. Neighbours stay together, as they tend to share prefixes.
func divide(components []component, n int) (shares [][]component) {
	for left := size(components); len(components) > 0; n-- {
		end, taken := 1, len(components[0].elements)
		for end < len(components) && (2*taken+len(components[end].elements))*n <= 2*left {
			end, taken = end+1, taken+len(components[end].elements)
		}
		shares, components, left = append(shares, components[:end]), components[end:], left-taken
	}
	return shares
}

// assign gives each component an engine: the sieve if it has literals, or else bit streams unless it has a cycle,
// or else a DFA unless it has logic.
func (s *survey) assign(components []component, engine string) (all parts) {
	kernel, streaming := kernelOf(engine)
	var streams, lazy, rest []component
	sparse := s.sparse(components, engine)
	if sparse != nil {
		all = append(all, newSieve(s.graph(sparse)))
	}
	for _, c := range components {
		switch {
		case len(sparse) > 0 && sparse[0].elements[0] == c.elements[0]:
			sparse = sparse[1:]
		case !c.cyclic && streaming:
			streams = append(streams, c)
		case !c.logic && (engine == "" || engine == "dfa"):
			lazy = append(lazy, c)
		default:
			rest = append(rest, c)
		}
	}
	if streams != nil {
		g := s.graph(streams)
		all = append(all, newStream(g, newPlan(g), kernel))
	}
	if lazy != nil {
		all = append(all, newSplitter(s, lazy, 0))
	}
	if rest != nil {
		all = append(all, newFrontier(s.graph(rest)))
	}
	return all
}

// inParallel calls f for each number below n.
func inParallel(n int, f func(int)) {
	var group sync.WaitGroup
	for i := 1; i < n; i++ {
		group.Go(func() { f(i) })
	}
	if n > 0 {
		f(0)
	}
	group.Wait()
}

// Offset returns that of the last byte read, or -1.
func (m *Machine) Offset() int64 { return m.state.Offset }

// State returns the present state. It changes when the machine next runs.
func (m *Machine) State() *automata.State {
	if m.loaded {
		clear(m.state.High)
		for _, w := range m.workers {
			w.store(m.state)
		}
	}
	return m.state
}

// Restore puts the machine in a state that its network has been in.
func (m *Machine) Restore(s *automata.State) {
	m.state, m.loaded, m.fresh = s.Clone(), false, s.Offset < 0
}

// A Watcher is told that an element is high at an offset. Calls come in order of both.
type Watcher func(offset int64, element int32)

// Run reads bytes, which end the data if last is set.
func (m *Machine) Run(in []byte, last bool, watcher Watcher) {
	for len(in) > 0 {
		n := len(in)
		if last {
			n--
		}
		if m.newlines {
			if i := slices.Index(in[:n], '\n'); i >= 0 {
				n = i
			}
		}
		if n == 0 || m.fresh || len(m.workers) == 0 {
			m.step(in[0], last && len(in) == 1 || m.newlines && in[0] == '\n', watcher)
			n = 1
		} else {
			n = min(n, m.chunk)
			m.race(in[:n], watcher)
		}
		in = in[n:]
	}
}

// step runs one cycle on the reference stepper. The first and the last always run here.
func (m *Machine) step(c byte, last bool, watcher Watcher) {
	m.stepper.Step(m.State(), c, m.fresh, last)
	m.loaded, m.fresh = false, last
	for i := range m.state.High.All() {
		if m.survey.watched.Has(i) && (last || !m.survey.net.Elements[i].ReportLast) {
			watcher(m.state.Offset, i)
		}
	}
}

// A chunk grows so that threads seldom meet, and shrinks so that its events take little memory.
const (
	maxChunk    = 1 << 20
	manyEvents  = 1 << 16
	cachedBytes = 1 << 17 // what one thread reads at a time, so that it is still in the cache when it is scanned
)

func (m *Machine) race(in []byte, watcher Watcher) {
	inParallel(len(m.workers), func(i int) {
		w := &m.workers[i]
		if !m.loaded {
			w.load(m.state)
		}
		w.events = w.run(in, w.events[:0])
	})
	all := &m.workers[0].events
	for _, w := range m.workers[1:] {
		*all = append(*all, w.events...)
	}
	slices.Sort(*all)
	for _, e := range *all {
		watcher(m.state.Offset+1+int64(e>>32), int32(uint32(e)))
	}
	m.loaded, m.state.Offset = true, m.state.Offset+int64(len(in))
	if len(*all) > manyEvents {
		m.chunk = max(m.chunk/4, blockBytes)
	} else if len(in) == m.chunk {
		m.chunk = min(m.chunk*4, maxChunk)
	}
}

// Stream runs the machine over all that r yields, in constant memory. It calls idle before each read, and stops if that fails.
func (m *Machine) Stream(r io.Reader, watcher Watcher, idle func() error) error {
	// If the last byte is special, one is held back until it is known whether more follow.
	hold := 0
	if m.survey.ends {
		hold = 1
	}
	buffer, held := make([]byte, m.readBytes+1), 0
	for {
		n, err := r.Read(buffer[held : held+m.readBytes])
		n += held
		if errors.Is(err, io.EOF) {
			m.Run(buffer[:n], true, watcher)
			return idle()
		}
		held = min(hold, n)
		m.Run(buffer[:n-held], false, watcher)
		copy(buffer, buffer[n-held:n])
		if err = errors.Join(err, idle()); err != nil {
			return err
		}
	}
}
