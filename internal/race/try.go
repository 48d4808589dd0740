package race

import (
	"slices"
	"time"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
)

// A Try is one run under a schedule. It is a record.Schedule.
//
// Threads have ranks. The one that runs has the highest, and when it waits the next highest that can run does. A switch moves a thread below all others, as in PCT
// (Burckhardt and others, 2010), or starves it, as rr's chaos mode does: it then stays below those that are moved later too.
type Try struct {
	plan

	// Deadlock is the diagnosis, if the run has ended in one.
	Deadlock *triage.Report
	waiters  []Access // that hold a lock and wait for another, in that

	threads  map[int]*thread
	order    []*thread // of birth
	running  *thread
	top, low int // the highest rank that has been given, and the lowest but for those of starving threads
	starved  int // how many have been
	asked    int // how much patience has been used since the last was
	switches []decision

	processes map[*record.Recorder]*process
	survey    *survey // or nil
	trace     *trace  // or nil
}

type thread struct {
	id, number int
	rank       int
	turn       int  // its latest, among those of all threads
	waits      bool // of its own accord
	starving   bool
	tornAt     uint64 // the instruction that it is taken to be half way through, until a trace has seen it go on
	stoppedAt  uint64 // the instruction before which it was last switched, until it comes to a switch point again
}

// A decision is a switch: at a thread's start, or before an arrival at a site.
type decision struct {
	site              site // zero for a start
	planting, arrival int
}

// A process is what a try has planted in one.
type process struct {
	recorder *record.Recorder
	target   *control.Target
	execs    int
	modules  []*debuginfo.Module

	spent     []*spot // that have had their share of stops, and may be planted again
	replanted int     // how many threads there had been when they last were
	deadlockWatch
}

// A spot is a site in a process.
type spot struct {
	site
	*instruction
	plantings int
}

// Ranks start at 0 and go down by birth. Those of threads that have been moved down, that sleep and that starve start here.
const lowRanks, sleepingRanks, starvingRanks = -1 << 24, -1 << 58, -1 << 60

// Patience is counted in changes of thread, of which a yield is worth so many.
const turnsAYield, leastPatience = 32, 16

// A run has at most maxSwitches. A site where each arrival is a stop is given up after its part of maxStops, until another thread starts.
const maxSwitches, maxStops, maxPlantings = 2000, 12000, 6

func newTry(p plan) *Try {
	return &Try{plan: p, threads: map[int]*thread{}, low: lowRanks, processes: map[*record.Recorder]*process{}}
}

// Seed returns the number by which its schedule can be had again.
func (t *Try) Seed() uint64 { return t.seed }

// NoteReads tells it of memory that an invariant has read. The instructions that touch that are worth switching at, and its lost updates are the likeliest to matter.
func (t *Try) NoteReads(_ *control.Target, read []target.Range) {
	if t.survey != nil {
		t.survey.checked = append(t.survey.checked, read...)
	}
	if t.trace != nil {
		t.trace.checked = append(t.trace.checked[:0], read...)
	}
}

// Begin implements record.Schedule, as do the exported methods below.
func (t *Try) Begin(id, parent int) {
	born := &thread{id: id, number: len(t.order), rank: -len(t.order)}
	t.threads[id], t.order = born, append(t.order, born)
	if parent == 0 {
		return
	}
	choice := t.atBirth(born.number)
	if t.childFirst {
		choice = childGoesFirst
	} else if choice == parentGoesOn || !t.decide(decision{}) {
		return
	}
	switch choice {
	case childGoesFirst:
		t.top++
		born.rank = t.top
	case childStarves:
		t.starveThread(born)
	default:
		t.starveThread(t.threads[parent])
	}
}

// decide counts a switch, and reports whether it is to be made.
func (t *Try) decide(d decision) bool {
	t.switches = append(t.switches, d)
	return len(t.switches) <= t.limit
}

func (t *Try) moveDown(th *thread) {
	t.low--
	th.rank, th.starving = t.low, false
}

func (t *Try) starveThread(th *thread) {
	t.starved++
	th.rank, th.starving, t.asked = starvingRanks+t.starved, true, 0
}

// relent lets the threads run that have up to some rank: those that starve, or also those that have slept.
func (t *Try) relent(upTo int) {
	t.asked = 0
	for _, th := range t.order {
		if th.rank <= upTo {
			t.moveDown(th)
		}
	}
}

// Rank returns that of a task.
func (t *Try) Rank(id int) int { return t.threads[id].rank }

// Yield moves a task down.
func (t *Try) Yield(id int) {
	t.ask(turnsAYield)
	t.moveDown(t.threads[id])
}

// Sleep takes a sleep to be longer than any work of the others, which take far longer here than by themselves; but not than their starving.
func (t *Try) Sleep(id int, length time.Duration) {
	const likeAYield = 10 * time.Millisecond
	t.ask(turnsAYield * int(min(length/likeAYield, 8)))
	t.starved++
	t.threads[id].rank = sleepingRanks - t.starved
}

// ask uses up some of the patience with which threads are kept back.
func (t *Try) ask(turns int) {
	t.asked += turns
	if t.asked > turnsAYield*max(t.patience, leastPatience) {
		t.relent(sleepingRanks)
	}
}

// Overrun lets every other task run first.
func (t *Try) Overrun(id int) {
	t.relent(sleepingRanks)
	t.moveDown(t.threads[id])
}

// Starving reports whether a task is.
func (t *Try) Starving(id int) bool { return t.threads[id].starving }

// Tend plants what is missing from a process.
func (t *Try) Tend(r *record.Recorder, id int) error {
	th, p := t.threads[id], t.process(r)
	if t.running != th || th.rank < 0 {
		t.lead(th)
	}
	var added []*debuginfo.Module
	if now := p.target.Program.Modules(); !slices.Equal(now, p.modules) {
		added = slices.DeleteFunc(ownModules(now), func(m *debuginfo.Module) bool { return slices.Contains(p.modules, m) })
		p.modules = slices.Clone(now)
	}
	if t.survey != nil {
		return t.survey.tend(p.target, added, th)
	}
	spots := t.sites.spotsIn(added)
	if t.trace != nil {
		t.trace.add(p.target, spots)
	}
	if p.replanted < len(t.order) {
		spots, p.spent, p.replanted = append(spots, p.spent...), nil, len(t.order)
	}
	for _, s := range spots {
		if err := t.plant(p, s); err != nil {
			return err
		}
	}
	if t.trace == nil {
		return nil
	}
	return t.trace.tend(p.target, th)
}

// lead has a thread that is about to run keep the lead over those that it wakes, so that each switch is a choice of ours.
// One that has gone to wait gets back the rank of its birth, whenever it last ran: a stop of the process can give it a turn for nothing.
func (t *Try) lead(th *thread) {
	if last := t.running; last != nil && last.rank > 0 {
		bornFirst := th.turn == 0 && th.rank > 0
		last.rank, last.waits = -last.number, !bornFirst
	}
	t.ask(1)
	t.top++
	t.running, th.rank, th.turn, th.starving, th.waits = th, t.top, t.top, false, false
}

func (t *Try) process(r *record.Recorder) *process {
	p := t.processes[r]
	if p == nil {
		p = &process{recorder: r, target: r.Target()}
		t.processes[r] = p
		t.watchForDeadlock(p)
	}
	if p.execs != p.target.Execs() {
		p.execs, p.spent = p.target.Execs(), nil
	}
	return p
}

func (t *Try) plant(p *process, s *spot) error {
	choices, planting := t.atSite(s.site, s.plantings), s.plantings
	if choices == nil || planting == maxPlantings || t.done() {
		return nil
	}
	s.plantings++
	quick := p.recorder.CountsQuickly(s.pc)
	life := int(maxStops / max(t.active*float64(t.sites.count()), 4))
	due := choices.first()
	warned := func(now int) int { return t.trace.before(decision{s.site, planting, due}, now) }
	_, err := p.recorder.PlantSwitch(s.pc, quick, warned(0), func(id, arrival int) (int, target.Range) {
		th := t.threads[id]
		t.trace.retract(th, s.pc)
		if arrival < due {
			t.trace.warn()
			return due, target.Range{}
		}
		var length delay
		due, length = choices.after(arrival)
		torn := t.switchAt(p, s, th, decision{s.site, planting, arrival}, length)
		switch {
		case t.done():
			return 0, torn
		case !quick && due > life:
			p.spent = append(p.spent, s)
			return 0, torn
		}
		return warned(arrival), torn
	})
	return err
}

// done reports whether no later switch could matter.
func (t *Try) done() bool { return len(t.switches) > min(t.limit, maxSwitches) }

// switchAt makes a switch before an instruction. It returns the memory that this is taken to have read already, if it is one that both reads and writes.
func (t *Try) switchAt(p *process, s *spot, th *thread, d decision, length delay) target.Range {
	again := th.stoppedAt == s.pc
	th.stoppedAt = 0
	if again { // it may not have got past the instruction yet
		return target.Range{}
	}
	th.tornAt = 0
	made := t.decide(d)
	t.trace.decided()
	if !made {
		return target.Range{}
	}
	th.stoppedAt = s.pc
	switch length {
	case brief:
		t.moveDown(th)
	case longest:
		t.relent(starvingRanks + t.starved)
		fallthrough
	default:
		t.starveThread(th)
	}
	if !s.tears {
		return target.Range{}
	}
	touched := s.touches(p.target, threadOf(p.target, th.id))
	if len(touched) != 1 {
		return target.Range{}
	}
	th.tornAt = s.pc
	return touched[0].Range
}

// threadOf returns nil for a child that runs in the process's memory.
func threadOf(t *control.Target, id int) target.Thread {
	for _, thread := range t.Process.Threads() {
		if thread.ID() == id {
			return thread
		}
	}
	return nil
}
